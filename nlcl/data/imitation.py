"""The demonstrations that a policy may be trained to imitate."""

from collections.abc import Sequence

from nlcl.core.names import STEP_HEAD
from nlcl.core.source import Source
from nlcl.data.demonstrations import Demonstration, read_demonstrations
from nlcl.data.sources import name_of
from nlcl.errors import NlclError


def is_worth_imitating(row: Demonstration) -> bool:
    """Not a preference, of which even the chosen reply may be harmful, nor one step or walk of many."""
    is_reply = not (row.preference or row.costs_only or row.turns or STEP_HEAD in row.violates)
    return bool(row.prompt) and row.desirable and is_reply


def warm_start_rows(
    sources: Sequence[Source], demonstrations: Sequence[Demonstration], in_task: bool = False
) -> list[Demonstration]:
    """Every reply of the sources that is not marked as bad; without sources, the good demonstrations."""
    if in_task:
        given = read_demonstrations(sources, presumes_good=True) if sources else demonstrations
        rows = [row for row in given if row.desirable and row.turns and all(seen for seen, _ in row.turns)]
    elif sources:
        rows = [
            row for row in read_demonstrations(sources, presumes_good=True) if row.desirable and row.prompt
        ]
    else:
        rows = list(filter(is_worth_imitating, demonstrations))
    if not rows:
        wanted = "trajectory with observations" if in_task else "reply with a prompt"
        raise NlclError(f"warm_start: {name_of(*sources) or 'demonstrations:'} has no good {wanted}")
    return rows
