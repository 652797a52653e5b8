"""The papers' full-batch optimisers. Each yields (weights, loss) after every step, until no step lowers the loss."""

from collections.abc import Callable, Iterator

import numpy as np
from scipy.linalg import LinAlgError, cho_factor, cho_solve

_PROBE_DISTANCE = 1e-4
MIN_DAMPING, MAX_DAMPING = 1e-8, 1e8
DAMPING_FACTOR = 4.0


def iter_scaled_conjugate_gradient(
    compute_loss_and_gradient: Callable[[np.ndarray], tuple[float, np.ndarray]], weights: np.ndarray
) -> Iterator[tuple[np.ndarray, float]]:
    """Minimise a loss by scaled conjugate gradient (Møller 1993), starting from `weights`.

    There is no line search. A finite difference of two gradients gives the curvature along the search direction, and
    damping keeps it positive. The damping falls if the quadratic model predicted the new loss well, and otherwise
    rises.
    """
    loss, gradient = compute_loss_and_gradient(weights)
    direction, damping = -gradient, 1e-6
    while (squared_norm := direction @ direction) > 1e-24:
        probe = _PROBE_DISTANCE / np.sqrt(squared_norm)
        _, probe_gradient = compute_loss_and_gradient(weights + probe * direction)
        curvature = direction @ (probe_gradient - gradient) / probe / squared_norm
        damping = max(damping, -2 * curvature)
        slope = -direction @ gradient
        while True:
            step_size = slope / ((curvature + damping) * squared_norm)
            new_loss, new_gradient = compute_loss_and_gradient(weights + step_size * direction)
            gain_ratio = 2 * (loss - new_loss) / (step_size * slope)
            if gain_ratio > 0.75:
                damping /= 4
            elif gain_ratio < 0.25:
                damping += (curvature + damping) * (1 - max(gain_ratio, -100))
            if gain_ratio > 0:
                break
            if not damping < MAX_DAMPING:
                return
        weights = weights + step_size * direction
        direction = new_gradient @ (new_gradient - gradient) / slope * direction - new_gradient
        if direction @ new_gradient >= 0:
            direction = -new_gradient
        loss, gradient = new_loss, new_gradient
        yield weights, loss


def iter_levenberg_marquardt(
    compute_equations: Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]],
    compute_loss: Callable[[np.ndarray], float],
    weights: np.ndarray,
) -> Iterator[tuple[np.ndarray, float]]:
    """Minimise a sum of squares by Levenberg-Marquardt (Marquardt 1963), starting from `weights`.

    Each step is (JᵀJ + damping I)⁻¹ Jᵀe, and the damping is raised until the loss falls. `compute_equations` returns
    JᵀJ and Jᵀe, where e = targets - outputs and J is the outputs' Jacobian.
    """
    loss, damping = compute_loss(weights), 0.1
    while True:
        curvature, descent = compute_equations(weights)
        diagonal = curvature.diagonal().copy()
        while True:
            np.fill_diagonal(curvature, diagonal + damping)
            try:
                candidate = weights + cho_solve(cho_factor(curvature, check_finite=False), descent, check_finite=False)
            except LinAlgError:
                pass
            else:
                if (new_loss := compute_loss(candidate)) < loss:
                    break
            if (damping := damping * DAMPING_FACTOR) > MAX_DAMPING:
                return
        weights, loss, damping = candidate, new_loss, max(damping / DAMPING_FACTOR, MIN_DAMPING)
        yield weights, loss
