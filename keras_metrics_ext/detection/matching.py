"""The epoch's boxes, and which detection matches which true box by COCO's rules."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np

from keras_metrics_ext.backend import backend, ops
from keras_metrics_ext.backend.on_numpy import falling_order
from keras_metrics_ext.backend.types import Tensor
from keras_metrics_ext.inputs.batch import Batch
from keras_metrics_ext.inputs.shapes import as_float
from keras_metrics_ext.state.kept_rows import KeepsRows, weight_block
from keras_metrics_ext.state.rows import Rows

IOU_THRESHOLDS = np.linspace(0.5, 0.95, 10)
# All, small, medium and large; both ends belong to a range.
AREAS = np.array([[0, 1e10], [0, 32**2], [32**2, 96**2], [96**2, 1e10]])


@dataclasses.dataclass(frozen=True)
class BoxStatistic(KeepsRows):
    """Keeps boxes, what each is, its weight, and a flag on the first of each image."""

    def words(self, blocks: tuple[Tensor, ...]) -> list[int]:
        return [3 if backend.dtype_of(blocks[0]) == "float64" else 1, 1, 1, 1]

    def summarize(self, batch: Batch) -> Rows:
        reducer = batch.reducer
        is_first = ops.cumsum(reducer.by_example(ops.cast(reducer.live, "int32")), axis=1) == 1
        flags = ops.reshape(as_float(is_first), (-1, 1))
        return Rows.of(reducer, batch.y_true, batch.y_pred, weight_block(batch), flags)


class Matches(NamedTuple):
    """Detections come by class, and within one from the highest score down."""

    # Of each true box and each detection: its row, its class, and `(areas, n)` flags for counting.
    truth_rows: np.ndarray
    truth_classes: np.ndarray
    truth_counts: np.ndarray
    rows: np.ndarray
    classes: np.ndarray
    in_area: np.ndarray
    # The places of the detections that overlap a true box enough, and their ranks in their images.
    near: np.ndarray
    ranks: np.ndarray
    # Of those, `(areas, thresholds, n)`: whether each is matched, and to a box that counts.
    is_matched: np.ndarray
    is_hit: np.ndarray
    # The most true objects of one class in one image.
    busiest: int


def _rank_in_run(keys: np.ndarray) -> np.ndarray:
    """Return the rank of each of the sorted `keys` among the keys that equal it."""
    places = np.arange(len(keys))
    return places - np.maximum.accumulate(np.where(np.diff(keys, prepend=-1) != 0, places, 0))


def in_areas(boxes: np.ndarray, given: np.ndarray | None = None) -> np.ndarray:
    """Flag each box's size ranges, by its `given` area if that is not negative, or else by
    its own.
    """
    area = boxes[:, 2] * boxes[:, 3]
    area = area if given is None else np.where(given >= 0, given, area)
    return (area >= AREAS[:, :1]) & (area <= AREAS[:, 1:])


# `shared(detections, truths)`: the area that each pair of rows has in common.
SharedAreas: TypeAlias = Callable[[np.ndarray, np.ndarray], np.ndarray]


def shared_by_boxes(boxes: np.ndarray, detections: np.ndarray, truths: np.ndarray) -> np.ndarray:
    found = boxes[detections]
    true = boxes[truths]
    ends = np.minimum(found[:, :2] + found[:, 2:], true[:, :2] + true[:, 2:])
    width, height = np.maximum(ends - np.maximum(found[:, :2], true[:, :2]), 0).T
    return width * height


def _greedy(
    detections: np.ndarray,
    truths: np.ndarray,
    overlaps: np.ndarray,
    turns: np.ndarray,
    counts: np.ndarray,
    is_crowd: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Match each detection to its best free box, by descending score, in all images at once."""
    shape = (len(AREAS), len(IOU_THRESHOLDS))
    is_free = np.ones((len(is_crowd), *shape), bool)
    is_matched, is_hit = np.zeros((2, len(turns), *shape), bool)
    # A detection's later pairs are the better ones, and a box that counts beats any that does not.
    order = np.lexsort((truths, overlaps, detections, turns[detections]))
    for pairs in (
        np.split(order, np.cumsum(np.bincount(turns[detections]))[:-1]) if len(order) else ()
    ):
        own = detections[pairs]
        boxes = truths[pairs]
        size = len(pairs)
        merits = (np.arange(1, size + 1)[:, None] + size * counts.T[boxes]).astype("int32")
        is_open = is_free[boxes] & (overlaps[pairs, None, None] >= IOU_THRESHOLDS)
        starts = np.flatnonzero(np.diff(own, prepend=-1))
        best = np.maximum.reduceat(is_open * merits[:, :, None], starts)
        is_matched[own[starts]] = best > 0
        is_hit[own[starts]] = best > size
        is_chosen = np.repeat(best, np.diff(starts, append=size), axis=0) == merits[:, :, None]
        is_free[boxes] &= ~is_chosen | is_crowd[boxes, None, None]
    return np.moveaxis(is_matched, 0, -1), np.moveaxis(is_hit, 0, -1)


def match(
    boxes: np.ndarray,
    labels: np.ndarray,
    images: np.ndarray,
    most: int,
    shared: SharedAreas,
    sizes: np.ndarray | None = None,
) -> Matches:
    """Match detections to true boxes. Only the `most` highest scores of a class in an image count.

    A row of a negative kind is neither a detection nor a true object. `sizes` has, for each
    detection's row, the area that decides its size range, or -1 for its own area.
    """
    classes, kinds = labels[:, :2].astype("int64").T
    cells = images * (classes.max() + 1) + classes
    truths = np.flatnonzero(kinds > 0)
    found = np.flatnonzero(kinds == 0)
    truths = truths[np.argsort(cells[truths], kind="stable")]
    # Equal scores stay in the order of the images, and of the rows within one.
    found = found[falling_order(labels[found, 2].astype("float32"))]
    found = found[
        np.argsort(classes[found].astype(np.min_scalar_type(classes.max())), kind="stable")
    ]
    by_cell = np.argsort(cells[found] * len(found) + np.arange(len(found)))
    ranks = np.empty_like(found)
    ranks[by_cell] = _rank_in_run(cells[found][by_cell])
    found = found[ranks < most]
    ranks = ranks[ranks < most]

    by_cell = np.argsort(cells[found] * most + ranks)
    first, last = (
        np.searchsorted(cells[truths], cells[found[by_cell]], side) for side in ("left", "right")
    )
    detections = np.repeat(np.arange(len(found)), last - first)
    partners = first[detections] + _rank_in_run(detections)
    is_crowd = kinds[truths] == 2
    pairs = found[by_cell[detections]], truths[partners]
    common = shared(*pairs)
    own, true = (boxes[rows, 2] * boxes[rows, 3] for rows in pairs)
    overlaps = common / np.where(is_crowd[partners], own, own + true - common)
    is_near = overlaps >= IOU_THRESHOLDS[0]
    near, detections = np.unique(detections[is_near], return_inverse=True)
    near = by_cell[near]
    counts = in_areas(boxes[truths], labels[truths, 2]) & ~is_crowd
    turns = _rank_in_run(cells[found[near]])
    flags = _greedy(detections, partners[is_near], overlaps[is_near], turns, counts, is_crowd)
    order = np.argsort(near)
    is_matched, is_hit = (x[..., order] for x in flags)
    return Matches(
        truth_rows=truths,
        truth_classes=classes[truths],
        truth_counts=counts,
        rows=found,
        classes=classes[found],
        in_area=in_areas(boxes[found], None if sizes is None else sizes[found]),
        near=near[order],
        ranks=ranks[near[order]],
        is_matched=is_matched,
        is_hit=is_hit,
        busiest=int(_rank_in_run(cells[truths][~is_crowd]).max(initial=-1)) + 1,
    )
