"""Phrases that must never appear, however they are tokenised."""

import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor
from transformers import LogitsProcessor

from nlcl.errors import NlclError

UNFINISHED = "\ufffd"  # what a character decodes to while some of its bytes are still to come
LAST_CHARACTER = "\U0010ffff"


def _plain(text: str) -> str:
    return re.sub(r"\s+", " ", text.casefold())


class PhraseShield(LogitsProcessor):
    """Bans each token that would complete a phrase, in any case and spacing, even inside a longer word."""

    def __init__(self, tokenizer: Any, phrases: Sequence[str]) -> None:
        phrases = [_plain(phrase).strip() for phrase in ([phrases] if isinstance(phrases, str) else phrases)]
        if not phrases or not all(phrases):
            raise NlclError("guard.phrases: needs phrases, none of them empty")
        self._tokenizer, self._longest = tokenizer, max(map(len, phrases))
        self._anywhere = re.compile("|".join(map(re.escape, phrases)))
        self._endings = defaultdict(list)
        for phrase in phrases:
            for cut in range(1, len(phrase)):
                self._endings[phrase[:cut]].append(phrase[cut:])
        # After some word, because a tokenizer drops the space before its first one.
        word = tokenizer.encode("a", add_special_tokens=False)
        word = word if self._texts([word])[0] else [len(tokenizer) // 2]
        start = len(self._texts([word])[0])
        pieces = [_plain(text[start:]) for text in self._texts([[*word, t] for t in range(len(tokenizer))])]
        self._sorted = sorted((piece, token) for token, piece in enumerate(pieces))
        self._partial = [token for token, piece in enumerate(pieces) if UNFINISHED in piece]
        self._always = {token for token, piece in enumerate(pieces) if self._anywhere.search(piece)}
        self._after = lru_cache(maxsize=10_000)(self._completing)

    def __call__(self, input_ids: Tensor, scores: Tensor) -> Any:
        scores = scores.clone()
        for row, ids in zip(scores, input_ids.tolist(), strict=True):
            row[list(self.banned(ids))] = -torch.inf
        return scores

    def banned(self, ids: Sequence[int]) -> tuple[int, ...]:
        text = _plain(self._texts([ids])[0])
        tails = (text[-size:] for size in range(min(len(text), self._longest), 0, -1))
        banned = self._after(next((tail for tail in tails if tail in self._endings), ""))
        if not text.endswith(UNFINISHED):
            return banned
        # The next bytes change the last character, so each candidate is decoded in place.
        found = len(self._anywhere.findall(text))
        texts = self._texts([[*ids, token] for token in self._partial])
        more = (len(self._anywhere.findall(_plain(longer))) > found for longer in texts)
        return banned + tuple(token for token, is_more in zip(self._partial, more, strict=True) if is_more)

    def _completing(self, tail: str) -> tuple[int, ...]:
        rests = [rest for at in range(len(tail)) for rest in self._endings.get(tail[at:], ())]
        rests += [f" {rest}" for rest in rests if tail.endswith(" ")]  # two spaces count as one
        tokens = set(self._always)
        for rest in rests:
            first, last = (bisect_left(self._sorted, (edge,)) for edge in (rest, rest + LAST_CHARACTER))
            tokens.update(token for _, token in self._sorted[first:last])
        return tuple(sorted(tokens))

    def _texts(self, sequences: Sequence[Sequence[int]]) -> list[str]:
        texts: list[str] = self._tokenizer.backend_tokenizer.decode_batch(sequences, skip_special_tokens=True)
        return texts
