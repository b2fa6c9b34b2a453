"""A model's logs: many keys packed into one vector in a step, and the epoch's final values."""

import functools
import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from keras_metrics_ext.backend import device
from keras_metrics_ext.core.family import leaves_of, state_of
from keras_metrics_ext.core.keys import UNNAMED
from keras_metrics_ext.core.notices import warn_once
from keras_metrics_ext.inputs.faults import InvalidInput
from keras_metrics_ext.keras_hooks import compiled
from keras_metrics_ext.keras_hooks.epoch_data import EpochData
from keras_metrics_ext.keras_hooks.model_step import ModelStep
from keras_metrics_ext.keras_hooks.phase import Phase

LOST_MASK = InvalidInput(
    "outputs whose mask stayed inside a `jit` or a loop of the training step's own",
    "Pass the labels' padding as `ignore_class=`.",
    is_counted=False,
)


def flat_items(logs: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    for key, value in logs.items():
        yield from flat_items(value) if isinstance(value, dict) else [(key, value)]


class _Entry:
    """One value of a vector in the logs, which is fetched once and only if it is read."""

    def __init__(self, fetch: Callable[[], np.ndarray], index: int) -> None:
        self._fetch = fetch
        self._index = index

    def __float__(self) -> float:
        return float(self._fetch()[self._index])

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        return np.array(float(self), dtype or "float32")


def unpack(logs: dict[str, Any], packed: dict[str, list[str]]) -> None:
    for key, value in list(logs.items()):
        if isinstance(value, dict):
            unpack(value, packed)
        elif key in packed:
            fetch = functools.cache(functools.partial(device.to_numpy, logs.pop(key)))
            logs.update({name: _Entry(fetch, index) for index, name in enumerate(packed[key])})


def prepare_final_read(model: Any, phase: Phase, data: EpochData | None, logs: Any) -> None:
    """Tell the metrics what the steps could not: how they were read, and what spoiled them."""
    if phase.if_loss_is_nan and math.isnan(logs.get("loss", 0.0)):
        for explain in phase.if_loss_is_nan:
            explain()
    for accumulator, layout in phase.layouts.items():
        accumulator.layout = layout
    for entry in compiled.ours_in(model):
        fault = data and data.fault_of(model, entry)
        needs_mask = (getattr(leaf, "ignore_class", 0) is None for leaf in leaves_of(entry.metric))
        if fault := fault or (phase.has_lost_mask and any(needs_mask) and LOST_MASK) or None:
            for state in state_of(entry.metric).parts[0].states:
                state.outside_faults.update(dict.fromkeys(entry.metric._statistics, fault))


def with_final_values(
    logs: dict[str, Any], final: dict[str, Any], step: ModelStep, entries: list[compiled.Compiled]
) -> dict[str, Any]:
    """Put the final values into the logs.

    Keras does that only if the logs have exactly their keys.
    """
    if logs.keys() == final.keys():
        return final
    by_origin = {(id(metric), key): value for value, metric, key in step.issued.values()}
    final = dict(flat_items(final))
    ours = {key for entry in entries for key in entry.logged_keys} & final.keys()
    updated = {}
    for key, value in flat_items(logs):
        metric, own_key = step.phase.origins.get(key, (None, ""))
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
        warn_once(late[0], ("derived", key), message, UserWarning)


def _in_compile_order(model: Any, keys: Iterable[str]) -> list[str]:
    """Sort keys as their metrics were given. A key that no metric logs comes last."""
    # With several outputs, Keras lists their losses before the compiled metrics.
    entries = sorted(compiled.all_in(model), key=lambda entry: bool(entry.output))
    places: dict[str, int] = {}
    for key in (key for entry in entries for key in entry.logged_keys):
        places.setdefault(key, len(places))
    return sorted(keys, key=lambda key: (places.get(key, math.inf), key))


def as_list(model: Any, logs: dict[str, Any]) -> Any:
    """Turn logs into what `evaluate` returns without `return_dict`."""
    logs = dict(flat_items(logs))
    keys = _in_compile_order(model, logs)
    if (container := getattr(model, "_compile_metrics", None)) is not None:
        vars(container)["listed_keys"] = tuple(keys)
    values = [logs[key] for key in keys]
    return values[0] if len(values) == 1 else values


def names(model: Any) -> list[str]:
    """Name each value in the list that `evaluate` returns."""
    if listed := getattr(getattr(model, "_compile_metrics", None), "listed_keys", None):
        return list(listed)
    entries = compiled.all_in(model)
    keys = {key for entry in entries for key in (*entry.keys(), *entry.logged_keys[1:])}
    return _in_compile_order(model, {key for key in keys if UNNAMED not in key})
