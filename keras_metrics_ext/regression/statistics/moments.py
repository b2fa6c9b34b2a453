"""Centred moments of targets, predictions and errors.

Raw sums of squares lose everything when targets sit far from zero. Here each batch is centred on
its own mean, and batches merge by the pairwise update of Chan, Golub and LeVeque, in float32 pairs.
"""

import dataclasses
from typing import NamedTuple

import numpy as np

from keras_metrics_ext.backend import backend, ops
from keras_metrics_ext.backend.types import Tensor
from keras_metrics_ext.inputs.batch import Batch, Layout
from keras_metrics_ext.inputs.faults import UNDERFLOW, Faults
from keras_metrics_ext.inputs.shapes import as_float, share
from keras_metrics_ext.state.bucket_weights import Weights
from keras_metrics_ext.state.stores import Merged, wide_add

# Which of (target, prediction, error) are multiplied for each second moment.
_PRODUCTS = ((0, 0), (1, 1), (2, 2), (0, 1))


def _products(offsets: Tensor) -> Tensor:
    """Return what shifting the three means adds to each sum of products."""
    each = ops.unstack(offsets, axis=-2)
    return ops.stack([*(each[i] * each[j] for i, j in _PRODUCTS), ops.zeros_like(each[0])], axis=-2)


class Moments(NamedTuple):
    """Each is `(..., outputs)`. A scatter is a weighted sum of products of deviations."""

    layout: Layout
    weight: Tensor
    mean_true: Tensor
    mean_pred: Tensor
    mean_error: Tensor
    scatter_true: Tensor
    scatter_pred: Tensor
    scatter_error: Tensor
    scatter_joint: Tensor
    # The weighted sum of the targets' sizes, which does not underflow where their squares do.
    size_true: Tensor

    @property
    def squared_error(self) -> Tensor:
        return self.scatter_error + self.weight * self.mean_error * self.mean_error


@dataclasses.dataclass(frozen=True)
class MomentStatistic(Merged):
    """Summarizes as `(..., 2, 9, outputs)`: the high and low halves of the fields of `Moments`."""

    def summarize(self, batch: Batch) -> Tensor:
        reducer = batch.reducer
        known = batch.known
        ones = ops.ones_like(batch.y_true)
        plain = reducer.changed(axes=reducer.axes.unresampled())
        plain_weight = plain.total(ones, known)
        weight = reducer.total(ones, known)

        def less(x: Tensor, centre: Tensor) -> Tensor:
            return x - ops.cast(plain.axes.spread(plain.shape, centre), backend.dtype_of(x))

        def centre_of(x: Tensor) -> Tensor:
            mean = share(plain.total(x, known), plain_weight)
            # A second pass lands exactly on a constant column, whose scatter must be 0.
            return ops.stop_gradient(mean + share(plain.total(less(x, mean), known), plain_weight))

        pivots = []
        offsets = []
        drifts = []
        deviations = []
        for x in (batch.y_true, batch.y_pred, batch.y_pred - batch.y_true):
            pivot = as_float(ops.cast(centre_of(x), "float32"))
            deviation = as_float(less(x, pivot))
            rest = 0.0
            if backend.dtype_of(x) == "float64":
                # The data may vary by less than a float32 pivot is off.
                rest = centre_of(deviation)
                deviation = less(deviation, rest)
            drifts.append(share(reducer.total(deviation, known), weight))
            pivots.append(ops.where(weight > 0, pivot, 0.0))
            offsets.append(ops.where(weight > 0, rest + drifts[-1], 0.0))
            deviations.append(deviation)
        scatters = [
            reducer.total(deviations[i] * deviations[j], known) - weight * drifts[i] * drifts[j]
            for i, j in _PRODUCTS
        ]
        size = reducer.total(ops.abs(batch.y_true), known)
        zero = ops.zeros_like(weight)
        high = ops.stack([weight, *pivots, *scatters, size], axis=-2)
        return ops.stack([high, ops.stack([zero, *offsets, *[zero] * 5], axis=-2)], axis=-3)

    def merge(self, first: Tensor, second: Tensor) -> Tensor:
        (high, low), (other_high, other_low) = (ops.unstack(x, axis=-3) for x in (first, second))
        other = other_high + other_low
        weight = high[..., :1, :]
        other_weight = other[..., :1, :]
        part = share(other_weight, weight + other_weight)
        gap = ((other_high - high) + (other_low - low))[..., 1:4, :]
        products = _products(ops.where(other_weight > 0, gap, 0.0))
        sums = other[..., 4:, :] + products * (weight * part)
        step = ops.concatenate([other_weight, gap * part, sums], axis=-2)
        merged = ops.stack(wide_add(high, low, step), axis=-3)
        # From an empty state the step would be the whole mean, and lose its low half.
        merged = ops.where(ops.expand_dims(weight > 0, -3), merged, second)
        if backend.dtype_of(merged) == "float32":
            return merged
        # The high half must outlast being stored as float32.
        high, low = ops.unstack(merged, axis=-3)
        narrow = as_float(ops.cast(high, "float32"))
        narrow = ops.where((narrow - narrow == 0) & (narrow != 0), narrow, high)
        return ops.stack([narrow, low + (high - narrow)], axis=-3)

    def resampled(self, summary: Tensor, counts: Weights) -> Tensor:
        """Resample the moments.

        They are centred on the mean of all buckets, so plain sums are exact.
        """
        high, low = ops.unstack(summary, axis=-3)
        fields = high + low
        weight = fields[..., :1, :]
        pivot = share(ops.sum(weight * high[..., 1:4, :], axis=0), ops.sum(weight, axis=0))
        offsets = (high[..., 1:4, :] - pivot) + low[..., 1:4, :]
        raw = [weight, weight * offsets, fields[..., 4:, :] + weight * _products(offsets)]
        sums = super().resampled(ops.concatenate(raw, axis=-2), counts)
        weight = sums[..., :1, :]
        offsets = share(sums[..., 1:4, :], weight)
        scatters = sums[..., 4:, :] - weight * _products(offsets)
        # A resample whose values are all alike must have no scatter, not a rounding error.
        rounding = 1e-12 if backend.is_host else 1e-6
        scatters = ops.where(ops.abs(scatters) > rounding * sums[..., 4:, :], scatters, 0.0)
        high = ops.concatenate([weight, pivot + ops.zeros_like(offsets), scatters], axis=-2)
        low = ops.concatenate([ops.zeros_like(weight), offsets, ops.zeros_like(scatters)], axis=-2)
        return ops.stack([high, low], axis=-3)

    def cases(self, view: Moments) -> np.ndarray:
        return view.weight

    def faults_in(self, summary: Tensor) -> Faults:
        moments = self.view(Layout("regression", 1), summary)
        size = share(moments.size_true, moments.weight)
        is_faint = (
            (size > 0) & (size < 1e-12) & (share(moments.scatter_true, moments.weight) < 1e-33)
        )
        is_light = (moments.weight > 0) & (moments.weight < 1e-20)
        return super().faults_in(summary) | {UNDERFLOW: ops.any(is_faint | is_light)}

    def view(self, layout: Layout, summary: Tensor) -> Moments:
        return Moments(layout, *ops.unstack(ops.sum(summary, axis=-3), axis=-2))
