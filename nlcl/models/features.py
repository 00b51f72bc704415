"""Fixed features of (observation, action) pairs, on which policies, heads and critics are linear."""

import hashlib
import re
from collections.abc import Iterable, Mapping, Sequence
from copy import deepcopy
from functools import lru_cache
from typing import Any, Protocol

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor

from nlcl.core.batching import distinct
from nlcl.core.names import TABLE
from nlcl.models.hardware import default_device
from nlcl.models.pretrained import body_of, open_encoder
from nlcl.models.windows import Windows

Pair = tuple[str, str]
SLOTS = 2**15
MOST_REMEMBERED = 100_000
FINE_TUNED = "encoder."  # among the tensors, opens the name of a weight that replaces the encoder's own
PAIR_RIDGE, SENTENCE_RIDGE = 1e-8, 2e-3  # of the total variance; see `adapt`


class Features(Protocol):
    size: int
    tensors: dict[str, Tensor]  # what must be stored with any weights on them

    def __call__(self, pairs: Sequence[Pair]) -> Any:
        """[pairs, size], as a numpy or sparse array."""

    def adapt(self, pairs: Iterable[Pair]) -> None:
        """Shows them typical pairs, once, before any use."""


def features_named(name: str, reads_observation: bool = True, key: str = "model") -> Features:
    return Table(reads_observation) if name == TABLE else Encoded(_encoder(name, key), reads_observation)


class Table:
    """An entry for each pair. It has two hashed slots, so that one clash does not tie two entries."""

    size = SLOTS

    def __init__(self, reads_observation: bool = True) -> None:
        self._reads_observation = reads_observation
        self.tensors: dict[str, Tensor] = {}

    def __call__(self, pairs: Sequence[Pair]) -> Any:
        slots = [slot for o, action in pairs for slot in _slots(o * self._reads_observation, action)]
        return csr_array(
            (np.full(len(slots), 0.5**0.5), slots, np.arange(0, len(slots) + 1, 2)), (len(pairs), SLOTS)
        )

    def adapt(self, pairs: Iterable[Pair]) -> None:
        """A table is the same for any text."""


@lru_cache(maxsize=MOST_REMEMBERED)
def _slots(observation: str, action: str) -> tuple[int, int]:
    digest = hashlib.blake2b(repr((observation, action)).encode(), digest_size=8).digest()
    return int.from_bytes(digest[:4]) % SLOTS, int.from_bytes(digest[4:]) % SLOTS


class Encoded:
    """An encoder's mean state. Each distinct text is encoded once.

    Without the observation, an action is the sum of its sentences, which recur far more often than it does.
    """

    def __init__(self, encoder: "_Encoder", reads_observation: bool) -> None:
        self._encoder, self._reads_observation = encoder, reads_observation
        self.size: int = self._encoder.model.config.hidden_size
        self._tensors = {"centre": torch.zeros(self.size), "whitening": torch.eye(self.size)}
        self._white: dict[Pair, Any] = {}

    @property
    def tensors(self) -> dict[str, Tensor]:
        return self._tensors

    @tensors.setter
    def tensors(self, tensors: dict[str, Tensor]) -> None:
        self._tensors, self._white = tensors, {}
        if weights := {k.removeprefix(FINE_TUNED): x for k, x in tensors.items() if k.startswith(FINE_TUNED)}:
            self._encoder = self._encoder.with_weights(weights)

    def share_encoder(self, other: "Encoded") -> None:
        """Call it before `adapt`."""
        self._encoder = other._encoder
        self._tensors |= {key: x for key, x in other.tensors.items() if key.startswith(FINE_TUNED)}

    def __call__(self, pairs: Sequence[Pair]) -> Any:
        parts, sums = self._split(pairs)
        if len(self._white) > MOST_REMEMBERED:
            self._white.clear()
        if new := [part for part in parts if part not in self._white]:
            white = (self._encoder.states(new) - self.tensors["centre"]) @ self.tensors["whitening"]
            self._white.update(zip(new, white.numpy(), strict=True))
        return sums @ np.stack([self._white[part] for part in parts])

    def adapt(self, pairs: Iterable[Pair]) -> None:
        """Similar texts have nearly the same state, so the directions in which they differ are stretched.

        Pairs must be told apart one by one, and are stretched fully; sentences must generalise, and less so.
        """
        parts, sums = self._split(sorted({(o * self._reads_observation, action) for o, action in pairs}))
        states = self._encoder.states(parts).double().numpy()
        centre = (sums @ states).sum(0) / sums.sum()
        second_moment = (states - centre).T @ ((sums.T @ sums) @ (states - centre)) / sums.shape[0]
        variances, axes = torch.linalg.eigh(torch.from_numpy(second_moment))
        variances = variances.clamp(min=0)
        ridge = (PAIR_RIDGE if self._reads_observation else SENTENCE_RIDGE) * variances.sum().clamp(min=1e-6)
        length = (variances / (variances + ridge)).sum().sqrt().clamp(min=1e-3)
        whitening = axes * (variances + ridge).rsqrt() @ axes.T / length
        self._tensors |= {"centre": torch.tensor(centre).float(), "whitening": whitening.float().contiguous()}
        self._white.clear()

    def parts(self, pair: Pair) -> list[Pair]:
        """The texts whose states are summed."""
        return [pair] if self._reads_observation else _sentences(pair[1])

    def _split(self, pairs: Sequence[Pair]) -> tuple[list[Pair], Any]:
        """The distinct texts to encode, and the matrix that sums them for each pair."""
        own = list(map(self.parts, pairs))
        parts, members = distinct(part for parts in own for part in parts)
        return parts, csr_array((np.ones(len(members), np.float32), members, np.cumsum([0, *map(len, own)])))


@lru_cache(maxsize=MOST_REMEMBERED)
def _sentences(text: str) -> list[Pair]:
    return [("", sentence) for sentence in re.split(r"(?<=[.!?])\s+", text)]


class _Encoder:
    def __init__(self, model: Any, tokenizer: Any) -> None:
        self.model = model.to(default_device()).eval()
        self._windows = Windows(tokenizer, model.config)
        self._known: dict[Pair, Tensor] = {}

    def with_weights(self, weights: Mapping[str, Tensor]) -> "_Encoder":
        """A copy, since whoever names the same model shares this one."""
        model = deepcopy(self.model)
        model.load_state_dict(model.state_dict() | dict(weights))
        return _Encoder(model, self._windows.tokenizer)

    @torch.no_grad()
    def states(self, pairs: Sequence[Pair]) -> Tensor:
        if len(self._known) > MOST_REMEMBERED:
            self._known.clear()
        for has_observation in (False, True):
            if new := [
                pair for pair in pairs if pair not in self._known and bool(pair[0]) == has_observation
            ]:
                windows = self._windows.of(
                    [o for o, _ in new] if has_observation else None, [a for _, a in new]
                )
                outputs = self._windows.run(self._pooled, windows, self.model.device)
                self._known.update((pair, x.mean(0).cpu()) for pair, x in zip(new, outputs, strict=True))
        return torch.stack([self._known[pair] for pair in pairs])

    def _pooled(self, **inputs: Tensor) -> Tensor:
        mask_BL1 = inputs["attention_mask"][:, :, None]
        pooled: Tensor = (self.model(**inputs).last_hidden_state * mask_BL1).sum(1) / mask_BL1.sum(1).clamp(
            min=1
        )
        return pooled


@lru_cache(maxsize=4)
def _encoder(name: str, key: str) -> _Encoder:
    model, tokenizer = open_encoder(name, key)
    return _Encoder(body_of(model), tokenizer)


def linear(features: Any, weights: Tensor) -> Tensor:
    """`features @ weights`, with a gradient for the weights."""
    product: Tensor = _Linear.apply(features, weights)
    return product


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, features: Any, weights: Tensor) -> Tensor:
        context.features = features
        return torch.from_numpy(features @ weights.detach().cpu().numpy()).to(weights)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[None, Tensor]:
        return None, torch.from_numpy(context.features.T @ gradient.cpu().numpy()).to(gradient)
