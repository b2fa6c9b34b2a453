"""The full confusion matrix: the only statistic that is quadratic in the classes."""

import dataclasses

from keras_metrics_ext.core.backend import ops
from keras_metrics_ext.core.statistic import Batch, Layout, Statistic
from keras_metrics_ext.core.stores import SumStore
from keras_metrics_ext.core.types import Tensor

MAX_CLASSES = 2048


def check_matrix_size(count: int) -> None:
    if count > MAX_CLASSES:
        raise ValueError(
            f"A confusion matrix is limited to {MAX_CLASSES:,} classes; `F1Score(average=None)` "
            f"has no such limit. Received: num_classes={count}"
        )


@dataclasses.dataclass(frozen=True)
class MatrixStatistic(Statistic):
    """True classes by row, predicted classes by column."""

    store = SumStore

    def summarize(self, batch: Batch) -> Tensor:
        if batch.layout.kind == "multilabel":
            raise ValueError(
                "A confusion matrix needs one class per position. For multi-label data use "
                f"`classification_report` on an F1Score. Received: {batch.layout}"
            )
        count = batch.layout.num_classes
        check_matrix_size(count)
        true, predicted = (ops.cast(x, "int32") for x in (batch.y_true, batch.y_pred))
        cells = batch.weighing.tally(true * count + predicted, count * count)
        return ops.reshape(cells, (*cells.shape[:-1], count, count))

    def view(self, layout: Layout, summary: Tensor) -> Tensor:
        return summary
