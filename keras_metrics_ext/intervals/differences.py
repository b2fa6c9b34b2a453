"""Intervals for the difference of two models' values on the same units."""

import dataclasses
import functools
import math

import numpy as np

from keras_metrics_ext.backend.types import INF
from keras_metrics_ext.intervals import quantiles
from keras_metrics_ext.intervals.estimates import (
    LEAST_P_VALUE,
    SIGNED_UNIT_RANGE,
    Envelope,
    Estimate,
    Limits,
)
from keras_metrics_ext.intervals.influence import FEW, counted, skew_of, unseen_share

# With fewer, even units that all agree have a sign test's mid-p above 0.05.
_LEAST_UNITS = 5


def _with_growing_variance(critical: float, variance: float, slope: float, start: float) -> float:
    """Solve d² = critical² (variance + slope (d - start)) for d, which is a score
    interval's end.
    """
    half = critical**2 * slope / 2
    return half + math.sqrt(max(half**2 + critical**2 * variance - 2 * half * start, 0.0))


@dataclasses.dataclass(kw_only=True)
class PairedT(Estimate):
    """Student's t on the paired jackknife, or on a paired bootstrap's variance.

    Its test of no difference is Student's. A truth further from 0 than the value, or on the other
    side of 0, has more variance than the sample shows, so those ends reach further: by the
    influences' skew, and by what units could do that no sample of this size need hold.

    References:
        Tukey (1958), Bias and confidence in not-quite large samples.
        Agresti and Min (2005), Simple improved confidence intervals for comparing matched
        proportions.
    """

    value: float
    limits: Limits
    # Each bucket's part in the error.
    influence: np.ndarray
    variance: float
    is_bootstrap: bool
    # See `Spread.units`.
    units: float
    count: float
    freedom: float
    noun: str
    which: str
    least_units: float
    is_counted: bool
    flip: float
    usual_flip: float
    # The number of units in which the models' predictions differ.
    differing: float
    # The number of units in which their decisions differ, if the value counts decisions.
    discordant: float
    envelope: Envelope | None = None

    @property
    def method(self) -> str:
        by = "" if self.noun == "example" else f" by {self.noun}"
        return f"paired {'bootstrap' if self.is_bootstrap else 'jackknife'} t test{by}"

    @property
    def _shown(self) -> float:
        """Return how many units show a difference."""
        return min(self.differing, self.count) if self.variance or self.value else 0.0

    @property
    def obstacle(self) -> str | None:
        if self.is_counted:
            return None
        if round(self.count) < (least := min(self.least_units, _LEAST_UNITS)):
            have = counted(self.count, self.noun)
            return f"it rests on only {have}{self.which}, and needs {least:.0f}"
        if self.limits.span == INF and round(self._shown) < min(FEW, round(self.count)):
            have = counted(self._shown, self.noun)
            return f"the models differ in only {have}, and it needs {FEW}"
        return None

    @functools.cached_property
    def _variance(self) -> float:
        """Return the variance, with half a disagreement added each way as in Agresti and Min."""
        if not self.variance and not self.is_counted:
            # Every unit differs by the same amount: allow for one that differs the other way.
            return (2 * self.value / (self.count + 1)) ** 2
        some_agree = 0 < self.differing < self.count
        return self.variance + max(
            self.usual_flip**2, some_agree and self.variance / self.differing
        )

    def _unseen(self, tail: float) -> float:
        """Return how far off the truth may be if the sample happened to miss the units that
        differ.
        """
        flips = quantiles.normal(tail) ** 2 * self.flip
        if self.is_counted or self.limits.span == INF:
            return flips
        doubt = max(1 - self._shown / min(FEW, self.count), 0.0)
        return max(flips, doubt * self.limits.greatest * unseen_share(tail, self.units))

    def _distance(self, tail: float, sign: int) -> float:
        critical = (
            quantiles.normal(tail) if self.is_counted else quantiles.student(tail, self.freedom)
        )
        plain = critical * math.sqrt(self._variance)
        to_zero = max(-sign * self.value, 0.0)
        # A value at a limit shows no variance, so a few decisions would pass for a sure difference.
        # No p-value of counts may be under the mid-p of a sign test in which all of them agree.
        if self.is_counted and 2 * tail <= 0.5**self.discordant:
            plain = max(plain, to_zero)
        if plain < to_zero or critical <= 0:
            return plain
        slope = max(sign * self._slope, 0.0)
        skewed = _with_growing_variance(critical, self._variance, slope, to_zero)
        return max(plain, skewed, self._unseen(tail))

    @functools.cached_property
    def _slope(self) -> float:
        return skew_of(self.influence) * math.sqrt(self.variance)

    def reach(self, tail: float) -> tuple[float, float]:
        return self._distance(tail, -1), self._distance(tail, 1)


class McNemar(Estimate):
    """The difference of two shares of the same cases: McNemar's mid-p test, and Tango's interval.

    The two rarely disagree about 0, and then the end that is nearest to it follows the test.

    References:
        Fagerland, Lydersen and Laake (2013), The McNemar test for binary matched-pairs data:
        mid-p and asymptotic are better than exact conditional.
        Tango (1998), Equivalence test and confidence interval for the difference in proportions
        for the paired-sample design.
    """

    method = "McNemar's mid-p test, with Tango's score interval"
    limits = SIGNED_UNIT_RANGE

    def __init__(self, value: float, variance: float, cases: float) -> None:
        self.value = value
        self._cases = cases
        # The share of the cases on which the two disagree.
        self._discordant = min(max(variance * (cases - 1) + value**2, abs(value)), 1.0)

    def _distance_above(self, value: float, z: float) -> float:
        from scipy import optimize

        lost = (self._discordant - value) / 2

        def excess(truth: float) -> float:
            """Return a number that is below 0 while the value is within z standard errors of
            `truth`.
            """
            linear = (2 - value) * truth - self._discordant
            root = math.sqrt(max(linear**2 + 8 * lost * truth * (1 - truth), 0.0))
            variance = max((root - linear) / 2 + truth * (1 - truth), 0.0) / self._cases
            return truth - value - z * math.sqrt(variance)

        start = value + 1e-9 / self._cases
        if start >= 1 or excess(start) >= 0 or excess(1.0) <= 0:
            return 0.0
        return optimize.brentq(excess, start, 1.0, xtol=1e-14) - value

    def reach(self, tail: float) -> tuple[float, float]:
        z = quantiles.normal(tail)
        return self._distance_above(-self.value, z), self._distance_above(self.value, z)

    def p_value(self) -> float:
        from scipy import special

        discordant = round(self._discordant * self._cases, 6)
        fewer = round(discordant - abs(self.value) * self._cases, 6) / 2
        if not self.value:
            return 1.0
        up_to = (special.betainc(discordant - x, x + 1, 0.5) for x in (fewer, fewer - 1) if x > -1)
        return min(max(float(sum(up_to)), LEAST_P_VALUE), 1.0)

    def ends(self, tail: float) -> tuple[float, float]:
        low, high = super().ends(tail)
        near, far = (low, high) if self.value >= 0 else (-high, -low)
        if self.p_value() >= 2 * tail:
            near = min(near, 0.0)
        elif near <= 0:
            near = 0.01 / self._cases  # A hundredth of a case.
        return (near, far) if self.value >= 0 else (-far, 0.0 - near)
