"""Ranked lists: one row of item scores for each query."""

import dataclasses

from keras_metrics_ext.backend import ops
from keras_metrics_ext.backend.types import INF
from keras_metrics_ext.inputs.batch import Batch, Layout, Reader
from keras_metrics_ext.inputs.faults import Fault
from keras_metrics_ext.inputs.inputs import Inputs
from keras_metrics_ext.inputs.readers.classes import checked_ids
from keras_metrics_ext.inputs.shapes import as_float, fits_column
from keras_metrics_ext.inputs.weighing import both

# Lists may differ in length from batch to batch.
_LAYOUT = Layout("ranking", 1)


@dataclasses.dataclass(frozen=True)
class ListReader(Reader):
    """`y_pred` becomes `(N, items)`; `y_true` relevance of that shape, or `(N,)` ids."""

    def read(self, inputs: Inputs) -> Batch:
        true = inputs.true_shape
        pred = inputs.pred_shape
        shape = pred[:-1] if len(pred) > 2 and pred[-1] == 1 else pred
        rank = len(shape) - 1
        # Against lists of unknown length, a last axis of exactly 1 can only be ids.
        by_item = fits_column(true, shape) and not (true[rank] == 1 and shape[-1] != 1)
        if rank < 1 or shape[-1] == 1 or not (by_item or fits_column(true, shape[:-1])):
            raise inputs.misfit(
                "`y_pred` must hold a row of two or more item scores for each query, and `y_true` "
                "a relevance for each item or the id of the one right item."
            )
        items = ops.shape(inputs.y_pred)[rank]
        scores = ops.reshape(inputs.y_pred, (-1, items))
        known = inputs.entry_mask(rank)
        if by_item:
            y_true = ops.reshape(as_float(inputs.y_true), (-1, items))
            known = both(known, self.kept(inputs, y_true))
            weighing, faults = inputs.weigh(rank, None if known is None else ops.any(known, axis=1))
            faults[Fault.RELEVANCE] = weighing.count_outside(y_true, 0.0, only=known)
        else:
            labels = ops.reshape(as_float(inputs.y_true), (-1,))
            has_items = None if known is None else ops.any(known, axis=1)
            weighing, faults = inputs.weigh(rank, both(self.kept(inputs, labels), has_items))
            y_true, is_astray = checked_ids(labels, items)
            faults[Fault.CLASS_LABEL] = weighing.count(is_astray)
        faults[Fault.PREDICTION] = weighing.count_outside(scores, -INF, INF, known)
        return Batch(_LAYOUT, y_true, scores, weighing, faults, known)
