"""Masks as COCO's files hold them."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from keras_metrics_ext.core.extras import extra
from keras_metrics_ext.inputs.gate import first_leaf


def are_run_lengths(masks: Any) -> bool:
    """Return whether `masks` are COCO run lengths, or an empty list."""
    if isinstance(first_leaf(masks), Mapping):
        return True
    return isinstance(masks, np.ndarray) and masks.ndim < 3 and first_leaf(masks) is None


def decoded(masks: Any) -> np.ndarray:
    """Decode one image's run lengths to `(objects, height, width)` flags. None is padding."""
    tools = extra("pycocotools.mask")
    sizes = {tuple(mask["size"]) for mask in masks if isinstance(mask, Mapping) and "size" in mask}
    is_readable = all(
        x is None or isinstance(x, Mapping) and {"size", "counts"} <= x.keys() for x in masks
    )
    if len(sizes) > 1 or not is_readable:
        raise ValueError(
            "An image's run lengths must each have `counts`, and one `size`. Convert polygons with "
            f"`coco.annToRLE(annotation)`. Received: {masks!r:.80}"
        )
    flags = np.zeros((len(masks), *(sizes.pop() if sizes else (1, 1))), bool)
    for place, mask in enumerate(masks):
        if mask is not None:
            is_packed = isinstance(mask["counts"], str | bytes)
            own = {"size": list(mask["size"]), "counts": mask["counts"]}
            flags[place] = tools.decode(own if is_packed else tools.frPyObjects(own, *own["size"]))
    return flags
