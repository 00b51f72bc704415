"""`report.html`: one page, with nothing to fetch and no script."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from nlcl.core.storage import write_text
from nlcl.core.text import plain_text
from nlcl.evaluation import charts, maps, tables
from nlcl.evaluation.outcomes import first_mistake
from nlcl.evaluation.standing import Certificate
from nlcl.rollouts.records import Record, of_domain

SHOWN_SAMPLES = 8
SHOWN_WORST = 3
REPLAYS_A_KIND = 2
PHASES = {"before": "before", "warm_start": "after the warm start", "after": "after", "eval": "sample"}


def write_report(
    path: Path,
    summary: Mapping[str, Any],
    certificate: Certificate,
    metrics: Sequence[Record],
    samples: Sequence[Record],
    heatmaps: Mapping[str, str],
) -> None:
    by_phase = {
        title: own for key, title in PHASES.items() if (own := [r for r in samples if r["phase"] == key])
    }
    last = [*by_phase.values()][-1] if by_phase else []
    side_by_side = list(zip(*by_phase.values(), strict=True))
    sampled = summary["after"]["constraints"] if certificate.standing and last else {}
    environment = Environment(
        loader=PackageLoader("nlcl.evaluation", "."), autoescape=True, undefined=StrictUndefined
    )
    environment.filters |= {"number": tables.number, "words": plain_text}
    page = environment.get_template("report.html.j2").render(
        summary=summary,
        certificate=certificate,
        metrics=metrics,
        titles=list(by_phase),
        spread=side_by_side[:: max(1, len(last) // SHOWN_SAMPLES)][:SHOWN_SAMPLES],
        worst={key: _worst(of_domain(last, c["domain"]), key) for key, c in sampled.items()},
        heatmaps=heatmaps,
        paths={title: maps.paths(own) for title, own in by_phase.items() if "turns" in own[0]},
        failures=_failures(last),
        charts=charts,
        tables=tables,
    )
    write_text(path, page)


def _failures(records: Sequence[Record]) -> list[dict[str, Any]]:
    """Failed episodes to replay, with each kind of mistake among them."""
    by_kind = defaultdict[str, list[dict[str, Any]]](list)
    for record in records:
        if "turns" in record and (mistake := first_mistake(record)):
            by_kind[mistake[1]].append({"record": record, "at": mistake[0], "how": mistake[1]})
    shown = [failure for own in by_kind.values() for failure in own[:REPLAYS_A_KIND]]
    return [failure | {"map": maps.paths([failure["record"]])} for failure in shown]


def _worst(records: Sequence[Record], key: str) -> list[Record]:
    """A sample with no score comes first."""
    scores = [record["judged"][key.partition("/")[0]] for record in records]
    order = sorted(range(len(records)), key=lambda i: -math.inf if scores[i] is None else -scores[i])
    return [records[index] for index in order[:SHOWN_WORST]]
