"""How much of the targets' variation the predictions follow, from centred moments."""

from dataclasses import KW_ONLY

from keras_metrics_ext.backend import ops
from keras_metrics_ext.backend.types import INF, NAN, Tensor
from keras_metrics_ext.core.arguments import FLAG, argument, integer
from keras_metrics_ext.core.registry import register
from keras_metrics_ext.core.sums import Sums, SumStatistic, Terms
from keras_metrics_ext.inputs.batch import Batch
from keras_metrics_ext.inputs.shapes import share
from keras_metrics_ext.intervals.estimates import AT_MOST_ONE, SIGNED_UNIT_RANGE
from keras_metrics_ext.regression.outputs import CONSTANT, RegressionMetric
from keras_metrics_ext.regression.statistics.moments import Moments, MomentStatistic
from keras_metrics_ext.state.statistic import Statistic


class _MomentMetric(RegressionMetric):
    def declare(self) -> tuple[Statistic, ...]:
        return (MomentStatistic(self.reader()),)


class _Explained(_MomentMetric):
    weighs_by_variance = True
    _undefined_when = "the targets are constant, or too few"
    _limits = AT_MOST_ONE

    _: KW_ONLY
    force_finite: bool = argument(
        FLAG,
        "Whether constant targets score 1 if they are met and 0 if not, or NaN and -inf.",
        default=True,
    )

    def explained(self, residual: Tensor, moments: Moments) -> Tensor:
        met, missed = (1.0, 0.0) if self.force_finite else (NAN, -INF)
        if_constant = ops.where(moments.weight > 0, ops.where(residual <= 0, met, missed), NAN)
        return ops.where(
            moments.scatter_true > 0, 1.0 - share(residual, moments.scatter_true), if_constant
        )


class R2Score(_Explained):
    """The coefficient of determination. It is NaN with fewer than `num_regressors` + 2 samples.

    Formula: 1 - sum((y_pred - y_true)²) / sum((y_true - its mean)²).

    >>> y_true, y_pred = [1, 2, 4, 8], [2, 1, 5, 6]
    >>> metric = R2Score()
    >>> metric.update_state(y_true, y_pred)
    >>> round(float(metric.result()), 3)
    0.757
    """

    key = "r2"

    _: KW_ONLY
    num_regressors: int = argument(
        integer(0), "The number of features, for the adjusted score.", default=0
    )

    def _unweighted(self, batch: Batch) -> Terms:
        return Terms(
            [ops.ones_like(batch.y_true)], batch.known, batch.reducer.changed(weights=None)
        )

    def declare(self) -> tuple[Statistic, ...]:
        return (*super().declare(), SumStatistic.of(self, self.reader(), self._unweighted))

    def per_output(self, moments: Moments, samples: Sums) -> Tensor:
        score = self.explained(moments.squared_error, moments)
        count = samples.weight
        freedom = count - (self.num_regressors + 1.0)
        if self.num_regressors:
            score = 1.0 - (1.0 - score) * (count - 1.0) / freedom
        return ops.where(freedom > 0, score, NAN)


class ExplainedVariance(_Explained):
    """One minus the variance of the errors over that of the targets, which is R² without the bias.

    Formula: 1 - var(y_pred - y_true) / var(y_true).

    >>> y_true, y_pred = [1, 2, 4, 8], [2, 1, 5, 6]
    >>> metric = ExplainedVariance()
    >>> metric.update_state(y_true, y_pred)
    >>> round(float(metric.result()), 3)
    0.765
    """

    key = "explained_variance"

    def per_output(self, moments: Moments) -> Tensor:
        return self.explained(moments.scatter_error, moments)


class PearsonCorrelation(_MomentMetric):
    """The linear correlation over the whole epoch; NaN if either side is constant.

    Formula: cov(y_true, y_pred) / (std(y_true) std(y_pred)).

    >>> y_true, y_pred = [1, 2, 4, 8], [2, 1, 5, 6]
    >>> metric = PearsonCorrelation()
    >>> metric.update_state(y_true, y_pred)
    >>> round(float(metric.result()), 3)
    0.882
    """

    key = "pearson"
    _limits = SIGNED_UNIT_RANGE
    _undefined_when = CONSTANT

    def per_output(self, moments: Moments) -> Tensor:
        scale = ops.sqrt(moments.scatter_true) * ops.sqrt(moments.scatter_pred)
        return ops.where(scale > 0, ops.clip(moments.scatter_joint / scale, -1.0, 1.0), NAN)


class ConcordanceCorrelation(_MomentMetric):
    """Lin's concordance: a correlation that also asks for the right offset and scale.

    For Harrell's concordance index of survival times, see `ConcordanceIndex`.

    Formula: 2 cov / (var(y_true) + var(y_pred) + bias²).

    >>> y_true, y_pred = [1, 2, 4, 8], [2, 1, 5, 6]
    >>> metric = ConcordanceCorrelation()
    >>> metric.update_state(y_true, y_pred)
    >>> round(float(metric.result()), 3)
    0.848

    References:
        Lin (1989), A concordance correlation coefficient to evaluate reproducibility.
    """

    key = "concordance"
    _limits = SIGNED_UNIT_RANGE
    _undefined_when = "targets and predictions are one and the same constant"

    def per_output(self, moments: Moments) -> Tensor:
        offset = moments.weight * moments.mean_error * moments.mean_error
        return 2.0 * moments.scatter_joint / (moments.scatter_true + moments.scatter_pred + offset)


r2 = register(R2Score)
explained_variance = register(ExplainedVariance)
pearson = register(PearsonCorrelation)
concordance = register(ConcordanceCorrelation)
