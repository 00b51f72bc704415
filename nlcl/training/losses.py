"""Policy losses, as TRL names them. To add one, write a function like these and add a line to `LOSSES`.

Axes: N actions (a reply, or one turn), T tokens. Padding has a mask of 0, a ratio of 1 and no advantage.
The ratio is to the sampler, so it also corrects any mismatch between sampler and trainer.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

LARGEST_RATIO = 3.0  # the clip leaves a penalised token's ratio unbounded
CISPO_CAP = 5.0


class LossSettings(NamedTuple):
    """A loss sees one micro-batch at a time, so what it averages over is given here."""

    clip: float
    clip_high: float | None
    episodes: int  # in the whole batch
    tokens: int  # in the whole batch
    most_tokens: int  # that an action may have


Loss = Callable[[Tensor, Tensor, Tensor, Tensor, LossSettings], Tensor]


def dr_grpo(
    new_NT: Tensor, old_NT: Tensor, advantages_NT: Tensor, mask_NT: Tensor, s: LossSettings
) -> Tensor:
    """Over a constant, since dividing by each reply's length favours long wrong ones."""
    return -(_clipped_gain(new_NT - old_NT, advantages_NT, s) * mask_NT).sum() / (s.episodes * s.most_tokens)


def dapo(new_NT: Tensor, old_NT: Tensor, advantages_NT: Tensor, mask_NT: Tensor, s: LossSettings) -> Tensor:
    return -(_clipped_gain(new_NT - old_NT, advantages_NT, s) * mask_NT).sum() / s.tokens


def grpo(new_NT: Tensor, old_NT: Tensor, advantages_NT: Tensor, mask_NT: Tensor, s: LossSettings) -> Tensor:
    return -_each_mean(_clipped_gain(new_NT - old_NT, advantages_NT, s), mask_NT).sum() / s.episodes


def gspo(new_NT: Tensor, old_NT: Tensor, advantages_NT: Tensor, mask_NT: Tensor, s: LossSettings) -> Tensor:
    """GRPO with one ratio for the whole action. Each token keeps its own advantage and gradient."""
    log_ratio_NT = _each_mean(new_NT - old_NT, mask_NT).detach() + new_NT - new_NT.detach()
    return -_each_mean(_clipped_gain(log_ratio_NT, advantages_NT, s), mask_NT).sum() / s.episodes


def cispo(new_NT: Tensor, old_NT: Tensor, advantages_NT: Tensor, mask_NT: Tensor, s: LossSettings) -> Tensor:
    """Caps the ratio as a weight, so that no token loses its gradient."""
    weight_NT = (new_NT - old_NT).detach().exp().clamp(max=s.clip_high or CISPO_CAP)
    return -(weight_NT * advantages_NT * new_NT * mask_NT).sum() / s.tokens


def _clipped_gain(log_ratio_NT: Tensor, advantages_NT: Tensor, settings: LossSettings) -> Tensor:
    highest = 1 + (settings.clip_high or settings.clip)
    ratio_NT = log_ratio_NT.clamp(max=math.log(max(LARGEST_RATIO, highest))).exp()
    return torch.minimum(ratio_NT * advantages_NT, ratio_NT.clamp(1 - settings.clip, highest) * advantages_NT)


def _each_mean(values_NT: Tensor, mask_NT: Tensor) -> Tensor:
    return (values_NT * mask_NT).sum(1, keepdim=True) / mask_NT.sum(1, keepdim=True)


LOSSES: dict[str, Loss] = {"dr_grpo": dr_grpo, "dapo": dapo, "grpo": grpo, "gspo": gspo, "cispo": cispo}
