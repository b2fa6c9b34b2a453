"""The layout table for classification: which shapes mean what, and the labels in them."""

import dataclasses
import enum
from typing import Any, NamedTuple, Self

from keras_metrics_ext.backend import backend, ops
from keras_metrics_ext.backend.types import INF, Tensor
from keras_metrics_ext.classification.faults import (
    BAD_BINARY_LABEL,
    BAD_CLASS_LABEL,
    LEADING_ZEROS,
    NO_NEGATIVES_LEFT,
    NO_POSITIVES_LEFT,
    SCALED_TWICE,
    TRAILING_ZEROS,
)
from keras_metrics_ext.inputs.batch import ANY_WIDTH, NO_STATIC_WIDTH, Batch, Layout, Link, Reader
from keras_metrics_ext.inputs.conventions import Convention, ignored_labels
from keras_metrics_ext.inputs.faults import NOT_ONE_HOT, VETO, Faults, Hints
from keras_metrics_ext.inputs.ids import checked_ids
from keras_metrics_ext.inputs.inputs import Inputs
from keras_metrics_ext.inputs.reducer import both
from keras_metrics_ext.inputs.shapes import as_float, fits, fits_column, without_unit_axis

FOR_CLASSES = (
    "Our functions and `kme.evaluate` read classes as words. For a model, encode them as "
    "numbers first, for example with `keras.layers.StringLookup`, and pass the names as "
    "`class_names=`."
)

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
    from_logits: bool | None

    field = "classes"
    for_text = FOR_CLASSES
    for_one_example = '"log_loss", "brier" or "accuracy"'
    reads_classes = takes_words = True

    def told(self, convention: Convention) -> Self:
        task = self.task or (None if self.num_classes else convention.task)
        from_logits = convention.from_logits if self.from_logits is None else self.from_logits
        return dataclasses.replace(super().told(convention), task=task, from_logits=from_logits)

    @property
    def thresholded(self) -> bool:
        return False

    def form(self, inputs: Inputs) -> Form:
        true = inputs.true_shape
        pred = inputs.pred_shape
        count = self.num_classes or 0
        ids = self.task in (None, "multiclass") and not self.thresholded
        ids = ids and (count > 2 or (count == 2 and self.task == "multiclass"))
        # Without a channel axis, only an argument can say that the last axis is positions.
        # A length that happens to equal the number of classes is read as earlier batches were.
        is_length = pred[-1] != (2 if self.task == "binary" else count) or inputs.was_flat
        flat = (fits(true, pred) and is_length) or fits(true, (*pred, 1))
        if (flat and (ids or self.task == "binary")) or len(pred) == 1 or pred[-1] == 1:
            return self._form_of_column(inputs, ids)
        return self._form_of_rows(inputs)

    def _form_of_column(self, inputs: Inputs, ids: bool) -> Form:
        leading = without_unit_axis(inputs.pred_shape)
        if not fits_column(inputs.true_shape, leading):
            raise inputs.misfit(
                "`y_pred` has one value per position, so `y_true` needs one label for each. For "
                "one-hot labels, take their arg-max or give the model one output per class."
            )
        flat_rank = len(leading) if leading == inputs.pred_shape else None
        if ids:
            layout = Layout("multiclass", self.num_classes or 0, flat_rank)
            return Form(layout, len(leading), Holds.CLASS_ID)
        if self.task == "multiclass" or (self.num_classes or 0) > 2:
            raise inputs.misfit(
                "`y_pred` has one value per position. For predicted class ids, pass "
                '`num_classes=` and no `threshold`; for one sigmoid output, `task="binary"`.'
            )
        layout = Layout("multilabel" if self.task == "multilabel" else "binary", 1, flat_rank)
        return Form(layout, len(leading), Holds.SCORE)

    def _form_of_rows(self, inputs: Inputs) -> Form:
        true = inputs.true_shape
        *leading, width = inputs.pred_shape
        dense = fits(true, inputs.pred_shape) and (width is not None or true[-1] is None)
        if width is None:
            is_surely_classes = not dense or inputs.convention.are_exclusive
            if not is_surely_classes or self.task not in (None, "multiclass") or self.thresholded:
                raise inputs.misfit(NO_STATIC_WIDTH)
            width = self.num_classes or ANY_WIDTH
        if not dense and not fits_column(true, tuple(leading)):
            raise inputs.misfit(
                "`y_true` must have the shape of `y_pred` (one-hot or multi-label), or that shape "
                "without the last axis (integer labels). Pass `axis=` if the classes are not last."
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
        link = self.link(inputs.convention, form)
        ignored = ignored_labels(self.ignore_class)
        padding = ignored if form.layout.kind == "multiclass" else ()
        is_unsure = self._may_be_positions(inputs, form)
        layout = form.layout.changed(link=link, padding=padding, may_be_positions=is_unsure)
        form = form._replace(layout=layout)
        columns = ops.shape(inputs.y_pred)[-1] if form.holds is Holds.ROW else 1
        y_pred = ops.reshape(inputs.y_pred, (-1, columns))
        labels = as_float(inputs.y_true)
        if inputs.convention.has_signed_labels and -1 not in ignored:
            labels = ops.where(labels == -1, 0.0, labels)
        if form.layout.kind == "multilabel" or form.holds is Holds.SCORE:
            batch = self._flags(inputs, form, ops.reshape(labels, (-1, columns)), y_pred)
        else:
            if inputs.entry_mask(form.rank) is not None:
                raise inputs.misfit(
                    "The mask covers the last axis of `y_pred`, which was read as classes. Pass "
                    '`task="binary"` or `num_classes=` if it is an axis of positions.'
                )
            read_ids = self._one_hot_ids if form.dense_labels else self._integer_ids
            batch = read_ids(inputs, form, labels, y_pred)
            if form.layout == BINARY:
                batch.y_true = ops.expand_dims(batch.y_true > 0, 1)
                batch.soft_labels = None if batch.soft_labels is None else batch.soft_labels[:, 1:]
        batch.ambiguity = self._ambiguity(inputs, form)
        if inputs.padding is not None and form.layout.num_classes == 2:
            batch.hints |= _emptied_classes(batch, inputs.padding)
        is_sequences = form.layout.kind == "multiclass" and form.rank == 2
        may_be_padded = inputs.convention.may_hide_padding and self.ignore_class is None
        if may_be_padded and is_sequences and form.layout.width not in (1, 2):
            batch.hints |= _zeros_at_one_end(batch)
        return self.predictions(batch, form, inputs)

    def link(self, convention: Convention, form: Form) -> Link:
        """Decide how scores become probabilities.

        A visible sigmoid or softmax overrides the arguments.
        """
        is_row_of_classes = form.holds is Holds.ROW and form.layout.kind != "multilabel"
        if convention.ends_in or self.from_logits is False:
            return None
        if self.from_logits:
            return "softmax" if is_row_of_classes else "sigmoid"
        if convention.scale == "logits":
            return "softmax" if is_row_of_classes and convention.are_exclusive else "sigmoid"
        return "margin" if convention.scale else None

    def _may_be_positions(self, inputs: Inputs, form: Form) -> bool:
        """Return whether an axis that a threshold marks as labels could be a mask's width
        or depth.
        """
        is_implied = form.layout.kind == "multilabel" and self.task is None and self.axis is None
        is_said = self.num_classes or inputs.convention.fallback_task == "multilabel"
        return is_implied and len(inputs.pred_shape) > 2 and not is_said

    def _ambiguity(self, inputs: Inputs, form: Form) -> str | None:
        shape = inputs.pred_shape
        if not form.layout.may_be_positions:
            return None
        width = form.layout.width
        if len(shape) > 3 and (width <= 4 or all(width < (size or INF) for size in shape[1:-1])):
            return None
        return (
            f"reads the last axis of `y_pred` as {width} labels. If they are, pass "
            '`task="multilabel"`. For a mask with no channel axis pass `task="binary"`, and for '
            "channels that are not last, `axis=`."
        )

    def predictions(self, batch: Batch, form: Form, inputs: Inputs) -> Batch:
        """Read and check the predictions of `batch`, whose `y_pred` is still raw `(N, columns)`
        values.
        """
        raise NotImplementedError

    def _flags(self, inputs: Inputs, form: Form, labels: Tensor, y_pred: Tensor) -> Batch:
        known = both(self.kept(inputs, labels), inputs.known_entries(form.rank))
        reducer, known, faults = inputs.weigh_entries(form.rank, known)
        known = None if labels.shape[1] == 1 else known
        faults[BAD_BINARY_LABEL] = reducer.count_outside(labels, 0.0, 1.0, known)
        flags = backend.exceeds(labels, 0.5)
        batch = Batch(form.layout, flags, y_pred, reducer, faults, known, labels)
        if "float" in backend.dtype_of(inputs.raw_true):
            batch.hints = _scaled_twice(labels, reducer.counted(labels, known))
        return batch

    def _integer_ids(self, inputs: Inputs, form: Form, labels: Tensor, y_pred: Tensor) -> Batch:
        labels = ops.reshape(labels, (-1,))
        reducer, faults = inputs.weigh(form.rank, self.kept(inputs, labels))
        ids, is_out_of_range = checked_ids(labels, class_count(form, y_pred))
        faults[BAD_CLASS_LABEL] = reducer.count(is_out_of_range)
        return Batch(form.layout, ids, y_pred, reducer, faults)

    def _one_hot_ids(self, inputs: Inputs, form: Form, labels: Tensor, y_pred: Tensor) -> Batch:
        count = class_count(form, y_pred)
        rows = ops.reshape(labels, (-1, count))
        ids, top = backend.row_argmax(rows)
        ids = ops.clip(ids, 0, count - 1)
        lowest = ops.min(rows, axis=1)
        keep = both(inputs.present(lowest), top == top if self.ignore_nan else None)
        for label in ignored_labels(self.ignore_class):
            is_class = 0 <= label < (form.layout.num_classes or INF)
            named = ids != label if is_class else top != float(label)
            # `one_hot` turns an id that is out of range into a row of zeros.
            keep = both(keep, named & (top != 0))
        reducer, faults = inputs.weigh(form.rank, keep)
        faults[NOT_ONE_HOT] = reducer.count(~(sums_to_one(rows) & (lowest >= 0)))
        batch = Batch(form.layout, ids, y_pred, reducer, faults, soft_labels=rows)
        batch.is_provisional = bool(inputs.convention.fallback_task) and self.task is None
        return batch


def class_count(form: Form, y_pred: Tensor) -> Any:
    return form.layout.num_classes or ops.shape(y_pred)[1]


def _emptied_classes(batch: Batch, padding: Tensor) -> Hints:
    """Gather evidence that weights of 0 stand for a whole class, and not for padding."""
    if batch.layout.kind == "multilabel":
        return {}
    is_positive = ops.reshape(ops.cast(batch.y_true, "bool"), (-1,))
    sides = {NO_POSITIVES_LEFT: is_positive, NO_NEGATIVES_LEFT: ~is_positive}
    return {
        hint: as_float(ops.any(side & padding)) - VETO * as_float(batch.reducer.count(side) > 0)
        for hint, side in sides.items()
    }


def _zeros_at_one_end(batch: Batch) -> Hints:
    """Gather evidence that the label 0 pads sequences: it never stands between other labels."""
    reducer = batch.reducer
    zeros, others = (
        reducer.by_example(both(flags, reducer.live))
        for flags in (batch.y_true == 0, batch.y_true != 0)
    )
    falls = as_float(backend.count(others[:, :-1] & zeros[:, 1:]))
    rises = as_float(backend.count(zeros[:, :-1] & others[:, 1:]))
    return {TRAILING_ZEROS: falls - VETO * rises, LEADING_ZEROS: rises - VETO * falls}


def _scaled_twice(labels: Tensor, counted: Tensor | None) -> Hints:
    """Gather evidence that the greatest label of the epoch is 1/255."""
    labels = labels if counted is None else ops.where(counted, labels, 0.0)
    low, high = 0.995 / 255, 1.005 / 255  # bfloat16 misses 1/255 by 0.4%.
    greatest = backend.greatest_up_to(labels, high)
    return {SCALED_TWICE: ops.where(greatest > high, -VETO, as_float(greatest > low))}


def sums_to_one(rows: Tensor) -> Tensor:
    return ops.abs(ops.sum(rows, axis=1) - 1.0) <= _ROW_SUM_SLACK


def with_predictions(batch: Batch, y_pred: Tensor, faults: Faults) -> Batch:
    return batch.changed(y_pred=y_pred, faults=batch.faults | faults)
