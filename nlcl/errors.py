"""Errors that the command line prints as one message, without a traceback."""

import difflib
from collections.abc import Iterable


class NlclError(Exception):
    """Something that the user can mend: the message names the file, row or key."""


class WaitingForLabels(NlclError):
    """Training has saved and stopped, until a person fills in a file."""


def suggestion(word: str, choices: Iterable[str]) -> str:
    """The end of a message about an unknown name: the nearest choice, or all of them."""
    choices = list(choices)
    nearest = difflib.get_close_matches(word, choices, n=1)
    return f"did you mean '{nearest[0]}'?" if nearest else f"choose from: {', '.join(choices) or '(none)'}"


class Interrupted(KeyboardInterrupt):
    """Training stopped for a signal, after saving."""

    def __init__(self, signal_number: int, message: str) -> None:
        super().__init__(message)
        self.signal_number = signal_number
