"""Quantiles, intervals and scaled errors of forecasts."""

from collections.abc import Sequence
from typing import cast

import numpy as np

from keras_metrics_ext.backend import backend, ops
from keras_metrics_ext.backend.types import FLOAT_MAX, Direction, Tensor
from keras_metrics_ext.core.arguments import POSITIVE, PROBABILITY, TEXT, argument, either, list_of
from keras_metrics_ext.core.metric import DataMetric, reader_for
from keras_metrics_ext.core.notices import warn_once
from keras_metrics_ext.core.registry import register
from keras_metrics_ext.core.sums import Sums, SumStatistic, Terms
from keras_metrics_ext.core.types import Argument, Numbers
from keras_metrics_ext.inputs.axes import at_positions
from keras_metrics_ext.inputs.batch import Batch, Layout, Reader
from keras_metrics_ext.inputs.faults import Faults, UndefinedMetricWarning
from keras_metrics_ext.inputs.reducer import both
from keras_metrics_ext.inputs.shapes import as_float
from keras_metrics_ext.inputs.side_columns import one_for_each_example, side_column
from keras_metrics_ext.intervals.estimates import FROM_ZERO, UNIT_RANGE
from keras_metrics_ext.intervals.methods import ClopperPearson, Method
from keras_metrics_ext.regression.errors import MeanOfTerms, pinball
from keras_metrics_ext.regression.faults import BAD_SCALE, CONSTANT_SERIES, NO_LEVELS, ZERO_TARGET
from keras_metrics_ext.regression.readers import QuantileReader
from keras_metrics_ext.state.statistic import Statistic
from keras_metrics_ext.state.step import current_step

_LEVELS = list_of(PROBABILITY, "a list of distinct ones", distinct=True)
# A scale below this share of a series' values is float64's rounding.
_ROUNDING = 1e-12
_WHY_SKIPPED = "Their scale is 0, as a constant series has no naive error."
_QUANTILE_SHAPES = "`y_pred` is `(..., quantiles)`, and `y_true` the same without the last axis."


def _pinball_terms(batch: Batch, levels: tuple[float, ...]) -> Terms:
    alphas = ops.convert_to_tensor(levels, backend.float_dtype)
    return Terms([pinball(as_float(batch.y_true - batch.y_pred), alphas)], batch.known)


class PinballLoss(MeanOfTerms):
    """The loss that the `alpha` quantile minimizes: the mean of max(alpha e, (alpha - 1) e).

    The error e is y_true - y_pred. With a list for `alpha`, `y_pred` has one output for each
    quantile, and `y_true` one target for them all.

    >>> y_true, y_pred = [1, 2, 4, 8], [2, 1, 5, 6]
    >>> metric = PinballLoss()
    >>> metric.update_state(y_true, y_pred)
    >>> round(float(metric.result()), 3)
    0.625

    References:
        Koenker and Bassett (1978), Regression quantiles.
    """

    key = "pinball_loss"

    alpha: Argument[float | Numbers, float | tuple[float, ...]] = argument(
        either(PROBABILITY, _LEVELS),
        "The quantile that the model predicts, or one for each output.",
        default=0.5,
    )

    def check(self) -> None:
        super().check()
        if isinstance(self.alpha, tuple):
            self.output_names = self.output_names or tuple(map(str, self.alpha))

    def reader(self) -> Reader:
        if not isinstance(self.alpha, tuple):
            return super().reader()
        return reader_for(self, QuantileReader, count=len(self.alpha))

    def terms(self, batch: Batch) -> Terms:
        return _pinball_terms(batch, self.alpha if isinstance(self.alpha, tuple) else (self.alpha,))


class _OfQuantiles(DataMetric):
    direction = cast(Direction, "min")
    _is_smooth = True
    _unit = "row"
    _limits = FROM_ZERO
    _shapes = "`y_pred` is `(..., 2)`: the lower and the upper end. `y_true` lacks that axis."

    def terms(self, batch: Batch) -> Terms:
        raise NotImplementedError

    def declare(self) -> tuple[Statistic, ...]:
        return (SumStatistic.of(self, reader_for(self, QuantileReader, count=2), self.terms),)

    def formula(self, sums: Sums) -> Tensor:
        return sums.pooled_mean


def _cell_weights(levels: Sequence[float]) -> np.ndarray:
    """Weigh each quantile level by the width of its cell in [0, 1], scaled to a mean of 1."""
    ordered = np.sort(levels)
    gaps = np.diff(ordered)
    if np.allclose(gaps, gaps[:1], rtol=0, atol=1e-6):
        return np.ones(len(levels))
    cells = np.diff([0, *(ordered[:-1] + gaps / 2), 1])
    return len(levels) * cells[np.searchsorted(ordered, levels)]


class CRPS(_OfQuantiles):
    """The continuous ranked probability score from quantiles: twice their mean pinball loss.

    Evenly spaced levels have equal weights. Otherwise a level's weight is the distance between the
    midpoints to its neighbours, so that levels which crowd into a tail do not count for more.

    >>> y_true, y_pred = [2, 6], [[1, 2, 3], [2, 4, 5]]
    >>> metric = CRPS(alpha=[0.1, 0.5, 0.9])
    >>> metric.update_state(y_true, y_pred)
    >>> round(float(metric.result()), 3)
    0.833

    References:
        Gneiting and Raftery (2007), Strictly proper scoring rules, prediction, and estimation.
    """

    key = "crps"
    _shapes = _QUANTILE_SHAPES

    alpha: Argument[Numbers | None, tuple[float, ...] | None] = argument(
        _LEVELS,
        "The quantile of each output. It is needed unless there is one output, the median.",
        default=None,
    )

    def declare(self) -> tuple[Statistic, ...]:
        return (
            SumStatistic.of(
                self,
                reader_for(self, QuantileReader, count=self.alpha and len(self.alpha)),
                self.terms,
            ),
        )

    def terms(self, batch: Batch) -> Terms:
        levels = self.alpha or (0.5,)
        if self.alpha is None and batch.layout.width > 1:
            batch.faults[NO_LEVELS] = 1.0
        terms = _pinball_terms(batch, levels)
        weights = ops.convert_to_tensor(_cell_weights(levels), backend.float_dtype)
        return terms._replace(values=[terms.values[0] * weights])

    def formula(self, sums: Sums) -> Tensor:
        return 2.0 * sums.pooled_mean


class IntervalCoverage(_OfQuantiles):
    """The share of targets for which lower <= y_true <= upper. It should equal the nominal level.

    >>> y_true, y_pred = [2, 6], [[1, 3], [2, 5]]
    >>> metric = IntervalCoverage()
    >>> metric.update_state(y_true, y_pred)
    >>> round(float(metric.result()), 3)
    0.5
    """

    key = "interval_coverage"
    direction = None
    _is_smooth = False
    _limits = UNIT_RANGE

    def _method(self, layout: Layout) -> Method:
        return ClopperPearson()

    def terms(self, batch: Batch) -> Terms:
        y_true = batch.y_true
        y_pred = batch.y_pred
        return Terms(
            [(y_pred[:, :1] <= y_true[:, :1]) & (y_true[:, 1:] <= y_pred[:, 1:])],
            reducer=batch.reducer.of_rows(),
        )


class IntervalWidth(_OfQuantiles):
    """The mean of |upper - lower|.

    >>> y_true, y_pred = [2, 6], [[1, 3], [2, 5]]
    >>> metric = IntervalWidth()
    >>> metric.update_state(y_true, y_pred)
    >>> round(float(metric.result()), 3)
    2.5
    """

    key = "interval_width"

    def terms(self, batch: Batch) -> Terms:
        return Terms(
            [ops.abs(batch.y_pred[:, 1:] - batch.y_pred[:, :1])], reducer=batch.reducer.of_rows()
        )


class MASE(MeanOfTerms):
    """The mean of |y_pred - y_true| / scale: below 1 beats the naive forecast that set the scale.

    A series whose scale is 0, as a constant one's is, has no such value. It is skipped, with a
    warning.

    >>> y_true, y_pred = [1, 2, 4, 8], [2, 1, 5, 6]
    >>> metric = MASE(scale=2)
    >>> metric.update_state(y_true, y_pred)
    >>> round(float(metric.result()), 3)
    0.625

    References:
        Hyndman and Koehler (2006), Another look at measures of forecast accuracy.
    """

    key = "mase"

    scale: float | str = argument(
        either(POSITIVE, TEXT),
        "The naive forecast's mean absolute error on the training data: a number, or the key of a "
        "side column with one for each example.",
        default=None,
    )

    def check(self) -> None:
        super().check()
        if self.scale is None:
            raise ValueError(
                "`mase` needs the naive forecast's error. Compile with `MASE(scale=...)`, or call "
                "the function with `scale=`. Received: scale=None"
            )

    def _scales(self, batch: Batch) -> Tensor:
        scales = one_for_each_example(side_column(batch.x, str(self.scale)), str(self.scale), batch)
        return ops.expand_dims(at_positions(batch.reducer.shape, as_float(scales)), 1)

    def _has_scale(self, batch: Batch) -> Tensor:
        """Flag the series whose scale is above 0, by more than the rounding of a constant
        series.
        """
        size = as_float(ops.maximum(ops.abs(batch.y_true), ops.abs(batch.y_pred)))
        size = ops.where(size <= FLOAT_MAX, size, 0.0)
        largest = ops.max(batch.reducer.by_example(ops.max(size, axis=1)), axis=1, initial=0.0)
        floor = _ROUNDING * ops.expand_dims(at_positions(batch.reducer.shape, largest), 1)
        return ~(ops.abs(self._scales(batch)) <= ops.maximum(floor, 1e-37))

    def terms(self, batch: Batch) -> Terms:
        errors = as_float(ops.abs(batch.y_pred - batch.y_true))
        if not isinstance(self.scale, str):
            return Terms([errors / self.scale], batch.known)
        has_scale = self._has_scale(batch)
        self._note_skipped(batch, batch.reducer.counted(has_scale, ~has_scale))
        scales = ops.where(has_scale, self._scales(batch), 1.0)
        return Terms([errors / scales], both(batch.known, has_scale), skips=True)

    def _note_skipped(self, batch: Batch, is_skipped: Tensor) -> None:
        """Note the skipped series for a warning, which names their rows only outside a model."""
        if not backend.is_host or current_step():
            batch.hints[CONSTANT_SERIES] = backend.count(is_skipped)
        elif len(rows := np.flatnonzero(batch.reducer.by_example(is_skipped).any(axis=(1, 2)))):
            named = (rows[:10] + batch.first_row).tolist()
            message = f"`{self.name}` skips the rows {named} of those just given. {_WHY_SKIPPED}"
            warn_once(self, "constant", message, UndefinedMetricWarning)

    def _faults(self, batch: Batch) -> Faults:
        if not isinstance(self.scale, str):
            return {}
        return {BAD_SCALE: batch.reducer.count_outside(self._scales(batch), 0.0)}


class MeanAbsolutePercentageError(MeanOfTerms):
    """The mean of |y_pred - y_true| / |y_true|, as a fraction. No target may be 0.

    >>> y_true, y_pred = [1, 2, 4, 8], [2, 1, 5, 6]
    >>> metric = MeanAbsolutePercentageError()
    >>> metric.update_state(y_true, y_pred)
    >>> round(float(metric.result()), 3)
    0.5
    """

    key = "mape"
    unlike_keras = "a fraction, where Keras's is in percent"

    def term(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        return ops.abs((y_pred - y_true) / y_true)

    def _faults(self, batch: Batch) -> Faults:
        return {ZERO_TARGET: batch.reducer.count(batch.y_true == 0, batch.known)}


pinball_loss = register(PinballLoss)
crps = register(CRPS)
interval_coverage = register(IntervalCoverage)
interval_width = register(IntervalWidth)
mase = register(MASE)
mape = register(MeanAbsolutePercentageError)
