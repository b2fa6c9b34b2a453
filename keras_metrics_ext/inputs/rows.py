"""Targets beside predictions, as plain rows of numbers."""

import dataclasses

from keras_metrics_ext.backend import backend, ops
from keras_metrics_ext.backend.types import Tensor
from keras_metrics_ext.inputs.batch import Batch, Layout, Reader
from keras_metrics_ext.inputs.faults import PARTLY_IGNORED
from keras_metrics_ext.inputs.inputs import Inputs
from keras_metrics_ext.inputs.shapes import fits, fits_column, without_unit_axis


def widest(inputs: Inputs) -> list[Tensor]:
    """Cast labels and predictions to one dtype, float64 if either is, so that differences are
    exact.
    """
    pair = inputs.y_true, inputs.y_pred
    is_wide = any(backend.dtype_of(x) == "float64" for x in pair)
    dtype = "float64" if is_wide else backend.float_dtype
    # Integers are cast from their own dtype, which float32 might blur.
    y_pred = inputs.raw_pred if inputs.predictions_are_integers else inputs.y_pred
    return [ops.cast(x, dtype) for x in (inputs.raw_true, y_pred)]


@dataclasses.dataclass(frozen=True)
class RowReader(Reader):
    """Both become `(N, columns)`, each with its own width, and their values are not judged."""

    # Whether they keep their dtypes, in which ids are exact.
    raw: bool = False

    reads_classes = True

    def why_no_example(self, batch: Batch) -> str | None:
        return None

    def read(self, inputs: Inputs) -> Batch:
        true = inputs.true_shape
        pred = inputs.pred_shape
        is_sequence = inputs.masks_last_axis or pred[-1] is None or fits(true, (*pred, 1))
        flat = len(pred) == 1 or pred[-1] == 1 or is_sequence
        leading = without_unit_axis(pred) if flat else pred[:-1]
        if fits_column(true, leading):
            true_width = 1
        elif fits(true[:-1], leading) and true[-1] is not None:
            true_width = true[-1]
        else:
            raise inputs.misfit("`y_true` and `y_pred` must agree in all axes but their last.")
        y_true, y_pred = (inputs.raw_true, inputs.raw_pred) if self.raw else widest(inputs)
        y_true = ops.reshape(y_true, (-1, true_width))
        y_pred = ops.reshape(y_pred, (-1, 1 if flat else pred[-1]))
        known = self.kept(inputs, ops.reshape(inputs.y_true, (-1, true_width)))
        reducer, faults = inputs.weigh(
            len(leading), None if known is None else ops.any(known, axis=1)
        )
        if known is not None and true_width > 1:
            faults[PARTLY_IGNORED] = reducer.count(~ops.all(known, axis=1))
        return Batch(
            Layout(f"rows of {true_width} target(s)", y_pred.shape[1]),
            y_true,
            y_pred,
            reducer,
            faults,
        )
