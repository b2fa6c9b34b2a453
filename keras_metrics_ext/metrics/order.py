"""Metrics on the order of the whole epoch's values, computed exactly from kept rows.

A weight counts as that many repeats of its row.
"""

from collections.abc import Callable
from dataclasses import KW_ONLY
from typing import Any

import numpy as np

from keras_metrics_ext.core.arguments import argument, integer
from keras_metrics_ext.core.metric import DataMetric
from keras_metrics_ext.core.registry import register
from keras_metrics_ext.core.statistic import Statistic
from keras_metrics_ext.core.types import NAN, Tensor
from keras_metrics_ext.metrics.regression import RegressionMetric
from keras_metrics_ext.statistics.rows import KeptRows, RowStatistic


class RowMetric(DataMetric):
    """A metric that keeps the epoch's rows. It is NaN inside a step, and computed at the end."""

    _: KW_ONLY
    max_samples: int | None = argument(
        integer(1, 2**30 - 1),
        "How many rows to make room for: by default 1,048,576, or what fits in 256 MiB.",
        default=None,
    )

    def on_rows(
        self, kept: KeptRows, function: Callable[..., Any], shape: tuple[int, ...] = ()
    ) -> Tensor:
        if needed := kept.rows.needed:
            message = f"NaN in `{self.name}`: it has no room for all {needed:,} rows."
            self.warn_once(needed, f"{message} Pass `max_samples={needed}` or more.")
        return kept.apply(function, shape)


class _OrderMetric(RowMetric, RegressionMetric):
    def on_column(self, y_true: np.ndarray, y_pred: np.ndarray, weights: np.ndarray) -> float:
        raise NotImplementedError

    def declare(self) -> tuple[Statistic, ...]:
        return (RowStatistic(self.reader(), self.max_samples),)

    def per_output(self, kept: KeptRows) -> Tensor:
        return self.on_rows(kept, self._on_columns, (kept.layout.width,))

    def _on_columns(
        self, y_true: np.ndarray, y_pred: np.ndarray, weights: np.ndarray | None
    ) -> list[float]:
        weights = np.ones(len(y_true)) if weights is None else weights.astype("float64")
        values = []
        with np.errstate(all="ignore"):
            for true, pred in zip(y_true.T.astype("float64"), y_pred.T, strict=True):
                known = ~np.isnan(true)
                values.append(
                    self.on_column(true[known], pred[known], weights[known]) if known.any() else NAN
                )
        return values


def _ties(values: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each value's place among the distinct ones, and the weight on each of those."""
    places = np.unique(values, return_inverse=True)[1]
    return places, np.bincount(places, weights)


def _centred_ranks(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    places, tied = _ties(values, weights)
    ends = np.cumsum(tied)
    return (ends - (tied + ends[-1]) / 2)[places]


class SpearmanCorrelation(_OrderMetric):
    """The correlation of the ranks, with ties at their mean rank; NaN if a side is constant."""

    key = "spearman"

    def on_column(self, y_true: np.ndarray, y_pred: np.ndarray, weights: np.ndarray) -> float:
        a, b = _centred_ranks(y_true, weights), _centred_ranks(y_pred, weights)
        return weights @ (a * b) / np.sqrt((weights @ (a * a)) * (weights @ (b * b)))


def _inversions(places: np.ndarray, weights: np.ndarray) -> float:
    """The weight of the pairs that are in falling order, by one linear pass for each bit."""
    total = 0.0
    for bit in reversed(range(int(places.max()).bit_length())):
        # Runs share their higher bits and keep their order, so a 1 before a 0 is an inversion.
        is_one = (places >> bit) & 1 == 1
        ones = weights * is_one
        before = np.cumsum(ones) - ones
        starts_run = np.diff(places >> (bit + 1), prepend=-1) != 0
        before_in_run = before - np.maximum.accumulate(before * starts_run)
        total += (weights - ones) @ before_in_run
        order = np.argsort(is_one, kind="stable")
        places, weights = places[order], weights[order]
    return total


class KendallTau(_OrderMetric):
    """Kendall's tau-b: pairs in the right order less pairs in the wrong one, allowing for ties."""

    key = "kendall_tau"

    def on_column(self, y_true: np.ndarray, y_pred: np.ndarray, weights: np.ndarray) -> float:
        (a, tied_a), (b, tied_b) = _ties(y_true, weights), _ties(y_pred, weights)
        joint, tied_joint = _ties(a * len(tied_b) + b, weights)
        apart_a, apart_b, apart_either = (
            (t.sum() ** 2 - t @ t) / 2 for t in (tied_a, tied_b, tied_joint)
        )
        order = np.argsort(joint)
        balance = apart_a + apart_b - apart_either - 2 * _inversions(b[order], weights[order])
        return balance / np.sqrt(apart_a * apart_b) if apart_a * apart_b > 0 else NAN


class MedianAbsoluteError(_OrderMetric):
    """The median of |y_pred - y_true|."""

    key = "median_absolute_error"
    direction = "min"

    def on_column(self, y_true: np.ndarray, y_pred: np.ndarray, weights: np.ndarray) -> float:
        errors = np.abs(y_pred - y_true)
        order = np.argsort(errors)
        ends = np.cumsum(weights[order])
        middle = [(ends < ends[-1] / 2).sum(), (ends <= ends[-1] / 2).sum()]
        return errors[order[middle]].mean()


spearman = register(SpearmanCorrelation)
kendall_tau = register(KendallTau)
median_absolute_error = register(MedianAbsoluteError)
