"""A policy that picks one of the offered actions: a table, or a head on a frozen encoder."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from nlcl.core.batching import distinct
from nlcl.core.episodes import Sample, State, Turn
from nlcl.core.interfaces import Situation, Weights
from nlcl.errors import NlclError
from nlcl.models.features import Features, linear
from nlcl.policies.discrete.categorical import Categorical

FILE = "policy.safetensors"


class Head(nn.Module):
    def __init__(self, size: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(size))

    def forward(self, features: Any) -> Tensor:
        return linear(features, self.weight)


class ActionSets:
    """Distinct states with their choices' features. Axes: S states, A choices of the widest."""

    def __init__(self, states: Sequence[State], features: Features) -> None:
        if not all(choices for _, choices, _ in states):
            raise NlclError("policy: a table or encoder needs the task's actions listed in info['actions']")
        self.features = features([(observation, c) for observation, choices, _ in states for c in choices])
        self.tilt = torch.tensor([x for _, choices, tilt in states for x in tilt or [0.0] * len(choices)])
        counts = torch.tensor([len(choices) for _, choices, _ in states])
        self.offered_SA = torch.arange(int(counts.max())) < counts[:, None]

    @classmethod
    def of_samples(cls, samples: Sequence[Sample], features: Features) -> tuple[Self, tuple[Tensor, Tensor]]:
        """Also each sample's state and choice."""
        states, index = distinct(sample.state for sample in samples)
        return cls(states, features), (torch.tensor(index), torch.tensor([s.action_ids[0] for s in samples]))

    def spread(self, flat: Tensor, padding: float = 0.0) -> Tensor:
        offered_SA = self.offered_SA.to(flat.device)
        return flat.new_full(offered_SA.shape, padding).masked_scatter(offered_SA, flat)


class LinearPolicy:
    """It starts uniform, which is also its reference."""

    def __init__(self, features: Features, temperature: float, device: torch.device) -> None:
        self.features, self.temperature, self.device, self.dtype = (
            features,
            temperature,
            device,
            torch.float32,
        )
        self.module: Any = Head(features.size).to(device)
        self.idle = Sample([], [0], [0.0], state=("", ("",), ()))
        self._known: dict[Any, Categorical] = {}

    def act(self, situations: Sequence[Situation]) -> list[Turn]:
        cases = [(s.observation, s.choices, s.limits) for s in situations]
        if new := list(dict.fromkeys(case for case in cases if case not in self._known)):
            rows = (
                self.table([(observation, choices, ()) for observation, choices, _ in new]).double().numpy()
            )
            self._known |= {
                case: Categorical(row[: len(case[1])], case[2]) for case, row in zip(new, rows, strict=True)
            }
        return [self._known[case].draw(s) for case, s in zip(cases, situations, strict=True)]

    @torch.no_grad()
    def table(self, states: Sequence[State]) -> Tensor:
        """Log-probabilities of every choice in each state."""
        return self.log_softmax(ActionSets(states, self.features), self.module).cpu()

    def log_softmax(self, actions: ActionSets, head: Callable[..., Tensor]) -> Tensor:
        logits = head(actions.features) / self.temperature
        return actions.spread(logits + actions.tilt.to(logits), -torch.inf).log_softmax(1)

    def log_probs(self, samples: Sequence[Sample], wrapped: Any = None) -> Tensor:
        return self._taken(samples, wrapped or self.module)

    @torch.no_grad()
    def detached_log_probs(self, samples: Sequence[Sample], weights: Weights) -> Tensor:
        head = self.module if weights == "current" else lambda features: torch.zeros(features.shape[0])
        return self._taken(samples, head).cpu() if samples else torch.empty(0)

    def micro_batches(self, samples: Sequence[Sample]) -> list[slice]:
        return [slice(None)] if samples else []

    def weights_changed(self) -> None:
        self._known = {}

    def save(self, weights: Mapping[str, Tensor], folder: Path) -> None:
        save_file({**weights, **self.features.tensors}, folder / FILE)

    def load(self, folder: Path) -> None:
        self.features.tensors = load_file(folder / FILE)
        self.module.load_state_dict({"weight": self.features.tensors.pop("weight")})

    def _taken(self, samples: Sequence[Sample], head: Callable[..., Tensor]) -> Tensor:
        actions, taken = ActionSets.of_samples(samples, self.features)
        return self.log_softmax(actions, head)[taken]
