"""Base classes for metrics that are formulas of true and false positives and negatives."""

from dataclasses import KW_ONLY

from keras_metrics_ext.core.arguments import (
    PROBABILITY,
    ZERO_DIVISION,
    argument,
    either,
    list_of,
    refusal,
)
from keras_metrics_ext.core.averaging import Averaged, ClassMetric, take_columns
from keras_metrics_ext.core.backend import ops
from keras_metrics_ext.core.metric import Parts
from keras_metrics_ext.core.readers.decisions import DecisionReader
from keras_metrics_ext.core.statistic import Batch, Statistic
from keras_metrics_ext.core.types import FLOAT_MAX, NAN, Tensor
from keras_metrics_ext.core.weighing import as_float, both
from keras_metrics_ext.statistics.counts import Counts, CountStatistic
from keras_metrics_ext.statistics.sums import Sums, SumStatistic, Terms

THRESHOLD = either(PROBABILITY, list_of(PROBABILITY, "a list of one for each label"))
WITH_SAMPLES = (*Averaged.averages, "samples")


def zero_division_argument(default: float) -> float:
    about = "The value where the formula divides by zero. Averages skip NaN."
    return argument(ZERO_DIVISION, about, default=default)


def finite_or(values: Tensor, fallback: float) -> Tensor:
    return ops.where(ops.abs(values) <= FLOAT_MAX, values, fallback)


class DecisionMetric(ClassMetric):
    """A metric on the classes that the model chose."""

    _: KW_ONLY
    threshold: float | tuple[float, ...] | None = argument(
        THRESHOLD,
        "A probability, or one per label, above which a score is positive; 0.5 if None. Giving "
        "it makes labels that are shaped like `y_pred` multi-label.",
        default=None,
    )

    def check(self) -> None:
        super().check()
        if self.task == "multiclass" and self.threshold is not None:
            allowed = 'None with task="multiclass", where the arg-max decides'
            raise refusal("threshold", allowed, self.threshold)

    def reader(self, kind: type[DecisionReader] = DecisionReader) -> DecisionReader:
        return kind(
            self.ignore_class, self.task, self.num_classes, self.from_logits, self.threshold
        )

    def declare(self) -> tuple[Statistic, ...]:
        return (CountStatistic(self.reader()),)


class CountMetric(DecisionMetric, Averaged):
    """A formula of each class's counts. Subclasses give `score`, and may divide by zero in it."""

    _: KW_ONLY
    zero_division: float = zero_division_argument(0.0)

    def score(self, counts: Counts) -> Tensor:
        raise NotImplementedError

    def defined_score(self, counts: Counts) -> Tensor:
        return finite_or(self.score(counts), self.zero_division)

    def declare(self) -> tuple[Statistic, ...]:
        if self.average == "samples":
            return (SumStatistic.of(self, self.reader(), self._row_scores),)
        return super().declare()

    def formula(self, view: Counts | Sums) -> Tensor | Parts:
        if isinstance(view, Sums):
            return finite_or(view.mean[..., 0], self.zero_division)
        return self.averaged(view, self.defined_score, self.zero_division)

    def _row_scores(self, batch: Batch) -> Terms:
        if batch.layout.kind != "multilabel":
            allowed = f'"samples" only with task="multilabel", but the input is {batch.layout}'
            raise refusal("average", allowed, self.average)
        self.check_classes(batch.layout.width)
        truth, guess = batch.y_true, batch.y_pred
        cells = [
            as_float(both(cell, batch.known))
            for cell in (truth & guess, ~truth & guess, truth & ~guess, ~(truth | guess))
        ]
        cells = [take_columns(cell, self.labels) if self.labels else cell for cell in cells]
        scores = self.defined_score(Counts(batch.layout, *cells).pooled())
        return Terms([scores], scores == scores)


class UndefinedAsNaN(CountMetric):
    """A count metric for which 0 would be a misleading stand-in."""

    _: KW_ONLY
    zero_division: float = zero_division_argument(NAN)


class OverallMetric(CountMetric):
    """A count metric with a multi-class form of its own, used unless an average is asked for."""

    def overall(self, counts: Counts) -> Tensor:
        raise NotImplementedError

    def formula(self, view: Counts | Sums) -> Tensor | Parts:
        if self.picks_classes or isinstance(view, Sums) or view.layout.kind != "multiclass":
            return super().formula(view)
        return finite_or(self.overall(view), self.zero_division)
