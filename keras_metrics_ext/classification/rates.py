"""The rates and ratios of diagnostic testing."""

from keras_metrics_ext.backend import ops
from keras_metrics_ext.backend.types import Tensor
from keras_metrics_ext.classification.counting import (
    CountMetric,
    RateMetric,
    UndefinedAsNaN,
)
from keras_metrics_ext.classification.statistics.counts import Counts
from keras_metrics_ext.core.registry import register
from keras_metrics_ext.intervals.estimates import (
    FROM_ZERO,
    SIGNED_UNIT_RANGE,
)


class Specificity(RateMetric):
    """The share of actual negatives that are predicted negative: tn / (tn + fp).

    >>> y_true, y_pred = [0, 1, 1, 0, 1, 0, 0], [0.1, 0.9, 0.4, 0.6, 0.8, 0.3, 0.2]
    >>> metric = Specificity()
    >>> metric.update_state(y_true, y_pred)
    >>> round(float(metric.result()), 3)
    0.75
    """

    key = "specificity"

    def part(self, counts: Counts) -> Tensor:
        return counts.tn

    def whole(self, counts: Counts) -> Tensor:
        return counts.tn + counts.fp


class NegativePredictiveValue(RateMetric):
    """The share of predicted negatives that are right: tn / (tn + fn).

    >>> y_true, y_pred = [0, 1, 1, 0, 1, 0, 0], [0.1, 0.9, 0.4, 0.6, 0.8, 0.3, 0.2]
    >>> metric = NegativePredictiveValue()
    >>> metric.update_state(y_true, y_pred)
    >>> round(float(metric.result()), 3)
    0.75
    """

    key = "npv"

    def part(self, counts: Counts) -> Tensor:
        return counts.tn

    def whole(self, counts: Counts) -> Tensor:
        return counts.tn + counts.fn


class FalsePositiveRate(RateMetric):
    """The share of negatives that are predicted positive: fp / (fp + tn).

    >>> y_true, y_pred = [0, 1, 1, 0, 1, 0, 0], [0.1, 0.9, 0.4, 0.6, 0.8, 0.3, 0.2]
    >>> metric = FalsePositiveRate()
    >>> metric.update_state(y_true, y_pred)
    >>> round(float(metric.result()), 3)
    0.25
    """

    key = "fpr"
    direction = "min"

    def part(self, counts: Counts) -> Tensor:
        return counts.fp

    def whole(self, counts: Counts) -> Tensor:
        return counts.tn + counts.fp


class FalseNegativeRate(RateMetric):
    """The share of positives that are missed: fn / (fn + tp).

    >>> y_true, y_pred = [0, 1, 1, 0, 1, 0, 0], [0.1, 0.9, 0.4, 0.6, 0.8, 0.3, 0.2]
    >>> metric = FalseNegativeRate()
    >>> metric.update_state(y_true, y_pred)
    >>> round(float(metric.result()), 3)
    0.333
    """

    key = "fnr"
    direction = "min"

    def part(self, counts: Counts) -> Tensor:
        return counts.fn

    def whole(self, counts: Counts) -> Tensor:
        return counts.support


class FalseDiscoveryRate(RateMetric):
    """The share of predicted positives that are wrong: fp / (fp + tp).

    >>> y_true, y_pred = [0, 1, 1, 0, 1, 0, 0], [0.1, 0.9, 0.4, 0.6, 0.8, 0.3, 0.2]
    >>> metric = FalseDiscoveryRate()
    >>> metric.update_state(y_true, y_pred)
    >>> round(float(metric.result()), 3)
    0.333
    """

    key = "fdr"
    direction = "min"

    def part(self, counts: Counts) -> Tensor:
        return counts.fp

    def whole(self, counts: Counts) -> Tensor:
        return counts.predicted


class FalseOmissionRate(RateMetric):
    """The share of predicted negatives that are wrong: fn / (fn + tn).

    >>> y_true, y_pred = [0, 1, 1, 0, 1, 0, 0], [0.1, 0.9, 0.4, 0.6, 0.8, 0.3, 0.2]
    >>> metric = FalseOmissionRate()
    >>> metric.update_state(y_true, y_pred)
    >>> round(float(metric.result()), 3)
    0.25
    """

    key = "false_omission_rate"
    direction = "min"

    def part(self, counts: Counts) -> Tensor:
        return counts.fn

    def whole(self, counts: Counts) -> Tensor:
        return counts.fn + counts.tn


class Informedness(CountMetric):
    """Youden's J: recall + specificity - 1.

    >>> y_true, y_pred = [0, 1, 1, 0, 1, 0, 0], [0.1, 0.9, 0.4, 0.6, 0.8, 0.3, 0.2]
    >>> metric = Informedness()
    >>> metric.update_state(y_true, y_pred)
    >>> round(float(metric.result()), 3)
    0.417

    References:
        Youden (1950), Index for rating diagnostic tests.
    """

    key = "informedness"
    _limits = SIGNED_UNIT_RANGE

    def score(self, counts: Counts) -> Tensor:
        return counts.recall - counts.fpr


class Markedness(CountMetric):
    """Precision + negative predictive value - 1.

    >>> y_true, y_pred = [0, 1, 1, 0, 1, 0, 0], [0.1, 0.9, 0.4, 0.6, 0.8, 0.3, 0.2]
    >>> metric = Markedness()
    >>> metric.update_state(y_true, y_pred)
    >>> round(float(metric.result()), 3)
    0.417

    References:
        Powers (2011), Evaluation: from precision, recall and F-measure to ROC, informedness,
        markedness and correlation.
    """

    key = "markedness"
    _limits = SIGNED_UNIT_RANGE

    def score(self, counts: Counts) -> Tensor:
        return counts.precision - counts.fn / (counts.fn + counts.tn)


class GeometricMean(CountMetric):
    """The square root of recall times specificity, for each class against the rest.

    >>> y_true, y_pred = [0, 1, 1, 0, 1, 0, 0], [0.1, 0.9, 0.4, 0.6, 0.8, 0.3, 0.2]
    >>> metric = GeometricMean()
    >>> metric.update_state(y_true, y_pred)
    >>> round(float(metric.result()), 3)
    0.707

    References:
        Kubat and Matwin (1997), Addressing the curse of imbalanced training sets: one-sided
        selection.
    """

    key = "geometric_mean"

    def score(self, counts: Counts) -> Tensor:
        return ops.sqrt(counts.recall * counts.specificity)


class PositiveLikelihoodRatio(UndefinedAsNaN):
    """Recall over the false positive rate.

    >>> y_true, y_pred = [0, 1, 1, 0, 1, 0, 0], [0.1, 0.9, 0.4, 0.6, 0.8, 0.3, 0.2]
    >>> metric = PositiveLikelihoodRatio()
    >>> metric.update_state(y_true, y_pred)
    >>> round(float(metric.result()), 3)
    2.667
    """

    key = "positive_likelihood_ratio"
    _limits = FROM_ZERO

    def score(self, counts: Counts) -> Tensor:
        return counts.recall / counts.fpr


class NegativeLikelihoodRatio(UndefinedAsNaN):
    """The false negative rate over specificity.

    >>> y_true, y_pred = [0, 1, 1, 0, 1, 0, 0], [0.1, 0.9, 0.4, 0.6, 0.8, 0.3, 0.2]
    >>> metric = NegativeLikelihoodRatio()
    >>> metric.update_state(y_true, y_pred)
    >>> round(float(metric.result()), 3)
    0.444
    """

    key = "negative_likelihood_ratio"
    _limits = FROM_ZERO
    direction = "min"

    def score(self, counts: Counts) -> Tensor:
        return counts.fn / counts.support / counts.specificity


class DiagnosticOddsRatio(UndefinedAsNaN):
    """The odds of a positive prediction for a positive, over those for a negative: (tp tn) / (fp
    fn).

    >>> y_true, y_pred = [0, 1, 1, 0, 1, 0, 0], [0.1, 0.9, 0.4, 0.6, 0.8, 0.3, 0.2]
    >>> metric = DiagnosticOddsRatio()
    >>> metric.update_state(y_true, y_pred)
    >>> round(float(metric.result()), 3)
    6.0

    References:
        Glas et al. (2003), The diagnostic odds ratio: a single indicator of test performance.
    """

    key = "diagnostic_odds_ratio"
    _limits = FROM_ZERO

    def score(self, counts: Counts) -> Tensor:
        return (counts.tp / counts.fn) * (counts.tn / counts.fp)


class Prevalence(RateMetric):
    """The share of labels that are positive.

    Formula: (tp + fn) / (tp + fp + fn + tn).

    >>> y_true, y_pred = [0, 1, 1, 0, 1, 0, 0], [0.1, 0.9, 0.4, 0.6, 0.8, 0.3, 0.2]
    >>> metric = Prevalence()
    >>> metric.update_state(y_true, y_pred)
    >>> round(float(metric.result()), 3)
    0.429
    """

    key = "prevalence"
    direction = None

    def part(self, counts: Counts) -> Tensor:
        return counts.support

    def whole(self, counts: Counts) -> Tensor:
        return counts.total


class PrevalenceThreshold(UndefinedAsNaN):
    """The prevalence below which precision drops: sqrt(fpr) / (sqrt(recall) + sqrt(fpr)).

    >>> y_true, y_pred = [0, 1, 1, 0, 1, 0, 0], [0.1, 0.9, 0.4, 0.6, 0.8, 0.3, 0.2]
    >>> metric = PrevalenceThreshold()
    >>> metric.update_state(y_true, y_pred)
    >>> round(float(metric.result()), 3)
    0.38

    References:
        Balayla (2020), Prevalence threshold and the geometry of screening curves.
    """

    key = "prevalence_threshold"
    direction = "min"

    def score(self, counts: Counts) -> Tensor:
        return ops.sqrt(counts.fpr) / (ops.sqrt(counts.recall) + ops.sqrt(counts.fpr))


class PredictedPositiveRate(RateMetric):
    """The share of predictions that are positive.

    Formula: (tp + fp) / (tp + fp + fn + tn).

    >>> y_true, y_pred = [0, 1, 1, 0, 1, 0, 0], [0.1, 0.9, 0.4, 0.6, 0.8, 0.3, 0.2]
    >>> metric = PredictedPositiveRate()
    >>> metric.update_state(y_true, y_pred)
    >>> round(float(metric.result()), 3)
    0.429
    """

    key = "predicted_positive_rate"
    direction = None

    def part(self, counts: Counts) -> Tensor:
        return counts.predicted

    def whole(self, counts: Counts) -> Tensor:
        return counts.total


specificity = register(Specificity)
npv = register(NegativePredictiveValue)
fpr = register(FalsePositiveRate)
fnr = register(FalseNegativeRate)
fdr = register(FalseDiscoveryRate)
false_omission_rate = register(FalseOmissionRate)
informedness = register(Informedness)
markedness = register(Markedness)
geometric_mean = register(GeometricMean)
positive_likelihood_ratio = register(PositiveLikelihoodRatio)
negative_likelihood_ratio = register(NegativeLikelihoodRatio)
diagnostic_odds_ratio = register(DiagnosticOddsRatio)
prevalence = register(Prevalence)
prevalence_threshold = register(PrevalenceThreshold)
predicted_positive_rate = register(PredictedPositiveRate)
