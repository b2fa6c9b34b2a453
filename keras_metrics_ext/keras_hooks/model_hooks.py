"""The patches on `keras.Model` and its helpers. Each hands over to the model's adapter."""

import contextlib
import functools
import inspect
from collections.abc import Callable, Iterator
from typing import Any

import keras
import numpy as np

from keras_metrics_ext.backend import device
from keras_metrics_ext.keras_hooks import compiled, logs, patching, watchers
from keras_metrics_ext.keras_hooks.adapter import (
    adapter_of,
    attached_adapter,
    known_adapter,
    running_model,
)
from keras_metrics_ext.keras_hooks.callback_list import AddsLogs, JoinsTensorBoard
from keras_metrics_ext.keras_hooks.epoch_data import EpochData

_FIT = (
    "x y batch_size epochs verbose callbacks validation_split validation_data shuffle class_weight "
    "sample_weight initial_epoch steps_per_epoch validation_steps validation_batch_size "
    "validation_freq"
)
# The attribute under which a History is told which of its epochs had validation.
VALIDATION_FREQ = "_validation_freq"
_ON_BATCH = {
    True: "x y sample_weight class_weight return_dict",
    False: "x y sample_weight return_dict",
}


@contextlib.contextmanager
def _running(model: Any) -> Iterator[None]:
    token = running_model.set(model)
    try:
        yield
    finally:
        running_model.reset(token)


def _fit(fit: Callable[..., Any], model: Any, *args: Any, **kwargs: Any) -> Any:
    given = patching.named_arguments(_FIT, args, kwargs)
    adapter = attached_adapter(model)
    listed = given.get("callbacks")
    callbacks = keras.tree.flatten(
        getattr(listed, "callbacks", listed)
    )  # It may be a CallbackList.
    if any(isinstance(each, AddsLogs) for each in callbacks):
        adapter = adapter_of(model)
    has_validation = bool(given.get("validation_split")) or given.get("validation_data") is not None
    fitting = adapter.fitting(has_validation) if adapter else contextlib.nullcontext()
    earlier = getattr(model, "history", None)
    try:
        with _running(model), fitting:
            return fit(model, *args, **kwargs)
    finally:
        history = getattr(model, "history", None)
        if history is not earlier and isinstance(history, keras.callbacks.History):
            setattr(history, VALIDATION_FREQ, given.get("validation_freq", 1))
        for callback in callbacks:
            if isinstance(callback, JoinsTensorBoard):
                callback.finish()


def _evaluate(evaluate: Callable[..., Any], model: Any, *args: Any, **kwargs: Any) -> Any:
    with _running(model):
        if (adapter := attached_adapter(model)) is None:
            return evaluate(model, *args, **kwargs)
        data = adapter.validation_data(model) if kwargs.get("_use_cached_eval_dataset") else None
        with adapter.evaluating(model, False, data):
            return evaluate(model, *args, **kwargs)


def _on_batch(
    training: bool, step: Callable[..., Any], model: Any, *args: Any, **kwargs: Any
) -> Any:
    """Run one batch and return final values. Keras would return the step's running values."""
    if (adapter := attached_adapter(model)) is None:
        return step(model, *args, **kwargs)
    given = patching.named_arguments(_ON_BATCH[training], args, kwargs)
    data_arguments = args[: len(_ON_BATCH[training].split()) - 1]
    with adapter.evaluating(model, training, EpochData(model, given)):
        running = step(model, *data_arguments, **kwargs | {"return_dict": True})
        final = model._get_metrics_result_or_logs(running)
    values = {key: float(x) if np.ndim(x) == 0 else x for key, x in logs.flat_items(final)}
    return values if given.get("return_dict") else model._flatten_metrics_in_order(values)


def _new_iterator(init: Callable[..., None], iterator: Any, *args: Any, **kwargs: Any) -> None:
    init(iterator, *args, **kwargs)
    model = running_model.get()
    adapter = known_adapter(model)
    if adapter and adapter.is_attached and "y" in kwargs:  # `predict` passes no `y`.
        adapter.open_data(model, iterator, kwargs)


def _compute_metrics(
    compute: Callable[..., Any], model: Any, x: Any, y: Any, y_pred: Any, sample_weight: Any = None
) -> Any:
    if not compiled.holds_ours(model._compile_metrics):
        return compute(model, x, y, y_pred, sample_weight)
    return device.run(
        lambda: adapter_of(model).compute_metrics(compute, model, x, y, y_pred, sample_weight)
    )


def _call_loss(
    call: Callable[..., Any], loss: Any, y_true: Any, y_pred: Any, sample_weight: Any = None
) -> Any:
    if getattr(loss, "_is_watched", False):
        device.run(watchers.see_loss, loss, y_true, y_pred, sample_weight)
    return call(loss, y_true, y_pred, sample_weight)


def _metrics_names(original: property, model: Any) -> list[str]:
    """List the compiled metrics' keys. Keras would list only the name of their container."""
    is_built = getattr(getattr(model, "_compile_metrics", None), "built", True)
    return logs.names(model) if is_built and compiled.has_ours(model) else original.__get__(model)


def plan() -> list[patching.Patch]:
    from keras.src.trainers.epoch_iterator import EpochIterator

    model = keras.Model
    if "_compile_metrics" not in inspect.unwrap(model.compute_metrics).__code__.co_names:
        raise AttributeError("_compile_metrics")
    patching.require(model, "_get_metrics_result_or_logs", "_flatten_metrics_in_order")
    patching.require(model, "_symbolic_build", "stateless_call")
    patching.require(keras.losses.BinaryCrossentropy(name="probe"), "fn", "_fn_kwargs")
    if keras.backend.backend() == "jax" and not hasattr(model, "state_sync"):
        patching.require(model, "jax_state_sync")
    names = property(functools.partial(_metrics_names, model.metrics_names))
    return [
        patching.around(model, "fit", _fit),
        patching.around(model, "evaluate", _evaluate),
        patching.around(model, "train_on_batch", functools.partial(_on_batch, True)),
        patching.around(model, "test_on_batch", functools.partial(_on_batch, False)),
        patching.around(model, "compute_metrics", _compute_metrics),
        patching.Patch(model, "metrics_names", names),
        patching.around(EpochIterator, "__init__", _new_iterator),
        patching.around(keras.losses.Loss, "__call__", _call_loss),
    ]
