"""The layout table for classification: which shapes mean what, and the labels in them."""

import dataclasses
import enum
from typing import NamedTuple

from keras_metrics_ext.core.backend import backend, ops
from keras_metrics_ext.core.faults import Fault, Faults
from keras_metrics_ext.core.inputs import Inputs, fits, fits_column, without_unit_axis
from keras_metrics_ext.core.statistic import Batch, Layout, Reader
from keras_metrics_ext.core.types import Tensor
from keras_metrics_ext.core.weighing import Weighing, as_float, both

BINARY = Layout("binary", 1)
# Soft rows in bfloat16 miss a sum of 1 by up to 0.4%.
_ROW_SUM_SLACK = 0.02


class Holds(enum.Enum):
    """What `y_pred` holds at each position."""

    SCORE = enum.auto()
    CLASS_ID = enum.auto()
    ROW = enum.auto()


class Form(NamedTuple):
    layout: Layout
    # How many leading axes of `y_pred` are positions.
    rank: int
    holds: Holds
    dense_labels: bool = False


@dataclasses.dataclass(frozen=True)
class ClassReader(Reader):
    """Reads labels, and leaves predictions to subclasses.

    `y_true` becomes `(N,)` ids for a multi-class layout, and `(N, K)` flags for the others.
    """

    task: str | None
    num_classes: int | None
    from_logits: bool

    @property
    def thresholded(self) -> bool:
        return False

    def form(self, inputs: Inputs) -> Form:
        true, pred = inputs.true_shape, inputs.pred_shape
        count = self.num_classes or 0
        ids = self.task in (None, "multiclass") and not self.thresholded
        ids = ids and (count > 2 or (count == 2 and self.task == "multiclass"))
        # Without a channel axis, only an argument can say that the last axis is positions.
        if self.task == "binary":
            flat = (fits(true, pred) and pred[-1] != 2) or fits(true, (*pred, 1))
        else:
            flat = ids and ((fits(true, pred) and pred[-1] != count) or fits(true, (*pred, 1)))
        if flat or len(pred) == 1 or pred[-1] == 1:
            return self._form_of_column(inputs, ids)
        return self._form_of_rows(inputs)

    def _form_of_column(self, inputs: Inputs, ids: bool) -> Form:
        leading = without_unit_axis(inputs.pred_shape)
        if not fits_column(inputs.true_shape, leading):
            raise inputs.misfit(
                "`y_pred` has one value per position, so `y_true` needs one label for each. For "
                "one-hot labels, take their arg-max or give the model one output per class."
            )
        if ids:
            return Form(Layout("multiclass", self.num_classes or 0), len(leading), Holds.CLASS_ID)
        if self.task == "multiclass" or (self.num_classes or 0) > 2:
            raise inputs.misfit(
                "`y_pred` has one value per position. For predicted class ids, pass "
                '`num_classes=` and no `threshold`; for one sigmoid output, `task="binary"`.'
            )
        layout = Layout("multilabel", 1) if self.task == "multilabel" else BINARY
        return Form(layout, len(leading), Holds.SCORE)

    def _form_of_rows(self, inputs: Inputs) -> Form:
        true, (*leading, width) = inputs.true_shape, inputs.pred_shape
        if width is None:
            raise inputs.misfit(
                'The last axis of `y_pred` has no static size. Pass `task="binary"` or '
                "`num_classes=` if it is an axis of positions, or set it with `tf.ensure_shape`."
            )
        dense = fits(true, inputs.pred_shape)
        if not dense and not fits_column(true, tuple(leading)):
            raise inputs.misfit(
                "`y_true` must have the shape of `y_pred` (one-hot or multi-label), or that shape "
                "without the last axis (integer labels)."
            )
        if self.num_classes not in (None, width):
            raise inputs.misfit(
                f"`num_classes` is {self.num_classes}, but must be {width} or None."
            )
        if self.task == "multilabel" or (self.task is None and self.thresholded and dense):
            if not dense:
                raise inputs.misfit("Multi-label `y_true` must be multi-hot, shaped like `y_pred`.")
            return Form(Layout("multilabel", width), len(leading), Holds.ROW, dense)
        if self.task == "binary" or self.thresholded:
            if width != 2:
                raise inputs.misfit(
                    "Integer labels on more than two outputs are multi-class, where the arg-max "
                    'decides: no `threshold` or `task="binary"` applies.'
                )
            return Form(BINARY, len(leading), Holds.ROW, dense)
        return Form(Layout("multiclass", width), len(leading), Holds.ROW, dense)

    def read(self, inputs: Inputs) -> Batch:
        form = self.form(inputs)
        columns = inputs.pred_shape[-1] if form.holds is Holds.ROW else 1
        y_pred = ops.reshape(inputs.y_pred, (-1, columns))
        known = None
        if form.layout.kind == "multilabel" or form.holds is Holds.SCORE:
            y_true, known, weighing, faults = self._flags(inputs, form, columns)
        else:
            if inputs.entry_mask(form.rank) is not None:
                raise inputs.misfit(
                    "The mask covers the last axis of `y_pred`, which was read as classes. Pass "
                    '`task="binary"` or `num_classes=` if it is an axis of positions.'
                )
            read_ids = self._one_hot_ids if form.dense_labels else self._integer_ids
            y_true, weighing, faults = read_ids(inputs, form)
            if form.layout == BINARY:
                y_true = ops.expand_dims(y_true > 0, 1)
        return self.predictions(
            Batch(form.layout, y_true, y_pred, weighing, faults, known), form, inputs
        )

    def predictions(self, batch: Batch, form: Form, inputs: Inputs) -> Batch:
        """`batch`, whose `y_pred` is raw `(N, columns)`, with its predictions read and checked."""
        raise NotImplementedError

    def _flags(
        self, inputs: Inputs, form: Form, columns: int | None
    ) -> tuple[Tensor, Tensor | None, Weighing, Faults]:
        labels = ops.reshape(inputs.y_true, (-1, columns))
        known = both(self.kept(labels), inputs.entry_mask(form.rank))
        weighing, faults = inputs.weigh(
            form.rank, None if known is None else ops.any(known, axis=1)
        )
        known = None if columns == 1 else known
        faults[Fault.BINARY_LABEL] = weighing.count_outside(labels, 0.0, 1.0, known)
        return backend.exceeds(labels, 0.5), known, weighing, faults

    def _integer_ids(self, inputs: Inputs, form: Form) -> tuple[Tensor, Weighing, Faults]:
        labels = ops.reshape(inputs.y_true, (-1,))
        weighing, faults = inputs.weigh(form.rank, self.kept(labels))
        ids = class_ids(labels, form.layout.num_classes)
        faults[Fault.CLASS_LABEL] = weighing.count(as_float(ids) != labels)
        return ids, weighing, faults

    def _one_hot_ids(self, inputs: Inputs, form: Form) -> tuple[Tensor, Weighing, Faults]:
        count = form.layout.num_classes
        rows = ops.reshape(inputs.y_true, (-1, count))
        ids, top = backend.row_argmax(rows)
        ids = ops.clip(ids, 0, count - 1)
        keep = None
        if self.ignore_class in range(count):
            keep = (ids != self.ignore_class) & (top != 0)
        elif self.ignore_class is not None:
            # `one_hot` turns an id that is out of range into a row of zeros.
            keep = self.kept(top) & (top != 0)
        weighing, faults = inputs.weigh(form.rank, keep)
        sums_to_one = ops.abs(ops.sum(rows, axis=1) - 1.0) <= _ROW_SUM_SLACK
        faults[Fault.NOT_ONE_HOT] = weighing.count(~(sums_to_one & (ops.min(rows, axis=1) >= 0)))
        return ids, weighing, faults


def class_ids(values: Tensor, count: int) -> Tensor:
    """Floats as int32 ids that are safe to index with; a bad value no longer equals its id."""
    return ops.clip(ops.cast(values, "int32"), 0, count - 1)


def with_predictions(batch: Batch, y_pred: Tensor, faults: Faults) -> Batch:
    return Batch(
        batch.layout, batch.y_true, y_pred, batch.weighing, batch.faults | faults, batch.known
    )
