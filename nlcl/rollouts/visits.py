"""Sums and regressions over the states that episodes pass through. Axes: M turns, E episodes, K signals."""

__lazy_modules__ = ["scipy.signal"]  # slow to import

from collections.abc import Sequence

import numpy as np
from scipy.signal import lfilter
from scipy.sparse import diags_array
from scipy.sparse.linalg import lsqr

from nlcl.core.batching import distinct
from nlcl.core.episodes import Episode
from nlcl.core.text import plain_text
from nlcl.models.features import Features


class Visits:
    """A batch's turns, by their distinct observations."""

    def __init__(self, episodes: Sequence[Episode], features: Features) -> None:
        self.observations, index = distinct(plain_text(t.observation) for e in episodes for t in e.turns)
        self.features, self.state_M = features([(o, "") for o in self.observations]), np.array(index)
        lengths = np.array([len(episode.turns) for episode in episodes])
        self._taken_ET = np.arange(lengths.max() + 1) < lengths[:, None]

    def to_go(self, values_MK: np.ndarray, discount: float) -> np.ndarray:
        """Each turn's value with the discounted later ones of its episode."""
        summed: np.ndarray = lfilter([1.0], [1.0, -discount], self._padded(values_MK)[:, ::-1], axis=1)
        return summed[:, ::-1][self._taken_ET]

    def following(self, values_MK: np.ndarray) -> np.ndarray:
        """The next turn's value; nothing follows the last."""
        return np.roll(self._padded(values_MK), -1, 1)[self._taken_ET]

    def regression(self, targets_M: np.ndarray, memory: float) -> np.ndarray:
        """The least-squares weights, drawn towards zero."""
        counts = np.bincount(self.state_M)
        means, root = np.bincount(self.state_M, targets_M) / counts, np.sqrt(counts)
        weights: np.ndarray = lsqr(diags_array(root) @ self.features, root * means, damp=memory**0.5)[0]
        return weights

    def _padded(self, values_MK: np.ndarray) -> np.ndarray:
        padded = np.zeros((*self._taken_ET.shape, values_MK.shape[1]))
        padded[self._taken_ET] = values_MK
        return padded
