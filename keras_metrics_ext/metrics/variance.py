"""How much of the targets' variation the predictions follow, from centred moments."""

from dataclasses import KW_ONLY

from keras_metrics_ext.core.arguments import argument, integer
from keras_metrics_ext.core.backend import ops
from keras_metrics_ext.core.registry import register
from keras_metrics_ext.core.statistic import Batch, Statistic
from keras_metrics_ext.core.types import NAN, Tensor
from keras_metrics_ext.core.weighing import as_float
from keras_metrics_ext.metrics.regression import RegressionMetric
from keras_metrics_ext.statistics.moments import Moments, MomentStatistic
from keras_metrics_ext.statistics.sums import Sums, SumStatistic, Terms


class _MomentMetric(RegressionMetric):
    def declare(self) -> tuple[Statistic, ...]:
        return (MomentStatistic(self.reader()),)


def _explained(residual: Tensor, moments: Moments) -> Tensor:
    # For constant targets scikit-learn gives 1 if they are met, and 0 if not.
    if_constant = ops.where(moments.weight > 0, as_float(residual <= 0), NAN)
    return ops.where(moments.scatter_true > 0, 1.0 - residual / moments.scatter_true, if_constant)


class R2Score(_MomentMetric):
    """The coefficient of determination. It is NaN with fewer than `num_regressors` + 2 samples."""

    key = "r2"
    weighs_by_variance = True

    _: KW_ONLY
    num_regressors: int = argument(
        integer(0), "The number of features, for the adjusted score.", default=0
    )

    def _unweighted(self, batch: Batch) -> Terms:
        return Terms(
            [ops.ones_like(batch.y_true)], batch.known, batch.weighing.changed(weights=None)
        )

    def declare(self) -> tuple[Statistic, ...]:
        return (*super().declare(), SumStatistic.of(self, self.reader(), self._unweighted))

    def per_output(self, moments: Moments, samples: Sums) -> Tensor:
        score, count = _explained(moments.squared_error, moments), samples.weight
        freedom = count - (self.num_regressors + 1.0)
        if self.num_regressors:
            score = 1.0 - (1.0 - score) * (count - 1.0) / freedom
        return ops.where(freedom > 0, score, NAN)


class ExplainedVariance(_MomentMetric):
    """One less the variance of the errors over that of the targets: R² that forgives a bias."""

    key = "explained_variance"
    weighs_by_variance = True

    def per_output(self, moments: Moments) -> Tensor:
        return _explained(moments.scatter_error, moments)


class PearsonCorrelation(_MomentMetric):
    """The linear correlation over the whole epoch; NaN if either side is constant."""

    key = "pearson"

    def per_output(self, moments: Moments) -> Tensor:
        scale = ops.sqrt(moments.scatter_true) * ops.sqrt(moments.scatter_pred)
        return ops.where(scale > 0, ops.clip(moments.scatter_joint / scale, -1.0, 1.0), NAN)


class ConcordanceCorrelation(_MomentMetric):
    """Lin's concordance: a correlation that also asks for the right offset and scale."""

    key = "concordance"

    def per_output(self, moments: Moments) -> Tensor:
        offset = moments.weight * moments.mean_error * moments.mean_error
        return 2.0 * moments.scatter_joint / (moments.scatter_true + moments.scatter_pred + offset)


r2 = register(R2Score)
explained_variance = register(ExplainedVariance)
pearson = register(PearsonCorrelation)
concordance = register(ConcordanceCorrelation)
