"""Targets beside predictions that are plain numbers."""

import dataclasses

from keras_metrics_ext.backend import ops
from keras_metrics_ext.backend.types import Tensor
from keras_metrics_ext.inputs.batch import Batch, Layout, Reader
from keras_metrics_ext.inputs.faults import BAD_PREDICTION, BAD_TARGET
from keras_metrics_ext.inputs.inputs import Inputs
from keras_metrics_ext.inputs.reducer import both
from keras_metrics_ext.inputs.rows import widest
from keras_metrics_ext.inputs.shapes import fits, fits_column, without_unit_axis


@dataclasses.dataclass(frozen=True)
class RegressionReader(Reader):
    """Both become `(N, outputs)`. Nothing is ever broadcast."""

    field = "regression"
    for_one_example = '"mae" or "mse"'

    # Whether all outputs are scored as one.
    pooled: bool = False
    # Whether the steps of `(N, steps, 1)` are outputs, as the horizons of a forecast are.
    by_step: bool = False

    def why_no_example(self, batch: Batch) -> str | None:
        if batch.layout.width == 1:
            return None
        return 'needs a metric with multioutput="pooled" to score a row of values as one example.'

    def read(self, inputs: Inputs) -> Batch:
        true = inputs.true_shape
        pred = inputs.pred_shape
        is_sequence = inputs.masks_last_axis or fits(true, (*pred, 1))
        steps = without_unit_axis(pred)
        if self.by_step and len(steps) == 2 and steps[1] is not None:
            rank = 1
            outputs = steps[1]
            fitting = fits_column(true, steps)
        elif len(pred) == 1 or pred[-1] == 1 or is_sequence or self.pooled:
            leading = without_unit_axis(pred)
            rank = len(leading)
            outputs = 1
            fitting = fits_column(true, leading)
        elif pred[-1] is None:
            raise inputs.misfit(
                "The last axis of `y_pred` counts outputs, so it needs a static size. Give a "
                "sequence of single values a trailing axis of 1."
            )
        else:
            rank = len(pred) - 1
            outputs = pred[-1]
            fitting = fits(true, pred)
        if not fitting:
            raise inputs.misfit("`y_true` must hold one target for each value of `y_pred`.")
        y_true, y_pred = (ops.reshape(x, (-1, outputs)) for x in widest(inputs))
        return self._checked(inputs, rank, y_true, y_pred)

    def _checked(self, inputs: Inputs, rank: int, y_true: Tensor, y_pred: Tensor) -> Batch:
        known = both(self.kept(inputs, y_true), inputs.known_entries(rank))
        reducer, known, faults = inputs.weigh_entries(rank, known)
        faults[BAD_TARGET] = reducer.count_outside(y_true, only=known)
        faults[BAD_PREDICTION] = reducer.count_outside(y_pred, only=known)
        return Batch(Layout("regression", y_pred.shape[1]), y_true, y_pred, reducer, faults, known)


@dataclasses.dataclass(frozen=True)
class QuantileReader(RegressionReader):
    """Several predictions of each target, which is repeated beside them."""

    field = "quantiles"

    # How many there must be, if that is known.
    count: int | None = dataclasses.field(default=None, kw_only=True)

    def read(self, inputs: Inputs) -> Batch:
        true = inputs.true_shape
        pred = inputs.pred_shape
        *leading, count = (*pred, 1) if len(pred) == 1 else pred
        is_single = fits_column(true, tuple(leading))
        if count is None or self.count not in (None, count) or not (is_single or fits(true, pred)):
            raise inputs.misfit(
                f"The last axis of `y_pred` must hold {self.count or 'the'} quantiles of each "
                "target."
            )
        y_true, y_pred = widest(inputs)
        y_true = ops.reshape(y_true, (-1, 1 if is_single else count))
        y_pred = ops.reshape(y_pred, (-1, count))
        return self._checked(inputs, len(leading), y_true + ops.zeros_like(y_pred), y_pred)
