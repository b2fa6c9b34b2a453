"""Centred moments of targets, predictions and errors.

Raw sums of squares lose everything when targets sit far from zero. Here each batch is centred on
its own mean, and batches merge by the pairwise update of Chan, Golub and LeVeque, in float32 pairs.
"""

import dataclasses
from typing import NamedTuple

from keras_metrics_ext.core.backend import ops
from keras_metrics_ext.core.statistic import Batch, Layout, Statistic
from keras_metrics_ext.core.stores import MergeStore, wide_add
from keras_metrics_ext.core.types import Tensor

# Which of (target, prediction, error) are multiplied for each second moment.
_PRODUCTS = ((0, 0), (1, 1), (2, 2), (0, 1))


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

    @property
    def squared_error(self) -> Tensor:
        return self.scatter_error + self.weight * self.mean_error * self.mean_error


def _share(part: Tensor, weight: Tensor) -> Tensor:
    return ops.where(weight > 0, part / weight, 0.0)


@dataclasses.dataclass(frozen=True)
class MomentStatistic(Statistic):
    """Summarizes as `(..., 2, 8, outputs)`: the high and low halves of the fields of `Moments`."""

    store = MergeStore

    def summarize(self, batch: Batch) -> Tensor:
        plain, known, ones = batch.weighing.unresampled(), batch.known, ops.ones_like(batch.y_true)
        plain_weight, weight = plain.total(ones, known), batch.weighing.total(ones, known)
        pivots, deviations = [], []
        for x in (batch.y_true, batch.y_pred, batch.y_pred - batch.y_true):
            pivot = _share(plain.total(x, known), plain_weight)
            # A second pass lands exactly on a constant column, whose scatter must be 0.
            pivot = pivot + _share(plain.total(x - pivot, known), plain_weight)
            pivots.append(ops.where(weight > 0, pivot, 0.0))
            deviations.append(x - pivot)
        offsets = [_share(batch.weighing.total(d, known), weight) for d in deviations]
        scatters = [
            batch.weighing.total(deviations[i] * deviations[j], known)
            - weight * offsets[i] * offsets[j]
            for i, j in _PRODUCTS
        ]
        zero = ops.zeros_like(weight)
        high = ops.stack([weight, *pivots, *scatters], axis=-2)
        return ops.stack([high, ops.stack([zero, *offsets, *[zero] * 4], axis=-2)], axis=-3)

    def combine(self, first: Tensor, second: Tensor) -> Tensor:
        (high, low), (other_high, other_low) = (
            ops.unstack(first, axis=-3),
            ops.unstack(second, axis=-3),
        )
        other = other_high + other_low
        weight, other_weight = high[..., :1, :], other[..., :1, :]
        share = _share(other_weight, weight + other_weight)
        gap = ((other_high - high) + (other_low - low))[..., 1:4, :]
        gaps = ops.unstack(gap, axis=-2)
        spread = ops.stack([gaps[i] * gaps[j] for i, j in _PRODUCTS], axis=-2) * (weight * share)
        step = ops.concatenate([other_weight, gap * share, other[..., 4:, :] + spread], axis=-2)
        merged = ops.stack(wide_add(high, low, step), axis=-3)
        # From an empty state the step would be the whole mean, and lose its low half.
        return ops.where(ops.expand_dims(weight > 0, -3), merged, second)

    def view(self, layout: Layout, summary: Tensor) -> Moments:
        return Moments(layout, *ops.unstack(ops.sum(summary, axis=-3), axis=-2))
