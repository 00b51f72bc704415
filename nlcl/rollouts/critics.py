"""Linear critics of what is still to come from each state. Axes: M turns, E episodes, K signals."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from scipy.signal import lfilter
from scipy.sparse import diags_array
from scipy.sparse.linalg import lsqr

from nlcl.batching import distinct
from nlcl.episodes import Episode
from nlcl.features import Features, linear
from nlcl.text import plain_text

MEMORY = 20.0  # the old values weigh as much as this many visits
QUANTILE_STEPS = 400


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


class Critics:
    """One for the reward and one for each cost."""

    def __init__(self, features: Features, discounts: Sequence[float], gae_lambda: float) -> None:
        self.features, self.discounts, self.gae_lambda = features, discounts, gae_lambda
        self.weight, self.bias = np.zeros((features.size, len(discounts))), np.zeros(len(discounts))

    def advantages(self, episodes: Sequence[Episode], earned_MK: np.ndarray) -> np.ndarray:
        """Generalised advantage estimates from the critics as they were; then they learn from the batch."""
        visits, columns = Visits(episodes, self.features), []
        values_MK = (visits.features @ self.weight)[visits.state_M] + self.bias
        errors_MK = earned_MK + np.array(self.discounts) * visits.following(values_MK) - values_MK
        for k, discount in enumerate(self.discounts):
            columns.append(visits.to_go(errors_MK[:, [k]], discount * self.gae_lambda)[:, 0])
            self.bias[k] += columns[k].mean()
            self.weight[:, k] += visits.regression(columns[k] - columns[k].mean(), MEMORY)
        return np.stack(columns, 1)


def tail_by_state(
    episodes: Sequence[Episode], costs_M: np.ndarray, features: Features, alpha: float
) -> list[dict[str, Any]]:
    """A quantile critic of the cost still to come, and from it each state's CVaR, worst first.

    The mean of the tail's quantiles would need many of them to see a rare cost. Rockafellar and
    Uryasev's form needs one, and the expected excess over it.
    """
    visits = Visits(episodes, features)
    returns_M = visits.to_go(costs_M[:, None], 1.0)[:, 0]
    quantile_S = _quantiles(visits, returns_M, alpha)
    tail_M = quantile_S[visits.state_M] + np.maximum(returns_M - quantile_S[visits.state_M], 0) / (1 - alpha)
    cvar_S = visits.features @ visits.regression(tail_M - tail_M.mean(), 1e-3) + tail_M.mean()
    rows = zip(visits.observations, np.bincount(visits.state_M), quantile_S, cvar_S, strict=True)
    states = [
        {"observation": o, "visits": int(n), "quantile": float(q), "cvar": float(c)} for o, n, q, c in rows
    ]
    return sorted(states, key=lambda state: -state["cvar"])


def _quantiles(visits: Visits, returns_M: np.ndarray, alpha: float) -> np.ndarray:
    """By the pinball loss, in which every state weighs the same."""
    cases, counts = np.unique(np.stack([visits.state_M, returns_M.round(9)]), axis=1, return_counts=True)
    state, value = torch.from_numpy(cases[0]).long(), torch.from_numpy(cases[1]).float()
    share = torch.from_numpy(counts / np.bincount(visits.state_M)[state]).float()
    weight, bias = (
        torch.zeros(visits.features.shape[1], requires_grad=True),
        torch.zeros(1, requires_grad=True),
    )
    rate = 0.05 * float(np.abs(returns_M).max()) / float(abs(visits.features).sum(1).max())
    optimizer = torch.optim.Adam([weight, bias], rate, betas=(0.8, 0.9))
    for step in range(QUANTILE_STEPS):
        optimizer.param_groups[0]["lr"] = rate * 1e-3 ** (step / QUANTILE_STEPS)
        error = value - (linear(visits.features, weight) + bias)[state]
        (share @ torch.maximum(alpha * error, (alpha - 1) * error)).backward()
        optimizer.step()
        optimizer.zero_grad()
    return (linear(visits.features, weight) + bias).detach().double().numpy()
