"""A metric's statistics as they are and on resamples, from which its keys' estimates follow."""

import dataclasses
import math
from collections.abc import Callable, Hashable
from typing import Any, TypeAlias

import numpy as np

from keras_metrics_ext.core.keys import Result
from keras_metrics_ext.inputs.sample_info import Census
from keras_metrics_ext.inputs.units import Units
from keras_metrics_ext.intervals.cases import in_a_mean
from keras_metrics_ext.intervals.estimates import Estimate, NoInterval
from keras_metrics_ext.intervals.methods import Measure, Method
from keras_metrics_ext.state.statistic import Statistic
from keras_metrics_ext.state.view import Readout

# By key, an estimate for each group that the statistics are kept apart by, or just one.
Estimates: TypeAlias = dict[str, list[Estimate]]

_SHUFFLED = (
    "`block` needs rows in their order, and `fit` may shuffle them. Wrap the `Bootstrap` in "
    "`ValidationOnly`"
)


@dataclasses.dataclass(frozen=True)
class Trials:
    """Three readouts, which cost nothing until they are read."""

    plain: Readout
    # With a first axis: all the data, then all but each bucket in turn.
    left_out: Readout
    # With a first axis of bootstrap resamples.
    drawn: Readout
    units: Units

    def through(self, lend: Callable[[Readout], Readout]) -> "Trials":
        """The trials that a wrapper hands to its member."""
        return Trials(lend(self.plain), lend(self.left_out), lend(self.drawn), self.units)

    def obstacle(self, statistic: Statistic) -> str | None:
        """Why nothing of this statistic can have an interval."""
        if self.left_out.source(statistic) is None:
            return "it has seen no data"
        for fault, count in self.left_out.fault_counts(statistic).items():
            return fault.describe(count).removesuffix(".")
        if self.units.block and self.census(statistic).training_batches:
            return _SHUFFLED
        return None

    def census(self, statistic: Statistic) -> Census:
        return Census.of(self.left_out.source(statistic).census)


def as_columns(results: list[Result]) -> np.ndarray:
    """The values of all keys, along a last axis."""
    columns = [np.asarray(r.value)[..., None] if r.parts is None else r.value for r in results]
    return np.concatenate(columns, axis=-1, dtype="float64")


@dataclasses.dataclass(eq=False)
class Survey:
    """One metric on the trials. Each pass is made once, for all its keys and groups."""

    trials: Trials
    # The first may be a stand-in that nothing was counted for.
    statistics: tuple[Statistic, ...]
    results: Callable[[Readout], list[Result]]
    cases: Measure
    _found: dict[Hashable, np.ndarray] = dataclasses.field(default_factory=dict, init=False)

    def values(self, readout: Readout) -> np.ndarray:
        if id(readout) not in self._found:
            self._found[id(readout)] = as_columns(self.results(readout))
        return self._found[id(readout)]

    def measured(self, readout: Readout, measure: Measure, *arguments: Any) -> np.ndarray:
        key = (id(readout), measure, arguments)
        if key not in self._found:
            views = map(readout.view, self.statistics)
            self._found[key] = np.asarray(measure(*arguments, *views), "float64")
        return self._found[key]

    def cases_by_key(self, *views: Any) -> np.ndarray:
        cases = np.asarray(self.cases(*views), "float64")
        if cases.shape[-1] in (1, self.values(self.trials.plain).shape[-1]):
            return cases
        return in_a_mean(cases)

    def estimates(self, method: Method) -> Estimates:
        results = self.results(self.trials.plain)
        keys = [key for result in results for key in result.keys]
        values = self._found[id(self.trials.plain)] = as_columns(results)
        obstacle = self.trials.obstacle(self.statistics[-1])
        found: Estimates = {key: [] for key in keys}
        for *group, column in np.ndindex(values.shape):
            value = float(values[(*group, column)])
            if obstacle or not math.isfinite(value):
                estimate: Estimate = NoInterval(value, obstacle or "it has no finite value")
            else:
                estimate = method.estimate(_Evidence(self, tuple(group), column, value))
            found[keys[column]].append(estimate)
        return found


class _Evidence:
    """One key's and one group's part of a survey."""

    def __init__(self, survey: Survey, group: tuple[int, ...], column: int, value: float) -> None:
        self._survey = survey
        self._trials = survey.trials
        self._group = group
        self._column = column
        self.value = value
        self.noun = survey.trials.units.noun
        self.units_in = survey.trials.units.count_filling
        self.census = survey.trials.census(survey.statistics[-1])

    def _own(self, table: np.ndarray) -> np.ndarray:
        """From `(trials, groups, ..., keys)`, where one column may stand for all keys."""
        return table[(slice(None), *self._group, ..., min(self._column, table.shape[-1] - 1))]

    def values_left_out(self) -> np.ndarray:
        return self._own(self._survey.values(self._trials.left_out))

    def values_drawn(self) -> np.ndarray:
        return self._own(self._survey.values(self._trials.drawn))

    def cases_left_out(self) -> np.ndarray:
        return self.measured_left_out(self._survey.cases_by_key)

    def measured(self, measure: Measure, *arguments: Any) -> np.ndarray:
        return self._own(self._survey.measured(self._trials.plain, measure, *arguments))

    def measured_left_out(self, measure: Measure) -> np.ndarray:
        return self._own(self._survey.measured(self._trials.left_out, measure))
