"""TensorFlow's versions of the backend primitives."""

import contextlib
import functools
import itertools
import sys
from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from keras_metrics_ext.backend import tensorflow_ops
from keras_metrics_ext.backend.portable import HALF_PRECISION_BITS, Portable, T
from keras_metrics_ext.backend.types import Tensor

# TensorFlow's own bincount keeps the bins once for each thread.
_MOST_BINS = 2**16
_MANY_FLAGS = 2**17
_CASTS_AND_RESHAPES = {
    *("Cast", "Reshape", "Squeeze", "ExpandDims", "Identity", "StopGradient", "EnsureShape")
}


def _on_tpu() -> bool:
    return "TPU" in type(tf.distribute.get_strategy()).__name__


def _has_gpu() -> bool:
    return bool(tf.config.get_visible_devices("GPU"))


def _in_xla() -> bool:
    return not tf.executing_eagerly() and tf.__internal__.get_enclosing_xla_context() is not None


def _are_many(flags: Tensor) -> bool:
    return (flags.shape.num_elements() or _MANY_FLAGS) >= _MANY_FLAGS


def _as_words(flags: Tensor) -> Tensor:
    """Pack eight flags into a word, and group 128 words for each sum, so that no byte overflows."""
    padded = tf.pad(tf.cast(tf.reshape(flags, [-1]), tf.uint8), [[0, -tf.size(flags) % 1024]])
    return tf.bitcast(tf.reshape(padded, [-1, 128, 8]), tf.int64)


def _count_bytes(words: Tensor) -> Tensor:
    return tf.reduce_sum(tf.cast(tf.bitcast(tf.reduce_sum(words, axis=1), tf.uint8), tf.int32))


def _bfloat16_terms(x: Tensor) -> list[Tensor]:
    """Split float32 values into three terms that bfloat16 holds exactly."""
    terms = []
    for _ in range(2):
        # Round by masking bits, because XLA may drop a cast down and up again.
        leading = tf.bitcast(tf.bitcast(tf.stop_gradient(x), tf.int32) & -(2**16), tf.float32)
        terms.append(leading)
        x = x - leading
    return [*terms, x]


class OnTensorFlow(Portable):
    ops = tensorflow_ops
    # TensorFlow pins int32 variables to the host, where a compiled GPU step cannot reach them.
    counter_dtype = "int64"
    sums_replicas_since = (3, 10)

    @functools.cached_property
    def has_float64(self) -> bool:  # type: ignore[override]
        kinds = {device.device_type for device in tf.config.list_physical_devices()}
        is_metal = "GPU" in kinds and sys.platform == "darwin"
        return kinds <= {"CPU", "GPU"} and not is_metal and not _on_tpu()

    def _widened(self, x: Tensor) -> Tensor:
        return tf.cast(x, tf.float64) if self.has_float64 else x

    @tf.autograph.experimental.do_not_convert
    def run(self, function: Callable[..., T], *args: Any) -> T:
        return function(*args)

    def outside_graph(self) -> contextlib.AbstractContextManager[Any]:
        return tf.init_scope()

    def is_concrete(self, x: Tensor) -> bool:
        return not tf.is_symbolic_tensor(x)

    def is_tracing(self) -> bool:
        return not tf.executing_eagerly()

    def can_call_host(self) -> bool:
        return not _in_xla()

    def is_on_cpu(self) -> bool:
        return not _has_gpu() and not _on_tpu()

    def scans_slowly(self) -> bool:
        return self.is_on_cpu()

    def searches_faster_on_host(self) -> bool:
        return self.can_call_host() and self.is_on_cpu()

    def report(self, counts: Tensor, notify: Callable[[np.ndarray], None]) -> None:
        if self.is_concrete(counts):
            notify(counts.numpy())
        elif self.can_call_host():
            tf.cond(
                tf.reduce_any(counts > 0),
                lambda: (tf.numpy_function(notify, [counts], []), 0)[1],
                lambda: 0,
            )

    def rounds_factors(self) -> bool:
        return (
            _on_tpu() or _has_gpu() and tf.config.experimental.tensor_float_32_execution_enabled()
        )

    def float32_matmul(self, a: Tensor, b: Tensor) -> Tensor:
        return self.exact_matmul(a, b) if self.rounds_factors() else tf.matmul(a, b)

    def to_float(self, x: Tensor) -> Tensor:
        wide = super().to_float(x)
        if (bits := HALF_PRECISION_BITS.get(self.dtype_of(x))) and _in_xla():
            from tensorflow.compiler.tf2xla.ops.gen_xla_ops import xla_reduce_precision

            return wide + tf.stop_gradient(
                self.finite_or(xla_reduce_precision(wide, *bits) - wide, 0.0)
            )
        return wide

    def rounded_to_float32(self, x: Tensor) -> Tensor:
        if not _in_xla():
            return super().rounded_to_float32(x)
        from tensorflow.compiler.tf2xla.ops.gen_xla_ops import xla_reduce_precision

        return xla_reduce_precision(x, exponent_bits=8, mantissa_bits=23)

    def call_host(
        self, function: Callable[..., Any], tensors: Sequence[Tensor], shape: tuple[Any, ...]
    ) -> Tensor:
        if not self.is_tracing():
            return super().call_host(function, tensors, shape)
        value = tf.numpy_function(
            lambda *arrays: np.asarray(function(*arrays), "float32"),
            list(tensors),
            tf.float32,
            stateful=False,  # A value that nobody uses is then never computed.
        )
        return tf.reshape(tf.stop_gradient(value), shape)

    def send_to_host(self, receive: Callable[..., None], tensors: list[Tensor]) -> bool:
        if not self.is_tracing():
            return super().send_to_host(receive, tensors)
        if can_send := self.can_call_host() and not _on_tpu():
            tf.numpy_function(receive, tensors, [], stateful=True)
        return can_send

    def loop(self, count: Any, body: Callable[[Any, T], T], state: T) -> T:
        return tf.while_loop(
            lambda index, _: index < count,
            lambda index, state: (index + 1, body(index, state)),
            (0, state),
            shape_invariants=(tf.TensorShape(()), tf.nest.map_structure(lambda x: x.shape, state)),
            parallel_iterations=1,
        )[1]

    def on_gradient(self, value: Tensor, source: Tensor, notify: Callable[[], None]) -> Tensor:
        @tf.custom_gradient
        def watched(value: Tensor, source: Tensor) -> tuple[Tensor, Callable[[Tensor], Any]]:
            def backward(_: Tensor) -> tuple[None, Tensor]:
                notify()
                return None, tf.zeros_like(source)

            return tf.identity(value), backward

        return watched(value, self.to_tensor(source))

    def origin_of(self, x: Tensor) -> Any:
        while tf.is_symbolic_tensor(x) and x.op.type in _CASTS_AND_RESHAPES:
            x = x.op.inputs[0]
        return x

    def is_ragged(self, x: Any) -> bool:
        return isinstance(x, tf.RaggedTensor)

    def has_unknown_rank(self, x: Any) -> bool:
        return tf.is_tensor(x) and x.shape.rank is None

    def to_tensor(self, x: Any) -> Tensor:
        if isinstance(x, np.ndarray) and x.dtype == np.float64 and not self.has_float64:
            x = x.astype("float32")
        return tf.convert_to_tensor(tf.sparse.to_dense(x) if isinstance(x, tf.SparseTensor) else x)

    def replica_count(self) -> int:
        return int(tf.distribute.get_strategy().num_replicas_in_sync)

    def replica_id(self) -> Tensor:
        context = tf.distribute.get_replica_context()
        if context is None or context.num_replicas_in_sync == 1:
            return 0
        return context.replica_id_in_sync_group

    def read(self, variable: keras.Variable) -> Tensor:
        return tf.convert_to_tensor(variable.value)

    def some_rows(self, variable: keras.Variable, start: int, count: int) -> np.ndarray:
        # Once an op has written a part of a variable, TensorFlow copies all of it for a plain
        # read. Gathering switches to that mode too, so it must not be done to XLA's variables.
        if (
            getattr(variable, "_is_written_in_parts", False)
            and 16 * count < variable.shape[0]
            and not hasattr(variable.value, "values")
            and isinstance(variable.value, tf.Variable)
        ):
            return variable.value.sparse_read(np.arange(start, start + count)).numpy()
        return super().some_rows(variable, start, count)

    def copies_of(self, variable: keras.Variable) -> Sequence[Any]:
        return getattr(variable.value, "values", [variable])

    def assign_total(self, variable: keras.Variable, value: np.ndarray) -> None:
        first, *others = self.copies_of(variable)
        first.assign(value)
        for copy in others:
            copy.assign(np.zeros_like(value))

    def write_rows(self, variable: keras.Variable, indices: Tensor, rows: Tensor) -> None:
        if not isinstance(variable.value, tf.Variable):  # A stateless call.
            return super().write_rows(variable, indices, rows)
        variable._is_written_in_parts = not _in_xla()
        # The raw op, because a mirrored variable has no scatter method.
        tf.raw_ops.ResourceScatterNdUpdate(
            ref=variable.value.handle, indices=indices[:, None], updates=rows
        )

    def write_run(self, variable: keras.Variable, start: Tensor, rows: Tensor) -> None:
        if not isinstance(variable.value, tf.Variable):
            return super().write_run(variable, start, rows)
        if _in_xla():
            from tensorflow.compiler.tf2xla.ops.gen_xla_ops import xla_dynamic_update_slice

            # XLA moves the corner back until the rows fit.
            rows = rows[: variable.shape[0]]
            corner = [start, 0][: len(rows.shape)]
            variable.assign(xla_dynamic_update_slice(self.read(variable), rows, corner))
        else:
            variable._is_written_in_parts = True
            rows = rows[: variable.shape[0] - start]
            tf.raw_ops.ResourceStridedSliceAssign(
                ref=variable.value.handle,
                begin=[start],
                end=[start + tf.shape(rows)[0]],
                strides=[1],
                value=rows,
            )

    def sum_rows(self, x: Tensor) -> Tensor:
        # Columns are summed one row after another, which drifts in float32.
        if len(x.shape) == 1:
            return tf.reduce_sum(x)
        return tf.cast(tf.reduce_sum(self._widened(x), axis=0), tf.float32)

    def exact_matmul(self, a: Tensor, b: Tensor) -> Tensor:
        if _on_tpu():  # A TPU rounds factors to bfloat16, and has no float64.
            pairs = itertools.product(enumerate(_bfloat16_terms(a)), enumerate(_bfloat16_terms(b)))
            return sum(tf.matmul(x, y) for (i, x), (j, y) in reversed(list(pairs)) if i + j < 3)
        if _has_gpu() and not self.rounds_factors():
            return tf.matmul(a, b)
        return tf.cast(tf.matmul(self._widened(a), self._widened(b)), tf.float32)

    def count(self, flags: Tensor, axis: int | None = None) -> Tensor:
        if _has_gpu():  # TensorFlow would sum int32 on the host.
            return tf.cast(tf.reduce_sum(tf.cast(flags, tf.int64), axis), tf.int32)
        if axis is None and _are_many(flags):
            return _count_bytes(_as_words(flags))
        return tf.reduce_sum(tf.cast(flags, tf.int32), axis)

    def count_overlap(self, first: Tensor, second: Tensor, axis: int | None) -> list[Tensor]:
        if axis is not None or not _are_many(first) or _in_xla() or _has_gpu():
            return super().count_overlap(first, second, axis)
        first = _as_words(first)
        second = _as_words(second)
        return [_count_bytes(words) for words in (first & second, first, second)]

    def count_outside(
        self, x: Tensor, low: float, high: float, only: Tensor | None
    ) -> Tensor | None:
        count = functools.partial(super().count_outside, x, low, high, only)
        if only is not None or _has_gpu():  # There, a branch would wait for the device.
            return count()
        if self.is_small(x):
            return tf.reduce_sum(tf.where((x >= low) & (x <= high), 0.0, 1.0))
        if -1 < low <= 0 and x.dtype == tf.float32 and not _in_xla():
            # As unsigned integers, NaN and negative floats lie above all others.
            top = tf.reduce_max(tf.bitcast(x, tf.uint32))
            return tf.cond(top <= np.float32(high).view("uint32"), lambda: 0, count)
        # Reductions of floats are vectorized and flags are not, so these clear most batches first.
        is_clean = (tf.reduce_min(x) >= low) & (tf.reduce_max(x) <= high)
        return tf.cond(is_clean & tf.math.is_finite(tf.reduce_sum(x)), lambda: 0, count)

    def short_row_argmax(self, x: Tensor) -> tuple[Tensor, Tensor]:
        return tf.argmax(x, axis=1, output_type=tf.int32), self.row_max(x)

    def row_choices(self, x: Tensor) -> tuple[Tensor, Tensor]:
        return self.row_argmax(x)[0], tf.reduce_sum(x, axis=1)

    def take_from_rows(self, x: Tensor, ids: Tensor) -> Tensor:
        return tf.gather(x, ids, batch_dims=1)

    def bincount(self, ids: Tensor, size: int) -> Tensor:
        if self.is_small(ids):
            return tf.math.unsorted_segment_sum(tf.ones(ids.shape), ids, size)
        # On a GPU, DenseBincount has no deterministic kernel.
        if tf.is_tensor(size) or size > _MOST_BINS or _has_gpu():
            return tf.cast(tf.math.unsorted_segment_sum(tf.ones_like(ids), ids, size), tf.float32)
        counts = tf.raw_ops.DenseBincount(input=ids, size=size, weights=tf.zeros(0, tf.int32))
        return tf.cast(counts, tf.float32)

    def bin_sums(self, ids: Tensor, values: Tensor, size: int) -> Tensor:
        if not self.has_float64:
            return super().bin_sums(ids, values, size)
        sums = tf.math.unsorted_segment_sum(tf.cast(values, tf.float64), ids, size)
        return tf.cast(sums, tf.float32)
