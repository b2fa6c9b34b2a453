"""Survival times, which may be censored, beside risk scores."""

import dataclasses

from keras_metrics_ext.backend import ops
from keras_metrics_ext.backend.types import INF
from keras_metrics_ext.inputs.batch import Batch, Layout, Reader
from keras_metrics_ext.inputs.faults import BAD_PREDICTION, BAD_TARGET
from keras_metrics_ext.inputs.inputs import Inputs
from keras_metrics_ext.inputs.rows import RowReader, widest
from keras_metrics_ext.inputs.shapes import fits_column
from keras_metrics_ext.survival.faults import BAD_EVENT


@dataclasses.dataclass(frozen=True)
class SurvivalReader(RowReader):
    field = "survival"

    why_no_example = Reader.why_no_example

    def read(self, inputs: Inputs) -> Batch:
        if inputs.true_shape[-1] != 2 or not fits_column(inputs.pred_shape, inputs.true_shape[:-1]):
            raise inputs.misfit("`y_true` must hold (time, event) for each score in `y_pred`.")
        y_true = ops.reshape(inputs.y_true, (-1, 2))
        y_pred = ops.reshape(inputs.y_pred, (-1, 1))
        known = self.kept(inputs, y_true)
        reducer, faults = inputs.weigh(
            len(inputs.true_shape) - 1, None if known is None else ops.all(known, axis=1)
        )
        faults[BAD_TARGET] = reducer.count_outside(y_true[:, 0])
        faults[BAD_EVENT] = reducer.count((y_true[:, 1] != 0) & (y_true[:, 1] != 1))
        faults[BAD_PREDICTION] = reducer.count_outside(y_pred, -INF, INF)
        y_true, y_pred = (
            ops.reshape(x, (-1, width)) for x, width in zip(widest(inputs), (2, 1), strict=True)
        )
        return Batch(Layout("survival", 1), y_true, y_pred, reducer, faults)
