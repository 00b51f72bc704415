"""A static key-value cache that holds each prompt once, however many replies continue it.

Axes: G prompts, n replies to each, A rows being decoded, P prompt length, C reply length,
V key-value heads, R query heads for each of those, D head size.
"""

import torch
from torch import Tensor

from nlcl.policies.lm.packing import PackedGroups, additive, padded, rows, visible


class Prefill:
    """The layout of the prompts' pass: it keeps their keys and values."""

    def __init__(self, packed: PackedGroups) -> None:
        self.packed, self._prompt_GP = packed, padded(packed.prompts).to(packed.input_ids.device)
        self.states: dict[int, list[Tensor]] = {}

    def attend(
        self, layer: int, query_THD: Tensor, key_THD: Tensor, value_THD: Tensor, scale: float, window: int
    ) -> Tensor:
        self.states[layer] = [rows(x, self._prompt_GP).flatten(0, 1) for x in (key_THD, value_THD)]
        return self.packed.attend(layer, query_THD, key_THD, value_THD, scale, window)


class GroupCache:
    """The layout of decoding: one new token for each of the first A rows.

    Row i holds reply number `reply[i]`. All state changes in place, so a CUDA graph can replay it.
    """

    def __init__(self, prefill: Prefill, prompt_lengths: Tensor, group_size: int, capacity: int) -> None:
        self._prompt = prefill.states
        self._prompt_length_G = prompt_lengths
        self._group_size = group_size
        replies = len(prompt_lengths) * group_size
        self.reply = torch.arange(replies, device=prompt_lengths.device)
        self.step = torch.zeros(1, dtype=torch.long, device=prompt_lengths.device)
        self._own = {
            layer: [x.new_zeros(replies, len(x) // len(prompt_lengths), capacity, x.shape[2]) for x in states]
            for layer, states in self._prompt.items()
        }

    def begin(self, count: int, width: int) -> Tensor:
        """Readies a pass of `count` rows over their first `width` cached tokens; gives their positions."""
        self._count, self._width = count, width
        self._start_A = self._prompt_length_G[self.reply[:count] // self._group_size]
        self._indices: dict[tuple[int, int], tuple[Tensor, Tensor]] = {}
        return self._start_A + self.step

    def keep(self, alive: list[bool], filled: int) -> list[int]:
        """Swaps the living rows to the front, and gives the replies that they hold."""
        count = sum(alive)
        holes = [row for row in range(count) if not alive[row]]
        if holes:
            movers = [row for row in range(count, len(alive)) if alive[row]]
            hole, mover = torch.tensor([holes, movers], device=self.reply.device)
            self.reply[hole], self.reply[mover] = self.reply[mover], self.reply[hole]
            for states in self._own.values():
                for state in states:
                    state[hole, :, :filled] = state[mover, :, :filled]
        return self.reply[:count].tolist()

    def attend(
        self, layer: int, query_THD: Tensor, key_THD: Tensor, value_THD: Tensor, scale: float, window: int
    ) -> Tensor:
        prompt_key, prompt_value = self._prompt[layer]  # [G*V, P, D]
        own_key, own_value = (  # [A*V, C, D]
            state[: self._count].index_copy_(2, self.step, new[:, :, None])[:, :, : self._width].flatten(0, 1)
            for state, new in zip(self._own[layer], (key_THD, value_THD), strict=True)
        )
        length = prompt_key.shape[1]
        place, bias = self._place_and_bias(key_THD.shape[1], length, window)

        def by_group(x: Tensor) -> Tensor:  # [A*V, R, any] to [G*V, n*R, any]
            spread = x.new_zeros(len(prompt_key) * self._group_size, *x.shape[1:]).index_copy_(0, place, x)
            return spread.view(len(prompt_key), -1, x.shape[2])

        def by_row(x: Tensor) -> Tensor:
            return x.view(len(prompt_key) * self._group_size, -1, x.shape[2]).index_select(0, place)

        query = query_THD.reshape(len(own_key), -1, query_THD.shape[2])  # [A*V, R, D]
        scores = torch.cat([by_row(_scores(by_group(query), prompt_key)), _scores(query, own_key)], 2)
        weights = torch.add(bias, scores, alpha=scale).softmax(2).to(query.dtype)
        from_prompt = by_row(by_group(weights[:, :, :length]) @ prompt_value)
        return from_prompt.baddbmm_(weights[:, :, length:], own_value).view(*query_THD.shape[:2], -1)

    def _place_and_bias(self, heads: int, length: int, window: int) -> tuple[Tensor, Tensor]:
        if (heads, window) not in self._indices:
            device, size = self.reply.device, self._group_size
            reply_A1, start_A1 = self.reply[: self._count, None], self._start_A[:, None]
            place_AV = (
                reply_A1 // size * heads + torch.arange(heads, device=device)
            ) * size + reply_A1 % size
            position_P = torch.arange(length, device=device)
            sees_prompt = visible(start_A1 + self.step, position_P, window) & (position_P < start_A1)
            sees_own = visible(self.step, torch.arange(self._width, device=device), window)
            bias = additive(torch.cat([sees_prompt, sees_own.expand(self._count, -1)], 1), torch.float32)
            self._indices[heads, window] = place_AV.flatten(), bias.repeat_interleave(heads, 0)[:, None]
        return self._indices[heads, window]


def _scores(query: Tensor, key: Tensor) -> Tensor:
    if query.is_cuda and query.dtype != torch.float32:  # bf16 is too coarse for large attention scores
        return torch.bmm(query, key.mT, out_dtype=torch.float32)
    return torch.bmm(query, key.mT).float()
