"""What single values and differences both ask of their units."""

import math

import numpy as np

# With fewer units than this, or fewer in which two models differ, the data cannot show what an
# unusual unit would do to the value.
FEW = 10
# Changes below this share of a value are float32's rounding.
_ROUNDING = 1e-7


def variance_of(influence: np.ndarray, draws: np.ndarray | None, size: float) -> float:
    """Return the jackknife's variance, or that of the `draws` if there are any."""
    variance = float(influence @ influence if draws is None else np.nanvar(draws, ddof=1))
    return variance if variance > (_ROUNDING * size) ** 2 else 0.0


def skew_of(influence: np.ndarray) -> float:
    """Return the skewness of the estimate whose error is the sum of these influences."""
    squares = influence * influence
    total = float(squares.sum())
    return float((squares / total) @ influence) / math.sqrt(total) if total else 0.0


def unseen_share(tail: float, units: float) -> float:
    """Bound the share of a kind of unit that none of `units` is of, by Clopper and Pearson."""
    return 1 - tail ** (1 / max(units, 1.0))


def counted(count: float, noun: str) -> str:
    plural = "queries" if noun == "query" else f"{noun}s"
    return f"{count:.0f} {noun if round(count) == 1 else plural}"
