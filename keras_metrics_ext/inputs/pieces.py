"""Users' arrays and tables, a few rows at a time."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from keras_metrics_ext.inputs.batch import Call

# How many numbers of the predictions are worked on at a time.
_PIECE = 2**20


def length_of(data: Any) -> int:
    if isinstance(data, dict):
        return length_of(next(iter(data.values())))
    return data.shape[0] if hasattr(data, "shape") else len(data)


def numbers_in(data: Any) -> int:
    """About how many numbers each example holds."""
    if isinstance(data, dict):
        return sum(map(numbers_in, data.values()))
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
    if not is_list and not len(getattr(data, "shape", ())):
        return data
    if length_of(data) != count:
        raise ValueError(
            f"All inputs must hold the same number of examples. Received: {count} and "
            f"{length_of(data)}"
        )
    return getattr(data, "iloc", data)[rows]


def in_batches(size: int, y_true: Any, *others: Any) -> Iterator[list[Any]]:
    count = length_of(y_true)
    for start in range(0, max(count, 1), size):
        yield [rows_of(data, slice(start, start + size), count) for data in (y_true, *others)]


def pieces_of(call: Call) -> list[Call]:
    """A call on the host in parts, so that what is made of its arrays stays small."""
    try:
        size = max(_PIECE // max(numbers_in(call.y_pred), 1), 1)
        if length_of(call.y_pred) <= size:
            return [call]
        given = call.y_true, call.y_pred, call.sample_weight, call.mask, call.x
        return [Call(*piece, call.training) for piece in in_batches(size, *given)]
    except (ValueError, TypeError, IndexError, StopIteration):
        return [call]  # Its reader will broadcast it, or say what is wrong with it.
