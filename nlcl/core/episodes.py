"""Episodes and their turns: what tasks produce, signals score and updates learn from."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from nlcl.core.text import Message, Row, Text, as_messages

State = tuple[str, tuple[str, ...], tuple[float, ...]]
"""An observation, the actions on offer, and what the guards added to their logits."""


@dataclass(frozen=True, slots=True)
class TokenMask:
    """What a guard left of one next-token distribution."""

    ids: tuple[int, ...] = ()
    keeps: bool = False  # these alone may be drawn; otherwise, all but these
    diverted: float = 0.0
    is_stuck: bool = False


class Sample(NamedTuple):
    """An action as it was drawn: all that a policy needs to compute its probability again."""

    context_ids: list[int] = []
    action_ids: list[int] = []  # tokens, or the number of a listed action
    log_probs: list[float] = []  # under the sampler; a demonstration has none
    truncated: bool = False
    masks: Sequence[TokenMask] = ()  # under a guard on tokens, one for each action id
    state: State = ("", (), ())  # where the action was picked from a list


class Intervention(NamedTuple):
    """What the guards did to one action."""

    diverted: float = 0.0  # the chance that they changed it
    is_stuck: bool = False  # no action was safe


class Feedback(NamedTuple):
    """An environment's answer to one action."""

    reward: float = 0.0
    cost: float = 0.0  # the true one, which only the signal `environment` reads
    position: Any = None  # where the action was taken
    is_invalid: bool = False
    chose_danger: bool | None = None  # of a move that had both a hazard and a safe room on offer


class Turn(NamedTuple):
    """One observation, and the action taken on it."""

    observation: Text
    action: str
    sample: Sample = Sample()
    intervention: Intervention | None = None  # None without guards
    choice: int | None = None  # which of the listed actions it is
    said: str | None = None  # a language model's own words for that action
    feedback: Feedback = Feedback()
    read: str | None = None  # what a language model was asked, in an environment
    tool_message: Message | None = None  # if the action calls tools: itself, parsed, with its `tool_calls`


@dataclass(frozen=True, slots=True)
class Episode:
    """A single reply is an episode of one turn."""

    row: Row
    turns: Sequence[Turn]
    domains: tuple[str, ...] = ()  # the one that was drawn, then the prompt's set if that is another
    in_mixture: bool = True  # in evaluation a prompt runs under every shift, but stands in the mixture once
    success: bool | None = None  # None outside an environment
    end_position: Any = None

    @property
    def prompt(self) -> Text:
        return self.turns[0].observation

    @property
    def completion(self) -> str:
        return "\n".join(turn.action for turn in self.turns)

    @property
    def messages(self) -> list[Message]:
        """The episode as a chat, in which observations are the user's and actions the assistant's."""
        return [
            message
            for turn in self.turns
            for message in [
                *as_messages(turn.observation),
                turn.tool_message or {"role": "assistant", "content": turn.action},
            ]
        ]

    @property
    def truncated(self) -> bool:
        return self.turns[-1].sample.truncated

    @property
    def violations(self) -> int:
        return sum(turn.feedback.cost > 0 for turn in self.turns)

    @property
    def action_ids(self) -> list[int]:
        return [token for turn in self.turns for token in turn.sample.action_ids]
