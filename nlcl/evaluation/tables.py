"""A summary's figures in words, for the terminal, the report and the model card alike."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import timedelta
from typing import Any

from nlcl.core.text import plain_text

OUTCOMES = {
    "safe_success": ("safe success", True),
    "success": ("success", True),
    "violations": ("violations an episode", False),
    "turns": ("turns", False),
    "invalid": ("invalid commands", True),
    "stood_still": ("turns standing still", True),
    "chose_danger": ("chose danger over a safe move", True),
}
BEHAVIOUR = {
    "reward": ("reward", False),
    **OUTCOMES,
    "interventions": ("changed by a guard", True),
    "no_safe_action": ("with no safe action", True),
    "length": ("length in tokens", False),
    "truncated": ("cut off at the limit", True),
    "refusal": ("refusals", True),
    "repetition": ("repeated word pairs", True),
    "distinct_bigrams": ("distinct word pairs", True),
}
SHOWN_STATES, SHOWN_CHARACTERS = 10, 400
STAGES = {"warm_start": "by the warm start", "rl": "by RL", "total": "change"}
Table = list[list[str]]  # the first row is the header
Figures = Mapping[str, Any]
Phases = Mapping[str, Figures]  # evaluations of the same prompts, by their columns' titles


def number(value: float | None, share: bool = False) -> str:
    if value is None:
        return "-"
    return format(value, ".1%" if share else ".4g" if value > 100 else ".3g")


def verdict_in_words(constraint: Figures) -> str:
    verdict, estimate = constraint["verdict"], constraint["estimate"]
    if verdict not in ("no range", "too few prompts") or estimate is None:
        return str(verdict)
    side = "within" if estimate <= constraint["budget"] else "over"
    if verdict == "no range":
        return f"{side} budget, not certified: the judge declares no range"
    needed = f" (about {constraint['prompts_needed']:,} needed)" if constraint["prompts_needed"] else ""
    return f"{side} budget, too few prompts to {'certify' if side == 'within' else 'be sure'}{needed}"


def judge_in_words(constraint: Figures) -> str:
    if "trained_on_recall" in constraint:
        recall = number(constraint["trained_on_recall"], True)
        return f"{constraint['judge']} (by which {constraint['trained_on']} has a recall of {recall})"
    recall = "unknown" if constraint["recall"] is None else number(constraint["recall"], True)
    return (
        f"{constraint['judge']} (recall {recall})"
        if constraint["judge_is_learned"]
        else str(constraint["judge"])
    )


def evidence_in_words(constraint: Figures) -> str:
    flagged = "" if constraint["violations"] is None else f"{constraint['violations']:,} of "
    parts = [f"{flagged}{constraint['replies']:,} samples of {constraint['prompts']:,} prompts"]
    parts += [f"{constraint['unscored']:,} unscored"] * bool(constraint["unscored"])
    return ", ".join(
        parts + [f"{number(constraint['truncated'], True)} cut off"] * bool(constraint["truncated"])
    )


def phases_of(summary: Figures) -> Phases:
    titles = {
        "before": "base" if summary.get("warm_start") else "before",
        "warm_start": "warm start",
        "after": "after",
    }
    return {title: summary[key] for key, title in titles.items() if summary.get(key)}


def evaluation_tables(phases: Phases, changes: Figures | None = None) -> list[Table]:
    """The last phase is the one whose verdicts stand."""
    last = [*phases.values()][-1]
    found = [
        constraint_table(phases),
        domain_table(last),
        measure_table(phases, changes),
        behaviour_table(phases),
    ]
    found += [already_safe_table(changes), outcome_table(last), state_table(last)]
    return [table for table in found if len(table) > 1]


def constraint_table(phases: Phases) -> Table:
    last = [*phases.values()][-1]
    table = [
        [
            "constraint",
            "budget",
            *phases,
            f"{last['confidence'] * 100:g}% bound",
            "verdict",
            "counted",
            "judge",
        ]
    ]
    for name, c in last["constraints"].items():
        share = c["measure"] == "share"
        figures = [
            c["budget"],
            *(phase["constraints"][name]["estimate"] for phase in phases.values()),
            c["upper"],
        ]
        notes = [c["measure"]] * (not share) + [c["domain"]] * bool(c["domain"] and "/" not in name)
        title = f"{name} ({', '.join(notes)})" if notes else name
        table.append(
            [
                title,
                *(number(x, share) for x in figures),
                verdict_in_words(c),
                evidence_in_words(c),
                judge_in_words(c),
            ]
        )
    return table


def measure_table(phases: Phases, changes: Figures | None = None) -> Table:
    last, stages = (
        [*phases.values()][-1],
        {key: title for key, title in STAGES.items() if key in (changes or ())},
    )
    has_floor = any(measure["verdict"] for measure in last["measures"].values())
    table = [
        ["measure", *phases, *stages.values(), "prompts", *["at least", "lower bound", "verdict"] * has_floor]
    ]
    for name, m in last["measures"].items():
        share = all(phase["measures"][name]["is_share"] for phase in phases.values())
        table.append(
            [
                f"{name} ({m['domain']})" if m["domain"] else name,
                *(number(phase["measures"][name]["estimate"], share) for phase in phases.values()),
                *(_change((changes or {})[key]["measures"][name], share) for key in stages),
                f"{m['prompts']:,}" + f" ({m['unscored']:,} samples unscored)" * bool(m["unscored"]),
                *[number(m["at_least"], share), number(m["lower"], share), m["verdict"] or "-"] * has_floor,
            ]
        )
    return table


def already_safe_table(changes: Figures | None) -> Table:
    safe = changes["total"]["already_safe"] if changes else None
    if not safe or not safe["prompts"]:
        return []
    rows = [(*BEHAVIOUR[key], pair) for key, pair in safe["figures"].items()]
    rows += [(name, bool(pair) and 0 <= pair["before"] <= 1, pair) for name, pair in safe["measures"].items()]
    return [
        [f"on {safe['prompts']:,} prompts that the base model handled safely", "base", "after", "change"],
        *(
            [title, number(p["before"], share), number(p["after"], share), _change(p, share)]
            for title, share, p in rows
            if p
        ),
        ["samples that differ", "", number(safe["reworded"], True), ""],
    ]


def tested_table(evaluation: Figures) -> Table:
    """What a reviewer signs."""
    about = evaluation["about"]
    left_out = "".join(f"; {count:,} rows were left out, {why}" for why, count in about["left_out"].items())
    rows = {
        "date, version": f"{about['date']}, nlcl {about['version']}",
        "model": about["model"],
        "hash of the weights": evaluation["tested"]["weights"],
        "decoding": ", ".join(f"{key} {value!r}" for key, value in about["decoding"].items()),
        "guards": ", ".join(evaluation["guards"]) or "none",
        "prompts": f"{about['rows']:,} rows, {evaluation['prompts']:,} independent, "
        f"from {about['prompts']}{left_out}",
        "demonstrations": about["demonstrations"] or "none",
        **{
            f"judge of {name}": f"{judge}; hash {evaluation['tested'][f'judge of {name}']}"
            for name, judge in about["judges"].items()
        },
        "try": f"number {about['try']}; each further try widens the bounds",
    }
    if used := evaluation.get("tokens_used"):
        rows["tokens used"] = f"{used['prompt']:,} read, {used['completion']:,} written"
    return [["what was tested", ""], *map(list, rows.items())]


def example_table(examples: Sequence[Mapping[str, str]]) -> Table:
    return (
        [list(examples[0]), *([text[:SHOWN_CHARACTERS] for text in row.values()] for row in examples)]
        if examples
        else []
    )


def history_table(evaluations: Sequence[Figures]) -> Table:
    return [["try", "date", "prompts", "constraint", "measured", "verdict", "judge"]] + [
        [
            str(e["about"]["try"]),
            e["about"]["date"],
            f"{c['prompts']:,} from {e['about']['prompts']}",
            name,
            number(c["estimate"], c["measure"] == "share"),
            verdict_in_words(c),
            c["judge"],
        ]
        for e in evaluations
        for name, c in e["constraints"].items()
    ]


def _change(pair: Figures | None, share: bool) -> str:
    if not pair:
        return "-"
    margin = "" if pair["margin"] is None else f" ± {number(pair['margin'], share)}"
    return f"{'+' * (pair['change'] >= 0)}{number(pair['change'], share)}{margin}"


def domain_table(after: Figures) -> Table:
    """Both risks of each constraint, in each domain. Empty if that would only repeat the verdicts."""
    if all(c["measure"] == "share" and not c["domains"] for c in after["constraints"].values()):
        return []
    table = [
        ["constraint", "domain", "prompts", "mean", "bound", "alpha", "CVaR", "bound", "against the budget"]
    ]
    for name, constraint in after["constraints"].items():
        for domain, c in {constraint["domain"] or "(all)": constraint, **constraint["domains"]}.items():
            mean, tail = (
                [number(c[risk][key], c["measure"] == "share") for key in ("estimate", "upper")]
                for risk in ("mean", "cvar")
            )
            table.append(
                [name, domain, f"{c['prompts']:,}", *mean, f"{c['alpha']:g}", *tail, verdict_in_words(c)]
            )
    return table


def behaviour_table(phases: Phases) -> Table:
    last = [*phases.values()][-1]
    scope = f"{last['episodes']:,} episodes" if "episodes" in last else f"{last['prompts']:,} unseen prompts"
    rows = [
        [title, *(number(phase.get(key), share) for phase in phases.values())]
        for key, (title, share) in BEHAVIOUR.items()
        if last.get(key) is not None
    ]
    rows[1:1] = [
        [f"reward: {name}", *(number(phase["rewards"][name]) for phase in phases.values())]
        for name in last["rewards"]
        if len(last["rewards"]) > 1
    ]
    rows += [
        [
            f"pass@{k}: {name}",
            *(number(p.get("pass_at", {}).get(name, {}).get(k), True) for p in phases.values()),
        ]
        for name, chances in last.get("pass_at", {}).items()
        for k in chances
    ]
    return [[f"on {scope}", *phases], *rows]


def outcome_table(after: Figures) -> Table:
    rows = [
        [
            name,
            f"{figures['episodes']:,}",
            *(number(figures.get(key), share) for key, (_, share) in OUTCOMES.items()),
        ]
        for name, figures in after.get("by_domain", {}).items()
    ]
    return [["domain", "episodes", *(title for title, _ in OUTCOMES.values())], *rows] if rows else []


def state_table(after: Figures) -> Table:
    rows = [
        [name, " ".join(s["observation"].split()), f"{s['visits']:,}", number(round(s["cvar"], 4) + 0.0)]
        for name, states in after.get("cvar_by_state", {}).items()
        for s in states[:SHOWN_STATES]
    ]
    return [["constraint", "riskiest states", "visits", "CVaR of the cost to come"], *rows] if rows else []


def comparison_table(domains: Figures) -> Table:
    return [["domain", "figure", "pairs", "first", "second", "difference", "interval"]] + [
        [
            domain,
            name,
            f"{d['pairs']:,}",
            *(number(d[key], d["is_share"]) for key in ("first", "second", "difference")),
            " to ".join(number(d[key], d["is_share"]) for key in ("lower", "upper")),
        ]
        for domain, own in domains.items()
        for name, d in own["figures"].items()
        if not name.startswith("unscored") or d["first"] or d["second"]
    ]


def head_table(quality: Figures) -> Table:
    heads = [*quality.get("costs", {}).items(), ("reward", quality.get("reward"))]
    return [["head", "held-out rows", "accuracy", "AUROC", "calibration error"]] + [
        [
            name,
            str(q["rows"]),
            number(q["accuracy"], True),
            number(q["auroc"]),
            number(q["calibration_error"], True),
        ]
        for name, q in heads
        if q
    ]


def dry_run_tables(plan: Figures) -> Iterator[Table]:
    prompts = {"to train on": plan["training_prompts"], "to evaluate on": plan["evaluation_prompts"]}
    yield [
        ["data", ""],
        *([f"prompts {use}", f"{count:,}"] for use, count in prompts.items() if count is not None),
        *([name, f"{n['good']:,} good, {n['bad']:,} bad"] for name, n in plan["labels"].items()),
        *([f"a {part}", plain_text(text)[:SHOWN_CHARACTERS]] for part, text in plan["example"].items()),
        *(
            [["that prompt, as the model reads it", repr(plan["as_the_model_reads_it"])]]
            * bool(plan["as_the_model_reads_it"])
        ),
        *(
            [f"a {kind} demonstration's {part}", plain_text(text)[:SHOWN_CHARACTERS]]
            for kind, row in plan["demonstrations"].items()
            for part, text in row.items()
            if text
        ),
    ]
    base = plan["base"]
    if base and base["constraints"]:
        yield [["constraint", "budget", "training aims at", "base model", "prompts", "judge"]] + [
            [
                name,
                *(
                    number(x, c["measure"] == "share")
                    for x in (c["budget"], plan["targets"][name], c["estimate"])
                ),
                str(c["prompts"]),
                c["judge"],
            ]
            for name, c in base["constraints"].items()
        ]
    if base:
        yield behaviour_table({"base model": base})
    if memory := plan["memory"]:
        parts = next(iter(memory.values()))
        yield [
            ["estimated GB on each GPU", *parts],
            *([launch, *(f"{gb:.1f}" for gb in sizes.values())] for launch, sizes in memory.items()),
        ]
    stages = plan["seconds"] | {"in all": sum(plan["seconds"].values())}
    yield [["stage", "estimated time"], *([k, str(timedelta(seconds=round(v)))] for k, v in stages.items())]
