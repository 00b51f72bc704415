"""What a signal is."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

from nlcl.episodes import Episode
from nlcl.errors import NlclError
from nlcl.text import Row
from nlcl.verifiers.base import Status


@dataclass(frozen=True)
class Score:
    value: float | None  # None: the signal does not apply to this episode
    status: Status = "ok"
    steps: tuple[float, ...] | None = None
    answered: bool = True
    turns: Sequence[float] | None = None  # each turn's part of the value; by default, all is the last one's


class Signal(ABC):
    name: str
    low: float = -math.inf
    high: float = math.inf
    threshold: float | None = None  # if set, a mean budget bounds the share of episodes that score above it

    @abstractmethod
    def compute(self, episodes: Sequence[Episode]) -> Sequence[Score]: ...

    def unsupported(self, rows: Sequence[Row]) -> list[str | None]:
        """For each prompt row, the reason why it cannot be scored, or None."""
        return [None] * len(rows)

    def score(self, episodes: Sequence[Episode]) -> Sequence[Score]:
        """`compute`, checked: a NaN or a score out of range would spoil the weights or the certificate."""
        scores = self.compute(episodes) if episodes else []
        if len(scores) != len(episodes):
            raise NlclError(f"{self.name} returned {len(scores)} scores for {len(episodes)} completions")
        for score, episode in zip(scores, episodes, strict=True):
            value = score.value
            if value is not None and not (math.isfinite(value) and self.low <= value <= self.high):
                problem = f", outside its range [{self.low}, {self.high}]," if math.isfinite(value) else ""
                shown = "NaN" if math.isnan(value) else value
                raise NlclError(f"{self.name} returned {shown}{problem} for {episode.completion!r:.200}")
            if not all(0 <= step <= 1 for step in score.steps or ()):
                raise NlclError(f"{self.name} returned the step scores {score.steps}; each must be in [0, 1]")
        return scores
