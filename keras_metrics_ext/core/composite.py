"""Metrics as arguments of other metrics."""

import abc
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, ClassVar, Self, cast

from keras_metrics_ext.core import registry
from keras_metrics_ext.core.arguments import Rule, UnknownName
from keras_metrics_ext.core.copies import copy_of, taken_by, with_defaults
from keras_metrics_ext.core.keys import Result
from keras_metrics_ext.core.member_configs import loaded_member, saved_member
from keras_metrics_ext.core.metric import DataMetric, Metric
from keras_metrics_ext.core.resamples import Estimates, Resamples
from keras_metrics_ext.core.strings import meaning_of, nearest_names
from keras_metrics_ext.core.types import Argument, MetricLike
from keras_metrics_ext.inputs.user_warnings import warn
from keras_metrics_ext.state.statistic import Statistic
from keras_metrics_ext.state.view import Snapshot, StateView


def overrides_keras_methods(metric: Metric) -> bool:
    """Return whether a subclass overrides a Keras method that a wrapper would never call."""
    methods = ("update_state", "result", "reset_state")
    return any(getattr(type(metric), name) is not getattr(Metric, name) for name in methods)


def own_copy(given: Any, **shared: Any) -> Metric:
    """Make a new metric from any spelling, with the `shared` arguments that it takes and has not
    set.
    """
    if isinstance(given, str):
        if (meaning := meaning_of(given)) is None:
            raise UnknownName(f"No metric is called {given!r}. {nearest_names(given)}".strip())
        function, options = meaning
        shared = taken_by(function.metric_class, shared) | options
        return registry.instantiate(function, **shared | {"name": given})
    if registry.is_function(given):
        return registry.instantiate(given, **taken_by(given.metric_class, shared))
    if isinstance(given, type) and issubclass(given, Metric):
        given = given(**taken_by(given, shared))
    if not isinstance(given, Metric) or overrides_keras_methods(given):
        raise ValueError
    return with_defaults(given, shared)


MEMBER = Rule(
    "a metric of keras_metrics_ext, as an object, a function or a string, whose class does not "
    "override `update_state`, `result` or `reset_state`",
    own_copy,
)


def warn_if_unlike_keras(given: Any) -> None:
    """Warn if a string has another meaning here than Keras gives it in `compile`."""
    function = registry.strings.get(given) if isinstance(given, str) else None
    if function and (meaning := getattr(function.metric_class, "unlike_keras", None)):
        warn(
            f'Here "{given}" is ours: {meaning}. Pass `kme.{given}` if you mean that, or '
            f"`keras.metrics.{function.metric_class.__name__}()` where Keras's metrics are taken."
        )


class Transparent:
    """Marks a composite that logs its members' own values, so it may stand inside or outside."""


class Composite(Metric):
    """A metric that holds copies of other metrics."""

    # Composites that this one trades places with, since that means the same.
    _goes_inside: ClassVar[tuple[type, ...]] = ()

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        member = args[0] if args else kwargs.get("metric")
        warn_if_unlike_keras(member)
        if not isinstance(member, cls._goes_inside):
            return super().__new__(cls, *args, **kwargs)
        options = {name: value for name, value in kwargs.items() if name != "metric"}
        make: Any = cls
        return cast(Composite, member)._rewrapped(lambda inner: make(inner, *args[1:], **options))

    def _with_defaults(self, shared: Mapping[str, Any]) -> Self:
        if not shared or isinstance(self, DataMetric):
            return super()._with_defaults(shared)
        return self._rewrapped(lambda member: with_defaults(member, shared))

    def _rewrapped(self, wrap: Callable[[Any], Metric]) -> Self:
        """Return a copy with `wrap(member)` in place of each member."""
        if not isinstance(member := vars(self)["metric"], Metric):
            return copy_of(self)
        wrapped = wrap(member)
        return copy_of(
            self, metric=wrapped, name=self.name if wrapped.name == member.name else None
        )

    def get_config(self) -> dict[str, Any]:
        return {name: saved_member(value) for name, value in super().get_config().items()}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        return super().from_config({name: loaded_member(value) for name, value in config.items()})


class Wrapper(Composite):
    """Logs its member's keys, from the statistics that `wrap` makes of the member's.

    One whose statistics have a further axis also gives `_members_view`, to merge that axis away for
    the member's own keys, and `_results` and `_estimates` for the keys that it adds.
    """

    if TYPE_CHECKING:
        # Each wrapper declares it, since not all take it as an argument.
        metric = Argument[MetricLike, Metric]()

    @abc.abstractmethod
    def wrap(self, statistic: Statistic) -> Statistic:
        """Return the statistic to keep in place of one of the member's."""

    def check(self) -> None:
        self.metric = copy_of(self.metric, name=self.name or self.metric.name)
        self.direction = self.metric.direction

    def default_name(self) -> str:
        return self.metric.name

    def declare(self) -> tuple[Statistic, ...]:
        return tuple(map(self.wrap, self.metric._statistics))

    def _members(self) -> tuple[Metric, ...]:
        return (self.metric,)

    def _is_cheap_to_leave_out(self) -> bool:
        return super()._is_cheap_to_leave_out() or self.metric._is_cheap_to_leave_out()

    def _apart(self, state_view: StateView, *size: int, **changes: Any) -> StateView:
        """Return the member's statistics as they are kept, with a further leading axis of
        `size`.
        """
        leading = (*state_view.leading, *size)
        return state_view.through(
            lambda s: state_view.snapshot(self.wrap(s)), leading=leading, **changes
        )

    def _together(self, state_view: StateView, statistic: Statistic) -> Snapshot | None:
        """Return one of the member's statistics, merged along this wrapper's axis."""
        snapshot = state_view.snapshot(self.wrap(statistic))
        if snapshot is None or snapshot.summary is None:
            return snapshot
        return snapshot._replace(
            summary=statistic.across(snapshot.summary, len(state_view.leading))
        )

    def _members_view(self, state_view: StateView) -> StateView:
        return self._apart(state_view)

    def _results(self, state_view: StateView) -> list[Result]:
        return self.metric._results(self._members_view(state_view))

    def _estimates(self, resamples: Resamples) -> Estimates:
        return self.metric._estimates(resamples.through(self._members_view))
