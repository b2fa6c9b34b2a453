"""True boxes and detections, side by side as the positions of each image."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from keras_metrics_ext.backend import ops
from keras_metrics_ext.backend.types import FLOAT_MAX, Tensor
from keras_metrics_ext.detection.faults import BAD_BOX, BAD_OBJECT_CLASS, BOX_SCALE, ZERO_BOXES
from keras_metrics_ext.inputs.axes import at_positions
from keras_metrics_ext.inputs.batch import Batch, Layout, Reader
from keras_metrics_ext.inputs.call import Call
from keras_metrics_ext.inputs.containers import Unreadable, as_tensor
from keras_metrics_ext.inputs.faults import BAD_PREDICTION, VETO, Hints
from keras_metrics_ext.inputs.ids import checked_ids
from keras_metrics_ext.inputs.inputs import Inputs
from keras_metrics_ext.inputs.reducer import Reducer, both
from keras_metrics_ext.inputs.shapes import as_float, fits

BOX_FORMATS = ("xyxy", "yxyx", "xywh", "center_xywh")
# COCO ignores a true object that is outside every size range, and the detection that matches it.
# That is how Pascal VOC treats a difficult one.
_PAST_EVERY_SIZE = 1e11
_UNREAD_FLAGS = ("ignore", "ignore_flag", "is_group_of", "group_of")


def columns_of(given: Mapping[str, Any], role: str) -> list[Tensor]:
    """Return `(images, objects)` classes, then confidences, or crowd flags and areas (-1 if
    none).
    """

    def column(names: Sequence[str], default: float | None = None) -> Tensor:
        name = next((name for name in names if name in given), None)
        if name is None and default is None:
            raise ValueError(f"A dict `{role}` needs the key {names[0]!r}. Received: {list(given)}")
        try:
            return (
                ops.zeros_like(labels) + default
                if name is None
                else as_float(as_tensor(given[name]))
            )
        except Unreadable:
            raise ValueError(
                f"`{role}` must hold numbers, padded to one length with class -1."
            ) from None

    labels = column(["labels"])
    if "num_detections" in given:
        counts = ops.reshape(ops.cast(as_tensor(given["num_detections"]), "int32"), (-1, 1))
        labels = ops.where(ops.arange(ops.shape(labels)[1], dtype="int32") < counts, labels, -1.0)
    if role == "y_pred":
        return [labels, column(["confidence", "scores"])]
    is_difficult = column(["difficult", "is_difficult"], 0.0) > 0
    areas = ops.where(is_difficult, _PAST_EVERY_SIZE, column(["area", "areas"], -1.0))
    return [labels, column(["crowd", "iscrowd", "is_crowd"], 0.0), areas]


def remark_on_keys(y_true: Any) -> str | None:
    """Name the keys with which other tools leave true objects out, and which we do not read."""
    keys = [key for key in _UNREAD_FLAGS if isinstance(y_true, Mapping) and key in y_true]
    if not keys:
        return None
    return (
        f"does not read the key {keys[0]!r} of `y_true`, as pycocotools does not. To leave those "
        "objects out, rename it to 'difficult', or to 'iscrowd' for groups of objects."
    )


def _as_table(given: Any, role: str) -> Any:
    """Convert keras-hub's dict of boxes to one array. Leave anything else as it is."""
    if not isinstance(given, Mapping):
        return given
    if "boxes" not in given:
        raise ValueError(
            f"A dict `{role}` needs the keys 'boxes' and 'labels'. Received: {list(given)}"
        )
    columns = columns_of(given, role)
    try:
        boxes = as_float(as_tensor(given["boxes"]))
    except Unreadable:
        raise ValueError(
            f"`{role}` must hold numbers, padded to one length with class -1."
        ) from None
    if tuple(boxes.shape[1:]) == (0,):  # Images with no objects, as empty lists.
        boxes = ops.reshape(boxes, (boxes.shape[0], 0, 4))
    return ops.concatenate([boxes, *(ops.expand_dims(x, -1) for x in columns)], axis=-1)


def _hints(reducer: Reducer, table: Tensor) -> Hints:
    reach = ops.max(ops.abs(table[:, :4]), axis=1)
    is_true = table[:, 5] > 0
    # For each side, whether any box is on the scale of fractions, and any on that of pixels.
    (true_small, true_large), (found_small, found_large) = (
        [reducer.count(side & flags) > 0 for flags in ((reach > 0) & (reach <= 1.5), reach > 1.5)]
        for side in (is_true, ~is_true)
    )
    is_unlike = (true_large & found_small & ~found_large) | (found_large & true_small & ~true_large)
    is_alike = (true_large & found_large) | (true_small & found_small & ~true_large)
    return {
        ZERO_BOXES: reducer.count(is_true & (reach == 0)),
        BOX_SCALE: as_float(is_unlike) - VETO * as_float(is_alike),
    }


@dataclasses.dataclass(frozen=True)
class BoxReader(Reader):
    """`y_true` becomes `(N, 4)` boxes as x, y, width and height.

    `y_pred` becomes `(N, 3)`: the class; 0 for a detection, 1 for a true box and 2 for a crowd; and
    a detection's score, or a true object's area, which is -1 if it is that of its box.
    """

    field = "boxes"

    num_classes: int | None
    box_format: str

    def take(self, call: Call, earlier: Layout | None) -> Batch:
        y_true = _as_table(call.y_true, "y_true")
        y_pred = _as_table(call.y_pred, "y_pred")
        batch = self.read(Inputs(y_true, y_pred, call, -1))
        return batch.changed(ambiguity=remark_on_keys(call.y_true))

    def read(self, inputs: Inputs) -> Batch:
        true = inputs.true_shape
        pred = inputs.pred_shape
        if not (fits(pred, (true[0], None, 6)) and len(true) == 3 and true[2] in (5, 6, 7)):
            raise inputs.misfit(
                "`y_true` must be (images, boxes, 5): the corners and the class, then perhaps a "
                "flag for crowds, and an area. `y_pred` must be (images, detections, 6): the "
                "corners, the class and the score."
            )
        truths = as_float(inputs.y_true)
        found = as_float(inputs.y_pred)
        nothing = ops.zeros_like(truths[..., :1])
        kinds = nothing + 1.0 + (as_float(truths[..., 5:6] > 0) if true[2] > 5 else 0.0)
        labels = found[..., 4:5]
        if inputs.mask is not None and len(inputs.mask.shape) == 2:
            labels = ops.where(ops.expand_dims(ops.cast(inputs.mask, "bool"), 2), labels, -1.0)
            inputs.mask = None
        sides = [
            [truths[..., :5], kinds, truths[..., 6:] if true[2] == 7 else nothing - 1.0],
            [found[..., :4], labels, ops.zeros_like(labels), found[..., 5:]],
        ]
        table = ops.concatenate([ops.concatenate(side, axis=2) for side in sides], axis=1)
        reducer, faults = inputs.weigh(1)
        shape = tuple(ops.shape(table)[:2])
        table = ops.reshape(table, (-1, 7))
        labels = table[:, 4]
        live, weights = (
            None if x is None else at_positions(shape, x) for x in (reducer.live, reducer.weights)
        )
        live = both(live, both(labels != -1, self.kept(inputs, labels)))
        reducer = Reducer(shape, live, weights, numbered=reducer.live_examples())
        boxes = as_xywh(table[:, :4], self.box_format)
        _, is_out_of_range = checked_ids(labels, self.num_classes or 2**24)
        faults[BAD_OBJECT_CLASS] = reducer.count(is_out_of_range)
        faults[BAD_PREDICTION] = reducer.count_outside(table, only=table[:, 5:6] == 0)
        faults[BAD_BOX] = reducer.count(~_are_boxes(boxes) & (table[:, 5] > 0))
        hints = _hints(reducer, table)
        return Batch(Layout("boxes", 1), boxes, table[:, 4:], reducer, faults, hints=hints)


def as_xywh(boxes: Tensor, box_format: str) -> Tensor:
    first = boxes[:, :2]
    second = boxes[:, 2:]
    if box_format == "yxyx":
        first = ops.flip(first, -1)
        second = ops.flip(second, -1)
    if box_format == "center_xywh":
        first = first - second / 2
    return ops.concatenate([first, second if "wh" in box_format else second - first], axis=1)


@dataclasses.dataclass(frozen=True)
class BoxPairReader(Reader):
    """One true and one predicted box at each position, each as `(N, 4)` in "xywh"."""

    field = "other"

    box_format: str

    def read(self, inputs: Inputs) -> Batch:
        pred = inputs.pred_shape
        if len(pred) < 2 or pred[-1] != 4 or not fits(inputs.true_shape, pred):
            raise inputs.misfit(
                "Both must hold one box for each example, as (examples, 4). For several objects "
                "in an image, use `BoxMAP`."
            )
        given = [ops.reshape(as_float(x), (-1, 4)) for x in (inputs.y_true, inputs.y_pred)]
        kept = self.kept(inputs, given[0])
        reducer, faults = inputs.weigh(
            len(pred) - 1, None if kept is None else ops.any(kept, axis=1)
        )
        true, found = (as_xywh(x, self.box_format) for x in given)
        faults[BAD_BOX] = reducer.count(~_are_boxes(true))
        faults[BAD_PREDICTION] = reducer.count_outside(found)
        reaches = [ops.max(ops.abs(ops.stop_gradient(x)), axis=1) for x in given]
        # An untrained model's boxes are small too, but do not stay within [0, 1].
        is_fraction = ops.all((given[1] >= 0) & (given[1] <= 1), axis=1) & (reaches[1] > 0)
        is_unlike = ((reaches[0] > 1.5) & is_fraction) | ((reaches[0] <= 1.5) & (reaches[1] > 20))
        hints = {BOX_SCALE: reducer.evidence(as_float(is_unlike) - 0.9)}
        return Batch(Layout("box pairs", 1), true, found, reducer, faults, hints=hints)


def _are_boxes(boxes: Tensor) -> Tensor:
    return ops.all((boxes[:, 2:] >= 0) & (ops.abs(boxes[:, :2]) <= FLOAT_MAX), axis=1)
