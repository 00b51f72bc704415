"""The policy loss sees only actions' log-probabilities and their advantages."""

import math

import torch
from torch import Tensor

LARGEST_RATIO = 3.0  # the clip leaves a penalised token's ratio unbounded


def clipped_loss(log_probs: Tensor, sampled_log_probs: Tensor, advantages: Tensor, clip: float) -> Tensor:
    """Summed over tokens. The ratio is to the sampler, so it also corrects any mismatch with the trainer."""
    ratio = (log_probs - sampled_log_probs).clamp(max=math.log(LARGEST_RATIO)).exp()
    return -torch.minimum(ratio * advantages, ratio.clamp(1 - clip, 1 + clip) * advantages).sum()


def kl_terms(log_probs: Tensor, sampled_log_probs: Tensor) -> Tensor:
    """For each token, an unbiased and non-negative estimate of KL(sampler, new policy)."""
    log_ratio = log_probs - sampled_log_probs
    return log_ratio.expm1() - log_ratio
