"""One-sided confidence bounds on the mean of independent values in [0, 1]."""

import math

from scipy.optimize import brentq
from scipy.special import betaincinv, rel_entr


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
