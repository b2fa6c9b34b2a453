"""Lets `compile` take our strings and functions."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import keras

from keras_metrics_ext.core import registry
from keras_metrics_ext.core.composite import own_copy
from keras_metrics_ext.core.declared import PACKAGE
from keras_metrics_ext.core.strings import meaning_of, nearest_names
from keras_metrics_ext.keras_hooks import keras_strings, patching

# The strings that mean our metrics in `compile`.
our_strings: dict[str, registry.MetricFunction] = {}


def is_our_string(given: Any) -> bool:
    """Return whether `compile` always reads this string as one of our metrics."""
    if not isinstance(given, str):
        return False
    may_be_keras_own = given in registry.strings or given in registry.keras_spellings
    return given in our_strings or (not may_be_keras_own and bool(meaning_of(given)))


def means_keras_own(given: Any) -> bool:
    """Return whether this is a string that `compile` leaves to Keras, unless we score it."""
    if not isinstance(given, str) or is_our_string(given):
        return False
    try:
        return given.lower() == "acc" or keras.metrics.get(given) is not None
    except (ValueError, TypeError):
        return False


def _resolve(get: Callable[[Any], Any], identifier: Any) -> Any:
    if is_our_string(identifier):
        return own_copy(identifier)
    try:
        found = get(identifier)
    except ValueError as error:
        if isinstance(identifier, str) and (lead := nearest_names(identifier)):
            raise ValueError(f"{error}. {lead}") from None
        raise
    if isinstance(found, functools.partial) and registry.is_function(found.func):
        function: Any = found.func
        raise ValueError(
            f"Keras would average a partial of `{function.__name__}` over batches. Compile with "
            f"`{function.metric_class.__name__}(...)` and the same arguments. Received: {found!r}"
        )
    return registry.instantiate(found) if registry.is_function(found) else found


def names_ours(given: Any) -> bool:
    """Return whether this is one of our strings, or a saved file's name for one of our metrics."""
    return is_our_string(given) or (isinstance(given, str) and given.startswith(f"{PACKAGE}>"))


def _read_h5(read: Callable[..., Any], config: dict[str, Any], *args: Any, **kwargs: Any) -> Any:
    """Read an .h5 file's config, and leave its strings as strings, so that they keep their
    meaning.
    """
    from keras.src.legacy.saving import saving_utils

    saved = keras.tree.flatten([config.get("metrics"), config.get("weighted_metrics")])
    if not any(map(names_ours, saved)):
        return read(config, *args, **kwargs)
    deserialize = saving_utils._deserialize_metric

    def unless_a_string(each: Any) -> Any:
        is_kept = is_our_string(each) or (isinstance(each, str) and keras_strings.is_shared(each))
        return each if is_kept else deserialize(each)

    with patching.shadowed(saving_utils, "_deserialize_metric", unless_a_string):
        return read(config, *args, **kwargs)


def _needs_arguments(cls: type) -> bool:
    """Return whether a Keras class needs arguments, so that its string can only raise."""
    try:
        inspect.signature(cls).bind()
    except TypeError:
        return True
    return False


def plan() -> list[patching.Patch]:
    from keras.src import metrics
    from keras.src.legacy.saving import saving_utils

    patching.require(saving_utils, "_deserialize_metric")
    known = metrics.ALL_OBJECTS_DICT
    free = [key for key in registry.strings if key not in known or _needs_arguments(known[key])]
    return [
        patching.around(metrics, "get", _resolve),
        patching.around(saving_utils, "compile_args_from_training_config", _read_h5),
        *(patching.Patch(known, key, registry.strings[key]) for key in free),
        *(patching.Patch(our_strings, key, registry.strings[key]) for key in free),
    ]
