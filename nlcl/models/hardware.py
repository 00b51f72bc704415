"""Which device computes, and how it multiplies matrices fastest."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import torch

from nlcl.errors import NlclError


def default_device() -> torch.device:
    """This process's own GPU, even before accelerate has made it the current one."""
    if named := os.environ.get("ACCELERATE_TORCH_DEVICE"):
        return torch.device(named)
    if not torch.cuda.is_available() or os.environ.get("ACCELERATE_USE_CPU", "").lower() == "true":
        return torch.device("cpu")
    index = int(os.environ.get("LOCAL_RANK", torch.cuda.current_device()))
    return torch.device("cuda", index % torch.cuda.device_count())


def kind_of(device: torch.device) -> str:
    """The key of a size that is tuned apart for CPUs and GPUs."""
    return "cpu" if device.type == "cpu" else "gpu"


@contextmanager
def memory_advice(stage: str, advice: str) -> Iterator[None]:
    try:
        yield
    except torch.OutOfMemoryError as error:
        raise NlclError(f"the GPU ran out of memory while {stage}: {advice}") from error


def cpu_has(feature: str) -> bool:
    return bool(torch.cpu.get_capabilities().get(feature))


def has_native_bf16(device: torch.device) -> bool:
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return cpu_has("avx512_bf16")


@contextmanager
def wide_products() -> Iterator[None]:
    """Sends fp32 products on the CPU through oneDNN, where that is both faster and exact.

    On AMD processors with AVX-512, MKL leaves half of each vector unused. torch's only switch to oneDNN
    is the permission to round to bf16, which oneDNN takes up only on processors with AMX.
    """
    matmul = torch.backends.mkldnn.matmul  # type: ignore[attr-defined]
    before = matmul.fp32_precision
    if _onednn_stays_exact():
        matmul.fp32_precision = "bf16"
    try:
        yield
    finally:
        matmul.fp32_precision = before


@cache
def _onednn_stays_exact() -> bool:
    return has_native_bf16(torch.device("cpu")) and not cpu_has("amx_tile")
