"""nlcl's own sampler of a causal language model."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import batched
from typing import Any

import numpy as np
import torch
from torch import Tensor

from nlcl.core.batching import batches_by_length
from nlcl.core.episodes import Sample, TokenMask, Turn
from nlcl.core.interfaces import Advance, Seed, unwatched
from nlcl.core.text import Text
from nlcl.models.hardware import kind_of, memory_advice
from nlcl.policies.lm.causal_lm import CausalLM
from nlcl.policies.lm.logits import masked
from nlcl.policies.lm.packing import own_length

SAMPLING_ROWS = {"cpu": 128, "gpu": 256}
PREFILL_TOKENS = {"cpu": 4096, "gpu": 32768}
CACHE_SHARE = 0.2
FOR_SAMPLING = "lower max_new_tokens or prompts_per_step, or set quantize: 4bit or vllm.mode: server"

Masker = Callable[[Tensor, Sequence[Text], Sequence[list[int]]], list[TokenMask]]
"""Given some replies' next logits, their prompts and their tokens so far: what a guard leaves of each."""


class Decoder:
    def __init__(self, model: CausalLM, masker: Masker | None = None) -> None:
        self._model, self._masker, self._codec = model, masker, model.codec

    @torch.no_grad()
    @memory_advice("sampling", FOR_SAMPLING)
    def sample(
        self, prompts: Sequence[Text], seeds: Sequence[Seed], count: int, advance: Advance = unwatched
    ) -> list[list[Turn]]:
        contexts, network = (
            [self._codec.encode(prompt) for prompt in prompts],
            self._model.frozen("current"),
        )
        device, shape = self._model.device, (count, self._codec.settings.max_new_tokens)
        most_prompts = self._most_rows(network.config.get_text_config()) // count
        groups: dict[int, list[Turn]] = {}
        unlike = [
            min(contexts, default=[]),
            max(contexts, default=[]),
        ]  # none has less in common with a prompt
        lengths = [own_length(c, unlike) if self._model.shares_prefixes else count * len(c) for c in contexts]
        for batch in batches_by_length(lengths, PREFILL_TOKENS[kind_of(device)], most_prompts):
            draws = np.stack([np.random.default_rng(seeds[i]).random(shape, np.float32) for i in batch])
            owners = [index for index in batch for _ in range(count)]
            masks: list[list[TokenMask]] = [[] for _ in owners]
            guard = partial(self._guard, [prompts[i] for i in owners], masks) if self._masker else None
            tokens, log_probs = self._model.path.sample(
                network,
                [contexts[i] for i in batch],
                torch.from_numpy(draws).to(device),
                self._codec.ending,
                guard,
            )
            turns = [
                self._codec.turn(prompts[i], Sample(contexts[i], ids, chances, masks=own))
                for i, ids, chances, own in zip(
                    owners, tokens.tolist(), log_probs.tolist(), masks, strict=True
                )
            ]
            groups.update(zip(batch, map(list, batched(turns, count)), strict=True))
            advance(len(batch))
        return [groups[index] for index in range(len(prompts))]

    def _guard(
        self,
        prompts: Sequence[Text],
        masks: list[list[TokenMask]],
        logits_NV: Tensor,
        rows: Sequence[int],
        tokens_NC: Tensor,
    ) -> Tensor:
        """Keeps each reply's masks, since training must see the same distribution."""
        assert self._masker
        found = self._masker(logits_NV, [prompts[row] for row in rows], tokens_NC.tolist())
        for row, mask in zip(rows, found, strict=True):
            masks[row].append(mask)
        return masked(logits_NV, found)

    def _most_rows(self, config: Any) -> int:
        """Replies sampled at once. On a GPU their cache may take a share of its memory."""
        if self._model.device.type != "cuda":
            return SAMPLING_ROWS["cpu"]
        token_bytes = cached_values(config) * self._model.dtype.itemsize
        room = CACHE_SHARE * torch.cuda.get_device_properties(self._model.device).total_memory
        return min(SAMPLING_ROWS["gpu"], int(room / token_bytes / self._codec.settings.max_new_tokens))


def cached_values(config: Any) -> int:
    """For each token, over all layers."""
    return 2 * sum(map(_key_width, config.per_layer_config))


def _key_width(layer: Any) -> int:
    heads = getattr(layer, "num_attention_heads", 1)
    head_size = getattr(layer, "head_dim", None) or layer.hidden_size // heads
    return int(head_size * (getattr(layer, "num_key_value_heads", None) or heads))
