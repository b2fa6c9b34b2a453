"""The backend primitives for arrays on the host, which need no compiling and can be float64."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np

from keras_metrics_ext.backend import numpy_ops
from keras_metrics_ext.backend.portable import FIRST_ROWS, Portable
from keras_metrics_ext.backend.types import Tensor

# From this length, rows are worth sorting one at a time.
_LONG_ROW = 256
# And from this length, worth counting one at a time.
_MANY_FLAGS = 2**11
# NumPy puts a dtype's name together in Python each time.
_name_of = functools.cache(str)


def falling_order(scores: np.ndarray) -> np.ndarray:
    """Return the order from the highest score down. Equal float32 scores keep their order."""
    if scores.dtype != np.float32:
        return np.argsort(-scores)
    # NumPy sorts values much faster than it arg-sorts, so each index rides in its score's word.
    bits = (0 - scores).view("int32")
    keys = (bits ^ ((bits >> 31) & 0x7FFFFFFF)).astype("int64") << 32
    keys |= np.arange(len(scores))
    keys.sort()
    return keys & 0xFFFFFFFF


def count_flags(flags: np.ndarray, axis: int | None) -> np.ndarray:
    if axis is None or flags.shape[axis] < _MANY_FLAGS or flags.strides[axis] != 1:
        return np.asarray(np.count_nonzero(flags, axis=axis))
    # NumPy counts a whole array many times faster than it counts along an axis.
    lines = np.moveaxis(flags, axis, -1)
    counts = [np.count_nonzero(lines[place]) for place in np.ndindex(lines.shape[:-1])]
    return np.array(counts, "int64").reshape(lines.shape[:-1])


def greatest_up_to(x: np.ndarray, enough: float) -> np.ndarray:
    first = x[:FIRST_ROWS].max(initial=0.0)
    return first if first > enough or len(x) <= FIRST_ROWS else x.max()


class OnNumPy(Portable):
    ops = numpy_ops
    is_host = has_float64 = True
    float_dtype = "float64"

    def __init__(self, device: Portable) -> None:
        self._device = device

    def call_host(
        self, function: Callable[..., Any], tensors: Sequence[Tensor], shape: tuple[Any, ...]
    ) -> Tensor:
        return np.asarray(function(*tensors), "float64")

    def searches_faster_on_host(self) -> bool:
        return True

    def running_least(self, x: Tensor) -> Tensor:
        return super().running_least(x) if x.shape[1] > 16 else np.minimum.accumulate(x)

    def to_numpy(self, x: Tensor) -> np.ndarray:
        return np.asarray(x) if isinstance(x, np.ndarray | np.generic) else self._device.to_numpy(x)

    def to_tensor(self, x: Any) -> Tensor:
        return self.to_numpy(x)

    def copy(self, x: Tensor) -> Tensor:
        return np.array(x)

    def dtype_of(self, x: Tensor) -> str:
        return _name_of(x.dtype)

    def to_float(self, x: Tensor) -> Tensor:
        is_narrow = x.dtype.kind in "fV" and x.dtype.itemsize <= 4
        return x.astype("float32" if is_narrow else "float64", copy=False)

    def replica_id(self) -> Tensor:
        return self._device.replica_id()

    def read(self, variable: keras.Variable) -> Tensor:
        return self._device.peek(variable)

    def assign(self, variable: keras.Variable, value: Tensor) -> None:
        self._device.assign_array(variable, np.asarray(value, variable.dtype))

    def increase(self, variable: keras.Variable, addend: Tensor) -> None:
        if held := self._device.arrays_in_place([variable]):
            held[0] += np.asarray(addend, held[0].dtype)
        else:
            super().increase(variable, addend)

    def write_run(self, variable: keras.Variable, start: Tensor, rows: Tensor) -> None:
        self._device.write_array(variable, int(start), rows[: max(variable.shape[0] - start, 0)])

    def is_small(self, x: Tensor) -> bool:
        return x.size <= 2**10

    def count(self, flags: Tensor, axis: int | None = None) -> Tensor:
        return count_flags(flags, axis)

    def count_outside(
        self, x: Tensor, low: float, high: float, only: Tensor | None
    ) -> Tensor | None:
        if not x.size or (low <= x.min() and x.max() <= high):
            return None
        outside = ~((x >= low) & (x <= high))
        return self.count(outside if only is None else outside & only)

    def greatest_up_to(self, x: Tensor, enough: float) -> Tensor:
        return greatest_up_to(x, enough)

    def sum_rows(self, x: Tensor) -> Tensor:
        return x.sum(axis=0)

    def exact_matmul(self, a: Tensor, b: Tensor) -> Tensor:
        return a @ b

    def row_max(self, x: Tensor) -> Tensor:
        return x.max(axis=1, initial=-np.inf)

    def row_argmax(self, x: Tensor) -> tuple[Tensor, Tensor]:
        ids = x.argmax(axis=1)
        return ids.astype("int32"), x[np.arange(len(x)), ids]

    def stable_order(self, x: Tensor) -> Tensor:
        return np.argsort(x, axis=1, kind="stable")

    def rank_among(self, x: Tensor, cuts: np.ndarray) -> Tensor:
        return len(cuts) - np.searchsorted(cuts[::-1], x)

    def sum_ties(self, scores: Tensor, weights: Sequence[Tensor]) -> tuple[Tensor, list[Tensor]]:
        if scores.ndim > 2 or (len(scores) > 1 and scores.shape[1] < _LONG_ROW):
            return self._sum_ties_at_once(scores, weights)
        rows = []
        for index, row in enumerate(scores):
            order = falling_order(row)
            row = row[order]
            sums = [np.take(x[..., index, :], order, axis=-1) for x in weights]
            is_new = np.append(True, row[1:] != row[:-1])[: len(row)]
            if not is_new.all():
                starts = np.flatnonzero(is_new)
                row = row[starts]
                sums = [np.add.reduceat(x, starts, axis=-1) for x in sums]
            rows.append([row, *sums])
        if len(rows) == 1:
            return rows[0][0][None], [x[..., None, :] for x in rows[0][1:]]
        length = max(len(row[0]) for row in rows)
        stacked = [np.zeros((*x.shape[:-1], len(rows), length), x.dtype) for x in rows[0]]
        for index, row in enumerate(rows):
            for whole, part in zip(stacked, row, strict=True):
                whole[..., index, : part.shape[-1]] = part
        return stacked[0], stacked[1:]

    def _sum_ties_at_once(
        self, scores: Tensor, weights: Sequence[Tensor]
    ) -> tuple[Tensor, list[Tensor]]:
        order = np.argsort(-scores, axis=-1)
        scores = np.take_along_axis(scores, order, -1)
        is_new = np.ones(scores.shape, bool)
        is_new[..., 1:] = scores[..., 1:] != scores[..., :-1]
        is_new, order = (np.broadcast_to(x, weights[0].shape) for x in (is_new, order))
        sums = [np.zeros(is_new.shape) for _ in weights]
        for total, x in zip(sums, weights, strict=True):
            ordered = np.take_along_axis(x, order, -1).ravel()
            total[is_new] = np.add.reduceat(ordered, np.flatnonzero(is_new))
        return scores, sums

    def bincount(self, ids: Tensor, size: int) -> Tensor:
        return np.bincount(ids, minlength=size).astype("float64")

    def bin_sums(self, ids: Tensor, values: Tensor, size: int) -> Tensor:
        return numpy_ops.segment_sum(values.astype("float64", copy=False), ids, size)
