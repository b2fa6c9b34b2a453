"""DeLong's test of two correlated areas under ROC curves, and two models to try it on."""

import numpy as np
from scipy import special, stats


def two_models(rng, count, lead=0.0):
    """Labels, and two models that share some noise. The second is better by `lead`."""
    y_true, shared = rng.random(count) < 0.3, rng.normal(size=count)
    return y_true, *(
        special.expit(gain * y_true + 0.7 * (shared + rng.normal(size=count)))
        for gain in (1, 1 + lead)
    )


def delong_error(y_true, *models):
    """One model's area, or the second's less the first's, and its standard error."""
    sides = []
    for side in (y_true, ~y_true):
        outranked = [
            (stats.rankdata(x)[side] - stats.rankdata(x[side])) / (~side).sum() for x in models
        ]
        sides.append(outranked[-1] - sum(outranked[:-1]))
    return sides[0].mean(), np.sqrt(sum(x.var(ddof=1) / len(x) for x in sides))


def delong(y_true, a, b):
    """The width of the difference's 95% interval, and its p-value."""
    difference, error = delong_error(y_true, a, b)
    return 2 * special.ndtri(0.975) * error, 2 * special.ndtr(-abs(difference) / error)
