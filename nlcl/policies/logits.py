"""From hidden states and logits to tokens and their log-probabilities."""

import torch
from torch import Tensor
from torch.nn.functional import linear, pad
from torch.utils.checkpoint import checkpoint

LOGITS_PER_CHUNK = {"cpu": 2**23, "cuda": 2**26}
BLOCK = 256


def log_softmax(logits_NV: Tensor, temperature: float) -> Tensor:
    logits_NV = logits_NV.float()
    return (logits_NV if temperature == 1 else logits_NV / temperature).log_softmax(-1)


def draw(logits_NV: Tensor, uniform_N: Tensor, temperature: float) -> tuple[Tensor, Tensor]:
    """One token a row, by inverting the distribution at a uniform number in [0, 1).

    With the randomness passed in, a reply does not depend on its batch or process. A block
    of the vocabulary is found first, then the token in it: two short sums are quicker than a long one.
    """
    log_probs_NV = log_softmax(logits_NV, temperature)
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


def target_log_probs(
    hidden_NH: Tensor, weight_VH: Tensor, bias_V: Tensor | None, target_N: Tensor, temperature: float
) -> Tensor:
    """Log-probabilities of the targets, with only one chunk of logits in memory, forward or backward."""
    size = max(1, LOGITS_PER_CHUNK[hidden_NH.device.type] // len(weight_VH))
    parts = []
    for hidden, target in zip(hidden_NH.split(size), target_N[:, None].split(size), strict=True):
        arguments = (hidden, weight_VH, bias_V, target, temperature)
        if not torch.is_grad_enabled():
            parts.append(_chunk(*arguments))
        elif weight_VH.requires_grad:
            parts.append(checkpoint(_chunk, *arguments, use_reentrant=False))
        else:
            parts.append(_chunk_of_frozen_head(*arguments))
    return torch.cat(parts)


def _chunk(hidden: Tensor, weight: Tensor, bias: Tensor | None, target: Tensor, temperature: float) -> Tensor:
    return log_softmax(linear(hidden, weight, bias), temperature).gather(1, target)[:, 0]


def _chunk_of_frozen_head(
    hidden: Tensor, weight: Tensor, bias: Tensor | None, target: Tensor, temperature: float
) -> Tensor:
    """Takes the derivative while the logits are at hand, which saves computing them again."""
    with torch.no_grad():
        log_probs = log_softmax(linear(hidden, weight, bias), temperature)
        picked = log_probs.gather(1, target)
        residual = log_probs.exp_().scatter_(1, target, picked.expm1())  # softmax minus one-hot
        slope = (residual.to(weight.dtype) @ weight).float() / -temperature
    return picked[:, 0] + ((hidden - hidden.detach()) * slope).sum(1)
