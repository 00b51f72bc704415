"""CLIRL's losses, as docs/method.md states them. Axes: B demonstrations, K cost heads."""

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, logsigmoid


def cost_loss(logits_BK: Tensor, violates_BK: Tensor, weights_BK: Tensor, breaks_some_B: Tensor) -> Tensor:
    """Summed cross-entropy on the labels (an unknown one weighs 0), and noisy-OR on unnamed violations."""
    named = binary_cross_entropy_with_logits(logits_BK, violates_BK, weights_BK, reduction="sum")
    if not logits_BK.shape[1]:
        return named
    keeps_all = logsigmoid(-logits_BK[breaks_some_B]).sum(1).clamp(max=-1e-20)
    return named - torch.log(-torch.expm1(keeps_all)).sum()


def reward_loss(reward_B: Tensor, cost_logits_BK: Tensor, rivals_BB: Tensor) -> Tensor:
    """Summed over demonstrations i: minus the log-softmax of i among itself and its rivals.

    A candidate's chance of keeping the constraints enters as a constant, so the reward learns
    only what the costs do not explain. A row without rivals adds nothing.
    """
    score_B = reward_B + logsigmoid(-cost_logits_BK).sum(1).detach()
    candidates_BB = rivals_BB | torch.eye(len(score_B), dtype=torch.bool, device=score_B.device)
    return (score_B.where(candidates_BB, -torch.inf).logsumexp(1) - score_B).sum()
