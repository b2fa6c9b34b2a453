"""JAX's versions of the backend primitives."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import keras
import numpy as np

from keras_metrics_ext.backend.portable import (
    FIRST_ROWS,
    HALF_PRECISION_BITS,
    Portable,
    T,
    in_stateless_scope,
)
from keras_metrics_ext.backend.types import INF, Tensor

# Up to this many bins, comparing each id with each bin beats a scatter.
_FEW_BINS = 13


class _MaskReader(keras.layers.Layer):
    """Keras hands a tensor's mask to layers only; JAX arrays have no attribute for it."""

    def __init__(self) -> None:
        super().__init__(name="mask_reader", autocast=False)
        self.supports_masking = True

    def call(self, inputs: Tensor, mask: Tensor | None = None) -> list[Tensor]:
        return [] if mask is None else [mask]

    def compute_mask(self, inputs: Tensor, previous_mask: Tensor | None = None) -> None:
        return None


@functools.cache
def _mask_reader() -> _MaskReader:
    return _MaskReader()


def _add_pairs(first: list[Tensor], second: list[Tensor]) -> list[Tensor]:
    return [a + b for a, b in zip(first, second, strict=True)]


def _first_largest(
    first: tuple[Tensor, Tensor], second: tuple[Tensor, Tensor]
) -> tuple[Tensor, Tensor]:
    """Pick the larger of two (index, value) pairs. NaN counts as the largest value."""
    i, a = first
    j, b = second
    wins = (a > b) | (a != a) | ((a == b) & (i < j))
    return jax.lax.select(wins, i, j), jax.lax.select(wins, a, b)


@functools.partial(jax.jit, donate_argnums=0)
def _write_in_place(buffer: Tensor, rows: Tensor, start: Tensor) -> Tensor:
    return jax.lax.dynamic_update_slice_in_dim(buffer, rows, start, 0)


def _is_cast_or_reshape(equation: Any) -> bool:
    name = equation.primitive.name
    if name == "broadcast_in_dim":  # `expand_dims` is one, and adds no entries.
        return equation.invars[0].aval.size == equation.outvars[0].aval.size
    if name in ("jit", "pjit"):
        return equation.params["name"] in ("ravel", "_squeeze")
    return name in ("convert_element_type", "reshape", "squeeze", "stop_gradient", "copy")


def local_copy(x: Tensor) -> Tensor:
    """Return this process's copy of a replicated array, so that using it involves no other
    process.
    """
    is_spread = isinstance(x, jax.Array) and len(x.devices()) > 1 and x.is_fully_replicated
    return x.addressable_data(0) if is_spread else x


class OnJax(Portable):
    @property
    def has_float64(self) -> bool:  # type: ignore[override]
        return bool(jax.config.jax_enable_x64)

    def run(self, function: Callable[..., T], *args: Any) -> T:
        # Formulas divide by zero and then choose, so only a result's NaN means anything.
        with jax.debug_nans(False), jax.debug_infs(False):
            return function(*args)

    def is_concrete(self, x: Tensor) -> bool:
        return not isinstance(x, jax.core.Tracer)

    def primal_of(self, x: Any) -> Any:
        while isinstance(x, jax.core.Tracer):
            if (inner := getattr(x, "primal", None)) is None and (inner := x.full_lower()) is x:
                break
            x = inner
        return x

    def origin_of(self, x: Tensor) -> Any:
        x = self.primal_of(x)
        frame: Any = getattr(getattr(x, "_trace", None), "frame", None)
        if hasattr(frame, "tracer_to_var"):  # Older releases keep the history in the trace.
            variable = frame.tracer_to_var.get(id(x), x)
            for equation in reversed(frame.eqns):
                if variable in equation.outvars and _is_cast_or_reshape(equation):
                    variable = equation.invars[0]
            return variable
        while (equation := getattr(x, "parent", None)) and _is_cast_or_reshape(equation):
            x = equation.in_tracers[0]
        return x

    def call_host(
        self, function: Callable[..., Any], tensors: Sequence[Tensor], shape: tuple[Any, ...]
    ) -> Tensor:
        if all(map(self.is_concrete, tensors)):
            return super().call_host(function, tensors, shape)
        return jax.pure_callback(
            lambda *arrays: np.asarray(function(*map(np.asarray, arrays)), "float32"),
            jax.ShapeDtypeStruct(shape, np.float32),
            *map(jax.lax.stop_gradient, tensors),
            vmap_method="sequential",
        )

    def is_on_cpu(self) -> bool:
        return jax.default_backend() == "cpu"

    def scans_slowly(self) -> bool:
        return self.is_on_cpu()

    def searches_faster_on_host(self) -> bool:
        return self.is_on_cpu()

    def loops_faster_on_host(self) -> bool:
        return False

    def report(self, counts: Tensor, notify: Callable[[np.ndarray], None]) -> None:
        counts = jax.lax.stop_gradient(counts)
        if self.is_concrete(counts):
            notify(np.asarray(counts))
        else:
            jax.lax.cond(
                (counts > 0).any(), lambda: jax.debug.callback(notify, counts), lambda: None
            )

    def send_to_host(self, receive: Callable[..., None], tensors: list[Tensor]) -> bool:
        if all(map(self.is_concrete, tensors)):
            return super().send_to_host(receive, tensors)

        def receive_copies(*arrays: Tensor) -> None:
            receive(*map(np.array, arrays))

        # JAX can order callbacks only on one device. Rows that arrive out of order are refused.
        is_on_one_device = keras.distribution.distribution() is None
        jax.debug.callback(receive_copies, *tensors, ordered=is_on_one_device)
        return True

    def wait_for_host_calls(self) -> None:
        jax.effects_barrier()

    def view_on_host(self, x: Tensor) -> np.ndarray:
        return np.asarray(local_copy(x))

    def loop(self, count: Any, body: Callable[[Any, T], T], state: T) -> T:
        return jax.lax.fori_loop(0, count, body, state)

    def on_gradient(self, value: Tensor, source: Tensor, notify: Callable[[], None]) -> Tensor:
        if self.is_concrete(source):
            return value

        def backward(_: None, gradient: Tensor) -> tuple[None, None]:
            if not isinstance(gradient, jax.custom_derivatives.SymbolicZero):
                notify()
            return None, None

        watched = jax.custom_vjp(lambda value, source: value)
        watched.defvjp(lambda value, source: (value.value, None), backward, symbolic_zeros=True)
        return watched(value, source)

    def to_tensor(self, x: Any) -> Tensor:
        if isinstance(x, np.ndarray) and x.dtype.itemsize == 8 and not self.has_float64:
            fits = x.dtype.kind in "iu" and (x.astype("int32") == x).all()
            x = x.astype("int32" if fits else "float32")
        return super().to_tensor(x)

    def to_float(self, x: Tensor) -> Tensor:
        wide = super().to_float(x)
        bits = HALF_PRECISION_BITS.get(self.dtype_of(x))
        return jax.lax.reduce_precision(wide, *bits) if bits else wide

    def rounded_to_float32(self, x: Tensor) -> Tensor:
        return jax.lax.reduce_precision(x, exponent_bits=8, mantissa_bits=23)

    def assign_array(self, variable: keras.Variable, value: np.ndarray) -> None:
        held = variable.value if jax.process_count() > 1 else None
        if (
            not isinstance(held, jax.Array)
            or not self.is_concrete(held)
            or held.is_fully_addressable
        ):
            return variable.assign(value)
        # Keras would wait for every process to assign the same.
        value = np.asarray(value, variable.dtype)
        variable.assign(jax.make_array_from_callback(held.shape, held.sharding, value.__getitem__))

    def some_rows(self, variable: keras.Variable, start: int, count: int) -> np.ndarray:
        # A slice is compiled for each length, so few are used. NumPy must not see the buffer
        # itself, or the next step could not write to it in place.
        length = 4 ** max((count.bit_length() + 1) // 2, 5)
        value = local_copy(variable.value)
        rows = value[start : start + length] if length < len(value) else value[start:].copy()
        return (
            np.asarray(rows)[:count] if 2 * count > length else np.array(np.asarray(rows)[:count])
        )

    def write_run(self, variable: keras.Variable, start: Tensor, rows: Tensor) -> None:
        buffer = variable.value
        rows = rows[: variable.shape[0]]
        # Outside a compiled step, JAX copies the whole buffer unless it is given up.
        is_ours = self.is_concrete(buffer) and self.is_concrete(rows) and not in_stateless_scope()
        write = _write_in_place if is_ours else _write_in_place.__wrapped__
        variable.assign(write(buffer, rows, start))

    def count_overlap(self, first: Tensor, second: Tensor, axis: int | None) -> list[Tensor]:
        return self._counts([first & second, first, second], axis)

    def _counts(self, flags: Sequence[Tensor], axis: int | None) -> list[Tensor]:
        # One reduction reads the inputs once and stores no flags.
        axes = range(flags[0].ndim) if axis is None else [axis]
        ones = [x.astype("int32") for x in flags]
        return jax.lax.reduce(ones, [np.int32(0)] * len(ones), _add_pairs, tuple(axes))

    def count_outside(self, x: Tensor, low: float, high: float, only: Tensor | None) -> Tensor:
        sides = [side if only is None else side & only for side in (~(x >= low), x > high)]
        return sum(self._counts(sides, None))

    def greatest_up_to(self, x: Tensor, enough: float) -> Tensor:
        greatest = super().greatest_up_to
        if self.is_small(x) or not self.is_on_cpu():  # On a GPU, a branch would stall the step.
            return greatest(x, enough)
        first = greatest(x[:FIRST_ROWS], enough)
        return jax.lax.cond(first > enough, lambda: first, lambda: greatest(x, enough))

    def short_row_argmax(self, x: Tensor) -> tuple[Tensor, Tensor]:
        entries = jax.lax.broadcasted_iota("int32", x.shape, 1), x
        return jax.lax.reduce(
            entries, (np.int32(x.shape[1]), x.dtype.type(-INF)), _first_largest, (1,)
        )

    def rank_among(self, x: Tensor, cuts: np.ndarray) -> Tensor:
        # It is a loop, because the unrolled search takes half a minute to compile.
        return len(cuts) - jax.numpy.searchsorted(cuts[::-1], x, method="scan")

    def bincount(self, ids: Tensor, size: int) -> Tensor:
        if size <= _FEW_BINS and not self.is_small(ids):
            counts = self._counts([ids == place for place in range(size)], None)
            return jax.numpy.stack(counts).astype("float32")
        # Fused into the scatter, the work that makes the ids would not be vectorized.
        # They are stored instead, in as few bytes as will hold them.
        ids = jax.lax.optimization_barrier(ids.astype(np.min_scalar_type(size)))
        counts = jax.lax.scatter_add(  # `.at[ids]` would widen them again.
            jax.numpy.zeros(size, "int32"),
            ids[:, None],
            jax.numpy.ones(ids.shape, "int32"),
            jax.lax.ScatterDimensionNumbers((), (0,), (0,)),
            mode="promise_in_bounds",
        )
        return counts.astype("float32")

    def exact_matmul(self, a: Tensor, b: Tensor) -> Tensor:
        return jax.numpy.matmul(a, b, precision="highest")

    def mask_of(self, y_pred: Any) -> Tensor | None:
        if not isinstance(y_pred, jax.Array):
            return super().mask_of(y_pred)
        return next(iter(_mask_reader()(y_pred)), None)
