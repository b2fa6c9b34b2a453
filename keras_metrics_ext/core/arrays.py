"""The one route from a user's arrays to a metric's statistics."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from keras_metrics_ext.backend import on_host
from keras_metrics_ext.core.copies import with_defaults
from keras_metrics_ext.core.family import leaves_of
from keras_metrics_ext.core.labels import Encoded, encoded, given_names, with_matching_columns
from keras_metrics_ext.core.metric import Metric
from keras_metrics_ext.core.notices import warn_of_ambiguities
from keras_metrics_ext.inputs.call import Call
from keras_metrics_ext.inputs.gate import as_array, lined_up
from keras_metrics_ext.state.readings import Readings
from keras_metrics_ext.state.statistic import Statistic
from keras_metrics_ext.state.view import Snapshot, StateView


class Data(NamedTuple):
    """What all models are scored against."""

    y_true: Any
    sample_weight: Any = None
    x: Any = None
    # See `Call.ranks`. It is needed where examples must share buckets.
    ranks: np.ndarray | None = None

    def call(self, y_pred: Any) -> Call:
        return Call.of(self.y_true, y_pred, self.sample_weight, self.x).changed(ranks=self.ranks)


def as_numbers(
    metric: Metric,
    y_true: Any,
    predictions: Sequence[Any],
    class_names: Any = None,
    prefers_names: bool = False,
) -> Encoded:
    """Convert users' data to arrays, and encode its labels if the metric is for classes."""
    predictions = list(map(as_array, predictions))
    y_true = lined_up(as_array(y_true), predictions[0])
    leaves = [leaf for leaf in leaves_of(metric) if leaf._statistics[0].reader.takes_words]
    if not leaves:
        named = {} if class_names is None else {"class_names": class_names}
        return Encoded(y_true, with_matching_columns(y_true, predictions), named)

    def order_matters(count: int) -> bool:
        return any(leaf._depends_on_class_order(count) for leaf in leaves)

    names = given_names(leaves, class_names)
    return encoded(y_true, predictions, names, order_matters, prefers_names)


def prepared(
    metric: Metric, data: Data, predictions: Sequence[Any], class_names: Any = None
) -> tuple[Any, Data, list[Any], dict[str, Any]]:
    """Return the metric with the data's class names, the data as numbers, and those class
    options.
    """
    y_true, predictions, options, _ = as_numbers(metric, data.y_true, predictions, class_names)
    data = Data(y_true, as_array(data.sample_weight), data.x)
    return with_defaults(metric, options) if options else metric, data, predictions, options


def summarized(metric: Metric, call: Call) -> dict[Statistic, Snapshot]:
    """Compute the metric's statistics for one call, without variables."""
    state = Readings(metric.name)
    state.update(metric._statistics, call)
    warn_of_ambiguities(metric, state)
    return state.snapshots()


@on_host()
def state_view_of(metric: Metric, data: Data, y_pred: Any) -> StateView:
    """Compute the metric's statistics for prepared data, in float64."""
    return StateView(summarized(metric, data.call(y_pred)).get, is_final=True, expects_data=True)
