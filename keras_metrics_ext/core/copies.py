"""Copying a metric, and moving its state to another. No constructor of a subclass runs."""

import dataclasses
from collections.abc import Mapping
from typing import Any, TypeVar

import keras

from keras_metrics_ext.backend import on_host
from keras_metrics_ext.core.family import state_to_change
from keras_metrics_ext.core.protocol import AbstractMetric
from keras_metrics_ext.core.reading import read_state
from keras_metrics_ext.state.view import Snapshot

M = TypeVar("M", bound=AbstractMetric)
# What making a metric sets up, here and in Keras, and a copy must not share.
_NOT_COPIED = (
    "_state",
    "_statistics",
    "_held_by",
    "_warned",
    "_tracker",
    "_variables",
    "_metrics",
)


def attributes_of(metric: AbstractMetric) -> dict[str, Any]:
    return {name: value for name, value in vars(metric).items() if name not in _NOT_COPIED}


@on_host()
def exported_state(metric: AbstractMetric) -> list[Snapshot | None]:
    """Export a snapshot of each statistic to the host, or None for one that has seen no data."""
    return list(map(read_state(metric, is_final=True).snapshot, metric._statistics))


def absorb(metric: AbstractMetric, snapshots: list[Snapshot | None]) -> None:
    pairs = zip(metric._statistics, snapshots, strict=False)
    state_to_change(metric).own.absorb(
        {statistic: snapshot for statistic, snapshot in pairs if snapshot}
    )


def can_merge(metric: AbstractMetric, other: Any) -> bool:
    if type(other) is not type(metric):
        return False
    own, others = ([s.unseeded() for s in each._statistics] for each in (metric, other))
    return own == others


def restore(cls: type[M], attributes: dict[str, Any], snapshots: list[Snapshot | None]) -> M:
    metric = cls.__new__(cls)
    metric.__dict__.update(attributes)
    metric.__post_init__()
    for value in attributes.values():
        if isinstance(value, keras.Variable):  # A subclass's own.
            metric._tracker.track(value)
    if snapshots:
        absorb(metric, snapshots)
    return metric


def copy_of(metric: M, /, **changes: Any) -> M:
    """Return a copy with no state, and with some arguments changed."""
    return restore(type(metric), attributes_of(metric) | changes, [])


def taken_by(cls: Any, shared: Mapping[str, Any]) -> dict[str, Any]:
    names = {field.name for field in dataclasses.fields(cls)}
    return {name: value for name, value in shared.items() if name in names}


def with_defaults(metric: M, shared: Mapping[str, Any]) -> M:
    """Return a copy, with the `shared` arguments that it or its members take and have not set."""
    return metric._with_defaults(shared)
