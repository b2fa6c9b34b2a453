"""Metrics that depend on the order of the whole epoch's values, computed exactly from kept rows.

A weight counts as that many repeats of its row.
"""

import functools
from dataclasses import KW_ONLY
from typing import Any

import numpy as np

from keras_metrics_ext.backend.types import NAN, Tensor
from keras_metrics_ext.core.arguments import PROBABILITY, argument
from keras_metrics_ext.core.registry import alias, register
from keras_metrics_ext.core.row_metric import ABOUT_MAX_SAMPLES, MAX_SAMPLES, RowMetric
from keras_metrics_ext.inputs.batch import Layout
from keras_metrics_ext.intervals.estimates import (
    AT_MOST_ONE,
    FROM_ZERO,
    SIGNED_UNIT_RANGE,
)
from keras_metrics_ext.intervals.methods import (
    BootstrapVariance,
    Method,
)
from keras_metrics_ext.regression.errors import TWEEDIE_POWER, TweedieDeviance, pinball
from keras_metrics_ext.regression.outputs import CONSTANT, RegressionMetric
from keras_metrics_ext.regression.statistics.pairs import inversions, ties
from keras_metrics_ext.state.kept_rows import KeptRows, RowStatistic
from keras_metrics_ext.state.statistic import Statistic


class _OrderMetric(RowMetric, RegressionMetric):
    _is_smooth = False
    _undefined_when = CONSTANT

    _: KW_ONLY
    max_samples: int | None = argument(MAX_SAMPLES, ABOUT_MAX_SAMPLES, default=None)

    def on_column(self, y_true: np.ndarray, y_pred: np.ndarray, weights: np.ndarray) -> float:
        raise NotImplementedError

    def declare(self) -> tuple[Statistic, ...]:
        return (RowStatistic(self.reader(), self.max_samples),)

    def _cases(self, *views: Any) -> np.ndarray:
        def known(y_true: np.ndarray, y_pred: np.ndarray, weights: np.ndarray) -> np.ndarray:
            return np.abs(weights) * ~np.isnan(y_true)

        return views[0].rows.totals(known, views[0].layout.width)

    def per_output(self, kept: KeptRows) -> Tensor:
        return self.on_rows(kept.rows, self._on_columns, (kept.layout.width,))

    def _on_columns(
        self, y_true: np.ndarray, y_pred: np.ndarray, weights: np.ndarray
    ) -> list[float]:
        weights = np.abs(weights[:, 0], dtype="float64")
        values = []
        for true, pred in zip(y_true.T.astype("float64"), y_pred.T.astype("float64"), strict=True):
            known = ~np.isnan(true)
            values.append(
                self.on_column(true[known], pred[known], weights[known]) if known.any() else NAN
            )
        return values


def _centred_ranks(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    places, tied = ties(values, weights)
    ends = np.cumsum(tied)
    return (ends - (tied + ends[-1]) / 2)[places]


class SpearmanCorrelation(_OrderMetric):
    """The correlation of the ranks, with ties at their mean rank; NaN if either is constant.

    >>> y_true, y_pred = [1, 2, 4, 8], [2, 1, 5, 6]
    >>> metric = SpearmanCorrelation()
    >>> metric.update_state(y_true, y_pred)
    >>> round(float(metric.result()), 3)
    0.8

    References:
        Spearman (1904), The proof and measurement of association between two things.
    """

    key = "spearman"
    _limits = SIGNED_UNIT_RANGE

    def on_column(self, y_true: np.ndarray, y_pred: np.ndarray, weights: np.ndarray) -> float:
        a = _centred_ranks(y_true, weights)
        b = _centred_ranks(y_pred, weights)
        return weights @ (a * b) / np.sqrt((weights @ (a * a)) * (weights @ (b * b)))


class KendallTau(_OrderMetric):
    """Kendall's tau-b: pairs in the right order minus pairs in the wrong one, allowing for ties.

    Formula: (concordant - discordant) / sqrt(pairs untied in y_true times pairs untied in y_pred).

    >>> y_true, y_pred = [1, 2, 4, 8], [2, 1, 5, 6]
    >>> metric = KendallTau()
    >>> metric.update_state(y_true, y_pred)
    >>> round(float(metric.result()), 3)
    0.667

    References:
        Kendall (1945), The treatment of ties in ranking problems.
    """

    key = "kendall_tau"
    _limits = SIGNED_UNIT_RANGE

    def on_column(self, y_true: np.ndarray, y_pred: np.ndarray, weights: np.ndarray) -> float:
        a, tied_a = ties(y_true, weights)
        b, tied_b = ties(y_pred, weights)
        joint, tied_joint = ties(a * len(tied_b) + b, weights)
        apart_a, apart_b, apart_either = (
            (t.sum() ** 2 - t @ t) / 2 for t in (tied_a, tied_b, tied_joint)
        )
        order = np.argsort(joint)
        balance = (
            apart_a
            + apart_b
            - apart_either
            - 2 * inversions(b[order], weights[order], weights[order])
        )
        return balance / np.sqrt(apart_a * apart_b) if apart_a * apart_b > 0 else NAN


class MedianAbsoluteError(_OrderMetric):
    """The median of |y_pred - y_true|.

    >>> y_true, y_pred = [1, 2, 4, 8], [2, 1, 5, 6]
    >>> metric = MedianAbsoluteError()
    >>> metric.update_state(y_true, y_pred)
    >>> round(float(metric.result()), 3)
    1.0
    """

    key = "median_absolute_error"
    direction = "min"
    _limits = FROM_ZERO

    def _method(self, layout: Layout) -> Method:
        return BootstrapVariance(self._limits)

    def on_column(self, y_true: np.ndarray, y_pred: np.ndarray, weights: np.ndarray) -> float:
        errors = np.abs(y_pred - y_true)
        order = np.argsort(errors)
        ends = np.cumsum(weights[order])
        middle = [(ends < ends[-1] / 2).sum(), (ends <= ends[-1] / 2).sum()]
        return errors[order[middle]].mean()


class _Skill(_OrderMetric):
    """One minus a loss divided by that of the best constant prediction."""

    _undefined_when = "there are fewer than two samples, or values outside the loss's domain"
    _limits = AT_MOST_ONE

    def loss(self, y_true: np.ndarray, y_pred: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def best_constant(self, y_true: np.ndarray, weights: np.ndarray) -> float:
        raise NotImplementedError

    def on_column(self, y_true: np.ndarray, y_pred: np.ndarray, weights: np.ndarray) -> float:
        constant = np.full_like(y_true, self.best_constant(y_true, weights))
        own, by_chance = (weights @ self.loss(y_true, x) for x in (y_pred, constant))
        if len(y_true) < 2 or np.isnan(own):
            return NAN
        return 1 - own / by_chance if np.ptp(y_true) and by_chance else float(own == 0)


class D2Pinball(_Skill):
    """The share of the pinball loss of the targets' own quantile that the model removes.

    Formula: 1 - pinball loss / the pinball loss of the targets' quantile.

    >>> y_true, y_pred = [1, 2, 4, 8], [2, 1, 5, 6]
    >>> metric = D2Pinball()
    >>> metric.update_state(y_true, y_pred)
    >>> round(float(metric.result()), 3)
    0.444

    References:
        Koenker and Machado (1999), Goodness of fit and related inference processes for quantile
        regression.
    """

    key = "d2_pinball"

    alpha: float = argument(PROBABILITY, "The quantile that the model predicts.", default=0.5)

    def loss(self, y_true: np.ndarray, y_pred: np.ndarray) -> np.ndarray:
        return pinball(y_true - y_pred, self.alpha)

    def best_constant(self, y_true: np.ndarray, weights: np.ndarray) -> float:
        order = np.argsort(y_true)
        ends = np.cumsum(weights[order])
        return y_true[order[np.searchsorted(ends, self.alpha * ends[-1])]]


_deviance = functools.lru_cache(TweedieDeviance)


class D2Tweedie(_Skill):
    """The share of the Tweedie deviance of the targets' mean that the model removes.

    Formula: 1 - deviance / the deviance of the targets' mean.

    >>> y_true, y_pred = [1, 2, 4, 8], [2, 1, 5, 6]
    >>> metric = D2Tweedie()
    >>> metric.update_state(y_true, y_pred)
    >>> round(float(metric.result()), 3)
    0.757

    References:
        Hastie, Tibshirani and Wainwright (2015), Statistical Learning with Sparsity.
    """

    key = "d2_tweedie"

    power: float = argument(
        TWEEDIE_POWER, "The Tweedie power: 0 is normal, 1 is Poisson and 2 is Gamma.", default=0.0
    )

    def loss(self, y_true: np.ndarray, y_pred: np.ndarray) -> np.ndarray:
        deviance = _deviance(self.power)
        outside = deviance.out_of_domain(y_true, y_pred)
        return np.where(False if outside is None else outside, NAN, deviance.term(y_true, y_pred))

    def best_constant(self, y_true: np.ndarray, weights: np.ndarray) -> float:
        return np.average(y_true, weights=weights)


d2_pinball = register(D2Pinball)
d2_absolute_error = alias(D2Pinball, "d2_absolute_error")
d2_tweedie = register(D2Tweedie)
spearman = register(SpearmanCorrelation)
kendall_tau = register(KendallTau)
median_absolute_error = register(MedianAbsoluteError)
