"""Around a model's `fit`, `evaluate` and `*_on_batch` calls."""

import contextlib
import contextvars
import dataclasses
import inspect
from collections.abc import Callable, Iterator
from typing import Any

import keras
import numpy as np

from keras_metrics_ext.backend import device
from keras_metrics_ext.core.family import state_of
from keras_metrics_ext.core.metric import Metric
from keras_metrics_ext.keras_hooks import compiled, patching
from keras_metrics_ext.keras_hooks.callback_list import AddsLogs
from keras_metrics_ext.keras_hooks.journal import Journal, journals
from keras_metrics_ext.keras_hooks.logs import flat_items
from keras_metrics_ext.keras_hooks.narrowing import Narrowing
from keras_metrics_ext.keras_hooks.steps import renew_if_stale
from keras_metrics_ext.state.accumulators import InVariables

_running: contextvars.ContextVar[Any] = contextvars.ContextVar("model", default=None)


@contextlib.contextmanager
def _run_of(model: Any) -> Iterator[Journal]:
    journal = journals.setdefault(model, Journal())
    outer = journal.narrowing
    journal.narrowing = outer or Narrowing(model)
    token = _running.set(model)
    try:
        yield journal
    finally:
        _running.reset(token)
        journal.narrowing = outer


@contextlib.contextmanager
def _sparing_the_epoch(model: Any, journal: Journal) -> Iterator[None]:
    """Keras resets every metric, also for a callback that evaluates in the middle of an epoch."""
    if not (journal.is_fitting and journal.is_in_epoch):
        yield
        return
    getattr(model, "jax_state_sync", lambda: None)()
    states = [state_of(entry.metric) for entry in compiled.ours_in(model)]
    accumulators = dict.fromkeys(each for state in states for each in state.all_accumulators)
    restorers = [each.set_aside() for each in accumulators if isinstance(each, InVariables)]
    others = (
        entry.metric for entry in compiled.all_in(model) if not isinstance(entry.metric, Metric)
    )
    restorers.append(device.remember([v for metric in others for v in metric.variables]))
    before = dataclasses.replace(journal, batch_counts=dict(journal.batch_counts))
    try:
        yield
    finally:
        model.reset_metrics()
        for restore in restorers:
            restore()
        for name in ("was_training", "was_stock", "is_in_epoch", "layouts", "batch_counts"):
            setattr(journal, name, getattr(before, name))


def _given(method: Callable[..., Any], model: Any, args: Any, kwargs: Any) -> dict[str, Any]:
    return inspect.signature(method).bind(model, *args, **kwargs).arguments


def _fit(fit: Callable[..., Any], model: Any, *args: Any, **kwargs: Any) -> Any:
    callbacks = keras.tree.flatten([kwargs.get("callbacks"), args[5:6]])
    if not (compiled.has_ours(model) or any(isinstance(each, AddsLogs) for each in callbacks)):
        return fit(model, *args, **kwargs)
    given = _given(fit, model, args, kwargs)
    with _run_of(model) as journal:
        journal.is_fitting = True
        journal.batch_counts.clear()
        journal.fit_validates = (
            bool(given.get("validation_split")) or given.get("validation_data") is not None
        )
        try:
            return fit(model, *args, **kwargs)
        finally:
            journal.is_fitting = journal.is_in_epoch = False


def _evaluate(evaluate: Callable[..., Any], model: Any, *args: Any, **kwargs: Any) -> Any:
    if not compiled.has_ours(model):
        return evaluate(model, *args, **kwargs)
    with _run_of(model) as journal, _sparing_the_epoch(model, journal):
        renew_if_stale(model, "test")
        return evaluate(model, *args, **kwargs)


def _on_batch(step: Callable[..., Any], model: Any, *args: Any, **kwargs: Any) -> Any:
    """Keras returns the step's running values, and a caller takes them for the answer."""
    if not compiled.has_ours(model):
        return step(model, *args, **kwargs)
    given = _given(step, model, args, kwargs)
    as_dict = given.pop("return_dict", False)
    with _run_of(model) as journal, _sparing_the_epoch(model, journal):
        renew_if_stale(model, step.__name__.partition("_")[0])
        journal.fit_validates &= journal.is_fitting
        if not journal.is_fitting:
            journal.batch_counts.clear()
        journal.narrowing.see(given["x"], given.get("y"))
        logs = model._get_metrics_result_or_logs(step(**given, return_dict=True))
    logs = {key: float(x) if np.ndim(x) == 0 else x for key, x in flat_items(logs)}
    return logs if as_dict else model._flatten_metrics_in_order(logs)


def _new_iterator(init: Callable[..., None], iterator: Any, *args: Any, **kwargs: Any) -> None:
    init(iterator, *args, **kwargs)
    model = _running.get()
    if model is None or not compiled.has_ours(model):
        return
    journal = journals[model]
    # `fit` makes its training data's first.
    journal.batch_counts[journal.is_fitting and True not in journal.batch_counts] = (
        iterator.num_batches
    )
    narrowing = journal.narrowing
    if kwargs.get("y") is not None:
        narrowing.see(kwargs.get("x"), kwargs["y"])
    elif not device.has_float64 and keras.backend.backend() == "jax":
        adapter = iterator.data_adapter
        adapter.get_jax_iterator = narrowing.watching(adapter.get_jax_iterator)


def plan() -> list[patching.Patch]:
    from keras.src.trainers.epoch_iterator import EpochIterator

    return [
        patching.around(keras.Model, "fit", _fit),
        patching.around(keras.Model, "evaluate", _evaluate),
        patching.around(keras.Model, "train_on_batch", _on_batch),
        patching.around(keras.Model, "test_on_batch", _on_batch),
        patching.around(EpochIterator, "__init__", _new_iterator),
    ]
