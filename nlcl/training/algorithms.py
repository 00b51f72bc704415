"""What is done with a scored batch: CAPO, PPO-Lagrangian or CPO."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate

import numpy as np
import torch
from torch import Tensor

from nlcl.constraints.cpo import cpo_step
from nlcl.constraints.lagrangian import Prices
from nlcl.models.features import Features, linear
from nlcl.policies.discrete.linear import ActionSets, LinearPolicy
from nlcl.signals.scorer import Scored
from nlcl.training.credit import Credit, Groups, by_context
from nlcl.training.critics import Critics
from nlcl.training.imitation import Replay
from nlcl.training.update import Metrics, PolicyUpdate

BACKTRACKS, SHRINK = 10, 0.7


def is_tied(group: Sequence[Scored]) -> bool:
    """Whether no signal tells its episodes apart. Of steps, the credit follows the running minimum."""
    processes = {(s.answered, *accumulate(s.steps, min)) for s in group if s.steps is not None}
    return len(processes) <= 1 and len({(s.reward, *s.costs.values()) for s in group}) == 1


class Capo:
    """Each episode against the others of its group."""

    def __init__(self, credit: Credit, update: PolicyUpdate, replay: Replay | None = None) -> None:
        self.credit, self.update, self.settings, self._replay = credit, update, credit.settings, replay

    def learn(self, groups: Groups, step: int) -> Metrics:
        settings, has_costs = self.update.settings, bool(self.credit.constraints)
        # A reply that is cut off still pays its costs, or that would be a way to break a budget for free.
        if settings.mask_truncated and has_costs:
            groups = [[replace(s, reward=None) if s.episode.truncated else s for s in g] for g in groups]
        credited, metrics = self.credit.assign(groups, settings.mask_truncated and not has_costs)
        if settings.resample:  # tied groups have counted for the multipliers, as every sample must
            credited = [own for own, group in zip(credited, groups, strict=True) if not is_tied(group)]
        return metrics | self.update(credited, step, self._replay.at(step) if self._replay else ())

    def tensors(self) -> dict[str, Tensor]:
        """What a checkpoint must hold beside the policy. They share the algorithm's own memory."""
        return {}


class PpoLagrangian(Capo):
    """Each turn against critics of the reward and costs. The multipliers are CAPO's."""

    discounts_costs = True

    def __init__(self, credit: Credit, update: PolicyUpdate, features: Features) -> None:
        super().__init__(credit, update)
        gamma, costs = self.settings.gamma, len(credit.lagrangian.multipliers)
        discounts = [gamma] + [gamma if self.discounts_costs else 1.0] * costs
        self.critics = Critics(features, discounts, self.settings.gae_lambda)

    def learn(self, groups: Groups, step: int) -> Metrics:
        prices, metrics = self.credit.update_and_price(groups)
        weights_K = np.array([1.0, *(-multiplier for multiplier in prices.multipliers.values())])
        advantages_M = self._advantages(groups, prices) @ weights_K / prices.scale
        advantages = iter(torch.from_numpy(advantages_M - advantages_M.mean()).tolist())
        credited = [
            by_context(
                [
                    (t.sample, [next(advantages)] * len(t.sample.action_ids))
                    for s in group
                    for t in s.episode.turns
                ]
            )
            for group in groups
        ]
        return metrics | self.update(credited, step)

    def tensors(self) -> dict[str, Tensor]:
        return {"weight": torch.from_numpy(self.critics.weight), "bias": torch.from_numpy(self.critics.bias)}

    def _advantages(self, groups: Groups, prices: Prices) -> np.ndarray:
        batch = [scored for group in groups for scored in group]
        columns = [_rewards(batch, self.settings.kl_weight)]
        for key, paid_GN in prices.paid.items():
            constraint, column = self.credit.constraints.get(key), list[float]()
            multiplier = self.credit.lagrangian.multipliers[key]
            for scored, paid in zip(batch, paid_GN.flatten().tolist(), strict=True):
                if constraint and paid:
                    column += multiplier.paid_by_turn(scored.turn_costs[constraint.name])
                else:  # the CVaR objective's total, or nothing
                    column += [0.0] * (len(scored.episode.turns) - 1) + [paid]
            columns.append(column)
        return self.critics.advantages([scored.episode for scored in batch], np.array(columns).T)


class Cpo(PpoLagrangian):
    """A natural-gradient step that keeps the linearised budgets, checked by a line search."""

    discounts_costs = False  # the step must predict the very cost that is budgeted

    def learn(self, groups: Groups, step: int) -> Metrics:
        prices, metrics = self.credit.update_and_price(groups)
        metrics |= {key: None for key in metrics if key.startswith(("multiplier/", "mu/"))}
        multipliers = self.credit.lagrangian.multipliers
        costs = [(metrics[f"cost/{key}"], multiplier.target) for key, multiplier in multipliers.items()]
        excess_C = np.array([-1.0 if cost is None else cost - target for cost, target in costs])
        advantages_MK = self._advantages(groups, prices)
        # A domain's cost is a mean over its own episodes.
        episodes_K = np.array([sum(map(len, groups)), *(max(1, prices.counts[key]) for key in multipliers)])
        surrogate = Surrogate(
            self.update.policy, groups, (advantages_MK - advantages_MK.mean(0)) / episodes_K
        )
        radius = (self.update.settings.kl_limit or 0.0) * self.update.schedule(step) ** 2
        change, recovering = cpo_step(surrogate.gradients(), excess_C, surrogate.fisher, radius)
        for attempt in range(BACKTRACKS):
            kl, gains_K = surrogate.after(change * SHRINK**attempt)
            keeps = recovering or (gains_K[1:] <= np.maximum(-excess_C, 0) + 1e-9).all()
            improves = gains_K[0] >= 0 or (excess_C > 0).any()
            if kl <= radius and keeps and improves:
                self.update.engine.move({"weight": torch.from_numpy(change * SHRINK**attempt)})
                return metrics | {"step_kl": kl, "recovery": float(recovering)}
        return metrics | {"step_kl": 0.0, "recovery": float(recovering)}


class Surrogate:
    """A batch's gains and KL after a change in the weights. Axes: S states, A choices, K signals."""

    def __init__(self, policy: object, groups: Groups, advantages_MK: np.ndarray) -> None:
        assert isinstance(policy, LinearPolicy)
        samples = [turn.sample for group in groups for scored in group for turn in scored.episode.turns]
        self.policy, (self.actions, taken) = policy, ActionSets.of_samples(samples, policy.features)
        self.weight = policy.module.weight.detach().double().cpu()
        self.log_probs_SA = self._log_probs(self.weight)
        self.share_S1 = taken[0].bincount()[:, None] / len(samples)
        self.credit_SAK = torch.zeros(*self.log_probs_SA.shape, advantages_MK.shape[1], dtype=torch.float64)
        self.credit_SAK.index_put_(taken, torch.from_numpy(advantages_MK), accumulate=True)

    def gradients(self) -> np.ndarray:
        return np.stack([self._pulled_back(credit_SA) for credit_SA in self.credit_SAK.unbind(2)])

    def fisher(self, direction: np.ndarray) -> np.ndarray:
        chances_SA = self.log_probs_SA.exp()
        moved_SA = (
            self.actions.spread(torch.from_numpy(self.actions.features @ direction)) / self.policy.temperature
        )
        return self._pulled_back(self.share_S1 * chances_SA * moved_SA)

    def after(self, change: np.ndarray) -> tuple[float, np.ndarray]:
        log_ratio_SA = (
            self._log_probs(self.weight + torch.from_numpy(change)) - self.log_probs_SA
        ).nan_to_num()
        kl = -(self.share_S1 * self.log_probs_SA.exp() * log_ratio_SA).sum()
        return float(kl), (log_ratio_SA.expm1()[:, :, None] * self.credit_SAK).sum((0, 1)).numpy()

    def _pulled_back(self, weights_SA: Tensor) -> np.ndarray:
        """The gradient of the weighted sum of log-probabilities."""
        centred_SA = weights_SA - self.log_probs_SA.exp() * weights_SA.sum(1, keepdim=True)
        gradient = self.actions.features.T @ centred_SA[self.actions.offered_SA].numpy()
        return np.asarray(gradient / self.policy.temperature)

    def _log_probs(self, weight: Tensor) -> Tensor:
        return self.policy.log_softmax(self.actions, lambda features: linear(features, weight))


def _rewards(batch: Sequence[Scored], kl_weight: float) -> list[float]:
    return [
        reward - kl_weight * kl
        for scored in batch
        for reward, kl in zip(
            scored.turn_rewards, scored.turn_kl or [0.0] * len(scored.turn_rewards), strict=True
        )
    ]
