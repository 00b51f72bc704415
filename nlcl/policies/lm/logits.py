"""From hidden states and logits to tokens and their log-probabilities."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import linear, pad
from torch.utils.checkpoint import checkpoint

from nlcl.core.episodes import Sample, TokenMask
from nlcl.models.hardware import kind_of

LOGITS_PER_CHUNK = {"cpu": 2**23, "gpu": 2**26}
BLOCK = 256
COLDEST = 1e-6  # stands for a temperature of 0


def log_softmax(logits_NV: Tensor, temperature: float) -> Tensor:
    logits_NV = logits_NV.float()
    return (logits_NV if temperature == 1 else logits_NV / (temperature or COLDEST)).log_softmax(-1)


def masked(logits_NV: Tensor, masks: Sequence[TokenMask]) -> Tensor:
    """Without masks, the logits as they are."""
    if not masks:
        return logits_NV
    listed_NV = torch.zeros_like(logits_NV, dtype=torch.bool)
    rows = [row for row, mask in enumerate(masks) for _ in mask.ids]
    listed_NV[rows, [token for mask in masks for token in mask.ids]] = True
    return logits_NV.masked_fill(listed_NV != listed_NV.new_tensor([[m.keeps] for m in masks]), -torch.inf)


def masks_of(samples: Sequence[Sample]) -> list[TokenMask]:
    return [mask for sample in samples for mask in sample.masks]


def draw(logits_NV: Tensor, uniform_N: Tensor, temperature: float) -> tuple[Tensor, Tensor]:
    """One token a row, by inverting the distribution at a uniform number in [0, 1).

    With the randomness passed in, a reply does not depend on its batch or process. A block
    of the vocabulary is found first, then the token in it: two short sums are quicker than a long one.
    """
    log_probs_NV = log_softmax(logits_NV, temperature)
    if not temperature:  # a tie goes to the first token, whatever the seed
        greedy_N1 = logits_NV.argmax(1, keepdim=True)
        return greedy_N1[:, 0], log_probs_NV.gather(1, greedy_N1)[:, 0]
    probs_NBK = pad(log_probs_NV.exp(), (0, -logits_NV.shape[1] % BLOCK)).unflatten(1, (-1, BLOCK))
    block_N1, rest_N1 = _invert(probs_NBK.sum(2), uniform_N[:, None])
    offset_N1, _ = _invert(probs_NBK.take_along_dim(block_N1[:, :, None], 1)[:, 0], rest_N1)
    token_N1 = (block_N1 * BLOCK + offset_N1).clamp(max=logits_NV.shape[1] - 1)
    return token_N1[:, 0], log_probs_NV.gather(1, token_N1)[:, 0]


def _invert(mass_NK: Tensor, uniform_N1: Tensor) -> tuple[Tensor, Tensor]:
    """The bin in which each uniform number falls, and how far into it."""
    upper_NK = mass_NK.double().cumsum(1)
    point_N1 = uniform_N1.double().clamp(0, 1 - 1e-12) * upper_NK[:, -1:]
    bin_N1 = (upper_NK <= point_N1).sum(1, keepdim=True).clamp(max=mass_NK.shape[1] - 1)
    return bin_N1, 1 - (upper_NK.gather(1, bin_N1) - point_N1) / mass_NK.gather(1, bin_N1)


def picked_log_probs(logits_NV: Tensor, samples: Sequence[Sample], temperature: float) -> Tensor:
    """The action tokens' log-probabilities from their logits, of which one chunk at a time is in fp32."""
    masks, target_N1 = masks_of(samples), _targets(samples, logits_NV.device)
    size = max(1, LOGITS_PER_CHUNK[kind_of(logits_NV.device)] // logits_NV.shape[1])

    def plain(logits: Tensor, rows: slice) -> Tensor:
        return log_softmax(masked(logits, masks[rows]), temperature).gather(1, target_N1[rows])[:, 0]

    chunk: Callable[..., Tensor] = plain
    if logits_NV.requires_grad and len(logits_NV) > size:
        chunk = partial(checkpoint, plain, use_reentrant=False)
    return torch.cat([chunk(x, slice(i * size, (i + 1) * size)) for i, x in enumerate(logits_NV.split(size))])


def _targets(samples: Sequence[Sample], device: torch.device) -> Tensor:
    return torch.tensor([[token] for sample in samples for token in sample.action_ids], device=device)


def target_log_probs(hidden_NH: Tensor, head: Any, samples: Sequence[Sample], temperature: float) -> Tensor:
    """The action tokens' log-probabilities, with one chunk of logits in memory, forward or backward."""
    weight_VH, masks, target_N1 = head.weight, masks_of(samples), _targets(samples, hidden_NH.device)
    size = max(1, LOGITS_PER_CHUNK[kind_of(hidden_NH.device)] // len(weight_VH))
    if weight_VH.requires_grad and weight_VH.is_cpu:  # adding up each chunk's gradient is slow there
        size = max(size, weight_VH.shape[1])

    def all_log_probs(hidden: Tensor, weight: Tensor, bias: Tensor | None, rows: slice) -> Tensor:
        return log_softmax(masked(linear(hidden, weight, bias), masks[rows]), temperature)

    def plain(hidden: Tensor, weight: Tensor, bias: Tensor | None, rows: slice) -> Tensor:
        return all_log_probs(hidden, weight, bias, rows).gather(1, target_N1[rows])[:, 0]

    def of_frozen_head(hidden: Tensor, weight: Tensor, bias: Tensor | None, rows: slice) -> Tensor:
        """Takes the derivative while the logits are at hand, which saves computing them again."""
        with torch.no_grad():
            log_probs = all_log_probs(hidden, weight, bias, rows)
            picked = log_probs.gather(1, target_N1[rows])
            residual = log_probs.exp_().scatter_(1, target_N1[rows], picked.expm1())  # softmax minus one-hot
            slope = (residual.to(weight.dtype) @ weight).float() / -temperature
        return picked[:, 0] + ((hidden - hidden.detach()) * slope).sum(1)

    chunk: Callable[..., Tensor] = plain
    if torch.is_grad_enabled() and not weight_VH.requires_grad:
        chunk = of_frozen_head
    elif torch.is_grad_enabled() and len(hidden_NH) > size:
        chunk = partial(checkpoint, plain, use_reentrant=False)
    return torch.cat(
        [
            chunk(hidden, weight_VH, head.bias, slice(index * size, (index + 1) * size))
            for index, hidden in enumerate(hidden_NH.split(size))
        ]
    )
