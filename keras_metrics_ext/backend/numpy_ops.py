"""`keras.ops` on NumPy arrays, with no narrowing of float64."""

from typing import Any

import numpy as np

from keras_metrics_ext.backend.types import Tensor


def __getattr__(name: str) -> Any:
    # Kept, so that the next look-up does not come here.
    return globals().setdefault(name, getattr(np, name))


def cast(x: Tensor, dtype: str) -> Tensor:
    return np.asarray(x, dtype)


def convert_to_tensor(x: Any, dtype: str | None = None) -> Tensor:
    return np.asarray(x, dtype)


def stop_gradient(x: Tensor) -> Tensor:
    return x


def sum(x: Tensor, axis: Any = None, keepdims: bool = False) -> Tensor:
    return np.add.reduce(x, axis, keepdims=keepdims)  # type: ignore[call-overload]


def clip(x: Tensor, low: Any, high: Any) -> Tensor:
    return np.minimum(np.maximum(x, low), high)


def unstack(x: Tensor, axis: int = 0) -> list[Tensor]:
    before = (slice(None),) * (axis % x.ndim)
    return [x[(*before, index)] for index in range(x.shape[axis])]


def sigmoid(x: Tensor) -> Tensor:
    return np.exp(-softplus(-x))


def softplus(x: Tensor) -> Tensor:
    return np.logaddexp(x, 0)


def softmax(x: Tensor, axis: int = -1) -> Tensor:
    odds = np.exp(x - x.max(axis, keepdims=True))
    return odds / odds.sum(axis, keepdims=True)


def segment_sum(values: Tensor, ids: Tensor, size: int) -> Tensor:
    if values.ndim == 1:
        return np.bincount(ids, values, size).astype(values.dtype, copy=False)
    columns = values.shape[1]
    cells = (ids[:, None].astype("int64") * columns + np.arange(columns)).ravel()
    return segment_sum(values.ravel(), cells, size * columns).reshape(size, columns)


def segment_max(values: Tensor, ids: Tensor, size: int) -> Tensor:
    maxima = np.full((size, *values.shape[1:]), -np.inf, values.dtype)
    np.maximum.at(maxima, ids, values)
    return maxima
