"""The kinds of metric that need different intervals. Each metric names the one that suits it."""

import abc
import dataclasses
import math
from collections.abc import Callable
from typing import Any, Protocol

import numpy as np

from keras_metrics_ext.inputs.sample_info import SampleInfo
from keras_metrics_ext.intervals import constants
from keras_metrics_ext.intervals.calibration import Bins, LargestGap, MeanGap
from keras_metrics_ext.intervals.estimates import (
    ANY_NUMBER,
    UNIT_RANGE,
    Envelope,
    Estimate,
    Limits,
    NoInterval,
)
from keras_metrics_ext.intervals.influence import FEW
from keras_metrics_ext.intervals.shares import Binomial, Share
from keras_metrics_ext.intervals.spread import Spread
from keras_metrics_ext.intervals.textbook import DeLong

# A function of a metric's views, whose last axis has an entry for each key or one for all.
Measure = Callable[..., np.ndarray]

# A score interval at 95% moves the value by about this many cases: 1.96 squared.
_CASES_IN_REACH = 3.84


class Evidence(Protocol):
    """One key's value on the data, and on resamples of it. Each part is computed when asked for.

    What is `left_out` has a first axis that starts with all the data, and goes on with all but
    each bucket in turn.
    """

    value: float
    sample_info: SampleInfo
    # What a unit is called.
    noun: str

    def units_in(self, buckets: float) -> float:
        """Return how many units it takes to fill the buckets as evenly as `buckets` equal ones."""

    def values_left_out(self) -> np.ndarray: ...

    def values_drawn(self) -> np.ndarray:
        """Return the value on each bootstrap resample of the buckets."""

    def cases_left_out(self) -> np.ndarray:
        """Return the weight of the cases behind the value, with each bucket left out in turn."""

    def measured(self, measure: Measure, *arguments: Any) -> np.ndarray: ...

    def measured_left_out(self, measure: Measure) -> np.ndarray: ...


def _effective_count(parts: np.ndarray) -> float:
    """Return the effective number of equal parts (Kish, 1965)."""
    total = parts.sum()
    return float(1 / np.sum((parts / total) ** 2)) if total > 0 else 0.0


class _Jackknife:
    """What leaving out each bucket in turn shows."""

    def __init__(self, evidence: Evidence) -> None:
        cases = evidence.cases_left_out()
        self.cases = float(cases[0])
        parts = np.nan_to_num(np.abs(cases[0] - cases[1:]), posinf=0.0)
        self.holds_cases = parts > 1e-12 * abs(self.cases)
        self.buckets = _effective_count(np.where(self.holds_cases, parts, 0.0))
        self.units = evidence.units_in(self.buckets)
        self.filled = int(np.count_nonzero(self.holds_cases))
        self._evidence = evidence

    def changes(self) -> tuple[np.ndarray, np.ndarray]:
        """Return what each bucket adds to the value, and flags for those without which it
        has none.
        """
        values = self._evidence.values_left_out()
        changes = values[0] - values[1:]
        is_vital = ~np.isfinite(changes)
        return np.where(is_vital, 0.0, changes), is_vital

    def influence(self, changes: np.ndarray) -> np.ndarray:
        """Turn leave-one-out changes into influences.

        Several values may lie along a second axis.
        """
        if self.filled < 2:
            return changes
        centred = changes.copy()
        centred[self.holds_cases] -= changes[self.holds_cases].mean(axis=0)
        return centred * math.sqrt(1 - 1 / self.filled)

    def bias(self, changes: np.ndarray) -> float:
        return -float(changes.sum()) * (1 - 1 / max(self.buckets, 1.0))


def _marks(evidence: Evidence, decided: Measure | None) -> np.ndarray | None:
    """Return a number for each bucket, which differs between models that decide differently
    in it.
    """
    if decided is None:
        return None
    sums = evidence.measured_left_out(decided)
    return (sums[0] - sums[1:]) / evidence.sample_info.case_weight


def _is_one_case_each(evidence: Evidence, by_example: bool = False) -> bool:
    """Return whether each unit is one case, so that the cases are independent."""
    return evidence.noun == "example" and (by_example or not evidence.sample_info.further_positions)


@dataclasses.dataclass(frozen=True)
class Method(abc.ABC):
    limits: Limits = ANY_NUMBER

    # Whether the value plus or minus its standard errors will do as a step's running interval.
    has_running_interval = True

    @abc.abstractmethod
    def estimate(self, evidence: Evidence) -> Estimate: ...


@dataclasses.dataclass(frozen=True)
class JackknifeT(Method):
    """A mean, or a smooth function of several: Student's t on each unit's influence."""

    # Which units carry the value, if not all do: " with an event".
    which: str = ""
    # What is resampled in place of examples.
    noun: str = "example"

    def _basis(self, evidence: Evidence, jackknife: _Jackknife) -> dict[str, Any]:
        """Return the fields of a `Spread` that need no pass of the formula."""
        least, greatest = self.limits
        # A subclass, or `zero_division`, may have taken the value out of the usual range.
        limits = self.limits if least - 1e-6 <= evidence.value <= greatest + 1e-6 else ANY_NUMBER
        is_by_example = evidence.noun == "example"
        # In the study, unequal clusters give too many verdicts if each counts as one, and too few
        # if they count by their weights.
        paired = jackknife.buckets if is_by_example else (jackknife.filled + jackknife.buckets) / 2
        return {
            "value": evidence.value,
            "limits": limits,
            "units": jackknife.units,
            "count": jackknife.units if is_by_example else max(jackknife.units, jackknife.filled),
            "paired_freedom": max(paired - 1, 1.0),
            "freedom": max(jackknife.buckets - 1, 1.0),
            "noun": self.noun if evidence.noun == "example" else evidence.noun,
            "which": self.which,
            # A range with two ends says what an unseen unit could do, so fewer will serve.
            "least_units": 2 if limits.span < math.inf else FEW,
        }

    def _fields(self, evidence: Evidence, jackknife: _Jackknife) -> dict[str, Any]:
        changes, is_vital = jackknife.changes()
        fields = self._basis(evidence, jackknife)
        fields.update(influence=jackknife.influence(changes))
        if is_vital.any():
            fields.update(dict.fromkeys(("units", "count"), min(jackknife.units, 1.0)))
        return fields

    def estimate(self, evidence: Evidence) -> Estimate:
        return Spread(**self._fields(evidence, _Jackknife(evidence)))


@dataclasses.dataclass(frozen=True, kw_only=True)
class JackknifeTWithMisses(JackknifeT):
    """A mean in which a rare example scores far above all others, as a missed organ does."""

    # `disaster(*views)`: what such an example scores, along a first axis of 1.
    disaster: Measure

    def estimate(self, evidence: Evidence) -> Estimate:
        fields = self._fields(evidence, _Jackknife(evidence))
        (worst,) = evidence.measured(self.disaster)
        share = max(1 - fields["units"] / constants.IMAGES_WITHOUT_A_MISS, 0.0) / (
            fields["units"] + 1
        )
        return Spread(**fields, steps=(0.0, share * max(float(worst) - evidence.value, 0.0)))


@dataclasses.dataclass(frozen=True)
class ClopperPearson(JackknifeT):
    """A share of cases. It is exact if they are independent, and otherwise a score interval."""

    limits: Limits = UNIT_RANGE
    # Whether a whole example is one case, however many positions it has.
    by_example: bool = False
    # `decided(*views)`: a sum that each changed decision changes.
    decided: Measure | None = None

    def estimate(self, evidence: Evidence) -> Estimate:
        jackknife = _Jackknife(evidence)
        weight = evidence.sample_info.case_weight
        flip = weight / (jackknife.cases + weight)
        fields = self._fields(evidence, jackknife)
        steps = flip * evidence.value, flip * (1 - evidence.value)
        fields.update(flip=flip, usual_flip=flip, steps=steps, marks=_marks(evidence, self.decided))
        is_counted = _is_one_case_each(evidence, self.by_example)
        if is_counted and not evidence.sample_info.weighted_positions:
            return Binomial(
                **fields, is_counted=True, cases=jackknife.cases, holds_cases=jackknife.holds_cases
            )
        return Spread(**fields, is_counted=is_counted)


def _flips(tp: float, fp: float, fn: float, tn: float) -> tuple[float, float]:
    """Return the effect of flipping one decision on a positive, and on a negative."""
    return abs(tp - fn), abs(fp - tn)


def _steps_and_flip(*cells: float) -> dict[str, Any]:
    return {"steps": (-min(*cells, 0.0), max(*cells, 0.0)), "flip": max(_flips(*cells))}


@dataclasses.dataclass(frozen=True, kw_only=True)
class JackknifeOfCounts(JackknifeT):
    """Any formula of counts: the jackknife's variance, widened for more cases in each cell."""

    # `nudged(weight, *views)`, along a first axis: the value with one more tp, fp, fn and tn of
    # that weight, and with all counts doubled; for the rarest class, and then for the commonest.
    nudged: Measure
    # For a mean over classes, `common(*views)` as `(..., 2, 1)`: what the classes with enough
    # cases add to it, and the share of the others.
    common: Measure | None = None
    # See `ClopperPearson.decided`.
    decided: Measure | None = None
    # `is_constant(*views)`, along a first axis of 1: whether all decisions are the same.
    is_constant: Measure | None = None

    def estimate(self, evidence: Evidence) -> Estimate:
        jackknife = _Jackknife(evidence)
        # From an empty cell, a formula such as MCC jumps with the first case and then levels off.
        # So a step is the mean change over as many cases as an interval reaches.
        weight = _CASES_IN_REACH * evidence.sample_info.case_weight
        changes = (evidence.measured(self.nudged, weight) - evidence.value) / _CASES_IN_REACH
        rarest, commonest = np.where(np.isfinite(changes), changes, 0.0).reshape(2, 5).tolist()
        is_total = abs(rarest[-1]) > 1e-6 * abs(evidence.value)
        is_constant = self.is_constant and evidence.measured(self.is_constant).all()
        usual = Spread(
            **self._fields(evidence, jackknife),
            **_steps_and_flip(*commonest[:4]),
            usual_flip=math.hypot(*_flips(*commonest[:4])) / math.sqrt(2),
            is_counted=_is_one_case_each(evidence),
            is_constant=bool(is_constant),
            marks=_marks(evidence, self.decided),
            bias=0.0 if is_total else jackknife.bias(jackknife.changes()[0]),
        )
        envelope = self._envelope(evidence, jackknife, usual)
        return dataclasses.replace(usual, **_steps_and_flip(*rarest[:4]), envelope=envelope)

    def _envelope(
        self, evidence: Evidence, jackknife: _Jackknife, usual: Spread
    ) -> Envelope | None:
        """Bound a macro average's interval: a rare class can move the mean by at most its share."""
        if self.common is None or self.limits.span == math.inf:
            return None
        part, rare = evidence.measured_left_out(self.common).T
        if not (0 < rare[0] < 1 and np.isfinite(part).all()):
            return None
        influence = jackknife.influence(part[0] - part[1:])
        known = dataclasses.replace(usual, value=float(part[0]), influence=influence, bias=0.0)
        return Envelope(known, Limits(*(rare[0] * end for end in self.limits)))


def _gain_in_freedom(evidence: Evidence, jackknife: _Jackknife) -> float:
    """Return Satterthwaite's degrees of freedom for two samples, over those of the smaller
    alone.
    """
    others = evidence.sample_info.weight - jackknife.cases
    ratio = min(jackknife.cases / others, 1.0) if others > 0 else 0.0
    return (1 + ratio) ** 2 / (1 + ratio**3)


@dataclasses.dataclass(frozen=True, kw_only=True)
class EffectiveWilson(JackknifeT):
    """An area under a curve. For ROC AUC its variance is DeLong's."""

    limits: Limits = UNIT_RANGE
    # How many cases of a plain rate one case of this curve is worth, in theory.
    worth: float = 1.0
    # Whether the commoner class adds to the variance as the rarer does.
    has_two_samples: bool = False

    def estimate(self, evidence: Evidence) -> Estimate:
        jackknife = _Jackknife(evidence)
        fields = self._fields(evidence, jackknife)
        if _is_one_case_each(evidence):
            # Ranks have no outliers, and theory backs the variance while there are few.
            fields["freedom"] += constants.FREEDOM_OF_RANKS
            if self.has_two_samples:
                pooled = fields["paired_freedom"] * _gain_in_freedom(evidence, jackknife)
                fields["paired_freedom"] = min(pooled, len(jackknife.holds_cases) - 1)
        return Share(
            **fields,
            bias=jackknife.bias(jackknife.changes()[0]),
            cases=jackknife.cases / evidence.sample_info.case_weight,
            worth=self.worth,
        )


def _draws(evidence: Evidence) -> np.ndarray:
    draws = evidence.values_drawn() - evidence.value
    return np.where(np.isfinite(draws), draws, np.nan)


def _too_few_draws(evidence: Evidence, draws: np.ndarray) -> NoInterval | None:
    valid = np.count_nonzero(draws == draws)
    if valid >= max(len(draws) / 2, 2):
        return None
    return NoInterval(evidence.value, f"only {valid} of {len(draws)} resamples have a value")


@dataclasses.dataclass(frozen=True)
class BootstrapVariance(JackknifeT):
    """A value that one unit either leaves alone or makes jump, such as a median: a bootstrap."""

    has_running_interval = False

    def _rough_fields(self, evidence: Evidence, draws: np.ndarray) -> dict[str, Any]:
        jackknife = _Jackknife(evidence)
        no_skew = np.zeros(len(jackknife.holds_cases))
        return self._basis(evidence, jackknife) | {"influence": no_skew, "draws": draws}

    def estimate(self, evidence: Evidence) -> Estimate:
        draws = _draws(evidence)
        return _too_few_draws(evidence, draws) or Spread(**self._rough_fields(evidence, draws))


@dataclasses.dataclass(frozen=True)
class OptimismBootstrap(BootstrapVariance):
    """A value at a threshold that was chosen on the same data, which flatters it."""

    limits: Limits = UNIT_RANGE
    # `with_an_outlier(weight, *views)`: the value if a negative more had the highest score. No
    # resample shows that, where the value ends at the first negatives.
    with_an_outlier: Measure | None = None
    kind: type[Share] = Share

    def estimate(self, evidence: Evidence) -> Estimate:
        draws = _draws(evidence)
        if too_few := _too_few_draws(evidence, draws):
            return too_few
        bias = constants.OPTIMISM * float(np.nanmean(draws))
        if self.with_an_outlier:
            (lower,) = evidence.measured(self.with_an_outlier, evidence.sample_info.case_weight)
            bias = max(bias, 0.0) + evidence.value - float(lower)
        cases = evidence.cases_left_out()[0] / evidence.sample_info.case_weight
        step = 1.0 if self.limits.span < math.inf else abs(evidence.value)
        fields = self._rough_fields(evidence, draws)
        fields.update(bias=bias, flip=step / (cases + 1), least_units=3)
        if self.limits == UNIT_RANGE:
            return self.kind(**fields, cases=cases, worth=1.0)
        return Spread(**fields, steps=(fields["flip"],) * 2)


@dataclasses.dataclass(frozen=True)
class CheckedBootstrap(JackknifeT):
    """A user's formula: a bootstrap, with checks that it can be trusted for this one."""

    least_units: int = FEW

    # The least share of resamples that must lie on each side of the value.
    _LEAST_ON_A_SIDE = 0.1

    def estimate(self, evidence: Evidence) -> Estimate:
        draws = _draws(evidence)
        if too_few := _too_few_draws(evidence, draws):
            return too_few
        jackknife = _Jackknife(evidence)
        fields = self._fields(evidence, jackknife)
        # Its tails are unknown, so allow for a unit twice as far out as any that was seen.
        influence = fields["influence"]
        size = float(np.nanstd(draws) / (np.linalg.norm(influence) or math.inf))
        steps = (-2 * size * influence.min(), 2 * size * influence.max())
        fields.update(least_units=self.least_units, steps=steps)
        spread = Spread(**fields, draws=draws, bias=constants.OPTIMISM * _clear_mean(draws))
        if spread.obstacle:
            return spread
        valid = draws[draws == draws]
        rounding = 1e-6 * valid.std()
        fewest = min(np.count_nonzero(valid > rounding), np.count_nonzero(valid < -rounding))
        if fewest < math.floor(self._LEAST_ON_A_SIDE * len(valid)):
            return NoInterval(
                evidence.value,
                f"only {fewest} of {len(valid)} resamples lie on one side of the value, as happens "
                "with a maximum, or where a row's copy counts as its neighbour",
            )
        return spread


def _clear_mean(draws: np.ndarray) -> float:
    """Return the mean, minus what the random variation of the draws could explain."""
    mean = float(np.nanmean(draws))
    luck = 2 * float(np.nanstd(draws)) / math.sqrt(len(draws))
    return math.copysign(max(abs(mean) - luck, 0.0), mean)


@dataclasses.dataclass(frozen=True, kw_only=True)
class OfBins(JackknifeT):
    """The mean or the largest of the bins' absolute gaps between confidence and outcome."""

    has_running_interval = False

    limits: Limits = UNIT_RANGE
    # `bins(*views)`: each bin's weight, confidence and outcome, as `(..., 3, bins, 1)`.
    bins: Measure
    is_largest: bool

    def estimate(self, evidence: Evidence) -> Estimate:
        jackknife = _Jackknife(evidence)
        fields = self._fields(evidence, jackknife)
        fields.update(least_units=FEW)
        sums = np.nan_to_num(evidence.measured_left_out(self.bins))
        weight, confidence, outcome = np.moveaxis(sums[..., sums[0, 0] > 0], 1, 0)
        gaps = np.nan_to_num((outcome - confidence) / weight.sum(axis=1, keepdims=True))
        bins = Bins(
            weight[0] / evidence.sample_info.case_weight,
            np.clip(confidence[0] / weight[0], 0, 1),
            np.clip(outcome[0] / weight[0], 0, 1),
            jackknife.influence(gaps[0] - gaps[1:]),
        )
        return (LargestGap if self.is_largest else MeanGap)(Spread(**fields), bins)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Impossible(Method):
    """No sample can bound the value."""

    has_running_interval = False

    reason: str

    def estimate(self, evidence: Evidence) -> Estimate:
        return NoInterval(evidence.value, self.reason)


@dataclasses.dataclass(frozen=True, kw_only=True)
class DeLongsMethod(Method):
    """DeLong's method, for one ROC curve of independent rows with equal weights."""

    # `sides(*views)` as `(..., 2, keys)`: the count of positives, and that of negatives.
    sides: Measure
    # `variance(*views)`, along a first axis of 1. It is NaN for a mean of several curves.
    variance: Measure

    def estimate(self, evidence: Evidence) -> Estimate:
        if not _is_one_case_each(evidence) or evidence.sample_info.weighted_positions:
            return NoInterval(evidence.value, "DeLong's method takes rows with no weights")
        (variance,) = evidence.measured(self.variance)
        if math.isnan(variance):
            reason = "DeLong's method takes one curve, with two cases or more on each side"
            return NoInterval(evidence.value, reason)
        sides = evidence.measured_left_out(self.sides)
        positives, negatives = sides[0]
        # The jackknife's changes are DeLong's placements, but for each side's n / (n - 1).
        factors = np.where(sides[1:, 0] < positives, 1 - 1 / positives, 1 - 1 / negatives)
        changes, _ = _Jackknife(evidence).changes()
        return DeLong(evidence.value, float(variance), changes * np.sqrt(factors), UNIT_RANGE)
