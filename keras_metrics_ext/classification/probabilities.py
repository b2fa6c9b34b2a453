"""How good the predicted probabilities are."""

import math
from typing import Any, cast

import numpy as np

from keras_metrics_ext.backend import backend, ops
from keras_metrics_ext.backend.types import NAN, Direction, Tensor
from keras_metrics_ext.classification.averaging import ClassMetric
from keras_metrics_ext.classification.readers.scores import (
    ProbabilityReader,
    ScoreReader,
    probabilities,
    soft_targets,
    true_class_scores,
)
from keras_metrics_ext.core.metric import reader_for
from keras_metrics_ext.core.registry import register
from keras_metrics_ext.core.sums import RowSumStatistic, Sums, SumStatistic, Terms
from keras_metrics_ext.inputs.batch import Batch, Layout
from keras_metrics_ext.inputs.shapes import as_float
from keras_metrics_ext.intervals.cases import of_two_sides
from keras_metrics_ext.intervals.estimates import AT_MOST_ONE, FROM_ZERO, Limits
from keras_metrics_ext.intervals.methods import JackknifeT, Method
from keras_metrics_ext.state.statistic import Statistic

# Stands for an infinite loss, which would turn a compensated sum into NaN.
_ENDLESS = 1e20


class ScoreMetric(ClassMetric):
    """A metric on the model's scores."""

    def reader(self, kind: type[ScoreReader] = ScoreReader) -> ScoreReader:
        return reader_for(self, kind, self.task, self.num_classes, self.from_logits)


class _MeanLoss(ScoreMetric):
    direction = cast(Direction, "min")
    _is_smooth = True
    _unit = "row"
    _limits = FROM_ZERO

    def loss(self, batch: Batch) -> Tensor:
        """Return each position's loss, as `(N, 1)` or `(N, labels)`."""
        raise NotImplementedError

    def _terms(self, batch: Batch) -> Terms:
        return Terms([self.loss(batch)], batch.known)

    def declare(self) -> tuple[Statistic, ...]:
        return (RowSumStatistic.of(self, self.reader(ProbabilityReader), self._terms),)

    def formula(self, sums: Sums) -> Tensor:
        return sums.pooled_mean


class BrierScore(_MeanLoss):
    """The mean squared error of the probabilities, summed over classes if there are over two.

    Formula: the mean of (probability - label)².

    >>> y_true, y_pred = [0, 1, 1, 0, 1, 0, 0], [0.1, 0.9, 0.4, 0.6, 0.8, 0.3, 0.2]
    >>> metric = BrierScore()
    >>> metric.update_state(y_true, y_pred)
    >>> round(float(metric.result()), 3)
    0.13

    References:
        Brier (1950), Verification of forecasts expressed in terms of probability. His score sums
        over both of two classes; ours is half that, as scikit-learn's is.
    """

    key = "brier"

    def loss(self, batch: Batch) -> Tensor:
        squares = ops.square(as_float(probabilities(batch)) - soft_targets(batch))
        if batch.layout.kind != "multiclass":
            return squares
        return ops.sum(squares, axis=1, keepdims=True) * (0.5 if batch.layout.width == 2 else 1.0)


def _negative_log(chances: Tensor, rest: Tensor, most: float) -> Tensor:
    """Compute -log(`chances`), capped at `most`, with a finite gradient.

    `rest` is 1 - `chances`.
    """
    is_high = rest < 0.5
    is_possible = chances > 0
    near_one = -ops.log1p(-ops.where(is_high, rest, 0.0))
    loss = ops.where(is_high, near_one, -ops.log(ops.where(is_possible, chances, 1.0)))
    return ops.where(is_possible, ops.minimum(loss, most), most)


def _cross_entropy(batch: Batch, most: float) -> Tensor:
    """Return the cross-entropy of the labels, in which no class costs more than `most`."""
    scores = batch.y_pred
    labels = batch.soft_labels
    from_logits = batch.layout.are_logits
    if batch.layout.kind != "multiclass":
        if from_logits:
            sides = [ops.minimum(ops.softplus(as_float(x)), most) for x in (-scores, scores)]
        else:
            pair = as_float(scores), as_float(1.0 - scores)
            sides = [_negative_log(a, b, most) for a, b in (pair, pair[::-1])]
        labels = soft_targets(batch)
        return labels * sides[0] + (1.0 - labels) * sides[1]
    if from_logits:
        scores = as_float(scores - ops.stop_gradient(ops.max(scores, axis=1, keepdims=True)))
        whole = ops.log(ops.sum(ops.exp(scores), axis=1, keepdims=True))
    scores = true_class_scores(batch, scores) if labels is None else scores
    if from_logits:
        loss = ops.minimum(whole - scores, most)
    else:
        loss = _negative_log(as_float(scores), as_float(1.0 - scores), most)
    return loss if labels is None else ops.sum(labels * loss, axis=1, keepdims=True)


class LogLoss(_MeanLoss):
    """Cross-entropy in nats. Probabilities are clipped as in scikit-learn; logits are not.

    Formula: the mean of -log(the probability of the true class).

    >>> y_true, y_pred = [0, 1, 1, 0, 1, 0, 0], [0.1, 0.9, 0.4, 0.6, 0.8, 0.3, 0.2]
    >>> metric = LogLoss()
    >>> metric.update_state(y_true, y_pred)
    >>> round(float(metric.result()), 3)
    0.407
    """

    key = "log_loss"

    def loss(self, batch: Batch) -> Tensor:
        # scikit-learn clips probabilities at the epsilon of their dtype.
        most = -math.log(np.finfo(backend.dtype_of(batch.y_pred)).eps)
        return _cross_entropy(batch, _ENDLESS if batch.layout.are_logits else most)


class Perplexity(_MeanLoss):
    """The exponential of the mean cross-entropy over all tokens of the epoch, unclipped.

    >>> y_true, y_pred = [0, 1, 2], [[0.5, 0.3, 0.2], [0.6, 0.3, 0.1], [0.6, 0.3, 0.1]]
    >>> metric = Perplexity()
    >>> metric.update_state(y_true, y_pred)
    >>> round(float(metric.result()), 3)
    4.055

    References:
        Jelinek et al. (1977), Perplexity: a measure of the difficulty of speech recognition tasks.
    """

    key = "perplexity"
    _pools_before_its_formula = True
    _limits = Limits(1.0)
    _undefined_when = "a true class was given a probability of 0"

    def loss(self, batch: Batch) -> Tensor:
        return _cross_entropy(batch, _ENDLESS)

    def formula(self, sums: Sums) -> Tensor:
        return ops.exp(sums.pooled_mean)


class _Skill(_MeanLoss):
    """One minus a loss divided by that of always predicting the classes' shares."""

    direction = "max"
    _unit = "rows"
    _undefined_when = "only one class occurs"
    _limits = AT_MOST_ONE

    def _method(self, layout: Layout) -> Method:
        return JackknifeT(self._limits, " of the rarer class")

    def _cases(self, *views: Any) -> np.ndarray:
        _, positives, negatives, _ = views[0].totals
        cases = of_two_sides(positives, negatives)
        return cases.sum(axis=-1, keepdims=True) if views[0].layout.kind == "multiclass" else cases

    def _terms(self, batch: Batch) -> Terms:
        labels = soft_targets(batch)
        return Terms(
            [self.loss(batch) + 0.0 * labels, labels, 1.0 - labels, labels * (1.0 - labels)],
            batch.known,
        )

    def declare(self) -> tuple[Statistic, ...]:
        return (SumStatistic.of(self, self.reader(ProbabilityReader), self._terms),)

    def by_chance(self, layout: Layout, shares: Tensor, rest: Tensor, softness: Tensor) -> Tensor:
        raise NotImplementedError

    def formula(self, sums: Sums) -> Tensor:
        loss, *means = (total / sums.weight for total in sums.totals)
        chance = self.by_chance(sums.layout, *means)
        if sums.layout.kind == "multiclass":
            chance = ops.sum(chance, axis=-1, keepdims=True)
        return ops.mean(1.0 - loss / ops.where(chance > 0, chance, NAN), axis=-1)


class D2LogLoss(_Skill, LogLoss):
    """The share of the log loss of a constant prediction that the model removes.

    Formula: 1 - log loss / the log loss of the classes' shares.

    >>> y_true, y_pred = [0, 1, 1, 0, 1, 0, 0], [0.1, 0.9, 0.4, 0.6, 0.8, 0.3, 0.2]
    >>> metric = D2LogLoss()
    >>> metric.update_state(y_true, y_pred)
    >>> round(float(metric.result()), 3)
    0.405
    """

    key = "d2_log_loss"

    def by_chance(self, layout: Layout, shares: Tensor, rest: Tensor, softness: Tensor) -> Tensor:
        sides = (shares,) if layout.kind == "multiclass" else (shares, rest)
        return -sum(x * ops.log(ops.where(x > 0, x, 1.0)) for x in sides)


class D2Brier(_Skill, BrierScore):
    """The Brier skill score: the share of a constant prediction's error that the model removes.

    Formula: 1 - Brier score / the Brier score of the classes' shares.

    >>> y_true, y_pred = [0, 1, 1, 0, 1, 0, 0], [0.1, 0.9, 0.4, 0.6, 0.8, 0.3, 0.2]
    >>> metric = D2Brier()
    >>> metric.update_state(y_true, y_pred)
    >>> round(float(metric.result()), 3)
    0.469
    """

    key = "d2_brier"

    def by_chance(self, layout: Layout, shares: Tensor, rest: Tensor, softness: Tensor) -> Tensor:
        return (shares * rest - softness) * (0.5 if layout == Layout("multiclass", 2) else 1.0)


d2_log_loss = register(D2LogLoss)
d2_brier = register(D2Brier)
brier = register(BrierScore)
log_loss = register(LogLoss)
perplexity = register(Perplexity)
