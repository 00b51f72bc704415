"""Conditional value at risk: alpha = 0.9 is the mean of the worst 10%."""

import math

from torch import Tensor


def value_at_risk(costs: Tensor, alpha: float) -> float:
    """The threshold that minimises the mean of `tail_costs`."""
    return float(costs.kthvalue(max(1, math.ceil(alpha * len(costs) - 1e-9))).values)


def tail_costs(costs: Tensor, threshold: float, alpha: float) -> Tensor:
    """Rockafellar and Uryasev's form, whose mean is at least the CVaR, and equals it at the value at risk."""
    return threshold + (costs - threshold).clamp(min=0) / (1 - alpha)


def cvar(costs: Tensor, alpha: float) -> float:
    return float(tail_costs(costs.double(), value_at_risk(costs, alpha), alpha).mean())
