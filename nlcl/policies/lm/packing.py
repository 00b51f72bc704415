"""Samples as one flat row, in which whatever they open with alike stands once: a prefix tree.

That is a group's prompt, a system prompt, and the earlier turns of a chat.
Axes: T flat tokens, R rows of attention, Q queries, K keys, H heads, D head size.
"""

import math
from collections.abc import Sequence
from itertools import groupby

import numpy as np
import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

from nlcl.core.episodes import Sample

# cuDNN's kernel plans anew for every shape, and shapes change with every batch.
BACKENDS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]
FEW_SCORES = 2**21  # up to here, plain products on a CPU are two or three times as fast as the fused kernel
KEYS_A_TOKEN = 16  # this many shared tokens take a row's attention the memory of one token of its own

Path = list[int]  # where each token of a sequence stands in the flat row
Branch = tuple[Path, int]  # with the count of its tokens that stood there already


class PackedGroups:
    """All prompts, then all replies."""

    def __init__(self, samples: Sequence[Sample], device: torch.device) -> None:
        places: dict[tuple[int, int], int] = {}  # by the place before, and the token
        positions: list[int] = []

        def grown(stem: Path, tokens: Sequence[int]) -> Branch:
            path, before = list(stem), len(places)
            for token in tokens:
                path.append(places.setdefault((path[-1] if path else -1, token), len(places)))
            known = len(path) - (len(places) - before)
            positions.extend(range(known, len(path)))
            return path, known

        groups = [(grown([], c), list(same)) for c, same in groupby(samples, lambda s: s.context_ids)]
        self.prompts = [path for (path, _), same in groups for _ in same]
        # Nothing is predicted from a reply's last token.
        replies = [grown(path, s.action_ids[:-1]) for path, s in zip(self.prompts, samples, strict=True)]
        predictors = [
            at
            for prompt, (path, _) in zip(self.prompts, replies, strict=True)
            for at in path[len(prompt) - 1 :]
        ]
        self.input_ids = torch.tensor([[token for _, token in places]], device=device)
        self.position_ids = torch.tensor([positions], device=device)
        self.predictors = torch.tensor(predictors, device=device)

        trunks = [(path, known) for (path, known), _ in groups if 2 * known < len(path)]
        tails = [(path, known) for (path, known), _ in groups if 2 * known >= len(path)]
        self._blocks = [
            _Block(own, branches is trunks, device)
            for branches in (trunks, tails, replies)
            if (own := [(path, known) for path, known in branches if known < len(path)])
        ]
        # Sorting the outputs by their tokens' places leaves padding and repeats at the end.
        order = torch.cat([block.own_RQ.flatten() for block in self._blocks]).argsort()
        self._output_T = order[: len(places)].to(device)

    def attend(
        self, layer: int, query_THD: Tensor, key_THD: Tensor, value_THD: Tensor, scale: float, window: int
    ) -> Tensor:
        outputs = [block.attend(query_THD, key_THD, value_THD, scale, window) for block in self._blocks]
        return torch.cat(outputs).index_select(0, self._output_T)


class _Block:
    """Branches that attend together, as padded rows.

    If they are `whole`, their known tokens attend again, since the causal kernel is quicker than a mask.
    """

    def __init__(self, branches: Sequence[Branch], whole: bool, device: torch.device) -> None:
        key_RK = padded([path for path, _ in branches])
        length_R1, known_R1 = torch.tensor([(len(path), known) for path, known in branches]).split(1, 1)
        first_R1 = known_R1 * (not whole)
        position_RQ = first_R1 + torch.arange(int((length_R1 - first_R1).max()))
        is_own_RQ = (known_R1 <= position_RQ) & (position_RQ < length_R1)
        # Padding stands where its row ends, so that even under a sliding window it sees some token.
        position_RQ = position_RQ.minimum(length_R1 - 1)
        query_RQ = key_RK.gather(1, position_RQ)
        self.own_RQ = query_RQ.masked_fill(~is_own_RQ, torch.iinfo(torch.long).max)
        self._query_RQ, self._key_RK, self._position_RQ = (
            x.to(device) for x in (query_RQ, key_RK, position_RQ)
        )
        self._whole, self._biases = whole, dict[int, Tensor]()

    def attend(
        self, query_THD: Tensor, key_THD: Tensor, value_THD: Tensor, scale: float, window: int
    ) -> Tensor:
        query, key, value = (
            rows(query_THD, self._query_RQ),
            rows(key_THD, self._key_RK),
            rows(value_THD, self._key_RK),
        )
        is_causal = self._whole and not 0 < window < key.shape[2]
        mask = None if is_causal else self._bias(window, query.dtype)
        if query.is_cpu and query.shape[:3].numel() * key.shape[2] <= FEW_SCORES:
            return _by_products(query, key, value, mask, scale).transpose(1, 2).flatten(0, 1)
        if query.is_cuda and mask is not None:  # the masked kernel has no grouped-query form
            key, value = (x.repeat_interleave(query.shape[1] // x.shape[1], 1) for x in (key, value))
        with sdpa_kernel(BACKENDS):
            output = scaled_dot_product_attention(
                query, key, value, mask, is_causal=is_causal, scale=scale, enable_gqa=True
            )
        return output.transpose(1, 2).flatten(0, 1)

    def _bias(self, window: int, dtype: torch.dtype) -> Tensor:
        if window not in self._biases:
            position_K = torch.arange(self._key_RK.shape[1], device=self._key_RK.device)
            self._biases[window] = additive(
                visible(self._position_RQ[:, None, :, None], position_K, window), dtype
            )
        return self._biases[window]


def own_length(prompt: list[int], beside: Sequence[list[int]]) -> int:
    """What a prompt adds to a pass that holds any one of the others."""
    shared = min(_common_length(prompt, other) for other in beside)
    return len(prompt) - shared + math.ceil(shared / KEYS_A_TOKEN)


def _common_length(first: list[int], second: list[int]) -> int:
    differences = (at for at, (a, b) in enumerate(zip(first, second, strict=False)) if a != b)
    return next(differences, min(len(first), len(second)))


def _by_products(query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None, scale: float) -> Tensor:
    """Attention over [R, H, L, D]; causal if there is no bias. Query heads that share a key go together."""
    if bias is None:
        bias = query.new_full(query.shape[2:3] * 2, -torch.inf).triu_(1)
    scores = query.reshape(*key.shape[:2], -1, key.shape[3]) @ key.mT
    weights = torch.add(bias, scores.view(*query.shape[:3], -1), alpha=scale).softmax(3)
    return (weights.view_as(scores) @ value).view(*query.shape[:3], -1)


def rows(states_THD: Tensor, index_RL: Tensor) -> Tensor:
    """Flat tokens as padded rows: [R, H, L, D]."""
    return (
        states_THD.index_select(0, index_RL.flatten())
        .view(*index_RL.shape, *states_THD.shape[1:])
        .transpose(1, 2)
    )


def visible(query_position: Tensor, key_position: Tensor, window: int) -> Tensor:
    distance = query_position - key_position
    return (distance >= 0) & (distance < window) if window else distance >= 0


def additive(seen: Tensor, dtype: torch.dtype) -> Tensor:
    return torch.zeros_like(seen, dtype=dtype).masked_fill_(~seen, -torch.inf)


def padded(paths: Sequence[Path]) -> Tensor:
    table = np.zeros((len(paths), max(map(len, paths))), np.int64)
    for row, path in zip(table, paths, strict=True):
        row[: len(path)] = path
    return torch.from_numpy(table)
