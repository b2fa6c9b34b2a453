"""A model's own `predict_step` on one batch, with the masks that `predict` would drop.

It runs in this process alone, on all the rows that it is given, and waits for no other.
"""

import functools
import weakref
from collections.abc import Callable, Mapping
from typing import Any

import keras
import numpy as np

from keras_metrics_ext.backend import device
from keras_metrics_ext.backend.portable import is_array_of_numbers
from keras_metrics_ext.keras_hooks import patching
from keras_metrics_ext.keras_hooks.adapter import adapter_of
from keras_metrics_ext.keras_hooks.last_activation import is_tagged_as_squashed
from keras_metrics_ext.keras_hooks.phase import has_keras_own
from keras_metrics_ext.state.step import layers_of

# From inputs to the outputs, in the order in which the model gave them, and their flat masks.
Predictor = Callable[[Any], tuple[Any, list[Any]]]


class Watcher:
    """Runs `predict_step`, and notes for each flat output what the model's `call` shows of it."""

    def __init__(self) -> None:
        # Whether a custom `predict_step` has left the output as `call` gave it.
        self.are_unchanged: list[bool] = []
        # Whether Keras has tagged it as coming from a sigmoid or a softmax.
        self.are_squashed: list[bool] = []

    def run(self, model: Any, *arguments: Any) -> tuple[Any, list[Any]]:
        """Return what `predict_step` does, and each output's mask."""
        called: list[Any] = []
        call = model.call

        @functools.wraps(call)
        def watched(*args: Any, **kwargs: Any) -> Any:
            outputs = call(*args, **kwargs)
            called[:] = keras.tree.flatten(outputs)
            return outputs

        if has_keras_own(model, ["predict_step"]):
            returned = model.predict_step(*arguments)
        else:
            with patching.shadowed(model, "call", watched):
                returned = model.predict_step(*arguments)
        flat = keras.tree.flatten(returned[0] if len(arguments) > 1 else returned)
        if has_keras_own(model, ["predict_step"]):
            called = flat
        sources = called if len(called) == len(flat) else [None] * len(flat)
        pairs = list(zip(sources, flat, strict=True))
        self.are_unchanged = [device.holds_same_numbers(*pair) for pair in pairs]
        self.are_squashed = list(map(is_tagged_as_squashed, sources))
        return returned, [_mask_of(*pair) for pair in pairs]


def _mask_of(source: Any, output: Any) -> Any:
    mask = device.mask_of(output)
    is_alike = source is not None and tuple(source.shape) == tuple(output.shape)
    return device.mask_of(source) if mask is None and is_alike and source is not output else mask


def _compiled_once(model: Any, make: Callable[[Any, Watcher], Any]) -> tuple[Any, Watcher]:
    """Keep a compiled step until the next `compile`, as Keras keeps its own."""
    adapter = adapter_of(model)
    settings = model.jit_compile, model.run_eagerly, list(map(id, model.layers))
    if adapter.predictor is None or adapter.predictor[0] != settings:
        watcher = Watcher()
        adapter.predictor = settings, (make(weakref.ref(model), watcher), watcher)
    return adapter.predictor[1]


def _on_tensorflow(model: Any) -> tuple[Predictor, Watcher]:
    import tensorflow as tf

    def make(held: Callable[[], Any], watcher: Watcher) -> Any:
        def step(x: Any) -> tuple[Any, list[Any]]:
            return watcher.run(held(), (x,))

        if model.run_eagerly:
            return lambda x: step(keras.tree.map_structure(tf.convert_to_tensor, x))
        return tf.function(step, jit_compile=model.jit_compile, reduce_retracing=True)

    return _compiled_once(model, make)


def _on_jax(model: Any) -> tuple[Predictor, Watcher]:
    import jax

    from keras_metrics_ext.backend.on_jax import local_copy

    def make(held: Callable[[], Any], watcher: Watcher) -> Any:
        keys: list[Any] = []

        def step(state: Any, x: Any) -> Any:
            (outputs, others), masks = watcher.run(held(), state, (x,))
            keys[:] = outputs if isinstance(outputs, Mapping) else ()  # JAX sorts a dict's.
            return (outputs, masks), others

        return step if model.run_eagerly or not model.jit_compile else jax.jit(step), keys

    def local(variable: Any) -> Any:
        return local_copy(variable.value)

    (step, keys), watcher = _compiled_once(model, make)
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

    return predict, watcher


def _on_torch(model: Any) -> tuple[Predictor, Watcher]:
    import torch

    watcher = Watcher()

    def as_tensors(x: Any) -> Any:
        is_numbers = is_array_of_numbers(x)
        return keras.ops.convert_to_tensor(np.array(x)) if is_numbers else x

    def predict(x: Any) -> tuple[Any, list[Any]]:
        # The wrapper for several processes would wait for the others.
        wrapper = vars(model).get("ddp_model")
        was_training = model.training
        vars(model).update({"ddp_model": None} if wrapper else {})
        try:
            with torch.no_grad():
                model.train(False) if was_training else None
                return watcher.run(model, (keras.tree.map_structure(as_tensors, x),))
        finally:
            model.train(True) if was_training else None
            vars(model).update({"ddp_model": wrapper} if wrapper else {})

    return predict, watcher


def predictor_of(model: Any) -> tuple[Predictor, Watcher]:
    """Return a predictor with the weights that the model has now, and the watcher that it runs."""
    by_backend = {"tensorflow": _on_tensorflow, "jax": _on_jax, "torch": _on_torch}
    if make := by_backend.get(keras.backend.backend()):
        return make(model)
    watcher = Watcher()
    return lambda x: watcher.run(model, (x,)), watcher
