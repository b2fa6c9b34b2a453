"""Applies a keras-hub task's preprocessor, as the task's own `evaluate` does."""

from collections.abc import Container, Mapping
from typing import Any

import keras
import numpy as np

from keras_metrics_ext.backend import on_host
from keras_metrics_ext.models.batches import ModelBatch, as_arrays


def has_preprocessor(model: Any) -> bool:
    return hasattr(model, "preprocess_samples") and getattr(model, "preprocessor", None) is not None


def _plain(data: Any) -> Any:
    """Convert data to lists of strings for tokenizers, and to plain arrays for other layers."""
    if isinstance(data, Mapping):
        return {key: _plain(value) for key, value in data.items()}
    if isinstance(data, list | tuple):
        return type(data)(map(_plain, data))
    if not isinstance(data, np.ndarray):
        return data
    return data.tolist() if data.dtype.kind in "OU" else np.asarray(data)


@on_host(False)
def preprocessed(model: Any, batch: ModelBatch, side_columns: Container[Any]) -> ModelBatch:
    """Return the batch that the model's step would get, with a language model's own labels."""
    x = batch.x
    if isinstance(x, Mapping) and any(key in side_columns for key in x):
        others = {key: value for key, value in x.items() if key not in side_columns} or x
        x = next(iter(others.values())) if len(others) == 1 else others
    y = batch.y if batch.has_labels else None
    made = model.preprocess_samples(*map(_plain, (x, y, batch.sample_weight)))
    x, y, weights = keras.utils.unpack_x_y_sample_weight(made)
    return ModelBatch(as_arrays(x), as_arrays(y), as_arrays(weights), has_labels=y is not None)
