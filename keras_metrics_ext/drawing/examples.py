"""One example's truth beside each model's prediction: masks, images and boxes."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from keras_metrics_ext.core.extras import extra
from keras_metrics_ext.drawing.figures import drawing
from keras_metrics_ext.drawing.inputs import draw_input
from keras_metrics_ext.drawing.review import Review
from keras_metrics_ext.inputs.conventions import ignored_labels
from keras_metrics_ext.inputs.inputs import channel_axis

if TYPE_CHECKING:
    from matplotlib.figure import Figure

SURE = 0.5


def channels_last(review: Review, example: np.ndarray) -> np.ndarray:
    axis = channel_axis(review.shared.get("axis"), (1, *example.shape))
    return np.moveaxis(example, axis - 1, -1)


def most_wrong_slice(maps: list[np.ndarray], flat_rank: int) -> list[np.ndarray]:
    """Pick the slice of a volume with the largest error. Return 2-D masks as they are."""
    if maps[0].ndim <= flat_rank:
        return maps
    errors = np.abs(maps[0].astype(float) - maps[-1]).reshape(len(maps[0]), -1).sum(axis=1)
    return [x[errors.argmax()] for x in maps]


def draw_ids(panels: Sequence[Any], maps: list[np.ndarray], ignored: Any) -> None:
    palette = np.array(extra("matplotlib").colormaps["tab10"].colors)
    maps = most_wrong_slice(maps, 2)
    is_void = np.isin(maps[0], ignored_labels(ignored)) | (maps[0] != maps[0])
    for axes, ids in zip(panels, maps, strict=True):
        ids = np.nan_to_num(np.atleast_2d(ids)).astype(int)
        colours = np.where(ids[..., None] > 0, palette[(ids - 1) % len(palette)], 0.1)
        axes.imshow(np.where(is_void[..., None], 0.75, colours), interpolation="nearest")


def example_picture(
    review: Review, label: str, given: Any, sides: list[Any], titles: list[str]
) -> "Figure":
    """Draw one example: its input if `given`, and then `sides`, the truth and each prediction."""
    titles = titles if given is None or not sides else ["input", *titles]
    with drawing(0.3 + 2.05 * len(titles), 2.4, showable=False) as figure:
        figure.set_label(label)
        panels = figure.subplots(1, len(titles), squeeze=False)[0]
        if given is not None:
            draw_input(panels[0], given)
        if sides:
            review.task.draw(review, panels[-len(sides) :], sides)
        for axes, title in zip(panels, titles, strict=True):
            axes.set(xticks=[], yticks=[])
            axes.set_title(title, fontsize=10)
        panels[0].set_ylabel(label, fontsize=10)
    return figure
