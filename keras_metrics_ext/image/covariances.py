"""The mean and the covariance of real and of generated features, in constant memory.

Each batch is centred on its own mean, and batches merge as in regression/statistics/moments.py.
"""

import dataclasses
from typing import NamedTuple

import numpy as np

from keras_metrics_ext.backend import backend, ops
from keras_metrics_ext.backend.types import Tensor
from keras_metrics_ext.image.feature_reader import side_weights
from keras_metrics_ext.inputs.axes import Groups
from keras_metrics_ext.inputs.batch import Batch
from keras_metrics_ext.inputs.shapes import as_float, share
from keras_metrics_ext.state.kept_rows import KeepsRows
from keras_metrics_ext.state.rows import Rows
from keras_metrics_ext.state.stores import Merged, wide_add

# A summary starts with three rows: the weight, and the mean as a high and a low float32 part.
# The scatter matrix follows.
_HEAD = 3


class Gaussian(NamedTuple):
    weight: float
    mean: np.ndarray
    scatter: np.ndarray

    @classmethod
    def of(cls, summary: np.ndarray) -> "Gaussian":
        summary = summary.astype("float64", copy=False)
        return cls(float(summary[0, 0]), summary[1] + summary[2], summary[_HEAD:])


def _of_rows(rows: Tensor, weights: Tensor) -> Tensor:
    """Summarize `(N, width)` rows and `(N, 1)` weights as `(3 + width, width)` moments."""
    rows = ops.where(weights > 0, rows, 0.0)
    weight = ops.sum(weights, axis=0, keepdims=True)
    shares = share(weights, weight)
    pivot = ops.cast(ops.sum(as_float(rows) * shares, axis=0, keepdims=True), "float32")
    deviations = as_float(rows - ops.cast(pivot, backend.dtype_of(rows)))
    rest = ops.sum(deviations * shares, axis=0, keepdims=True)
    scaled = (deviations - rest) * ops.sqrt(weights)
    scatter = backend.float32_matmul(ops.transpose(scaled), scaled)
    return ops.concatenate([weight + ops.zeros_like(rest), as_float(pivot), rest, scatter], axis=0)


@dataclasses.dataclass(frozen=True)
class CovarianceStatistic(Merged):
    """Summarizes as `(..., 2, 3 + width, width)`: real, then generated."""

    def summarize(self, batch: Batch) -> Tensor:
        axes = batch.reducer.axes
        if axes.copies > axes.unresampled().copies:
            # FID has no interval, and its resamples would not fit in memory, so keep none.
            leading = ops.shape(batch.reducer.total(batch.y_pred[:, :1]))[:-1]
            return ops.zeros((*leading, 2, _HEAD + 1, 1), backend.float_dtype)
        width = batch.layout.width
        axes.check_size(2 * width * (width + _HEAD), "features")
        weights = side_weights(batch)

        def of_both(weights: Tensor) -> Tensor:
            real = _of_rows(batch.y_true, weights[:, :1])
            return ops.stack([real, _of_rows(batch.y_pred, weights[:, 1:])])

        if not isinstance(axes, Groups):
            return of_both(weights)
        ids = ops.expand_dims(axes.ids, 1)
        return ops.stack([of_both(weights * as_float(ids == i)) for i in range(axes.size)])

    def merge(self, first: Tensor, second: Tensor) -> Tensor:
        (weight, high, low), (other_weight, other_high, other_low) = (
            [x[..., row : row + 1, :] for row in range(_HEAD)] for x in (first, second)
        )
        part = share(other_weight, weight + other_weight)
        gap = (other_high - high) + (other_low - low)
        high, low = wide_add(high, low, gap * part)
        high = ops.where(weight > 0, high, other_high)
        low = ops.where(weight > 0, low, other_low)
        # Round the high part to float32 now, so that storing it loses nothing.
        narrow = ops.cast(ops.cast(high, "float32"), backend.dtype_of(high))
        between = ops.swapaxes(gap, -1, -2) * (gap * weight * part)
        scatter = first[..., _HEAD:, :] + second[..., _HEAD:, :] + between
        head = [weight + other_weight, narrow, low + (high - narrow)]
        return ops.concatenate([*head, scatter], axis=-2)

    def has_data(self, summary: Tensor, axes: int) -> Tensor:
        return ops.sum(summary[..., 0, 0], axis=-1) > 0


@dataclasses.dataclass(frozen=True)
class FeatureRows(KeepsRows):
    """Keeps real and generated features, and the weight of each."""

    def summarize(self, batch: Batch) -> Rows:
        return Rows.of(batch.reducer, batch.y_true, batch.y_pred, side_weights(batch))
