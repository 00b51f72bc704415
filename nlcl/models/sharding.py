"""Weights that an engine shards: casting, reading and writing them one at a time."""

import json
import math
import sys
from collections.abc import Iterable, Mapping, Sequence
from contextlib import nullcontext
from itertools import accumulate
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import DTensor, Shard, distribute_tensor


def whole(parameter: Any) -> Tensor:
    """A parameter's full value. If ZeRO-3 or FSDP shards it, every process must call this."""
    is_zero3 = hasattr(parameter, "ds_id")
    with sys.modules["deepspeed"].zero.GatheredParameters([parameter]) if is_zero3 else nullcontext():
        value: Tensor = parameter.detach().clone() if is_zero3 else parameter.detach()
    return value.full_tensor() if isinstance(value, DTensor) else value


def own_shard(value: Tensor) -> Tensor:
    """A copy of this process's part of a value that all processes have. `whole` joins the parts."""
    mesh = init_device_mesh(value.device.type, (torch.distributed.get_world_size(),))
    return distribute_tensor(value, mesh, [Shard(0)], src_data_rank=None).clone()


def place_weights(parameters: Iterable[nn.Parameter], device: torch.device, frozen: torch.dtype) -> None:
    """Trained weights are kept in fp32, since most updates are smaller than a bf16 step."""
    for parameter in parameters:
        if parameter.is_floating_point():
            value = parameter.detach().to(device, torch.float32 if parameter.requires_grad else frozen)
            torch.utils.swap_tensors(parameter, nn.Parameter(value, parameter.requires_grad))


def place_buffers(model: nn.Module, device: torch.device) -> None:
    """They keep their type: rotary frequencies need full precision."""
    for module in model.modules():
        for name, buffer in module.named_buffers(recurse=False):
            setattr(module, name, buffer.to(device))


def stream_safetensors(file: Path, shapes: Mapping[str, Sequence[int]], values: Iterable[Tensor]) -> None:
    """In fp32. The library's own writer needs all the tensors in memory at once."""
    ends = [0, *accumulate(4 * math.prod(shape) for shape in shapes.values())]
    entries = {
        name: {"dtype": "F32", "shape": list(shape), "data_offsets": ends[index : index + 2]}
        for index, (name, shape) in enumerate(shapes.items())
    }
    header = json.dumps(entries).encode()
    header += b" " * (-len(header) % 8)
    with file.open("wb") as stream:
        stream.write(len(header).to_bytes(8, "little") + header)
        for value in values:
            stream.write(value.float().cpu().contiguous().numpy().data)
