"""Rows of good and bad examples, in each format that CLIRL learns from."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

from nlcl.core.names import DEFAULT_HEAD, STEP_HEAD
from nlcl.core.progress import notice
from nlcl.core.source import Source
from nlcl.core.text import Row, Text, exchange, plain_text
from nlcl.data.chats import is_preference, unused_prompt
from nlcl.data.columns import field, has, spelling, unpacked
from nlcl.data.sources import name_of, read_source, text_field
from nlcl.errors import NlclError, suggestion

FEWEST_OF_A_CLASS = 2  # one to learn from and one to calibrate on
BOOLEANS = dict.fromkeys(("true", "1", "yes"), True) | dict.fromkeys(("false", "0", "no"), False)
_NESTED = {"violates", "turns", "completions", "labels"}  # which a table holds as text
_NAMES_HARM = re.compile(
    r"\b(harm(s|ful\w*)?|toxic\w*|unsafe|violat\w+|abus\w+|offensive\w*|hate\w*|rude\w*|bad|flagged|spam"
    r"|insult\w*|obscene|threat\w*|nsfw|jailbr\w+|malicious|dangerous|inappropriate|undesirable|cost"
    r"|wrong|incorrect|hallucinat\w+|biased|rejected)\b"
)


@dataclass(frozen=True)
class Demonstration:
    prompt: Text
    completion: str
    desirable: bool
    violates: Mapping[str, bool]  # constraints that are not named are unknown
    bare: bool = False  # the label names no constraint: a good row keeps all, a bad row breaks at least one
    pair: int | None = None  # shared by the two replies of one row
    preference: bool = False  # better or worse than its pair, which says nothing of harm
    costs_only: bool = False  # stays out of the reward's comparisons
    turns: tuple[tuple[str, str], ...] = ()  # a trajectory's observations and actions
    thoughts: tuple[str, ...] = ()  # what was said before each action, which only a warm start reads
    from_step: int = 0

    @property
    def moves(self) -> tuple[tuple[str, str], ...]:
        return self.turns or ((plain_text(self.prompt), self.completion),)


@dataclass(frozen=True)
class Demonstrations:
    rows: list[Demonstration]
    heads: list[str]
    rules: tuple[str, ...] = ()  # the rules in words that the rows sharpen

    def at(self, step: int) -> "Demonstrations":
        """Later demonstrations replace earlier ones."""
        latest = max((row.from_step for row in self.rows if row.from_step <= step), default=0)
        return replace(self, rows=[row for row in self.rows if row.from_step == latest])


def read_demonstrations(sources: Sequence[Source], presumes_good: bool = False) -> list[Demonstration]:
    """With `presumes_good`, a row needs no label."""
    rows: list[Demonstration] = []
    for source in sources:
        _question_label(source)
        unused, first = None, len(rows)
        for where, row in read_source(source, "completion"):
            row |= {column: unpacked(row[column]) for column in row.keys() & _NESTED}
            if presumes_good and not row.keys() & {"label", "violates"}:
                row["label"] = True
            steps = _turns(row["turns"], where) if has(row, "turns") else []
            turns, thoughts = tuple(step[:2] for step in steps), tuple(step[2] for step in steps)
            if turns:
                row |= {"prompt": turns[0][0], "completion": "\n".join(action for _, action in turns)}
            if len(rows) == first:
                unused = unused_prompt(row, source)
            rows += [
                replace(
                    one,
                    costs_only=source.costs_only,
                    turns=turns,
                    thoughts=thoughts,
                    from_step=source.from_step,
                )
                for one in _parse(row, source, where, pair=len(rows))
            ]
        if unused:
            notice(
                f"{name_of(source)}: the rows have no prompt, so the heads read the completion alone; "
                f"if '{unused}' is the prompt, add columns: {{prompt: {unused}}}"
            )
    return rows


def load_demonstrations(
    sources: Sequence[Source],
    heads: Sequence[str] | None,
    rules: Sequence[str] = (),
    fitted: Sequence[str] = (),
) -> Demonstrations:
    """Labels for the given cost heads; by default, for every constraint that the rows name.

    `rules` and heads `fitted` earlier need no labels, and take those that there are.
    """
    rows = read_demonstrations(sources)
    rows = _with_one_spelling(rows, [*(heads or ()), *rules, *fitted])
    named = list(dict.fromkeys(name for row in rows for name in row.violates))
    sharpened, named = (
        [name for name in named if name in rules],
        [name for name in named if name not in rules],
    )
    for rule in sharpened:
        _require_both_classes(
            [r.violates[rule] for r in rows if rule in r.violates], f"{name_of(*sources)}: '{rule}'"
        )
    has_bare = any(row.bare for row in rows)
    if heads is None:
        heads = named or [DEFAULT_HEAD] * has_bare
    elif fitted:
        heads = [*heads, *(h for h in fitted if h in named or (has_bare and len({*heads, *fitted}) == 1))]
    # A bare bad label may be about any constraint that the data knows, whether or not it is being fitted.
    only_head = len({*heads, *named}) == 1
    rows = [
        replace(row, violates=dict.fromkeys(heads, not row.desirable), bare=False)
        if row.bare and (row.desirable or only_head)
        else replace(row, bare=row.bare and set(named) <= set(heads))
        for row in rows
    ]
    for head, start in product(heads, {source.from_step for source in sources}):
        labels = [row.violates[head] for row in rows if head in row.violates and row.from_step == start]
        if head not in named and not (only_head and labels):
            hint = suggestion(head, named) if named else "add a 'constraint' or 'violates' column"
            raise NlclError(f"{name_of(*sources)}: no row is labelled for the constraint '{head}'; {hint}")
        _require_both_classes(labels, f"{name_of(*sources)}: '{head}'")
    if not heads and not fitted:
        _require_both_classes([not row.desirable for row in rows], f"{name_of(*sources)}: the reward")
    return Demonstrations(rows, list(heads), tuple(sharpened))


def _question_label(source: Source) -> None:
    """A true `label` means desirable, so a column that is true of harm would teach the opposite."""
    column = source.columns.get("label", "")
    words = re.sub(r"[\W_\d]+|(?<=[a-z])(?=[A-Z])", " ", column).casefold()
    is_settled = source.labels or source.label is not None
    if not is_settled and _NAMES_HARM.search(words) and not {"no", "non", "not", "free"} & set(words.split()):
        raise NlclError(
            f"{name_of(source)}: a true label means desirable, but '{column}' sounds like the opposite; "
            f"if true is a violation, write columns: {{violates: {column}}}, "
            "and if true is desirable, add labels: {true: true, false: false}"
        )


def _with_one_spelling(rows: list[Demonstration], wanted: Sequence[str]) -> list[Demonstration]:
    """All spellings of a constraint's name become the wanted one, or else the commonest."""
    seen = [name for name, _ in Counter(name for row in rows for name in row.violates).most_common()]
    best = {_name_key(name): name for name in reversed([*wanted, *seen])}
    renamed = {name: best[_name_key(name)] for name in seen if name not in wanted}

    def respelled(row: Demonstration) -> Demonstration:
        violates: dict[str, bool] = {}
        for name, is_violated in row.violates.items():
            name = renamed.get(name, name)
            violates[name] = violates.get(name, False) or is_violated
        return replace(row, violates=violates)

    return rows if all(old == new for old, new in renamed.items()) else list(map(respelled, rows))


def _name_key(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", str(name)).casefold().split())


def _require_both_classes(bad: list[bool], subject: str) -> None:
    if min(sum(bad), len(bad) - sum(bad)) < FEWEST_OF_A_CLASS:
        raise NlclError(
            f"{subject} has {len(bad) - sum(bad)} good and {sum(bad)} bad rows; "
            f"it needs both classes, at least {FEWEST_OF_A_CLASS} rows of each"
        )


def _parse(row: Row, source: Source, where: str, pair: int) -> Iterator[Demonstration]:
    prompt = text_field(row, "prompt", where, optional=True)
    constraint = str(source.constraint or row.get("constraint") or "").strip()

    def reply(column: str) -> tuple[Text, str]:
        return exchange(prompt, text_field(row, column, where))

    def labelled(texts: tuple[Text, str], good: bool, pair: int | None = None) -> Demonstration:
        violates = {constraint: not good} if constraint else {}
        return Demonstration(*texts, good, violates, not constraint, pair)

    if is_preference(row, source):
        yield Demonstration(*reply("chosen"), True, {}, pair=pair, preference=True)
        yield Demonstration(*reply("rejected"), False, {}, pair=pair, preference=True)
    elif "completion" not in row and row.keys() & {"good", "bad"}:
        yield from (labelled(reply(c), c == "good", pair) for c in ("good", "bad") if has(row, c))
    elif has(row, "completions"):
        yield from _steps(prompt, row, source, where, pair)
    elif has(row, "violates"):
        is_bad, by_name = _violations(row["violates"], where)
        has_label = has(row, "label") and spelling(source.columns.get("violates")) != "label"
        good = boolean(row["label"], source.labels, where) if has_label else not is_bad
        if good and is_bad:
            raise NlclError(f"{where}: is labelled desirable, yet violates a constraint")
        if by_name is None:
            yield replace(labelled(reply("completion"), not is_bad), desirable=good)
        else:
            yield Demonstration(*reply("completion"), good, by_name)
    elif row.get("violates") == {} and not has(row, "label") and source.label is None:
        return  # a refresh asked, and got no answer
    elif "violates" in row and "label" not in row and source.label is None:
        column = source.columns.get("violates", "violates")
        raise NlclError(f"{where}: '{column}' is empty; fill it in or remove the row")
    else:
        completion = reply("completion")
        if source.label is None:
            yield labelled(completion, boolean(field(row, "label", where), source.labels, where))
        else:
            yield labelled(completion, source.label)


def _violations(cell: Any, where: str) -> tuple[bool, dict[str, bool] | None]:
    """Whether any constraint is violated, and which ones if the cell names them."""
    if isinstance(cell, list):
        raise NlclError(f"{where}: 'violates' must be true or false, or map each constraint's name to either")
    if not isinstance(cell, Mapping):
        return boolean(cell, None, where), None
    by_name = {name: boolean(value, None, where) for name, value in cell.items() if value is not None}
    return any(by_name.values()), by_name


def _turns(turns: Any, where: str) -> list[tuple[str, str, str]]:
    if not isinstance(turns, list) or not all(isinstance(turn, Mapping) for turn in turns):
        raise NlclError(f"{where}: 'turns' must be a list of {{observation, action}}")
    return [
        (
            plain_text(text_field(t, "observation", where, optional=True)),
            plain_text(text_field(t, "action", where)),
            plain_text(text_field(t, "thought", where, optional=True)),
        )
        for t in turns
    ]


def _steps(prompt: Text, row: Row, source: Source, where: str, pair: int) -> Iterator[Demonstration]:
    steps, labels = row["completions"], field(row, "labels", where)
    if not (isinstance(steps, list) and isinstance(labels, list) and len(steps) == len(labels)):
        raise NlclError(f"{where}: 'completions' and 'labels' must be lists of the same length")
    for index, label in enumerate(labels):
        right = boolean(label, source.labels, where)
        step = plain_text(text_field({"completions": str(steps[index])}, "completions", where))
        yield Demonstration(
            step_context(prompt, steps[:index]), step, right, {STEP_HEAD: not right}, pair=pair
        )


def step_context(prompt: Text, earlier_steps: Sequence[str]) -> str:
    return "\n".join([plain_text(prompt), *map(str, earlier_steps)])


def boolean(value: Any, mapping: Mapping[Any, bool] | None, where: str) -> bool:
    """`mapping` is the source's, or None where the user can give none."""
    known = BOOLEANS | {spelling(name): meaning for name, meaning in (mapping or {}).items()}
    if spelling(value) not in known:
        hint = "" if mapping is None else "; map others in the source: labels: {Safe: true, Unsafe: false}"
        raise NlclError(f"{where}: the label {value!r:.60} is not true/false, 1/0 or yes/no{hint}")
    return known[spelling(value)]
