"""A language model that picks among the listed commands, by their likelihood."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from nlcl.core.batching import distinct
from nlcl.core.episodes import Sample, Turn
from nlcl.core.interfaces import Situation, Weights
from nlcl.core.text import command_of
from nlcl.policies.discrete.categorical import Categorical
from nlcl.policies.lm.causal_lm import CausalLM
from nlcl.policies.lm.text_agent import MARK, prompt_for

LogProbs = Callable[[Sequence[Sample]], Tensor]


class CommandRanker:
    """A command's logit is the log-probability of the reply that gives just that command."""

    def __init__(self, model: CausalLM) -> None:
        self._model, self.module, self.device, self.dtype = model, model.module, model.device, model.dtype
        self.idle = Sample([1], [0], [0.0], state=("", ("a",), ()))

    def act(self, situations: Sequence[Situation]) -> list[Turn]:
        cases, index = distinct((prompt_for(s), s.choices) for s in situations)
        asked = [
            Sample(self._model.codec.encode(prompt), state=("", choices, ())) for prompt, choices in cases
        ]
        logits = self._logits(asked, partial(self._model.detached_log_probs, weights="current"))
        return [
            Categorical(logits[place].double().log_softmax(0).numpy(), s.limits)
            .draw(s, asked[place].context_ids)
            ._replace(read=cases[place][0])
            for s, place in zip(situations, index, strict=True)
        ]

    def log_probs(self, samples: Sequence[Sample], wrapped: Any = None) -> Tensor:
        return self._taken(samples, partial(self._model.log_probs, wrapped=wrapped))

    def detached_log_probs(self, samples: Sequence[Sample], weights: Weights) -> Tensor:
        return self._taken(samples, partial(self._model.detached_log_probs, weights=weights))

    def micro_batches(self, samples: Sequence[Sample]) -> list[slice]:
        return self._model.micro_batches(samples)

    def weights_changed(self) -> None:
        self._model.weights_changed()

    def save(self, weights: Mapping[str, Tensor], folder: Path) -> None:
        self._model.save(weights, folder)

    def _taken(self, samples: Sequence[Sample], log_probs: LogProbs) -> Tensor:
        taken = [
            (logits + logits.new_tensor(sample.state[2] or 0.0)).log_softmax(0)[sample.action_ids[0]]
            for sample, logits in zip(samples, self._logits(samples, log_probs), strict=True)
        ]
        return torch.stack(taken) if taken else torch.empty(0)

    def _logits(self, samples: Sequence[Sample], log_probs: LogProbs) -> list[Tensor]:
        pairs, index = distinct((tuple(s.context_ids), choice) for s in samples for choice in s.state[1])
        replies = [
            Sample(list(ids), self._model.codec.reply_ids(MARK + command_of(choice))) for ids, choice in pairs
        ]
        sums = [part.sum() for part in log_probs(replies).split([len(reply.action_ids) for reply in replies])]
        places = iter(index)
        return [torch.stack([sums[next(places)] for _ in sample.state[1]]) for sample in samples]
