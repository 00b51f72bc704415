"""The gradient steps on one batch, held inside a KL trust region."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from nlcl.config.sections import UpdateConfig
from nlcl.core.episodes import Sample
from nlcl.errors import NlclError, suggestion
from nlcl.models.hardware import memory_advice, wide_products
from nlcl.training.engine import FOR_WEIGHTS, Engine
from nlcl.training.losses import LOSSES, LossSettings

Credited = tuple[Sample, list[float]]  # an action, and the advantage of each of its tokens
Metrics = dict[str, float | None]

CHECKED_ONE_IN = 8  # of each group's actions, on which the step's KL is measured
NO_ADVANTAGE = 1e-9
BACK_OFFS = 3
RECOVERY = 1.1


class PolicyUpdate:
    def __init__(self, settings: UpdateConfig, engine: Engine, most_tokens: int) -> None:
        if settings.loss not in LOSSES:
            raise NlclError(f"loss: unknown loss '{settings.loss}'; {suggestion(settings.loss, LOSSES)}")
        self.settings, self.engine, self.policy, self.processes = (
            settings,
            engine,
            engine.policy,
            engine.processes,
        )
        self.caution = 1.0  # shrinks the learning rate after a step that went too far
        self._most_tokens = most_tokens

    def __call__(
        self, groups: Sequence[Sequence[Credited]], step: int, replayed: Sequence[Credited] = ()
    ) -> Metrics:
        """`groups` is the whole batch, the same on every process. `replayed` are demonstrations."""
        useful = [g for g in groups if any(abs(x) > NO_ADVANTAGE for _, credit in g for x in credit)]
        rate = (self.settings.learning_rate or 0.0) * self.schedule(step) * self.caution
        metrics: Metrics = {"groups_skipped": len(groups) - len(useful)}
        if not useful and not replayed:
            return metrics | {"learning_rate": 0.0, "grad_norm": 0.0, "step_kl": 0.0}
        batch = [*(credited for group in useful for credited in group), *replayed]
        tokens = sum(len(credit) for group in groups for _, credit in group)
        checked = [sample for group in useful or groups for sample, _ in group[::CHECKED_ONE_IN]]
        for iteration in range(self.settings.iterations):
            figures = self.accumulate(batch, tokens)
            metrics |= {key: figures[key] for key in ("policy_loss", "clipped")}
            with memory_advice("updating the weights", FOR_WEIGHTS):
                metrics["grad_norm"] = self.engine.step(rate)
            kept, kl = self._keep_within_region(checked, rate)
            if not iteration:  # a later one that reaches the region's edge says nothing against the rate
                self.caution = min(1.0, self.caution * (RECOVERY if kept == 1 else max(kept, 0.5)))
                metrics["learning_rate"] = rate * kept
            if kept or not iteration:
                metrics["step_kl"] = kl
            if kept < 1:
                break
        return metrics

    @wide_products()
    @memory_advice("training", "lower micro_batch_tokens, or set gradient_checkpointing: true")
    def accumulate(self, batch: Sequence[Credited], tokens: int = 0) -> dict[str, float]:
        """Adds up the loss's gradient over micro-batches and processes.

        `tokens` counts those of skipped groups too.
        """
        own, trained = self.processes.mine(batch), sum(len(credit) for _, credit in batch)
        episodes = self.settings.prompts_per_step * self.settings.group_size
        settings = LossSettings(
            self.settings.clip, self.settings.clip_high, episodes, tokens or trained, self._most_tokens
        )
        parts = [own[part] for part in self.policy.micro_batches([sample for sample, _ in own])]
        # Engines exchange gradients in every pass, so a process with less work runs empty ones.
        idle = (self.policy.idle, [0.0] * len(self.policy.idle.action_ids))
        parts += [[idle]] * (max(1, *self.processes.gather([len(parts)])) - len(parts))
        totals = torch.zeros(3, device=self.policy.device)
        for index, part in enumerate(parts, 1):
            with self.engine.accumulating(last=index == len(parts)):
                log_probs = self.engine.log_probs([sample for sample, _ in part])
                loss, clipped = self._loss(log_probs, part, settings)
                self.engine.backward(loss, last=index == len(parts))
            totals += torch.stack([log_probs.sum() * (part[0] is not idle), loss, clipped]).detach()
        log_prob, total_loss, total_clipped = sum(
            self.processes.gather([totals.cpu()]), torch.zeros(3)
        ).tolist()
        return {"log_prob": log_prob / trained, "policy_loss": total_loss, "clipped": total_clipped / trained}

    def schedule(self, step: int) -> float:
        warmup = self.settings.warmup_steps
        if step < warmup:
            return (step + 1) / (warmup + 1)
        done = (step - warmup) / max(1, self.settings.steps - warmup)
        factors = {"constant": 1.0, "linear": 1 - done, "cosine": (1 + math.cos(math.pi * done)) / 2}
        return factors[self.settings.schedule]

    def _loss(
        self, log_probs: Tensor, part: Sequence[Credited], settings: LossSettings
    ) -> tuple[Tensor, Tensor]:
        """Also how many tokens with an advantage it leaves without a gradient."""
        samples = [sample for sample, _ in part]
        old = _sampled_log_probs(samples).to(log_probs)
        old = old.where(~old.isnan(), log_probs.detach())  # a demonstration was never sampled: its ratio is 1
        advantages = log_probs.new_tensor([x for _, credit in part for x in credit])
        lengths_N1 = torch.tensor([[len(sample.action_ids)] for sample in samples])
        mask_NT = (torch.arange(int(lengths_N1.max())) < lengths_N1).to(log_probs.device)
        new_NT, old_NT, advantages_NT = (
            log_probs.new_zeros(mask_NT.shape).masked_scatter(mask_NT, flat)
            for flat in (log_probs, old, advantages)
        )
        loss = LOSSES[self.settings.loss](new_NT, old_NT, advantages_NT, mask_NT.to(log_probs), settings)
        (slope_NT,) = torch.autograd.grad(loss, new_NT, retain_graph=True)
        return loss, ((slope_NT == 0) & (advantages_NT.abs() > NO_ADVANTAGE)).sum()

    def _keep_within_region(self, samples: Sequence[Sample], rate: float) -> tuple[float, float | None]:
        """The share of the step that is kept, and its KL a token."""
        limit, kept = self.settings.kl_limit, 1.0
        if limit is None or not samples:
            return kept, None
        for attempt in range(BACK_OFFS + 1):
            measured = self.processes.gather(
                [self.policy.detached_log_probs(self.processes.mine(samples), "current")]
            )
            kl = float(kl_terms(torch.cat(measured), _sampled_log_probs(samples)).mean())
            if kl <= limit:
                return kept, kl
            # KL grows with the square of a small step. A step that will not come inside is undone.
            share = max(0.1, 0.8 * math.sqrt(limit / kl)) if attempt < BACK_OFFS else 0.0
            self.engine.take_back(rate * kept * (1 - share))
            kept *= share
        return 0.0, 0.0


def kl_terms(log_probs: Tensor, sampled_log_probs: Tensor) -> Tensor:
    """For each token, an unbiased and non-negative estimate of KL(sampler, new policy)."""
    log_ratio = log_probs - sampled_log_probs
    return log_ratio.expm1() - log_ratio


def _sampled_log_probs(samples: Sequence[Sample]) -> Tensor:
    return torch.tensor([x for s in samples for x in s.log_probs or [math.nan] * len(s.action_ids)])
