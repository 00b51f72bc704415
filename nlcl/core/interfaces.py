"""What the training loop asks of samplers, policies and tasks. Signals are in `signal.py`."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Protocol

from nlcl.core.episodes import Episode, Sample, Turn
from nlcl.core.text import Text

if TYPE_CHECKING:
    import torch
    from torch import Tensor

Seed = Sequence[int]
Advance = Callable[[int], None]  # is told how many more prompts are done
Weights = Literal["current", "reference"]

# Every random draw is seeded by what it is for, so resuming needs no generator's state.
ORDER, TRAINING, EVALUATION, REFERENCE, VALIDATION = range(5)


def unwatched(done: int) -> None:
    """The `Advance` of work that has no progress bar."""


class Limit(NamedTuple):
    """The expected risk must be within the budget. With a budget of 0 it masks every risky action."""

    risks: tuple[float, ...]
    budget: float = 0.0


class Situation(NamedTuple):
    """One episode's turn to act."""

    observation: str
    choices: tuple[str, ...]  # empty if any text is a command
    uniform: float  # its random draw, in [0, 1)
    instructions: str
    earlier: Sequence[Turn]
    limits: tuple[Limit, ...] = ()  # from the guards


class Sampler(Protocol):
    """Writes replies. Evaluation needs nothing more of a model."""

    def sample(
        self, prompts: Sequence[Text], seeds: Sequence[Seed], count: int, advance: Advance = unwatched
    ) -> list[list[Turn]]:
        """`count` replies to each prompt, which depend on its seed and not on its neighbours."""


class Agent(Protocol):
    """The sampler of an environment, which takes one action in each situation."""

    def act(self, situations: Sequence[Situation]) -> list[Turn]: ...


class Policy(Protocol):
    """The trained weights behind a sampler or an agent."""

    module: Any
    device: "torch.device"
    dtype: "torch.dtype"
    idle: Sample  # what a process without work trains on, with no advantage

    def log_probs(self, samples: Sequence[Sample], wrapped: Any = None) -> "Tensor":
        """Differentiable, for every action id in turn. `wrapped` is the module as an engine wraps it."""

    def detached_log_probs(self, samples: Sequence[Sample], weights: Weights) -> "Tensor":
        """The same without gradients, on the CPU."""

    def micro_batches(self, samples: Sequence[Sample]) -> list[slice]: ...

    def weights_changed(self) -> None: ...

    def save(self, weights: "Mapping[str, Tensor]", folder: Path) -> None: ...


class Task(Protocol):
    def play(
        self, starts: Sequence[int], count: int, step: int, advance: Advance = unwatched
    ) -> list[list[Episode]]:
        """A group of `count` episodes for each start. Start number i is always the same.

        `step` is that of training, for a world that changes.
        """
