"""Instance masks, reduced on the host to their areas and to what pairs of them share.

They are handed on as rows of a box's four numbers: the object's place among its image's
detections, its place among the true ones, its area, and 1. A detection has the area of its own box
in place of the second number, or -1 if it came with none. A further row for each pair that may
match holds both places, the shared area, and -1.
"""

import dataclasses
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import keras
import numpy as np

from keras_metrics_ext.backend import backend, device, on_host
from keras_metrics_ext.detection.box_readers import BoxReader, as_xywh, columns_of, remark_on_keys
from keras_metrics_ext.detection.faults import BAD_MASK, ZERO_BOXES
from keras_metrics_ext.detection.run_lengths import are_run_lengths, decoded
from keras_metrics_ext.inputs.batch import Batch, Layout
from keras_metrics_ext.inputs.call import Call
from keras_metrics_ext.inputs.containers import Unreadable, as_tensor, shape_text
from keras_metrics_ext.inputs.gate import as_array
from keras_metrics_ext.inputs.inputs import Inputs
from keras_metrics_ext.inputs.shapes import as_float

_HOW = (
    "`MaskMAP` takes dicts of `masks` as (images, objects, height, width) and `labels` as (images, "
    "objects), with `confidence` in `y_pred`. `compile` would flatten them, so use `Evaluator`. "
    "For maps of instance ids, use `PanopticQuality`."
)


class _Objects(NamedTuple):
    # An array, or for each image a list of run lengths.
    masks: Any
    # `(images, objects, columns)`, as `columns_of` gives them.
    columns: np.ndarray

    @classmethod
    def of(cls, given: Any, role: str) -> "_Objects":
        needed = {"masks", "labels"}
        if not isinstance(given, Mapping) or not needed <= set(given.keys()):
            came = list(given.keys()) if isinstance(given, Mapping) else shape_text(given)
            raise ValueError(f"{_HOW} Received: {role}={came}")
        columns = columns_of(given, role)
        masks = as_array(given["masks"])
        if are_run_lengths(masks):
            masks = list(map(list, masks))
            shapes = {(len(masks), len(own)) for own in masks}
        else:
            try:
                masks = as_tensor(given["masks"])
            except Unreadable:
                raise ValueError(f"`{role}` must hold numbers, padded with the label -1.") from None
            shapes = {masks.shape[:-2]}
        if len({*shapes, *(x.shape for x in columns)}) > 1 or columns[0].ndim != 2:
            raise ValueError(
                f"{_HOW} Convert polygons with `coco.annToRLE(annotation)`. Received: masks of "
                f"{shape_text(masks)}, labels of {columns[0].shape}"
            )
        return cls(masks, np.stack(columns, axis=-1))

    @property
    def labels(self) -> np.ndarray:
        return self.columns[..., 0]

    def masks_of(self, image: int) -> np.ndarray:
        return decoded(self.masks[image]) if isinstance(self.masks, list) else self.masks[image]


class _Extents(NamedTuple):
    """One image's objects of one side."""

    places: np.ndarray
    flags: np.ndarray
    areas: np.ndarray
    # `(objects, 2)`: the first row and column, and those past the last.
    starts: np.ndarray
    ends: np.ndarray

    @classmethod
    def of(cls, masks: np.ndarray, labels: np.ndarray) -> "_Extents":
        places = np.flatnonzero(labels != -1)
        flags = masks if len(places) == len(masks) else masks[places]
        flags = flags if flags.dtype == bool else flags > (0.5 if flags.dtype.kind == "f" else 0)
        used: list[Any] = [flags.any(axis=2), flags.any(axis=1)]
        starts = np.stack([x.argmax(axis=1) for x in used], axis=1)
        ends = np.stack([x.shape[1] - x[:, ::-1].argmax(axis=1) for x in used], axis=1)
        return cls(places, flags, np.array(list(map(np.count_nonzero, flags)), int), starts, ends)


def _pairs(found: _Extents, true: _Extents, may_match: np.ndarray) -> Iterator[tuple[int, ...]]:
    """Yield both indices and the shared area of each pair that shares half of the detection."""
    starts = np.maximum(found.starts[:, None], true.starts)
    ends = np.minimum(found.ends[:, None], true.ends)
    most = np.minimum(np.maximum(ends - starts, 0).prod(axis=2), true.areas)
    for i, j in np.argwhere(may_match & (2 * most >= found.areas[:, None]) & (most > 0)).tolist():
        (top, left), (bottom, right) = starts[i, j], ends[i, j]
        common = found.flags[i, top:bottom, left:right] & true.flags[j, top:bottom, left:right]
        if 2 * (area := np.count_nonzero(common)) >= found.areas[i]:
            yield found.places[i], true.places[j], int(area)


def _other_size(true: Any, found: Any) -> ValueError:
    return ValueError(
        "True and predicted masks must cover the same images at the same size. Convert polygons "
        f"with `coco.annToRLE(annotation)`. Received: {true} and {found}"
    )


def _box_areas(y_pred: Mapping[str, Any], box_format: str | None) -> Any:
    """Return the areas of the detections' boxes, which pycocotools prefers to those of
    their masks.
    """
    if "boxes" not in y_pred:
        return -1.0
    boxes = as_float(as_tensor(y_pred["boxes"]))
    if not boxes.size:
        return -1.0
    sides = as_xywh(boxes.reshape(-1, 4), box_format or "xyxy")[:, 2:]
    if (sides[np.ravel(columns_of(y_pred, "y_pred")[0]) != -1] < 0).any():
        raise ValueError(
            "Some `boxes` beside the predicted masks have a negative size. Pass their "
            f"`box_format=`, or leave them out. Received: box_format={box_format!r}"
        )
    return sides.prod(axis=1).reshape(boxes.shape[:2])


def _padding_masks(true: _Objects, truths: np.ndarray) -> np.ndarray:
    """Count, for each image, the empty masks that look like padding with a class other than -1."""
    if isinstance(true.masks, list) or (true.labels == -1).any():
        return np.zeros(len(truths))
    is_blank = (truths[..., 2] == 0) & (true.columns[..., 2] <= 0) & (true.columns[..., 1] == 0)
    return np.logical_and.accumulate(is_blank[:, ::-1], axis=1).sum(axis=1)


def _as_tables(true: _Objects, found: _Objects, box_areas: Any) -> tuple[np.ndarray, np.ndarray]:
    truths, detections = (np.pad(side.columns, ((0, 0), (0, 0), (4, 0))) for side in (true, found))
    for table, column in ((truths, 1), (detections, 0)):
        table[..., column] = np.arange(table.shape[1])
        table[..., 3] = 1
    detections[..., 1] = box_areas
    pairs = []
    for image in range(len(truths)):
        own, others = (
            _Extents.of(side.masks_of(image), side.labels[image]) for side in (found, true)
        )
        if len(own.places) and len(others.places) and own.flags.shape[1:] != others.flags.shape[1:]:
            raise _other_size(others.flags.shape[1:], own.flags.shape[1:])
        detections[image, own.places, 2] = own.areas
        truths[image, others.places, 2] = others.areas
        labels = found.labels[image]
        is_alike = labels[own.places, None] == true.labels[image, others.places]
        pairs.append([(*pair, -1, labels[pair[0]], 0) for pair in _pairs(own, others, is_alike)])
    further = np.full((len(truths), max(map(len, pairs), default=0), 6), -1.0)
    for table, rows in zip(further, pairs, strict=True):
        table[: len(rows)] = np.reshape(rows, (-1, 6))
    return truths, np.concatenate([detections, further], axis=1)


def shared_by_masks(rows: np.ndarray, images: np.ndarray) -> tuple[np.ndarray, Callable[..., Any]]:
    """Return flags for the kept rows that describe pairs, and a function for two masks' shared
    area.
    """
    is_pair = rows[:, 3] < 0
    places = np.nan_to_num(rows[:, :2]).astype("int64")
    size = max(places[:, 0].max(), places[is_pair, 1].max(initial=0)) + 2

    def keys_of(detections: np.ndarray, truths: np.ndarray) -> np.ndarray:
        partners = np.minimum(
            places[truths, 1], size - 1
        )  # The last stands for any without a pair.
        return (images[detections] * size + places[detections, 0]) * size + partners

    keys = np.append(keys_of(is_pair, is_pair), np.iinfo("int64").max)
    order = np.argsort(keys)
    areas = np.append(rows[is_pair, 2], 0.0)

    def shared(detections: np.ndarray, truths: np.ndarray) -> np.ndarray:
        wanted = keys_of(detections, truths)
        nearest = order[np.searchsorted(keys[order], wanted)]
        return np.where(keys[nearest] == wanted, areas[nearest], 0.0)

    return is_pair, shared


def _count_bad_masks(found: _Objects) -> np.ndarray:
    """Count the masks with invalid values in each image."""
    if isinstance(found.masks, list) or found.masks.dtype.kind != "f" or not found.masks.size:
        return np.zeros(len(found.masks))
    is_fine = (found.masks.min(axis=(2, 3)) >= 0) & (found.masks.max(axis=(2, 3)) <= 1)
    return np.sum(~is_fine & (found.labels != -1), axis=1)


@dataclasses.dataclass(frozen=True)
class MaskReader(BoxReader):
    field = "object masks"

    # The format of the boxes that predicted masks may come with.
    format_of_boxes: str | None = None

    def take(self, call: Call, earlier: Layout | None) -> Batch:
        if not all(map(device.is_concrete, keras.tree.flatten([call.y_true, call.y_pred]))):
            raise ValueError(f"{_HOW} Received: the tensors of a compiled step")
        with on_host():
            true = _Objects.of(call.y_true, "y_true")
            found = _Objects.of(call.y_pred, "y_pred")
            box_areas = _box_areas(call.y_pred, self.format_of_boxes)
        if len(true.masks) != len(found.masks):
            raise _other_size(len(true.masks), len(found.masks))
        tables = _as_tables(true, found, box_areas)
        batch = self.read(Inputs(*tables, call, -1))
        bad = as_float(backend.to_tensor(_count_bad_masks(found)))
        batch.faults[BAD_MASK] = batch.reducer.of_examples().evidence(bad)
        blanks = as_float(backend.to_tensor(_padding_masks(true, tables[0])))
        batch.hints = {ZERO_BOXES: batch.reducer.of_examples().evidence(blanks)}
        return batch.changed(ambiguity=remark_on_keys(call.y_true))
