"""Plain numbers from predictions, with no model."""

from collections.abc import Iterable
from typing import Any

from keras_metrics_ext.backend import device, on_host
from keras_metrics_ext.compose.collection import Collection
from keras_metrics_ext.compose.foreign import refuse_foreign
from keras_metrics_ext.core.family import statistics_of
from keras_metrics_ext.core.keys import keyed
from keras_metrics_ext.core.metric import Metric
from keras_metrics_ext.core.notices import warn_of_possible_faults
from keras_metrics_ext.core.reading import explained_results
from keras_metrics_ext.core.readout import Readout
from keras_metrics_ext.core.state import State
from keras_metrics_ext.core.types import MetricLike
from keras_metrics_ext.inputs.batch import Call


@on_host()
def readout_of(metric: Metric, y_true: Any, y_pred: Any, sample_weight: Any, x: Any) -> Readout:
    """The metric's statistics of this data, in float64 and with no variables."""
    refuse_foreign(metric)
    state = State(metric.name)
    call = Call(y_true, y_pred, sample_weight, device.mask_of(y_pred), x)
    state.update(statistics_of(metric), call)
    warn_of_possible_faults(metric, state)
    sources = {statistic: slot.source for statistic, slot in state.slots.items()}
    return Readout(sources.get, is_final=True, expects_data=True)


def as_collection(metrics: Any, **shared: Any) -> Collection:
    is_one = isinstance(metrics, str) or callable(metrics)
    return Collection([metrics] if is_one else metrics, **shared)


@on_host()
def evaluate(
    metrics: Iterable[MetricLike] | MetricLike,
    y_true: Any,
    y_pred: Any,
    sample_weight: Any = None,
    x: Any = None,
) -> dict[str, float]:
    """Our metrics on arrays or pandas objects, as Python floats under their keys in History.

    It works in float64, on a million numbers at a time. Beyond that it holds only what a metric
    must keep, such as the scores for an exact area.

    >>> evaluate(["recall", "roc_auc"], [0, 1, 1, 0], [0.1, 0.9, 0.4, 0.6])
    {'recall': 0.5, 'roc_auc': 0.75}

    Args:
        metrics: Objects, functions or strings. The objects are left as they are.
        y_true: The labels or targets.
        y_pred: The predictions. pandas objects line up by position, not by index.
        sample_weight: As in `update_state`.
        x: A dict or table of side columns, for `by=`.
    """
    collection = as_collection(metrics)
    results = explained_results(
        collection, readout_of(collection, y_true, y_pred, sample_weight, x)
    )
    return {key: float(value) for key, value in keyed(results).items()}
