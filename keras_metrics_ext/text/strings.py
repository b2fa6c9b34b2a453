"""Sequences that are given as strings."""

from typing import Any, NamedTuple

import numpy as np

from keras_metrics_ext.backend import device
from keras_metrics_ext.inputs.containers import is_tensor
from keras_metrics_ext.inputs.gate import as_array, first_leaf, is_missing_value


class Texts(NamedTuple):
    # For each example, its one text or its several references.
    items: list[list[str]]


def _strings(item: Any, role: str) -> list[str]:
    several = [item] if np.ndim(item) == 0 else list(item)
    found = [x.decode() if isinstance(x, bytes) else x for x in several if not is_missing_value(x)]
    if not found or not all(isinstance(text, str) for text in found):
        raise ValueError(
            f'`{role}` must hold a string for each example; write an empty one as "". Received: '
            f"{item!r:.80}"
        )
    return list(map(str, found))


def texts_in(data: Any, role: str) -> Texts | None:
    """None if `data` is not text."""
    if is_tensor(data) and ("string" not in str(data.dtype) or not device.is_concrete(data)):
        return None
    data = as_array(data)
    if not isinstance(first_leaf(data), str | bytes):
        return None
    if isinstance(data, str | bytes):
        raise ValueError(
            f"`{role}` must be a list with a text for each example, as in `[{role}]`. Received: "
            f"one string, {data!r:.60}"
        )
    return Texts([_strings(item, role) for item in data])
