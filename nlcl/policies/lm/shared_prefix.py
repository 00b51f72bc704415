"""The tuned way to run a causal LM: a group's prompt is computed once, in sampling and in training."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from nlcl.core.episodes import Sample
from nlcl.policies.lm.attention import Layout
from nlcl.policies.lm.cuda_graphs import StepGraphs
from nlcl.policies.lm.kv_cache import GroupCache, Prefill
from nlcl.policies.lm.logits import Sampling, draw, target_log_probs
from nlcl.policies.lm.packing import PackedGroups
from nlcl.policies.lm.padded import Ending, LogitsGuard

SMALLEST_BUCKET = 16
TOKENS_BETWEEN_LOOKS = 8  # on CUDA, where looking for finished rows makes the GPU wait


class SharedPrefixPath:
    def __init__(
        self, windows: list[int], sampling: Sampling, device: torch.device, graphs: StepGraphs | None = None
    ) -> None:
        self.windows, self.sampling, self.device, self.graphs = windows, sampling, device, graphs

    @torch.inference_mode()
    def sample(
        self,
        model: Any,
        prompts: list[list[int]],
        uniform_GNC: Tensor,
        ending: Ending,
        guard: LogitsGuard | None,
    ) -> tuple[Tensor, Tensor]:
        _, group_size, capacity = uniform_GNC.shape
        uniform_NC = uniform_GNC.flatten(0, 1)
        tokens_NC, log_probs_NC = torch.zeros_like(uniform_NC).long(), torch.zeros_like(uniform_NC)
        logits_NV, cache = self._prefill(model, prompts, group_size, capacity)
        living, seen, graphs = list(range(len(uniform_NC))), 0, None if guard else self.graphs
        logits_NV = guard(logits_NV, living, tokens_NC[:, :0]) if guard else logits_NV
        tokens_NC[:, 0], log_probs_NC[:, 0] = draw(logits_NV, uniform_NC[:, 0], self.sampling)

        def extend(count: int, width: int) -> None:
            reply, positions = cache.reply[:count], cache.begin(count, width)
            logits = self._run(model, tokens_NC[reply, cache.step][None], positions[None], cache)[0]
            logits = guard(logits, living, tokens_NC[reply, :width]) if guard else logits
            at = (reply, cache.step.add_(1))
            tokens_NC[at], log_probs_NC[at] = draw(logits, uniform_NC[at], self.sampling)

        if graphs:
            graphs.forget()
        for length in range(1, capacity):
            if not graphs or length % TOKENS_BETWEEN_LOOKS == 0:
                replies = tokens_NC[:, :length].tolist()
                living = cache.keep([ending(replies[reply], seen) is None for reply in living], length - 1)
                seen = length
                if not living:
                    break
            if graphs:
                bucket = min(len(uniform_NC), max(SMALLEST_BUCKET, 1 << (len(living) - 1).bit_length()))
                graphs.run(bucket, partial(extend, bucket, capacity))
            else:
                extend(len(living), length)
        return tokens_NC, log_probs_NC

    def log_probs(self, model: Any, head: Any, samples: Sequence[Sample]) -> Tensor:
        packed = PackedGroups(samples, self.device)

        def score(hidden_1TH: Tensor) -> Tensor:
            hidden_NH = hidden_1TH[0].index_select(0, packed.predictors)
            return target_log_probs(hidden_NH, head, samples, self.sampling)

        # Standing in for the head's forward keeps the hooks by which ZeRO-3 and FSDP gather its weights.
        head.forward = score
        try:
            return self._run(model, packed.input_ids, packed.position_ids, packed)
        finally:
            del head.forward

    def _prefill(
        self, model: Any, prompts: list[list[int]], group_size: int, capacity: int
    ) -> tuple[Tensor, GroupCache]:
        packed = PackedGroups([Sample(prompt, [0]) for prompt in prompts], self.device)
        prefill = Prefill(packed)
        logits = self._run(model, packed.input_ids, packed.position_ids, prefill, packed.predictors)[0]
        lengths = torch.tensor([len(prompt) for prompt in prompts], device=self.device)
        return logits.repeat_interleave(group_size, 0), GroupCache(prefill, lengths, group_size, capacity)

    def _run(
        self, model: Any, ids: Tensor, positions: Tensor, layout: Layout, keep: Tensor | int = 0
    ) -> Tensor:
        logits: Tensor = model(
            input_ids=ids,
            position_ids=positions,
            use_cache=False,
            logits_to_keep=keep,
            layout=layout,
            windows=self.windows,
        ).logits
        return logits
