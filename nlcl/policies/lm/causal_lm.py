"""A causal language model as a policy: its log-probabilities, with gradients or without."""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any

import torch
from accelerate.utils import gather_object
from peft.tuners.lora import LoraLayer
from torch import Tensor
from torch.utils.checkpoint import checkpoint
from transformers.activations import NewGELUActivation
from transformers.modeling_layers import GradientCheckpointingLayer

from nlcl.config.sections import ModelConfig
from nlcl.core.episodes import Sample
from nlcl.core.interfaces import Weights
from nlcl.core.progress import notice
from nlcl.models.hardware import kind_of, memory_advice, wide_products
from nlcl.models.identity import BASE_CONFIG
from nlcl.models.sharding import own_shard, whole
from nlcl.policies.lm.attention import IMPLEMENTATION, CannotShare
from nlcl.policies.lm.codec import Codec
from nlcl.policies.lm.logits import Sampling
from nlcl.policies.lm.lora import Adapter, adapter_of, with_lora
from nlcl.policies.lm.packing import own_length
from nlcl.policies.lm.padded import ForwardPath, PaddedPath
from nlcl.policies.lm.replica import Replica
from nlcl.policies.lm.startup_trial import share_prefixes
from nlcl.policies.lm.towers import with_trainable_text

MICRO_BATCH_TOKENS = {"cpu": 600, "gpu": 8192}
MOST_FOR_LONG_PROMPTS = 2048


class CausalLM:
    """With sharded weights, every process must call `frozen` and `detached_log_probs` together."""

    def __init__(
        self,
        model: Any,
        codec: Codec,
        settings: ModelConfig,
        device: torch.device,
        dtype: torch.dtype,
        seed: int = 0,
        keeps_reference: bool = False,
        is_sharded: bool = False,
        decodes: bool = True,
    ) -> None:
        """Unless it `decodes`, no pass needs more than one layer's weights to be whole."""
        self._is_sharded, self.decodes = is_sharded, decodes
        self.codec, self.device, self.dtype, self._settings = codec, device, dtype, settings
        self._base = model.eval()  # dropout would part the trainer's probabilities from the sampler's
        _fuse_gelu(model)
        self._replica = Replica(model, device, dtype, streams=not decodes)
        self._stored_buffers = model.state_dict().keys() & dict(model.named_buffers()).keys()
        self._loaded: Weights | None = None
        self._reference: dict[str, Tensor] = {}
        self._reference_adapters: dict[str, Adapter] = {}
        self.path = self._fastest_path()
        self.shares_prefixes = not isinstance(self.path, PaddedPath)
        if keeps_reference and not settings.lora_rank:  # under LoRA, the frozen weights are the reference
            self.freeze_reference()
        self.module = with_lora(model, settings, seed) if settings.lora_rank else with_trainable_text(model)
        # Kept whole from here, since only one process saves and an engine may shard the model's own.
        self._towers = {
            name: weight.detach()
            for name, weight in model.named_parameters()
            if not (settings.lora_rank or weight.requires_grad)
        }
        if checkpoints_activations(settings, device.type != "cpu"):
            _checkpoint_activations(model)
        self.idle = Sample([1], [1, 1], [0.0, 0.0])

    def log_probs(self, samples: Sequence[Sample], wrapped: Any = None) -> Tensor:
        self.weights_changed()  # they are about to, and the backward pass can use the replica's memory
        with torch.autocast(self.device.type, self.dtype, enabled=self.dtype != torch.float32):
            return self.path.log_probs(wrapped or self.module, self._base.get_output_embeddings(), samples)

    @torch.no_grad()
    @wide_products()
    @memory_advice("measuring KL", "lower micro_batch_tokens, or sample with vllm.mode: server")
    def detached_log_probs(self, samples: Sequence[Sample], weights: Weights) -> Tensor:
        model = self.frozen(weights)
        head = model.get_output_embeddings()
        batches = self.micro_batches(samples)
        if not self.decodes:  # each pass gathers the layers, so a process with less work runs empty ones
            for _ in range(max(gather_object([len(batches)])) - len(batches)):
                self.path.log_probs(model, head, [self.idle])
        parts = [self.path.log_probs(model, head, samples[batch]) for batch in batches]
        return torch.cat(parts).cpu() if parts else torch.empty(0)

    def micro_batches(self, samples: Sequence[Sample]) -> list[slice]:
        """Runs of samples within the token budget."""
        budget = self._settings.micro_batch_tokens or MICRO_BATCH_TOKENS[kind_of(self.device)]
        if self.shares_prefixes and not self._settings.micro_batch_tokens:
            # Each pass computes its first prompt whole, so it needs room for others that open alike.
            longest = max((len(sample.context_ids) for sample in samples), default=0)
            budget = max(budget, min(3 * longest, MOST_FOR_LONG_PROMPTS))
        starts = (_packed_starts if self.shares_prefixes else _padded_starts)(samples, budget)
        return [slice(start, end) for start, end in zip(starts, [*starts[1:], len(samples)], strict=False)]

    def freeze_reference(self) -> None:
        """Makes the present weights those from which KL is measured."""
        self.weights_changed()
        if self._settings.lora_rank:
            layers = self._base.named_modules()
            self._reference_adapters = {name: adapter_of(x) for name, x in layers if isinstance(x, LoraLayer)}
        else:
            copy = own_shard if self._is_sharded else Tensor.clone
            self._reference = {n: copy(self._replica.source_weight(n)) for n in self._replica.parameters}

    def weights_changed(self) -> None:
        if self._loaded:
            self._replica.release()
            self._loaded = None

    @wide_products()  # not around decoding, where oneDNN would compile attention anew for each length
    def frozen(self, weights: Weights) -> Any:
        """The model for passes without gradients."""
        if self._loaded != weights:
            self.weights_changed()
            if weights == "current":
                self._replica.load(self._replica.source_weight, to_decode=self.decodes)
            elif self._reference:
                self._replica.load(lambda name: whole(self._reference[name]))
            else:
                self._replica.load(partial(self._replica.source_weight, adapters=self._reference_adapters))
            self._loaded = weights
        return self._replica.model

    def save(self, weights: Mapping[str, Tensor], folder: Path) -> None:
        """An adapter that peft loads, or a model that transformers loads."""
        if self._settings.lora_rank:
            self.module.save_pretrained(folder, state_dict=dict(weights), save_embedding_layers=False)
            (folder / "README.md").unlink(missing_ok=True)  # peft's empty template
            config = deepcopy(self._base.config)
            if self._settings.quantize:  # the base model's files are not quantized
                del config.quantization_config
            config.to_json_file(folder / BASE_CONFIG)
        else:
            buffers = {name: x for name, x in self.module.named_buffers() if name in self._stored_buffers}
            self.module.save_pretrained(
                folder, state_dict=self._towers | buffers | dict(weights), is_main_process=True
            )
        self.codec.save(folder)

    @torch.no_grad()
    def _fastest_path(self) -> ForwardPath:
        decoding = self.codec.settings
        padded = PaddedPath(Sampling(decoding.temperature, decoding.top_k, decoding.top_p), self.device)
        if not self._settings.share_prefix:
            return padded
        try:
            shared = share_prefixes(self.frozen("reference"), padded, self.decodes)
        except CannotShare as reason:
            notice(f"{type(self._base).__name__} runs without prefix sharing, which is slower: {reason}")
            return padded
        finally:
            self.weights_changed()
        self._base.set_attn_implementation(IMPLEMENTATION)
        return shared


def _packed_starts(samples: Sequence[Sample], budget: int) -> list[int]:
    """A group's prompt counts once. A group is split only if it is too large by itself."""
    starts: list[int] = []
    used, before = 0, list[int]()
    for context, members in groupby(range(len(samples)), lambda i: samples[i].context_ids):
        group = {index: len(samples[index].action_ids) for index in members}
        used, before = used + own_length(context, [before]), context
        if not starts or used + sum(group.values()) > budget:
            starts.append(min(group))
            used = len(context)
        for index, size in group.items():
            if used + size > budget and index != starts[-1]:
                starts.append(index)
                used = len(context)
            used += size
    return starts


def _padded_starts(samples: Sequence[Sample], budget: int) -> list[int]:
    """Every row has its own prompt, and is as long as the longest."""
    starts: list[int] = []
    longest = 0
    for index, sample in enumerate(samples):
        length = len(sample.context_ids) + len(sample.action_ids)
        longest = max(longest, length)
        if not starts or longest * (index + 1 - starts[-1]) > budget:
            starts.append(index)
            longest = length
    return starts


def checkpoints_activations(settings: ModelConfig, is_on_gpu: bool = True) -> bool:
    return is_on_gpu if settings.gradient_checkpointing is None else settings.gradient_checkpointing


def activations_a_token(model: Any) -> int:
    """Roughly how many values the backward pass needs kept, over all layers."""
    config = model.config.get_text_config()
    wide = getattr(config, "intermediate_size", None) or 4 * config.hidden_size
    return int(config.num_hidden_layers * (16 * config.hidden_size + 4 * wide))


def _checkpoint_activations(model: Any) -> None:
    """transformers' own switch works only in training mode, which would turn dropout on."""
    for layer in model.modules():
        if isinstance(layer, GradientCheckpointingLayer):
            layer.forward = partial(checkpoint, layer.forward, use_reentrant=False)


def _fuse_gelu(model: Any) -> None:
    """GPT-2 spells its activation out in eight passes over the widest tensors. torch has it as one."""
    for name, module in list(model.named_modules()):
        if isinstance(module, NewGELUActivation):
            model.set_submodule(name, torch.nn.GELU("tanh"))
