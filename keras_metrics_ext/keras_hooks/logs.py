"""Puts the epoch's final values into History, and keys into the order of `compile`."""

import math
from collections.abc import Callable, Iterable
from typing import Any

import keras

from keras_metrics_ext.core.step import Step, within
from keras_metrics_ext.keras_hooks import compiled, patching
from keras_metrics_ext.keras_hooks.steps import Journal, flat_items, journals


def _final_logs(choose: Callable[..., Any], model: Any, logs: Any) -> Any:
    """Keras keeps the last step's logs unless they have exactly its own keys."""
    if not isinstance(logs, dict) or not compiled.has_ours(model):
        return choose(model, logs)
    journal = journals.get(model) or Journal()
    with within(Step(model, journal.was_training, is_over=True)) as step:
        final = model.get_metrics_result()
    if logs.keys() == final.keys():
        return final
    by_origin = {(id(metric), key): value for value, metric, key in step.issued.values()}
    final, entries, updated = dict(flat_items(final)), compiled.ours_in(model), {}
    ours = {key for entry in entries for key in (entry.key, *entry.metric._logged)} & final.keys()
    for key, value in flat_items(logs):
        metric, own_key = journal.origins.get((bool(journal.was_training), key), (None, ""))
        if key in ours or (id(metric), own_key) in by_origin:
            updated[key] = by_origin.get((id(metric), own_key), final.get(key))
        else:
            updated[key] = value
            _warn_if_derived(key, value, entries)
    return updated


def _warn_if_derived(key: str, value: Any, entries: list[compiled.Compiled]) -> None:
    late = [e.metric for e in entries if any(s.keeps_rows for s in e.metric._statistics)]
    if late and key != "loss" and getattr(value, "shape", ()) == () and value != value:
        message = (
            f"NaN in `{key}`. If your step computes it from `{late[0].name}`, which has its value "
            "only when the epoch ends, return that metric's `result()` as it is."
        )
        late[0]._warn_once(("derived", key), message, UserWarning)


def in_compile_order(model: Any, keys: Iterable[str]) -> list[str]:
    """Training keys before those of validation, and last of each what no metric logs."""
    entries = compiled.all_in(model)
    # With several outputs, Keras lists their losses before the compiled metrics.
    entries.sort(key=lambda entry: bool(entry.group and entry.group.output_name))
    order = [k for e in entries for k in (e.key, *(e.metric._logged if e.logs_dict else ()))]
    places = {key: place for place, key in reversed(list(enumerate(order)))}

    def place_of(key: str) -> tuple[bool, float, str]:
        own = key if key in places else key.removeprefix("val_")
        return own != key, places.get(own, math.inf), key

    return sorted(keys, key=place_of)


def _listed(flatten: Callable[..., Any], model: Any, logs: dict[str, Any]) -> Any:
    if not compiled.has_ours(model):
        return flatten(model, logs)
    logs = dict(flat_items(logs))
    values = [logs[key] for key in in_compile_order(model, logs)]
    return values[0] if len(values) == 1 else values


def _note_model(set_model: Callable[..., None], logger: Any, model: Any) -> None:
    set_model(logger, model)
    # On JAX, reading `logger.model` in the bar's own thread would race with the step.
    vars(logger).update(
        _model_with_ours=model if compiled.has_ours(model) else None, _order=((), ())
    )


def _shown(show: Callable[..., None], logger: Any, *args: Any, **kwargs: Any) -> None:
    """Keras hands callbacks their logs in alphabetical order."""
    logs = args[-1] if args and isinstance(args[-1], dict) else kwargs.get("logs")
    if logs and logger.verbose and (model := vars(logger).get("_model_with_ours")) is not None:
        if logger._order[0] != (keys := tuple(logs)):
            logger._order = keys, in_compile_order(model, keys)
        logs = {key: logs[key] for key in logger._order[1]}
        args, kwargs = (
            (args, kwargs | {"logs": logs}) if "logs" in kwargs else ((*args[:-1], logs), kwargs)
        )
    show(logger, *args, **kwargs)


def install() -> None:
    patching.around(keras.Model, "_get_metrics_result_or_logs", _final_logs)
    patching.around(keras.Model, "_flatten_metrics_in_order", _listed)
    patching.around(keras.callbacks.ProgbarLogger, "set_model", _note_model)
    for event in ("train_batch", "test_batch", "epoch", "test"):
        patching.around(keras.callbacks.ProgbarLogger, f"on_{event}_end", _shown)
