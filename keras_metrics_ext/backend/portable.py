"""Every backend primitive in terms of `keras.ops`; each backend overrides what it must."""

import contextlib
import math
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import keras
import numpy as np
from keras import ops

from keras_metrics_ext.backend.types import FLOAT_MAX, INF, NAN, Tensor

T = TypeVar("T")

# Up to this many terms, a running float32 sum stays within 1e-6.
_SHORT_SUM = 16
_BLOCK = 128
_SMALL = 2**12
# This many offsets share one pass over the memory.
_UNROLLED = 8
# This many running sums come from one row of a product.
_RUN = 32
# Bits of exponent and mantissa. XLA may skip a model's last rounding to these types, which a
# metric must redo to score what `predict` returns. float16 keeps its tiny values with 8 bits.
HALF_PRECISION_BITS = {"bfloat16": (8, 7), "float16": (8, 10)}
# Where a few rows usually settle a question about all, these are looked at first.
FIRST_ROWS = 2**10


def _nan_where_a_row_has_one(x: Tensor, values: Tensor) -> Tensor:
    # XLA's maximum may skip NaN; a sum never does.
    return ops.where(ops.isnan(ops.sum(x, axis=1)), NAN, values)


def is_array_of_numbers(x: Any) -> bool:
    return isinstance(x, np.ndarray) and x.dtype.kind in "fiub"


class Portable:
    ops: Any = keras.ops
    is_host = has_float64 = False
    # What sums are taken in.
    float_dtype = "float32"
    counter_dtype = "int32"
    # The first Keras that sums a metric's variables over this framework's replicas.
    sums_replicas_since = (3, 0)

    # Running

    def run(self, function: Callable[..., T], *args: Any) -> T:
        """Call `function` as plain Python, out of reach of source-rewriting compilers."""
        return function(*args)

    def outside_graph(self) -> contextlib.AbstractContextManager[Any]:
        """Return a context in which ops run at once, even while a step is being traced."""
        return contextlib.nullcontext()

    def is_concrete(self, x: Tensor) -> bool:
        """Return whether `x` holds values that Python can read now."""
        return True

    def is_tracing(self) -> bool:
        """Return whether ops are being recorded for later, even those on constants."""
        return False

    def can_call_host(self) -> bool:
        return True

    def searches_faster_on_host(self) -> bool:
        """Return whether a NumPy search, which can skip work, is faster than ops of a fixed
        shape.
        """
        return False

    def loops_faster_on_host(self) -> bool:
        """Return whether NumPy is faster than a long loop of small ops."""
        return self.searches_faster_on_host()

    def is_on_cpu(self) -> bool:
        """Return whether steps run where the host reads their values without waiting for a
        device.
        """
        return True

    def report(self, counts: Tensor, notify: Callable[[np.ndarray], None]) -> None:
        """Call `notify` with `counts`, at least if any is above 0 and the host is in reach."""
        if self.is_concrete(counts):
            notify(self.to_numpy(counts))

    def suits_host(self, x: Tensor) -> bool:
        """Return whether NumPy would score this tensor sooner than the framework."""
        return False

    def call_host(
        self, function: Callable[..., Any], tensors: Sequence[Tensor], shape: tuple[Any, ...]
    ) -> Tensor:
        """Call a NumPy `function`, even on traced `tensors`, and return a float32 tensor of
        `shape`.
        """
        return ops.convert_to_tensor(np.asarray(function(*map(self.to_numpy, tensors)), "float32"))

    def send_to_host(self, receive: Callable[..., None], tensors: list[Tensor]) -> bool:
        """Have `receive(*tensors)` called whenever they are computed. Return False if it cannot."""
        if all(map(self.is_concrete, tensors)):
            receive(*tensors)
        return True

    def wait_for_host_calls(self) -> None:
        """Return once every `send_to_host` so far has arrived."""

    def loop(self, count: Any, body: Callable[[Any, T], T], state: T) -> T:
        """Run `state = body(i, state)` for each i below `count`, without unrolling it in a
        graph.
        """
        for index in range(count):
            state = body(index, state)
        return state

    def on_gradient(self, value: Tensor, source: Tensor, notify: Callable[[], None]) -> Tensor:
        """Return `value`, and call `notify` if its gradient with respect to `source` is taken."""
        return value

    # Inputs

    def to_numpy(self, x: Tensor) -> np.ndarray:
        return np.asarray(ops.convert_to_numpy(x))

    def view_on_host(self, x: Tensor) -> np.ndarray:
        """Return a tensor as an array that may share its memory, and must only be read."""
        return np.asarray(x)

    def copy(self, x: Tensor) -> Tensor:
        """Return values that stay as they are if `x` is written to. Most tensors cannot be."""
        return x

    def is_ragged(self, x: Any) -> bool:
        return False

    def has_unknown_rank(self, x: Any) -> bool:
        return False

    def to_tensor(self, x: Any) -> Tensor:
        """Convert `x` to a dense tensor, in the highest precision that the device allows."""
        return ops.convert_to_tensor(x, sparse=False)

    def from_host(self, x: Any, beside: Any = None) -> Tensor:
        """Convert a result to a float32 tensor, on the same device as `beside`."""
        with np.errstate(over="ignore"):
            return ops.convert_to_tensor(np.asarray(x, "float32"))

    def dtype_of(self, x: Tensor) -> str:
        return keras.backend.standardize_dtype(x.dtype)

    def to_float(self, x: Tensor) -> Tensor:
        """Cast `x` to float32, unless it is float64."""
        return x if self.dtype_of(x) == "float64" else self.ops.cast(x, "float32")

    def rounded_to_float32(self, x: Tensor) -> Tensor:
        """Round float64 values to float32's precision.

        XLA on a GPU would drop a cast down and up.
        """
        return self.ops.cast(self.ops.cast(x, "float32"), "float64")

    def finite_or(self, x: Tensor, fallback: float) -> Tensor:
        return self.ops.where(self.ops.abs(x) <= FLOAT_MAX, x, fallback)

    def mask_of(self, y_pred: Any) -> Tensor | None:
        return getattr(y_pred, "_keras_mask", None)

    def primal_of(self, x: Any) -> Any:
        """Strip the gradient tracers from `x`, so that two tensors can be compared by identity."""
        return x

    def origin_of(self, x: Tensor) -> Any:
        """Follow a traced tensor back through casts and reshapes. Compare results by `is`."""
        return x

    def holds_same_numbers(self, first: Any, second: Any) -> bool:
        """Return whether two tensors differ by no more than casts and reshapes."""
        if first is second:
            return True
        # An eager `test_on_batch` hands the step the caller's own arrays or pandas columns.
        first, second = (x.to_numpy() if hasattr(x, "to_numpy") else x for x in (first, second))
        if not all(ops.is_tensor(x) or is_array_of_numbers(x) for x in (first, second)):
            return False
        if not (self.is_concrete(first) and self.is_concrete(second)):
            return self.origin_of(first) is self.origin_of(second)
        # Eager tensors have no history, so their values are compared in the coarser precision.
        dtypes = {self.dtype_of(first), self.dtype_of(second)}
        is_numeric = not any("string" in dtype for dtype in dtypes) and None not in first.shape
        if not is_numeric or math.prod(first.shape) != math.prod(second.shape):
            return False
        dtype = next((half for half in ("bfloat16", "float16") if half in dtypes), "float32")
        a, b = (ops.reshape(ops.cast(self.to_tensor(x), dtype), (-1,)) for x in (first, second))
        return bool(ops.all((a == b) | ((a != a) & (b != b))))

    # Variables

    def replica_count(self) -> int:
        """Return how many copies of each metric variable Keras sums."""
        return 1

    def has_replicas(self) -> bool:
        """Return whether several devices or processes each score a share of the data."""
        return self.replica_count() > 1

    def replica_id(self) -> Tensor:
        return 0

    def replica_fault(self) -> str | None:
        version = tuple(map(int, keras.__version__.split(".")[:2]))
        if not self.has_replicas() or version >= self.sums_replicas_since:
            return None
        return (
            f"Keras {keras.__version__} does not sum metrics over several devices or "
            "processes. Upgrade to "
            f"Keras {'.'.join(map(str, self.sums_replicas_since))} or newer."
        )

    def clear(self, variable: keras.Variable) -> None:
        self.assign_array(variable, np.zeros(tuple(variable.shape), variable.dtype))

    def read(self, variable: keras.Variable) -> Tensor:
        return variable.value

    def peek(self, variable: keras.Variable) -> np.ndarray:
        """Return the variable as an array that may share its memory."""
        return self.to_numpy(self.read(variable))

    def some_rows(self, variable: keras.Variable, start: int, count: int) -> np.ndarray:
        return np.array(self.to_numpy(self.read(variable)[start : start + count]))

    def assign(self, variable: keras.Variable, value: Tensor) -> None:
        """Set this replica's copy, from inside an update."""
        variable.assign(value)

    def increase(self, variable: keras.Variable, addend: Tensor) -> None:
        self.assign(variable, self.read(variable) + self.ops.cast(addend, variable.dtype))

    def arrays_in_place(self, variables: Sequence[keras.Variable]) -> list[np.ndarray] | None:
        """Return the variables' own memory, if NumPy may write to it."""
        return None

    def assign_array(self, variable: keras.Variable, value: np.ndarray) -> None:
        variable.assign(value)

    def assign_total(self, variable: keras.Variable, value: np.ndarray) -> None:
        """Set the sum over replicas, from outside an update, by giving it all to the first."""
        self.assign_array(variable, value)

    def copies_of(self, variable: keras.Variable) -> Sequence[Any]:
        """Return the variable's copy on each replica."""
        return [variable]

    def remember(self, variables: Sequence[keras.Variable]) -> Callable[[], None]:
        """Return a function that restores the variables' present values, on every replica."""
        held = [copy for variable in variables for copy in self.copies_of(variable)]
        values = [np.array(copy.numpy()) for copy in held]

        def restore() -> None:
            for copy, value in zip(held, values, strict=True):
                self.assign_array(copy, value)

        return restore

    def write_rows(self, variable: keras.Variable, indices: Tensor, rows: Tensor) -> None:
        """Overwrite some rows of `variable`, at a cost that depends only on those rows."""
        variable.assign(ops.scatter_update(variable.value, ops.expand_dims(indices, 1), rows))

    def write_run(self, variable: keras.Variable, start: Tensor, rows: Tensor) -> None:
        """Overwrite the rows from `start` on. If they do not fit, any rows may be overwritten."""
        places = start + self.ops.arange(self.ops.shape(rows)[0], dtype="int32")
        self.write_rows(variable, self.ops.minimum(places, variable.shape[0] - 1), rows)

    def write_array(self, variable: keras.Variable, start: int, rows: np.ndarray) -> None:
        self.write_run(variable, start, self.to_tensor(rows))

    # Reductions

    def is_small(self, x: Tensor) -> bool:
        """Return whether `x` is known to be so small that the number of ops matters, not their
        speed.
        """
        return None not in tuple(x.shape) and math.prod(x.shape) <= _SMALL

    def count(self, flags: Tensor, axis: int | None = None) -> Tensor:
        """Count the true flags, as integers."""
        return ops.sum(ops.cast(flags, "int32"), axis=axis)

    def count_overlap(self, first: Tensor, second: Tensor, axis: int | None) -> list[Tensor]:
        """`count` of where both are true, and of each."""
        return [self.count(x, axis) for x in (first & second, first, second)]

    def count_cells(self, truth: Tensor, guess: Tensor) -> Tensor | None:
        """Return the tp, fp, fn and tn of `(N, 1)` flags as `(4, 1)`, if there is a shortcut to
        them.
        """
        return None

    def exceeds(self, x: Tensor, threshold: Any) -> Tensor:
        return x > threshold

    def count_outside(
        self, x: Tensor, low: float, high: float, only: Tensor | None
    ) -> Tensor | None:
        """Count the values that are NaN or outside [low, high].

        Return None if there are surely none.
        """
        outside = ~((x >= low) & (x <= high))
        return self.count(outside if only is None else outside & only)

    def greatest_up_to(self, x: Tensor, enough: float) -> Tensor:
        """Return the maximum of `x`, or any value above `enough` that is found sooner."""
        return ops.max(x, initial=0.0)

    def sum_rows(self, x: Tensor) -> Tensor:
        return ops.sum(x, axis=0)

    def exact_matmul(self, a: Tensor, b: Tensor) -> Tensor:
        """Multiply matrices in full float32, even if the backend would round the factors by
        default.
        """
        return ops.matmul(a, b)

    def rounds_factors(self) -> bool:
        """Return whether the framework is set to round a product's float32 factors, as to TF32."""
        return False

    def float32_matmul(self, a: Tensor, b: Tensor) -> Tensor:
        """Multiply matrices as `exact_matmul` does, where float32 sums are precise enough."""
        return self.exact_matmul(a, b)

    def products_at_a_time(self) -> int:
        """Return how many products `count_products_reaching` should get, so that they fit a CPU's
        cache.
        """
        return 2**20 if self.is_on_cpu() else 2**24

    def count_products_reaching(self, queries: Tensor, items: Tensor, bounds: Tensor) -> Tensor:
        """Count each query's products with the items that reach each of its `(queries, n)`
        bounds.
        """
        scores = self.float32_matmul(queries, self.ops.transpose(items))
        return self.count(self.ops.expand_dims(scores, 1) >= self.ops.expand_dims(bounds, 2), 2)

    def scans_slowly(self) -> bool:
        """Return whether a product with a triangle of ones is faster than the framework's
        `cumsum`.
        """
        return False

    def running_sums(self, x: Tensor) -> Tensor:
        """Compute the cumulative sum of floats along the last axis."""
        own, size = self.ops, x.shape[-1]
        if not (self.scans_slowly() and size and size >= _RUN**2 and size % _RUN == 0):
            return own.cumsum(x, axis=-1)
        triangle = own.convert_to_tensor(np.tri(_RUN).T, self.dtype_of(x))
        runs = self.float32_matmul(own.reshape(x, (-1, _RUN)), triangle)
        runs = own.reshape(runs, (-1, size // _RUN, _RUN))
        before = own.cumsum(own.pad(runs[:, :-1, -1:], ((0, 0), (1, 0), (0, 0))), axis=1)
        return own.reshape(runs + before, own.shape(x))

    def running_least(self, x: Tensor) -> Tensor:
        """Compute the cumulative minimum along the first axis, in a logarithmic number of
        passes.
        """
        for power in range(((x.shape[0] or 2**16) - 1).bit_length()):
            reach = 2**power
            x = self.ops.concatenate([x[:reach], self.ops.minimum(x[reach:], x[:-reach])], axis=0)
        return x

    def best_alignment(
        self, first: Tensor, second: Tensor, losses: Callable[[Tensor], Tensor]
    ) -> Tensor:
        """Return the least sum of `losses` over pairs of positions that are in order on both sides.

        The sides are `(positions, sequences)`. `losses` takes `(..., 1, sequences)` of the first,
        and gives `(..., positions, sequences)` against the second, none of them above 0.
        """
        own = self.ops
        first = own.expand_dims(first, 1)

        def next_row(index: Any, row: Tensor) -> Tensor:
            offers = own.minimum(row[1:], row[:-1] + losses(first[index]))
            return self.running_least(own.concatenate([row[:1], offers], axis=0))

        zeros = own.zeros_like(own.concatenate([second[:1], second], axis=0))
        return self.loop(own.shape(first)[0], next_row, zeros)[-1]

    def least_sums(self, values: Tensor, prices: Tensor) -> Tensor:
        """Return, for each position on the axis of length n, the least sum of a value and its
        price.

        The values are `(maps, before, n, after)`, and the prices `(maps or 1, from n, to n)`.
        """
        own = self.ops
        size = own.shape(values)[2]

        def further(block: Any, least: Tensor) -> Tensor:
            sources = own.minimum(
                own.arange(_UNROLLED, dtype="int32") + block * _UNROLLED, size - 1
            )
            slabs = own.unstack(own.take(values, sources, axis=2), axis=2)
            rows = own.unstack(own.take(prices, sources, axis=1), axis=1)
            for slab, row in zip(slabs, rows, strict=True):
                least = own.minimum(least, slab[:, :, None] + row[:, None, :, None])
            return least

        return self.loop((size + _UNROLLED - 1) // _UNROLLED, further, values)

    def sorts_quickly(self) -> bool:
        """Return whether one sort is faster than a few dozen passes."""
        return False

    def row_max(self, x: Tensor) -> Tensor:
        """Return each row's maximum, which is NaN if any entry is."""
        return _nan_where_a_row_has_one(x, ops.max(x, axis=1, initial=-INF))

    def row_argmax(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Return each row's first arg-max as int32, and its `row_max`."""
        if x.shape[1] is None or x.shape[1] < 8 * _BLOCK:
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
        """Return each row's first arg-max, and a value that is NaN if any entry is."""
        return self.row_argmax(x)

    def take_from_rows(self, x: Tensor, ids: Tensor) -> Tensor:
        """Return `x[i, ids[i]]` for each i."""
        return ops.take_along_axis(x, ops.reshape(ids, (-1, 1, 1)), axis=1)[:, 0]

    def stable_order(self, x: Tensor) -> Tensor:
        """Argsort each row in ascending order, so that equal values keep their order."""
        return ops.argsort(x, axis=1)

    def rank_among(self, x: Tensor, cuts: np.ndarray) -> Tensor:
        """Count, for each value, the descending `cuts` that it does not exceed, as int32."""
        # A binary search; `searchsorted` compares each value with every cut under TensorFlow's XLA.
        steps = len(cuts).bit_length()
        table = self.to_tensor(np.pad(cuts, (1, 2**steps), constant_values=np.nan))
        ids = ops.zeros_like(x, "int32")
        for step in (2**power for power in reversed(range(steps))):
            ids = ops.where(x <= ops.take(table, ids + step), ids + step, ids)
        return ids

    def sum_ties(self, scores: Tensor, weights: Any) -> tuple[Tensor, list[Tensor]]:
        """Return each row's scores from the highest down, and `weights` summed over each run of
        ties.

        A run's sum stands beside one of its scores. Other places, if any, hold a weight of 0.
        """
        own = self.ops
        shape = self.ops.shape(scores)
        scores = own.reshape(scores, (-1, shape[-1]))
        order = ops.argsort(-scores, axis=1)
        scores = own.take_along_axis(scores, order, axis=1)
        size = math.prod(shape)
        edge = own.ones_like(scores[:, :1], "bool")
        is_new = own.reshape(
            own.concatenate([edge, scores[:, 1:] != scores[:, :-1]], axis=1), (-1,)
        )
        runs = own.cumsum(own.cast(is_new, "int32")) - 1
        sums = []
        for x in weights:
            ordered = own.take_along_axis(own.reshape(x, (-1, shape[-1])), order, axis=1)
            totals = ops.take(self.bin_sums(runs, own.reshape(ordered, (-1,)), size), runs)
            sums.append(own.reshape(own.where(is_new, totals, 0.0), shape))
        return own.reshape(scores, shape), sums

    def bincount(self, ids: Tensor, size: int) -> Tensor:
        """Count each id in [0, size), as float32."""
        return ops.cast(ops.segment_sum(ops.ones_like(ids), ids, size), "float32")

    def bin_sums(self, ids: Tensor, values: Tensor, size: int) -> Tensor:
        """Return the sum of `values` for each id in [0, size), free of float32 drift."""
        if values.shape[0] is not None and values.shape[0] <= _SHORT_SUM:
            return ops.segment_sum(values, ids, size)
        # Add whole multiples of a small unit as integers, and only the leftovers as floats.
        unit = ops.maximum(ops.sum(ops.abs(values)) * 2.0**-29, 1e-30)
        whole = ops.round(values / unit)
        coarse = ops.segment_sum(ops.cast(whole, "int32"), ids, size)
        return ops.cast(coarse, "float32") * unit + ops.segment_sum(
            values - whole * unit, ids, size
        )


def in_stateless_scope() -> bool:
    with keras.StatelessScope(initialize_variables=False) as scope:
        return scope.original_scope is not None
