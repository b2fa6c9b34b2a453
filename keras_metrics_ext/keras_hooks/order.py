"""Lists the values of `evaluate` in the order of `compile`. Keras sorts the keys of dicts."""

import math
from collections.abc import Callable, Iterable
from typing import Any

import keras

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
    values = [logs[key] for key in _in_compile_order(model, logs)]
    return values[0] if len(values) == 1 else values


def attach_to(model: Any) -> None:
    patching.around_method(model, "_flatten_metrics_in_order", _listed)


def plan() -> list[patching.Patch]:
    """steps.py attaches this to each model that holds our metrics."""
    patching.require(keras.Model, "_flatten_metrics_in_order")
    return []
