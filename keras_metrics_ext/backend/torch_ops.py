"""The `keras.ops` that metrics call most, straight on torch.

torch runs metrics eagerly, where Keras's conversion and promotion of each argument costs several
times the op itself. These take tensors that are already on one device.
"""

from typing import Any

import keras
import torch

from keras_metrics_ext.backend.types import INF, Tensor

abs = torch.abs
exp = torch.exp
log = torch.log
sqrt = torch.sqrt
square = torch.square
matmul = torch.matmul
reshape = torch.reshape
swapaxes = torch.swapaxes
where = torch.where
clip = torch.clamp
expand_dims = torch.unsqueeze
stop_gradient = torch.detach


def __getattr__(name: str) -> Any:
    return getattr(keras.ops, name)


def cast(x: Tensor, dtype: str) -> Tensor:
    return x.to(getattr(torch, dtype)) if torch.is_tensor(x) else keras.ops.cast(x, dtype)


def shape(x: Tensor) -> tuple[int, ...]:
    return tuple(x.shape)


def ones_like(x: Tensor, dtype: str | None = None) -> Tensor:
    return torch.ones_like(x, dtype=dtype and getattr(torch, dtype))


def zeros_like(x: Tensor, dtype: str | None = None) -> Tensor:
    return torch.zeros_like(x, dtype=dtype and getattr(torch, dtype))


def transpose(x: Tensor) -> Tensor:
    return x.permute(tuple(reversed(range(x.ndim))))


def stack(tensors: Any, axis: int = 0) -> Tensor:
    return torch.stack(tensors, axis)


def unstack(x: Tensor, axis: int = 0) -> tuple[Tensor, ...]:
    return x.unbind(axis)


def concatenate(tensors: Any, axis: int = 0) -> Tensor:
    return torch.cat(tensors, axis)


def _summed_as(x: Tensor) -> torch.dtype:
    return torch.int32 if x.dtype == torch.bool else x.dtype


def sum(x: Tensor, axis: Any = None, keepdims: bool = False) -> Tensor:
    return x.sum(axis, keepdims, dtype=_summed_as(x))


def cumsum(x: Tensor, axis: int | None = None) -> Tensor:
    if x.is_floating_point() and not x.is_cpu and torch.are_deterministic_algorithms_enabled():
        # Some releases have no deterministic kernel for floats on a GPU.
        return cumsum(x.cpu(), axis).to(x.device)
    return (x.ravel() if axis is None else x).cumsum(axis or 0, dtype=_summed_as(x))


def any(x: Tensor, axis: int | None = None) -> Tensor:
    return x.any() if axis is None else x.any(axis)


def max(x: Tensor, axis: int, keepdims: bool = False, initial: float | None = None) -> Tensor:
    if initial is None:
        return x.amax(axis, keepdims)
    return (
        x.amax(axis, keepdims).clamp(min=initial)
        if x.shape[axis]
        else x.sum(axis, keepdims) + initial
    )


def maximum(x: Tensor, other: Any) -> Tensor:
    return x.clamp(min=other) if torch.is_tensor(x) else keras.ops.maximum(x, other)


def minimum(x: Tensor, other: Any) -> Tensor:
    return x.clamp(max=other) if torch.is_tensor(x) else keras.ops.minimum(x, other)


def take_along_axis(x: Tensor, indices: Tensor, axis: int) -> Tensor:
    return x.gather(axis, indices.long())


def sort(x: Tensor, axis: int = -1) -> Tensor:
    return x.sort(axis).values


def segment_sum(values: Tensor, ids: Tensor, size: int) -> Tensor:
    return values.new_zeros((size, *values.shape[1:])).index_add_(0, ids, values)


# Keras's own versions of these two fail on the meta device, where it builds a model's metrics.


def segment_max(values: Tensor, ids: Tensor, size: int) -> Tensor:
    places = ids.long().reshape(-1, *[1] * (values.ndim - 1)).expand_as(values)
    return values.new_full((size, *values.shape[1:]), -INF).scatter_reduce(
        0, places, values, "amax"
    )


def full(shape: tuple[int, ...], value: float, dtype: str = "float32") -> Tensor:
    return keras.ops.zeros(shape, dtype).fill_(value)
