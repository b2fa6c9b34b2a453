"""Lists the values of `evaluate` in the order of `compile`. Keras sorts the keys of dicts."""

import functools
import math
from collections.abc import Callable, Iterable
from typing import Any

import keras

from keras_metrics_ext.core.keys import UNNAMED
from keras_metrics_ext.keras_hooks import compiled, patching
from keras_metrics_ext.keras_hooks.logs import flat_items


def _in_compile_order(model: Any, keys: Iterable[str]) -> list[str]:
    """What no metric logs comes last."""
    entries = compiled.all_in(model)
    # With several outputs, Keras lists their losses before the compiled metrics.
    entries.sort(key=lambda entry: bool(entry.group and entry.group.output_name))
    places: dict[str, int] = {}
    for entry in entries:
        for key in (entry.key, *(entry.metric._logged if entry.logs_dict else ())):
            places.setdefault(key, len(places))
    return sorted(keys, key=lambda key: (places.get(key, math.inf), key))


def _listed(flatten: Callable[..., Any], model: Any, logs: dict[str, Any]) -> Any:
    if not compiled.has_ours(model):
        return flatten(model, logs)
    logs = dict(flat_items(logs))
    keys = _in_compile_order(model, logs)
    if (container := getattr(model, "_compile_metrics", None)) is not None:
        vars(container)["_listed_keys"] = tuple(keys)
    values = [logs[key] for key in keys]
    return values[0] if len(values) == 1 else values


def attach_to(model: Any) -> None:
    patching.around_method(model, "_flatten_metrics_in_order", _listed)


def _metrics_names(original: property, model: Any) -> list[str]:
    """Keras names its holder for the compiled metrics, and not those."""
    container = getattr(model, "_compile_metrics", None)
    if not (compiled.has_ours(model) and getattr(container, "built", True)):
        return original.__get__(model)
    if listed := getattr(container, "_listed_keys", None):
        return list(listed)
    keys = (key for entry in compiled.all_in(model) for key in entry.keys())  # noqa: SIM118
    logged = (
        key for entry in compiled.all_in(model) if entry.logs_dict for key in entry.metric._logged
    )
    return _in_compile_order(model, {key for key in (*keys, *logged) if UNNAMED not in key})


def plan() -> list[patching.Patch]:
    """steps.py attaches the rest to each model that holds our metrics."""
    patching.require(keras.Model, "_flatten_metrics_in_order")
    names = property(functools.partial(_metrics_names, keras.Model.metrics_names))
    return [patching.Patch(keras.Model, "metrics_names", names)]
