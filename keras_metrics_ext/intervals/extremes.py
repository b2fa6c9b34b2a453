"""Intervals for the worst of several values, and for how far they are apart.

The greatest of several noisy values is too great, so an interval around it would miss. These work
from the members' own intervals. The end that any one member could push past the truth allows for
there being several (Bonferroni); the other end needs only the truly extreme member to hold.
"""

import abc
import functools
import math
from collections.abc import Sequence
from typing import Self

import numpy as np

from keras_metrics_ext.backend.types import INF, NAN
from keras_metrics_ext.intervals.differences import PairedT
from keras_metrics_ext.intervals.estimates import (
    UNIT_RANGE,
    Estimate,
    Limits,
    Unpaired,
)
from keras_metrics_ext.intervals.spread import Spread

# Of more members than this, only those at the two ends are set against each other.
_MOST_PAIRED = 64
# A member whose interval at this level reaches the others' may be the extreme one.
_PLAUSIBLE = 0.005


class Members:
    """Some estimates by name, such as a metric in each group. Those with no value are skipped."""

    def __init__(self, by_name: dict[str, Estimate]) -> None:
        self.by_name = {name: each for name, each in by_name.items() if not math.isnan(each.value)}
        self.values = np.array([each.value for each in self.by_name.values()])

    def __len__(self) -> int:
        return len(self.by_name)

    @property
    def least(self) -> float:
        return float(self.values.min()) if len(self) else NAN

    @property
    def greatest(self) -> float:
        return float(self.values.max()) if len(self) else NAN

    @property
    def obstacle(self) -> str | None:
        for name, member in self.by_name.items():
            if member.obstacle:
                return f"in {name}, {member.obstacle}"
        return None

    def ends(self, tail: float) -> tuple[np.ndarray, np.ndarray]:
        low, high = np.array([each.ends(tail) for each in self.by_name.values()]).T
        return low, high

    def contenders(self) -> tuple[np.ndarray, np.ndarray]:
        """Flag the members whose true value may be the least, and those whose may be the
        greatest.
        """
        low, high = self.ends(_PLAUSIBLE)
        return low <= high.min(), high >= low.max()

    def minus(self, other: "Members", differing: float) -> "Members":
        pairs = self.by_name.items()
        return Members({name: each.minus(other.by_name[name], differing) for name, each in pairs})

    def _correlations(self, places: np.ndarray) -> np.ndarray:
        """Return the groups' correlations, which are 0 unless a cluster or block has rows in
        several.
        """
        members = list(self.by_name.values())
        chosen = [each for i in places if isinstance(each := members[i], Spread | PairedT)]
        if len(chosen) < len(places) or chosen[0].noun == "example":
            return np.eye(len(places))
        influence = np.array([each.influence for each in chosen])
        lengths = np.linalg.norm(influence, axis=1, keepdims=True)
        directions = np.divide(influence, lengths, np.zeros_like(influence), where=lengths > 0)
        # Shrunk, as a correlation from few units is noisy and a high one narrows the interval.
        units = max(min(each.units for each in chosen), 1.0)
        found = directions @ directions.T
        return np.where(found > 0, found * max(1 - 3 / units, 0.0), found)

    def pairs(self, tail: float, among: np.ndarray | None = None) -> "_Pairs":
        low, high = self.ends(tail)
        places = np.arange(len(self)) if among is None else np.flatnonzero(among)
        if len(places) > _MOST_PAIRED:
            outer = np.r_[: _MOST_PAIRED // 4, -_MOST_PAIRED // 4 : 0]
            places = places[np.union1d(*(np.argsort(x[places])[outer] for x in (low, high)))]
        values = self.values[places]
        below = values - low[places]
        above = high[places] - values
        return _Pairs(places, values, below, above, self._correlations(places))


class _Pairs:
    """Bounds on each member (by row) against each other one (by column).

    References:
        Zou and Donner (2008), Construction of confidence limits about effect measures.
    """

    def __init__(
        self,
        places: np.ndarray,
        values: np.ndarray,
        below: np.ndarray,
        above: np.ndarray,
        correlations: np.ndarray,
    ) -> None:
        self.places = places
        self._first = values[:, None]
        self._second = values[None, :]
        self._below = below[:, None]
        self._above = above[None, :]
        self._joint = correlations * self._below * self._above
        self._is_same = np.eye(len(values), dtype=bool)

    def least_differences(self) -> np.ndarray:
        variances = np.maximum(self._below**2 + self._above**2 - 2 * self._joint, 0.0)
        return np.where(self._is_same, 0.0, self._first - self._second - np.sqrt(variances))

    def least_ratios(self) -> np.ndarray:
        """Return the r at which the interval of first - r second just reaches 0."""
        square = self._second**2 - self._above**2
        linear = self._first * self._second - self._joint
        constant = np.maximum(self._first**2 - self._below**2, 0.0)
        root = linear + np.sqrt(np.maximum(linear**2 - square * constant, 0.0))
        ratios = np.divide(constant, root, np.zeros_like(root), where=root > 0)
        return np.where(self._is_same, 1.0, ratios)


class _Extreme(Estimate):
    """A function of one or more families of members, such as recall and fpr in each group."""

    method = "MOVER intervals of the groups, with Bonferroni's adjustment"

    def __init__(self, value: float, families: Sequence[Members]) -> None:
        self.value = value
        self.families = families

    @property
    def obstacle(self) -> str | None:
        return next(filter(None, (family.obstacle for family in self.families)), None)

    @abc.abstractmethod
    def bounds(self, tail: float) -> tuple[float, float]:
        """Return the interval's ends."""

    def reach(self, tail: float) -> tuple[float, float]:
        low, high = self.bounds(tail)
        return self.value - low, high - self.value


class _PairedExtreme(_Extreme):
    """One that cannot change by more than its members do."""

    @abc.abstractmethod
    def change(self, other: Self, changes: Sequence[Members], tail: float) -> tuple[float, float]:
        """Bound this value minus `other`, from how each member changed."""

    @functools.cached_property
    def contenders(self) -> list[tuple[np.ndarray, np.ndarray]]:
        return [family.contenders() for family in self.families]

    def minus(self, other: Estimate, differing: float = INF) -> Estimate:
        names = [list(family.by_name) for family in self.families]
        if isinstance(other, type(self)) and names == [list(f.by_name) for f in other.families]:
            return _ChangeOfExtreme(self, other, differing)
        return super().minus(other, differing)


class _ChangeOfExtreme(Unpaired):
    """The narrower of two bounds, at half the level each.

    One comes from the two models' own intervals, and can show a large change. The other comes from
    the members' paired changes, and can show a small one.
    """

    first: _PairedExtreme
    second: _PairedExtreme

    def __init__(self, first: _PairedExtreme, second: _PairedExtreme, differing: float) -> None:
        super().__init__(first, second)
        pairs = zip(first.families, second.families, strict=True)
        self._changes = [own.minus(other, differing) for own, other in pairs]

    def reach(self, tail: float) -> tuple[float, float]:
        if any(changes.obstacle for changes in self._changes):
            return super().reach(tail)
        below, above = super().reach(tail / 2)
        low, high = self.first.change(self.second, self._changes, tail / 2)
        return min(below, self.value - low), min(above, high - self.value)


class Worst(_PairedExtreme):
    """The least of the members, or with `is_greatest` the greatest."""

    def __init__(self, members: Members, is_greatest: bool) -> None:
        super().__init__(members.greatest if is_greatest else members.least, [members])
        self.is_greatest = is_greatest
        self.limits = next((each.limits for each in members.by_name.values()), self.limits)

    def bounds(self, tail: float) -> tuple[float, float]:
        (members,) = self.families
        low, high = members.ends(tail)
        strict_low, strict_high = members.ends(tail / len(members))
        if self.is_greatest:
            return strict_low.max(), high.max()
        return low.min(), strict_high.min()

    def change(self, other: Self, changes: Sequence[Members], tail: float) -> tuple[float, float]:
        low, high = changes[0].ends(tail)
        own, others = (side.contenders[0][self.is_greatest] for side in (self, other))
        if self.is_greatest:
            return low[others].min(), high[own].max()
        return low[own].min(), high[others].max()


class _OfPairs(_Extreme):
    @property
    def obstacle(self) -> str | None:
        if max(map(len, self.families)) < 2:
            return "only 1 group has a value, and it needs 2"
        return super().obstacle

    def _shared_tail(self, tail: float) -> float:
        """Split both tails over the pairs, since with equal groups only one end can miss."""
        ordered_pairs = sum(len(family) * (len(family) - 1) for family in self.families)
        return 2 * tail / ordered_pairs


class Gap(_OfPairs, _PairedExtreme):
    """The greatest member minus the least, in the family where that is widest."""

    def __init__(self, families: Sequence[Members]) -> None:
        families = [family for family in families if len(family)] or families
        super().__init__(max(family.greatest - family.least for family in families), families)
        members = [each for family in families for each in family.by_name.values()]
        self.limits = Limits(0.0, members[0].limits.span if members else INF)

    def bounds(self, tail: float) -> tuple[float, float]:
        strict = self._shared_tail(tail)
        low = max(family.pairs(strict).least_differences().max() for family in self.families)
        high = max(-family.pairs(tail).least_differences().min() for family in self.families)
        return low, high

    def change(self, other: Self, changes: Sequence[Members], tail: float) -> tuple[float, float]:
        # The gap has grown by at least what the old extreme pair's has, and at most by the new's.
        lows = []
        highs = []
        for family, own, others in zip(changes, self.contenders, other.contenders, strict=True):
            lows.append(_least_change(family, tail, others[1], others[0]))
            highs.append(-_least_change(family, tail, own[0], own[1]))
        return min(lows), max(highs)


def _least_change(changes: Members, tail: float, firsts: np.ndarray, seconds: np.ndarray) -> float:
    pairs = changes.pairs(tail, firsts | seconds)
    return pairs.least_differences()[np.ix_(firsts[pairs.places], seconds[pairs.places])].min()


class Ratio(_OfPairs):
    """The least member over the greatest, in the family where that is lowest."""

    limits = UNIT_RANGE

    def __init__(self, families: Sequence[Members]) -> None:
        ratios = (family.least / family.greatest for family in families if family.greatest > 0)
        super().__init__(min(ratios, default=NAN), families)

    def bounds(self, tail: float) -> tuple[float, float]:
        families = [family for family in self.families if len(family)]
        strict = self._shared_tail(tail)
        low = min(family.pairs(tail).least_ratios().min() for family in families)
        return low, 1 / max(family.pairs(strict).least_ratios().max() for family in families)
