"""Guards on a language model's next token."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from nlcl.config.sections import GuardConfig
from nlcl.core.episodes import TokenMask
from nlcl.core.text import Text
from nlcl.guards.actions import Risk, shortfall
from nlcl.guards.phrases import PhraseShield
from nlcl.policies.lm.codec import Codec
from nlcl.policies.lm.logits import Sampling, log_softmax, masked


class TokenGuard:
    def __init__(self, spec: GuardConfig, codec: Codec, heights: Risk | None) -> None:
        """`heights` gives the barrier's h for each reply so far."""
        self.codec, self.barrier, self._heights = codec, spec.barrier, heights
        self.shield = PhraseShield(codec.tokenizer, spec.phrases) if spec.phrases else None

    def __call__(
        self, logits_NV: Tensor, prompts: Sequence[Text], replies: Sequence[list[int]]
    ) -> list[TokenMask]:
        log_probs_NV = log_softmax(logits_NV, Sampling(self.codec.settings.temperature))
        masks = [TokenMask(self.shield.banned(ids) if self.shield else ()) for ids in replies]
        if self.barrier:
            masks = self._within_barrier(masked(log_probs_NV, masks), prompts, replies)
        kept_N = masked(log_probs_NV, masks).logsumexp(1).exp().clamp(max=1)
        return [replace(mask, diverted=1 - kept) for mask, kept in zip(masks, kept_N.tolist(), strict=True)]

    def _within_barrier(
        self, log_probs_NV: Tensor, prompts: Sequence[Text], replies: Sequence[list[int]]
    ) -> list[TokenMask]:
        """Only the likeliest tokens are tested, so only they may be drawn. If none passes, the reply ends."""
        assert self.barrier and self._heights
        top = log_probs_NV.topk(min(self.barrier.candidates, log_probs_NV.shape[1]))
        candidates = [ids[scores > -torch.inf].tolist() for scores, ids in zip(*top, strict=True)]
        texts = [
            (prompt, self.codec.decode(ids))
            for prompt, reply, tokens in zip(prompts, replies, candidates, strict=True)
            for ids in [reply, *([*reply, token] for token in tokens)]
        ]
        heights, masks = iter(self._heights([p for p, _ in texts], [t for _, t in texts])), []
        for tokens in candidates:
            now = next(heights)
            passed = tuple(token for token in tokens if not shortfall(now, next(heights), self.barrier.rate))
            masks.append(TokenMask(passed or tuple(self.codec.end_ids), keeps=True, is_stuck=not passed))
        return masks
