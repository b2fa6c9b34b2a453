"""Whether predicted probabilities come true as often as they say."""

import functools
from dataclasses import KW_ONLY
from typing import Any, Literal, cast

import numpy as np

from keras_metrics_ext.backend import on_host, ops
from keras_metrics_ext.backend.types import INF, NAN, Direction, Tensor
from keras_metrics_ext.classification.probabilities import ScoreMetric
from keras_metrics_ext.classification.readers.scores import (
    ProbabilityReader,
    RiskReader,
    ScoreReader,
)
from keras_metrics_ext.classification.statistics.calibration import (
    CalibrationStatistic,
    ConfidenceRows,
    LogitRows,
    Reliability,
    ReliabilityCurve,
    confidence_and_outcome,
)
from keras_metrics_ext.core.arguments import argument, integer, one_of
from keras_metrics_ext.core.functions import final_views
from keras_metrics_ext.core.registry import register
from keras_metrics_ext.core.row_metric import RowMetric
from keras_metrics_ext.core.sums import Sums, SumStatistic, Terms
from keras_metrics_ext.inputs.batch import Batch, Layout
from keras_metrics_ext.inputs.shapes import share
from keras_metrics_ext.intervals.cases import of_two_sides
from keras_metrics_ext.intervals.estimates import FROM_ZERO
from keras_metrics_ext.intervals.methods import JackknifeT, Method, OfBins
from keras_metrics_ext.state.kept_rows import KeptRows
from keras_metrics_ext.state.rows import Rows
from keras_metrics_ext.state.statistic import Statistic


class CalibrationError(RowMetric, ScoreMetric):
    """The mean over samples of |confidence - outcome|, each of the two averaged within a bin.

    On binary or multi-label data it judges the probability of a positive, and with more
    classes that of the top label. For rare events use `strategy="quantile"`: even bins would put
    nearly all rows into one, where any model with the right mean looks calibrated.

    >>> y_true, y_pred = [0, 1, 1, 0, 1, 0, 0], [0.1, 0.9, 0.4, 0.6, 0.8, 0.3, 0.2]
    >>> metric = CalibrationError(num_bins=2)
    >>> metric.update_state(y_true, y_pred)
    >>> round(float(metric.result()), 3)
    0.043

    References:
        Naeini, Cooper and Hauskrecht (2015), Obtaining well calibrated probabilities using Bayesian
        binning.
        Guo et al. (2017), On calibration of modern neural networks.
    """

    key = "ece"
    direction = "min"

    _: KW_ONLY
    num_bins: int = argument(integer(1, 2**20), "How many bins there are.", default=15)
    norm: Literal["mean", "max"] = argument(
        one_of("mean", "max"),
        'The "mean" gap over samples, or the "max" over bins.',
        default="mean",
    )
    strategy: Literal["uniform", "quantile"] = argument(
        one_of("uniform", "quantile"),
        'Bins of equal width ("uniform"), or with equally many rows ("quantile"), which keeps the '
        "rows.",
        default="uniform",
    )

    @property
    def _is_smooth(self) -> bool:  # type: ignore[override]
        return self.strategy == "uniform"

    def declare(self) -> tuple[Statistic, ...]:
        reader = self.reader(ProbabilityReader)
        if self.strategy == "quantile":
            return (ConfidenceRows(reader, self.max_samples),)
        return (CalibrationStatistic(reader, self.num_bins),)

    def _by_quantile(
        self, confidence: np.ndarray, outcome: np.ndarray, weights: np.ndarray
    ) -> np.ndarray:
        confidence, outcome, weights = (
            x[weights > 0].astype("float64") for x in (confidence, outcome, weights)
        )
        order = np.argsort(confidence)
        # A weight counts as that many repeats, of which the lightest row has at least one.
        ends = np.cumsum(weights[order]) / min(weights.min(), 1)
        places = np.floor(np.arange(1, self.num_bins) / self.num_bins * (ends[-1] - 1) + 1e-9)
        ids = np.searchsorted(confidence[order[np.searchsorted(ends, places, "right")]], confidence)
        return np.stack(
            [np.bincount(ids, weights * x, self.num_bins) for x in (1, confidence, outcome)]
        )

    def bins(self, view: Reliability | Rows) -> Reliability:
        if isinstance(view, Reliability):
            return view
        return Reliability(
            *ops.unstack(self.on_rows(view, self._by_quantile, (3, self.num_bins)), axis=-2)
        )

    def formula(self, view: Reliability | Rows) -> Tensor:
        bins = self.bins(view)
        gaps = ops.abs(bins.confidence - bins.outcome)
        weight = ops.sum(bins.weight, axis=-1)
        if self.norm == "mean":
            return ops.sum(gaps, axis=-1) / weight
        return ops.where(weight > 0, ops.max(share(gaps, bins.weight), axis=-1), NAN)

    def _sums_by_bin(self, view: Reliability | Rows) -> np.ndarray:
        return np.stack(self.bins(view), axis=-2)[..., None]

    def _method(self, layout: Layout) -> Method:
        return OfBins(bins=self._sums_by_bin, is_largest=self.norm == "max")

    @on_host()
    def curve(self) -> ReliabilityCurve:
        """Return the reliability diagram so far."""
        return self.bins(final_views(self)[0]).curve()


class RiskMetric(ScoreMetric):
    """A metric on the probability of one event."""

    direction = cast(Direction, None)
    _shapes = "`y_pred` is `(..., 1)` or a two-unit softmax, and `y_true` is 0 or 1 for each."

    def reader(self, kind: type[ScoreReader] = RiskReader) -> ScoreReader:
        return super().reader(kind)


class ObservedExpectedRatio(RiskMetric):
    """The number of events over the sum of their predicted probabilities. It should be 1.

    >>> y_true, y_pred = [0, 1, 1, 0, 1, 0, 0], [0.1, 0.9, 0.4, 0.6, 0.8, 0.3, 0.2]
    >>> metric = ObservedExpectedRatio()
    >>> metric.update_state(y_true, y_pred)
    >>> round(float(metric.result()), 3)
    0.909
    """

    key = "observed_expected_ratio"
    _limits = FROM_ZERO
    _is_smooth = True
    _undefined_when = "every predicted probability is 0"

    def _terms(self, batch: Batch) -> Terms:
        return Terms(confidence_and_outcome(batch))

    def declare(self) -> tuple[Statistic, ...]:
        return (SumStatistic.of(self, self.reader(), self._terms),)

    def formula(self, sums: Sums) -> Tensor:
        return (sums.totals[1] / sums.totals[0])[..., 0]


class CalibrationSlope(RowMetric, RiskMetric):
    """The slope b of the logistic regression logit P(event) = a + b logit(y_pred).

    It should be 1. Below that, the predictions are too extreme.

    >>> y_true, y_pred = [0, 1, 1, 0, 1, 0, 0], [0.1, 0.9, 0.4, 0.6, 0.8, 0.3, 0.2]
    >>> metric = CalibrationSlope()
    >>> metric.update_state(y_true, y_pred)
    >>> round(float(metric.result()), 3)
    1.625

    References:
        Cox (1958), Two further applications of a model for binary regression.
    """

    key = "calibration_slope"
    _undefined_when = (
        "the regression has no solution: the predictions are constant, part the classes perfectly, "
        "or include 0 or 1 (`from_logits=True` avoids that)"
    )

    def declare(self) -> tuple[Statistic, ...]:
        return (LogitRows(self.reader(), self.max_samples),)

    def formula(self, kept: KeptRows) -> Tensor:
        return self.on_rows(kept.rows, functools.partial(self._slope, kept.layout.are_logits))

    def _method(self, layout: Layout) -> Method:
        return JackknifeT(which=" of the rarer class")

    def _cases(self, *views: Any) -> np.ndarray:
        def sides(scores: np.ndarray, outcome: np.ndarray, weights: np.ndarray) -> np.ndarray:
            return np.abs(weights) * np.hstack([outcome, 1 - outcome])

        return of_two_sides(*np.split(views[0].rows.totals(sides, 2), 2, axis=-1))

    def _slope(
        self, are_logits: bool, scores: np.ndarray, outcome: np.ndarray, weights: np.ndarray
    ) -> float:
        logits, outcome, weights = (
            x[:, 0].astype("float64") for x in (scores, outcome, np.abs(weights))
        )
        logits = logits if are_logits else np.log(logits) - np.log1p(-logits)
        events = logits[outcome > 0]
        others = logits[outcome < 1]
        overlap = min(
            x.max(initial=-INF) - y.min(initial=INF)
            for x, y in ((events, others), (others, events))
        )
        if not (overlap > 0 and np.isfinite(logits).all()):
            return NAN
        return _logistic_slope(logits, outcome, weights)


def _logistic_slope(logits: np.ndarray, outcome: np.ndarray, weights: np.ndarray) -> float:
    from scipy import optimize, special

    spread = logits.std()
    features = np.stack([np.ones_like(logits), (logits - logits.mean()) / spread])
    weighted = features * (weights / weights.sum())

    def gradient(terms: np.ndarray) -> np.ndarray:
        return weighted @ (special.expit(terms @ features) - outcome)

    def curvature(terms: np.ndarray) -> np.ndarray:
        chances = special.expit(terms @ features)
        return (weighted * (chances * (1 - chances))) @ features.T

    # Where the classes barely overlap, the slope is steep and takes many steps to reach.
    options = {"xtol": 1e-13, "maxiter": 5000, "diag": [1.0, 1.0]}
    found = optimize.root(gradient, np.zeros(2), jac=curvature, method="lm", options=options)
    # SciPy also reports a failure when it has done as well as rounding allows.
    return found.x[1] / spread if np.abs(found.fun).max() < 1e-12 else NAN


ece = register(CalibrationError)
observed_expected_ratio = register(ObservedExpectedRatio)
calibration_slope = register(CalibrationSlope)
