"""Intervals from how a value moves when the units of its data are left out or resampled."""

import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from keras_metrics_ext.backend.types import INF
from keras_metrics_ext.intervals import constants, quantiles
from keras_metrics_ext.intervals.differences import PairedT
from keras_metrics_ext.intervals.estimates import ANY_NUMBER, Envelope, Estimate, Limits
from keras_metrics_ext.intervals.influence import FEW, counted, skew_of, unseen_share, variance_of


def score_distance(z: float, variance: float, slope: float, step: float) -> float:
    """Return how far from the value a truth lies that is `z` of its own standard errors away.

    Moving the truth by d takes d / `step` more cases, each of which adds to the variance. For a
    count of events this is Wilson's interval, and for the difference of two counts Tango's. With
    no variance seen it is z² steps.

    Args:
        z: The normal quantile.
        variance: That of the value.
        slope: Its third cumulant over its variance, signed towards this end.
        step: How far one more case could move the value towards this end.
    """
    step = max(step, slope)
    scale = z * math.sqrt((variance + (z * step) ** 2) / 3)
    if scale == 0:
        return 0.0
    # The greatest root of d³ - z² (variance + z² step²) d - z⁴ slope variance.
    cosine = (z / scale) ** 3 * z * slope * variance / 2
    return 2 * scale * math.cos(math.acos(min(max(cosine, -1.0), 1.0)) / 3)


@dataclasses.dataclass(kw_only=True)
class Spread(Estimate):
    """Student's t on the units, reaching further where skew, bias or unseen cases call for it."""

    value: float
    limits: Limits = ANY_NUMBER
    # Each bucket's part in the value's error. Their squares add up to its variance.
    influence: np.ndarray
    # Each resample's value minus the value, where the formula is too rough for `influence`.
    draws: np.ndarray | None = None
    # How many units the value rests on, and how many of equal weight those are worth.
    count: float
    units: float
    # What one is called, and which are meant.
    noun: str
    which: str = ""
    least_units: float = FEW
    # The degrees of freedom of its variance, which the buckets limit, and those of a difference.
    freedom: float
    paired_freedom: float
    # Whether it counts independent cases, so that its variance follows from the counts.
    is_counted: bool = False
    # How far one more case could move the value down and up.
    steps: tuple[float, float] = (0.0, 0.0)
    # How far one changed decision moves it: at most, and as a rule.
    flip: float = 0.0
    usual_flip: float = 0.0
    # Whether the model makes the same decision on every row, as a trivial baseline does.
    is_constant: bool = False
    # For each bucket, a number that stands for the model's decisions in it.
    marks: np.ndarray | None = None
    # The amount by which the value tends to exceed the truth.
    bias: float = 0.0
    envelope: Envelope | None = None

    @property
    def method(self) -> str:
        if self.draws is not None:
            return "t interval on the bootstrap's variance"
        by = "" if self.noun == "example" else f" by {self.noun}"
        return (
            "normal interval on the jackknife's variance, widened for skew and unseen cases"
            if self.is_counted
            else f"skew-adjusted jackknife t interval{by}"
        )

    @functools.cached_property
    def variance(self) -> float:
        return variance_of(self.influence, self.draws, self.value)

    @functools.cached_property
    def _slope(self) -> float:
        return skew_of(self.influence) * math.sqrt(self.variance)

    @functools.cached_property
    def _outlier_size(self) -> float:
        """Return the size of the largest influences, as far as a normal sample would not
        have them.
        """
        squares = float(self.influence @ self.influence)
        if not squares:
            return 0.0
        kurtosis = float(np.sum((self.influence**2 / squares) ** 2))
        if_normal = 3 / (min(self.units, self.freedom + 1) + 2)
        return math.sqrt(max(kurtosis - if_normal, 0.0) * self.variance)

    @property
    def obstacle(self) -> str | None:
        if self.is_counted:
            return None
        if round(self.count) < self.least_units:
            have = counted(self.count, self.noun)
            return f"it rests on only {have}{self.which}, and needs {self.least_units:.0f}"
        if self.limits.span == INF and not self.variance:
            return f"all {counted(self.count, self.noun)} score alike, which shows no spread"
        return None

    def _unseen(self, tail: float, side: int) -> float:
        """Return how far units unlike those seen could move the value, while few units have been
        seen.
        """
        if self.limits.span == INF or (self.is_counted and (self.variance or any(self.steps))):
            return 0.0
        doubt = max(1 - self.units / FEW, 0.0) if self.variance else 1.0
        return doubt * unseen_share(tail, self.units) * abs(self.limits[side] - self.value)

    def _slope_from_limits(self) -> float:
        """Return how the variance falls towards an end of the range, as that of a share does near
        1.
        """
        rooms = self.value - self.limits.least, self.limits.greatest - self.value
        if min(rooms) <= 0:
            return 0.0
        slope = self.variance * (1 / rooms[0] - 1 / rooms[1])
        # With no limit on the other side, sizes of errors tend to be more skewed than shares.
        return slope if self.limits.span < INF else constants.ONE_SIDED_SKEW * slope

    def _slope_towards(self, sign: int) -> float:
        slope = max(sign * self._slope, sign * self._slope_from_limits())
        # A sample of a heavy tail mostly lacks the rows that carry its mean, and so their skew.
        if self.is_counted or slope <= 0:
            return slope
        size = self._outlier_size
        is_open = self.limits.span == INF and self.variance
        heavy = constants.HEAVY_TAIL * size**4 / self.variance**1.5 if is_open else 0.0
        return slope + max(constants.OUTLIER_SKEW * size, heavy)

    def _critical(self, tail: float) -> float:
        if self.is_counted:
            return quantiles.normal(tail)
        return quantiles.student(tail, self.freedom)

    def _distance(self, tail: float, side: int) -> float:
        z = quantiles.normal(tail)
        if z <= 0:
            return 0.0
        plain = self._critical(tail) * math.sqrt(self.variance)
        slope = self._slope_towards(2 * side - 1)
        skewed = score_distance(z, (plain / z) ** 2, slope, self.steps[side])
        return max(plain, skewed, self._unseen(tail, side))

    def reach(self, tail: float) -> tuple[float, float]:
        below = self._distance(tail, 0) + max(self.bias, 0.0)
        above = self._distance(tail, 1) + max(-self.bias, 0.0)
        return below, above

    def minus(self, other: Estimate, differing: float = INF) -> Estimate:
        if not isinstance(other, Spread):
            return super().minus(other, differing)
        influence = self.influence - other.influence
        draws = None if self.draws is None else self.draws - other.draws
        envelope = (
            self.envelope and other.envelope and self.envelope.minus(other.envelope, differing)
        )
        # A constant model adds half a case to the variance, and no allowance for further ones.
        varying = [each for each in (self, other) if not each.is_constant] or [self, other]
        return PairedT(
            value=self.value - other.value,
            limits=self.limits.of_differences(),
            influence=influence,
            variance=variance_of(influence, draws, max(abs(self.value), abs(other.value))),
            is_bootstrap=draws is not None,
            units=min(self.units, other.units),
            count=min(self.count, other.count),
            freedom=min(self.paired_freedom, other.paired_freedom),
            noun=self.noun,
            which=self.which,
            least_units=self.least_units,
            is_counted=self.is_counted,
            flip=max(each.flip for each in varying),
            usual_flip=max(self.usual_flip, other.usual_flip),
            differing=differing,
            discordant=min(differing, self._discordant_with(other)),
            envelope=envelope,
        )

    def _discordant_with(self, other: "Spread") -> float:
        if self.marks is None or other.marks is None:
            return INF
        return int(np.count_nonzero(np.abs(self.marks - other.marks) > 1e-6))

    def averaged_with(self, others: Sequence[Estimate]) -> Estimate:
        members = [each for each in (self, *others) if isinstance(each, Spread)]
        if not others or len(members) <= len(others):
            return super().averaged_with(others)

        def mean(name: str) -> Any:
            return sum(getattr(member, name) for member in members) / len(members)

        own = {field.name: getattr(self, field.name) for field in dataclasses.fields(Spread)}
        return dataclasses.replace(
            Spread(**own),
            envelope=None,
            marks=None,
            is_constant=all(member.is_constant for member in members),
            count=min(member.count for member in members),
            value=mean("value"),
            influence=mean("influence"),
            draws=None if self.draws is None else mean("draws"),
            units=min(member.units for member in members),
            freedom=min(member.freedom for member in members),
            flip=max(member.flip for member in members),
            bias=mean("bias"),
        )
