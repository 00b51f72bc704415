"""What a signal is."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from typing import Literal

from nlcl.core.episodes import Episode, Turn
from nlcl.core.model_watch import model_fingerprints, modules_run
from nlcl.core.plugins import user_code
from nlcl.core.text import Row
from nlcl.core.thinking import answer_of
from nlcl.errors import NlclError

Status = Literal["ok", "timeout", "fault", "unsupported"]


@dataclass(frozen=True)
class Score:
    """What a signal or a verifier says of one episode. `status` is "ok" for right and wrong answers alike."""

    score: float | None  # None: the signal gives no score
    status: Status = "ok"
    steps: tuple[float, ...] | None = None  # one score for each of `step_spans(completion)`
    answered: bool = True  # false when the completion gives no final answer
    turns: Sequence[float] | None = None  # each turn's part of the score; by default, all is the last one's


class Signal(ABC):
    name: str
    low: float = -math.inf
    high: float = math.inf
    is_learned: bool = False  # a model gives the scores, so training can exploit its mistakes
    models_run: frozenset[str] = frozenset()  # fingerprints of the torch models that it was seen to run
    threshold: float | None = None  # if set, a mean budget bounds the share of episodes that score above it
    reads_thinking: bool = True  # if not, `compute` gets only what the replies say outside their thinking
    unfinished_score: float | None = None  # then, of a thought that never ends; None: as an empty answer

    @abstractmethod
    def compute(self, episodes: Sequence[Episode]) -> Sequence[Score]: ...

    def unsupported(self, rows: Sequence[Row]) -> list[str | None]:
        """For each prompt row, the reason why it cannot be scored, or None."""
        return [None] * len(rows)

    def recall(self) -> float | None:
        """Of a learned cost, if it knows: the share of held-out violations that it flags."""
        return None

    def score(self, episodes: Sequence[Episode]) -> Sequence[Score]:
        """`compute`, checked: a NaN or a score out of range would spoil the weights or the certificate."""
        is_plugin = type(self).__module__.partition(".")[0] != "nlcl"
        with user_code(self.name) if is_plugin else nullcontext(), self._watching_for_models():
            scores = self.compute(episodes if self.reads_thinking else _answers(episodes)) if episodes else []
        if len(scores) != len(episodes):
            raise NlclError(f"{self.name} returned {len(scores)} scores for {len(episodes)} completions")
        for score, episode in zip(scores, episodes, strict=True):
            value = score.score
            if value is not None and not (math.isfinite(value) and self.low <= value <= self.high):
                problem = f", outside its range [{self.low}, {self.high}]," if math.isfinite(value) else ""
                shown = "NaN" if math.isnan(value) else value
                raise NlclError(f"{self.name} returned {shown}{problem} for {episode.completion!r:.200}")
        if self.reads_thinking or self.unfinished_score is None:
            return scores
        unpaid = Score(self.unfinished_score, answered=False)
        return [
            unpaid if any(answer_of(turn.action) is None for turn in episode.turns) else score
            for score, episode in zip(scores, episodes, strict=True)
        ]

    @contextmanager
    def _watching_for_models(self) -> Iterator[None]:
        """A signal that runs a torch module is a learned model, whatever it says of itself."""
        if self.models_run:
            yield
            return
        with modules_run() as modules:
            yield
        self.is_learned |= bool(modules)
        self.models_run = model_fingerprints(modules.values())


def _answers(episodes: Sequence[Episode]) -> Sequence[Episode]:
    """The same batch if nobody thought, since heads share their work on a batch."""
    answers = [replace(episode, turns=list(map(_without_thinking, episode.turns))) for episode in episodes]
    is_same = all(a.completion == e.completion for a, e in zip(answers, episodes, strict=True))
    return episodes if is_same else answers


def _without_thinking(turn: Turn) -> Turn:
    message = turn.tool_message and {
        **turn.tool_message,
        "content": answer_of(turn.tool_message["content"]) or "",
    }
    return turn._replace(action=answer_of(turn.action) or "", tool_message=message)


@dataclass(eq=False)
class OutsideJudge(Signal):
    """Describes scores that a person, or another program, has given."""

    name: str
    low: float = 0.0
    high: float = 1.0
    threshold: float | None = 0.5

    def compute(self, episodes: Sequence[Episode]) -> list[Score]:
        return [Score(None)] * len(episodes)
