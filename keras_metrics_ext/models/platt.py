"""Platt scaling: the slope and the offsets on the logits that give the least log loss."""

from typing import Any

import numpy as np

# No float32 probability tells a larger offset or logit from this one.
_FARTHEST = 100.0


def fitted(
    logits: np.ndarray, targets: np.ndarray, weights: np.ndarray, is_softmax: bool
) -> tuple[float, np.ndarray]:
    """Fit an unpenalized logistic regression with one slope, and an offset for each column.

    Args:
        logits: As `(rows, columns)`.
        targets: The labels as probabilities, in that shape.
        weights: In that shape too. With a softmax, a row's weights are all equal.
        is_softmax: Whether the columns are classes that exclude each other.

    References:
        Platt (1999), Probabilistic outputs for support vector machines.
    """
    from scipy import optimize, special

    is_counted = weights > 0
    logits, targets = (np.where(is_counted, x, 0.0) for x in (logits, targets))
    logits = np.nan_to_num(logits, posinf=_FARTHEST, neginf=-_FARTHEST)
    weights = weights / weights.sum()

    def loss_and_gradient(numbers: np.ndarray) -> tuple[float, np.ndarray]:
        scaled = numbers[0] * logits + numbers[1:]
        if is_softmax:
            losses: Any = -targets * special.log_softmax(scaled, axis=1)
            errors = weights * (special.softmax(scaled, axis=1) - targets)
        else:
            losses = np.logaddexp(0.0, scaled) - targets * scaled
            errors = weights * (special.expit(scaled) - targets)
        return np.sum(weights * losses), np.append(np.sum(errors * logits), errors.sum(axis=0))

    start = np.append(1.0, np.zeros(logits.shape[1]))
    bounds = [(-_FARTHEST, _FARTHEST)] * len(start)
    options = {"ftol": 0.0, "gtol": 1e-11, "maxiter": 1000}
    best = optimize.minimize(loss_and_gradient, start, jac=True, bounds=bounds, options=options).x
    return float(best[0]), best[1:]
