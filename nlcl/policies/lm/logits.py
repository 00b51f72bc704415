"""From hidden states and logits to tokens and their log-probabilities."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor
from torch.nn.functional import linear, pad
from torch.utils.checkpoint import checkpoint

from nlcl.core.episodes import Sample, TokenMask
from nlcl.models.hardware import kind_of

LOGITS_PER_CHUNK = {"cpu": 2**23, "gpu": 2**26}
BLOCK = 256
USUAL_NUCLEUS = 1024
COLDEST = 1e-6  # stands for a temperature of 0


class Sampling(NamedTuple):
    """How logits become the distribution that is sampled, and so also the one that is trained."""

    temperature: float = 1.0
    top_k: int | None = None
    top_p: float | None = None


def log_softmax(logits_NV: Tensor, sampling: Sampling, targets: "Targets | None" = None) -> Tensor:
    """A target is never cut off, though rounding or an update may have put it outside the top."""
    logits_NV, temperature = logits_NV.float(), sampling.temperature or COLDEST
    logits_NV = logits_NV if temperature == 1 else logits_NV / temperature
    if sampling.top_k or sampling.top_p:
        cut_NV = logits_NV < _least_kept(logits_NV.detach(), sampling)
        if targets:
            cut_NV = cut_NV.scatter(1, targets.token_N1, False) & targets.was_sampled_N1
        logits_NV = logits_NV.masked_fill(cut_NV, -torch.inf)
    return logits_NV.log_softmax(-1)


def _least_kept(logits_NV: Tensor, sampling: Sampling) -> Tensor:
    """As in transformers and vLLM, `top_p` is a share of what `top_k` leaves."""
    count = min(sampling.top_k or logits_NV.shape[1], logits_NV.shape[1])
    # Sorting a whole vocabulary is slow on a CPU, and a GPU could not tell without waiting that less will do.
    tries_fewer = logits_NV.is_cpu and not sampling.top_k and count > USUAL_NUCLEUS
    for size in (USUAL_NUCLEUS, count) if tries_fewer else (count,):
        top_NK = logits_NV.topk(size).values
        if not sampling.top_p:
            return top_NK[:, -1:]
        total_N1 = (top_NK if sampling.top_k else logits_NV).logsumexp(1, keepdim=True)
        last_N1 = ((top_NK - total_N1).exp().cumsum(1) < sampling.top_p).sum(1, keepdim=True)
        if size < count and last_N1.max() < size:
            break
    return top_NK.gather(1, last_N1.clamp(max=size - 1))


class Targets(NamedTuple):
    """The action tokens of some samples, one to a row."""

    token_N1: Tensor
    was_sampled_N1: Tensor  # a demonstration was not, and is learned under the whole distribution
    masks: Sequence[TokenMask]

    @classmethod
    def of(cls, samples: Sequence[Sample], device: torch.device) -> Self:
        table_N2 = torch.tensor(
            [(t, bool(s.log_probs)) for s in samples for t in s.action_ids], device=device
        )
        return cls(table_N2[:, :1], table_N2[:, 1:].bool(), [mask for s in samples for mask in s.masks])

    def split(self, size: int) -> Iterator["Targets"]:
        for start in range(0, len(self.token_N1), size):
            yield Targets(*(part[start : start + size] for part in self))  # type: ignore[arg-type]

    def log_softmax(self, logits_NV: Tensor, sampling: Sampling) -> Tensor:
        return log_softmax(masked(logits_NV, self.masks), sampling, self)


def masked(logits_NV: Tensor, masks: Sequence[TokenMask]) -> Tensor:
    """Without masks, the logits as they are."""
    if not masks:
        return logits_NV
    listed_NV = torch.zeros_like(logits_NV, dtype=torch.bool)
    rows = [row for row, mask in enumerate(masks) for _ in mask.ids]
    listed_NV[rows, [token for mask in masks for token in mask.ids]] = True
    return logits_NV.masked_fill(listed_NV != listed_NV.new_tensor([[m.keeps] for m in masks]), -torch.inf)


def draw(logits_NV: Tensor, uniform_N: Tensor, sampling: Sampling) -> tuple[Tensor, Tensor]:
    """One token a row, by inverting the distribution at a uniform number in [0, 1).

    With the randomness passed in, a reply does not depend on its batch or process. A block
    of the vocabulary is found first, then the token in it: two short sums are quicker than a long one.
    """
    log_probs_NV = log_softmax(logits_NV, sampling)
    if not sampling.temperature:  # a tie goes to the first token, whatever the seed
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


def picked_log_probs(logits_NV: Tensor, samples: Sequence[Sample], sampling: Sampling) -> Tensor:
    """The action tokens' log-probabilities from their logits, of which one chunk at a time is in fp32."""
    size = max(1, LOGITS_PER_CHUNK[kind_of(logits_NV.device)] // logits_NV.shape[1])

    def plain(logits: Tensor, targets: Targets) -> Tensor:
        return targets.log_softmax(logits, sampling).gather(1, targets.token_N1)[:, 0]

    chunk: Callable[..., Tensor] = plain
    if logits_NV.requires_grad and len(logits_NV) > size:
        chunk = partial(checkpoint, plain, use_reentrant=False)
    return torch.cat(
        list(map(chunk, logits_NV.split(size), Targets.of(samples, logits_NV.device).split(size)))
    )


def target_log_probs(hidden_NH: Tensor, head: Any, samples: Sequence[Sample], sampling: Sampling) -> Tensor:
    """The action tokens' log-probabilities, with one chunk of logits in memory, forward or backward."""
    weight_VH = head.weight
    size = max(1, LOGITS_PER_CHUNK[kind_of(hidden_NH.device)] // len(weight_VH))
    if weight_VH.requires_grad and weight_VH.is_cpu:  # adding up each chunk's gradient is slow there
        size = max(size, weight_VH.shape[1])

    def plain(hidden: Tensor, weight: Tensor, bias: Tensor | None, targets: Targets) -> Tensor:
        return targets.log_softmax(linear(hidden, weight, bias), sampling).gather(1, targets.token_N1)[:, 0]

    def of_frozen_head(hidden: Tensor, weight: Tensor, bias: Tensor | None, targets: Targets) -> Tensor:
        """Takes the derivative while the logits are at hand, which saves computing them again."""
        with torch.no_grad():
            log_probs = targets.log_softmax(linear(hidden, weight, bias), sampling)
            picked = log_probs.gather(1, targets.token_N1)
            residual = log_probs.exp_().scatter_(1, targets.token_N1, picked.expm1())  # softmax minus one-hot
            slope = (residual.to(weight.dtype) @ weight).float() / -sampling.temperature
        return picked[:, 0] + ((hidden - hidden.detach()) * slope).sum(1)

    chunk: Callable[..., Tensor] = plain
    if torch.is_grad_enabled() and not weight_VH.requires_grad:
        chunk = of_frozen_head
    elif torch.is_grad_enabled() and len(hidden_NH) > size:
        chunk = partial(checkpoint, plain, use_reentrant=False)
    parts = zip(hidden_NH.split(size), Targets.of(samples, hidden_NH.device).split(size), strict=True)
    return torch.cat([chunk(hidden, weight_VH, head.bias, targets) for hidden, targets in parts])
