"""The size of a regression's errors."""

from typing import cast

from keras_metrics_ext.core.arguments import PROBABILITY, argument, number, one_of
from keras_metrics_ext.core.backend import ops
from keras_metrics_ext.core.faults import Fault, Faults
from keras_metrics_ext.core.registry import register
from keras_metrics_ext.core.statistic import Batch, Statistic
from keras_metrics_ext.core.types import INF, Direction, Tensor
from keras_metrics_ext.core.weighing import both
from keras_metrics_ext.metrics.regression import RegressionMetric, TargetMetric
from keras_metrics_ext.statistics.extremes import Extremes, ExtremeStatistic
from keras_metrics_ext.statistics.moments import Moments, MomentStatistic
from keras_metrics_ext.statistics.sums import Sums, SumStatistic, Terms


class _MeanOfTerms(RegressionMetric):
    direction = cast(Direction, "min")

    def term(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        raise NotImplementedError

    def out_of_domain(self, y_true: Tensor, y_pred: Tensor) -> Tensor | None:
        return None

    def terms(self, batch: Batch) -> Terms:
        return Terms([self.term(batch.y_true, batch.y_pred)], batch.known)

    def _faults(self, batch: Batch) -> Faults:
        bad = self.out_of_domain(batch.y_true, batch.y_pred)
        return {} if bad is None else {Fault.DOMAIN: batch.weighing.count(bad, batch.known)}

    def declare(self) -> tuple[Statistic, ...]:
        return (SumStatistic.of(self, self.reader(), self.terms, self._faults),)

    def per_output(self, sums: Sums) -> Tensor:
        return sums.mean


class MeanAbsoluteError(_MeanOfTerms):
    """The mean of |y_pred - y_true|."""

    key = "mae"

    def term(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        return ops.abs(y_pred - y_true)


class MeanSquaredError(_MeanOfTerms):
    """The mean of (y_pred - y_true) squared."""

    key = "mse"

    def term(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        return ops.square(y_pred - y_true)


class RootMeanSquaredError(MeanSquaredError):
    """The square root of the whole epoch's mean squared error, taken for each output."""

    key = "rmse"

    def per_output(self, sums: Sums) -> Tensor:
        return ops.sqrt(sums.mean)


def _log_ratio(top: Tensor, bottom: Tensor, gap: Tensor) -> Tensor:
    """log(top / bottom), accurate also where their difference `gap` is small."""
    change = gap / bottom
    return ops.where(ops.abs(change) < 0.5, ops.log1p(change), ops.log(top / bottom))


class RootMeanSquaredLogError(RootMeanSquaredError):
    """The root mean squared error of log(1 + y). Targets and predictions must be above -1."""

    key = "rmsle"

    def term(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        return ops.square(_log_ratio(1.0 + y_pred, 1.0 + y_true, y_pred - y_true))

    def out_of_domain(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        return (y_true <= -1) | (y_pred <= -1)


class NormalizedRMSE(RegressionMetric):
    """The root mean squared error as a share of the targets' scale."""

    key = "nrmse"
    direction = "min"

    normalization: str = argument(
        one_of("mean", "range", "std"),
        'Divide by the absolute "mean", the "range" or the "std" of the targets.',
        default="mean",
    )

    def declare(self) -> tuple[Statistic, ...]:
        extremes = [ExtremeStatistic(self.reader())] if self.normalization == "range" else []
        return (MomentStatistic(self.reader()), *extremes)

    def per_output(self, moments: Moments, extremes: Extremes | None = None) -> Tensor:
        if self.normalization == "std":
            return ops.sqrt(moments.squared_error / moments.scatter_true)
        scale = ops.abs(moments.mean_true) if extremes is None else extremes.true_range
        return ops.sqrt(moments.squared_error / moments.weight) / scale


class MeanError(_MeanOfTerms):
    """The mean of y_pred - y_true: above 0 if the model predicts too much."""

    key = "bias"
    direction = None

    def term(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        return y_pred - y_true


class MaxError(RegressionMetric):
    """The largest absolute error among the samples whose weight is not 0."""

    key = "max_error"
    direction = "min"

    def declare(self) -> tuple[Statistic, ...]:
        return (ExtremeStatistic(self.reader()),)

    def per_output(self, extremes: Extremes) -> Tensor:
        return extremes.max_error


class WAPE(_MeanOfTerms):
    """The sum of absolute errors over the sum of absolute targets, as a fraction."""

    key = "wape"

    def terms(self, batch: Batch) -> Terms:
        return Terms([ops.abs(batch.y_pred - batch.y_true), ops.abs(batch.y_true)], batch.known)

    def per_output(self, sums: Sums) -> Tensor:
        return sums.totals[0] / sums.totals[1]


class SMAPE(_MeanOfTerms):
    """The mean of 2 |error| / (|y_true| + |y_pred|), from 0 to 2. Two zeros are no error."""

    key = "smape"

    def term(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        scale = ops.abs(y_true) + ops.abs(y_pred)
        return ops.where(scale > 0, 2.0 * ops.abs(y_pred - y_true) / scale, 0.0)


class PinballLoss(_MeanOfTerms):
    """The loss that the `alpha` quantile of the targets minimizes."""

    key = "pinball_loss"

    alpha: float = argument(PROBABILITY, "The quantile that the model predicts.", default=0.5)

    def term(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        shortfall = y_true - y_pred
        return ops.maximum(self.alpha * shortfall, (self.alpha - 1.0) * shortfall)


class TweedieDeviance(_MeanOfTerms):
    """The mean deviance under a Tweedie distribution.

    Unless `power` is 0, predictions must be above 0. Targets must be at least 0 from a power of
    1, and above 0 from a power of 2.
    """

    key = "tweedie_deviance"

    power: float = argument(
        number("a number of at most 0 or at least 1", lambda x: -INF < x <= 0 or 1 <= x < INF),
        "0 is normal, 1 Poisson and 2 Gamma.",
        default=0.0,
    )

    def term(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        gap, power = y_true - y_pred, self.power
        if power == 0:
            return gap * gap
        # In terms of the relative error, where the usual three powers would cancel.
        log_ratio = _log_ratio(ops.maximum(y_true, 0.0), y_pred, gap)
        if power == 1:
            return 2.0 * (ops.where(y_true > 0, y_true * log_ratio, 0.0) - gap)
        if power == 2:
            return 2.0 * (gap / y_pred - log_ratio)
        excess = ops.expm1((2 - power) * log_ratio) / (2 - power) - gap / y_pred
        return ops.power(y_pred, 2 - power) * excess * (2 / (1 - power))

    def out_of_domain(self, y_true: Tensor, y_pred: Tensor) -> Tensor | None:
        if self.power <= 0:
            return y_pred <= 0 if self.power else None
        return (y_pred <= 0) | (y_true < 0 if self.power < 2 else y_true <= 0)


class PositiveMeanSquaredError(TargetMetric):
    """The mean squared error over the targets that are above 0, with all outputs pooled."""

    key = "positive_mse"
    direction = "min"

    def _terms(self, batch: Batch) -> Terms:
        return Terms([ops.square(batch.y_pred - batch.y_true)], both(batch.y_true > 0, batch.known))

    def declare(self) -> tuple[Statistic, ...]:
        return (SumStatistic.of(self, self.reader(), self._terms),)

    def formula(self, sums: Sums) -> Tensor:
        return sums.pooled_mean


mae = register(MeanAbsoluteError)
mse = register(MeanSquaredError)
rmse = register(RootMeanSquaredError)
rmsle = register(RootMeanSquaredLogError)
nrmse = register(NormalizedRMSE)
bias = register(MeanError)
max_error = register(MaxError)
wape = register(WAPE)
smape = register(SMAPE)
pinball_loss = register(PinballLoss)
tweedie_deviance = register(TweedieDeviance)
positive_mse = register(PositiveMeanSquaredError)
