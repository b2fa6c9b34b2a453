"""The kinds of metric that need different intervals. Each metric names the one that suits it."""

import abc
import dataclasses
import math
from collections.abc import Callable
from typing import Any, Protocol

import numpy as np

from keras_metrics_ext.inputs.sample_info import SampleInfo
from keras_metrics_ext.intervals.calibration import Bins, LargestGap, MeanGap
from keras_metrics_ext.intervals.estimates import (
    ANY_NUMBER,
    UNIT_RANGE,
    Estimate,
    Limits,
    NoInterval,
)
from keras_metrics_ext.intervals.shares import Binomial, Share
from keras_metrics_ext.intervals.spread import FEW, Spread

# A function of a metric's views, whose last axis has an entry for each key or one for all.
Measure = Callable[..., np.ndarray]

# The bootstrap sees only a part of what choosing a maximum gains, and the threshold that was
# chosen does about as much worse on new data again.
_OPTIMISM = 2.5
_FREEDOM_OF_RANKS = 60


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
        """How many units it takes to fill the buckets as evenly as so many equal ones."""

    def values_left_out(self) -> np.ndarray: ...

    def values_drawn(self) -> np.ndarray:
        """The value on each bootstrap resample of the buckets."""

    def cases_left_out(self) -> np.ndarray:
        """The weight of the cases that the value rests on."""

    def measured(self, measure: Measure, *arguments: Any) -> np.ndarray: ...

    def measured_left_out(self, measure: Measure) -> np.ndarray: ...


def _effective_count(parts: np.ndarray) -> float:
    """How many equal parts would be as evenly spread as these (Kish, 1965)."""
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
        self._evidence = evidence

    def changes(self) -> tuple[np.ndarray, np.ndarray]:
        """What each bucket adds to the value, and flags for those without which it has none."""
        values = self._evidence.values_left_out()
        changes = values[0] - values[1:]
        is_vital = ~np.isfinite(changes)
        return np.where(is_vital, 0.0, changes), is_vital

    def influence(self, changes: np.ndarray) -> np.ndarray:
        """Changes of one value, or of several along a second axis, as parts of their error."""
        if round(self.buckets) < 2:
            return changes
        centred = changes.copy()
        centred[self.holds_cases] -= changes[self.holds_cases].mean(axis=0)
        return centred * math.sqrt(1 - 1 / self.buckets)

    def bias(self, changes: np.ndarray) -> float:
        return -float(changes.sum()) * (1 - 1 / max(self.buckets, 1.0))


def _is_one_case_each(evidence: Evidence, by_example: bool = False) -> bool:
    """Whether each unit is one case, so that the cases are independent."""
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
        """The fields of a `Spread` that need no pass of the formula."""
        least, greatest = self.limits
        # A subclass, or `zero_division`, may have taken the value out of the usual range.
        limits = self.limits if least - 1e-6 <= evidence.value <= greatest + 1e-6 else ANY_NUMBER
        return {
            "value": evidence.value,
            "limits": limits,
            "units": jackknife.units,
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
            fields.update(units=min(jackknife.units, 1.0))
        return fields

    def estimate(self, evidence: Evidence) -> Estimate:
        return Spread(**self._fields(evidence, _Jackknife(evidence)))


@dataclasses.dataclass(frozen=True, kw_only=True)
class WithDisasters(JackknifeT):
    """A mean in which a rare example scores far above all others, as a missed organ does."""

    # `disaster(*views)`: what such an example scores, along a first axis of 1.
    disaster: Measure

    # With so many units, a disaster that none of them shows is taken not to happen.
    _ENOUGH = 200

    def estimate(self, evidence: Evidence) -> Estimate:
        fields = self._fields(evidence, _Jackknife(evidence))
        (worst,) = evidence.measured(self.disaster)
        share = max(1 - fields["units"] / self._ENOUGH, 0.0) / (fields["units"] + 1)
        return Spread(**fields, steps=(0.0, share * max(float(worst) - evidence.value, 0.0)))


@dataclasses.dataclass(frozen=True)
class ClopperPearson(JackknifeT):
    """A share of cases. It is exact if they are independent, and otherwise a score interval."""

    limits: Limits = UNIT_RANGE
    # Whether a whole example is one case, however many positions it has.
    by_example: bool = False

    def estimate(self, evidence: Evidence) -> Estimate:
        jackknife = _Jackknife(evidence)
        weight = evidence.sample_info.case_weight
        flip = weight / (jackknife.cases + weight)
        fields = self._fields(evidence, jackknife)
        fields.update(flip=flip, steps=(flip * evidence.value, flip * (1 - evidence.value)))
        is_counted = _is_one_case_each(evidence, self.by_example)
        if is_counted and not evidence.sample_info.weighted_positions:
            return Binomial(**fields, is_counted=True, cases=jackknife.cases)
        return Spread(**fields, is_counted=is_counted)


@dataclasses.dataclass(frozen=True, kw_only=True)
class OfCounts(JackknifeT):
    """Any formula of counts: a score interval, whose steps come from the formula itself."""

    # `nudged(weight, *views)`, along a first axis: the value with one more tp, fp, fn and tn of
    # that weight, and with all counts doubled.
    nudged: Measure

    def estimate(self, evidence: Evidence) -> Estimate:
        jackknife = _Jackknife(evidence)
        changes = evidence.measured(self.nudged, evidence.sample_info.case_weight) - evidence.value
        tp, fp, fn, tn, doubled = np.where(np.isfinite(changes), changes, 0.0).tolist()
        fields = self._fields(evidence, jackknife)
        fields.update(
            steps=(max(-tp, -fp, -fn, -tn, 0.0), max(tp, fp, fn, tn, 0.0)),
            flip=max(abs(tp - fn), abs(fp - tn)),
            is_counted=_is_one_case_each(evidence),
        )
        is_total = abs(doubled) > 1e-6 * abs(evidence.value)
        return Spread(**fields, bias=0.0 if is_total else jackknife.bias(jackknife.changes()[0]))


@dataclasses.dataclass(frozen=True, kw_only=True)
class Area(JackknifeT):
    """An area under a curve. For ROC AUC its variance is DeLong's."""

    limits: Limits = UNIT_RANGE
    # How many cases of a plain rate one case of this curve is worth, in theory.
    worth: float = 1.0

    def estimate(self, evidence: Evidence) -> Estimate:
        jackknife = _Jackknife(evidence)
        fields = self._fields(evidence, jackknife)
        if _is_one_case_each(evidence):
            # Ranks have no outliers, and theory backs the variance while there are few.
            fields["freedom"] += _FREEDOM_OF_RANKS
        return Share(
            **fields,
            few=2 * FEW,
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
class Rough(JackknifeT):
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
class Chosen(Rough):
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
        bias = _OPTIMISM * float(np.nanmean(draws))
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
class Unknown(JackknifeT):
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
        spread = Spread(**fields, draws=draws, bias=_OPTIMISM * _clear_mean(draws))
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
    """The mean, less what the luck of the draws could explain."""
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
