"""The largest error and the range of the targets."""

import dataclasses
from typing import NamedTuple

import numpy as np

from keras_metrics_ext.backend import backend, ops
from keras_metrics_ext.backend.types import FLOAT_MAX, NAN, Tensor
from keras_metrics_ext.inputs.batch import Batch, Layout
from keras_metrics_ext.inputs.shapes import as_float
from keras_metrics_ext.state.bucket_weights import LeaveOneOut, Weights
from keras_metrics_ext.state.stores import Merged


class Extremes(NamedTuple):
    """Each is `(..., outputs)`, and NaN where nothing was counted."""

    layout: Layout
    max_error: Tensor
    true_range: Tensor


@dataclasses.dataclass(frozen=True)
class ExtremeStatistic(Merged):
    """Summarizes as `(..., 5, outputs)`.

    The fields are 1 if anything was counted, a pivot, the largest error, and how far the targets
    reach above and below the pivot, which keeps a small range far from zero.
    """

    def summarize(self, batch: Batch) -> Tensor:
        reducer = batch.reducer
        y_true = batch.y_true
        plain = reducer.changed(axes=reducer.axes.unresampled())
        pivot = ops.cast(ops.stop_gradient(plain.largest(y_true, batch.known)), "float32")
        above = y_true - ops.cast(plain.axes.spread(plain.shape, pivot), backend.dtype_of(y_true))
        columns = (ops.ones_like(y_true), ops.abs(batch.y_pred - y_true), above, -above)
        counted, *maxima = (reducer.largest(x, batch.known) for x in columns)
        fields = ops.stack([counted, ops.zeros_like(counted) + as_float(pivot), *maxima], axis=-2)
        return ops.where(_has_data(fields), fields, 0.0)

    def merge(self, first: Tensor, second: Tensor) -> Tensor:
        moved = _moved(second, first[..., 1, :])
        merged = ops.where(_has_data(second), ops.maximum(first, moved), first)
        return ops.where(_has_data(first), merged, second)

    def resampled(self, summary: Tensor, counts: Weights) -> Tensor:
        """Resample the extremes, for which a bucket counts if it is drawn at least once."""
        whole = self.across(summary, 0)
        moved = _moved(summary, ops.broadcast_to(whole[..., 1, :], ops.shape(summary[..., 1, :])))
        moved = ops.where(_has_data(summary), moved, -FLOAT_MAX)
        if isinstance(counts, LeaveOneOut):
            second, first = np.sort(moved, axis=0)[-2:]
            maxima = np.concatenate([[first], np.where(moved == first, second, first)])
        else:
            rows = (row[counts.columns_of(np.arange(counts.buckets))] for row in counts.as_table())
            flags = (row.reshape(-1, *[1] * (len(summary.shape) - 1)) > 0 for row in rows)
            taken = (ops.where(ops.convert_to_tensor(x), moved, -FLOAT_MAX) for x in flags)
            maxima = ops.stack([ops.max(x, axis=0) for x in taken])
        return ops.where(_has_data(maxima), maxima, 0.0)

    def view(self, layout: Layout, summary: Tensor) -> Extremes:
        *_, error, above, below = ops.unstack(ops.where(_has_data(summary), summary, NAN), axis=-2)
        return Extremes(layout, error, above + below)


def _moved(summary: Tensor, new_pivot: Tensor) -> Tensor:
    counted, pivot, error, above, below = ops.unstack(summary, axis=-2)
    shift = pivot - new_pivot
    return ops.stack([counted, new_pivot, error, above + shift, below - shift], axis=-2)


def _has_data(summary: Tensor) -> Tensor:
    return summary[..., :1, :] > 0
