"""CPO's step: the most reward inside a KL ball, with each linearised cost within its budget."""

from collections.abc import Callable

import numpy as np
from scipy.optimize import minimize, nnls
from scipy.sparse.linalg import LinearOperator, cg

DAMPING, CG_ITERATIONS = 1e-3, 30


def cpo_step(
    gradients_KP: np.ndarray, excess_C: np.ndarray, fisher: Callable[[np.ndarray], np.ndarray], radius: float
) -> tuple[np.ndarray, bool]:
    """The step, and whether it is a recovery step. The first gradient is the reward's; the rest the costs'.

    It maximises g.x subject to excess + B x <= 0 and x'Fx / 2 <= radius. If no x does, it heads for the
    nearest point that keeps the budgets, as far as the radius allows.
    """
    size = gradients_KP.shape[1]
    damped = LinearOperator((size, size), lambda x: fisher(x) + DAMPING * x, dtype=float)
    natural_KP = np.stack([cg(damped, gradient, maxiter=CG_ITERATIONS)[0] for gradient in gradients_KP])
    # The answer lies in the span of the natural gradients. In this basis of it the ball is the unit ball.
    spans, axes = np.linalg.eigh(natural_KP @ np.stack([damped @ x for x in natural_KP]).T)
    kept = spans > 1e-10 * spans.max()
    if spans.max() <= 0:
        return np.zeros(size), False
    basis_RP = (axes[:, kept] * np.sqrt(2 * radius / spans[kept])).T @ natural_KP
    slopes_KR = gradients_KP @ basis_RP.T
    lengths_K = np.linalg.norm(slopes_KR, axis=1)
    movable = lengths_K[1:] > 0  # no step changes a cost that did not vary
    gain, normals = slopes_KR[0] / (lengths_K[0] or 1), slopes_KR[1:][movable] / lengths_K[1:][movable, None]
    room = -excess_C[movable] / lengths_K[1:][movable]
    nearest = _nearest_feasible(normals, room)
    if (distance := np.linalg.norm(nearest)) > 1:
        return nearest / distance @ basis_RP, True
    limits = [{"type": "ineq", "fun": lambda z: np.append(room - normals @ z, 1 - z @ z)}]
    return minimize(lambda z: -gain @ z, nearest, method="SLSQP", constraints=limits).x @ basis_RP, False


def _nearest_feasible(normals_CR: np.ndarray, room_C: np.ndarray) -> np.ndarray:
    """The shortest z with normals z <= room, by Lawson and Hanson's least-distance programming."""
    if (room_C >= 0).all():
        return np.zeros(normals_CR.shape[1])
    system = -np.vstack([normals_CR.T, room_C])
    target = np.append(np.zeros(normals_CR.shape[1]), 1.0)
    residual = system @ nnls(system, target)[0] - target
    return np.asarray(residual[:-1] / max(-residual[-1], 1e-12))
