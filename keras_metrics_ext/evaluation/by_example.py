"""A metric's value for each example."""

import functools
from collections.abc import Mapping
from typing import Any, cast

import numpy as np

from keras_metrics_ext.backend import on_host
from keras_metrics_ext.backend.types import NAN
from keras_metrics_ext.core.arguments import refusal
from keras_metrics_ext.core.arrays import Data
from keras_metrics_ext.core.composite import Composite, Transparent, Wrapper
from keras_metrics_ext.core.examples import each_apart
from keras_metrics_ext.core.keys import keyed
from keras_metrics_ext.core.metric import Metric
from keras_metrics_ext.core.notices import warn_of_findings, warn_once
from keras_metrics_ext.core.sums import Terms
from keras_metrics_ext.inputs.batch import Batch
from keras_metrics_ext.inputs.call import Call
from keras_metrics_ext.inputs.faults import add_findings, findings_of
from keras_metrics_ext.inputs.pieces import pieces_of
from keras_metrics_ext.inputs.shapes import mean_of_defined
from keras_metrics_ext.state.statistic import Statistic
from keras_metrics_ext.state.view import Snapshot, StateView
from keras_metrics_ext.wrappers.collection import Collection
from keras_metrics_ext.wrappers.foreign import refuse_foreign
from keras_metrics_ext.wrappers.per_example import PerExample

_ROWS_AT_A_TIME = 4096


class NoValueForOne(ValueError):
    """The metric has none for one example."""


def _no_value(metric: Metric) -> ValueError:
    advice = metric._statistics[0].reader.for_one_example
    if isinstance(metric, Wrapper):
        advice = f"the metric inside it, `{type(metric.metric).__name__}`"
    return NoValueForOne(
        f"`{metric.name}` has no value for one example: it sets examples against each other. Try "
        f"{advice}."
    )


class _InsideEachExample(PerExample):
    """For a metric such as Dice, which has a value only if an example has several positions."""

    def _terms(self, batch: Batch) -> Terms:
        if len(batch.reducer.shape) == 1:
            raise _no_value(self.metric)
        return super()._terms(batch)


def _for_each_example(metric: Metric) -> Metric:
    if isinstance(metric, Transparent) and isinstance(metric, Composite):
        return metric._rewrapped(_for_each_example)
    if metric._unit != "rows":
        return metric
    if isinstance(metric, Composite):
        raise _no_value(metric)
    return _InsideEachExample(metric, name=metric.name)


def _state_view_by_example(metric: Metric, call: Call) -> StateView:
    snapshots = {}
    for statistic in metric._statistics:
        batch = cast(Batch, statistic.read(call, None))
        if batch.ambiguity:
            warn_once(metric, "layout", f"`{metric.name}` {batch.ambiguity}", UserWarning)
        summary = statistic.summarize(each_apart(batch))
        findings = findings_of(statistic.faults(batch), batch.hints)
        snapshots[statistic] = Snapshot(statistic.layout(batch), summary, findings)
    return StateView(snapshots.get, leading=(batch.reducer.shape[0],), expects_data=True)


def _warn_of_input(metric: Metric, state_views: list[StateView]) -> bool:
    """Warn as for the whole data set, and return whether any value was invalid."""

    def summed(statistic: Statistic) -> Snapshot:
        snapshots = [state_view.snapshot(statistic) for state_view in state_views]
        findings = functools.reduce(add_findings, (snapshot.findings for snapshot in snapshots))
        return Snapshot(snapshots[0].layout, None, findings)

    whole = StateView(summed)
    warn_of_findings(metric, whole)
    return any(map(whole.refusals, metric._statistics))


@on_host()
def values_by_example(metric: Metric, data: Data, y_pred: Any) -> dict[str, np.ndarray]:
    """Return each example's value, by key.

    It is NaN if undefined, and for all after invalid input.
    """
    refuse_foreign(metric)
    if isinstance(metric, Collection):
        found = (values_by_example(member, data, y_pred) for member in metric.members)
        return {key: values for each in found for key, values in each.items()}
    metric = _for_each_example(metric)
    call = data.call(y_pred)
    state_views = [
        _state_view_by_example(metric, piece) for piece in pieces_of(call, _ROWS_AT_A_TIME)
    ]
    pieces = [keyed(metric._results(state_view)) for state_view in state_views]
    spoilt = NAN if _warn_of_input(metric, state_views) else 0.0
    return {key: np.concatenate([piece[key] for piece in pieces]) + spoilt for key in pieces[0]}


def main_value_of(metric: Metric, values: Mapping[str, np.ndarray]) -> np.ndarray:
    """Return one value for each example: the metric's own key, or else the mean of its parts."""
    if metric.name in values:
        return values[metric.name]
    with on_host():
        return mean_of_defined(np.stack(list(values.values()), axis=-1))


def worst_first(metric: Metric, values: Mapping[str, np.ndarray], count: int) -> np.ndarray:
    """Return the indices of the worst examples that have a value. Equal ones keep their order."""
    if metric.direction is None:
        raise refusal(
            "metric", 'one for which higher or lower is better, such as "mae"', metric.name
        )
    merits = main_value_of(metric, values) * (1 if metric.direction == "max" else -1)
    return np.argsort(merits, kind="stable")[: min(count, np.count_nonzero(merits == merits))]
