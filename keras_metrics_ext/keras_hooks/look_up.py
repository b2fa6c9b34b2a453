"""Lets `compile` take our strings and functions."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

from keras_metrics_ext.core import registry
from keras_metrics_ext.keras_hooks import patching

# The strings that mean our metrics in `compile`.
our_strings: dict[str, registry.MetricFunction] = {}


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


def plan() -> list[patching.Patch]:
    from keras.src import metrics

    known = metrics.ALL_OBJECTS_DICT
    free = [key for key in registry.strings if key not in known or _needs_arguments(known[key])]
    return [
        patching.around(metrics, "get", _resolve),
        patching.around(metrics, "deserialize", _deserialize),
        *(patching.Patch(known, key, registry.strings[key]) for key in free),
        *(patching.Patch(our_strings, key, registry.strings[key]) for key in free),
    ]
