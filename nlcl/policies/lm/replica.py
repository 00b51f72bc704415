"""A second model, for passes without gradients, whose weights are borrowed or folded from the trained one.

LoRA is folded into new tensors, so the base weights are never rounded. The replica has no
distributed hooks, so each process decodes at its own pace.
"""

import copy
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import torch
from peft.tuners.lora import LoraLayer
from torch import Tensor, nn
from transformers.modeling_layers import GradientCheckpointingLayer
from transformers.pytorch_utils import Conv1D

from nlcl.models.onednn import can_pack, pack, packed_linear
from nlcl.models.sharding import whole
from nlcl.policies.lm.lora import Adapter, adapter_of, folded

USUAL_ROWS = 16

Read = Callable[[str], Tensor]  # from the name of one of the replica's weights to its value


class PackableLinear(nn.Module):
    """On a CPU, a product with few rows spends much of its time rearranging a weight that is not packed."""

    def __init__(self, original: Any) -> None:
        super().__init__()
        self.dense, self.bias = original.weight, original.bias
        self.packed: Tensor | None = None

    @property
    def weight(self) -> Any:
        """For models that read it directly."""
        return self.dense if self.packed is None or self.dense.numel() else self.packed.to_dense()

    def forward(self, x: Tensor) -> Tensor:
        if self.packed is None:
            return nn.functional.linear(x, self.dense, self.bias)
        return packed_linear(x, self.packed, self.bias)


class QuantizedLinear(nn.Module):
    """Shares the trained model's 4-bit layer. Folding LoRA into it would take four times the memory."""

    def __init__(self, original: Any, hollow: Callable[[], nn.Parameter]) -> None:
        super().__init__()
        self._product, self.up, self.down = original.forward, hollow(), hollow()

    def forward(self, x: Tensor) -> Tensor:
        y: Tensor = self._product(x)
        return y + x @ self.down.T @ self.up.T if self.up.numel() else y


class Replica:
    def __init__(self, model: Any, device: torch.device, dtype: torch.dtype, streams: bool = False) -> None:
        """Make it before LoRA or an engine wraps the model. If it `streams`, it holds one layer at a time."""
        self.dtype, self.device, self._source = dtype, device, model
        hollow: dict[int, Any] = {id(parameter): self._hollow() for parameter in model.parameters()}
        quantized = [module for module in model.modules() if hasattr(module, "quant_state")]
        hollow |= {id(module): QuantizedLinear(module, self._hollow) for module in quantized}
        self.model = copy.deepcopy(model, hollow).to(device)
        self.model.config.pad_token_id = None  # or GPT-2 searches each input for it, which stalls a GPU
        self._transposed = {name for name, module in model.named_modules() if type(module) is Conv1D}
        for name, module in list(self.model.named_modules()):
            if type(module) in (nn.Linear, Conv1D):
                self.model.set_submodule(name, PackableLinear(module))
        self._linears = {id(m.dense): m for m in self.model.modules() if isinstance(m, PackableLinear)}
        self.parameters: dict[str, Tensor] = dict(self.model.named_parameters())
        self._resident = list(self.parameters)
        self._read: Read = self._nothing
        for path, layer in self.model.named_modules() if streams else ():
            if isinstance(layer, GradientCheckpointingLayer):
                self._stream(layer, [name for name in self._resident if name.startswith(f"{path}.")])

    def source_weight(self, name: str, adapters: Mapping[str, Adapter] | None = None) -> Tensor:
        """The trained model's weight as it is now; or with `adapters`, by their layers, for its own LoRA."""
        path, _, leaf = name.rpartition(".")
        leaf = "weight" if id(self.parameters[name]) in self._linears else leaf
        module: Any = self._source.get_submodule(path)
        adapter = None
        if isinstance(module, LoraLayer) and leaf != "bias":
            adapter = adapter_of(module) if adapters is None else adapters.get(path)
        if isinstance(self.model.get_submodule(path), QuantizedLinear):
            if not adapter:
                return self._nothing(name)
            return (adapter[0] * module.scaling["default"] if leaf == "up" else adapter[1]).to(self.dtype)
        if adapter:
            return folded(module, self.device, self.dtype, adapter)
        weight = whole(getattr(getattr(module, "base_layer", module), leaf)).to(self.device, self.dtype)
        return weight.T if leaf == "weight" and path in self._transposed else weight

    def load(self, read: Read, to_decode: bool = False) -> None:
        self._read = read
        self._fill(self._resident, read, to_decode and can_pack(self.device, self.dtype))

    def release(self) -> None:
        self.load(self._nothing)

    def _stream(self, layer: nn.Module, names: list[str]) -> None:
        self._resident = [name for name in self._resident if name not in names]
        layer.register_forward_pre_hook(lambda *_: self._fill(names, self._read))
        layer.register_forward_hook(lambda *_: self._fill(names, self._nothing))

    def _fill(self, names: Iterable[str], read: Read, packs: bool = False) -> None:
        head = self.model.get_output_embeddings()
        for name in names:
            parameter, weight = self.parameters[name], read(name)
            if linear := self._linears.get(id(parameter)):
                linear.packed = pack(weight, USUAL_ROWS) if packs else None
                weight = self._nothing(name) if packs and linear is not head else weight
            parameter.data = weight

    def _hollow(self) -> nn.Parameter:
        return nn.Parameter(self._nothing(""), requires_grad=False)

    def _nothing(self, name: str) -> Tensor:
        return torch.empty(0, device=self.device, dtype=self.dtype)
