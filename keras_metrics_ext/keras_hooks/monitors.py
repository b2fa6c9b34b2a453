"""Tells Keras's callbacks which keys we log, their direction, and that NaN is never the best."""

import inspect
import math
import operator
from collections.abc import Callable, Mapping
from typing import Any

import keras
import numpy as np

from keras_metrics_ext.backend.types import Direction
from keras_metrics_ext.core.keys import UNNAMED, Key, find_key
from keras_metrics_ext.core.reading import keys_of
from keras_metrics_ext.keras_hooks import compiled, look_up, patching, trackers
from keras_metrics_ext.keras_hooks.adapter import known_adapter

# What an `Evaluator` logs in an epoch that it skips. It is told from other NaNs by identity.
NOT_EVALUATED = float("nan")


def _logged_by_callbacks(model: Any) -> dict[Any, str]:
    adapter = known_adapter(model)
    return adapter.run.logged_by_callbacks if adapter else {}


def _monitored(callback: Any) -> Key | None:
    """Return the key that the callback monitors, if it is one of ours."""
    model = callback.model
    if model is None:
        return None
    for metric, prefix in _logged_by_callbacks(model).items():
        name = callback.monitor.removeprefix(f"val_{prefix}")
        if name != callback.monitor and (key := find_key(name, keys_of(metric))):
            return key
    return compiled.key_among(callback.monitor, compiled.ours_in(model))


def _mode_for(callback: Any) -> Direction:
    key = _monitored(callback)
    return key and key.direction


def _unless_nan(is_improvement: Callable[..., Any], callback: Any, value: Any, best: Any) -> Any:
    is_nan = np.ndim(value) == 0 and value != value  # One of Keras's metrics may log a vector.
    return not (is_nan and _monitored(callback)) and is_improvement(callback, value, best)


def _keys_with_an_output(callback: Any, logs: Mapping[str, Any]) -> list[str]:
    """List the logged keys that the monitor would name if it had an output's name in front."""
    bare = callback.monitor.removeprefix("val_")
    phase = callback.monitor.removesuffix(bare)
    entries = [entry for entry in compiled.ours_in(callback.model) if entry.logs_dict]
    keys = [
        entry.key_prefix + bare for entry in entries if entry.key_prefix + bare in entry.logged_keys
    ]
    return [phase + key for key in dict.fromkeys(keys) if key in logs and key != bare]


def _refuse_unknown_monitor(callback: Any, logs: Mapping[str, Any]) -> None:
    """Refuse a monitor that is not logged. Keras would advise a `mode=`, and then never act."""
    is_watching = getattr(callback, "save_best_only", True)
    if callback.monitor in logs or not is_watching or _monitored(callback):
        return
    problem = f"{type(callback).__name__} monitors {callback.monitor!r}, which is not logged."
    if renamed := _keys_with_an_output(callback, logs):
        raise ValueError(
            f"{problem} On a multi-output model, every key starts with its output's name. Monitor "
            f"{' or '.join(map(repr, renamed))}."
        )
    if getattr(callback, "monitor_op", True) is None:
        try:
            callback._set_monitor_op()
        except ValueError:
            raise ValueError(
                f"{problem} The keys are {list(logs)}. If the model was loaded without its "
                "metrics, as a keras-hub task is, compile it again."
            ) from None


def _with_a_known_monitor(
    on_epoch_end: Callable[..., None], callback: Any, epoch: int, logs: Any = None
) -> None:
    _refuse_unknown_monitor(callback, logs or {})
    on_epoch_end(callback, epoch, logs)


def _names_one_of_ours(monitor: str) -> bool:
    name = monitor.partition("/")[0]
    return any(name == key or name.endswith(f"_{key}") for key in look_up.our_strings)


def _unless_skipped(
    on_epoch_end: Callable[..., None], callback: Any, epoch: int, logs: Any = None
) -> None:
    _refuse_unknown_monitor(callback, logs or {})
    is_skipped = (logs or {}).get(callback.monitor) is NOT_EVALUATED
    if not is_skipped or hasattr(callback, "save_best_only"):
        on_epoch_end(callback, epoch, logs)


def _keeping_the_trained_weights(
    on_train_end: Callable[..., None], stopping: Any, logs: Any = None
) -> None:
    """Keep the trained weights if no epoch had a value. Keras would restore the first epoch's."""
    if _monitored(stopping) and (stopping.best is None or not np.isfinite(stopping.best).all()):
        stopping.best_weights = None
    on_train_end(stopping, logs)
    if adapter := known_adapter(stopping.model):
        adapter.run.is_fitting = False  # For the callbacks after it, the weights may have changed.


def _with_all_columns(
    on_epoch_end: Callable[..., None], logger: Any, epoch: int, logs: Any = None
) -> None:
    """Give `CSVLogger` its `val_` columns, which it guesses wrongly if the first epoch has none."""
    if logger.keys is None and logs and "val_loss" not in logs and "step" not in logs:
        entries = compiled.ours_in(logger.model)
        known = {*logs, *(key for entry in entries for key in entry.keys() if UNNAMED not in key)}  # noqa: SIM118
        later = {f"val_{key}" for key in known if not key.startswith("val_")}
        logger.keys = [*sorted(logs), *sorted(later - logs.keys())]
    on_epoch_end(logger, epoch, logs)


def _aim(set_monitor_op: Callable[[Any], None], callback: Any) -> None:
    mode = callback.mode
    if mode == "auto":
        callback.mode = _mode_for(callback) or mode
    try:
        set_monitor_op(callback)
    finally:
        callback.mode = mode


def guesses_by_spelling(cls: type) -> bool:
    """Return whether this Keras callback guesses the direction from a key's spelling."""
    has_base = any(base.__name__ == "MonitorCallback" for base in cls.__mro__)
    return not has_base and not issubclass(cls, keras.callbacks.EarlyStopping)


def _note_mode(init: Callable[..., None], callback: Any, *args: Any, **kwargs: Any) -> None:
    init(callback, *args, **kwargs)
    given = inspect.signature(init).bind(callback, *args, **kwargs).arguments
    callback.mode = given.get("mode", "auto")


def _mode_of_checkpoint(callback: Any) -> str:
    """Recover the mode of a checkpoint that was made before `_note_mode` was installed."""
    spelling = "max" if "acc" in callback.monitor else "min"
    actual = "max" if callback.monitor_op(1, 0) else "min"
    return getattr(callback, "mode", "auto" if actual == spelling else actual)


def _aim_late(
    on_epoch_end: Callable[..., None], callback: Any, epoch: int, logs: Any = None
) -> None:
    if isinstance(callback, keras.callbacks.ReduceLROnPlateau):
        if callback.mode == "auto" and (mode := _mode_for(callback)):
            callback.mode = mode
            callback._reset()
    elif _mode_of_checkpoint(callback) == "auto" and (mode := _mode_for(callback)):
        callback.mode = mode
        callback.monitor_op = operator.gt if mode == "max" else operator.lt
        if math.isinf(callback.best):
            callback.best = -math.inf if mode == "max" else math.inf
    _unless_skipped(on_epoch_end, callback, epoch, logs)


def _monitor_classes() -> tuple[Any, ...]:
    callbacks = keras.callbacks
    return callbacks.EarlyStopping, callbacks.ModelCheckpoint, callbacks.ReduceLROnPlateau


def _attach(set_model: Callable[..., None], callback: Any, model: Any) -> None:
    set_model(callback, model)
    model = callback.model  # This is the model without torch's wrapper for several processes.
    if not isinstance(model, keras.Model):
        return
    if not (compiled.has_ours(model) or _logged_by_callbacks(model)):
        # This changes only the words of an error that Keras would raise anyway.
        is_waiting = isinstance(callback, _monitor_classes()) and callback.monitor_op is None
        if is_waiting and _names_one_of_ours(callback.monitor):
            patching.around_callback_method(callback, "on_epoch_end", _with_a_known_monitor)
        return
    trackers.attach_to(callback)
    if isinstance(callback, keras.callbacks.EarlyStopping):
        patching.around_callback_method(callback, "on_train_end", _keeping_the_trained_weights)
    if isinstance(callback, keras.callbacks.CSVLogger):
        patching.around_callback_method(callback, "on_epoch_end", _with_all_columns)
    elif isinstance(callback, _monitor_classes()) and guesses_by_spelling(type(callback)):
        patching.around_callback_method(callback, "on_epoch_end", _aim_late)
    elif all(hasattr(callback, name) for name in ("_set_monitor_op", "_is_improvement")):
        # Keras finds a direction only for a key that is a compiled metric's bare name.
        patching.around_callback_method(callback, "_set_monitor_op", _aim)
        patching.around_callback_method(callback, "_is_improvement", _unless_nan)
        patching.around_callback_method(callback, "on_epoch_end", _unless_skipped)


def plan() -> list[patching.Patch]:
    patches = [patching.around(keras.callbacks.Callback, "set_model", _attach)]
    for cls in _monitor_classes():
        if not guesses_by_spelling(cls):
            patching.require(cls, "_set_monitor_op", "_is_improvement")
        elif cls is keras.callbacks.ModelCheckpoint:
            patches.append(patching.around(cls, "__init__", _note_mode))
    return patches
