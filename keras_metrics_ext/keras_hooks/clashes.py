"""Refuses compiled metrics that would overwrite each other's keys or mix their counts."""

import itertools
from collections.abc import Iterator
from typing import Any

from keras_metrics_ext.core.family import leaves_of, state_of
from keras_metrics_ext.core.fingerprints import fingerprint
from keras_metrics_ext.core.keys import UNNAMED
from keras_metrics_ext.core.metric import Metric
from keras_metrics_ext.inputs.user_warnings import warn
from keras_metrics_ext.keras_hooks.compiled import Compiled
from keras_metrics_ext.wrappers.foreign import Foreign
from keras_metrics_ext.wrappers.prepared import Transformed


def _stateful_objects(metric: Any) -> set[int]:
    leaves = leaves_of(metric) if isinstance(metric, Metric) else []
    return {id(metric), *(id(leaf.held) for leaf in leaves if isinstance(leaf, Foreign))}


def _same_formulas(first: Compiled, second: Compiled, keys: set[str]) -> bool:
    def behind(metric: Any) -> Iterator[tuple[type, str]]:
        if isinstance(metric, Metric) and metric._members() and not isinstance(metric, Transformed):
            for member in metric._members():
                yield from behind(member)
        elif isinstance(metric, Metric) and metric.name in keys:
            yield type(metric), fingerprint(metric.arguments())

    return len({*behind(first.metric)} & {*behind(second.metric)}) == len(keys)


def _refuse_overwriting_a_loss(entries: list[Compiled], keys: set[str]) -> None:
    outputs = (entry.output for entry in entries)
    losses = {"loss", "val_loss", *(f"{output}_loss" for output in outputs if output)}
    if taken := keys & losses:
        raise ValueError(
            f"A metric would overwrite the loss. Give it another `name=`. Received: {sorted(taken)}"
        )


def _refuse_clash(ours: Compiled, other: Compiled, shared: set[str]) -> None:
    """Refuse one object on two outputs, and equal keys of dict results. Keras would mix both up."""
    if _stateful_objects(other.metric) & _stateful_objects(ours.metric):
        raise ValueError(
            f"One `{ours.metric.name}` object is compiled twice, which would mix its "
            "counts. Make a new one for each output and each list."
        )
    if shared and not (other.group is ours.group and _same_formulas(ours, other, shared)):
        raise ValueError(
            "Two metrics would overwrite each other's keys. Give each its own `name=`. "
            f"Received: {sorted(key.replace(UNNAMED, '*') for key in shared)}"
        )


def name_the_outputs(entries: list[Compiled]) -> None:
    """Put the output's name before each key of a dict result. Keras does so for scalars only."""
    for entry in entries:
        if entry.logs_dict and entry.output:
            state_of(entry.metric).key_prefix = f"{entry.output}_"


def refuse(entries: list[Compiled]) -> None:
    with_keys = [(entry, set(entry.keys())) for entry in entries]
    ours = [(entry, keys) for entry, keys in with_keys if isinstance(entry.metric, Metric)]
    _refuse_overwriting_a_loss(entries, {key for _, keys in ours for key in keys})
    for (entry, keys), (other, other_keys) in itertools.product(ours, with_keys):
        if other is not entry:
            _refuse_clash(entry, other, keys & other_keys)
    for entry, _ in ours:
        if not entry.key.endswith(entry.metric.name) and not entry.logs_dict:
            warn(
                f"Two metrics are called `{entry.metric.name}`, so Keras logs the later one as "
                f"`{entry.key}`. Give each its own `name=`."
            )
