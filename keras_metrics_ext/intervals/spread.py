"""Intervals from how a value moves when the units of its data are left out or resampled."""

import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from keras_metrics_ext.backend.types import INF
from keras_metrics_ext.intervals import quantiles
from keras_metrics_ext.intervals.estimates import ANY_NUMBER, Estimate, Limits

# With fewer units than this, or fewer in which two models differ, the data cannot show what an
# unusual unit would do to the value.
FEW = 10
# A difference needs fewer, since what the two models share drops out of it.
_LEAST_FOR_A_DIFFERENCE = 5
# Changes below this share of a value are float32's rounding.
_ROUNDING = 1e-7


def score_distance(z: float, variance: float, slope: float, step: float) -> float:
    """How far off a truth can be, if it is `z` of its own standard errors away from the value.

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


def counted(count: float, noun: str) -> str:
    plural = "queries" if noun == "query" else f"{noun}s"
    return f"{count:.0f} {noun if round(count) == 1 else plural}"


@dataclasses.dataclass(kw_only=True)
class Spread(Estimate):
    """Student's t on the units, reaching further where skew, bias or unseen cases call for it."""

    value: float
    limits: Limits = ANY_NUMBER
    # Each bucket's part in the value's error. Their squares add up to its variance.
    influence: np.ndarray
    # Each resample's value less the value, where the formula is too rough for `influence` alone.
    draws: np.ndarray | None = None
    # How many units of equal weight the value rests on, what one is called, and which are meant.
    units: float
    noun: str
    which: str = ""
    least_units: float = FEW
    # From how many units on the data is trusted to show what an unusual one can do.
    few: float = FEW
    # The degrees of freedom of its variance, which the buckets limit.
    freedom: float
    # Whether it counts independent cases, so that its variance follows from the counts.
    is_counted: bool = False
    # How far one more case could move the value down and up, and how far one changed decision.
    steps: tuple[float, float] = (0.0, 0.0)
    flip: float = 0.0
    # By how much the value tends to exceed the truth.
    bias: float = 0.0
    # For a difference: in how many units the models differ, and the size of their own values.
    differing: float | None = None
    size: float = 0.0

    @functools.cached_property
    def variance(self) -> float:
        if self.draws is None:
            variance = float(self.influence @ self.influence)
        else:
            variance = float(np.nanvar(self.draws, ddof=1))
        return variance if variance > (_ROUNDING * (self.size or self.value)) ** 2 else 0.0

    @functools.cached_property
    def _slope(self) -> float:
        squares = float(self.influence @ self.influence)
        if not squares:
            return 0.0
        skew = float(np.sum((self.influence / math.sqrt(squares)) ** 3))
        return skew * math.sqrt(self.variance)

    @functools.cached_property
    def _outlier_size(self) -> float:
        """The size of the largest influences, as far as a normal sample would not have them."""
        squares = float(self.influence @ self.influence)
        if not squares:
            return 0.0
        kurtosis = float(np.sum((self.influence**2 / squares) ** 2))
        if_normal = 3 / (min(self.units, self.freedom + 1) + 2)
        return math.sqrt(max(kurtosis - if_normal, 0.0) * self.variance)

    @property
    def _varying_units(self) -> float:
        if not self.variance and not (self.differing and self.value):
            return 0.0
        return self.units if self.differing is None else min(self.units, self.differing)

    @property
    def obstacle(self) -> str | None:
        if self.is_counted:
            return None
        if round(self.units) < self.least_units:
            have = counted(self.units, self.noun)
            return f"it rests on only {have}{self.which}, and needs {self.least_units:.0f}"
        if self.limits.span < INF:
            return None
        if self.differing is None and not self.variance:
            return f"all {counted(self.units, self.noun)} score alike, which shows no spread"
        if round(self._varying_units) < min(FEW, round(self.units)):
            have = counted(self._varying_units, self.noun)
            return f"the models differ in only {have}, and it needs {FEW}"
        return None

    def _unseen(self) -> tuple[float, float]:
        """How far a whole unit unlike those seen could move the value, while few have been."""
        if self.is_counted and (self.variance or any(self.steps)):
            return 0.0, 0.0
        share = max(1 - self._varying_units / self.few, 0.0) / (self.units + 1)
        if self.limits.span < INF:
            least, greatest = self.limits
            return share * max(self.value - least, 0.0), share * max(greatest - self.value, 0.0)
        # Every unit differs by the same amount: allow for one that differs the other way.
        step = 0.0 if self.variance else 2 * abs(self.value) / (self.units + 1)
        return step, step

    def _slope_from_limits(self) -> float:
        """A value near a limit varies less than one further in, as a share near 1 does."""
        rooms = self.value - self.limits.least, self.limits.greatest - self.value
        if self.differing is not None or min(rooms) <= 0:
            return 0.0
        slope = self.variance * (1 / rooms[0] - 1 / rooms[1])
        # With no limit on the other side, sizes of errors tend to be more skewed than shares.
        return slope if self.limits.span < INF else 1.5 * slope

    def _slope_towards(self, sign: int) -> float:
        slope = max(sign * self._slope, sign * self._slope_from_limits())
        if self.is_counted:
            return slope
        # A sample of a heavy tail mostly lacks the rows that carry its mean, and so their skew.
        if self.differing is None:
            return slope + self._outlier_size / 2 * (slope > 0)
        # Those rows would pull a clear difference further from 0, and an unclear one either way.
        clearness = -sign * self.value / (math.sqrt(self.variance) or INF)
        return max(slope, 0.0) + self._outlier_size / 1.5 * min(max(1.8 - clearness, 0.0), 1.0)

    def _critical(self, tail: float) -> float:
        if self.is_counted:
            return quantiles.normal(tail)
        return quantiles.student(tail, self.freedom)

    def _distance(self, tail: float, side: int) -> float:
        sign = 2 * side - 1
        z = quantiles.normal(tail)
        plain = self._critical(tail) * math.sqrt(self.variance)
        if z <= 0:
            return 0.0
        slope = self._slope_towards(sign)
        step = max(self.steps[side], self._unseen()[side])
        return max(plain, score_distance(z, (plain / z) ** 2, slope, step))

    def reach(self, tail: float) -> tuple[float, float]:
        below = self._distance(tail, 0) + max(self.bias, 0.0)
        above = self._distance(tail, 1) + max(-self.bias, 0.0)
        return below, above

    def _as_spread(self, **changes: Any) -> "Spread":
        own = {field.name: getattr(self, field.name) for field in dataclasses.fields(Spread)}
        return Spread(**own | changes)

    def minus(self, other: Estimate, differing: float = INF) -> Estimate:
        if not isinstance(other, Spread):
            return super().minus(other, differing)
        flip = max(self.flip, other.flip)
        influence = self.influence - other.influence
        return self._as_spread(
            value=self.value - other.value,
            limits=self.limits.of_differences(),
            influence=influence,
            draws=None if self.draws is None else self.draws - other.draws,
            units=min(self.units, other.units),
            freedom=min(self.freedom, other.freedom),
            least_units=min(self.least_units, _LEAST_FOR_A_DIFFERENCE),
            steps=(flip, flip),
            bias=self.bias - other.bias,
            differing=differing,
            size=max(abs(self.value), abs(other.value)),
        )

    def averaged_with(self, others: Sequence[Estimate]) -> Estimate:
        members = [each for each in (self, *others) if isinstance(each, Spread)]
        if not others or len(members) <= len(others):
            return super().averaged_with(others)

        def mean(name: str) -> Any:
            return sum(getattr(member, name) for member in members) / len(members)

        return self._as_spread(
            value=mean("value"),
            influence=mean("influence"),
            draws=None if self.draws is None else mean("draws"),
            units=min(member.units for member in members),
            freedom=min(member.freedom for member in members),
            flip=max(member.flip for member in members),
            bias=mean("bias"),
        )
