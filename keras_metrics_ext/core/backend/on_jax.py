"""JAX's versions of the backend primitives."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import keras
import numpy as np

from keras_metrics_ext.core.backend.portable import Portable
from keras_metrics_ext.core.types import INF, Tensor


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
    """Of two (index, value) pairs; NaN counts as the largest value."""
    (i, a), (j, b) = first, second
    wins = (a > b) | (a != a) | ((a == b) & (i < j))
    return jax.lax.select(wins, i, j), jax.lax.select(wins, a, b)


class OnJax(Portable):
    loses_training_mask = True

    def is_concrete(self, x: Tensor) -> bool:
        return not isinstance(x, jax.core.Tracer)

    def on_host(
        self, function: Callable[[np.ndarray], Any], x: Tensor, shape: tuple[int, ...]
    ) -> Tensor:
        if self.is_concrete(x):
            return super().on_host(function, x, shape)
        return jax.pure_callback(
            lambda x: np.asarray(function(np.asarray(x)), "float32"),
            jax.ShapeDtypeStruct(shape, np.float32),
            x,
        )

    def counts(self, flags: list[Tensor], axis: int | None) -> list[Tensor]:
        # As one reduction, which reads the inputs once and stores no flags.
        axes = range(flags[0].ndim) if axis is None else [axis]
        ones = [x.astype("int32") for x in flags]
        return jax.lax.reduce(ones, [np.int32(0)] * len(ones), _add_pairs, tuple(axes))

    def count_outside(self, x: Tensor, low: float, high: float, only: Tensor | None) -> Tensor:
        sides = [side if only is None else side & only for side in (~(x >= low), x > high)]
        return sum(self.counts(sides, None))

    def short_row_argmax(self, x: Tensor) -> tuple[Tensor, Tensor]:
        entries = jax.lax.broadcasted_iota("int32", x.shape, 1), x
        return jax.lax.reduce(
            entries, (np.int32(x.shape[1]), np.float32(-INF)), _first_largest, (1,)
        )

    def rank_among(self, x: Tensor, cuts: np.ndarray) -> Tensor:
        # As a loop: unrolled, the search takes half a minute to compile.
        return len(cuts) - jax.numpy.searchsorted(cuts[::-1], x, method="scan")

    def bincount(self, ids: Tensor, size: int) -> Tensor:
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
            return None
        return next(iter(_mask_reader()(y_pred)), None)
