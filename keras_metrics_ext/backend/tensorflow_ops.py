"""The `keras.ops` that metrics call most, straight on TensorFlow.

Keras's versions add shape and dtype ops around each call, which a plain graph runs at every step.
"""

from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf

from keras_metrics_ext.backend.types import Tensor

cast = tf.cast
expand_dims = tf.expand_dims
reshape = tf.reshape
stack = tf.stack
abs = tf.abs
square = tf.square
stop_gradient = tf.stop_gradient
unstack = tf.unstack
zeros = tf.zeros


def _alike(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """Wrap `function` so that its last two arguments may be Python numbers or differ in dtype."""

    def promoting(*arguments: Any) -> Tensor:
        *others, first, second = arguments
        dtypes = {x.dtype for x in (first, second) if tf.is_tensor(x)}
        dtype = dtypes.pop() if len(dtypes) == 1 else None
        if dtype is None or not (dtype.is_floating or float not in (type(first), type(second))):
            return getattr(keras.ops, function.__name__.removesuffix("_v2"))(*arguments)
        return function(*others, *(tf.convert_to_tensor(x, dtype) for x in (first, second)))

    return promoting


maximum = _alike(tf.maximum)
minimum = _alike(tf.minimum)
where = _alike(tf.where)


def __getattr__(name: str) -> Any:
    return getattr(keras.ops, name)


def clip(x: Tensor, low: Any, high: Any) -> Tensor:
    return minimum(maximum(x, low), high)


def any(x: Tensor, axis: int | None = None) -> Tensor:
    return tf.reduce_any(tf.cast(x, tf.bool), axis)


def concatenate(tensors: Any, axis: int = 0) -> Tensor:
    return tf.concat(tensors, axis)


def sum(x: Tensor, axis: Any = None, keepdims: bool = False) -> Tensor:
    return tf.reduce_sum(tf.cast(x, tf.int32) if x.dtype == tf.bool else x, axis, keepdims)


def take_along_axis(x: Tensor, indices: Tensor, axis: int) -> Tensor:
    """Gather along an axis of a matrix.

    Keras 3.8's version fails under XLA if a size is unknown.
    """
    if axis == 0:
        return tf.transpose(take_along_axis(tf.transpose(x), tf.transpose(indices), 1))
    return tf.gather(x, indices, batch_dims=1)
