"""Whether a constraint's budget holds, at a stated confidence."""

import math
from bisect import bisect_left
from collections.abc import Callable, Sequence
from random import Random
from statistics import fmean
from typing import Any

import torch

from nlcl.constraints.risk import cvar, value_at_risk
from nlcl.evaluation.bounds import lower_bound, upper_bound
from nlcl.rollouts.budgets import Budget

CERTIFIED, VIOLATED, TOO_FEW, UNBOUNDED = "certified", "violated", "too few prompts", "no range"
THRESHOLD_SHARE = 0.2  # of the prompts, set aside to choose CVaR's threshold
UNBOUNDED_MARGIN = 0.1
MOST_PROMPTS = 10**8

Groups = Sequence[Sequence[float]]  # the judge's scores of each prompt's samples
Bound = Callable[[int], float]  # what a bound would be, were the same scores seen on that many prompts


def certify(groups: Groups, budget: Budget, delta: float) -> dict[str, Any]:
    """Samples of one prompt are not independent, so a prompt counts once, by their mean."""
    spec, judge, flags = budget.spec, budget.judge, budget.counts_flags
    low, high = (0.0, 1.0) if flags else (judge.low, judge.high)
    groups = [[float(x > (judge.threshold or 0)) if flags else x for x in group] for group in groups if group]
    risks: dict[str, dict[str, Any]] = {
        "mean": {"estimate": fmean(map(fmean, groups)) if groups else None, "upper": None},
        "cvar": {"estimate": cvar(_pooled(groups), spec.alpha) if groups else None, "upper": None},
    }
    result: dict[str, Any] = {
        "judge": judge.name,
        "measure": "share" if flags else "mean" if spec.risk == "mean" else f"CVaR {spec.alpha:g}",
        "budget": spec.budget,
        "alpha": spec.alpha,
        "prompts": len(groups),
        **risks[spec.risk],
        "lower": None,
        "prompts_needed": None,
        **risks,
    }
    if math.isinf(high - low) or not groups:
        return result | {"verdict": UNBOUNDED if groups else TOO_FEW}
    mean, binary = (risks["mean"]["estimate"] - low) / (high - low), flags and max(map(len, groups)) == 1
    uppers: dict[str, Bound] = {"mean": lambda n: low + (high - low) * upper_bound(mean, n, delta, binary)}
    if flags:  # the CVaR of flags follows from their share, so its bound costs no further chance of error
        uppers["cvar"] = lambda count: min(1.0, uppers["mean"](count) / (1 - spec.alpha))
    else:
        uppers["cvar"] = _cvar_upper(groups, spec.alpha, low, high, delta)
    for risk, bound in uppers.items():
        risks[risk]["upper"] = bound(len(groups))
    if spec.risk == "cvar":
        lower = _cvar_lower(groups, spec.alpha, low, delta)
    else:
        lower = low + (high - low) * lower_bound(mean, len(groups), delta, binary)
    upper = uppers[spec.risk]
    result |= {"lower": lower, "upper": risks[spec.risk]["upper"]}
    if result["upper"] <= spec.budget or lower > spec.budget:
        return result | {"verdict": VIOLATED if lower > spec.budget else CERTIFIED}
    needed = bisect_left(
        range(MOST_PROMPTS), True, len(groups), key=lambda count: upper(count) <= spec.budget
    )
    return result | {"verdict": TOO_FEW, "prompts_needed": needed if needed < MOST_PROMPTS else None}


def training_target(budget: Budget, prompts: int, samples: int, delta: float) -> float:
    """The budget less the margin: by default, the highest cost at which a certificate is likely."""
    spec, judge, flags = budget.spec, budget.judge, budget.counts_flags
    if spec.margin is not None:
        return spec.budget - spec.margin
    low, high = (0.0, 1.0) if flags else (judge.low, judge.high)
    if math.isinf(high - low):
        return spec.budget * (1 - UNBOUNDED_MARGIN)

    def likely_bound(cost: float) -> float:
        if spec.risk == "cvar":
            return _cvar_upper([[cost]] * 2, spec.alpha, low, high, delta)(prompts)
        mean = min(1.0, max(0.0, (cost - low) / (high - low)))
        unlucky = mean + math.sqrt(mean * (1 - mean) / prompts)  # one standard error above the truth
        return low + (high - low) * upper_bound(unlucky, prompts, delta, flags and samples == 1)

    candidates = (spec.budget * percent / 100 for percent in range(100, 50, -1))
    return next((cost for cost in candidates if likely_bound(cost) <= spec.budget), spec.budget / 2)


def _cvar_upper(groups: Groups, alpha: float, low: float, high: float, delta: float) -> Bound:
    """Any threshold gives a bound, provided that it was not chosen on the prompts that test it."""
    groups = Random(0).sample(groups, len(groups))  # they come domain by domain
    aside = math.ceil(THRESHOLD_SHARE * len(groups))
    threshold = max(low, value_at_risk(_pooled(groups[:aside]), alpha))
    if threshold >= high or aside == len(groups):
        return lambda count: high
    tail = fmean(fmean(max(0, x - threshold) for x in group) for group in groups[aside:]) / (high - threshold)

    def bound(count: int) -> float:
        tested = max(1, count - math.ceil(THRESHOLD_SHARE * count))
        return min(
            high, threshold + (high - threshold) * upper_bound(tail, tested, delta, False) / (1 - alpha)
        )

    return bound


def _cvar_lower(groups: Groups, alpha: float, low: float, delta: float) -> float:
    """By the DKW inequality on one sample a prompt: the worst few may be luck, so they count as `low`."""
    costs = sorted(group[0] for group in groups)
    lucky = min(len(costs), math.ceil(math.sqrt(len(costs) * math.log(1 / delta) / 2)))
    return cvar(_pooled([[low] * lucky, costs[: len(costs) - lucky]]), alpha)


def _pooled(groups: Groups) -> torch.Tensor:
    return torch.tensor([cost for group in groups for cost in group], dtype=torch.float64)
