"""Tells settings apart by their content. `repr` leaves out the middle of a long array."""

import dataclasses
import enum
import hashlib
import os
from collections.abc import Callable, Iterable, Mapping, Set
from typing import Any

import numpy as np

from keras_metrics_ext.backend import device
from keras_metrics_ext.inputs.containers import is_tensor

_PLAIN = (type(None), bool, int, float, complex, str, bytes, range, np.generic, np.dtype)


def by_identity(value: Any) -> str:
    return f"{type(value).__qualname__} at {id(value)}"


def _text(value: Any, of_other: Callable[[Any], str]) -> str:
    def of_items(items: Iterable[Any]) -> list[str]:
        return [_text(item, of_other) for item in items]

    if isinstance(value, (*_PLAIN, enum.Enum, os.PathLike)):
        return repr(value)
    if isinstance(value, Mapping):
        return f"{{{of_items(value.items())}}}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(of_items(value))}]"
    if isinstance(value, Set):
        return f"{{{sorted(of_items(value))}}}"
    if dataclasses.is_dataclass(value) and not callable(value):
        fields = (getattr(value, field.name) for field in dataclasses.fields(value))
        return f"{type(value).__qualname__}{of_items(fields)}"
    is_array = hasattr(value, "__array__") and not isinstance(value, type)
    is_variable = is_tensor(value) and hasattr(value, "assign")
    if not is_array or is_variable or not device.is_concrete(value):
        return of_other(value)
    array = device.to_numpy(value) if is_tensor(value) else np.asarray(value)
    content = of_items(array.flat) if array.dtype == object else _digest(array.tobytes())
    labels = [of_items(axis) for axis in getattr(value, "axes", ())]  # pandas
    return f"{array.dtype}{array.shape} {content} {labels}"


def _digest(data: bytes) -> str:
    return hashlib.blake2b(data, digest_size=8).hexdigest()


def fingerprint(value: Any, of_other: Callable[[Any], str] = by_identity) -> str:
    """Hash data, so that equal data gives equal text, NaN included.

    `of_other` describes non-data.
    """
    return _digest(_text(value, of_other).encode(errors="backslashreplace"))
