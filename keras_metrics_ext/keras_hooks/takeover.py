"""Puts our metrics in place of those that Keras made of "accuracy", "precision" and their kin."""

import contextlib
from typing import Any

import keras

from keras_metrics_ext.classification.keras_strings import IN_PLACE_OF_KERAS
from keras_metrics_ext.core.metric import Metric
from keras_metrics_ext.inputs.batch import ANY_WIDTH
from keras_metrics_ext.inputs.call import Call
from keras_metrics_ext.keras_hooks import compiled
from keras_metrics_ext.state.step import call_of


def _takes(metric: Metric, call: Call) -> bool:
    (reader,) = {statistic.reader for statistic in metric._statistics}
    for reading in (call, call.fallen_back):
        with contextlib.suppress(ValueError):
            layout = reader.batch_of(reading, None).layout
            return layout.width != ANY_WIDTH or getattr(metric, "pools_classes", False)
    return False


def take_over(container: Any, y_true: Any, y_pred: Any) -> None:
    """On each output whose loss is a classifier's, if ours can read its shapes."""
    given = compiled.given_to(container)
    strings = IN_PLACE_OF_KERAS.keys() & {each for each in given if isinstance(each, str)}
    flatten = getattr(container, "_flatten_y", keras.tree.flatten)
    for groups in (container._flat_metrics, container._flat_weighted_metrics) if strings else ():
        for group, labels, output in zip(groups, flatten(y_true), flatten(y_pred), strict=False):
            call = call_of(labels, output, None, None)
            said = call.convention
            if not group or said.are_exclusive is None and said.ignore_class is None:
                continue
            for place, metric in enumerate(group.metrics):
                is_made = not isinstance(metric, Metric) and all(metric is not g for g in given)
                if is_made and metric.name in strings:
                    ours = IN_PLACE_OF_KERAS[metric.name](name=metric.name)
                    group.metrics[place] = ours if _takes(ours, call) else metric
