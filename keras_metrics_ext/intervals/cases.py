"""How many cases a value rests on, where it is made of several parts.

Each is the count of a plain mean with the same variance. How it changes when a bucket is left out
then tells how evenly the value rests on the units, and so gives the degrees of freedom.
"""

import numpy as np


def of_two_sides(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the effective cases of a value that compares positives with negatives."""
    total = np.asarray(first + second, "float64")
    return np.divide(first * second, total, np.zeros_like(total), where=total > 0)


def in_a_mean(cases: np.ndarray) -> np.ndarray:
    """Return the effective cases of a plain mean, along the last axis, of values that have cases.

    The first axis starts with all the data, and goes on with parts of it.
    """
    has_cases = cases[:1] > 0
    inverses = np.divide(1.0, cases[:1], np.zeros_like(cases[:1], "float64"), where=has_cases)
    total = inverses.sum(axis=-1, keepdims=True)
    remaining = np.sum(cases * inverses, axis=-1, keepdims=True)
    return has_cases.sum(axis=-1, keepdims=True) * remaining / np.where(total > 0, total, 1.0)
