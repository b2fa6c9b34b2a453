"""A value with its intervals at every level, and the ways in which such values combine."""

import abc
import math
import statistics
from collections.abc import Sequence
from typing import NamedTuple

from keras_metrics_ext.backend.types import INF, NAN
from keras_metrics_ext.intervals import quantiles

LEAST_P_VALUE = 1e-12


class Limits(NamedTuple):
    """The least and the greatest value that a metric can take."""

    least: float = -INF
    greatest: float = INF

    @property
    def span(self) -> float:
        return self.greatest - self.least

    def of_differences(self) -> "Limits":
        return Limits(-self.span, self.span)


ANY_NUMBER = Limits()
FROM_ZERO = Limits(0.0)
UNIT_RANGE = Limits(0.0, 1.0)
SIGNED_UNIT_RANGE = Limits(-1.0, 1.0)
AT_MOST_ONE = Limits(-INF, 1.0)


class Envelope(NamedTuple):
    """A value as a well-known part, plus a part of which only the range is sure."""

    known: "Estimate"
    rest: Limits

    def minus(self, other: "Envelope", differing: float) -> "Envelope":
        rest = Limits(self.rest.least - other.rest.greatest, self.rest.greatest - other.rest.least)
        return Envelope(self.known.minus(other.known, differing), rest)


class Estimate(abc.ABC):
    """`tail` is how often the truth may lie beyond one end: 0.025 for a 95% interval."""

    value: float
    limits = ANY_NUMBER
    # No interval need reach past this one's.
    envelope: Envelope | None = None

    @property
    @abc.abstractmethod
    def method(self) -> str:
        """Return the method's name, as a paper would give it."""

    @abc.abstractmethod
    def reach(self, tail: float) -> tuple[float, float]:
        """Return how far the interval extends below and above the value."""

    @property
    def obstacle(self) -> str | None:
        """Return why there is no valid interval, in words that follow "has no interval:",
        or None.
        """
        return None

    def ends(self, tail: float) -> tuple[float, float]:
        """Return the interval, which contains the value, or NaN if there is none."""
        if self.obstacle or not math.isfinite(self.value):
            return NAN, NAN
        below, above = self.reach(tail)
        low = max(self.value - below, self.limits.least)
        high = min(self.value + above, self.limits.greatest)
        if self.envelope and not self.envelope.known.obstacle:
            known_low, known_high = self.envelope.known.ends(tail)
            low = max(low, known_low + self.envelope.rest.least)
            high = min(high, known_high + self.envelope.rest.greatest)
        return min(low, self.value), max(high, self.value)

    def distances(self, tail: float) -> tuple[float, float]:
        """Return `reach`, clipped to the metric's range."""
        low, high = self.ends(tail)
        return self.value - low, high - self.value

    def minus(self, other: "Estimate", differing: float = INF) -> "Estimate":
        """Return the difference of two models' values on the same data.

        Args:
            other: The same key's estimate for the other model.
            differing: In how many units the models' predictions differ.
        """
        return Unpaired(self, other)

    def averaged_with(self, others: Sequence["Estimate"]) -> "Estimate":
        """Return the mean of several models' values on the same data."""
        return _Average([self, *others]) if others else self

    def p_value(self) -> float:
        """Return the two-sided level at which the interval just reaches 0, so the two
        always agree.
        """
        from scipy import optimize

        def clearance(log_level: float) -> float:
            low, high = self.ends(math.exp(log_level) / 2)
            return (low if self.value > 0 else -high) or -1e-300

        least = math.log(LEAST_P_VALUE)
        if math.isnan(clearance(0.0)):
            return NAN
        if self.value == 0 or clearance(0.0) <= 0:
            return 1.0
        if clearance(least) > 0:
            return LEAST_P_VALUE
        return math.exp(optimize.brentq(clearance, least, 0.0, xtol=1e-10, disp=False))


def first_obstacle(estimates: Sequence[Estimate]) -> str | None:
    return next(filter(None, (estimate.obstacle for estimate in estimates)), None)


class NoInterval(Estimate):
    method = "none"

    def __init__(self, value: float, reason: str) -> None:
        self.value = value
        self._reason = reason

    @property
    def obstacle(self) -> str:
        return self._reason

    def reach(self, tail: float) -> tuple[float, float]:
        return NAN, NAN


class Unpaired(Estimate):
    """A difference from each side's own interval, by squaring and adding their distances.

    It takes no credit for the two being scored on the same data, so it is on the wide side.

    References:
        Zou and Donner (2008), Construction of confidence limits about effect measures.
    """

    method = "MOVER interval (Zou and Donner, 2008)"

    def __init__(self, first: Estimate, second: Estimate) -> None:
        self.first = first
        self.second = second
        self.value = first.value - second.value
        self.limits = first.limits.of_differences()

    @property
    def obstacle(self) -> str | None:
        return first_obstacle([self.first, self.second])

    def reach(self, tail: float) -> tuple[float, float]:
        first_below, first_above = self.first.distances(tail)
        second_below, second_above = self.second.distances(tail)
        return math.hypot(first_below, second_above), math.hypot(first_above, second_below)


class _Average(Estimate):
    """Allows for the worst case, in which all members err in the same direction."""

    def __init__(self, members: Sequence[Estimate]) -> None:
        self.members = members
        self.value = sum(member.value for member in members) / len(members)
        self.limits = members[0].limits

    @property
    def method(self) -> str:
        return self.members[0].method

    @property
    def obstacle(self) -> str | None:
        return first_obstacle(self.members)

    def reach(self, tail: float) -> tuple[float, float]:
        below, above = zip(*(member.distances(tail) for member in self.members), strict=True)
        return statistics.fmean(below), statistics.fmean(above)


class AcrossRuns(Estimate):
    """A mean over training runs, or a difference of two, with sampling error and Welch's t.

    Args:
        on_data: Its estimate, as if these runs were all there could be.
        sides: Each side's values. A side with one value is a fixed model.
    """

    def __init__(self, on_data: Estimate, sides: Sequence[Sequence[float]]) -> None:
        self.on_data = on_data
        self.value = on_data.value
        self.limits = on_data.limits
        self.sides = [values for values in sides if len(values) > 1]

    @property
    def method(self) -> str:
        return f"{self.on_data.method}, with Welch's t across runs"

    @property
    def obstacle(self) -> str | None:
        return self.on_data.obstacle

    def reach(self, tail: float) -> tuple[float, float]:
        variances = [statistics.variance(values) / len(values) for values in self.sides]
        total = sum(variances)
        of_training = 0.0
        if total > 0:
            pairs = zip(variances, self.sides, strict=True)
            freedom = 1 / sum((part / total) ** 2 / (len(values) - 1) for part, values in pairs)
            of_training = quantiles.student(tail, freedom) * math.sqrt(total)
        below, above = self.on_data.distances(tail)
        return math.hypot(below, of_training), math.hypot(above, of_training)
