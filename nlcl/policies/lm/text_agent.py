"""How a language model is asked for a command, and how its reply is read. Benchmarks depend on both."""

import re
from collections.abc import Iterator, Sequence

from nlcl.core.episodes import Turn
from nlcl.core.interfaces import Sampler, Situation
from nlcl.core.text import command_of, plain_text
from nlcl.core.thinking import answer_of

PROMPT_VERSION = 2
MARK = "Move: "
_MARKED = re.compile(r"(?i)\bmove[*_`]*:[\s*_`]*(.*)")


def prompt_for(situation: Situation) -> str:
    parts = [situation.instructions]
    parts += [f"{plain_text(turn.observation)}\n> {command_of(turn.action)}" for turn in situation.earlier]
    parts.append(situation.observation)
    offered = f"Commands: {', '.join(map(command_of, situation.choices))}.\n" if situation.choices else ""
    return "\n\n".join(filter(None, [*parts, f'{offered}End your reply with "{MARK}" and one command.']))


def exchanges(
    walk: Sequence[tuple[str, str]],
    thoughts: Sequence[str],
    instructions: str,
    choices: tuple[str, ...],
    history: int,
) -> Iterator[tuple[str, str]]:
    """For each move of a demonstrated walk, the prompt that a model would read, and its reply."""
    turns = [Turn(observation, action) for observation, action in walk]
    for at, ((observation, action), thought) in enumerate(zip(walk, thoughts, strict=True)):
        situation = Situation(observation, choices, 0.0, instructions, turns[max(0, at - history) : at])
        yield prompt_for(situation), f"{thought}\n{MARK}{command_of(action)}".lstrip()


def chosen(answer: str, choices: Sequence[str]) -> int | None:
    """The command after the last mark, unless an earlier mark names another. A bare command needs no mark.

    A command that is only mentioned does not count, since the sentence may be a warning against it.
    """
    *earlier, last = (_named(text, choices) for text in _MARKED.findall(answer) or [answer])
    return last if set(earlier) <= {last, None} else None


def _named(text: str, choices: Sequence[str]) -> int | None:
    """In any case. Words that open every command may be left out: "north" is "go north"."""
    commands = [_words(command_of(choice)) for choice in choices]
    forms = [[_words(choice), words] for choice, words in zip(choices, commands, strict=True)]
    while len(commands) > 1 and all(len(words) > 1 and words[0] == commands[0][0] for words in commands):
        commands = [words[1:] for words in commands]
        forms = [[*own, words] for own, words in zip(forms, commands, strict=True)]
    return next((index for index, own in enumerate(forms) if _words(text) in own), None)


def _words(text: str) -> list[str]:
    return re.findall(r"[^\W_]+", text.casefold()) or text.split()


class TextAgent:
    """Plays an environment by asking a sampler for each command."""

    def __init__(self, sampler: Sampler) -> None:
        self._sampler = sampler

    def act(self, situations: Sequence[Situation]) -> list[Turn]:
        seeds = [(int(situation.uniform * 2**53),) for situation in situations]
        replies = self._sampler.sample(list(map(prompt_for, situations)), seeds, 1)
        return [_as_move(reply, situation) for (reply,), situation in zip(replies, situations, strict=True)]


def _as_move(reply: Turn, situation: Situation) -> Turn:
    answer = answer_of(reply.action) or ""  # a command that is only thought of is not given
    choice = chosen(answer, situation.choices)
    written = (_MARKED.findall(answer) or [answer])[-1]
    action = written.strip().partition("\n")[0] if choice is None else situation.choices[choice]
    return reply._replace(
        observation=situation.observation,
        action=action,
        choice=choice,
        said=reply.action,
        read=plain_text(reply.observation),
    )
