"""Small tools for tensors, whose shapes TensorFlow may only know at run time."""

import math
from typing import Any

from keras_metrics_ext.backend import backend, ops
from keras_metrics_ext.backend.types import NAN, Shape, Tensor


def fits(first: Shape, second: Shape) -> bool:
    """Return whether two static shapes can be the same at run time."""
    return len(first) == len(second) and all(
        a is None or b is None or a == b for a, b in zip(first, second, strict=True)
    )


def fits_column(shape: Shape, leading: Shape) -> bool:
    """Return whether `shape` holds one value per position, with or without a trailing axis of 1."""
    return fits(shape, leading) or fits(shape, (*leading, 1))


def without_unit_axis(shape: Shape) -> Shape:
    return shape[:-1] if len(shape) > 1 and shape[-1] == 1 else shape


def as_float(x: Tensor) -> Tensor:
    """Cast `x` to the dtype that sums are taken in."""
    return ops.cast(x, backend.float_dtype)


def by_example(shape: tuple[Any, ...], values: Tensor) -> Tensor:
    """Reshape `(N, ...)` values, flattened from `shape`, to `(examples, positions, ...)`."""
    return ops.reshape(values, (shape[0], math.prod(shape[1:]), *ops.shape(values)[1:]))


def unflattened(x: Tensor, *sizes: Any) -> Tensor:
    """Split the last axis of `x` into `sizes`."""
    return ops.reshape(x, (*ops.shape(x)[:-1], *sizes))


def flattened(x: Tensor) -> Tensor:
    """Join the last two axes of `x`."""
    *leading, rows, columns = ops.shape(x)
    return ops.reshape(x, (*leading, rows * columns))


def take_columns(x: Tensor, columns: tuple[int, ...]) -> Tensor:
    if columns == tuple(range(columns[0], columns[-1] + 1)):
        return x[..., columns[0] : columns[-1] + 1]
    return ops.take(x, ops.convert_to_tensor(columns, "int32"), axis=-1)


def share(part: Tensor, whole: Tensor) -> Tensor:
    """Return `part / whole`, or 0 with a finite gradient where the whole is 0."""
    return ops.where(whole > 0, part, 0.0) / ops.where(whole > 0, whole, 1.0)


def mean_of_defined(values: Tensor, weights: Tensor | None = None, if_none: float = NAN) -> Tensor:
    """Return the weighted mean along the last axis, skipping NaN."""
    defined = values == values
    weights = as_float(defined) if weights is None else ops.where(defined, weights, 0.0)
    total = ops.sum(weights, axis=-1)
    mean = share(ops.sum(ops.where(defined, values, 0.0) * weights, axis=-1), total)
    return ops.where(total > 0, mean, if_none)
