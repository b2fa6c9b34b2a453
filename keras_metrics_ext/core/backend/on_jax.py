"""JAX's versions of the backend primitives."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import keras
import numpy as np

from keras_metrics_ext.core.backend.portable import Portable
from keras_metrics_ext.core.types import Tensor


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

    def exact_matmul(self, a: Tensor, b: Tensor) -> Tensor:
        return jax.numpy.matmul(a, b, precision="highest")

    def mask_of(self, y_pred: Any) -> Tensor | None:
        if not isinstance(y_pred, jax.Array):
            return None
        return next(iter(_mask_reader()(y_pred)), None)
