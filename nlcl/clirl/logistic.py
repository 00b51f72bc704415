"""Logistic regression that starts from, and is drawn towards, what is already known."""

from typing import Any

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

ITERATIONS = 60


def logistic_correction(
    features_BF: Any, labels_B: np.ndarray, weights_B: np.ndarray, logits_B: np.ndarray, ridge: float
) -> tuple[np.ndarray, float]:
    """The coefficients and intercept that are best added to `logits_B`. Features may be sparse."""

    def loss(line: np.ndarray) -> tuple[float, np.ndarray]:
        z = logits_B + features_BF @ line[:-1] + line[-1]
        residual = weights_B * (expit(z) - labels_B)
        value = weights_B @ (np.logaddexp(0, z) - labels_B * z) + ridge / 2 * (line @ line)
        return value, np.append(features_BF.T @ residual, residual.sum()) + ridge * line

    start, options = np.zeros(features_BF.shape[1] + 1), {"maxiter": ITERATIONS, "maxcor": 5}
    line = minimize(loss, start, jac=True, method="L-BFGS-B", options=options).x
    return line[:-1], float(line[-1])
