"""One metric's state from several processes, each of which has seen a share of the data."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

from keras_metrics_ext.backend import on_host
from keras_metrics_ext.core.protocol import AbstractMetric
from keras_metrics_ext.state.accumulators import merged
from keras_metrics_ext.state.statistic import Statistic
from keras_metrics_ext.state.view import Snapshot


class Share(NamedTuple):
    """What a process sends: a snapshot for each distinct statistic, under either reading."""

    usual: list[Snapshot | None]
    fallback: list[Snapshot | None] | None
    falls_back: bool


def _distinct_statistics(metric: AbstractMetric) -> list[Statistic]:
    return list(dict.fromkeys(metric._statistics))


@on_host()
def share_of(metric: AbstractMetric) -> Share:
    state = metric._state

    def exported(falls_back: bool) -> list[Snapshot | None]:
        return [state.export(each, falls_back) for each in _distinct_statistics(metric)]

    return Share(exported(False), exported(True) if state.fallbacks else None, state.falls_back())


@on_host()
def join(metric: AbstractMetric, shares: Sequence[Share]) -> None:
    """Until its next batch or reset, the metric's final values are those of all the shares."""
    state = metric._state
    state.has_fallen_back = any(share.falls_back for share in shares)
    chosen = [state.has_fallen_back and share.fallback or share.usual for share in shares]
    joined = {}
    for statistic, *snapshots in zip(_distinct_statistics(metric), *chosen, strict=True):
        if parts := list(filter(None, snapshots)):
            joined[statistic] = functools.reduce(
                functools.partial(merged, statistic, is_interleaved=True), parts
            )
    state.joined = joined
