"""Counting the pairs of kept rows that are in order, in O(n log n) on the host."""

import numpy as np


def ties(values: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each value's index among the distinct values, and the total weight of each of
    those.
    """
    places = np.unique(values, return_inverse=True)[1]
    return places, np.bincount(places, weights)


def inversions(places: np.ndarray, first: np.ndarray, second: np.ndarray) -> float:
    """Return the weight of the pairs that are in falling order, by one linear pass for each bit.

    A pair weighs its earlier row's `first` times its later row's `second`.
    """
    total = 0.0
    places = places.astype("int32")
    for bit in reversed(range(int(places.max()).bit_length())):
        # Runs share their higher bits and keep their order, so a 1 before a 0 is an inversion.
        is_one = places & (1 << bit) != 0
        runs = places >> (bit + 1)
        before = np.append(0.0, np.cumsum(first * is_one)[:-1])
        zeros = second * ~is_one
        starts = np.append(0, np.flatnonzero(runs[1:] != runs[:-1]) + 1)
        total += (zeros * before).sum() - (np.add.reduceat(zeros, starts) * before[starts]).sum()
        order = np.argsort(is_one, kind="stable")
        places = places[order]
        first = first[order]
        second = second[order]
    return total
