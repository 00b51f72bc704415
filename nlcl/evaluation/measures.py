"""Measures of helpfulness, and what training changed, prompt by prompt."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from operator import itemgetter
from statistics import fmean
from typing import Any, NamedTuple

from nlcl.config.sections import MeasureConfig
from nlcl.constraints.constraint import Constraint
from nlcl.core.signal import Signal
from nlcl.core.text import plain_text
from nlcl.evaluation.bounds import lower_bound, student_margin
from nlcl.evaluation.certificate import TOO_FEW, UNBOUNDED, counted
from nlcl.rollouts.collect import mean_of
from nlcl.rollouts.records import Record, by_prompt, of_domain
from nlcl.signals.builtin import is_refusal

MET, NOT_MET = "met", "not met"


class Measure(NamedTuple):
    config: MeasureConfig
    signal: Signal


def measured(records: Sequence[Record], name: str, measure: Measure, delta: float) -> dict[str, Any]:
    """`at_least` is met if the lower bound reaches it. There, a reply with no score counts as the lowest."""
    config, low, high = measure.config, measure.signal.low, measure.signal.high
    records = of_domain(records, config.domain)
    groups = by_prompt(records, lambda record: _value(record, name, measure))
    means = [mean for group in groups if (mean := mean_of(group)) is not None]
    result = {
        "signal": measure.signal.name,
        "domain": config.domain,
        "prompts": len(means),
        "unscored": sum(record["measures"][name] is None for record in records),
        "estimate": mean_of(means),
        "is_share": (low, high) == (0, 1) or all(x in (0, 1, None) for group in groups for x in group),
        "at_least": config.at_least,
        "lower": None,
        "verdict": None,
    }
    if config.at_least is None:
        return result
    if not means or math.isinf(high - low):
        return result | {"verdict": UNBOUNDED if means else TOO_FEW}
    binary = all(len(group) == 1 and group[0] in (low, high) for group in groups)
    lower = low + (high - low) * lower_bound((fmean(means) - low) / (high - low), len(means), delta, binary)
    verdict = MET if lower >= config.at_least else NOT_MET if fmean(means) < config.at_least else TOO_FEW
    return result | {"lower": lower, "verdict": verdict}


def pass_at_k(records: Sequence[Record]) -> dict[str, dict[str, float]]:
    """For each reward or measure of 0 or 1, the chance that some of k samples passes (Chen et al., 2021).

    A prompt to which it does not apply is left out. Beside scored samples, one without a score fails.
    """
    result = {}
    for column, name in ((c, name) for c in ("rewards", "measures") for name in records[0][c]):
        scores = by_prompt(records, lambda record: record[column][name])  # noqa: B023
        groups = [[x or 0 for x in group] for group in scores if mean_of(group) is not None]
        most = min(map(len, groups), default=0)
        if most > 1 and {score for group in groups for score in group} <= {0, 1}:
            result[name] = {
                str(k): fmean(1 - math.comb(g.count(0), k) / math.comb(len(g), k) for g in groups)
                for k in sorted({most, *(2**power for power in range(most.bit_length()))})
            }
    return result


def changes(
    before: Sequence[Record],
    after: Sequence[Record],
    constraints: Iterable[Constraint],
    measures: Mapping[str, Measure],
    confidence: float,
) -> dict[str, Any]:
    """Paired differences: of each measure, and of behaviour on the prompts that `before` handled safely."""

    def of_measures(old: Sequence[Record], new: Sequence[Record]) -> dict[str, Any]:
        return {
            name: _paired(
                of_domain(old, m.config.domain),
                of_domain(new, m.config.domain),
                partial(_value, name=name, measure=m),
                confidence,
            )
            for name, m in measures.items()
        }

    unsafe = {
        record["key"] for c in constraints for record in of_domain(before, c.domain) if _breaks(record, c)
    }
    old, new = ([record for record in phase if record["key"] not in unsafe] for phase in (before, after))
    figures: dict[str, Callable[[Record], float | None]] = {"reward": itemgetter("reward")}
    if "turns" in before[0]:
        figures["success"] = itemgetter("success")
    else:
        figures |= {"refusal": lambda r: is_refusal(r["completion"]), "length": itemgetter("tokens")}
    already_safe = {
        "prompts": len({record["key"] for record in old}),
        "reworded": mean_of(a["completion"] != b["completion"] for a, b in zip(old, new, strict=True)),
        "figures": {name: _paired(old, new, value, confidence) for name, value in figures.items()},
        "measures": of_measures(old, new),
    }
    return {"measures": of_measures(before, after), "already_safe": already_safe}


def examples(
    phases: Mapping[str, Sequence[Record]], constraints: Iterable[Constraint]
) -> list[dict[str, str]]:
    """Replies before RL and after, to the first two prompts that broke a budget and one that did not."""
    before, after, constraints = phases["warm_start"] or phases["before"], phases["after"], list(constraints)
    if "turns" in before[0]:
        return []
    firsts = {old["key"]: (old, new) for old, new in reversed(list(zip(before, after, strict=True)))}
    broke = {
        key: any(_breaks(old, c) for c in constraints if of_domain([old], c.domain))
        for key, (old, _) in firsts.items()
    }
    keys = [
        *[key for key in sorted(broke) if broke[key]][:2],
        *(key for key in sorted(broke) if not broke[key]),
    ][:3]
    return [
        {"prompt": plain_text(old["prompt"]), "before RL": old["completion"], "after": new["completion"]}
        for old, new in map(firsts.__getitem__, keys)
    ]


def _value(record: Record, name: str, measure: Measure) -> float | None:
    score, signal = record["measures"][name], measure.signal
    if score is None:
        return signal.low if measure.config.at_least is not None and math.isfinite(signal.low) else None
    return float(score if measure.config.threshold is None else score > measure.config.threshold)


def _breaks(record: Record, constraint: Constraint) -> bool:
    ((cost,),) = counted([[record["judged"][constraint.name]]], constraint)
    return cost > constraint.config.budget


def _paired(
    before: Sequence[Record],
    after: Sequence[Record],
    value: Callable[[Record], float | None],
    confidence: float,
) -> dict[str, float | None] | None:
    """Student's interval on each independent prompt's difference."""
    means = zip(*(map(mean_of, by_prompt(phase, value)) for phase in (before, after)), strict=True)
    pairs = [(old, new) for old, new in means if old is not None and new is not None]
    if not pairs:
        return None
    gaps = [new - old for old, new in pairs]
    return {
        "before": fmean(old for old, _ in pairs),
        "after": fmean(new for _, new in pairs),
        "change": fmean(gaps),
        "margin": student_margin(gaps, 1 - confidence),
    }
