"""The largest error and the range of the targets."""

import dataclasses
from typing import NamedTuple

from keras_metrics_ext.core.backend import ops
from keras_metrics_ext.core.statistic import Batch, Layout, Statistic
from keras_metrics_ext.core.stores import MergeStore
from keras_metrics_ext.core.types import NAN, Tensor


class Extremes(NamedTuple):
    """Each is `(..., outputs)`, and NaN where nothing was counted."""

    layout: Layout
    max_error: Tensor
    true_range: Tensor


@dataclasses.dataclass(frozen=True)
class ExtremeStatistic(Statistic):
    """Summarizes as `(..., 4, outputs)`: 1 if anything was counted, then three maxima."""

    store = MergeStore

    def summarize(self, batch: Batch) -> Tensor:
        y_true = batch.y_true
        columns = (ops.ones_like(y_true), ops.abs(batch.y_pred - y_true), y_true, -y_true)
        maxima = ops.stack([batch.weighing.largest(x, batch.known) for x in columns], axis=-2)
        return ops.where(_has_data(maxima), maxima, 0.0)

    def combine(self, first: Tensor, second: Tensor) -> Tensor:
        merged = ops.where(_has_data(second), ops.maximum(first, second), first)
        return ops.where(_has_data(first), merged, second)

    def view(self, layout: Layout, summary: Tensor) -> Extremes:
        _, error, highest, negated_lowest = ops.unstack(
            ops.where(_has_data(summary), summary, NAN), axis=-2
        )
        return Extremes(layout, error, highest + negated_lowest)


def _has_data(summary: Tensor) -> Tensor:
    return summary[..., :1, :] > 0
