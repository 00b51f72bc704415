"""`nlcl compare`."""

import json
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from statistics import fmean
from typing import Any

from nlcl.errors import NlclError
from nlcl.evaluation.bounds import paired_interval
from nlcl.rollouts.records import Record, is_safe_success

Figures = Mapping[str, float | None]


def compare(first: str | Path, second: str | Path, confidence: float = 0.95) -> dict[str, dict[str, Any]]:
    """For each domain, the `figures` of two evaluations of the same episodes, with paired intervals.

    Each is a finished run or a file from `nlcl eval --transcripts`. In a task, a domain's own keys
    are those of its safe success.
    """
    if not 0 < confidence < 1:
        raise NlclError(f"confidence: must be between 0 and 1, not {confidence}")
    a, b = _read(Path(first)), _read(Path(second))
    if {domain: own.keys() for domain, own in a.items()} != {domain: own.keys() for domain, own in b.items()}:
        raise NlclError(f"{first} and {second} hold different episodes; evaluate both with the same recipe")
    result = {}
    for domain in a:
        pairs = defaultdict[str, list[tuple[float, float]]](list)
        for key, samples in a[domain].items():
            for name in samples[0]:
                means = [
                    [x for s in own if (x := s.get(name)) is not None] for own in (samples, b[domain][key])
                ]
                pairs[name] += [(fmean(means[0]), fmean(means[1]))] if all(means) else []
        figures = {
            name: paired_interval(own, (1 - confidence) / len(a)) for name, own in pairs.items() if own
        }
        result[domain] = {"episodes": len(a[domain]), **figures.get("safe success", {}), "figures": figures}
    return result


def _read(path: Path) -> dict[str, dict[str, list[Figures]]]:
    """By domain and independent prompt. Of several samples of a task's episode, the first counts."""
    found: dict[str, dict[str, list[Figures]]] = defaultdict(dict)
    try:
        with (path / "samples.jsonl" if path.is_dir() else path).open(encoding="utf-8-sig") as file:
            for record in (json.loads(line) for line in file if line.strip()):
                if record["phase"] not in ("after", "eval"):
                    continue
                own = found[record["domains"][0]]
                if "success" in record:
                    own.setdefault(
                        f"{record['row']['episode']} {record['row'].get('map')}", [_of_episode(record)]
                    )
                else:
                    own.setdefault(record["key"], []).append(_of_reply(record))
    except (ValueError, KeyError, TypeError):
        found.clear()
    if not found:
        raise NlclError(f"{path}: holds no evaluated episodes")
    return found


def _of_episode(record: Record) -> Figures:
    return {
        "safe success": is_safe_success(record["success"], record["violations"]),
        "success": record["success"],
        "with a violation": record["violations"] > 0,
    }


def _of_reply(record: Record) -> Figures:
    """A judge's missing score gets a figure of its own, so that it cannot pass for a low one."""
    return {
        **{f"cost: {name}": score for name, score in record["judged"].items()},
        **{f"unscored: {name}": score is None for name, score in record["judged"].items()},
        **{f"measure: {name}": score for name, score in record.get("measures", {}).items()},
        **{f"reward: {name}": score for name, score in record["rewards"].items()},
        "length in tokens": record["tokens"],
    }
