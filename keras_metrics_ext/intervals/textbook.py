"""Published methods, exactly as published, for a reviewer who asks for one by name."""

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from typing import cast

import numpy as np

from keras_metrics_ext.backend.types import INF, NAN
from keras_metrics_ext.intervals import quantiles
from keras_metrics_ext.intervals.estimates import SIGNED_UNIT_RANGE, Estimate, Limits


@dataclasses.dataclass
class DeLong(Estimate):
    """A normal interval for a ROC AUC, or for the difference of two on the same rows.

    References:
        DeLong, DeLong and Clarke-Pearson (1988), Comparing the areas under two or more correlated
        receiver operating characteristic curves.
    """

    value: float
    variance: float
    # Each bucket's part in the error, from which two areas' correlation follows.
    influence: np.ndarray
    limits: Limits

    method = "DeLong's method"

    def reach(self, tail: float) -> tuple[float, float]:
        distance = quantiles.normal(tail) * math.sqrt(self.variance)
        return distance, distance

    def minus(self, other: Estimate, differing: float = INF) -> Estimate:
        if not isinstance(other, DeLong):
            return super().minus(other, differing)
        influence = self.influence - other.influence
        variance = float(influence @ influence)
        return DeLong(self.value - other.value, variance, influence, SIGNED_UNIT_RANGE)


@dataclasses.dataclass
class Percentile(Estimate):
    """The quantiles of the values on bootstrap resamples, which need not surround the value.

    References:
        Efron (1979), Bootstrap methods: another look at the jackknife.
    """

    value: float
    draws: np.ndarray

    method = "percentile bootstrap"

    @property
    def obstacle(self) -> str | None:
        valid = np.count_nonzero(np.isfinite(self.draws))
        is_enough = valid >= max(len(self.draws) / 2, 2)
        return None if is_enough else f"only {valid} of {len(self.draws)} resamples have a value"

    def ends(self, tail: float) -> tuple[float, float]:
        if self.obstacle or not math.isfinite(self.value):
            return NAN, NAN
        valid = self.draws[np.isfinite(self.draws)]
        if tail * (len(valid) + 1) < 1:  # There are too few resamples for such a small tail.
            return -INF, INF
        low, high = np.quantile(valid, [tail, 1 - tail]).tolist()
        return low, high

    def reach(self, tail: float) -> tuple[float, float]:
        return self.distances(tail)

    def minus(self, other: Estimate, differing: float = INF) -> Estimate:
        if not isinstance(other, Percentile):
            return super().minus(other, differing)
        return Percentile(self.value - other.value, self.draws - other.draws)


class AcrossFolds(Estimate):
    """The mean over the folds of a cross-validation, which share most of their training data.

    Args:
        values: Each fold's.
        test_share: How many rows a fold tests on, over how many it trains on.
        limits: Those of the metric.
        pooled: Gives the estimate from all folds' rows together. A few folds may agree by chance,
            so one model's interval reaches at least as far as that one's.

    References:
        Nadeau and Bengio (2003), Inference for the generalization error.
    """

    method = "corrected resampled t test (Nadeau and Bengio, 2003)"

    def __init__(
        self,
        values: Sequence[float],
        test_share: float,
        limits: Limits,
        pooled: Callable[[], Estimate] | None = None,
    ) -> None:
        self._pooled = pooled
        self.values = np.array(values, "float64")
        self.value = float(self.values.mean())
        self.test_share = test_share
        self.limits = limits

    @functools.cached_property
    def _floor(self) -> Estimate | None:
        pooled = self._pooled and self._pooled()
        return pooled if pooled and not pooled.obstacle and math.isfinite(pooled.value) else None

    @property
    def obstacle(self) -> str | None:
        if np.ptp(self.values) <= 1e-12 * abs(self.value) and not self._floor:
            return f"all {len(self.values)} folds give the same, which shows no spread"
        return None

    def reach(self, tail: float) -> tuple[float, float]:
        count = len(self.values)
        variance = (1 / count + self.test_share) * self.values.var(ddof=1)
        distance = quantiles.student(tail, count - 1) * math.sqrt(variance)
        below, above = self._floor.distances(tail) if self._floor else (0.0, 0.0)
        return max(distance, below), max(distance, above)

    def minus(self, other: Estimate, differing: float = INF) -> Estimate:
        values = self.values - cast(AcrossFolds, other).values
        return AcrossFolds(values.tolist(), self.test_share, self.limits.of_differences())

    def averaged_with(self, others: Sequence[Estimate]) -> Estimate:
        values = np.mean([cast(AcrossFolds, each).values for each in (self, *others)], axis=0)
        return AcrossFolds(values.tolist(), self.test_share, self.limits, self._pooled)


def holm(p_values: Sequence[float], level: float) -> tuple[list[float], list[int]]:
    """Return the adjusted p-values, and by how much each test's level was divided.

    NaN is tested last.

    References:
        Holm (1979), A simple sequentially rejective multiple test procedure.
    """
    adjusted = [NAN] * len(p_values)
    divisors = [1] * len(p_values)
    highest, divisor = 0.0, len(p_values)
    for rank, place in enumerate(np.argsort(p_values, kind="stable").tolist()):
        if highest < level:  # The first test that fails ends the stepping down.
            divisor = len(p_values) - rank
        divisors[place] = divisor
        if not math.isnan(p_values[place]):
            highest = max(highest, min((len(p_values) - rank) * p_values[place], 1.0))
            adjusted[place] = highest
    return adjusted, divisors
