"""A model's own `predict_step` on one batch, with the masks that `predict` would drop.

It runs in this process alone, on all the rows that it is given, and waits for no other.
"""

from collections.abc import Callable, Mapping
from typing import Any

import keras
import numpy as np

from keras_metrics_ext.backend import device
from keras_metrics_ext.state.step import layers_of

# From inputs to the outputs, in the order in which the model gave them, and their flat masks.
Predictor = Callable[[Any], tuple[Any, list[Any]]]


def _with_masks(outputs: Any) -> tuple[Any, list[Any]]:
    return outputs, list(map(device.mask_of, keras.tree.flatten(outputs)))


def _compiled_once(model: Any, make: Callable[[], Any]) -> Any:
    """Until the next `compile`, as Keras keeps its own."""
    settings = (id(getattr(model, "_compile_config", None)), model.jit_compile, model.run_eagerly)
    # In a closure, or Keras would look through it for layers to save.
    if (held := vars(model).get("_predictor")) is None or held()[0] != settings:
        entry = settings, make()
        held = vars(model)["_predictor"] = lambda: entry
    return held()[1]


def _on_tensorflow(model: Any) -> Predictor:
    import tensorflow as tf

    def step(x: Any) -> tuple[Any, list[Any]]:
        return _with_masks(model.predict_step((x,)))

    def make() -> Any:
        return tf.function(
            step, jit_compile=model.jit_compile, reduce_retracing=True, autograph=True
        )

    if model.run_eagerly:
        return lambda x: step(keras.tree.map_structure(tf.convert_to_tensor, x))
    return _compiled_once(model, make)


def _on_jax(model: Any) -> Predictor:
    import jax

    from keras_metrics_ext.backend.on_jax import local_copy

    def make() -> Any:
        keys: list[Any] = []

        def step(state: Any, x: Any) -> Any:
            outputs, others = model.predict_step(state, (x,))
            keys[:] = outputs if isinstance(outputs, Mapping) else ()  # JAX sorts a dict's.
            return _with_masks(outputs), others

        return step if model.run_eagerly or not model.jit_compile else jax.jit(step), keys

    def local(variable: Any) -> Any:
        return local_copy(variable.value)

    step, keys = _compiled_once(model, make)
    state: list[Any] = []

    def predict(x: Any) -> tuple[Any, list[Any]]:
        if not state:
            if not all(layer.built for layer in layers_of(model)):
                with keras.StatelessScope():
                    model(x)
            state.extend(
                list(map(local, v))
                for v in (model.trainable_variables, model.non_trainable_variables)
            )
        # Seeds move on from batch to batch, but the model's own stay as they are.
        (outputs, masks), state[1] = step(tuple(state), x)
        return {key: outputs[key] for key in keys} if keys else outputs, masks

    return predict


def _on_torch(model: Any) -> Predictor:
    import torch

    def as_tensors(x: Any) -> Any:
        is_numbers = isinstance(x, np.ndarray) and x.dtype.kind in "fiub"
        return keras.ops.convert_to_tensor(np.array(x)) if is_numbers else x

    def predict(x: Any) -> tuple[Any, list[Any]]:
        # The wrapper for several processes would wait for the others.
        wrapper = vars(model).get("ddp_model")
        was_training = model.training
        vars(model).update({"ddp_model": None} if wrapper else {})
        try:
            with torch.no_grad():
                model.train(False) if was_training else None
                return _with_masks(model.predict_step((keras.tree.map_structure(as_tensors, x),)))
        finally:
            model.train(True) if was_training else None
            vars(model).update({"ddp_model": wrapper} if wrapper else {})

    return predict


def predictor_of(model: Any) -> Predictor:
    """For the weights that the model has now."""
    by_backend = {"tensorflow": _on_tensorflow, "jax": _on_jax, "torch": _on_torch}
    if make := by_backend.get(keras.backend.backend()):
        return make(model)
    return lambda x: _with_masks(model.predict_step((x,)))
