"""Shows a model's input beside its worst examples, as a text, an image or a series."""

import math
from collections.abc import Mapping
from typing import Any, Literal

import numpy as np

from keras_metrics_ext.drawing.tasks import SIDE
from keras_metrics_ext.inputs.annotated import Uneven

Kind = Literal["text", "image", "series"]


def kind_of(inputs: Any) -> Kind | None:
    """Tell whether inputs are texts, images or series.

    Return None for others, such as token ids.
    """
    first = inputs.batches[0] if isinstance(inputs, Uneven) else inputs
    if not isinstance(first, np.ndarray) or not first.size:
        return None
    shape = first.shape[1:]
    if first.dtype.kind in "OU":
        return "text" if first.size == len(first) and isinstance(first.flat[0], str) else None
    sides = [size for size in shape if size >= SIDE]
    if (
        len(shape) in (2, 3)
        and len(sides) == 2
        and math.prod(shape) // math.prod(sides) in (1, 3, 4)
    ):
        return "image"
    return "series" if len(shape) == 2 and shape[0] >= SIDE and first.dtype.kind == "f" else None


def first_to_show(x: Any) -> Any:
    """Return the first of several inputs or side columns that can be shown, or None."""
    parts = x.values() if isinstance(x, Mapping) else x if isinstance(x, list | tuple) else [x]
    return next(filter(lambda part: kind_of(part) is not None, parts), None)


def draw_input(axes: Any, example: np.ndarray) -> None:
    example = np.asarray(example, "float32")
    if kind_of(example[None]) != "image":
        axes.plot(example, lw=1)
        return
    image = np.squeeze(example if min(example.shape[:2]) >= SIDE else np.moveaxis(example, 0, -1))
    low, high = np.nanmin(image), np.nanmax(image)
    if low >= 0 and high <= 255:
        low, high = 0, 1 if high <= 1 else 255
    axes.imshow(np.nan_to_num((image - low) / (high - low or 1)), cmap="gray", vmin=0, vmax=1)
