"""The edges of the bins for scores."""

import functools

import numpy as np

from keras_metrics_ext.core.arguments import integer

# Bins are even in z / (|z| + KNEE) of the logit z: finest near a probability of 0.5, where an
# untrained model's scores crowd, and still apart in the far tails of rare events.
KNEE = 3.0
# This limit is for running values.
_MOST_BINS = 256
_FEWEST_BINS = 16
_BINS_IN_ALL = 2**14
# For a custom loop, where the bins give the final value if the scores do not fit its buffer.
_MOST_FINE_BINS = 2**13
_FINE_BINS_IN_ALL = 2**20
NUM_BINS = integer(2, 2**22)
# Every number that `default_bins` may return.
DEFAULT_SIZES = [
    2**power for power in range(_FEWEST_BINS.bit_length() - 1, _MOST_FINE_BINS.bit_length())
]


def default_bins(histograms: int, are_fine: bool) -> int:
    share = max((_FINE_BINS_IN_ALL if are_fine else _BINS_IN_ALL) // histograms, _FEWEST_BINS)
    return min(_MOST_FINE_BINS if are_fine else _MOST_BINS, 1 << (share.bit_length() - 1))


def lower_edges(bins: int) -> np.ndarray:
    """Return the logit at which each bin starts."""
    squashed = np.linspace(-1, 1, bins + 1)[:-1]
    with np.errstate(divide="ignore"):
        return KNEE * squashed / (1 - np.abs(squashed))


def as_probabilities(logits: np.ndarray) -> np.ndarray:
    with np.errstate(over="ignore"):
        return 1 / (1 + np.exp(-logits))


@functools.cache
def thresholds(bins: int) -> np.ndarray:
    """Return about `bins` distinct float32 probabilities, from the highest down."""
    edges = np.append(as_probabilities(lower_edges(bins)), [0.5, 1.0]).astype("float32")
    # Devices differ in whether they flush subnormal numbers to zero.
    return np.unique(np.where(edges < np.finfo("float32").tiny, 0, edges))[::-1]
