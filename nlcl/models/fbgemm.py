"""Weights rounded to fp16 in FBGEMM's layout. Products stay in fp32, and read half the memory."""

from functools import cache

import torch
from torch import Tensor

from nlcl.models.hardware import cpu_has


class HalfWeight:
    def __init__(self, weight: Tensor) -> None:
        self._packed = torch.ops.quantized.linear_prepack_fp16(weight, None)

    def product(self, x: Tensor) -> Tensor:
        y: Tensor = torch.ops.quantized.linear_dynamic_fp16(x, self._packed)
        return y

    def to_dense(self) -> Tensor:
        weight: Tensor = torch.ops.quantized.linear_unpack_fp16(self._packed)[0]
        return weight


def can_halve(device: torch.device, dtype: torch.dtype) -> bool:
    return device.type == "cpu" and dtype == torch.float32 and cpu_has("avx2") and _halving_works()


@cache
def _halving_works() -> bool:
    """These operators are not in every build of torch."""
    weight = torch.arange(6.0, device="cpu").view(2, 3)
    try:
        return torch.equal(HalfWeight(weight).product(weight), weight @ weight.T)
    except (AttributeError, RuntimeError, TypeError):
        return False
