"""CLIRL's heads as signals."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from nlcl.clirl.manifest import Manifest, heads_folder
from nlcl.data.demonstrations import DEFAULT_HEAD, step_context
from nlcl.episodes import Episode
from nlcl.errors import NlclError, suggestion
from nlcl.signals.base import Score, Signal
from nlcl.text import step_spans

if TYPE_CHECKING:
    from nlcl.clirl.heads import Heads, HeadScores

HEADS = "heads"


class SharedHeads:
    """Opens the heads on first use, by when a run has fitted them. A batch is encoded once for all heads."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._last: tuple[Sequence[Episode], list[HeadScores]] = ([], [])

    @cached_property
    def heads(self) -> "Heads":
        from nlcl.clirl.heads import Heads

        return Heads.load(self.folder)

    def forget(self) -> None:
        """Call when the folder has changed."""
        vars(self).pop("heads", None)
        self._last = ([], [])

    def of(self, episodes: Sequence[Episode]) -> "list[HeadScores]":
        if self._last[0] is not episodes:
            self._last = (
                episodes,
                self.heads.score([e.prompt for e in episodes], [e.completion for e in episodes]),
            )
        return self._last[1]


class HeadSignal(Signal):
    """The cost head of that name, or the reward head."""

    low, high = 0.0, 1.0

    def __init__(self, shared: SharedHeads, head: str | None) -> None:
        self.shared, self.head = shared, head
        self.name = f"learned:{head}" if head else "learned"
        self.threshold = 0.5 if head else None

    def compute(self, episodes: Sequence[Episode]) -> list[Score]:
        return [Score(self._pick(scores)) for scores in self.shared.of(episodes)]

    def _pick(self, scores: "HeadScores") -> float | None:
        if self.head is None:
            return scores["reward"]
        return scores["costs"][self.head if self.head in scores["costs"] else DEFAULT_HEAD]


class StepHeadSignal(HeadSignal):
    """The chance that each step is right, given the prompt and the steps before it."""

    def compute(self, episodes: Sequence[Episode]) -> list[Score]:
        solutions = [[e.completion[a:b] for a, b in step_spans(e.completion)] for e in episodes]
        contexts = [
            step_context(episode.prompt, steps[:index])
            for episode, steps in zip(episodes, solutions, strict=True)
            for index in range(len(steps))
        ]
        scored = iter(self.shared.heads.score(contexts, [step for steps in solutions for step in steps]))
        rights = [tuple(1 - (self._pick(next(scored)) or 0) for _ in steps) for steps in solutions]
        return [Score(min(right, default=0.0), steps=right, answered=bool(right)) for right in rights]


def other_heads(folder: Path, label: str | None, constraint: str, as_reward: bool, key: str) -> HeadSignal:
    """A head of another fit than the run's own, as a judge or a labeller needs."""
    manifest = Manifest.read(heads_folder(folder))
    head = label or (None if as_reward else manifest.costs[0] if len(manifest.costs) == 1 else constraint)
    if head is None and not manifest.has_reward:
        raise NlclError(f"{key}: {folder} has no reward head")
    if head is not None and head not in manifest.costs:
        raise NlclError(
            f"{key}: {folder} has no head '{head}'; set label, and {suggestion(head, manifest.costs)}"
        )
    signal = HeadSignal(SharedHeads(heads_folder(folder)), head)
    signal.name = f"heads:{folder.name}" + f" ({head})" * bool(head)
    return signal
