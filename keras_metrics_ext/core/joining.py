"""Joins the states of several processes, each of which has seen a share of the data."""

import functools
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from keras_metrics_ext.backend import on_host
from keras_metrics_ext.core.protocol import AbstractMetric
from keras_metrics_ext.state.accumulators import merged
from keras_metrics_ext.state.readings import Readings
from keras_metrics_ext.state.statistic import Statistic
from keras_metrics_ext.state.view import Snapshot


class Share(NamedTuple):
    """What a process sends: a snapshot of each distinct statistic, under each reading."""

    usual: list[Snapshot | None]
    fallback: list[Snapshot | None]


def _states_of(metrics: Iterable[AbstractMetric]) -> dict[Readings, list[Statistic]]:
    """List each state once, in an order that is the same in every process."""
    found: dict[Readings, list[Statistic]] = {}
    for metric in metrics:
        for part in metric._state.parts:
            found.setdefault(part, []).extend(metric._statistics)
    return {part: list(dict.fromkeys(statistics)) for part, statistics in found.items()}


@on_host()
def shares_of(metrics: Iterable[AbstractMetric]) -> list[Share]:
    """Export what this process has seen."""
    shares = []
    for part, statistics in _states_of(metrics).items():
        part.usual.joined = part.fallback.joined = None
        fallback = [part.fallback.export(s) if s in part.left_open else None for s in statistics]
        shares.append(Share(list(map(part.usual.export, statistics)), fallback))
    return shares


@on_host()
def join(metrics: Iterable[AbstractMetric], by_process: Sequence[Sequence[Share]]) -> None:
    """Make the metrics' final values those of all shares, until their next batch or reset."""
    for (part, statistics), *shares in zip(_states_of(metrics).items(), *by_process, strict=True):
        for place, state in enumerate(part.states):
            columns = zip(statistics, *(share[place] for share in shares), strict=True)
            found = {statistic: list(filter(None, own)) for statistic, *own in columns}
            state.joined = {
                each: functools.reduce(functools.partial(merged, each, is_interleaved=True), own)
                for each, own in found.items()
                if own
            }
        part.left_open = set(part.fallback.joined or ())
