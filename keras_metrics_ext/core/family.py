"""A metric among those that it holds and the one that holds it. The outermost owns all state."""

import collections
from collections.abc import Sequence
from typing import TypeVar, cast

from keras_metrics_ext.core.protocol import AbstractMetric
from keras_metrics_ext.state.sharing import Shared
from keras_metrics_ext.state.state import State

# Every member of a family is a `Metric`, which this module cannot name.
M = TypeVar("M", bound=AbstractMetric)


def root_of(metric: M) -> M:
    return root_of(cast(M, metric._holder)) if metric._holder else metric


def descendants_of(metric: M) -> list[M]:
    """The metric and all that it holds, at any depth."""
    return [
        metric,
        *(each for member in metric._members() for each in descendants_of(cast(M, member))),
    ]


def leaves_of(metric: M) -> list[M]:
    return [each for each in descendants_of(metric) if not each._members()]


def state_to_change(metric: AbstractMetric) -> State:
    """A member may change its holder's state only if that changes nothing else."""
    holder = metric._holder
    if holder is None:
        return metric._state
    siblings = (member for member in holder._members() if member is not metric)
    shared = {statistic for sibling in siblings for statistic in sibling._statistics}
    if not set(metric._statistics) <= set(holder._statistics) - shared:
        raise ValueError(
            f"`{metric.name}` shares its state inside `{holder.name}`, so it can only be "
            f"read. Update or reset the {type(holder).__name__}, or use `copy.deepcopy`."
        )
    return state_to_change(holder)


def state_of(metric: AbstractMetric) -> State:
    return root_of(metric)._state


def share_statistics(metrics: Sequence[AbstractMetric], owner: object) -> list[Shared]:
    """Let metrics that `owner` always feeds together keep each statistic once."""
    keepers = collections.defaultdict(list)
    for metric in metrics:
        for statistic in dict.fromkeys(metric._statistics):
            if statistic not in (*metric._state.accumulators, *metric._state.shared):
                keepers[statistic].append(metric._state)
    shares = {s: Shared(owner, states) for s, states in keepers.items() if len(states) > 1}
    for statistic, shared in shares.items():
        for state in shared.members:
            state.shared[statistic] = shared
    return list(shares.values())
