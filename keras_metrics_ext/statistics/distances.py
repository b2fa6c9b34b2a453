"""How far predicted classes lie from the true ones, for ordinal agreement."""

import dataclasses

from keras_metrics_ext.core.backend import ops
from keras_metrics_ext.core.statistic import Batch, Layout, Statistic
from keras_metrics_ext.core.stores import SumStore
from keras_metrics_ext.core.types import Tensor
from keras_metrics_ext.core.weighing import as_float


@dataclasses.dataclass(frozen=True)
class DistanceStatistic(Statistic):
    """The weighted sum of `|true - predicted| ** power`."""

    power: int

    store = SumStore

    def summarize(self, batch: Batch) -> Tensor:
        distance = ops.abs(as_float(batch.y_true) - as_float(batch.y_pred))
        distance = ops.reshape(distance, (-1, 1)) if batch.layout.kind == "multiclass" else distance
        return batch.weighing.total(
            distance if self.power == 1 else distance * distance, batch.known
        )

    def view(self, layout: Layout, summary: Tensor) -> Tensor:
        return summary[..., 0]
