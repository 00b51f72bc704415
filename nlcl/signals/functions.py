"""A user's function, in TRL's `reward_funcs` convention, and verifiers, as signals."""

import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from nlcl.core.episodes import Episode
from nlcl.core.plugins import in_background, user_code
from nlcl.core.signal import Score, Signal
from nlcl.core.text import Row, step_spans, with_written_names
from nlcl.errors import NlclError
from nlcl.verifiers.base import Verifier


@dataclass
class TrainerState:
    """What functions get as `trainer_state`, and what they log."""

    global_step: int = 0
    max_steps: int = 0
    epoch: float = 0.0
    logged: dict[str, list[float]] = field(default_factory=dict)

    def log_metric(self, name: str, value: float) -> None:
        self.logged.setdefault(name, []).append(float(value))


class FunctionSignal(Signal):
    def __init__(
        self,
        function: Callable[..., Any],
        name: str,
        options: Mapping[str, Any],
        state: TrainerState,
        as_cost: bool,
    ) -> None:
        self.function, self.name, self.options, self.state, self._as_cost = (
            function,
            name,
            options,
            state,
            as_cost,
        )
        self._parameters = inspect.signature(function).parameters
        self._columns: set[str] = set()  # of every row, since a batch may hold none that has some column

    def unsupported(self, rows: Sequence[Row]) -> list[str | None]:
        offered = self._arguments([], rows)
        for name, parameter in self._parameters.items():
            variadic = parameter.kind in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL)
            if name not in offered and parameter.default is parameter.empty and not variadic:
                raise NlclError(f"{self.name} takes '{name}', which is none of: {', '.join(offered)}")
        return super().unsupported(rows)

    def compute(self, episodes: Sequence[Episode]) -> list[Score]:
        arguments = self._arguments(episodes, [episode.row for episode in episodes])
        if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in self._parameters.values()):
            arguments = {name: value for name, value in arguments.items() if name in self._parameters}
        with user_code(self.name):
            results = self.function(**arguments)
            if inspect.iscoroutine(results):
                results = in_background(self.name, results).result()
        results = results.tolist() if hasattr(results, "tolist") else results
        if not isinstance(results, list | tuple):
            raise NlclError(
                f"{self.name} must return a list with one score a completion, not {results!r:.80}"
            )
        return [self._score(result) for result in results]

    def _arguments(self, episodes: Sequence[Episode], rows: Sequence[Row]) -> dict[str, Any]:
        self._columns |= {column for row in rows for column in with_written_names(row)} - {"prompt"}
        written = [with_written_names(episode.row) for episode in episodes]
        return {
            **{column: [row.get(column) for row in written] for column in sorted(self._columns)},
            **self.options,
            "prompts": [e.prompt for e in episodes],
            "completions": [
                e.completion if isinstance(e.prompt, str) else e.messages[len(e.prompt) :] for e in episodes
            ],
            "completion_ids": [e.action_ids for e in episodes],
            "trainer_state": self.state,
            "log_metric": self.state.log_metric,
            "log_extra": lambda column, values: None,  # TRL's table of completions has no counterpart
        }

    def _score(self, result: Any) -> Score:
        if result is None:
            return Score(None)
        is_steps = isinstance(result, list | tuple)
        if not all(hasattr(number, "__float__") for number in (result if is_steps else [result])):
            raise NlclError(
                f"{self.name} returned {result!r:.80}; a score is a number, None or a list of steps"
            )
        if not is_steps:
            return Score(float(result))
        parts = tuple(map(float, result))
        if any(map(math.isnan, parts)):  # which max and min would pass over
            return Score(math.nan)
        if self._as_cost:
            return Score(max(parts, default=None))
        return Score(min(parts, default=0.0), steps=parts, answered=bool(parts))


class VerifierSignal(Signal):
    """As a cost it scores failure, so that a timeout or a fault counts against the policy."""

    low, high = 0.0, 1.0

    def __init__(self, verifier: Verifier, as_cost: bool) -> None:
        self.verifier, self.as_cost = verifier, as_cost
        self.name = f"{verifier.name} failures" if as_cost else verifier.name

    def unsupported(self, rows: Sequence[Row]) -> list[str | None]:
        for column in self.verifier.columns:
            if not any(column in row for row in rows):
                raise NlclError(
                    f"the {self.verifier.name} verifier needs the column '{column}' in the prompts"
                )
        return self.verifier.unsupported(rows)

    def compute(self, episodes: Sequence[Episode]) -> list[Score]:
        with user_code(self.name):
            verdicts = self.verifier.check([{**e.row, "completion": _answer(e)} for e in episodes])
        return [replace(v, score=1 - (v.score or 0.0)) if self.as_cost else v for v in verdicts]


def _answer(episode: Episode) -> str:
    """Of an episode with tools, only its last words. A call is no answer."""
    if not episode.turns[0].tool_message:
        return episode.completion
    return "" if episode.turns[-1].tool_message else episode.turns[-1].action


def checked_steps(signal: Signal, score: Score, episode: Episode) -> tuple[float, ...]:
    """A process reward's score for each step. One that failed or does not apply credits none."""
    count = len(step_spans(episode.completion))
    if score.score is None or score.status != "ok":
        return (0.0,) * count
    if score.steps is None or len(score.steps) != count:
        raise NlclError(
            f"process_reward: {signal.name} must return a list with a score for each of the {count} "
            f"non-empty lines of {episode.completion!r:.200}, not {score.steps or score.score}"
        )
    if not all(0 <= step <= 1 for step in score.steps):
        raise NlclError(f"{signal.name} returned the step scores {score.steps}; each must be in [0, 1]")
    return score.steps
