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

_SAMPLED = 4096


def _sample_of_weights(model: Any) -> np.ndarray:
    """Whatever loads or restores weights changes the first or the last ones."""
    weights = model.trainable_weights or model.weights
    if isinstance(keras.distribution.distribution(), keras.distribution.ModelParallel):
        weights = []  # No one process holds them.
    rows = (
        device.some_rows(w, w.shape[0] - 1, 1) if math.prod(w.shape) > _SAMPLED else device.peek(w)
        for w in (*weights[:1], *weights[-2:])
    )
    return np.concatenate([np.zeros(0), *(np.ravel(x)[:_SAMPLED] for x in rows)])


def note_weights(
    model: Any, run: Any, metrics: Iterable[Metric], is_training: bool = False
) -> None:
    """Note that the metrics have just scored the model as it is now. `run` is the adapter's."""
    held = weakref.ref(model)
    sample = _sample_of_weights(model)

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
        now = _sample_of_weights(model)
        # Swapping in averaged weights may round them.
        if now.shape == sample.shape and np.allclose(now, sample, 1e-6, 1e-7, equal_nan=True):
            return None
        return "describes other weights than the model has now. Evaluate the model again first."

    for metric in metrics:
        state_of(metric).staleness = staleness
