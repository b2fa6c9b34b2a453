"""The interval that a step shows until the epoch ends, from a few sums on the device."""

from keras_metrics_ext.backend import ops
from keras_metrics_ext.backend.types import NAN, Tensor
from keras_metrics_ext.inputs.shapes import as_float
from keras_metrics_ext.intervals import quantiles
from keras_metrics_ext.intervals.estimates import Limits

MOST_FOLDS = 16


def running_ends(value: Tensor, left_out: Tensor, limits: Limits, tail: float) -> Tensor:
    """Return `(..., 2)` jackknife interval ends, which are NaN until the folds' values differ."""
    folds = left_out.shape[0]
    deviations = as_float(left_out) - ops.mean(as_float(left_out), axis=0)
    error = ops.sqrt(ops.sum(deviations * deviations, axis=0) * (1 - 1 / folds))
    reach = ops.where(error > 1e-6 * ops.abs(value), error, NAN)
    reach = reach * quantiles.student(tail, folds - 1)
    low = ops.where(value - reach < limits.least, ops.minimum(value, limits.least), value - reach)
    high = ops.where(
        value + reach > limits.greatest, ops.maximum(value, limits.greatest), value + reach
    )
    return ops.stack([low, high], axis=-1)
