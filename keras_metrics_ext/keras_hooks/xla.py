"""Keeps TensorFlow's XLA, which Keras picks by itself on a GPU, from steps that call Python."""

import contextlib
from collections.abc import Iterator
from typing import Any

import keras

from keras_metrics_ext.core.notices import warn_once
from keras_metrics_ext.keras_hooks import compiled


@contextlib.contextmanager
def off_if_it_cannot_run(model: Any, training: bool) -> Iterator[None]:
    """Turn XLA off while a step is made, if a metric calls Python. Keras does so for layers too."""
    is_on = keras.backend.backend() == "tensorflow" and model.jit_compile
    blocking = [m for m in compiled.objects_in(model) if is_on and m._calls_python(training)]
    if not blocking:
        yield
        return
    message = (
        f"`{blocking[0].name}` calls Python, which TensorFlow's XLA cannot, so the steps that "
        "update it run without XLA. Compile with `jit_compile=False` to accept that, or keep XLA "
        "by scoring it in an `Evaluator`."
    )
    warn_once(blocking[0], "without xla", message, UserWarning)
    with switched_off(model):
        yield


@contextlib.contextmanager
def switched_off(model: Any) -> Iterator[None]:
    setting, model.jit_compile = model.jit_compile, False
    try:
        yield
    finally:
        model.jit_compile = setting
