"""How good the predicted probabilities are."""

import math
from dataclasses import KW_ONLY

import numpy as np

from keras_metrics_ext.core.arguments import argument, integer, one_of
from keras_metrics_ext.core.averaging import ClassMetric
from keras_metrics_ext.core.backend import ops
from keras_metrics_ext.core.readers.scores import (
    ScoreReader,
    probabilities,
    targets,
    true_class_scores,
)
from keras_metrics_ext.core.registry import register
from keras_metrics_ext.core.statistic import Batch, Statistic
from keras_metrics_ext.core.types import NAN, Tensor
from keras_metrics_ext.core.weighing import as_float
from keras_metrics_ext.statistics.calibration import (
    CalibrationStatistic,
    Reliability,
    ReliabilityCurve,
)
from keras_metrics_ext.statistics.sums import Sums, SumStatistic, Terms

# Stands for an infinite loss, which would turn a compensated sum into NaN.
_ENDLESS = 1e20
# scikit-learn clips float32 probabilities at their epsilon.
_MOST_CLIPPED_LOSS = -math.log(np.finfo("float32").eps)


class ScoreMetric(ClassMetric):
    """A metric on the model's scores."""

    def reader(self) -> ScoreReader:
        return ScoreReader(self.ignore_class, self.task, self.num_classes, self.from_logits)


class _MeanLoss(ScoreMetric):
    direction = "min"

    def loss(self, batch: Batch) -> Tensor:
        """`(N, 1)`, or `(N, labels)`."""
        raise NotImplementedError

    def _terms(self, batch: Batch) -> Terms:
        return Terms([self.loss(batch)], batch.known)

    def declare(self) -> tuple[Statistic, ...]:
        return (SumStatistic.of(self, self.reader(), self._terms),)

    def formula(self, sums: Sums) -> Tensor:
        return sums.pooled_mean


class BrierScore(_MeanLoss):
    """The mean squared error of the probabilities, summed over classes if there are over two."""

    key = "brier"

    def loss(self, batch: Batch) -> Tensor:
        squares = ops.square(probabilities(batch, self.from_logits) - as_float(targets(batch)))
        if batch.layout.kind != "multiclass":
            return squares
        return ops.sum(squares, axis=1, keepdims=True) * (0.5 if batch.layout.width == 2 else 1.0)


def _surprise(batch: Batch, from_logits: bool) -> Tensor:
    """The negative log of the probability given to what was true."""
    scores = batch.y_pred
    if batch.layout.kind == "multiclass" and from_logits:
        scores = scores - ops.max(scores, axis=1, keepdims=True)
        loss = ops.log(ops.sum(ops.exp(scores), axis=1, keepdims=True))
        loss = loss - true_class_scores(batch, scores)
    elif batch.layout.kind == "multiclass":
        loss = -ops.log(true_class_scores(batch, scores))
    elif from_logits:
        loss = ops.softplus(ops.where(batch.y_true, -scores, scores))
    else:
        loss = -ops.where(batch.y_true, ops.log(scores), ops.log1p(-scores))
    return ops.minimum(loss, _ENDLESS)


class LogLoss(_MeanLoss):
    """Cross-entropy in nats. Probabilities are clipped as in scikit-learn; logits are not."""

    key = "log_loss"

    def loss(self, batch: Batch) -> Tensor:
        loss = _surprise(batch, self.from_logits)
        return loss if self.from_logits else ops.minimum(loss, _MOST_CLIPPED_LOSS)


class Perplexity(_MeanLoss):
    """The exponential of the mean cross-entropy over all tokens of the epoch, unclipped."""

    key = "perplexity"

    def loss(self, batch: Batch) -> Tensor:
        return _surprise(batch, self.from_logits)

    def formula(self, sums: Sums) -> Tensor:
        return ops.exp(sums.pooled_mean)


class CalibrationError(ScoreMetric):
    """The gap between confidence and outcome, in bins of equal width.

    With two classes or several labels it judges the probability of a positive, and with more
    classes that of the top label.
    """

    key = "ece"
    direction = "min"

    _: KW_ONLY
    num_bins: int = argument(integer(1, 2**20), "How many bins cover 0 to 1.", default=15)
    norm: str = argument(
        one_of("mean", "max"),
        'The "mean" gap over samples, or the "max" over bins.',
        default="mean",
    )

    def declare(self) -> tuple[Statistic, ...]:
        return (CalibrationStatistic(self.reader(), self.num_bins),)

    def formula(self, bins: Reliability) -> Tensor:
        gaps, weight = ops.abs(bins.confidence - bins.outcome), ops.sum(bins.weight, axis=-1)
        if self.norm == "mean":
            return ops.sum(gaps, axis=-1) / weight
        widest = ops.max(ops.where(bins.weight > 0, gaps / bins.weight, 0.0), axis=-1)
        return ops.where(weight > 0, widest, NAN)

    def curve(self) -> ReliabilityCurve:
        """The reliability diagram so far."""
        return self.view().curve()


brier = register(BrierScore)
log_loss = register(LogLoss)
perplexity = register(Perplexity)
ece = register(CalibrationError)
