"""The size of a regression's errors."""

from typing import Any, Literal, cast

import numpy as np

from keras_metrics_ext.backend import ops
from keras_metrics_ext.backend.types import INF, Direction, Tensor
from keras_metrics_ext.core.arguments import argument, number, one_of
from keras_metrics_ext.core.registry import register
from keras_metrics_ext.core.sums import Sums, SumStatistic, Terms
from keras_metrics_ext.inputs.batch import Batch, Layout
from keras_metrics_ext.inputs.faults import Faults
from keras_metrics_ext.inputs.shapes import as_float, share
from keras_metrics_ext.intervals.estimates import ANY_NUMBER, FROM_ZERO, Limits
from keras_metrics_ext.intervals.methods import Impossible, JackknifeT, Method
from keras_metrics_ext.regression.faults import OUT_OF_DOMAIN
from keras_metrics_ext.regression.outputs import RegressionMetric, TargetMetric
from keras_metrics_ext.regression.statistics.extremes import Extremes, ExtremeStatistic
from keras_metrics_ext.regression.statistics.moments import Moments, MomentStatistic
from keras_metrics_ext.state.statistic import Statistic

_SCALE = 2.0**60
TWEEDIE_POWER = number(
    "a number of at most 0 or at least 1", lambda x: -INF < x <= 0 or 1 <= x < INF
)


class MeanOfTerms(RegressionMetric):
    direction = cast(Direction, "min")
    _limits = FROM_ZERO
    _unit = "row"

    def term(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        raise NotImplementedError

    def out_of_domain(self, y_true: Tensor, y_pred: Tensor) -> Tensor | None:
        return None

    def terms(self, batch: Batch) -> Terms:
        return Terms([self.term(batch.y_true, batch.y_pred)], batch.known)

    def _faults(self, batch: Batch) -> Faults:
        bad = self.out_of_domain(batch.y_true, batch.y_pred)
        return {} if bad is None else {OUT_OF_DOMAIN: batch.reducer.count(bad, batch.known)}

    def declare(self) -> tuple[Statistic, ...]:
        return (SumStatistic.of(self, self.reader(), self.terms, self._faults),)

    def per_output(self, sums: Sums) -> Tensor:
        return sums.mean


class MeanAbsoluteError(MeanOfTerms):
    """The mean of |y_pred - y_true|.

    >>> y_true, y_pred = [1, 2, 4, 8], [2, 1, 5, 6]
    >>> metric = MeanAbsoluteError()
    >>> metric.update_state(y_true, y_pred)
    >>> round(float(metric.result()), 3)
    1.25
    """

    key = "mae"

    def term(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        return ops.abs(y_pred - y_true)


class MeanSquaredError(MeanOfTerms):
    """The mean of (y_pred - y_true) squared.

    >>> y_true, y_pred = [1, 2, 4, 8], [2, 1, 5, 6]
    >>> metric = MeanSquaredError()
    >>> metric.update_state(y_true, y_pred)
    >>> round(float(metric.result()), 3)
    1.75
    """

    key = "mse"

    def term(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        return ops.square(y_pred - y_true)


class RootMeanSquaredError(MeanSquaredError):
    """The square root of the whole epoch's mean squared error, taken for each output.

    Formula: sqrt(mean((y_pred - y_true)²)).

    >>> y_true, y_pred = [1, 2, 4, 8], [2, 1, 5, 6]
    >>> metric = RootMeanSquaredError()
    >>> metric.update_state(y_true, y_pred)
    >>> round(float(metric.result()), 3)
    1.323
    """

    key = "rmse"
    _pools_before_its_formula = True

    def error(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        return y_pred - y_true

    def terms(self, batch: Batch) -> Terms:
        # Errors whose squares would underflow are summed apart, scaled up.
        error = as_float(self.error(batch.y_true, batch.y_pred))
        tiny = ops.where(ops.abs(error) < 1e-15, error, 0.0)
        return Terms([ops.square(error - tiny), ops.square(tiny * _SCALE)], batch.known)

    def per_output(self, sums: Sums) -> Tensor:
        plain, scaled = (total / sums.weight for total in sums.totals)
        root = ops.sqrt(ops.where(plain > 0, plain + scaled * _SCALE**-2, scaled))
        return ops.where(plain > 0, root, root / _SCALE)


def _log_ratio(top: Tensor, bottom: Tensor, gap: Tensor) -> Tensor:
    """Compute log(top / bottom), accurately even where their difference `gap` is small."""
    change = gap / bottom
    is_near = ops.abs(change) < 0.5
    return ops.where(is_near, ops.log1p(ops.where(is_near, change, 0.0)), ops.log(top / bottom))


class RootMeanSquaredLogError(RootMeanSquaredError):
    """The root mean squared error of log(1 + y). Targets and predictions must be above -1.

    Formula: sqrt(mean((log(1 + y_pred) - log(1 + y_true))²)).

    >>> y_true, y_pred = [1, 2, 4, 8], [2, 1, 5, 6]
    >>> metric = RootMeanSquaredLogError()
    >>> metric.update_state(y_true, y_pred)
    >>> round(float(metric.result()), 3)
    0.326
    """

    key = "rmsle"

    def error(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        return _log_ratio(1.0 + y_pred, 1.0 + y_true, y_pred - y_true)

    def out_of_domain(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        return (y_true <= -1) | (y_pred <= -1)


class NormalizedRMSE(RegressionMetric):
    """The root mean squared error as a share of the targets' scale.

    Formula: RMSE / scale.

    >>> y_true, y_pred = [1, 2, 4, 8], [2, 1, 5, 6]
    >>> metric = NormalizedRMSE()
    >>> metric.update_state(y_true, y_pred)
    >>> round(float(metric.result()), 3)
    0.353
    """

    key = "nrmse"
    _limits = FROM_ZERO
    _undefined_when = "the targets' scale is 0"
    direction = "min"

    normalization: Literal["mean", "range", "std"] = argument(
        one_of("mean", "range", "std"),
        'Divide by the absolute "mean", the "range" or the "std" of the targets.',
        default="mean",
    )

    def declare(self) -> tuple[Statistic, ...]:
        extremes = [ExtremeStatistic(self.reader())] if self.normalization == "range" else []
        return (MomentStatistic(self.reader()), *extremes)

    def _method(self, layout: Layout) -> Method:
        if self.normalization == "range":
            return Impossible(reason='a range grows with the data. Use `normalization="std"`')
        return super()._method(layout)

    def per_output(self, moments: Moments, extremes: Extremes | None = None) -> Tensor:
        if self.normalization == "std":
            return ops.sqrt(moments.squared_error / moments.scatter_true)
        scale = ops.abs(moments.mean_true) if extremes is None else extremes.true_range
        return ops.sqrt(moments.squared_error / moments.weight) / scale


class MeanError(MeanOfTerms):
    """The mean of y_pred - y_true: above 0 if the model predicts too much.

    >>> y_true, y_pred = [1, 2, 4, 8], [2, 1, 5, 6]
    >>> metric = MeanError()
    >>> metric.update_state(y_true, y_pred)
    >>> round(float(metric.result()), 3)
    -0.25
    """

    key = "bias"
    _limits = ANY_NUMBER
    direction = None

    def term(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        return y_pred - y_true


class MaxError(RegressionMetric):
    """The largest absolute error among the samples whose weight is not 0.

    Formula: max |y_pred - y_true|.

    >>> y_true, y_pred = [1, 2, 4, 8], [2, 1, 5, 6]
    >>> metric = MaxError()
    >>> metric.update_state(y_true, y_pred)
    >>> round(float(metric.result()), 3)
    2.0
    """

    key = "max_error"
    _pools_before_its_formula = True
    _unit = "row"
    direction = "min"

    def declare(self) -> tuple[Statistic, ...]:
        return (ExtremeStatistic(self.reader()),)

    def _method(self, layout: Layout) -> Method:
        return Impossible(
            reason="no data can rule out a larger error than those seen. `mae`, `rmse` and "
            "`median_absolute_error` have one"
        )

    def per_output(self, extremes: Extremes) -> Tensor:
        return extremes.max_error


class WAPE(MeanOfTerms):
    """The sum of absolute errors over the sum of absolute targets, as a fraction.

    Formula: sum |y_pred - y_true| / sum |y_true|.

    >>> y_true, y_pred = [1, 2, 4, 8], [2, 1, 5, 6]
    >>> metric = WAPE()
    >>> metric.update_state(y_true, y_pred)
    >>> round(float(metric.result()), 3)
    0.333
    """

    key = "wape"
    _pools_before_its_formula = True
    _undefined_when = 'all targets of an output are 0; multioutput="pooled" scores outputs as one'

    def terms(self, batch: Batch) -> Terms:
        return Terms([ops.abs(batch.y_pred - batch.y_true), ops.abs(batch.y_true)], batch.known)

    def per_output(self, sums: Sums) -> Tensor:
        return sums.totals[0] / sums.totals[1]


class SMAPE(MeanOfTerms):
    """The mean of 2 |error| / (|y_true| + |y_pred|), from 0 to 2. Two zeros are no error.

    >>> y_true, y_pred = [1, 2, 4, 8], [2, 1, 5, 6]
    >>> metric = SMAPE()
    >>> metric.update_state(y_true, y_pred)
    >>> round(float(metric.result()), 3)
    0.46
    """

    key = "smape"
    _limits = Limits(0.0, 2.0)

    def term(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        scale = ops.abs(y_true) + ops.abs(y_pred)
        return 2.0 * share(ops.abs(y_pred - y_true), scale)


def pinball(shortfall: Tensor, alpha: Any) -> Tensor:
    return ops.maximum(shortfall * alpha, shortfall * (alpha - 1.0))


def _box_cox(log: Tensor, power: float) -> Tensor:
    """Compute (x ** power - 1) / power from log(x), which is its limit as the power nears 0."""
    return ops.expm1(power * log) / power if power else log


class TweedieDeviance(MeanOfTerms):
    """The mean deviance under a Tweedie distribution.

    Unless `power` is 0, predictions must be above 0. Targets must be at least 0 from a power of
    1, and above 0 from a power of 2.

    Formula: the mean of 2 (y^(2-p) / ((1-p) (2-p)) - y m^(1-p) / (1-p) + m^(2-p) / (2-p)), for the
    target y, the prediction m and the power p.

    >>> y_true, y_pred = [1, 2, 4, 8], [2, 1, 5, 6]
    >>> metric = TweedieDeviance()
    >>> metric.update_state(y_true, y_pred)
    >>> round(float(metric.result()), 3)
    1.75

    References:
        Jørgensen (1987), Exponential dispersion models.
    """

    key = "tweedie_deviance"

    power: float = argument(
        TWEEDIE_POWER,
        "The Tweedie power: 0 is normal, 1 is Poisson and 2 is Gamma.",
        default=0.0,
    )

    def term(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        gap = y_true - y_pred
        power = self.power
        if power == 0:
            return gap * gap
        # Use the relative error, because the usual three powers would cancel.
        change = as_float(gap / y_pred)
        is_positive = y_true > 0
        top = ops.where(is_positive, y_true, y_pred)
        log_ratio = as_float(_log_ratio(top, y_pred, top - y_pred))
        if 1 <= power < 1.5:
            half = ((1.0 + change) * _box_cox(log_ratio, 1 - power) - change) / (2 - power)
        else:
            at_zero = -1 / (2 - power) if power < 2 else 0.0
            half = (ops.where(is_positive, _box_cox(log_ratio, 2 - power), at_zero) - change) / (
                1 - power
            )
        # For a small error those cancel too, and a series takes over.
        is_small = ops.abs(change) * (abs(power) + 1) < 0.03
        small = ops.where(is_small, change, 0.0)
        series = 1 - small * power / 3 * (
            1 - small * (power + 1) / 4 * (1 - small * (power + 2) / 5)
        )
        return ops.power(as_float(y_pred), 2 - power) * ops.where(
            is_small, small * small * series, 2.0 * half
        )

    def out_of_domain(self, y_true: Tensor, y_pred: Tensor) -> Tensor | None:
        if self.power <= 0:
            return y_pred <= 0 if self.power else None
        return (y_pred <= 0) | (y_true < 0 if self.power < 2 else y_true <= 0)


class PositiveMeanSquaredError(TargetMetric):
    """The mean squared error over the targets that are above 0, with all outputs pooled.

    >>> y_true, y_pred = [0, 2, 4], [9, 1, 6]
    >>> metric = PositiveMeanSquaredError()
    >>> metric.update_state(y_true, y_pred)
    >>> round(float(metric.result()), 3)
    2.5
    """

    key = "positive_mse"
    _pools_before_its_formula = True
    _unit = "row"
    _limits = FROM_ZERO
    _undefined_when = "no target is above 0"
    direction = "min"

    def _terms(self, batch: Batch) -> Terms:
        counts = as_float(batch.y_true > 0)
        return Terms(
            [as_float(ops.square(batch.y_pred - batch.y_true)) * counts, counts], batch.known
        )

    def declare(self) -> tuple[Statistic, ...]:
        return (SumStatistic.of(self, self.reader(), self._terms),)

    def formula(self, sums: Sums) -> Tensor:
        errors, count = (ops.sum(total, axis=-1) for total in sums.totals)
        return errors / count

    def _method(self, layout: Layout) -> Method:
        return JackknifeT(self._limits, " with a target above 0")

    def _cases(self, *views: Any) -> np.ndarray:
        return views[0].totals[1].sum(axis=-1, keepdims=True)


mae = register(MeanAbsoluteError)
mse = register(MeanSquaredError)
rmse = register(RootMeanSquaredError)
rmsle = register(RootMeanSquaredLogError)
nrmse = register(NormalizedRMSE)
bias = register(MeanError)
max_error = register(MaxError)
wape = register(WAPE)
smape = register(SMAPE)
tweedie_deviance = register(TweedieDeviance)
positive_mse = register(PositiveMeanSquaredError)
