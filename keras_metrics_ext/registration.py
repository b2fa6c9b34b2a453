"""Extends Keras where it has no public hook, for our objects alone.

This is the only file that imports `keras.src`. If a future Keras moves what is extended here,
import still works, classes still work, and one warning says what does not.
"""

import functools
import inspect
import math
import operator
import warnings
from collections.abc import Callable
from typing import Any

import keras

from keras_metrics_ext.core import compiled, directions, registry
from keras_metrics_ext.core.backend import backend
from keras_metrics_ext.core.metric import Metric
from keras_metrics_ext.core.types import Direction


def _around(owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
    """Replace a function of Keras with `wrapper(original, ...)`."""
    original = getattr(owner, name)

    @functools.wraps(original)
    def wrapped(*args: Any, **kwargs: Any) -> Any:
        return wrapper(original, *args, **kwargs)

    setattr(owner, name, wrapped)


def _resolve(get: Callable[[Any], Any], identifier: Any) -> Any:
    found = get(identifier)
    if isinstance(found, functools.partial) and registry.is_function(found.func):
        function: Any = found.func
        raise ValueError(
            f"Keras would average a partial of `{function.__name__}` over batches. Compile with "
            f"`{function.metric_class.__name__}(...)` and the same arguments. Received: {found!r}"
        )
    return registry.instantiate(found) if registry.is_function(found) else found


def _deserialize(deserialize: Callable[..., Any], config: Any, *args: Any, **kwargs: Any) -> Any:
    try:
        return deserialize(config, *args, **kwargs)
    except TypeError:
        # For a string in an .h5 file, older releases find only what our module exports.
        if isinstance(config, str) and config in registry.strings:
            return registry.strings[config]
        raise


def _needs_arguments(cls: type) -> bool:
    """Keras lists "recall_at_precision" too, but can only raise for it."""
    try:
        inspect.signature(cls).bind()
    except TypeError:
        return True
    return False


def _extend_look_up() -> None:
    from keras.src import metrics

    known = metrics.ALL_OBJECTS_DICT
    _around(metrics, "get", _resolve)
    _around(metrics, "deserialize", _deserialize)
    for key, function in registry.strings.items():
        if key not in known or _needs_arguments(known[key]):
            known[key] = function


def _refuse_clashes(entries: list[compiled.Compiled]) -> None:
    """Keras lets one object mix two outputs, and equal keys of dicts overwrite each other."""
    ours = [entry for entry in entries if isinstance(entry.metric, Metric)]
    for entry in ours:
        for other in (other for other in entries if other is not entry):
            if other.metric is entry.metric:
                raise ValueError(
                    f"One `{entry.metric.name}` object is compiled twice, which would mix its "
                    "counts. Make a new one for each output and each list."
                )
            shared = entry.key_directions().keys() & other.key_directions().keys()
            if shared and not (other.group is entry.group and _same_formulas(entry, other, shared)):
                raise ValueError(
                    "Keras logs dict results without the output's name, so two metrics would "
                    f"overwrite each other. Give each its own `name=`. Received: {sorted(shared)}"
                )


def _same_formulas(first: compiled.Compiled, second: compiled.Compiled, keys: set[str]) -> bool:
    def behind(entry: compiled.Compiled) -> set[tuple[type, str]]:
        leaves = entry.metric.leaves() if isinstance(entry.metric, Metric) else []
        return {(type(leaf), repr(leaf.arguments())) for leaf in leaves if leaf.name in keys}

    return len(behind(first) & behind(second)) == len(keys)


def _build_compiled(build: Callable[..., None], container: Any, *args: Any, **kwargs: Any) -> None:
    build(container, *args, **kwargs)
    for entry in list(compiled.in_container(container)):
        if isinstance(entry.metric, Metric) and entry.metric.has_parts:
            # Its name is no key, so it goes last and does not make Keras number another's.
            entry.group.metrics.remove(entry.metric)
            entry.group.metrics.append(entry.metric)
    entries = list(compiled.in_container(container))
    try:
        _refuse_clashes(entries)
    except ValueError:
        container.built = False
        raise
    for entry in entries:
        # TensorFlow's first epoch would start from whatever the object has already seen.
        if isinstance(entry.metric, Metric) and keras.backend.backend() == "tensorflow":
            with backend.outside_graph():
                entry.metric.reset_state()


def _extend_compile() -> None:
    from keras.src.trainers.compile_utils import CompileMetrics

    _around(CompileMetrics, "build", _build_compiled)


def _mode_for(callback: Any) -> Direction:
    for entry in compiled.ours_in(callback.model):
        try:
            return directions.look_up(callback.monitor, entry.key_directions())
        except KeyError:
            continue
    return None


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


def _extend_callbacks() -> None:
    for name in ("EarlyStopping", "ModelCheckpoint", "ReduceLROnPlateau"):
        callback = getattr(keras.callbacks, name)
        if hasattr(callback, "_set_monitor_op"):
            # Keras finds a direction only for a key that is a compiled metric's bare name.
            _around(callback, "_set_monitor_op", _aim)
        elif "MonitorCallback" not in [base.__name__ for base in callback.__mro__]:
            # Older releases go by the key's spelling, and would keep the lowest F1.
            _around(callback, "__init__", _note_mode)
            _around(callback, "on_epoch_end", _aim_late)


def install() -> None:
    lost = []
    for extend, without in (
        (_extend_look_up, "strings and functions do not work in `compile`"),
        (_extend_compile, "metrics that share a key or an object are not refused"),
        (_extend_callbacks, "callbacks need `mode=`"),
    ):
        try:
            extend()
        except (ImportError, AttributeError):
            lost.append(without)
    if lost:
        warnings.warn(
            f"keras_metrics_ext does not know Keras {keras.__version__}: {'; '.join(lost)}. "
            "Classes such as `F1Score()` work as ever.",
            stacklevel=2,
        )
