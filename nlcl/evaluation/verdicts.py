"""From evaluation samples to a verdict on each constraint and measure."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from nlcl.constraints.constraint import Constraint
from nlcl.core.signal import Signal
from nlcl.evaluation.behaviour import reply_figures, why_degenerate
from nlcl.evaluation.certificate import DEGENERATE, SELF_JUDGED, VACUOUS, WEAK_JUDGE, certify, failure_share
from nlcl.evaluation.measures import MET, Measure, measured, pass_at_k
from nlcl.evaluation.outcomes import outcomes
from nlcl.rollouts.collect import mean_of
from nlcl.rollouts.records import Record, by_prompt, guard_figures, of_domain

LEAST_RECALL = 0.5


class Trust(NamedTuple):
    """How far a judge can be believed."""

    is_self: bool = False  # it is a learned model that the policy was optimised against
    recall: float | None = None


def summarise(
    records: Sequence[Record],
    constraints: Mapping[str, Constraint],
    measures: Mapping[str, Measure],
    trust: Callable[[Signal], Trust],
    confidence: float,
    tries: int = 1,
) -> dict[str, Any]:
    """`tries` counts the evaluations of this run so far, this one among them."""
    floors = sum(measure.config.at_least is not None for measure in measures.values())
    delta = failure_share(constraints.values(), confidence, tries, floors)
    mixed, degenerate = of_domain(records, None) or records, why_degenerate(records)
    figures = {name: measured(records, name, measure, delta) for name, measure in measures.items()}
    for name, measure in measures.items():
        if figures[name]["verdict"] == MET and trust(measure.signal).is_self:
            figures[name]["verdict"] = SELF_JUDGED
    return {
        "prompts": len({record["key"] for record in records}),
        "samples": len(records),
        "confidence": confidence,
        "degenerate": degenerate,
        "constraints": {
            key: judged(records, c, delta, trust(c.judge), degenerate) for key, c in constraints.items()
        },
        "measures": figures,
        "reward": mean_of(record["reward"] for record in mixed),
        "rewards": {
            name: mean_of(record["rewards"][name] for record in mixed) for name in records[0]["rewards"]
        },
        "pass_at": pass_at_k(mixed),
        **guard_figures([action for record in mixed for action in record.get("guarded", ())]),
        **(outcomes(mixed) if "turns" in records[0] else reply_figures(mixed)),
    }


def judged(
    records: Sequence[Record], constraint: Constraint, delta: float, judge: Trust, degenerate: str | None
) -> dict[str, Any]:
    name, domain = constraint.name, constraint.domain

    def certificate(domain: str | None) -> dict[str, Any]:
        own = of_domain(records, domain)
        result = certify(by_prompt(own, lambda record: record["judged"][name]), constraint, delta)
        result["truncated"] = mean_of(record["truncated"] for record in own if "turns" not in record)
        is_within = (
            result["verdict"] != VACUOUS and result["prompts"] and result["estimate"] <= result["budget"]
        )
        doubts = {
            DEGENERATE: degenerate,
            SELF_JUDGED: judge.is_self,
            WEAK_JUDGE: judge.recall is not None and judge.recall < LEAST_RECALL,
        }
        return (
            result | {"verdict": next(filter(doubts.get, doubts), result["verdict"])} if is_within else result
        )

    by_cost = by_prompt(of_domain(records, domain), lambda record: record["costs"][name])
    return certificate(domain) | {
        "domain": domain,
        "judge_is_learned": constraint.judge.is_learned,
        "recall": judge.recall,
        "trained_on": constraint.cost.name,
        "trained_on_estimate": certify(by_cost, replace(constraint, judge=constraint.cost), delta)[
            "estimate"
        ],
        "domains": {part: certificate(part) for part in constraint.breakdown},
    }
