"""Tells when a metric's state no longer describes its model, for thresholds, curves and tables."""

import math
import weakref
from collections.abc import Iterable
from typing import Any

import keras
import numpy as np

from keras_metrics_ext.backend import device
from keras_metrics_ext.core.family import state_of
from keras_metrics_ext.core.metric import Metric

# Up to this many numbers, copying a weight to the host is quicker than a sum on its device.
_SMALL = 2**16


def _column_norms(weight: keras.Variable) -> np.ndarray:
    shape = -1, (*weight.shape,)[-1] if len(weight.shape) else 1
    if math.prod(weight.shape) <= _SMALL:
        values = device.peek(weight).astype("float32").reshape(shape)
        return np.concatenate([np.einsum("ij,ij->j", values, values), values[-1]])
    values = keras.ops.reshape(keras.ops.cast(device.read(weight), "float32"), shape)
    return device.to_numpy(keras.ops.concatenate([keras.ops.sum(values * values, 0), values[-1]]))


def _summary_of_weights(model: Any) -> np.ndarray:
    """Return a few numbers that depend on every entry of every weight, without copying them all."""
    if isinstance(keras.distribution.distribution(), keras.distribution.ModelParallel):
        return np.zeros(0)  # No one process holds them.
    weights = (w for w in model.weights if math.prod(w.shape) and w.dtype != "string")
    return np.concatenate([np.zeros(0), *map(_column_norms, weights)])


def note_weights(
    model: Any, run: Any, metrics: Iterable[Metric], is_training: bool = False
) -> None:
    """Note that the metrics have just scored the model as it is now. `run` is the adapter's."""
    held, run = weakref.ref(model), weakref.proxy(run)  # Both hold the metrics.
    # `train_on_batch` has changed the weights itself, and a pass over them would slow its step.
    is_checked = run.is_fitting or not is_training
    before = _summary_of_weights(model) if is_checked else None

    def staleness() -> str | None:
        if (model := held()) is None:
            return None
        if run.is_fitting:  # A callback asks about the pass that has just run.
            return None
        if is_training and run.has_validation:
            return (
                "holds the last epoch's training rows, as that epoch had no validation. Evaluate "
                "the model first."
            )
        if before is None:
            return None
        now = _summary_of_weights(model)
        # Swapping in averaged weights may round them.
        if now.shape == before.shape and np.allclose(now, before, 2e-6, 1e-7, equal_nan=True):
            return None
        return "describes other weights than the model has now. Evaluate the model again first."

    for metric in metrics:
        state_of(metric).staleness = staleness
