"""What a model's layers tell about it."""

from typing import Any

import keras

from keras_metrics_ext.state.step import layers_of


def _makes_a_mask(layer: Any) -> bool:
    if isinstance(layer, keras.layers.Embedding):
        return layer.mask_zero
    # Keras's other layers only hand a mask on.
    is_users = not type(layer).compute_mask.__module__.startswith("keras.")
    return is_users or isinstance(layer, keras.layers.Masking)


def may_make_a_mask(model: Any) -> bool:
    return any(map(_makes_a_mask, layers_of(model)))
