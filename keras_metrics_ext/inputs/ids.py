"""Whole numbers that are safe to index with."""

from keras_metrics_ext.backend import backend, ops
from keras_metrics_ext.backend.types import Tensor
from keras_metrics_ext.inputs.shapes import as_float


def class_ids(values: Tensor, count: int) -> Tensor:
    """Return the values as int32 ids that are safe to index with."""
    return ops.clip(ops.cast(values, "int32"), 0, count - 1)


def checked_ids(values: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Return `class_ids`, and flags for the values that are not in `range(count)`."""
    dtype = backend.dtype_of(values)
    if dtype not in ("int32", "int64"):
        values = as_float(values)
        dtype = backend.float_dtype
    ids = class_ids(values, count)
    return ids, ops.cast(ids, dtype) != values
