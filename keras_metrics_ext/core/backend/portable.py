"""Every backend primitive in terms of `keras.ops`; each backend overrides what it must."""

import contextlib
import math
from collections.abc import Callable
from typing import Any, TypeVar

import keras
import numpy as np
from keras import ops

from keras_metrics_ext.core.types import INF, NAN, Tensor

T = TypeVar("T")

# Up to this many terms, a running float32 sum stays within 1e-6.
_SHORT_SUM = 16
_BLOCK = 128
_SMALL = 2**12


def _nan_where_a_row_has_one(x: Tensor, values: Tensor) -> Tensor:
    # XLA's maximum may skip NaN; a sum never does.
    return ops.where(ops.isnan(ops.sum(x, axis=1)), NAN, values)


class Portable:
    ops: Any = keras.ops
    counter_dtype = "int32"
    loses_training_mask = False

    # Running

    def run(self, function: Callable[..., T], *args: Any) -> T:
        """Call `function` as plain Python, out of reach of source-rewriting compilers."""
        return function(*args)

    def outside_graph(self) -> contextlib.AbstractContextManager[Any]:
        """A context whose ops run now, even while a step is being traced."""
        return contextlib.nullcontext()

    def is_concrete(self, x: Tensor) -> bool:
        """Whether `x` holds values that Python can read now."""
        return True

    def on_host(
        self, function: Callable[[np.ndarray], Any], x: Tensor, shape: tuple[int, ...]
    ) -> Tensor:
        """A float32 tensor of `shape` from a NumPy `function` of `x`, even while `x` is traced."""
        array = x if isinstance(x, np.ndarray) else self.to_numpy(x)
        return ops.convert_to_tensor(np.asarray(function(array), "float32"))

    # Inputs

    def to_numpy(self, x: Tensor) -> np.ndarray:
        return np.asarray(ops.convert_to_numpy(x))

    def is_ragged(self, x: Any) -> bool:
        return False

    def has_unknown_rank(self, x: Any) -> bool:
        return False

    def to_float(self, x: Tensor) -> Tensor:
        """`x` as a dense float32 tensor that carries no gradient."""
        return ops.cast(ops.convert_to_tensor(x, sparse=False), "float32")

    def mask_of(self, y_pred: Any) -> Tensor | None:
        return getattr(y_pred, "_keras_mask", None)

    # Variables

    def replica_count(self) -> int:
        """How many copies of each metric variable Keras sums."""
        return 1

    def replica_id(self) -> Tensor:
        return 0

    def read(self, variable: keras.Variable) -> Tensor:
        return variable.value

    def assign(self, variable: keras.Variable, value: Tensor) -> None:
        """Set this replica's copy, from inside an update."""
        variable.assign(value)

    def assign_total(self, variable: keras.Variable, value: np.ndarray) -> None:
        """Set the sum over replicas, from outside an update, by giving it all to the first."""
        variable.assign(value)

    def write_rows(self, variable: keras.Variable, indices: Tensor, rows: Tensor) -> None:
        """Overwrite some rows of `variable` at the cost of those rows alone."""
        variable.assign(ops.scatter_update(variable.value, ops.expand_dims(indices, 1), rows))

    # Reductions

    def is_small(self, x: Tensor) -> bool:
        """Whether `x` is known to be so small that the number of ops matters, not their speed."""
        return None not in tuple(x.shape) and math.prod(x.shape) <= _SMALL

    def count(self, flags: Tensor, axis: int | None = None) -> Tensor:
        """How many flags are true, as integers."""
        return ops.sum(ops.cast(flags, "int32"), axis=axis)

    def counts(self, flags: list[Tensor], axis: int | None) -> list[Tensor]:
        """`count` of several flags of one shape."""
        return [self.count(x, axis) for x in flags]

    def exceeds(self, x: Tensor, threshold: Any) -> Tensor:
        return x > threshold

    def count_outside(
        self, x: Tensor, low: float, high: float, only: Tensor | None
    ) -> Tensor | None:
        """How many values are NaN or outside [low, high]; None if known to be none."""
        outside = ~((x >= low) & (x <= high))
        return self.count(outside if only is None else outside & only)

    def sum_rows(self, x: Tensor) -> Tensor:
        return ops.sum(x, axis=0)

    def exact_matmul(self, a: Tensor, b: Tensor) -> Tensor:
        """A product in full float32, where a backend would round the factors by default."""
        return ops.matmul(a, b)

    def row_max(self, x: Tensor) -> Tensor:
        """Each row's maximum, which is NaN if any entry is."""
        return _nan_where_a_row_has_one(x, ops.max(x, axis=1, initial=-INF))

    def row_argmax(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Each row's first arg-max as int32, and its `row_max`."""
        if x.shape[1] < 8 * _BLOCK:
            return self.short_row_argmax(x)
        # XLA vectorizes a maximum but not an arg-max, so maxima first narrow the row to a block.
        whole = x.shape[1] - x.shape[1] % _BLOCK
        blocks = ops.reshape(
            x[:, :whole] if whole < x.shape[1] else x, (-1, whole // _BLOCK, _BLOCK)
        )
        best = ops.argmax(ops.max(blocks, axis=2, initial=-INF), axis=1)
        candidates = ops.concatenate([self.take_from_rows(blocks, best), x[:, whole:]], axis=1)
        ids, top = self.short_row_argmax(candidates)
        ids = ids + ops.where(ids < _BLOCK, best * _BLOCK, whole - _BLOCK)
        return ids, _nan_where_a_row_has_one(x, top)

    def short_row_argmax(self, x: Tensor) -> tuple[Tensor, Tensor]:
        return ops.cast(ops.argmax(x, axis=1), "int32"), self.row_max(x)

    def row_choices(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Each row's first arg-max, and a value that is NaN if any entry is."""
        return self.row_argmax(x)

    def take_from_rows(self, x: Tensor, ids: Tensor) -> Tensor:
        """`x[i, ids[i]]` for each i."""
        return ops.take_along_axis(x, ops.reshape(ids, (-1, 1, 1)), axis=1)[:, 0]

    def rank_among(self, x: Tensor, cuts: np.ndarray) -> Tensor:
        """For each value, how many of the descending `cuts` it fails to exceed, as int32."""
        # A binary search; `searchsorted` compares each value with every cut under TensorFlow's XLA.
        steps = len(cuts).bit_length()
        table = ops.convert_to_tensor(np.pad(cuts, (1, 2**steps), constant_values=np.nan))
        ids = ops.zeros_like(x, "int32")
        for step in (2**power for power in reversed(range(steps))):
            ids = ops.where(x <= ops.take(table, ids + step), ids + step, ids)
        return ids

    def bincount(self, ids: Tensor, size: int) -> Tensor:
        """How often each id in [0, size) occurs, as float32."""
        return ops.cast(ops.segment_sum(ops.ones_like(ids), ids, size), "float32")

    def bin_sums(self, ids: Tensor, values: Tensor, size: int) -> Tensor:
        """The sum of `values` for each id in [0, size), free of float32 drift."""
        if values.shape[0] is not None and values.shape[0] <= _SHORT_SUM:
            return ops.segment_sum(values, ids, size)
        # Add whole multiples of a small unit as integers, and only the leftovers as floats.
        unit = ops.maximum(ops.sum(ops.abs(values)) * 2.0**-29, 1e-30)
        whole = ops.round(values / unit)
        coarse = ops.segment_sum(ops.cast(whole, "int32"), ids, size)
        return ops.cast(coarse, "float32") * unit + ops.segment_sum(
            values - whole * unit, ids, size
        )
