"""Users' arrays and tables, a few rows at a time."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np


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


def _rows(data: Any, rows: slice, count: int) -> Any:
    if isinstance(data, dict):
        return {key: _rows(value, rows, count) for key, value in data.items()}
    is_list = isinstance(data, list | tuple)
    if (
        is_list
        and len(data) != count
        and all(np.ndim(part) and length_of(part) == count for part in data)
    ):
        return type(data)(_rows(part, rows, count) for part in data)  # A model's several inputs.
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
        yield [_rows(data, slice(start, start + size), count) for data in (y_true, *others)]
