"""The `keras.ops` that metrics call most, straight on TensorFlow.

Keras's versions add shape and dtype ops around each call, which a plain graph runs at every step.
"""

from typing import Any

import keras
import tensorflow as tf

from keras_metrics_ext.core.types import Tensor

abs, exp, log, sqrt, square = tf.abs, tf.exp, tf.math.log, tf.sqrt, tf.square
cast, expand_dims, reshape, stack, unstack = (
    tf.cast,
    tf.expand_dims,
    tf.reshape,
    tf.stack,
    tf.unstack,
)
maximum, minimum, where, zeros = tf.maximum, tf.minimum, tf.where, tf.zeros


def __getattr__(name: str) -> Any:
    return getattr(keras.ops, name)


def clip(x: Tensor, low: Any, high: Any) -> Tensor:
    return tf.minimum(tf.maximum(x, low), high)


def concatenate(tensors: Any, axis: int = 0) -> Tensor:
    return tf.concat(tensors, axis)


def sum(x: Tensor, axis: int | None = None, keepdims: bool = False) -> Tensor:
    return tf.reduce_sum(x, axis, keepdims)


def take_along_axis(x: Tensor, indices: Tensor, axis: int) -> Tensor:
    """Of matrices only. Keras 3.8's version does not compile with XLA if a size is unknown."""
    if axis == 0:
        return tf.transpose(take_along_axis(tf.transpose(x), tf.transpose(indices), 1))
    return tf.gather(x, indices, batch_dims=1)
