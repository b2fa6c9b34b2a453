"""Precision, recall, and the scores that balance them."""

from dataclasses import KW_ONLY

from keras_metrics_ext.backend import ops
from keras_metrics_ext.backend.types import Tensor
from keras_metrics_ext.classification.counting import (
    THRESHOLD,
    WITH_SAMPLES,
    CountMetric,
    RateMetric,
)
from keras_metrics_ext.classification.statistics.counts import Counts
from keras_metrics_ext.core.arguments import NOT_NEGATIVE, argument, number, refusal
from keras_metrics_ext.core.registry import alias, register
from keras_metrics_ext.core.types import Threshold


class _SpelledAsInKeras(RateMetric):
    averages = WITH_SAMPLES

    _: KW_ONLY
    thresholds: Threshold = argument(
        THRESHOLD, "Keras's spelling of a single `threshold`.", default=None
    )

    def check(self) -> None:
        if self.thresholds is not None:
            given = self.thresholds if isinstance(self.thresholds, tuple) else (self.thresholds,)
            if len(given) > 1 or self.threshold is not None:
                allowed = "one number, in place of `threshold`; use one metric for each threshold"
                raise refusal("thresholds", allowed, self.thresholds)
            self.threshold = given[0]
            self.thresholds = None
        super().check()


class Precision(_SpelledAsInKeras):
    """The share of predicted positives that are right: tp / (tp + fp).

    >>> y_true, y_pred = [0, 1, 1, 0, 1, 0, 0], [0.1, 0.9, 0.4, 0.6, 0.8, 0.3, 0.2]
    >>> metric = Precision()
    >>> metric.update_state(y_true, y_pred)
    >>> round(float(metric.result()), 3)
    0.667
    """

    key = "precision"
    counts_true_negatives = False

    def part(self, counts: Counts) -> Tensor:
        return counts.tp

    def whole(self, counts: Counts) -> Tensor:
        return counts.predicted


class Recall(_SpelledAsInKeras):
    """The share of actual positives that are predicted positive: tp / (tp + fn).

    >>> y_true, y_pred = [0, 1, 1, 0, 1, 0, 0], [0.1, 0.9, 0.4, 0.6, 0.8, 0.3, 0.2]
    >>> metric = Recall()
    >>> metric.update_state(y_true, y_pred)
    >>> round(float(metric.result()), 3)
    0.667
    """

    key = "recall"
    counts_true_negatives = False

    def part(self, counts: Counts) -> Tensor:
        return counts.tp

    def whole(self, counts: Counts) -> Tensor:
        return counts.support


class F1Score(CountMetric):
    """The harmonic mean of precision and recall: 2 tp / (2 tp + fp + fn).

    >>> y_true, y_pred = [0, 1, 1, 0], [0.1, 0.9, 0.4, 0.6]
    >>> metric = F1Score()
    >>> metric.update_state(y_true, y_pred)
    >>> round(float(metric.result()), 3)
    0.5
    """

    key = "f1"
    counts_true_negatives = False
    averages = WITH_SAMPLES

    def score(self, counts: Counts) -> Tensor:
        return counts.overlap(0.5, 0.5)


class FBetaScore(CountMetric):
    """The F-score in which recall matters `beta` times as much as precision.

    Formula: (1 + beta²) tp / ((1 + beta²) tp + beta² fn + fp).

    >>> y_true, y_pred = [0, 1, 1, 0, 1, 0, 0], [0.1, 0.9, 0.4, 0.6, 0.8, 0.3, 0.2]
    >>> metric = FBetaScore()
    >>> metric.update_state(y_true, y_pred)
    >>> round(float(metric.result()), 3)
    0.667

    References:
        van Rijsbergen (1979), Information Retrieval.
    """

    key = "fbeta"
    counts_true_negatives = False
    averages = WITH_SAMPLES

    beta: float = argument(
        number("a number of at least 0", lambda x: x >= 0),
        "Above 1 favours recall, below 1 precision; 0 is precision alone.",
        default=1.0,
    )

    def score(self, counts: Counts) -> Tensor:
        fp_price = 1 / (1 + self.beta * self.beta)
        return counts.overlap(fp_price, 1 / (1 + self.beta**-2) if self.beta else 0.0)


class FowlkesMallows(CountMetric):
    """The geometric mean of precision and recall (not the clustering index of that name).

    Formula: tp / sqrt((tp + fp) (tp + fn)).

    >>> y_true, y_pred = [0, 1, 1, 0, 1, 0, 0], [0.1, 0.9, 0.4, 0.6, 0.8, 0.3, 0.2]
    >>> metric = FowlkesMallows()
    >>> metric.update_state(y_true, y_pred)
    >>> round(float(metric.result()), 3)
    0.667

    References:
        Fowlkes and Mallows (1983), A method for comparing two hierarchical clusterings.
    """

    key = "fowlkes_mallows"
    counts_true_negatives = False

    def score(self, counts: Counts) -> Tensor:
        return ops.sqrt(counts.precision * counts.recall)


class Jaccard(CountMetric):
    """Intersection over union, over all pixels of the epoch: tp / (tp + fp + fn).

    >>> y_true, y_pred = [0, 1, 1, 0, 1, 0, 0], [0.1, 0.9, 0.4, 0.6, 0.8, 0.3, 0.2]
    >>> metric = Jaccard()
    >>> metric.update_state(y_true, y_pred)
    >>> round(float(metric.result()), 3)
    0.5

    References:
        Jaccard (1912), The distribution of the flora in the alpine zone.
    """

    key = "jaccard"
    counts_true_negatives = False
    averages = WITH_SAMPLES

    def score(self, counts: Counts) -> Tensor:
        return counts.overlap(1.0, 1.0)


class Dice(F1Score):
    """The Dice coefficient over all pixels of the epoch, which is F1 by another name.

    Formula: 2 tp / (2 tp + fp + fn).

    >>> y_true, y_pred = [0, 1, 1, 0, 1, 0, 0], [0.1, 0.9, 0.4, 0.6, 0.8, 0.3, 0.2]
    >>> metric = Dice()
    >>> metric.update_state(y_true, y_pred)
    >>> round(float(metric.result()), 3)
    0.667

    References:
        Dice (1945), Measures of the amount of ecologic association between species.
    """

    key = "dice"
    counts_true_negatives = False


class Tversky(CountMetric):
    """Overlap with a cost for each kind of mistake: tp / (tp + alpha fp + beta fn).

    >>> y_true, y_pred = [0, 1, 1, 0, 1, 0, 0], [0.1, 0.9, 0.4, 0.6, 0.8, 0.3, 0.2]
    >>> metric = Tversky()
    >>> metric.update_state(y_true, y_pred)
    >>> round(float(metric.result()), 3)
    0.667

    References:
        Tversky (1977), Features of similarity.
    """

    key = "tversky"
    counts_true_negatives = False
    averages = WITH_SAMPLES

    alpha: float = argument(NOT_NEGATIVE, "The cost of a false positive.", default=0.5)
    beta: float = argument(NOT_NEGATIVE, "The cost of a false negative.", default=0.5)

    def score(self, counts: Counts) -> Tensor:
        return counts.overlap(self.alpha, self.beta)


precision = register(Precision)
recall = register(Recall)
f1 = register(F1Score)
get_f1 = alias(F1Score, "get_f1", averages=())
fbeta = register(FBetaScore)
fowlkes_mallows = register(FowlkesMallows)
jaccard = register(Jaccard)
iou = alias(Jaccard, "iou")
dice = register(Dice)
tversky = register(Tversky)
