"""One example's truth beside each model's prediction: masks, images and boxes."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from keras_metrics_ext.classification.readers.decisions import cut_points
from keras_metrics_ext.core.extras import extra
from keras_metrics_ext.detection.box_readers import as_xywh
from keras_metrics_ext.drawing.figures import drawing
from keras_metrics_ext.inputs.inputs import channel_axis
from keras_metrics_ext.reporting.review import Review

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_SURE = 0.5


def _channels_last(review: Review, example: np.ndarray) -> np.ndarray:
    axis = channel_axis(review.shared.get("axis"), (1, *example.shape))
    return np.moveaxis(example, axis - 1, -1)


def _class_maps(review: Review, truth: np.ndarray, guesses: list[np.ndarray]) -> list[np.ndarray]:
    def as_ids(example: np.ndarray, cut: Any) -> np.ndarray:
        has_channels = example.ndim > 2 and example.size > min(x.size for x in (truth, *guesses))
        has_channels |= review.shared["task"] == "multilabel" or _is_one_hot(truth, review)
        if not has_channels:
            return np.squeeze(example > cut if review.has_scores and cut is not None else example)
        rows = _channels_last(review, example)
        if review.shared["task"] != "multilabel":
            return rows.argmax(axis=-1)
        return ((rows > (_SURE if cut is None else cut)) * np.arange(1, rows.shape[-1] + 1)).max(-1)

    are_logits = review.shared.get("from_logits", False)
    cuts = (
        cut_points(review.thresholds.get(m, _SURE), are_logits, "float32") for m in review.models
    )
    return [as_ids(truth, None), *map(as_ids, guesses, cuts)]


def _is_one_hot(truth: np.ndarray, review: Review) -> bool:
    rows = _channels_last(review, truth)
    return truth.ndim > 2 and rows.shape[-1] == review.class_count and (rows.sum(-1) == 1).all()


def _instance_map(objects: Any) -> np.ndarray:
    if not isinstance(objects, Mapping):
        return np.squeeze(objects)
    is_shown = (objects["labels"] != -1) & (objects.get("confidence", 1.0) >= _SURE)
    ids = is_shown * np.arange(1, len(is_shown) + 1)
    return ((objects["masks"] > _SURE) * ids[:, None, None]).max(axis=0, initial=0)


def _most_wrong_slice(maps: list[np.ndarray], flat_rank: int) -> list[np.ndarray]:
    """Of volumes."""
    if maps[0].ndim <= flat_rank:
        return maps
    errors = np.abs(maps[0].astype(float) - maps[-1]).reshape(len(maps[0]), -1).sum(axis=1)
    return [x[errors.argmax()] for x in maps]


def _draw_ids(panels: Sequence[Any], maps: list[np.ndarray], ignored: Any) -> None:
    palette = np.array(extra("matplotlib", "plots").colormaps["tab10"].colors)
    maps = _most_wrong_slice(maps, 2)
    is_void = (maps[0] == ignored) | (maps[0] != maps[0])
    for axes, ids in zip(panels, maps, strict=True):
        ids = np.nan_to_num(np.atleast_2d(ids)).astype(int)
        colours = np.where(ids[..., None] > 0, palette[(ids - 1) % len(palette)], 0.1)
        axes.imshow(np.where(is_void[..., None], 0.75, colours), interpolation="nearest")


def _draw_images(panels: Sequence[Any], review: Review, images: list[np.ndarray]) -> None:
    low, high = review.shared.get("value_range") or (0, review.shared.get("max_value", 1))
    images = [_channels_last(review, x) if x.ndim > 2 else x[..., None] for x in images]
    for axes, image in zip(panels, _most_wrong_slice(images, 3), strict=True):
        image = np.clip(np.nan_to_num((image.astype(float) - low) / (high - low)), 0, 1)
        axes.imshow(image if image.shape[-1] == 3 else image.mean(-1), "gray", vmin=0, vmax=1)


def _box_rows(objects: Any, box_format: str) -> np.ndarray:
    """x, y, width, height, class and a last column, without padding."""
    if isinstance(objects, Mapping):
        last = objects.get("confidence", np.zeros(len(objects["labels"])))
        objects = np.column_stack([objects["boxes"], objects["labels"], last])
    objects = objects[objects[:, 4] >= 0]
    return np.hstack([as_xywh(objects[:, :4], box_format), objects[:, 4:]])


def _draw_boxes(panels: Sequence[Any], sides: list[Any], box_format: str) -> None:
    rectangle = extra("matplotlib.patches", "plots").Rectangle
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


CAPTIONS = {
    "masks": "Each class has a colour, and what is left out is grey. Of a volume, the worst slice.",
    "instances": "Colours only tell objects apart. Masks that score under 0.5 are not drawn.",
    "images": "Of a volume, the worst slice.",
    "boxes": "Each class has a colour. The surest detections lie over the true boxes, in grey.",
}


def example_picture(review: Review, label: str, sides: list[Any], titles: list[str]) -> "Figure":
    """`sides` has the truth, then each model's prediction."""
    with drawing(0.3 + 2.05 * len(sides), 2.4, showable=False) as figure:
        figure.set_label(label)
        panels = figure.subplots(1, len(sides))
        ignored = review.shared.get("ignore_class")
        if review.task == "boxes":
            _draw_boxes(panels, sides, review.shared.get("box_format", "xyxy"))
        elif review.task == "images":
            _draw_images(panels, review, sides)
        elif review.task == "masks":
            _draw_ids(panels, _class_maps(review, sides[0], sides[1:]), ignored)
        else:
            _draw_ids(panels, list(map(_instance_map, sides)), ignored)
        for axes, title in zip(panels, titles, strict=True):
            axes.set(xticks=[], yticks=[])
            axes.set_title(title, fontsize=10)
        panels[0].set_ylabel(label, fontsize=10)
    return figure
