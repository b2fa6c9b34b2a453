"""Means in Wang's Gaussian window, as products with a band matrix."""

from typing import Any

import numpy as np

from keras_metrics_ext.backend import backend, ops
from keras_metrics_ext.backend.types import Tensor

# How many outputs one product with the window makes, unless that leaves too many to compile.
_BLOCK = 32
_MOST_BLOCKS = 8
# Wang's window.
RADIUS = 5
_SIGMA = 1.5
_WINDOW = np.exp(-0.5 * (np.arange(-RADIUS, RADIUS + 1) / _SIGMA) ** 2)


def _band(outputs: Any) -> Tensor:
    """Return the matrix that takes the window at each of `outputs` places."""
    taps = ops.expand_dims(ops.arange(outputs + 2 * RADIUS, dtype="int32"), 1) - ops.arange(
        outputs, dtype="int32"
    )
    weights = ops.convert_to_tensor(np.pad(_WINDOW / _WINDOW.sum(), 1), backend.float_dtype)
    return ops.take(weights, ops.clip(taps + 1, 0, 2 * RADIUS + 2))


def _tap_by_tap(maps: Tensor) -> Tensor:
    """Apply the window by shifts and sums, since the device would round a matrix product's
    factors.
    """
    taps = (_WINDOW / _WINDOW.sum()).tolist()
    for axis in range(1, len(maps.shape)):
        before = (slice(None),) * axis
        shifted = (maps[(*before, slice(i, i - 2 * RADIUS or None))] for i in range(len(taps)))
        maps = sum(tap * x for tap, x in zip(taps, shifted, strict=True))
    return maps


def windowed(maps: Tensor) -> Tensor:
    """Compute the Gaussian-weighted mean of each whole window in `(maps, ...)`, one axis at
    a time.
    """
    if backend.rounds_factors():
        return _tap_by_tap(maps)
    for _ in maps.shape[1:]:
        *leading, size = ops.shape(maps)
        rows = ops.reshape(maps, (-1, size))
        outputs = size - 2 * RADIUS
        if isinstance(size, int):
            # Most of the whole matrix would be zeros.
            block = max(_BLOCK, outputs // _MOST_BLOCKS)
            spans = [(start, min(block, outputs - start)) for start in range(0, outputs, block)]
            bands = {length: _band(length) for length in {length for _, length in spans}}
            products = [
                backend.float32_matmul(rows[:, start : start + length + 2 * RADIUS], bands[length])
                for start, length in spans
            ]
            rows = ops.concatenate(products, axis=1)
        else:
            rows = backend.float32_matmul(rows, _band(outputs))
        maps = ops.moveaxis(ops.reshape(rows, (*leading, outputs)), -1, 1)
    return maps
