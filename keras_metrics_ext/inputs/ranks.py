"""An order of the examples that their content decides, and not the order in which they came."""

import zlib
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from keras_metrics_ext.inputs.annotated import Uneven
from keras_metrics_ext.inputs.pieces import numbers_in

_NUMBERS_AT_A_TIME = 2**20


def _mixed(words: np.ndarray) -> np.ndarray:
    """Apply SplitMix64's finalizer."""
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        words = (words ^ (words >> np.uint64(shift))) * np.uint64(factor)
    return words ^ (words >> np.uint64(31))


def _checksum_of(item: Any) -> int:
    # `repr` leaves out the middle of a long array.
    is_numbers = isinstance(item, np.ndarray) and item.dtype != object
    return zlib.crc32(item.tobytes() if is_numbers else repr(item).encode())


def _of_rows(rows: Any) -> np.ndarray:
    rows = np.ma.filled(rows.toarray() if hasattr(rows, "toarray") else rows, 0)
    rows = np.asarray(rows).reshape(len(rows), -1)
    if rows.dtype.kind in "fiub":
        words = (rows.astype("float64") + 0.0).view("uint64")
    else:
        checksum = np.frompyfunc(_checksum_of, 1, 1)
        words = checksum(rows.astype(object)).astype("uint64")
    return _mixed(words + _mixed(np.arange(1, words.shape[1] + 1, dtype="uint64"))).sum(axis=1)


def digests(data: Any, count: int) -> np.ndarray:
    """Hash each example to a number, which is the same for equal examples."""
    if isinstance(data, Mapping):
        parts = (digests(value, count) for value in data.values())
        return sum(map(_mixed, parts), np.zeros(count, "uint64"))
    if isinstance(data, Uneven):
        return np.concatenate([digests(batch, len(batch)) for batch in data.batches])
    if getattr(data, "shape", ())[:1] != (count,):
        return np.zeros(count, "uint64")
    size = max(_NUMBERS_AT_A_TIME // max(numbers_in(data), 1), 1)
    return np.concatenate([_of_rows(data[start : start + size]) for start in range(0, count, size)])


def joint_digests(parts: Iterable[Any], count: int, keys: Any = None) -> np.ndarray:
    """Give each example one number that depends on all its values in all `parts`, in order."""
    keys = np.zeros(count, "uint64") if keys is None else keys
    for data in parts:
        keys = _mixed(keys) + digests(data, count)
    return keys


def ranks_by_content(shared: Iterable[Any], predictions: Iterable[Any], count: int) -> np.ndarray:
    """Rank the examples by their content, regardless of the order of the rows and of the models."""
    keys = sum((digests(y_pred, count) for y_pred in predictions), np.zeros(count, "uint64"))
    keys = joint_digests(shared, count, keys)
    ranks = np.empty(count, "int32")
    ranks[np.argsort(keys)] = np.arange(count)
    return ranks
