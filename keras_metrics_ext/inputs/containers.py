"""Numbers as the tensors of the backend in use."""

import itertools
import math
from collections.abc import Mapping
from typing import Any

import keras
import numpy as np

from keras_metrics_ext.backend import backend, device
from keras_metrics_ext.backend.types import Tensor
from keras_metrics_ext.inputs.annotated import Uneven
from keras_metrics_ext.inputs.gate import as_array

RAGGED = "is ragged. Pad its rows to one length, and pass the filler as `ignore_class=`."
_DICT = "is a dict. Pass the one array in it that should be scored."
FOR_NUMBERS = "Convert it to numbers first, for example with `pandas.to_numeric`."


class Unreadable(Exception):
    """Says what is wrong, in words that follow the input's name."""


class HoldsText(Unreadable):
    """What to do about that depends on the task."""

    def __str__(self) -> str:
        return "holds strings or other objects."


def is_tensor(value: Any) -> bool:
    return not isinstance(value, np.ndarray) and (
        keras.ops.is_tensor(value) or isinstance(value, keras.Variable)
    )


def belong_on_host(*values: Any) -> bool:
    """Return whether NumPy should score these arrays, which needs no compiling and keeps
    float64.
    """
    parts = (value.values() if isinstance(value, dict) else [value] for value in values)
    values = tuple(value for part in parts for value in part if value is not None)
    tensors = [value for value in values if is_tensor(value) and not device.suits_host(value)]
    if any("string" in str(x.dtype) for x in tensors) and all(map(device.is_concrete, tensors)):
        return True
    if not tensors:
        return True
    # Arrays beside tensors would be narrowed on their way to a device with no float64.
    is_mixed = len(tensors) < len(values) and all(map(device.is_concrete, tensors))
    return is_mixed and not device.has_float64


def _as_numbers(value: Any) -> np.ndarray:
    array = as_array(value)
    if isinstance(array, Mapping):
        raise Unreadable(_DICT)
    if isinstance(array, Uneven):
        raise Unreadable(RAGGED)
    array = np.asarray(array.toarray() if hasattr(array, "toarray") else array)
    if array.dtype.kind in "SUMmc":
        raise HoldsText
    if array.dtype != object:
        return array
    if not all(hasattr(item, "__float__") for item in array.flat):
        raise HoldsText
    return array.astype("float64")


def as_tensor(value: Any) -> Tensor:
    """Convert `value` to a tensor of its own dtype."""
    if type(value) is np.ndarray and value.dtype.kind in "fiub":
        return backend.to_tensor(value)
    if isinstance(value, keras.Variable):
        value = device.read(value)
    if device.is_ragged(value):
        raise Unreadable(RAGGED)
    if not is_tensor(value):
        value = _as_numbers(value)
    elif "string" in str(value.dtype):
        raise HoldsText
    elif device.has_unknown_rank(value):
        raise Unreadable("has no static shape. Set it with `tf.ensure_shape`.")
    return backend.to_tensor(value)


def shape_text(value: Any) -> str:
    if device.has_unknown_rank(value):
        return "unknown"
    return str(tuple(value.shape if hasattr(value, "shape") else np.array(value, object).shape))


# Stands in a label's place where a masked array hides it. Exact in float32.
HIDDEN = -(2.0**100)


def spread_mask(flags: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Reshape a mask.

    The axes that both shapes share are positions, masked if any part of them is.
    """
    if flags.size == math.prod(shape):
        return flags.reshape(shape)
    pairs = zip(shape, flags.shape, strict=False)
    shared = len(list(itertools.takewhile(lambda sizes: sizes[0] == sizes[1], pairs)))
    positions = flags.any(axis=tuple(range(shared, flags.ndim)))
    return np.broadcast_to(np.expand_dims(positions, tuple(range(shared, len(shape)))), shape)


def without_hidden(y_true: Any, y_pred: Any) -> tuple[Any, Any]:
    """Convert NumPy's masked arrays to plain ones, with `HIDDEN` as the label of what is masked."""
    y_true, y_pred = (device.to_numpy(y) if is_tensor(y) else y for y in (y_true, y_pred))
    hidden = np.ma.getmaskarray(y_true)
    hidden = hidden | spread_mask(np.ma.getmaskarray(y_pred), hidden.shape)
    return np.where(hidden, HIDDEN, np.ma.getdata(y_true).astype("float64")), np.ma.getdata(y_pred)
