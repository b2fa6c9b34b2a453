"""Plain numbers from predictions, with no model."""

from collections.abc import Iterable, Sequence
from typing import Any, Unpack

from keras_metrics_ext.backend import on_host
from keras_metrics_ext.core.arrays import Data, prepared, state_view_of
from keras_metrics_ext.core.keys import keyed
from keras_metrics_ext.core.reading import explained_results
from keras_metrics_ext.core.types import MetricLike
from keras_metrics_ext.evaluation.known_units import KnownUnits
from keras_metrics_ext.evaluation.on_dask import is_partitioned, merged_views
from keras_metrics_ext.evaluation.options import (
    MetricOptions,
    as_collection,
    in_groups,
    split_names,
)
from keras_metrics_ext.evaluation.values import Values
from keras_metrics_ext.wrappers.foreign import refuse_foreign


@on_host()
def evaluate(
    metrics: Iterable[MetricLike] | MetricLike,
    y_true: Any,
    y_pred: Any,
    sample_weight: Any = None,
    x: Any = None,
    *,
    by: str | int | Sequence[str | int] | None = None,
    **shared: Unpack[MetricOptions],
) -> dict[str, float]:
    """Compute our metrics on arrays, tensors or tables.

    It works in float64, on a million numbers at a time. Beyond that it holds only what a metric
    must keep, such as the scores for an exact area. Dask's arrays and series are summarized
    where their partitions lie.

    >>> evaluate(["recall", "roc_auc"], [0, 1, 1, 0], [0.1, 0.9, 0.4, 0.6])
    {'recall': 0.5, 'roc_auc': 0.75}

    Args:
        metrics: Objects, functions or strings. The objects are left as they are.
        y_true: The labels or targets. Classes may be words or categories.
        y_pred: The predictions. Rows line up by position, not by index; a table's
            columns name the classes.
        sample_weight: As in `update_state`.
        x: A dict or table of side columns, for `by=`.
        by: A column of `x`, or a list of them. Each metric is then a `ByGroup` of its values.
        **shared: Arguments for each metric that takes them, such as `from_logits=True`.

    Returns:
        A dict of Python floats, under the keys that the metrics have in History.
    """
    names, options = split_names(shared)
    collection = in_groups(as_collection(metrics, **options), by, x)
    refuse_foreign(collection)
    data = Data(y_true, sample_weight, x)
    if is_partitioned(data, [y_pred]):
        collection, (state_view,), said = merged_views(collection, data, [y_pred], names)
    else:
        collection, data, (y_pred,), said = prepared(collection, data, [y_pred], names)
        if any(statistic.numbers_examples for statistic in collection._statistics):
            known = KnownUnits(data, [y_pred])
            collection = known.told(collection)
            data = known.data()
        state_view = state_view_of(collection, data, y_pred)
    values = {k: float(v) for k, v in keyed(explained_results(collection, state_view)).items()}
    return Values(values, said["class_names"]) if said else values
