"""A policy that picks one of the offered actions: a table, or a head on a frozen encoder."""

from bisect import bisect
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from nlcl.batching import distinct
from nlcl.episodes import Turn
from nlcl.errors import NlclError
from nlcl.features import Features, features_named, linear
from nlcl.policies.base import Situation, Weights
from nlcl.recipe import TABLE, Recipe

State = tuple[Any, tuple[str, ...]]  # an observation and its choices
FILE = "policy.safetensors"


class Head(nn.Module):
    def __init__(self, size: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(size))

    def forward(self, features: Any) -> Tensor:
        return linear(features, self.weight)


class Menu:
    """Distinct states with their choices' features. Axes: S states, A choices of the widest."""

    def __init__(self, states: Sequence[State], features: Features) -> None:
        if not all(choices for _, choices in states):
            raise NlclError("policy: a table or encoder needs the task's actions listed in info['actions']")
        self.features = features([(observation, c) for observation, choices in states for c in choices])
        counts = torch.tensor([len(choices) for _, choices in states])
        self.offered_SA = torch.arange(int(counts.max())) < counts[:, None]

    def spread(self, flat: Tensor, padding: float = 0.0) -> Tensor:
        offered_SA = self.offered_SA.to(flat.device)
        return flat.new_full(offered_SA.shape, padding).masked_scatter(offered_SA, flat)


class Chooser:
    """It starts uniform, which is also its reference."""

    def __init__(self, recipe: Recipe, device: torch.device) -> None:
        name = TABLE if recipe.policy == TABLE else recipe.model
        self.features = features_named(name, recipe.reads_observation)
        self.module: Any = Head(self.features.size)
        self.runner: Callable[..., Any] = self.module
        self.device, self.dtype, self.signature = device, torch.float32, recipe.policy or TABLE
        self.idle = Turn("", "", [], [0], [0.0], choices=("",), choice=0)
        self.temperature = recipe.temperature
        self._known: dict[State, tuple[list[float], list[float]]] = {}  # log-probabilities, and cumulative

    def act(self, situations: Sequence[Situation]) -> list[Turn]:
        if new := list(dict.fromkeys(s[:2] for s in situations if s[:2] not in self._known)):
            log_probs = self.table(new).double().numpy()
            cumulative = np.exp(log_probs).cumsum(1)
            rows = zip(log_probs.tolist(), (cumulative / cumulative[:, -1:]).tolist(), strict=True)
            self._known.update(zip(new, rows, strict=True))
        turns = []
        for observation, choices, uniform, *_ in situations:
            chances, upper = self._known[observation, choices]
            pick = bisect(upper, uniform)
            turns.append(Turn(observation, choices[pick], [], [pick], [chances[pick]], False, choices, pick))
        return turns

    @torch.no_grad()
    def table(self, states: Sequence[State]) -> Tensor:
        """Log-probabilities of every choice in each state."""
        return self.log_softmax(Menu(states, self.features), self.module).cpu()

    def log_softmax(self, menu: Menu, head: Callable[..., Tensor]) -> Tensor:
        return menu.spread(head(menu.features) / self.temperature, -torch.inf).log_softmax(1)

    def log_probs(self, turns: Sequence[Turn]) -> Tensor:
        return self._taken(turns, self.runner)

    @torch.no_grad()
    def measure(self, turns: Sequence[Turn], weights: Weights) -> Tensor:
        if weights == "reference" or not turns:
            return -torch.tensor([float(len(turn.choices)) for turn in turns]).log()
        return self._taken(turns, self.module).cpu()

    def micro_batches(self, turns: Sequence[Turn]) -> list[slice]:
        return [slice(None)] if turns else []

    def weights_changed(self) -> None:
        self._known = {}

    def save(self, folder: Path, weights: Mapping[str, Tensor]) -> None:
        folder.mkdir()
        save_file({**weights, **self.features.tensors}, folder / FILE)

    def load(self, folder: Path) -> None:
        self.features.tensors = load_file(folder / FILE)
        self.module.load_state_dict({"weight": self.features.tensors.pop("weight")})

    def _taken(self, turns: Sequence[Turn], head: Callable[..., Tensor]) -> Tensor:
        states, index = distinct((turn.observation, turn.choices) for turn in turns)
        log_probs_SA = self.log_softmax(Menu(states, self.features), head)
        return log_probs_SA[torch.tensor(index), torch.tensor([turn.action_ids[0] for turn in turns])]
