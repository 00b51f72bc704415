"""Credit within a group. Axes: G groups, N samples in each, T steps."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

PROCESS_WEIGHT = 0.5


def leave_one_out(scores: Tensor) -> Tensor:
    """Each score less the mean of the others along the last axis."""
    count = scores.shape[-1]
    return (scores - scores.mean(-1, keepdim=True)) * count / (count - 1)


def standardised(scores: Tensor) -> Tensor:
    """Classic GRPO's form."""
    return (scores - scores.mean(-1, keepdim=True)) / (scores.std(-1, keepdim=True) + 1e-4)


def within_group_deviation(scores_GN: Tensor) -> float:
    return float(scores_GN.var(1).mean().sqrt())


def neutral_where_missing(scores_GN: Tensor) -> Tensor:
    """A NaN, which stands for "does not apply", becomes its group's mean and so earns no advantage."""
    return scores_GN.where(~scores_GN.isnan(), scores_GN.nanmean(1, keepdim=True).nan_to_num())


def process_returns(steps: Sequence[Sequence[float]], answered: Sequence[bool]) -> Tensor:
    """What is left to gain or lose from each step on: 0.5 (m_T - m_{t-1}), with m the running minimum.

    [N, T], and zero once a sample has finished. A reply without steps counts as one wrong step.
    """
    rows = []
    for scores, has_answer in zip(steps, answered, strict=True):
        minimum = torch.tensor([1.0, *(scores or [0.0])], dtype=torch.float64).cummin(0).values
        rows.append(PROCESS_WEIGHT * (minimum[-1] * has_answer - minimum[:-1]))
    return pad_sequence(rows, batch_first=True)
