"""Areas under, and points on, the ROC and precision-recall curves.

Scores are binned, so memory is constant, and scores that share a bin count as tied.
"""

from dataclasses import KW_ONLY
from typing import ClassVar

from keras_metrics_ext.core.arguments import (
    PROBABILITY,
    argument,
    checked,
    integer,
    number,
)
from keras_metrics_ext.core.averaging import Averaged
from keras_metrics_ext.core.backend import ops
from keras_metrics_ext.core.metric import Parts
from keras_metrics_ext.core.registry import register
from keras_metrics_ext.core.statistic import Statistic
from keras_metrics_ext.core.types import NAN, Tensor
from keras_metrics_ext.metrics.probabilities import ScoreMetric
from keras_metrics_ext.statistics.histogram import NUM_BINS, Curve, Histogram, HistogramStatistic


class CurveMetric(ScoreMetric, Averaged):
    """A formula of each class's curve against the rest. It is NaN for a one-sided class."""

    # The curve that a plot of this metric shows.
    curve_kind: ClassVar[str] = "roc"

    _: KW_ONLY
    num_bins: int | None = argument(
        NUM_BINS, "Bins per class: by default 8,192, and fewer past 64 classes.", default=None
    )

    def score(self, histogram: Histogram) -> Tensor:
        raise NotImplementedError

    def declare(self) -> tuple[Statistic, ...]:
        return (HistogramStatistic(self.reader(), self.num_bins),)

    def formula(self, histogram: Histogram) -> Tensor | Parts:
        return self.averaged(histogram, lambda h: ops.where(h.has_both_classes, self.score(h), NAN))

    def curve(self, class_id: int | None = None) -> Curve:
        """The curve so far of `class_id`; by default of the positive class, or all pooled."""
        histogram = self.view()
        average, classes = self.resolve(histogram.layout)
        if class_id is not None:
            last = histogram.layout.num_classes - 1
            classes = (checked("class_id", integer(0, last), class_id),)
        return histogram.select(classes).pooled().curve()


def _over_bins(x: Tensor) -> Tensor:
    return ops.sum(x, axis=-1)


class ROCAUC(CurveMetric):
    """The area under the ROC curve: the chance that a positive outscores a negative."""

    key = "roc_auc"

    _: KW_ONLY
    max_fpr: float | None = argument(
        number("a number above 0 and at most 1", lambda x: 0 < x <= 1),
        "Stop at this false positive rate, and standardize the area as scikit-learn does.",
        default=None,
    )

    def score(self, histogram: Histogram) -> Tensor:
        if self.max_fpr is None:
            wins = histogram.negatives * (histogram.tp - 0.5 * histogram.positives)
            return _over_bins(wins) / (histogram.support * histogram.fp[..., -1])
        run, rise = histogram.fpr_steps, histogram.recall_steps
        width = ops.minimum(ops.maximum(self.max_fpr - (histogram.fpr - run), 0.0), run)
        height = histogram.recall - rise + 0.5 * rise * width / ops.maximum(run, 1e-30)
        by_chance = 0.5 * self.max_fpr**2
        return 0.5 + 0.5 * (_over_bins(width * height) - by_chance) / (self.max_fpr - by_chance)


class AveragePrecision(CurveMetric):
    """The mean of the precision at each positive: the area under the precision-recall steps."""

    key = "average_precision"
    curve_kind = "precision_recall"

    def score(self, histogram: Histogram) -> Tensor:
        return _over_bins(histogram.positives * histogram.precision) / histogram.support


class EqualErrorRate(CurveMetric):
    """The false positive rate where the ROC curve makes it equal the false negative rate."""

    key = "eer"
    direction = "min"

    def score(self, histogram: Histogram) -> Tensor:
        run, step = histogram.fpr_steps, histogram.fpr_steps + histogram.recall_steps
        still_to_go = 1.0 - (histogram.fpr + histogram.recall - step)
        return _over_bins(run * ops.clip(still_to_go / ops.maximum(step, 1e-30), 0.0, 1.0))


class KolmogorovSmirnov(CurveMetric):
    """The widest gap between the score distributions of positives and negatives."""

    key = "ks"

    def score(self, histogram: Histogram) -> Tensor:
        return ops.max(ops.abs(histogram.recall - histogram.fpr), axis=-1)


def _best(values: Tensor, allowed: Tensor) -> Tensor:
    return ops.max(ops.where(allowed, values, 0.0), axis=-1)


# A rate that equals its target must pass, however float32 rounded the two.
_ROUNDING = 2.0**-22


class RecallAtPrecision(CurveMetric):
    """The highest recall at which precision is at least `precision`; 0 if there is none."""

    key = "recall_at_precision"
    curve_kind = "precision_recall"

    precision: float = argument(PROBABILITY, "The least precision to accept.", default=0.9)

    def score(self, histogram: Histogram) -> Tensor:
        return _best(histogram.recall, histogram.precision >= self.precision * (1 - _ROUNDING))


class PrecisionAtRecall(CurveMetric):
    """The highest precision at which recall is at least `recall`."""

    key = "precision_at_recall"
    curve_kind = "precision_recall"

    recall: float = argument(PROBABILITY, "The least recall to accept.", default=0.9)

    def score(self, histogram: Histogram) -> Tensor:
        return _best(histogram.precision, histogram.recall >= self.recall * (1 - _ROUNDING))


class RecallAtFPR(CurveMetric):
    """The highest recall at which the false positive rate is at most `fpr`."""

    key = "recall_at_fpr"

    fpr: float = argument(PROBABILITY, "The highest false positive rate to accept.", default=0.01)

    def score(self, histogram: Histogram) -> Tensor:
        return _best(histogram.recall, histogram.fpr <= self.fpr * (1 + _ROUNDING))


roc_auc = register(ROCAUC)
average_precision = register(AveragePrecision)
eer = register(EqualErrorRate)
ks = register(KolmogorovSmirnov)
recall_at_precision = register(RecallAtPrecision)
precision_at_recall = register(PrecisionAtRecall)
recall_at_fpr = register(RecallAtFPR)
