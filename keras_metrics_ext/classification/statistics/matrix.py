"""The full confusion matrix: the only statistic that is quadratic in the classes."""

import dataclasses

from keras_metrics_ext.backend import ops
from keras_metrics_ext.backend.types import Tensor
from keras_metrics_ext.inputs.batch import Batch
from keras_metrics_ext.inputs.shapes import unflattened
from keras_metrics_ext.state.stores import Summed

MAX_CLASSES = 2048


def check_matrix_size(count: int) -> None:
    if count > MAX_CLASSES:
        raise ValueError(
            f"A confusion matrix is limited to {MAX_CLASSES:,} classes; `F1Score(average=None)` "
            f"has no such limit. Received: num_classes={count}"
        )


@dataclasses.dataclass(frozen=True)
class MatrixStatistic(Summed):
    """True classes by row, predicted classes by column."""

    def summarize(self, batch: Batch) -> Tensor:
        if batch.layout.kind == "multilabel":
            raise ValueError(
                "A confusion matrix needs one class per position. For multi-label data use "
                f"`classification_report` on an F1Score. Received: {batch.layout}"
            )
        count = batch.layout.num_classes
        check_matrix_size(count)
        true, predicted = (ops.cast(x, "int32") for x in (batch.y_true, batch.y_pred))
        cells = batch.reducer.tally(true * count + predicted, count * count)
        return unflattened(cells, count, count)

    def cases(self, view: Tensor) -> Tensor:
        return view.sum(axis=(-2, -1))[..., None]
