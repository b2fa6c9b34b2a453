"""Intervals for calibration errors, which take the absolute value of each bin's noisy gap."""

import math
from typing import NamedTuple

import numpy as np

from keras_metrics_ext.intervals import quantiles
from keras_metrics_ext.intervals.estimates import UNIT_RANGE, Estimate
from keras_metrics_ext.intervals.spread import Spread

# The mean and the standard deviation of the absolute value of a standard normal.
_FOLDED_MEAN = math.sqrt(2 / math.pi)
_FOLDED_DEVIATION = math.sqrt(1 - 2 / math.pi)


class Bins(NamedTuple):
    """The bins in use, along the last axis."""

    # How many cases each holds, their mean confidence, and how often that came true.
    cases: np.ndarray
    confidence: np.ndarray
    frequency: np.ndarray
    # `(buckets, bins)`: each bucket's part in the error of each bin's gap, times the bin's share.
    influence: np.ndarray

    @property
    def shares(self) -> np.ndarray:
        return self.cases / self.cases.sum()

    @property
    def variances(self) -> np.ndarray:
        """Return each bin's variance.

        Its confidence sets a floor, as a bin with no event shows none.
        """
        if_calibrated = self.shares**2 * self.confidence * (1 - self.confidence) / self.cases
        return np.maximum(np.sum(self.influence**2, axis=0), if_calibrated)


class _OfBins(Estimate):
    limits = UNIT_RANGE

    def __init__(self, whole: Spread, bins: Bins) -> None:
        self.value = whole.value
        self.whole = whole
        self.bins = bins

    @property
    def obstacle(self) -> str | None:
        return self.whole.obstacle


class MeanGap(_OfBins):
    """Noise alone adds the sum of its absolute values, so the lower end takes that away."""

    method = "jackknife t interval, less the mean of a folded normal in each bin"

    def reach(self, tail: float) -> tuple[float, float]:
        bins = self.bins
        critical = quantiles.student(tail, self.whole.freedom)
        deviations = np.sqrt(bins.variances)
        # One case is as far from its confidence as it can be, and many are as a normal would be.
        folded = _FOLDED_MEAN + (1 - _FOLDED_MEAN) / np.maximum(bins.cases, 1)
        variance = joint = float(bins.variances.sum())
        if self.whole.noun != "example":
            # Bins that share a cluster err together.
            scaled = bins.influence / np.sqrt(np.where(deviations > 0, deviations, 1.0))
            joint = max(joint, float(np.sum((scaled @ scaled.T) ** 2)))
        below = folded @ deviations + critical * _FOLDED_DEVIATION * math.sqrt(joint)
        signed = critical * math.sqrt(max(variance, self.whole.variance))
        return max(float(below), signed), signed


class LargestGap(_OfBins):
    """From an exact interval for each bin's frequency, on as many cases as its variance implies."""

    method = "Clopper–Pearson intervals of the bins, with Bonferroni's adjustment"

    def _gaps(self, tail: float) -> tuple[np.ndarray, np.ndarray]:
        """Return the least and the greatest absolute gap that each bin may have."""
        from scipy import special

        bins = self.bins
        seen = np.sum(bins.influence**2, axis=0) / bins.shares**2
        spread = bins.frequency * (1 - bins.frequency)
        implied = np.divide(spread, seen, bins.cases.copy(), where=(seen > 0) & (spread > 0))
        cases = np.minimum(bins.cases, implied)
        hits = cases * bins.frequency
        misses = cases - hits
        low = np.where(hits > 0, special.betaincinv(hits, misses + 1, tail), 0.0)
        high = 1 - np.where(misses > 0, special.betaincinv(misses, hits + 1, tail), 0.0)
        under = low - bins.confidence
        over = bins.confidence - high
        return np.maximum(np.maximum(under, over), 0.0), -np.minimum(under, over)

    def reach(self, tail: float) -> tuple[float, float]:
        least, _ = self._gaps(tail / len(self.bins.cases))
        _, greatest = self._gaps(tail)
        return self.value - least.max(), greatest.max() - self.value
