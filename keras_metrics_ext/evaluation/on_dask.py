"""Summarizes each partition where it lies, and merges the summaries in a tree.

Every task is a pure function, so one that Dask runs again still counts once.
"""

import functools
import itertools
import sys
import uuid
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from keras_metrics_ext.backend import on_host
from keras_metrics_ext.core.arrays import Data, as_numbers
from keras_metrics_ext.core.copies import with_defaults
from keras_metrics_ext.core.family import leaves_of
from keras_metrics_ext.core.labels import MixedLabels, given_names, same_reading
from keras_metrics_ext.core.metric import Metric
from keras_metrics_ext.core.notices import warn_of_ambiguities
from keras_metrics_ext.inputs.gate import as_array
from keras_metrics_ext.inputs.partitions import distinct_values, is_lazy, partitions_of
from keras_metrics_ext.state.readings import Readings
from keras_metrics_ext.state.statistic import Statistic
from keras_metrics_ext.state.view import Snapshot, StateView


class Summary(NamedTuple):
    """The merged summaries of some partitions."""

    # What their data said of its classes.
    said: dict[str, Any]
    # For each model, a snapshot for each of the metric's distinct statistics.
    snapshots: list[list[Snapshot | None]]
    ambiguities: dict[Statistic, str]
    # See `Encoded.are_names`.
    are_names: tuple[bool, ...] | None = None


def is_partitioned(data: Data, predictions: Sequence[Any]) -> bool:
    columns = data.x.values() if isinstance(data.x, dict) else [data.x]
    return any(map(is_lazy, (data.y_true, data.sample_weight, *columns, *predictions)))


def for_each_partition(
    function: Callable[..., Any], data: Data, predictions: Sequence[Any]
) -> list[Any]:
    """Return a delayed call of `function(y_true, sample_weight, x, *predictions)` per partition."""
    delayed = sys.modules["dask"].delayed(function, name=f"summarize-{uuid.uuid4().hex}")
    return [delayed(*inputs) for inputs in partitions_of([*data[:3], *predictions])]


def _exported(metric: Metric, state: Readings) -> list[Snapshot | None]:
    return [state.usual.export(statistic) for statistic in dict.fromkeys(metric._statistics)]


@on_host()
def summary_of(
    metric: Metric,
    names: Any,
    y_true: Any,
    weights: Any,
    x: Any,
    *predictions: Any,
    prefers_names: bool = False,
) -> Summary | None:
    """Summarize one partition. Return None if it is empty."""
    if not any(map(len, (y_true, *predictions))):
        return None
    y_true, scores, said, are_names = as_numbers(metric, y_true, predictions, names, prefers_names)
    metric = with_defaults(metric, said) if said else metric
    data = Data(y_true, as_array(weights), x)
    states = [Readings(metric.name, lasts=True) for _ in scores]
    for state, y_pred in zip(states, scores, strict=True):
        state.update(metric._statistics, data.call(y_pred))
    snapshots = [_exported(metric, state) for state in states]
    return Summary(said, snapshots, states[0].ambiguities, are_names)


@on_host()
def merged_summary(metric: Metric, first: Summary | None, second: Summary | None) -> Summary | None:
    if first is None or second is None:
        return first or second
    are_names = same_reading(first.are_names, second.are_names)
    if first.said != second.said:
        raise ValueError(
            "The partitions differ in their classes. Pass `class_names=`. Received: "
            f"{first.said.get('class_names')} and {second.said.get('class_names')}"
        )
    metric = with_defaults(metric, first.said)
    snapshots = []
    for pair in zip(first.snapshots, second.snapshots, strict=True):
        state = Readings(metric.name, lasts=True)
        for own in pair:
            by_statistic = zip(dict.fromkeys(metric._statistics), own, strict=True)
            state.absorb({statistic: snapshot for statistic, snapshot in by_statistic if snapshot})
        snapshots.append(_exported(metric, state))
    return Summary(first.said, snapshots, first.ambiguities | second.ambiguities, are_names)


def views_of(metric: Any, summary: Summary | None) -> tuple[Any, list[StateView], dict[str, Any]]:
    """Return the metric with the data's class names, each model's view, and those class options."""
    if summary is None:
        raise ValueError("The data is empty: no partition has a row.")
    metric = with_defaults(metric, summary.said) if summary.said else metric
    state = Readings(metric.name)
    state.ambiguities = summary.ambiguities
    warn_of_ambiguities(metric, state)
    by_model = (
        dict(zip(dict.fromkeys(metric._statistics), own, strict=True)) for own in summary.snapshots
    )
    return (
        metric,
        [StateView(own.get, is_final=True, expects_data=True) for own in by_model],
        summary.said,
    )


def _holds_unlisted_words(data: Any) -> bool:
    dtype = getattr(data, "dtype", None)
    if str(dtype) == "category":
        return not data.cat.known if is_lazy(data) else False
    return getattr(dtype, "kind", "f") in "OUS"


def _class_names(metric: Metric, y_true: Any, predictions: Sequence[Any]) -> Any:
    """List the classes in a first pass if labels and predictions are words.

    A partition may lack some.
    """
    leaves = [leaf for leaf in leaves_of(metric) if leaf._statistics[0].reader.takes_words]
    sides = [y_true, *predictions]
    if not leaves or given_names(leaves) or not all(map(_holds_unlisted_words, sides)):
        return None
    found = [distinct_values(y) if is_lazy(y) else np.asarray(as_array(y)) for y in sides]
    words = np.concatenate([np.ravel(own) for own in found])
    return as_numbers(metric, words, [words]).options.get("class_names")


def _summary_of_all(
    metric: Any, data: Data, predictions: Sequence[Any], names: Any, prefers_names: bool
) -> Summary | None:
    summarize = functools.partial(summary_of, metric, names, prefers_names=prefers_names)
    parts = for_each_partition(summarize, data, predictions)
    merge = sys.modules["dask"].delayed(
        functools.partial(merged_summary, metric), name=f"merge-{uuid.uuid4().hex}"
    )
    while len(parts) > 1:
        pairs = zip(parts[::2], parts[1::2], strict=False)
        parts = [*itertools.starmap(merge, pairs), *parts[len(parts) // 2 * 2 :]]
    return parts[0].compute()


def merged_views(
    metric: Any, data: Data, predictions: Sequence[Any], names: Any
) -> tuple[Any, list[StateView], dict[str, Any]]:
    """Summarize all partitions, and return what `views_of` does."""
    names = _class_names(metric, data.y_true, predictions) if names is None else names
    try:
        summary = _summary_of_all(metric, data, predictions, names, prefers_names=False)
    except MixedLabels:  # Some partition has shown that the labels are names, so all of them are.
        summary = _summary_of_all(metric, data, predictions, names, prefers_names=True)
    return views_of(metric, summary)
