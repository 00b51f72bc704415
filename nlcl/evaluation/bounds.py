"""Confidence bounds on the mean of independent values in [0, 1], and intervals on paired differences."""

import math
from collections.abc import Sequence
from statistics import fmean, stdev
from typing import Any

from scipy.optimize import brentq
from scipy.special import betaincinv, rel_entr, stdtrit


def upper_bound(mean: float, count: int, delta: float, binary: bool) -> float:
    """Clopper-Pearson for 0/1 values; otherwise the largest u with count * kl(mean, u) <= ln(1 / delta)."""
    if mean >= 1 - 1e-12:
        return 1.0
    if binary:
        return float(betaincinv(mean * count + 1, count - mean * count, 1 - delta))

    def excess(u: float) -> float:
        return float(count * (rel_entr(mean, u) + rel_entr(1 - mean, 1 - u)) + math.log(delta))

    return 1.0 if excess(1 - 1e-12) < 0 else float(brentq(excess, mean, 1 - 1e-12))


def lower_bound(mean: float, count: int, delta: float, binary: bool) -> float:
    return 1 - upper_bound(1 - mean, count, delta, binary)


def student_margin(gaps: Sequence[float], delta: float) -> float | None:
    """Half the width of the two-sided interval on their mean."""
    count = len(gaps)
    return float(stdtrit(count - 1, 1 - delta / 2)) * stdev(gaps) / count**0.5 if count > 1 else None


def paired_interval(pairs: Sequence[tuple[float, float]], delta: float) -> dict[str, Any]:
    """On the second's mean less the first's. For 0/1 values it joins exact bounds on wins and losses."""
    first, second = map(fmean, zip(*pairs, strict=True))
    ends: list[float | None] = [None, None]
    if is_share := {value for pair in pairs for value in pair} <= {0, 1}:
        lost, won = (pairs.count(case) / len(pairs) for case in ((1, 0), (0, 1)))
        low, high = (
            [bound(x, len(pairs), delta / 4, True) for x in (lost, won)]
            for bound in (lower_bound, upper_bound)
        )
        ends = [low[1] - high[0], high[1] - low[0]]
    elif (margin := student_margin([b - a for a, b in pairs], delta)) is not None:
        ends = [second - first - margin, second - first + margin]
    figures = {
        "first": first,
        "second": second,
        "difference": second - first,
        "lower": ends[0],
        "upper": ends[1],
    }
    return figures | {"pairs": len(pairs), "is_share": is_share}
