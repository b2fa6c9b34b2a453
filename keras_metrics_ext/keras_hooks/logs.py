"""A model's logs: many keys packed into one vector in a step, and the epoch's final values."""

import functools
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from keras_metrics_ext.backend import device
from keras_metrics_ext.core.notices import warn_once
from keras_metrics_ext.keras_hooks import compiled, masks, patching
from keras_metrics_ext.keras_hooks.journal import Journal, journals
from keras_metrics_ext.keras_hooks.staleness import note_weights
from keras_metrics_ext.keras_hooks.torch_processes import join_torch_processes
from keras_metrics_ext.state.step import Step, within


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


def _final_logs(choose: Callable[..., Any], model: Any, logs: Any) -> Any:
    """Keras keeps the last step's logs unless they have exactly its own keys."""
    if not isinstance(logs, dict) or not compiled.has_ours(model):
        return choose(model, logs)
    journal = journals.get(model) or Journal()
    if journal.if_loss_is_nan and math.isnan(logs.get("loss", 0.0)):
        for explain in journal.if_loss_is_nan:
            explain()
    entries = compiled.ours_in(model)
    for accumulator, layout in journal.layouts.items():
        accumulator.layout = layout
    if journal.narrowing:
        journal.narrowing.blame(model, entries)
    if journal.has_lost_mask and journal.was_training:
        masks.blame(entries)
    note_weights(model, [entry.metric for entry in entries], bool(journal.was_training))
    journal.is_in_epoch = False
    join_torch_processes([entry.metric for entry in entries])
    reads: Any = {} if journal.was_stock else None
    fed = {id(entry.metric) for entry in entries if entry.group and journal.was_stock}
    with within(Step(model, journal.was_training, is_over=True, fed=fed, reads=reads)) as step:
        final = model.get_metrics_result()
    if logs.keys() == final.keys():
        return final
    by_origin = {(id(metric), key): value for value, metric, key in step.issued.values()}
    final = dict(flat_items(final))
    updated = {}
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
        warn_once(late[0], ("derived", key), message, UserWarning)


def attach_to(model: Any) -> None:
    patching.around_method(model, "_get_metrics_result_or_logs", _final_logs)
