"""What demonstrations say about each cost head."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from nlcl.data.demonstrations import Demonstration

WEAK = 0.1


def known_labels(rows: Sequence[Demonstration], names: Sequence[str]) -> Tensor:
    """[rows, heads]: 1 for a violation, and NaN where the row does not say."""
    return torch.tensor([[float(row.violates.get(name, math.nan)) for name in names] for row in rows])


def weighted_labels(rows: Sequence[Demonstration], names: Sequence[str]) -> tuple[Tensor, Tensor]:
    """Labels and their weights. A reply that is good by one constraint weakly keeps the others.

    Without that, a head fires on every topic that its own rows never showed.
    """
    labels_BK = known_labels(rows, names)
    presumed_B1 = torch.tensor([[WEAK * (row.desirable and bool(row.violates))] for row in rows])
    return labels_BK.nan_to_num(), torch.where(labels_BK.isnan(), presumed_B1, 1.0)
