"""LoRA: adding adapters to a model, and folding them into its weights."""

import warnings
from functools import partial
from typing import Any

import torch
from peft import LoraConfig, get_peft_model
from peft.tuners.lora import Linear, LoraLayer
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

from nlcl.config.sections import ModelConfig
from nlcl.errors import NlclError, suggestion
from nlcl.models.sharding import whole
from nlcl.policies.lm.towers import text_modules

Adapter = tuple[Tensor, Tensor]  # B and A
GOLDEN = 40503  # 2**16 over the golden ratio: its multiples spread evenly over the bits that bf16 drops


def with_lora(model: Any, settings: ModelConfig, seed: int = 0) -> Any:
    targets = adapted_layers(model, settings.lora_targets)
    config = LoraConfig(
        r=settings.lora_rank,
        lora_alpha=settings.lora_alpha or 2 * settings.lora_rank,
        target_modules=targets,
        revision=settings.revision,
        task_type="CAUSAL_LM",
    )
    with torch.random.fork_rng(devices=[]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "fan_in_fan_out")  # peft sets it for GPT-2 by itself
        torch.manual_seed(seed)
        adapted = get_peft_model(model, config).eval()
    # peft shortens the names, and on loading would take a shared expert's for those of the fused experts.
    vars(adapted.peft_config["default"])["target_modules"] = targets
    for module in adapted.modules():
        if isinstance(module, LoraLayer):
            if hasattr(module, "parameter_name"):
                raise NlclError("lora_targets: LoRA cannot adapt fused experts; name the attention's layers")
            module.forward = partial(_lora_forward, module)
    return adapted


def adapted_layers(model: Any, wanted: list[str]) -> list[str]:
    """The text part's linear layers, but for the head and routers; of those, the ones whose names end so."""
    names = [
        name
        for name, module in text_modules(model).items()
        if isinstance(module, nn.Linear | Conv1D)
        and module is not model.get_output_embeddings()
        and not type(module).__name__.endswith("Router")  # its forward gives more than a product
    ]
    endings = tuple(f".{target}" for target in wanted)
    for target, ending in zip(wanted, endings, strict=True):
        if not any(f".{name}".endswith(ending) for name in names):
            choices = dict.fromkeys(name.rpartition(".")[2] for name in names)
            raise NlclError(f"lora_targets: LoRA can adapt no '{target}' here; {suggestion(target, choices)}")
    return [name for name in names if not wanted or f".{name}".endswith(endings)]


@torch.no_grad()
def merged(adapted: Any, dtype: torch.dtype) -> Any:
    """Plain layers are folded as the sampler folds, to give the weights evaluated. peft does the rest."""
    head = adapted.get_output_embeddings()  # which may share its weight with the embedding
    for layer in adapted.modules():
        if isinstance(layer, Linear) and not layer.lora_variant and layer is not head:
            weight = folded(layer, adapted.device, dtype)
            layer.get_base_layer().weight = nn.Parameter(
                weight.T.contiguous() if layer.fan_in_fan_out else weight
            )
            layer.lora_B["default"].get_parameter("weight").zero_()
    return adapted.merge_and_unload()


def _lora_forward(layer: Any, x: Tensor) -> Tensor:
    """peft's sum, without its casts, and scaled where the tensor is narrow."""
    narrow = layer.lora_A["default"](x) * layer.scaling["default"]
    y: Tensor = layer.base_layer(x) + layer.lora_B["default"](narrow)
    return y


def adapter_of(layer: Any) -> Adapter:
    return whole(layer.lora_B["default"].weight).clone(), whole(layer.lora_A["default"].weight).clone()


def folded(layer: Any, device: torch.device, dtype: torch.dtype, adapter: Adapter | None = None) -> Tensor:
    """A LoRA layer's weight with its own adapter added, or another, as [outputs, inputs]."""
    parts = (whole(layer.get_base_layer().weight), *(adapter or adapter_of(layer)))
    base, up, down = (part.to(device).float() for part in parts)
    weight = torch.addmm(base.T if layer.fan_in_fan_out else base, up, down, alpha=layer.scaling["default"])
    if dtype == torch.bfloat16:
        # Rounding to nearest erases changes below half a bf16 step. A fixed dither keeps them on average.
        dither = (
            torch.arange(weight.numel(), dtype=torch.int32, device=device).mul_(GOLDEN).bitwise_and_(0xFFFF)
        )
        weight.view(torch.int32).add_(dither.view_as(weight)).bitwise_and_(~0xFFFF)
    return weight.to(dtype)
