"""Many metrics for the price of one."""

import dataclasses
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, Self

from keras_metrics_ext.core.arguments import Rule, argument, checked, list_of
from keras_metrics_ext.core.composite import MEMBER, Composite, Transparent, own_copy
from keras_metrics_ext.core.copies import copy_of
from keras_metrics_ext.core.declared import refuse_unknown
from keras_metrics_ext.core.family import pinned
from keras_metrics_ext.core.keys import Result, distinct
from keras_metrics_ext.core.metric import DataMetric, Metric
from keras_metrics_ext.core.registry import saveable
from keras_metrics_ext.core.resamples import Estimates, Resamples
from keras_metrics_ext.core.types import MetricLike
from keras_metrics_ext.state.statistic import Statistic
from keras_metrics_ext.state.view import StateView

_MEMBERS = list_of(MEMBER, f"a list, each {MEMBER.allowed} (Keras's own go beside it)")


def _argument_names(given: Any) -> Iterator[str]:
    if isinstance(given, Composite) and not isinstance(given, DataMetric):
        for member in getattr(given, "members", None) or [getattr(given, "metric", None)]:
            yield from _argument_names(member)
    elif isinstance(given, Metric):
        yield from (field.name for field in dataclasses.fields(given))


def configured(member: Any, shared: Mapping[str, Any]) -> Metric:
    """Return a copy of the member, with those of the `shared` arguments that it takes."""
    try:
        return own_copy(member, **shared)
    except ValueError as error:
        if error.args:  # The member's own refusal of an argument.
            raise
        return checked("members", _MEMBERS, [member])


@saveable
class Collection(Transparent, Composite):
    """Computes each distinct statistic of its members once, and logs each under its own key.

    It works on copies of the members: `collection["f1"]` is the one that reads the state. Any
    other keyword, such as `from_logits=True`, goes to each member that takes it and has left it
    at its default.

    >>> scores = Collection(["precision", "recall"], from_logits=True, ignore_class=-1)
    >>> {key: float(x) for key, x in scores([1, 1, 0, -1], [2.0, -1.0, -3.0, 5.0]).items()}
    {'precision': 1.0, 'recall': 0.5}
    """

    key = "collection"
    direction = None
    _is_dict = True

    members: tuple[Metric, ...] = argument(_MEMBERS, "Metrics, as objects, functions or strings.")

    def __init__(
        self,
        members: Iterable[MetricLike],
        *,
        name: str | None = None,
        dtype: str | None = None,
        **shared: Any,
    ) -> None:
        if shared:
            members = checked("members", list_of(Rule("", lambda x: x), _MEMBERS.allowed), members)
            members = [configured(member, shared) for member in members]
            refuse_unknown("Collection", shared, {n for m in members for n in _argument_names(m)})
        self.__dict__.update(members=members, name=name, dtype=dtype)
        self.__post_init__()

    def _rewrapped(self, wrap: Callable[[Any], Metric]) -> Self:
        return copy_of(self, members=list(map(wrap, self.members)))

    def declare(self) -> tuple[Statistic, ...]:
        return tuple(statistic for member in self.members for statistic in member._statistics)

    def _members(self) -> tuple[Metric, ...]:
        return self.members

    def _is_cheap_to_leave_out(self) -> bool:
        return all(member._is_cheap_to_leave_out() for member in self.members)

    def _results(self, state_view: StateView) -> list[Result]:
        return distinct(
            self.name, [r for member in self.members for r in member._results(state_view)]
        )

    def _estimates(self, resamples: Resamples) -> Estimates:
        found = (member._estimates(resamples) for member in self.members)
        return {key: estimates for each in found for key, estimates in each.items()}

    def __getitem__(self, name: str) -> Metric:
        return pinned({member.name: member for member in self.members}[name])

    # Otherwise Python would iterate by asking for members 0, 1, 2 and so on.
    __iter__ = None


def members_of(metric: Metric) -> list[Metric]:
    """List the members of a `Collection` at any depth. Any other metric is its own only member."""
    if not isinstance(metric, Collection):
        return [metric]
    return [leaf for member in metric.members for leaf in members_of(member)]
