"""The report's sections for detected objects."""

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from keras_metrics_ext.core.extras import extra
from keras_metrics_ext.core.metric import Metric
from keras_metrics_ext.detection.box_readers import as_xywh
from keras_metrics_ext.detection.mean_ap import DetectionMetric
from keras_metrics_ext.detection.run_lengths import are_run_lengths, decoded
from keras_metrics_ext.drawing import page
from keras_metrics_ext.drawing.examples import SURE, draw_ids
from keras_metrics_ext.drawing.names import PART_TITLES, TITLES
from keras_metrics_ext.drawing.overlays import UNIT_SQUARE, overlay_picture
from keras_metrics_ext.drawing.pictures import Picture
from keras_metrics_ext.drawing.review import Review
from keras_metrics_ext.drawing.tasks import PageTask, Sample, are_whole, pictures_of

_SIZES = ("small", "medium", "large")
_COCO_PARTS = {
    "ap50": "Average precision at an overlap of 0.5",
    "ap75": "Average precision at an overlap of 0.75",
    **{size: f"Average precision of {size} objects" for size in _SIZES},
    **{f"ar{most}": f"Average recall within the top {most}" for most in (1, 10, 100)},
    **{f"ar_{size}": f"Average recall of {size} objects" for size in _SIZES},
}

TITLES.update(
    box_iou="Box overlap (IoU)",
    box_map="Mean average precision of boxes",
    mask_map="Mean average precision of masks",
)
PART_TITLES.update(box_map=_COCO_PARTS, mask_map=_COCO_PARTS)


def detection_overlay(curves: Mapping[str, Any], title: str) -> Picture:
    labels: Any = {"title": title, "xlabel": "recall", "ylabel": "precision", **UNIT_SQUARE}
    return overlay_picture(curves, {"drawstyle": "steps-pre"}, None, "best", **labels)


def _detections(review: Review, metrics: list[Metric]) -> Iterator[str]:
    found = next((metric for metric in metrics if isinstance(metric, DetectionMetric)), None)
    views = list(review.views(found)) if found else []
    if views and (views[0][2][0].counted().blocks[1][:, 1] == 1).any():
        figures = (
            detection_overlay(
                {name: metric.curve_of(rows, None, iou) for name, metric, (rows,) in views},
                f"At an overlap of {iou}, mean over classes",
            ).figure()
            for iou in (0.5, 0.75)
        )
        yield from page.figures_section("Precision and recall", figures)


def _box_rows(objects: Any, box_format: str) -> np.ndarray:
    """Return rows of x, y, width, height, class and one more column, without padding."""
    if isinstance(objects, Mapping):
        last = objects.get("confidence", objects.get("scores", np.zeros(len(objects["labels"]))))
        objects = np.column_stack([np.reshape(objects["boxes"], (-1, 4)), objects["labels"], last])
    objects = objects[objects[:, 4] >= 0]
    return np.hstack([as_xywh(objects[:, :4], box_format), objects[:, 4:]])


def _draw_boxes(panels: Sequence[Any], sides: list[Any], box_format: str) -> None:
    rectangle = extra("matplotlib.patches").Rectangle
    truth, *guesses = (_box_rows(side, box_format) for side in sides)
    shown = [truth, *(rows[np.argsort(-rows[:, 5])[: len(truth) + 3]] for rows in guesses)]
    every = np.vstack([rows[:, :4] for rows in shown])
    right, bottom = 1.03 * np.nanmax(every[:, :2] + every[:, 2:], axis=0, initial=1e-3)
    for axes, rows in zip(panels, shown, strict=True):
        for x, y, width, height in truth[:, :4] if rows is not truth else ():
            axes.add_patch(rectangle((x, y), width, height, color="0.88", lw=0))
        for x, y, width, height, label in rows[:, :5]:
            axes.add_patch(rectangle((x, y), width, height, fill=False, ec=f"C{int(label) % 10}"))
        axes.set(xlim=(0, right), ylim=(bottom, 0), aspect="equal")


def _instance_map(objects: Mapping[str, np.ndarray]) -> np.ndarray:
    masks = decoded(objects["masks"]) if are_run_lengths(objects["masks"]) else objects["masks"]
    is_shown = (objects["labels"] != -1) & (
        objects.get("confidence", objects.get("scores", 1.0)) >= SURE
    )
    ids = is_shown * np.arange(1, len(is_shown) + 1)
    return ((masks > SURE) * ids[:, None, None]).max(axis=0, initial=0)


@pictures_of.register(DetectionMetric)
def _pictures(metric: DetectionMetric) -> dict[str, Callable[[], Picture]]:
    if not metric.has_true_objects():
        return {}
    curves = {f"IoU {iou}": metric.curve(iou=iou) for iou in (0.5, 0.75, 0.9)}
    title = "Precision-recall curve, mean over classes"
    return {"precision_recall": functools.partial(detection_overlay, curves, title)}


class _Boxes(PageTask):
    name = "boxes"
    words = "object detection"
    turn = 20
    usual_metrics = ("box_map",)
    caption = "Each class has a colour. The surest detections lie over the true boxes, in grey."

    def recognizes_raw(self, y_true: Any, y_pred: Any) -> bool:
        return isinstance(y_pred, Mapping) and "masks" not in y_pred

    def recognizes(self, sample: Sample) -> bool:
        true, pred = sample.shapes
        is_table = len(true) == len(pred) == 3 and true[2] in (5, 6, 7) and pred[2] == 6
        sides = sample.y_true, sample.y_pred
        return is_table and not sample.are_flags and all(are_whole(x[..., 4]) for x in sides)

    def sections(self, review: Review, metrics: list[Metric]) -> Iterator[str]:
        return _detections(review, metrics)

    def draw(self, review: Review, panels: Sequence[Any], sides: list[Any]) -> None:
        _draw_boxes(panels, sides, review.shared.get("box_format", "xyxy"))


class _ObjectMasks(PageTask):
    """The report for dicts of object masks, which users also ask for as "instances"."""

    name = "object masks"
    words = "instance segmentation"
    shown_as = "instances"
    usual_metrics = ("mask_map",)
    caption = "Colours only tell objects apart. Masks that score under 0.5 are not drawn."

    def recognizes_raw(self, y_true: Any, y_pred: Any) -> bool:
        return isinstance(y_pred, Mapping) and "masks" in y_pred

    def sections(self, review: Review, metrics: list[Metric]) -> Iterator[str]:
        return _detections(review, metrics)

    def draw(self, review: Review, panels: Sequence[Any], sides: list[Any]) -> None:
        draw_ids(panels, list(map(_instance_map, sides)), None)
