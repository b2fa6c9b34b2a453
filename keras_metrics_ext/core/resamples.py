"""A metric's statistics as they are and on resamples, from which its keys' estimates follow."""

import dataclasses
import math
from collections.abc import Callable, Hashable
from typing import Any, TypeAlias

import numpy as np

from keras_metrics_ext.core.keys import Result
from keras_metrics_ext.inputs.sample_info import SampleInfo
from keras_metrics_ext.inputs.units import Units
from keras_metrics_ext.intervals.cases import in_a_mean
from keras_metrics_ext.intervals.estimates import Estimate, NoInterval
from keras_metrics_ext.intervals.methods import Measure, Method
from keras_metrics_ext.state.statistic import Statistic
from keras_metrics_ext.state.view import StateView

# By key, an estimate for each group that the statistics are kept apart by, or just one.
Estimates: TypeAlias = dict[str, list[Estimate]]

_SHUFFLED = (
    "`block` needs rows in their order, and `fit` may shuffle them. Wrap the `Bootstrap` in "
    "`ValidationOnly`"
)


@dataclasses.dataclass(frozen=True)
class Resamples:
    """Three views of the state, which cost nothing until they are read."""

    plain: StateView
    # Its first axis has all the data, and then the data without each bucket in turn.
    left_out: StateView
    # Its first axis has the bootstrap resamples.
    drawn: StateView
    units: Units
    # The textbook method that the user asked for, if any.
    method: str | None = None

    def through(self, lend: Callable[[StateView], StateView]) -> "Resamples":
        """Return the resamples that a wrapper hands to its member."""
        return dataclasses.replace(
            self, plain=lend(self.plain), left_out=lend(self.left_out), drawn=lend(self.drawn)
        )

    def obstacle(self, statistic: Statistic) -> str | None:
        """Return why this statistic can have no interval, or None."""
        if self.left_out.snapshot(statistic) is None:
            return "it has seen no data"
        for fault, count in self.left_out.refusals(statistic).items():
            return fault.describe(count).removesuffix(".")
        if self.units.block and self.sample_info(statistic).training_batches:
            return _SHUFFLED
        return None

    def sample_info(self, statistic: Statistic) -> SampleInfo:
        return SampleInfo.of(self.left_out.snapshot(statistic).sample_info)


def as_columns(results: list[Result]) -> np.ndarray:
    """Return the values of all keys, along a last axis."""
    columns = [np.asarray(r.value)[..., None] if r.parts is None else r.value for r in results]
    return np.concatenate(columns, axis=-1, dtype="float64")


@dataclasses.dataclass(eq=False)
class ResampledMetric:
    """One metric on the resamples. Each pass is made once, for all its keys and groups."""

    resamples: Resamples
    statistics: tuple[Statistic, ...]
    results: Callable[[StateView], list[Result]]
    cases: Measure
    _found: dict[Hashable, np.ndarray] = dataclasses.field(default_factory=dict, init=False)

    def values(self, state_view: StateView) -> np.ndarray:
        if id(state_view) not in self._found:
            self._found[id(state_view)] = as_columns(self.results(state_view))
        return self._found[id(state_view)]

    def measured(self, state_view: StateView, measure: Measure, *arguments: Any) -> np.ndarray:
        # A bound method as a key would make a reference cycle.
        is_own = getattr(measure, "__self__", None) is self
        key = (id(state_view), None if is_own else measure, arguments)
        if key not in self._found:
            views = map(state_view.view, self.statistics)
            self._found[key] = np.asarray(measure(*arguments, *views), "float64")
        return self._found[key]

    def cases_by_key(self, *views: Any) -> np.ndarray:
        cases = np.asarray(self.cases(*views), "float64")
        if cases.shape[-1] in (1, self.values(self.resamples.plain).shape[-1]):
            return cases
        return in_a_mean(cases)

    def estimates(self, method: Method) -> Estimates:
        results = self.results(self.resamples.plain)
        keys = [key for result in results for key in result.keys]
        values = self._found[id(self.resamples.plain)] = as_columns(results)
        obstacle = self.resamples.obstacle(self.statistics[0])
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
    """One key's and one group's part of a `ResampledMetric`."""

    def __init__(
        self, resampled: ResampledMetric, group: tuple[int, ...], column: int, value: float
    ) -> None:
        self._resampled = resampled
        self._resamples = resampled.resamples
        self._group = group
        self._column = column
        self.value = value
        self.noun = resampled.resamples.units.noun
        self.units_in = resampled.resamples.units.count_filling
        self.sample_info = resampled.resamples.sample_info(resampled.statistics[0])

    def _own(self, table: np.ndarray) -> np.ndarray:
        """Pick this key's entries from `(resamples, groups, ..., keys)`.

        One column may serve all keys.
        """
        return table[(slice(None), *self._group, ..., min(self._column, table.shape[-1] - 1))]

    def values_left_out(self) -> np.ndarray:
        return self._own(self._resampled.values(self._resamples.left_out))

    def values_drawn(self) -> np.ndarray:
        return self._own(self._resampled.values(self._resamples.drawn))

    def cases_left_out(self) -> np.ndarray:
        return self.measured_left_out(self._resampled.cases_by_key)

    def measured(self, measure: Measure, *arguments: Any) -> np.ndarray:
        return self._own(self._resampled.measured(self._resamples.plain, measure, *arguments))

    def measured_left_out(self, measure: Measure) -> np.ndarray:
        return self._own(self._resampled.measured(self._resamples.left_out, measure))
