"""Classes at the positions of sequences."""

import dataclasses

from keras_metrics_ext.classification.readers.classes import Form, Holds
from keras_metrics_ext.classification.readers.decisions import DecisionReader
from keras_metrics_ext.inputs.batch import Layout
from keras_metrics_ext.inputs.inputs import Inputs
from keras_metrics_ext.inputs.shapes import fits_column


@dataclasses.dataclass(frozen=True)
class SequenceReader(DecisionReader):
    """Decisions at the positions of sequences, where the second axis is never classes."""

    field = "tags"
    takes_words = False

    def form(self, inputs: Inputs) -> Form:
        if len(inputs.pred_shape) > 2:
            return super().form(inputs)
        if len(inputs.pred_shape) == 2 and fits_column(inputs.true_shape, inputs.pred_shape):
            if self.task in ("binary", "multilabel") or self.thresholded:
                return Form(Layout("binary", 1), 2, Holds.SCORE)
            if self.num_classes:
                return Form(Layout("multiclass", self.num_classes), 2, Holds.CLASS_ID)
        raise inputs.misfit(
            "`y_pred` must be (sequences, positions, classes), or (sequences, positions) with "
            '`num_classes=` for class ids or `task="binary"` for scores.'
        )
