"""Targets beside predictions that are plain numbers."""

import dataclasses

from keras_metrics_ext.core.backend import ops
from keras_metrics_ext.core.faults import Fault
from keras_metrics_ext.core.inputs import Inputs, fits, fits_column, without_unit_axis
from keras_metrics_ext.core.statistic import Batch, Layout, Reader
from keras_metrics_ext.core.weighing import both


@dataclasses.dataclass(frozen=True)
class RegressionReader(Reader):
    """Both become `(N, outputs)`. Nothing is ever broadcast."""

    ignore_nan: bool

    def read(self, inputs: Inputs) -> Batch:
        true, pred = inputs.true_shape, inputs.pred_shape
        if len(pred) == 1 or pred[-1] == 1 or inputs.masks_last_axis or fits(true, (*pred, 1)):
            leading = without_unit_axis(pred)
            rank, outputs, fitting = len(leading), 1, fits_column(true, leading)
        elif pred[-1] is None:
            raise inputs.misfit(
                "The last axis of `y_pred` counts outputs, so it needs a static size. Give a "
                "sequence of single values a trailing axis of 1."
            )
        else:
            rank, outputs, fitting = len(pred) - 1, pred[-1], fits(true, pred)
        if not fitting:
            raise inputs.misfit("`y_true` must hold one target for each value of `y_pred`.")
        y_true, y_pred = (ops.reshape(x, (-1, outputs)) for x in (inputs.y_true, inputs.y_pred))
        known = both(self.kept(y_true), y_true == y_true if self.ignore_nan else None)
        weighing, faults = inputs.weigh(rank, None if known is None else ops.any(known, axis=1))
        faults[Fault.TARGET] = weighing.count_outside(y_true, only=known)
        faults[Fault.PREDICTION] = weighing.count_outside(y_pred, only=known)
        return Batch(Layout("regression", outputs), y_true, y_pred, weighing, faults, known)


@dataclasses.dataclass(frozen=True)
class RowReader(Reader):
    """Both become `(N, columns)`, each with its own width, and their values are not judged."""

    def read(self, inputs: Inputs) -> Batch:
        true, pred = inputs.true_shape, inputs.pred_shape
        is_sequence = inputs.masks_last_axis or pred[-1] is None or fits(true, (*pred, 1))
        flat = len(pred) == 1 or pred[-1] == 1 or is_sequence
        leading = without_unit_axis(pred) if flat else pred[:-1]
        if fits_column(true, leading):
            true_width = 1
        elif fits(true[:-1], leading) and true[-1] is not None:
            true_width = true[-1]
        else:
            raise inputs.misfit("`y_true` and `y_pred` must agree in all axes but their last.")
        y_true = ops.reshape(inputs.y_true, (-1, true_width))
        y_pred = ops.reshape(inputs.y_pred, (-1, 1 if flat else pred[-1]))
        known = self.kept(y_true)
        weighing, faults = inputs.weigh(
            len(leading), None if known is None else ops.any(known, axis=1)
        )
        if known is not None and true_width > 1:
            faults[Fault.PARTLY_IGNORED] = weighing.count(~ops.all(known, axis=1))
        return Batch(
            Layout(f"rows of {true_width} target(s)", y_pred.shape[1]),
            y_true,
            y_pred,
            weighing,
            faults,
        )
