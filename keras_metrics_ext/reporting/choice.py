"""Chooses the report's metrics when the user names none: the compiled ones, then the task's."""

import warnings
from collections.abc import Sequence

import numpy as np

from keras_metrics_ext.core.composite import own_copy
from keras_metrics_ext.core.metric import Metric
from keras_metrics_ext.drawing.names import plain_name
from keras_metrics_ext.drawing.review import Review


def _values(review: Review, metric: Metric) -> list[float]:
    """Return the first model's values, or none if the metric cannot score these predictions."""
    try:
        with warnings.catch_warnings(action="ignore"):
            values = list(next(iter(review.values(metric).values())).values())
    except ValueError:  # It may need a side column that was not kept.
        return []
    return [] if np.isnan(values).all() else values


def chosen_metrics(review: Review, compiled: Sequence[Metric]) -> list[Metric]:
    """List the compiled metrics that can be scored here, and the task's that do not repeat them."""
    chosen: list[tuple[Metric, list[float]]] = []

    def is_repeated(metric: Metric) -> bool:
        names = {name for own, _ in chosen for name in (own.name, plain_name(own))}
        # "f1" and "macro_f1" are the same metric on multi-class data.
        alike = [values for own, values in chosen if type(own) is type(metric) and values]
        is_named = bool(names & {metric.name, plain_name(metric)})
        return is_named or bool(alike) and _values(review, metric) in alike

    for metric in compiled:
        if not is_repeated(metric) and (values := _values(review, metric)):
            chosen.append((metric, values))
    usual = (own_copy(metric, **review.shared) for metric in review.task.metrics(review))
    return [metric for metric, _ in chosen] + [m for m in usual if not is_repeated(m)]
