"""How far predicted classes lie from the true ones, for ordinal agreement."""

import dataclasses

from keras_metrics_ext.backend import ops
from keras_metrics_ext.backend.types import Tensor
from keras_metrics_ext.classification.readers.decisions import places_among
from keras_metrics_ext.inputs.batch import Batch, Layout
from keras_metrics_ext.inputs.shapes import as_float
from keras_metrics_ext.state.stores import Summed


@dataclasses.dataclass(frozen=True)
class DistanceStatistic(Summed):
    """The weighted sum of `|true - predicted| ** power`."""

    power: int
    # The classes in their order, if that is not the order of their ids.
    labels: tuple[int, ...] | None = None

    def summarize(self, batch: Batch) -> Tensor:
        pair = [batch.y_true, batch.y_pred]
        if self.labels and batch.layout.kind == "multiclass":
            pair = [ops.take(places_among(self.labels, batch.layout.width), x) for x in pair]
        distance = ops.abs(as_float(pair[0]) - as_float(pair[1]))
        distance = ops.reshape(distance, (-1, 1)) if batch.layout.kind == "multiclass" else distance
        return batch.reducer.total(
            distance if self.power == 1 else distance * distance, batch.known
        )

    def view(self, layout: Layout, summary: Tensor) -> Tensor:
        return summary[..., 0]
