"""Plain numbers from predictions, with no model."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Unpack

from keras_metrics_ext.backend import on_host
from keras_metrics_ext.core.composite import own_copy
from keras_metrics_ext.core.family import leaves_of, statistics_of
from keras_metrics_ext.core.keys import keyed
from keras_metrics_ext.core.metric import Metric
from keras_metrics_ext.core.notices import warn_of_ambiguities
from keras_metrics_ext.core.reading import explained_results
from keras_metrics_ext.core.types import MetricLike
from keras_metrics_ext.evaluation.labels import Encoded, Values, encoded
from keras_metrics_ext.evaluation.options import MetricOptions, as_collection
from keras_metrics_ext.inputs.call import Call
from keras_metrics_ext.state.state import State
from keras_metrics_ext.state.view import StateView
from keras_metrics_ext.wrappers.foreign import refuse_foreign


@on_host()
def state_view_of(
    metric: Metric, y_true: Any, y_pred: Any, sample_weight: Any, x: Any
) -> StateView:
    """The metric's statistics of this data, in float64 and with no variables."""
    refuse_foreign(metric)
    state = State(metric.name)
    call = Call.of(y_true, y_pred, sample_weight, x)
    state.update(statistics_of(metric), call)
    warn_of_ambiguities(metric, state)
    return StateView(state.snapshots().get, is_final=True, expects_data=True)


def prepared(
    metric: Metric, y_true: Any, predictions: Sequence[Any], class_names: Any
) -> tuple[Any, Encoded]:
    """The data as numbers, and the metric with what the data says of its classes."""
    data = encoded(leaves_of(metric), y_true, predictions, class_names)
    return own_copy(metric, **data.options) if data.options else metric, data


def split_names(shared: Mapping[str, Any]) -> tuple[Any, dict[str, Any]]:
    """`class_names` serves to read words too, so it needs no metric that takes it."""
    return shared.get("class_names"), {k: v for k, v in shared.items() if k != "class_names"}


@on_host()
def evaluate(
    metrics: Iterable[MetricLike] | MetricLike,
    y_true: Any,
    y_pred: Any,
    sample_weight: Any = None,
    x: Any = None,
    **shared: Unpack[MetricOptions],
) -> dict[str, float]:
    """Our metrics on arrays or pandas objects, as Python floats under their keys in History.

    It works in float64, on a million numbers at a time. Beyond that it holds only what a metric
    must keep, such as the scores for an exact area.

    >>> evaluate(["recall", "roc_auc"], [0, 1, 1, 0], [0.1, 0.9, 0.4, 0.6])
    {'recall': 0.5, 'roc_auc': 0.75}

    Args:
        metrics: Objects, functions or strings. The objects are left as they are.
        y_true: The labels or targets. Classes may be words or pandas categories.
        y_pred: The predictions. pandas objects line up by position, not by index; a DataFrame's
            columns name the classes.
        sample_weight: As in `update_state`.
        x: A dict or table of side columns, for `by=`.
        **shared: Arguments for each metric that takes them, such as `from_logits=True`.
    """
    names, options = split_names(shared)
    collection, data = prepared(as_collection(metrics, **options), y_true, [y_pred], names)
    state_view = state_view_of(collection, data.y_true, data.predictions[0], sample_weight, x)
    values = {k: float(v) for k, v in keyed(explained_results(collection, state_view)).items()}
    return Values(values, data.options["class_names"]) if data.options else values
