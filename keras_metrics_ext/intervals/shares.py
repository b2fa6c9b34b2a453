"""Intervals for values from 0 to 1: rates, and areas under curves."""

import dataclasses
import math
from typing import cast

import numpy as np

from keras_metrics_ext.backend.types import INF
from keras_metrics_ext.intervals import constants, quantiles
from keras_metrics_ext.intervals.differences import McNemar, PairedT
from keras_metrics_ext.intervals.estimates import Estimate
from keras_metrics_ext.intervals.spread import Spread


@dataclasses.dataclass(kw_only=True)
class Binomial(Spread):
    """The exact interval for a share of independent cases.

    References:
        Clopper and Pearson (1934), The use of confidence or fiducial limits.
    """

    cases: float
    # Flags for the buckets that have any.
    holds_cases: np.ndarray

    method = "Clopper–Pearson exact interval"

    def reach(self, tail: float) -> tuple[float, float]:
        hits = round(self.value * self.cases)
        misses = round(self.cases) - hits
        low = 1.0 - quantiles.beta(tail, misses + 1, hits) if hits > 0 else 0.0
        high = quantiles.beta(tail, hits + 1, misses) if misses > 0 else 1.0
        return self.value - low, high - self.value

    def minus(self, other: Estimate, differing: float = INF) -> Estimate:
        difference = super().minus(other, differing)
        if not (isinstance(other, Binomial) and round(other.cases) == round(self.cases) > 0):
            return difference
        # The two models' counts of cases may be equal only by chance, as with precision.
        if (self.holds_cases != other.holds_cases).any():
            return difference
        return McNemar(difference.value, cast(PairedT, difference).variance, self.cases)


def wilson(share: float, cases: float, z: float) -> tuple[float, float]:
    """Return the distances from a share to the ends of its score interval."""
    shrinkage = z * z / (cases + z * z)
    centre = share + shrinkage * (0.5 - share)
    half = math.sqrt(shrinkage * (1 - shrinkage) * share * (1 - share) + (shrinkage / 2) ** 2)
    return share - (centre - half), (centre + half) - share


@dataclasses.dataclass(kw_only=True)
class Share(Spread):
    """A value from 0 to 1 on a curve: Wilson's interval, on as many cases as its variance implies.

    Few cases, or a value near a limit, tell little of that variance. It is then raised towards
    what such a curve has in theory.

    References:
        Newcombe (2006), Confidence intervals for an effect size measure based on the
        Mann-Whitney statistic.
    """

    cases: float
    # How many cases of a plain rate one case of this curve is worth, in theory.
    worth: float

    method = "Wilson interval on the effective sample size"

    def reach(self, tail: float) -> tuple[float, float]:
        share = min(max(self.value, 0.0), 1.0)
        if self.variance and 0 < share < 1:
            seen = self.variance / (share * (1 - share))
            expected = 1 / (self.worth * self.cases)
            misordered = 2 * self.cases * min(share, 1 - share)
            trust = constants.TRUST_IN_THEORY
            blend = (misordered * seen + trust * expected) / (misordered + trust)
            cases = 1 / max(seen, blend)
        else:
            cases = self.worth * min(self.cases, self.units)
        critical = self._critical(tail)
        below, above = wilson(share, cases, critical)
        if self.draws is not None:
            # Wilson's never reaches a limit, where a value that was chosen may truly be.
            below, above = (max(x, critical * math.sqrt(self.variance)) for x in (below, above))
        return below + max(self.bias, 0.0), above + max(-self.bias, 0.0)


@dataclasses.dataclass(kw_only=True)
class WidestGap(Share):
    """The widest gap between two distributions, which noise alone opens by a known amount.

    References:
        Smirnov (1948), Table for estimating the goodness of fit of empirical distributions.
    """

    def reach(self, tail: float) -> tuple[float, float]:
        below, above = super().reach(tail)
        return max(below, math.sqrt(-math.log(tail) / (2 * self.cases))), above
