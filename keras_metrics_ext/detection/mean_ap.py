"""COCO's mean average precision of detected boxes and masks."""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import KW_ONLY
from typing import Any, Literal, NamedTuple

import numpy as np

from keras_metrics_ext.backend import on_host, ops
from keras_metrics_ext.backend.types import INF, NAN, Tensor
from keras_metrics_ext.core.arguments import FLAG, NAMES, argument, integer, one_of, refusal
from keras_metrics_ext.core.functions import final_views
from keras_metrics_ext.core.keys import Result, Role
from keras_metrics_ext.core.metric import DataMetric, reader_for
from keras_metrics_ext.core.notices import warn_once
from keras_metrics_ext.core.registry import register
from keras_metrics_ext.core.row_metric import RowMetric
from keras_metrics_ext.core.types import (
    Names,
)
from keras_metrics_ext.detection.box_readers import BOX_FORMATS, BoxReader
from keras_metrics_ext.detection.mask_reader import MaskReader, shared_by_masks
from keras_metrics_ext.detection.matching import (
    AREAS,
    IOU_THRESHOLDS,
    BoxStatistic,
    Matches,
    in_areas,
    match,
    shared_by_boxes,
)
from keras_metrics_ext.inputs.batch import Layout
from keras_metrics_ext.intervals.estimates import (
    UNIT_RANGE,
)
from keras_metrics_ext.intervals.methods import (
    EffectiveWilson,
    Method,
)
from keras_metrics_ext.state.rows import Repeats, Rows
from keras_metrics_ext.state.statistic import Statistic
from keras_metrics_ext.state.view import StateView

_RECALLS = np.linspace(0, 1, 101)
_SIZES = ("small", "medium", "large")
_PARTS = ("ap50", "ap75", *_SIZES, "ar1", "ar10", "ar100", *(f"ar_{size}" for size in _SIZES))


def _best_precisions(tp: np.ndarray, fp: np.ndarray, positives: float) -> np.ndarray:
    """Return the best precision at or above each recall, for each IoU threshold's running
    counts.
    """
    precision = np.nan_to_num(tp / (tp + fp))
    envelope = np.maximum.accumulate(np.pad(precision, ((0, 0), (0, 1)))[:, ::-1], axis=1)[:, ::-1]
    places = [np.searchsorted(recall, _RECALLS) for recall in tp / positives]
    return np.take_along_axis(envelope, np.array(places), axis=1)


class _ClassCounts(NamedTuple):
    """One class's, for each area."""

    label: int
    positives: np.ndarray
    # `(areas, thresholds, n)` at the detections near a true object: each one's hit, and the
    # running counts.
    hits: np.ndarray
    tp: np.ndarray
    fp: np.ndarray
    ranks: np.ndarray


def _by_class(m: Matches, weights: np.ndarray) -> Iterator[_ClassCounts]:
    own = weights[m.rows]
    counted = np.cumsum(m.in_area * own, axis=1)
    for label in np.unique(m.truth_classes):
        is_true = m.truth_classes == label
        positives = m.truth_counts[:, is_true] @ weights[m.truth_rows[is_true]]
        start, end = np.searchsorted(m.classes, [label, label + 1])
        span = slice(*np.searchsorted(m.near, [start, end]))
        near = m.near[span]
        # Precision only rises at a hit, so the other detections are just counted.
        hits = m.is_hit[..., span] * own[near]
        excused = m.is_matched[..., span] * (m.in_area[:, near] * own[near])[:, None]
        so_far = counted[:, near] - (counted[:, start - 1 : start] if start else 0)
        fp = np.maximum(so_far[:, None] - np.cumsum(excused, axis=-1), 0)
        yield _ClassCounts(label, positives, hits, np.cumsum(hits, axis=-1), fp, m.ranks[span])


def _mean(values: np.ndarray) -> float:
    return values[values == values].mean() if (values == values).any() else NAN


class PrecisionRecall(NamedTuple):
    """COCO's curve: at each of 101 recalls, the best precision at that recall or a higher one.

    >>> metric = BoxMAP()
    >>> metric.update_state([[[0, 0, 50, 50, 0]]], [[[0, 0, 50, 41, 0, 0.9]]])
    >>> float(metric.curve(iou=0.5).precision.mean().round(3))
    1.0
    """

    recall: np.ndarray
    precision: np.ndarray


class DetectionMetric(RowMetric, DataMetric):
    """Subclasses give a reader of objects, and `_matches`."""

    _limits = UNIT_RANGE
    _unit = "example"
    _pools_before_its_formula = True
    _undefined_when = "no true object has that class, or there is none at all"

    num_classes: int | None = argument(
        integer(1, 2**16), "Needed for `per_class`, and to check the class ids.", default=None
    )
    _: KW_ONLY
    per_class: bool = argument(
        FLAG, "Whether to log each class's average precision too.", default=False
    )
    class_names: Names = argument(NAMES, "A name for each class, for keys.", default=None)
    max_detections: int = argument(
        integer(1, 2**20),
        "How many detections of each class count in an image, from the highest score down. Above "
        "100 it adds a recall, such as `ar300`.",
        default=100,
    )

    def check(self) -> None:
        self.num_classes = self.num_classes or len(self.class_names or ()) or None
        if self.per_class and not self.num_classes:
            raise refusal("num_classes", "given with `per_class`", self.num_classes)
        if self.class_names and (
            len(self.class_names) != self.num_classes or {*self.class_names} & {*self._fixed_parts}
        ):
            raise refusal(
                "class_names", f"one name for each class, and none of {_PARTS}", self.class_names
            )

    @property
    def _fixed_parts(self) -> tuple[str, ...]:
        return (*_PARTS, f"ar{self.max_detections}") if self.max_detections > 100 else _PARTS

    @property
    def _classes(self) -> range:
        """Return the classes that get their own key."""
        return range(self.num_classes or 0) if self.per_class else range(0)

    @property
    def _parts(self) -> tuple[str, ...]:
        names = self.class_names or [str(label) for label in self._classes]
        return (*self._fixed_parts, *names[: len(self._classes)])

    def _matches(self, boxes: np.ndarray, labels: np.ndarray, images: np.ndarray) -> Matches:
        raise NotImplementedError

    def _summary(self, m: Matches, weights: np.ndarray) -> list[float]:
        classes = np.unique(m.truth_classes)
        precisions = np.full((len(classes), len(AREAS), len(IOU_THRESHOLDS)), NAN)
        recalls = np.full((len(classes), len(AREAS) + 3), NAN)
        for index, (_, positives, hits, tp, fp, ranks) in enumerate(_by_class(m, weights)):
            for area in np.flatnonzero(positives):
                best = _best_precisions(tp[area], fp[area], positives[area])
                precisions[index, area] = best.mean(axis=1)
            capped = [hits[0][:, ranks < most].sum() for most in (1, 10, 100)]
            found = np.array([*capped, *hits[1:].sum(axis=(1, 2)), hits[0].sum()])
            recalls[index] = found / positives[[0, 0, 0, 1, 2, 3, 0]] / len(IOU_THRESHOLDS)
        recalls = recalls if self.max_detections > 100 else recalls[:, :-1]
        by_class = dict(zip(classes, precisions[:, 0].mean(axis=1), strict=True))
        return [
            *map(_mean, (precisions[:, 0], precisions[:, 0, 0], precisions[:, 0, 5])),
            *map(_mean, (*np.moveaxis(precisions[:, 1:], 1, 0), *recalls.T)),
            *(by_class.get(label, NAN) for label in self._classes),
        ]

    def _matched(self, blocks: Sequence[np.ndarray]) -> Matches:
        boxes, labels, _, is_first = blocks
        # Bad ones give NaN anyway.
        labels = np.nan_to_num(labels).clip([0, 0, -INF], [2**16, 2, INF])
        return self._matches(boxes.astype("float64"), labels, np.cumsum(is_first[:, 0] > 0))

    @on_host()
    def curve(self, class_id: int | None = None, iou: float = 0.5) -> PrecisionRecall:
        """Return the precision-recall curve so far, whose mean is the average precision at that
        overlap.

        Args:
            class_id: The class; by default the mean over those that have a true object.
            iou: One of COCO's overlaps, 0.5, 0.55 and so on up to 0.95.
        """
        return self.curve_of(final_views(self)[0], class_id, iou)

    def has_true_objects(self) -> bool:
        rows = final_views(self)[0]
        return bool((rows.blocks[1][:, 1] == 1).any())

    def curve_of(self, rows: Rows, class_id: int | None, iou: float) -> PrecisionRecall:
        place = np.abs(IOU_THRESHOLDS - iou).argmin()
        if not np.isclose(IOU_THRESHOLDS[place], iou):
            raise refusal("iou", "one of 0.5, 0.55 and so on up to 0.95", iou)
        blocks = rows.counted().values
        weights = np.abs(blocks[2][:, 0], dtype="float64")
        curves = [
            _best_precisions(each.tp[0], each.fp[0], each.positives[0])[place]
            for each in (_by_class(self._matched(blocks), weights) if len(weights) else ())
            if each.positives[0] and class_id in (None, each.label)
        ]
        if not curves:
            raise refusal("class_id", "a class that has a true object", class_id)
        return PrecisionRecall(_RECALLS.copy(), np.mean(curves, axis=0))

    def _summaries(self, blocks: tuple[np.ndarray, ...], repeats: Repeats) -> Any:
        matches = self._matched(blocks)
        if matches.busiest > self.max_detections:
            message = (
                f"`{self.name}` counts {self.max_detections} detections of a class in an image, "
                f"and one has {matches.busiest} true objects. Pass a higher `max_detections=`."
            )
            warn_once(self, "detections", message, UserWarning)
        weights = np.abs(blocks[2][:, 0], dtype="float64")
        return repeats.map(
            lambda draws: (
                self._summary(matches, weights)
                if draws is None
                else [self._summary(matches, weights * row) for row in draws]
            )
        )

    def formula(self, rows: Rows) -> Tensor:
        """Compute the main value and its parts, along the last axis."""
        return self.on_repeated_rows(rows, self._summaries, (1 + len(self._parts),))

    def _method(self, layout: Layout) -> Method:
        return EffectiveWilson(which=" with such an object")

    def _true_boxes(self, boxes: np.ndarray, labels: np.ndarray, *rest: np.ndarray) -> np.ndarray:
        """Return each true box's weight for the keys that count it, as `(rows, keys)`."""
        every, *sizes = in_areas(boxes, labels[:, 2])
        classes = [labels[:, 0] == label for label in self._classes]
        extra = [every] * (len(self._fixed_parts) - len(_PARTS))
        flags = np.stack([*[every] * 3, *sizes, *[every] * 3, *sizes, *extra, *classes], axis=1)
        return flags * (labels[:, 1:2] == 1) * np.abs(rest[0])

    def _cases(self, *views: Any) -> np.ndarray:
        return views[0].totals(self._true_boxes, 1 + len(self._parts))

    def blank(self) -> Tensor:
        return ops.full((1 + len(self._parts),), NAN, "float32")

    def _named(self, value: Any) -> list[Result]:
        parts = Result(self.name, value[..., 1:], self.direction, Role.PART, self._parts)
        return [Result(self.name, value[..., 0], self.direction), parts]

    def _review(self, results: list[Result], state_view: StateView) -> None:
        # Good data need not hold every size.
        whole, parts = results
        start = len(self._fixed_parts)
        classes = parts._replace(value=parts.value[..., start:], parts=self._parts[start:])
        super()._review([whole, classes] if self._classes else [whole], state_view)


class BoxMAP(DetectionMetric):
    """COCO's mean average precision, over classes and the overlaps from 0.5 to 0.95.

    Its parts are pycocotools' other eleven numbers: `ap50` and `ap75`; `small`, `medium` and
    `large`; and the recalls `ar1`, `ar10`, `ar100`, `ar_small`, `ar_medium` and `ar_large`. A size
    that no true box has is NaN, where pycocotools gives -1. Sizes are in pixels: under 32², up to
    96², and more. The function returns only the main value.

    >>> y_true, y_pred = [[[0, 0, 50, 50, 0, 0]]], [[[0, 0, 50, 41, 0, 0.9]]]
    >>> metric = BoxMAP()
    >>> metric.update_state(y_true, y_pred)
    >>> round(float(metric.result()["box_map"]), 3)
    0.7

    References:
        Lin et al. (2014), Microsoft COCO: common objects in context.
    """

    key = "box_map"
    _shapes = (
        "`y_true` is `(images, boxes, 5)`: corners and class, then perhaps a flag for crowds, and "
        "an area. `y_pred` is `(images, detections, 6)`: corners, class and score. Class -1 "
        "pads. Either may be keras-hub's dict of `boxes`, `labels` and `confidence`, and the "
        "truth's may have `iscrowd`, `difficult` and `area`."
    )

    box_format: Literal["xyxy", "yxyx", "xywh", "center_xywh"] = argument(
        one_of(*BOX_FORMATS), "What a box's four numbers are, in pixels.", default="xyxy"
    )

    def declare(self) -> tuple[Statistic, ...]:
        reader = reader_for(self, BoxReader, self.num_classes, self.box_format)
        return (BoxStatistic(reader, self.max_samples),)

    def _matches(self, boxes: np.ndarray, labels: np.ndarray, images: np.ndarray) -> Matches:
        shared = functools.partial(shared_by_boxes, boxes)
        return match(boxes, labels, images, self.max_detections, shared)


class MaskMAP(DetectionMetric):
    """COCO's mean average precision of instance masks, with the parts of `BoxMAP`.

    `compile` reads a dict as a multi-output model, so use it through `Evaluator`, `predictions` or
    `kme.evaluate`. It keeps a few numbers for each object, and no masks.

    >>> y_true = {"masks": [[[[1, 1, 1, 1, 1]]]], "labels": [[0]]}
    >>> y_pred = {"masks": [[[[1, 1, 1, 0, 0]]]], "labels": [[0]], "confidence": [[0.9]]}
    >>> metric = MaskMAP()
    >>> metric.update_state(y_true, y_pred)
    >>> round(float(metric.result()["mask_map"]), 3)
    0.3

    References:
        Lin et al. (2014), Microsoft COCO: common objects in context.
    """

    key = "mask_map"
    _can_be_compiled = False
    _shapes = (
        "Both are dicts of `masks` as `(images, objects, height, width)`, flags or probabilities, "
        "and `labels` as `(images, objects)`, where -1 pads. `y_pred` also has `confidence`, and "
        "`y_true` may have `iscrowd` and `area`. `masks` may also be a list of COCO's run lengths "
        "for each image. If `y_pred` has `boxes` too, they decide its objects' sizes, as in "
        "pycocotools."
    )

    box_format: Literal["xyxy", "yxyx", "xywh", "center_xywh"] = argument(
        one_of(*BOX_FORMATS), "The format of `boxes` in `y_pred`, if it has any.", default="xyxy"
    )

    def declare(self) -> tuple[Statistic, ...]:
        reader = reader_for(self, MaskReader, self.num_classes, "xywh", self.box_format)
        return (BoxStatistic(reader, self.max_samples),)

    def _matches(self, boxes: np.ndarray, labels: np.ndarray, images: np.ndarray) -> Matches:
        is_pair, shared = shared_by_masks(boxes, images)
        labels[is_pair, 1] = -1
        return match(boxes, labels, images, self.max_detections, shared, boxes[:, 1])


box_map = register(BoxMAP)
mask_map = register(MaskMAP)
