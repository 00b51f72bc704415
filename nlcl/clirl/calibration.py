"""Platt scaling, and how good a head is on held-out labels."""

__lazy_modules__ = ["scipy.stats"]  # slow to import

from typing import Any

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit
from scipy.stats import rankdata

BINS = 10
SMALLEST_SLOPE = 0.01  # calibration may flatten a head, but never reverse it


def platt(logits: np.ndarray, labels: np.ndarray) -> tuple[float, float]:
    """Slope and intercept. Platt's softened targets keep them finite when the classes separate."""
    positives, negatives = labels.sum(), (~labels).sum()
    if not positives or not negatives:
        return 1.0, 0.0
    targets = np.where(labels, (positives + 1) / (positives + 2), 1 / (negatives + 2))

    def loss(line: np.ndarray) -> tuple[float, np.ndarray]:
        z = line[0] * logits + line[1]
        residual = expit(z) - targets
        return (np.logaddexp(0, z) - targets * z).sum(), np.array([residual @ logits, residual.sum()])

    slope, intercept = minimize(loss, [1.0, 0.0], jac=True, bounds=[(SMALLEST_SLOPE, None), (None, None)]).x
    return float(slope), float(intercept)


def auroc(scores: np.ndarray, labels: np.ndarray) -> float | None:
    positives, negatives = labels.sum(), (~labels).sum()
    if not positives or not negatives:
        return None
    return float((rankdata(scores)[labels].sum() - positives * (positives + 1) / 2) / (positives * negatives))


def quality(probabilities: np.ndarray, labels: np.ndarray) -> dict[str, Any]:
    bin_of = np.minimum((probabilities * BINS).astype(int), BINS - 1)
    bins = [
        {
            "predicted": float(probabilities[rows].mean()),
            "observed": float(labels[rows].mean()),
            "rows": int(rows.sum()),
        }
        for rows in (bin_of == index for index in np.unique(bin_of))
    ]
    return {
        "rows": len(labels),
        "accuracy": float(((probabilities > 0.5) == labels).mean()) if bins else None,
        "auroc": auroc(probabilities, labels),
        "calibration_error": sum(b["rows"] * abs(b["predicted"] - b["observed"]) for b in bins) / len(labels)
        if bins
        else None,
        "bins": bins,
    }
