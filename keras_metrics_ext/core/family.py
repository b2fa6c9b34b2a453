"""A metric among those that it holds and the one that holds it. The outermost owns all state."""

from collections.abc import Sequence
from typing import Any, TypeVar, cast

from keras_metrics_ext.core.protocol import AbstractMetric
from keras_metrics_ext.state.metric_state import MetricState

# Every member of a family is a `Metric`, which this module cannot name.
M = TypeVar("M", bound=AbstractMetric)


def root_of(metric: M) -> M:
    return root_of(cast(M, metric._holder)) if metric._holder else metric


def descendants_of(metric: M) -> list[M]:
    """Return the metric and all that it holds, at any depth."""
    return [
        metric,
        *(each for member in metric._members() for each in descendants_of(cast(M, member))),
    ]


def leaves_of(metric: M) -> list[M]:
    return [each for each in descendants_of(metric) if not each._members()]


def state_to_change(metric: AbstractMetric) -> MetricState:
    """Return the state to update.

    A member may change a shared state only if no other member uses it.
    """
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


def state_of(metric: AbstractMetric) -> MetricState:
    return root_of(metric)._state


def restart(collection: Any, members: Sequence[AbstractMetric]) -> None:
    """Give a `Collection` these very members, and a new state that makes no variables."""
    state = MetricState(collection.name, has_variables=False)
    vars(collection).update(members=tuple(members), _state=state)
    collection._take_up_arguments()


def pinned(member: M) -> M:
    """Make a member that is handed to the user keep its holders, and so its state, alive."""
    if holder := member._holder:
        vars(member)["_held_by"] = lambda: holder
        pinned(holder)
    return member
