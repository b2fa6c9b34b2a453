"""The largest error and the range of the targets."""

import dataclasses
from typing import NamedTuple

from keras_metrics_ext.backend import backend, ops
from keras_metrics_ext.backend.types import NAN, Tensor
from keras_metrics_ext.inputs.batch import Batch, Layout
from keras_metrics_ext.inputs.shapes import as_float
from keras_metrics_ext.statistics.stores import Merged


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
        weighing, y_true = batch.weighing, batch.y_true
        plain = weighing.changed(axes=weighing.axes.unresampled())
        pivot = ops.cast(ops.stop_gradient(plain.largest(y_true, batch.known)), "float32")
        above = y_true - ops.cast(plain.axes.spread(plain.shape, pivot), backend.dtype_of(y_true))
        columns = (ops.ones_like(y_true), ops.abs(batch.y_pred - y_true), above, -above)
        counted, *maxima = (weighing.largest(x, batch.known) for x in columns)
        fields = ops.stack([counted, ops.zeros_like(counted) + as_float(pivot), *maxima], axis=-2)
        return ops.where(_has_data(fields), fields, 0.0)

    def merge(self, first: Tensor, second: Tensor) -> Tensor:
        counted, pivot, error, above, below = ops.unstack(second, axis=-2)
        shift = pivot - first[..., 1, :]
        moved = ops.stack([counted, first[..., 1, :], error, above + shift, below - shift], axis=-2)
        merged = ops.where(_has_data(second), ops.maximum(first, moved), first)
        return ops.where(_has_data(first), merged, second)

    def view(self, layout: Layout, summary: Tensor) -> Extremes:
        *_, error, above, below = ops.unstack(ops.where(_has_data(summary), summary, NAN), axis=-2)
        return Extremes(layout, error, above + below)


def _has_data(summary: Tensor) -> Tensor:
    return summary[..., :1, :] > 0
