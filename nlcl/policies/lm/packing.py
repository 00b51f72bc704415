"""Groups of replies as one flat row, in which each group's prompt stands once, and so does their opening.

Axes: T flat tokens, G prompts, N replies, P prompt length, C reply length, K = P + C, H heads, D head size.
"""

from collections.abc import Sequence
from itertools import groupby

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

from nlcl.core.episodes import Sample

# cuDNN's kernel plans anew for every shape, and shapes change with every batch.
BACKENDS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]
FEW_SCORES = 2**21  # up to here, plain products on a CPU are two or three times as fast as the fused kernel


class PackedGroups:
    """All prompts, then all replies. Neighbouring samples with the same context form a group."""

    def __init__(self, samples: Sequence[Sample], device: torch.device) -> None:
        groups = [(c, len(list(same))) for c, same in groupby(sample.context_ids for sample in samples)]
        prompts = [context for context, _ in groups]
        replies = [sample.action_ids[:-1] for sample in samples]  # nothing is predicted from the last token
        shared = common_length(prompts)
        pieces = [prompts[0], *(prompt[shared:] for prompt in prompts[1:]), *replies]
        ids = [token for piece in pieces for token in piece]
        self.input_ids = torch.tensor([ids], device=device)

        lengths = torch.tensor([len(sequence) for sequence in prompts + replies])
        starts = torch.tensor([len(piece) for piece in pieces]).cumsum(0) - lengths
        owner_N = torch.repeat_interleave(torch.tensor([size for _, size in groups]))
        prompt_GP, real_GP = _padded(starts[: len(prompts)], lengths[: len(prompts)], len(ids))
        reply_NC, real_NC = _padded(starts[len(prompts) :], lengths[len(prompts) :], len(ids))
        own_GP = real_GP.clone()
        prompt_GP[1:, :shared], own_GP[1:, :shared] = prompt_GP[0, :shared], False
        position_GP = torch.arange(prompt_GP.shape[1]).expand_as(prompt_GP)
        position_NC = lengths[owner_N, None] + torch.arange(reply_NC.shape[1])
        self.position_ids = torch.cat([position_GP[own_GP], position_NC[real_NC]])[None].to(device)

        # Padding stands where its row ends, so that even under a sliding window it sees some token.
        position_NC = position_NC.minimum((lengths[owner_N] + lengths[len(prompts) :] - 1)[:, None])
        last_prompt_N1 = (starts + lengths - 1)[owner_N, None]
        predicts_NC = torch.cat([torch.ones_like(last_prompt_N1, dtype=torch.bool), real_NC], 1)
        self.predictors = torch.cat([last_prompt_N1, reply_NC], 1)[predicts_NC].to(device)

        self.prompt_GP = prompt_GP.to(device)
        self._reply_NC = reply_NC.to(device)
        self._key_NK = torch.cat([prompt_GP[owner_N], reply_NC], 1).to(device)
        self._real_NK = torch.cat([real_GP[owner_N], real_NC], 1).to(device)
        self._position_NK = torch.cat([position_GP[owner_N], position_NC], 1).to(device)
        self._unpad_T = torch.cat([own_GP.flatten(), real_NC.flatten()]).nonzero()[:, 0].to(device)
        self._biases: dict[int, Tensor] = {}

    def attend(
        self, layer: int, query_THD: Tensor, key_THD: Tensor, value_THD: Tensor, scale: float, window: int
    ) -> Tensor:
        def among(queries: Tensor, keys: Tensor, mask: Tensor | None) -> Tensor:
            query, key, value = rows(query_THD, queries), rows(key_THD, keys), rows(value_THD, keys)
            if query.is_cpu and query.shape[:3].numel() * key.shape[2] <= FEW_SCORES:
                return _by_products(query, key, value, mask, scale).transpose(1, 2).flatten(0, 1)
            if query.is_cuda and mask is not None:  # the masked kernel has no grouped-query form
                key, value = (x.repeat_interleave(query.shape[1] // x.shape[1], 1) for x in (key, value))
            with sdpa_kernel(BACKENDS):
                output = scaled_dot_product_attention(
                    query, key, value, mask, is_causal=mask is None, scale=scale, enable_gqa=True
                )
            return output.transpose(1, 2).flatten(0, 1)

        prompt_mask = None
        if 0 < window < self.prompt_GP.shape[1]:
            position_P = torch.arange(self.prompt_GP.shape[1], device=query_THD.device)
            prompt_mask = additive(visible(position_P[:, None], position_P, window), query_THD.dtype)
        outputs = [among(self.prompt_GP, self.prompt_GP, prompt_mask)]
        if self._reply_NC.numel():
            outputs.append(among(self._reply_NC, self._key_NK, self._reply_bias(window, query_THD.dtype)))
        return torch.cat(outputs).index_select(0, self._unpad_T)

    def _reply_bias(self, window: int, dtype: torch.dtype) -> Tensor:
        if window not in self._biases:
            query_NC = self._position_NK[:, self.prompt_GP.shape[1] :]
            seen_NCK = visible(query_NC[:, :, None], self._position_NK[:, None], window)
            self._biases[window] = additive(seen_NCK & self._real_NK[:, None], dtype)[:, None]
        return self._biases[window]


def common_length(prompts: Sequence[list[int]]) -> int:
    """Of the opening that all share, such as a system prompt. Each keeps a token of its own."""
    first, last = min(prompts), max(prompts)
    most = min(map(len, prompts)) - 1
    return next((at for at in range(most) if first[at] != last[at]), most)


def own_lengths(prompts: Sequence[list[int]]) -> list[int]:
    """What each adds to a pass. A shared opening still takes some memory for each, in attention."""
    shared = common_length(prompts) if prompts else 0
    return [max(len(prompt) - shared, len(prompt) // 4) for prompt in prompts]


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


def _padded(starts: Tensor, lengths: Tensor, total: int) -> tuple[Tensor, Tensor]:
    offsets = torch.arange(int(lengths.max()))
    return (starts[:, None] + offsets).clamp(max=total - 1), offsets < lengths[:, None]
