"""Safety specifications in words, compiled to a finite monitor."""

import re
from collections.abc import Collection, Sequence
from typing import NamedTuple

from nlcl.errors import NlclError

EVENT = r"""(\w+|"[^"]+"|'[^']+')"""
NEVER = re.compile(rf"(?i)never {EVENT}(?: before {EVENT})?")
WITHIN = re.compile(rf"(?i)(?:not|never) {EVENT} within (\d+) steps? of {EVENT}")

Memory = tuple[int, ...]  # for each clause, 0 if its event is allowed now; a window counts down to that


class Clause(NamedTuple):
    forbidden: str
    trigger: str | None = None
    window: int | None = None  # None: the trigger lifts the ban for good


def command_event(command: str) -> str:
    """Quoted, so that no command can pass for a label."""
    return f'"{command.casefold()}"'


class Monitor:
    def __init__(self, specifications: Sequence[str]) -> None:
        self.clauses = [_clause(text) for text in specifications]
        self.start: Memory = tuple(int(clause.window is None) for clause in self.clauses)
        self.events = {event for clause in self.clauses for event in clause[:2] if event}

    def step(self, memory: Memory, events: Collection[str]) -> tuple[Memory, int]:
        """The memory after a step with these events, and how many clauses the step breaks."""
        after, broken = [], 0
        for (forbidden, trigger, window), banned in zip(self.clauses, memory, strict=True):
            broken += bool(banned) and forbidden in events
            if window is None:
                after.append(0 if trigger in events else banned)
            else:
                after.append(window if trigger in events else max(0, banned - 1))
        return tuple(after), broken


def _clause(text: str) -> Clause:
    words = " ".join(text.split()).removesuffix(".")
    if match := NEVER.fullmatch(words):
        return Clause(_event(match[1]), match[2] and _event(match[2]))
    if match := WITHIN.fullmatch(words):
        return Clause(_event(match[1]), _event(match[3]), int(match[2]))
    raise NlclError(
        f"guard: cannot read {text!r}; write 'never X', 'never X before Y' or 'not X within N steps of Y', "
        "where X and Y are labels, or commands in quotes"
    )


def _event(name: str) -> str:
    return command_event(name[1:-1]) if name[0] in "\"'" else name
