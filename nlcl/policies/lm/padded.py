"""The interface of the two ways to run a causal LM, and the padded way, which suits any architecture."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from transformers import GenerationConfig

from nlcl.core.episodes import Sample
from nlcl.policies.lm.logits import Sampling, draw, picked_log_probs

Ending = Callable[[list[int], int], int | None]
"""Given a reply's tokens, of which so many were looked at before: its final length, if it has ended."""
LogitsGuard = Callable[[Tensor, Sequence[int], Tensor], Tensor]
"""Given some replies' next logits, their numbers and their tokens so far: the logits that a guard leaves."""


class ForwardPath(Protocol):
    def sample(
        self,
        model: Any,
        prompts: list[list[int]],
        uniform_GNC: Tensor,
        ending: Ending,
        guard: LogitsGuard | None,
    ) -> tuple[Tensor, Tensor]:
        """Tokens and log-probabilities, [G*N, C], of N replies a prompt. What follows an ending is junk."""

    def log_probs(self, model: Any, head: Any, samples: Sequence[Sample]) -> Tensor:
        """Log-probabilities of all action tokens, sample after sample. `head` is the model's output layer."""


class PaddedPath:
    """One padded row a reply, through the model's own cache and masks."""

    def __init__(self, sampling: Sampling, device: torch.device) -> None:
        self.sampling, self.device = sampling, device

    def sample(
        self,
        model: Any,
        prompts: list[list[int]],
        uniform_GNC: Tensor,
        ending: Ending,
        guard: LogitsGuard | None,
    ) -> tuple[Tensor, Tensor]:
        uniform_NC = uniform_GNC.flatten(0, 1)
        tokens_NC, log_probs_NC = torch.zeros_like(uniform_NC).long(), torch.zeros_like(uniform_NC)
        inputs = self._pad([prompt for prompt in prompts for _ in range(uniform_GNC.shape[1])], "left")
        start = inputs["input_ids"].shape[1]

        def choose(input_ids: Tensor, logits_NV: Tensor) -> Tensor:
            at = input_ids.shape[1] - start
            logits_NV = guard(logits_NV, range(len(logits_NV)), tokens_NC[:, :at]) if guard else logits_NV
            tokens_NC[:, at], log_probs_NC[:, at] = draw(logits_NV, uniform_NC[:, at], self.sampling)
            return torch.zeros_like(logits_NV).scatter_(1, tokens_NC[:, at, None], 1.0)

        def ended(input_ids: Tensor, scores: Tensor, **_: Any) -> Tensor:
            replies = input_ids[:, start:].tolist()
            return torch.tensor(
                [ending(ids, len(ids) - 1) is not None for ids in replies], device=self.device
            )

        model.generation_config = GenerationConfig(max_new_tokens=uniform_NC.shape[1], pad_token_id=0)
        model.generate(**inputs, logits_processor=[choose], stopping_criteria=[ended])
        return tokens_NC, log_probs_NC

    def log_probs(self, model: Any, head: Any, samples: Sequence[Sample]) -> Tensor:
        inputs = self._pad([sample.context_ids + sample.action_ids for sample in samples], "right")
        starts_N1 = torch.tensor([[len(sample.context_ids)] for sample in samples], device=self.device)
        position_L = torch.arange(1, inputs["input_ids"].shape[1], device=self.device)
        is_action_NL = (position_L >= starts_N1) & inputs["attention_mask"][:, 1:].bool()
        picked: list[Tensor] = []

        def pick(_: Any, arguments: tuple[Tensor, ...]) -> Tensor:
            """`logits_to_keep` cannot say which positions each row needs."""
            picked.append(arguments[0][:, :-1][is_action_NL][None])
            return picked[-1]

        with head.register_forward_pre_hook(pick):
            logits = model(**inputs, use_cache=False).logits
        # A few models multiply by the head's weight without calling it.
        logits_NV = logits[0] if picked else logits[:, :-1][is_action_NL]
        return picked_log_probs(logits_NV, samples, self.sampling)

    def _pad(self, sequences: list[list[int]], side: str) -> dict[str, Tensor]:
        ids = [torch.tensor(sequence) for sequence in sequences]
        padded = pad_sequence(ids, batch_first=True, padding_value=-1, padding_side=side).to(self.device)
        return {"input_ids": padded.clamp(min=0), "attention_mask": (padded >= 0).long()}
