"""Tells Keras's callbacks the direction of our keys, and that NaN is never the best."""

import inspect
import math
import operator
import weakref
from collections.abc import Callable
from typing import Any

import keras

from keras_metrics_ext.backend.types import Direction
from keras_metrics_ext.core.keys import Key
from keras_metrics_ext.keras_hooks import compiled, patching

# For each model, the metrics that callbacks log beside the compiled ones.
logged_by_callbacks: weakref.WeakKeyDictionary[Any, list[Any]] = weakref.WeakKeyDictionary()
# What such a callback logs in an epoch that it skips; told from other NaNs by identity.
NOT_EVALUATED = float("nan")


def _monitored(callback: Any) -> Key | None:
    """The key that the callback monitors, if it is one of ours."""
    model = callback.model
    if model is None:
        return None
    entries = [*compiled.ours_in(model), *map(compiled.alone, logged_by_callbacks.get(model, ()))]
    return compiled.key_among(callback.monitor, entries)


def _mode_for(callback: Any) -> Direction:
    key = _monitored(callback)
    return key and key.direction


def _unless_nan(is_improvement: Callable[..., Any], callback: Any, value: Any, best: Any) -> Any:
    return not (value != value and _monitored(callback)) and is_improvement(callback, value, best)


def _unless_skipped(
    on_epoch_end: Callable[..., None], callback: Any, epoch: int, logs: Any = None
) -> None:
    is_skipped = (logs or {}).get(callback.monitor) is NOT_EVALUATED
    if not is_skipped or isinstance(callback, keras.callbacks.ModelCheckpoint):
        on_epoch_end(callback, epoch, logs)


def _loggers_first(init: Callable[..., None], callbacks: Any, *args: Any, **kwargs: Any) -> None:
    init(callbacks, *args, **kwargs)
    callbacks.callbacks.sort(key=lambda callback: not getattr(callback, "_adds_logs", False))


def _aim(set_monitor_op: Callable[[Any], None], callback: Any) -> None:
    mode = callback.mode
    if mode == "auto":
        callback.mode = _mode_for(callback) or mode
    try:
        set_monitor_op(callback)
    finally:
        callback.mode = mode


def _note_mode(init: Callable[..., None], callback: Any, *args: Any, **kwargs: Any) -> None:
    init(callback, *args, **kwargs)
    given = inspect.signature(init).bind(callback, *args, **kwargs).arguments
    callback._guesses_mode = given.get("mode", "auto") == "auto"


def _aim_late(on_epoch_end: Callable[..., None], callback: Any, *args: Any, **kwargs: Any) -> None:
    if vars(callback).pop("_guesses_mode", False) and (mode := _mode_for(callback)):
        if isinstance(callback, keras.callbacks.ReduceLROnPlateau):
            callback.mode = mode
            callback._reset()
        else:
            callback.monitor_op = operator.gt if mode == "max" else operator.lt
            if math.isinf(callback.best):
                callback.best = -math.inf if mode == "max" else math.inf
    on_epoch_end(callback, *args, **kwargs)


def install() -> None:
    for name in ("EarlyStopping", "ModelCheckpoint", "ReduceLROnPlateau"):
        callback = getattr(keras.callbacks, name)
        if name == "EarlyStopping" or "MonitorCallback" in [b.__name__ for b in callback.__mro__]:
            # Keras finds a direction only for a key that is a compiled metric's bare name.
            patching.around(callback, "_set_monitor_op", _aim)
            patching.around(callback, "_is_improvement", _unless_nan)
        else:
            # Older releases go by the key's spelling, and would keep the lowest F1.
            patching.around(callback, "__init__", _note_mode)
            patching.around(callback, "on_epoch_end", _aim_late)
        patching.around(callback, "on_epoch_end", _unless_skipped)
    patching.around(keras.callbacks.CallbackList, "__init__", _loggers_first)
