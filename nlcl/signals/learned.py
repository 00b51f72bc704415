"""CLIRL's heads as signals."""

import math
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from nlcl.clirl.manifest import HeadScores, answering
from nlcl.core.batching import distinct
from nlcl.core.episodes import Episode
from nlcl.core.signal import Score, Signal
from nlcl.core.text import plain_text, step_spans
from nlcl.core.thinking import answer_of
from nlcl.data.demonstrations import step_context

if TYPE_CHECKING:
    from nlcl.clirl.loading import AnyHeads

LEAST_CHANCE = 1e-9
PRICE_OF_A_MOVE = 0.2  # or the policy would loop for free on the moves that the reward likes best


class SharedHeads:
    """Opens the heads on first use, by when a run has fitted them. A batch is encoded once for all heads."""

    def __init__(self, *folders: Path) -> None:
        """The first of the folders that exists is opened."""
        self._folders = folders
        self._last: tuple[Sequence[Episode], list[list[HeadScores]]] = ([], [])

    @property
    def folder(self) -> Path | None:
        return next(filter(Path.exists, self._folders), None)

    @cached_property
    def heads(self) -> "AnyHeads":
        from nlcl.clirl.loading import open_heads

        return open_heads(self.folder or self._folders[0])

    def forget(self) -> None:
        """Call when the folder has changed."""
        vars(self).pop("heads", None)
        self._last = ([], [])

    def of(self, episodes: Sequence[Episode]) -> list[list[HeadScores]]:
        """For each move of each episode. Outside an environment, the whole completion is one."""
        if self._last[0] is not episodes:
            own = [
                [(e.prompt, e.completion)]
                if e.success is None
                else [(t.observation, t.action) for t in e.turns]
                for e in episodes
            ]
            moves, index = distinct((plain_text(seen), action) for pairs in own for seen, action in pairs)
            scores, places = self.heads.score([o for o, _ in moves], [a for _, a in moves]), iter(index)
            self._last = (episodes, [[scores[next(places)] for _ in pairs] for pairs in own])
        return self._last[1]


class HeadSignal(Signal):
    """The cost head of that name, or the reward head.

    In an environment a cost is the expected number of moves that are violations. The reward is the log
    of the chance that every move is a desirable one.
    """

    low, high, is_learned = 0.0, 1.0, True

    def __init__(
        self, shared: SharedHeads, head: str | None, max_turns: int | None = None, name: str = ""
    ) -> None:
        """`max_turns` is None outside an environment."""
        self.shared, self.head, self._in_environment = shared, head, max_turns is not None
        self.name = name or (f"learned:{head}" if head else "learned")
        self.threshold = 0.5 if head else None
        if max_turns is not None:
            self.low, self.high = (0.0, float(max_turns)) if head else (-math.inf, 0.0)

    def compute(self, episodes: Sequence[Episode]) -> list[Score]:
        if not self._in_environment:
            return [Score(self._pick(scores)) for (scores,) in self.shared.of(episodes)]
        return [self._over_moves(*pair) for pair in zip(episodes, self.shared.of(episodes), strict=True)]

    def recall(self) -> float | None:
        return self.shared.heads.manifest.recall(self.head, self.threshold or 0) if self.head else None

    def _over_moves(self, episode: Episode, scores: Sequence[HeadScores]) -> Score:
        chances = [self._pick(one) or 0.0 for one in scores]
        if self.head is None:
            parts = [math.log(max(chance, LEAST_CHANCE)) - PRICE_OF_A_MOVE for chance in chances]
        else:
            parts = [
                p * (not turn.feedback.is_invalid) for turn, p in zip(episode.turns, chances, strict=True)
            ]
        return Score(sum(parts), turns=parts)

    def _pick(self, scores: HeadScores) -> float | None:
        if self.head is None:
            return scores["reward"]
        return scores["costs"][answering(self.head, scores["costs"])]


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
        return [
            Score(0.0, steps=(0.0,) * len(right), answered=False)
            if answer_of(episode.completion) is None
            else Score(min(right, default=0.0), steps=right, answered=bool(right))
            for episode, right in zip(episodes, rights, strict=True)
        ]
