"""The four counts themselves, summed over classes unless an average is asked for."""

from keras_metrics_ext.backend.types import Tensor
from keras_metrics_ext.core.registry import register
from keras_metrics_ext.metrics.classification.counting import CountMetric
from keras_metrics_ext.statistics.counts import Counts


class _Count(CountMetric):
    default_average = "micro"


class TruePositives(_Count):
    """The number, or weight, of positives that are found."""

    key = "true_positives"

    def score(self, counts: Counts) -> Tensor:
        return counts.tp


class FalsePositives(_Count):
    """The number, or weight, of negatives that raise an alarm."""

    key = "false_positives"
    direction = "min"

    def score(self, counts: Counts) -> Tensor:
        return counts.fp


class FalseNegatives(_Count):
    """The number, or weight, of positives that are missed."""

    key = "false_negatives"
    direction = "min"

    def score(self, counts: Counts) -> Tensor:
        return counts.fn


class TrueNegatives(_Count):
    """The number, or weight, of negatives that are left alone."""

    key = "true_negatives"

    def score(self, counts: Counts) -> Tensor:
        return counts.tn


true_positives = register(TruePositives)
false_positives = register(FalsePositives)
false_negatives = register(FalseNegatives)
true_negatives = register(TrueNegatives)
