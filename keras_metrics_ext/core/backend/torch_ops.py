"""The `keras.ops` that metrics call most, straight on torch.

torch runs metrics eagerly, where Keras's conversion and promotion of each argument costs several
times the op itself. These take tensors that are already on one device.
"""

from typing import Any

import keras
import torch

from keras_metrics_ext.core.types import Tensor

_DTYPES = {"float32": torch.float32, "int32": torch.int32, "int64": torch.int64, "bool": torch.bool}

abs, exp, log, sqrt, square = torch.abs, torch.exp, torch.log, torch.sqrt, torch.square
clip, reshape, swapaxes, where = torch.clamp, torch.reshape, torch.swapaxes, torch.where
expand_dims, is_tensor = torch.unsqueeze, torch.is_tensor


def __getattr__(name: str) -> Any:
    return getattr(keras.ops, name)


def cast(x: Tensor, dtype: str) -> Tensor:
    return x.to(_DTYPES[dtype]) if torch.is_tensor(x) else keras.ops.cast(x, dtype)


def shape(x: Tensor) -> tuple[int, ...]:
    return tuple(x.shape)


def ones_like(x: Tensor, dtype: str | None = None) -> Tensor:
    return torch.ones_like(x, dtype=dtype and _DTYPES[dtype])


def zeros_like(x: Tensor, dtype: str | None = None) -> Tensor:
    return torch.zeros_like(x, dtype=dtype and _DTYPES[dtype])


def stack(tensors: Any, axis: int = 0) -> Tensor:
    return torch.stack(tensors, axis)


def unstack(x: Tensor, axis: int = 0) -> tuple[Tensor, ...]:
    return x.unbind(axis)


def concatenate(tensors: Any, axis: int = 0) -> Tensor:
    return torch.cat(tensors, axis)


def sum(x: Tensor, axis: int | None = None, keepdims: bool = False) -> Tensor:
    return x.sum(axis, keepdims, dtype=x.dtype)


def cumsum(x: Tensor, axis: int = 0) -> Tensor:
    return x.cumsum(axis, dtype=x.dtype)


def any(x: Tensor, axis: int) -> Tensor:
    return x.any(axis)


def max(x: Tensor, axis: int, keepdims: bool = False, initial: float | None = None) -> Tensor:
    if initial is None:
        return x.amax(axis, keepdims)
    return (
        x.amax(axis, keepdims).clamp(min=initial)
        if x.shape[axis]
        else x.sum(axis, keepdims) + initial
    )


def maximum(x: Tensor, other: Any) -> Tensor:
    return x.clamp(min=other)


def minimum(x: Tensor, other: Any) -> Tensor:
    return x.clamp(max=other)


def take_along_axis(x: Tensor, indices: Tensor, axis: int) -> Tensor:
    return x.gather(axis, indices.long())


def segment_sum(values: Tensor, ids: Tensor, size: int) -> Tensor:
    return values.new_zeros((size, *values.shape[1:])).index_add_(0, ids, values)
