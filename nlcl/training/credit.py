"""From scored episodes to an advantage for every token."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial

import torch
from torch import Tensor

from nlcl.config.sections import ConstraintConfig, CreditConfig
from nlcl.constraints.advantages import neutral_where_missing, process_returns
from nlcl.constraints.constraint import Constraint
from nlcl.constraints.controller import Controller
from nlcl.constraints.lagrangian import Lagrangian, Prices
from nlcl.constraints.multiplier import Multiplier
from nlcl.core.names import EACH
from nlcl.signals.scorer import Scored
from nlcl.training.update import Credited, Metrics

Groups = Sequence[Sequence[Scored]]
TOTAL = "(total)"  # no constraint can have this name
SMALLEST_BUDGET = 0.01  # to which a domain's cost is compared, where the budget is zero


class Credit:
    def __init__(
        self,
        constraints: Mapping[str, Constraint],
        targets: Mapping[str, float],
        settings: CreditConfig,
        steps: int,
        step_of_each_token: Callable[[list[int], str], list[int]] | None = None,
    ) -> None:
        """`targets` are the costs that training aims at. `step_of_each_token` is for a process reward."""
        self.constraints, self.settings, self._step_of_each_token = constraints, settings, step_of_each_token
        controller = partial(Controller.for_run, steps, plain_ascent=settings.controller == "ascent")
        multipliers = {
            key: Multiplier(
                c.config, targets[key], c.cost.threshold, controller(cautious=c.config.margin is None)
            )
            for key, c in constraints.items()
        }
        self._by_name = {c.name: c for c in constraints.values()}  # once each, whatever their domains
        if penalty := settings.cvar_penalty:
            total = sum(c.config.budget * c.config.cost.weight for c in self._by_name.values())
            config = ConstraintConfig(
                budget=total, risk="cvar", alpha=penalty.alpha, multiplier=penalty.weight
            )
            multipliers[TOTAL] = Multiplier(config, total, None, controller())
        self.lagrangian = Lagrangian(multipliers, settings.kl_weight, settings.advantage == "standardised")

    def update_and_price(
        self, groups: Groups, process: Sequence[Tensor] | None = None
    ) -> tuple[Prices, Metrics]:
        """Budgets count whole costs, as the certificate does; `gamma` discounts only what the policy pays."""
        is_discounted = self.settings.gamma < 1
        reward_GN = neutral_where_missing(_table(groups, lambda s: s.reward))
        reward_GN = reward_GN - self.settings.kl_weight * _table(groups, lambda s: s.kl)
        costs = {key: _costs(groups, c, c.domain) for key, c in self.constraints.items()}
        if self.settings.cvar_penalty:
            parts = [
                c.config.cost.weight * _costs(groups, c, None if c.config.domain == EACH else c.domain)
                for c in self._by_name.values()
            ]
            costs[TOTAL] = torch.stack(parts).nansum(0)
        if is_discounted:
            reward_GN -= _table(groups, lambda s: self._discount(s.turn_rewards))
        prices, metrics = self.lagrangian.update_and_price(reward_GN, costs, process)
        for key, c in self.constraints.items():
            measure = self.lagrangian.multipliers[key].measure
            metrics |= {f"cost/{key}/{domain}": measure(_costs(groups, c, domain)) for domain in c.breakdown}
            if is_discounted and c.config.risk == "mean":
                discount_GN = _table(groups, lambda s: self._discount(s.turn_costs[c.name]))  # noqa: B023
                prices.paid[key] = prices.paid[key] - discount_GN * ~costs[key].isnan()
        return prices, metrics

    def assign(self, groups: Groups, skips_truncated: bool = False) -> tuple[list[list[Credited]], Metrics]:
        process = None
        if self._step_of_each_token:
            process = [process_returns([s.steps or () for s in g], [s.answered for s in g]) for g in groups]
        prices, metrics = self.update_and_price(groups, process)
        credited = []
        for group, table in zip(groups, self.lagrangian.advantages(prices, process), strict=True):
            pairs = zip(group, table.tolist(), strict=True)
            kept = [
                (scored, own) for scored, own in pairs if not (skips_truncated and scored.episode.truncated)
            ]
            credited.append(by_context([item for pair in kept for item in self._credited(*pair)]))
        return credited, metrics

    def badness(self, metrics: Metrics) -> dict[str, float]:
        """For each domain in the batch, its largest ratio of cost to budget."""
        result: dict[str, float] = {}
        for key, c in self.constraints.items():
            views = {c.domain: key} if c.domain else {d: f"{key}/{d}" for d in c.breakdown}
            for domain, name in views.items():
                if (cost := metrics[f"cost/{name}"]) is not None:
                    result[domain] = max(result.get(domain, 0), cost / (c.config.budget or SMALLEST_BUDGET))
        return result

    def _discount(self, values: Sequence[float]) -> float:
        """What discounting takes off their sum."""
        return sum(value * (1 - self.settings.gamma**turn) for turn, value in enumerate(values) if value)

    def _credited(self, scored: Scored, advantage_T: list[float]) -> list[Credited]:
        if not self._step_of_each_token:
            return [(turn.sample, advantage_T * len(turn.sample.action_ids)) for turn in scored.episode.turns]
        (turn,) = scored.episode.turns
        steps = self._step_of_each_token(turn.sample.action_ids, turn.action)
        return [(turn.sample, [advantage_T[step] for step in steps])]


def by_context(credited: list[Credited]) -> list[Credited]:
    """Neighbours with the same context share one pass over it."""
    return sorted(credited, key=lambda item: item[0].context_ids)


def _costs(groups: Groups, constraint: Constraint, domain: str | None) -> Tensor:
    """NaN outside the domain. A reply without a score, where others of its group have one, pays the worst."""
    name, cost = constraint.name, constraint.cost
    costs_GN = _table(
        groups, lambda s: s.costs[name] if domain is None or domain in s.episode.domains else None
    )
    unscored_GN = costs_GN.isnan() & ~costs_GN.isnan().all(1, keepdim=True)
    worst = (
        cost.high
        if math.isfinite(cost.high)
        else max(float(costs_GN.nan_to_num().max()), cost.threshold or 0) + 1
    )
    return costs_GN.masked_fill(unscored_GN, worst)


def _table(groups: Groups, value: Callable[[Scored], float | None]) -> Tensor:
    values = [[math.nan if (x := value(scored)) is None else x for scored in group] for group in groups]
    return torch.tensor(values, dtype=torch.float64)
