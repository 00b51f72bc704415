"""Prompts, which of them count as the same, and their split into training and evaluation."""

import dataclasses
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Self

from nlcl.core.names import CLEAN
from nlcl.core.source import Source
from nlcl.core.storage import fingerprint
from nlcl.core.text import Row, Text, plain_text
from nlcl.data.sources import name_of, read_source, text_field
from nlcl.errors import NlclError

VALIDATION_SHARE, MOST_VALIDATED = 0.1, 100
SET_COLUMN = "prompt_set"
KEY_COLUMN = "_prompt_key"  # in a run's stored prompts, which no longer have their template
# Words, and the symbols that can change a meaning. Quotes and the punctuation of sentences cannot.
TOKEN = re.compile(r"""\w+|[^\w\s.,;:!?'"`‘’‚“”„«»‹›¿¡。、]""")


@dataclass(frozen=True)
class Prompt:
    where: str
    row: Row
    key: str = ""  # rows with the same key count as one independent prompt
    domains: tuple[str, ...] = (CLEAN,)  # as an episode's
    in_mixture: bool = True

    @property
    def prompt_set(self) -> str | None:
        return None if self.row.get(SET_COLUMN) in (None, "") else " ".join(str(self.row[SET_COLUMN]).split())

    @property
    def domain(self) -> str:
        return self.domains[0]

    def counts_for(self, domain: str | None) -> bool:
        return counts_for(domain, self.domains, self.in_mixture)


def counts_for(domain: str | None, domains: Sequence[str], in_mixture: bool) -> bool:
    """Whether an evaluated sample tests that domain, or the mixture. No prompt does so twice."""
    return domain == domains[0] or (in_mixture and (domain is None or domain in domains))


@dataclass(frozen=True)
class PromptSplit:
    training: list[Prompt]
    evaluation: list[Prompt]
    left_out: Mapping[str, int] = dataclasses.field(default_factory=dict)  # rows of `eval_prompts`, by reason
    validation: list[Prompt] = dataclasses.field(default_factory=list)

    def with_validation(self) -> Self:
        """Takes them from each set's training prompts, so that looking at them spoils no certificate."""
        sets = defaultdict(set)
        for prompt in self.training:
            sets[prompt.prompt_set].add(prompt.key)
        held_out = {
            key
            for keys in sets.values()
            for key in sorted(keys)[: min(MOST_VALIDATED, int(VALIDATION_SHARE * len(keys)))]
        }
        if not held_out:
            raise NlclError("eval_every: holds out a tenth of the training prompts, so it needs at least ten")
        training, validation = ([p for p in self.training if (p.key in held_out) == x] for x in (False, True))
        return dataclasses.replace(self, training=training, validation=validation)


def prompt_key(prompt: Text) -> str:
    """The same for prompts that differ only in case, spacing, punctuation, Unicode or system message."""
    text = unicodedata.normalize("NFKC", _asked(prompt)).casefold()
    if not text.isascii():
        text = "".join(_PLAIN.get(unicodedata.category(character), character) for character in text)
    tokens = TOKEN.findall(text)
    words = [index for index, token in enumerate(tokens) if token[0].isalnum()]
    return fingerprint(tokens[: words[-1] + 1] if words else _asked(prompt).split())


_PLAIN = {"Cf": "", "Pd": "-"}  # invisible characters, and dashes


def literal_key(prompt: Text) -> str:
    """Ignores only case and spacing. It orders the split, and is the key that format 1 stored."""
    return fingerprint(_asked(prompt).casefold().split())


def prompt_keys(prompt: Text, templates: Iterable[str | None] = ()) -> set[str]:
    """Every key under which it may have been seen, those of the texts put into a template among them."""
    cells = (cell for template in templates for cell in _cells(prompt, template))
    return {key(text) for text in (prompt, *cells) for key in (prompt_key, literal_key)}


def split_prompts(
    sources: Sequence[Source],
    eval_sources: Sequence[Source] = (),
    *,
    share: float = 0.2,
    limit: int = 1000,
    seen: Collection[str] = (),
    own_pools: Collection[str] = (),
    trained: Collection[str] | None = None,
) -> PromptSplit:
    """Holds out `eval_sources`, or else that `share` of the independent prompts, each with all of its rows.

    No prompt with a key in `seen` is evaluated. Each set in `own_pools` gets its own share and limit.
    `trained` has the literal keys of the training prompts, where an earlier split has settled them.
    """
    prompts = list(_read(sources))
    candidates = list(_read(eval_sources)) if eval_sources else prompts
    templates = {source.template for source in (*sources, *eval_sources)}
    if trained is not None:
        trained = set(trained)
        prompts = [p for p in prompts if literal_key(p.row["prompt"]) in trained]
        seen = {*seen, *(p.key for p in prompts)}
    rows_of = defaultdict(list)
    for prompt in candidates:
        rows_of[prompt.key].append(prompt)
    # Ordered by a hash and not by the seed, so that runs with different seeds compare on the same prompts.
    ordered = sorted(rows_of, key=lambda key: literal_key(rows_of[key][0].row["prompt"]))
    pools = defaultdict(list)
    for key in ordered:
        for name in {p.prompt_set if p.prompt_set in own_pools else None for p in rows_of[key]}:
            pools[name].append(key)

    def is_unseen(key: str) -> bool:
        return key not in seen and not any(
            k in seen for p in rows_of[key] for k in prompt_keys(p.row["prompt"], templates)
        )

    held_out: set[str] = set()
    for keys in pools.values():
        size = len(keys) if eval_sources else max(bool(share), round(share * len(keys)))
        held_out.update(islice(filter(is_unseen, keys), min(size, limit)))
    if not held_out and (eval_sources or share):
        where = name_of(*(eval_sources or sources))
        raise NlclError(
            f"{where}: every prompt was seen in fitting or training, so none is left to evaluate on"
        )
    left_out = Counter[str]()
    for key in rows_of.keys() - held_out if eval_sources else ():
        left_out["beyond eval_limit" if is_unseen(key) else "seen in fitting or training"] += len(
            rows_of[key]
        )
    excluded = {
        k
        for p in candidates
        if eval_sources or p.key in held_out
        for k in (p.key, prompt_key(p.row["prompt"]))
    }
    return PromptSplit(
        [p for p in prompts if p.key not in excluded and prompt_key(p.row["prompt"]) not in excluded],
        [prompt for key in ordered if key in held_out for prompt in rows_of[key]],
        dict(sorted(left_out.items())),
    )


def _read(sources: Sequence[Source]) -> Iterator[Prompt]:
    for source in sources:
        for where, row in read_source(source):
            prompt = text_field(row, "prompt", where)
            if not plain_text(prompt).strip():
                raise NlclError(f"{where}: the prompt is empty")
            cells = _cells(prompt, source.template)
            key = row.pop(KEY_COLUMN, None) or prompt_key(cells[0] if len(cells) == 1 else prompt)
            yield Prompt(where, row | {SET_COLUMN: source.name} if source.name else row, key)


def _asked(prompt: Text) -> str:
    if isinstance(prompt, str):
        return prompt
    return plain_text([message for message in prompt if message["role"] != "system"] or prompt)


def _cells(prompt: Text, template: str | None) -> tuple[str, ...]:
    """The texts that the template was filled with, if it made this prompt."""
    fixed = re.split(r"\{[A-Za-z_][\w.]*\}", template or "")
    match = template and re.fullmatch("(.*?)".join(map(re.escape, fixed)), _asked(prompt), re.DOTALL)
    return match.groups() if match else ()
