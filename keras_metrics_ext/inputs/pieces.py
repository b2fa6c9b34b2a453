"""Users' arrays and tables, a few rows at a time."""

import itertools
import math
from collections.abc import Iterable, Iterator
from typing import Any

import keras
import numpy as np

from keras_metrics_ext.backend import device, on_host
from keras_metrics_ext.backend.types import NAN
from keras_metrics_ext.inputs.annotated import Uneven
from keras_metrics_ext.inputs.call import Call
from keras_metrics_ext.inputs.containers import Unreadable, as_tensor

# How many numbers of the predictions are worked on at a time.
_PIECE = 2**20


def length_of(data: Any) -> int:
    if isinstance(data, dict):
        return length_of(next(iter(data.values())))
    return data.shape[0] if hasattr(data, "shape") else len(data)


def _uneven_in(*inputs: Any) -> list[Uneven]:
    parts = (data.values() if isinstance(data, dict) else [data] for data in inputs)
    return [data for part in parts for data in part if isinstance(data, Uneven)]


def is_uneven(call: Call) -> bool:
    return bool(_uneven_in(call.y_true, call.y_pred))


def numbers_in(data: Any) -> int:
    """Estimate how many numbers each example holds."""
    if isinstance(data, dict):
        return sum(map(numbers_in, data.values()))
    if isinstance(data, Uneven):
        return max(map(numbers_in, data.batches))
    return (
        math.prod(data.shape[1:]) if hasattr(data, "shape") else np.size(np.array(data[:1], object))
    )


def rows_of(data: Any, rows: slice, count: int) -> Any:
    if isinstance(data, dict):
        return {key: rows_of(value, rows, count) for key, value in data.items()}
    is_list = isinstance(data, list | tuple)
    if (
        is_list
        and len(data) != count
        and all(np.ndim(part) and length_of(part) == count for part in data)
    ):
        return type(data)(rows_of(part, rows, count) for part in data)  # A model's several inputs.
    if not (is_list or hasattr(data, "__len__") and getattr(data, "shape", None) != ()):
        return data
    if length_of(data) != count:
        raise ValueError(
            f"All inputs must hold the same number of examples. Received: {count} and "
            f"{length_of(data)}"
        )
    data = data.tocsr() if hasattr(data, "tocsr") else data
    return getattr(data, "iloc", data)[rows]


def in_batches(size: int, y_true: Any, *others: Any) -> Iterator[list[Any]]:
    count = length_of(y_true)
    for start in range(0, max(count, 1), size):
        yield [rows_of(data, slice(start, start + size), count) for data in (y_true, *others)]


def piece_of(call: Call, rows: slice, count: int) -> Call:
    given = call.y_true, call.y_pred, call.sample_weight, call.mask, call.x
    y_true, y_pred, weights, mask, x = (rows_of(data, rows, count) for data in given)
    mask = device.mask_of(y_pred) if mask is None and is_uneven(call) else mask
    ranks = rows_of(call.ranks, rows, count)
    return Call(
        y_true,
        y_pred,
        weights,
        mask,
        x,
        call.convention,
        training=call.training,
        ranks=ranks,
        first_row=rows.start or 0,
    )


def first_rows(call: Call, kept: int, count: int) -> Call:
    """Leave out all but the first `kept` of a step's `count` examples, as a mask would."""
    is_kept = device.to_tensor(np.arange(count) < kept)
    mask = None if call.mask is None else keras.ops.cast(call.mask, "bool")
    is_kept = is_kept if mask is None else mask & is_kept.reshape(-1, *[1] * (mask.ndim - 1))
    return call.changed(mask=is_kept)


def pieces_of(call: Call, most_rows: int = _PIECE, readers: Iterable[Any] = ()) -> list[Call]:
    """Split a call on the host into parts, so that the intermediate arrays stay small."""
    try:
        count = length_of(call.y_true)
        size = min(max(_PIECE // max(numbers_in(call.y_pred), 1), 1), most_rows)
        size = min([size, *filter(None, (reader.most_rows(call) for reader in readers))])
        uneven = _uneven_in(call.y_true, call.y_pred, call.sample_weight)
        if count <= size and not uneven:
            return [call]
        starts = {start for data in uneven for start in data.bounds.tolist()}
        bounds = sorted({*starts, *range(0, count, size), count})
        return [piece_of(call, slice(*ends), count) for ends in itertools.pairwise(bounds)]
    except (ValueError, TypeError, IndexError, StopIteration):
        return [call]  # Its reader will broadcast it, or say what is wrong with it.


@on_host()
def sample_of(data: Any, role: str) -> np.ndarray:
    """Return the data as an array with at least two axes, to infer its task.

    Masked values are NaN.
    """
    data = data.batches[0] if isinstance(data, Uneven) else data
    try:
        array = as_tensor(np.ma.filled(data.astype(float), NAN) if np.ma.is_masked(data) else data)
    except Unreadable as fault:
        raise ValueError(f"`{role}` {fault}") from None
    return array[:, None] if array.ndim == 1 else array
