"""The four counts themselves, summed over classes unless an average is asked for."""

import numpy as np

from keras_metrics_ext.backend.types import Tensor
from keras_metrics_ext.classification.counting import CountMetric
from keras_metrics_ext.classification.statistics.counts import Counts
from keras_metrics_ext.core.registry import register
from keras_metrics_ext.intervals.estimates import FROM_ZERO


class _Count(CountMetric):
    default_average = "micro"
    _limits = FROM_ZERO

    def _cases_by_class(self, counts: Counts) -> np.ndarray:
        return counts.total


class TruePositives(_Count):
    """The number, or weight, of positives that are found.

    >>> y_true, y_pred = [0, 1, 1, 0, 1, 0, 0], [0.1, 0.9, 0.4, 0.6, 0.8, 0.3, 0.2]
    >>> metric = TruePositives()
    >>> metric.update_state(y_true, y_pred)
    >>> round(float(metric.result()), 3)
    2.0
    """

    key = "true_positives"

    def score(self, counts: Counts) -> Tensor:
        return counts.tp


class FalsePositives(_Count):
    """The number, or weight, of negatives that are predicted positive.

    >>> y_true, y_pred = [0, 1, 1, 0, 1, 0, 0], [0.1, 0.9, 0.4, 0.6, 0.8, 0.3, 0.2]
    >>> metric = FalsePositives()
    >>> metric.update_state(y_true, y_pred)
    >>> round(float(metric.result()), 3)
    1.0
    """

    key = "false_positives"
    direction = "min"

    def score(self, counts: Counts) -> Tensor:
        return counts.fp


class FalseNegatives(_Count):
    """The number, or weight, of positives that are missed.

    >>> y_true, y_pred = [0, 1, 1, 0, 1, 0, 0], [0.1, 0.9, 0.4, 0.6, 0.8, 0.3, 0.2]
    >>> metric = FalseNegatives()
    >>> metric.update_state(y_true, y_pred)
    >>> round(float(metric.result()), 3)
    1.0
    """

    key = "false_negatives"
    direction = "min"

    def score(self, counts: Counts) -> Tensor:
        return counts.fn


class TrueNegatives(_Count):
    """The number, or weight, of negatives that are predicted negative.

    >>> y_true, y_pred = [0, 1, 1, 0, 1, 0, 0], [0.1, 0.9, 0.4, 0.6, 0.8, 0.3, 0.2]
    >>> metric = TrueNegatives()
    >>> metric.update_state(y_true, y_pred)
    >>> round(float(metric.result()), 3)
    3.0
    """

    key = "true_negatives"

    def score(self, counts: Counts) -> Tensor:
        return counts.tn


true_positives = register(TruePositives)
false_positives = register(FalsePositives)
false_negatives = register(FalseNegatives)
true_negatives = register(TrueNegatives)
