"""Any metric in each group, and how far the groups are apart."""

import itertools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from keras_metrics_ext.backend import ops
from keras_metrics_ext.backend.types import INF, NAN, Tensor
from keras_metrics_ext.core.arguments import (
    COLUMN,
    NAMES,
    argument,
    either,
    list_of,
    refusal,
)
from keras_metrics_ext.core.composite import MEMBER, Wrapper
from keras_metrics_ext.core.keys import Result, Role, distinct, with_free_keys
from keras_metrics_ext.core.metric import Metric
from keras_metrics_ext.core.notices import warn_once
from keras_metrics_ext.core.registry import saveable
from keras_metrics_ext.core.resamples import Estimates, Resamples
from keras_metrics_ext.core.types import Argument, MetricLike
from keras_metrics_ext.inputs.faults import UndefinedMetricWarning
from keras_metrics_ext.inputs.grouping import Grouping
from keras_metrics_ext.intervals.estimates import Estimate, NoInterval
from keras_metrics_ext.intervals.extremes import Gap, Members, Worst
from keras_metrics_ext.state.along import Grouped, wraps
from keras_metrics_ext.state.statistic import Statistic
from keras_metrics_ext.state.view import Snapshot, StateView
from keras_metrics_ext.wrappers.bootstrap import Bootstrap
from keras_metrics_ext.wrappers.foreign import refuse_foreign

MAX_GROUPS = 10_000
TOO_FEW_GROUPS = NoInterval(NAN, "fewer than two groups have a value")
BY = either(COLUMN, list_of(COLUMN, "a list of such columns", distinct=True))
GROUPS = either(list_of(NAMES, "a list of names for each column"), NAMES)
ABOUT_BY = "A key of a dict `x`, or a column number of a 2-D `x`. A list gives intersections."
ABOUT_GROUPS = (
    "The name of each id in that column, from 0, or the numbers that it holds; for several "
    "columns, a list for each. A row whose id is missing or -1 is in no group."
)


def extremes_of(values: Tensor) -> tuple[Tensor, Tensor]:
    """Return the least and the greatest along the last axis, skipping NaN."""
    defined = values == values
    ends = (ops.max(ops.where(defined, x, -INF), axis=-1) for x in (-values, values))
    negated_least, greatest = (ops.where(ops.any(defined, axis=-1), x, NAN) for x in ends)
    return -negated_least, greatest


def _if_several(values: Tensor, spread: Tensor) -> Tensor:
    return ops.where(ops.sum(values == values, axis=-1) > 1, spread, NAN)


def gap_of(values: Tensor) -> Tensor:
    """Return the greatest minus the least along the last axis.

    It is NaN unless two have a value.
    """
    least, greatest = extremes_of(values)
    return _if_several(values, greatest - least)


def ratio_of(values: Tensor) -> Tensor:
    """Return the least divided by the greatest along the last axis.

    It is NaN unless two have a value.
    """
    least, greatest = extremes_of(values)
    return _if_several(values, least / greatest)


class GroupedWrapper(Wrapper):
    """Keeps its member's statistics for each group. Subclasses declare `by` and `groups`."""

    def check(self) -> None:
        by = vars(self)["by"]
        groups = vars(self)["groups"]
        columns = by if isinstance(by, tuple) else (by,)
        is_nested = isinstance(groups[0], tuple)
        self._grouping = Grouping(columns, groups if is_nested else (groups,))
        if len(self._grouping.groups) != len(columns):
            raise refusal(
                "groups", f"a list of names for each of the columns {list(columns)}", groups
            )
        if (count := self._grouping.size - 1) > MAX_GROUPS:
            raise ValueError(
                f"There may be {MAX_GROUPS:,} groups at most. For a mean over many, use "
                f"`PerQuery`. Received: {count:,} groups"
            )
        self.group_names = tuple(
            "/".join(names) for names in itertools.product(*self._grouping.groups)
        )
        if len(set(self.group_names)) < count or not all(self.group_names):
            raise refusal("groups", "distinct names, none of them empty", groups)
        for statistic in self.metric._statistics:
            if wraps(statistic, Grouped) or statistic.numbers_examples:
                allowed = (
                    "one with no groups or resamples: give lists for `by` and `groups`, and put "
                    "`Bootstrap` outside"
                )
                raise refusal("metric", allowed, self.metric)
        refuse_foreign(self.metric)
        super().check()

    def wrap(self, statistic: Statistic) -> Statistic:
        return Grouped.of(statistic, self._grouping)

    def _members_view(self, state_view: StateView) -> StateView:
        return state_view.through(lambda statistic: self._together(state_view, statistic))

    def _by_group(self, state_view: StateView) -> StateView:
        """Return the member's statistics in each group, without the examples that are in none."""

        def fetch(statistic: Statistic) -> Snapshot | None:
            snapshot = state_view.snapshot(self.wrap(statistic))
            if snapshot is None or snapshot.summary is None:
                return snapshot
            summary = statistic.without_last(snapshot.summary, len(state_view.leading))
            return snapshot._replace(layout=snapshot.layout.changed(grouped=True), summary=summary)

        leading = (*state_view.leading, len(self.group_names))
        return state_view.through(fetch, leading=leading, groups=self.group_names)

    def _in_groups(self, state_view: StateView) -> list[Result]:
        """Return the member's results with the groups along a last axis, and NaN for an empty
        group.
        """
        results = self.metric._results(self._by_group(state_view))
        return [
            r._replace(value=ops.moveaxis(r.value, len(state_view.leading), -1)) for r in results
        ]

    def _members_of(self, estimates: list[Estimate]) -> Members:
        names = (f"the group `{name}`" for name in self.group_names)
        return Members(dict(zip(names, estimates, strict=True)))


@saveable
class ByGroup(GroupedWrapper):
    """Logs a metric overall, in each group, for the worst group, and the gap between groups.

    `name/gap` is the largest value minus the smallest, and lower is better. A group with no value,
    as it is empty or lacks a class, is NaN and is skipped. A metric with no direction has no
    `name/worst`. A group whose key would be another's, such as "gap", is logged as "gap_group".

    >>> metric = ByGroup("recall", by="sex", groups=["f", "m"])
    >>> logs = metric([1, 1, 1, 1], [0.9, 0.8, 0.7, 0.2], x={"sex": ["f", "f", "m", "m"]})
    >>> {key: float(value) for key, value in logs.items()}
    {'recall': 0.75, 'recall/f': 1.0, 'recall/m': 0.5, 'recall/worst': 0.5, 'recall/gap': 0.5}
    """

    key = "by_group"
    _goes_inside = (Bootstrap,)

    metric: Argument[MetricLike, Metric] = argument(MEMBER, "Any of our metrics.")
    by: str | int | Sequence[str | int] = argument(BY, ABOUT_BY)
    groups: Argument[Iterable[Any], tuple[Any, ...]] = argument(GROUPS, ABOUT_GROUPS)

    def _review_gaps(self, keys: Sequence[str], values: np.ndarray) -> None:
        is_alone = np.ravel(np.sum(values == values, axis=-1) == 1)
        if is_alone.any():
            message = f"NaN in `{keys[int(is_alone.argmax())]}`: only one group has a value."
            warn_once(self, "alone", message, UndefinedMetricWarning)

    def _own_keys(self, wholes: list[Result]) -> set[str]:
        """Return the keys that no group may take."""
        keys = {key for whole in wholes for key in whole.keys}
        return keys | {f"{key}/{part}" for key in keys for part in ("worst", "gap")}

    def _results(self, state_view: StateView) -> list[Result]:
        wholes = super()._results(state_view)
        taken = self._own_keys(wholes)
        results = []
        for whole, apart in zip(wholes, self._in_groups(state_view), strict=True):
            groups = with_free_keys(whole.split(self.group_names, apart.value, Role.GROUP), taken)
            if whole.role is Role.THRESHOLD:
                results += [whole, groups._replace(role=Role.THRESHOLD)]
                continue
            results += [whole, groups]
            if whole.direction:
                least, greatest = extremes_of(apart.value)
                worst = ops.expand_dims(least if whole.direction == "max" else greatest, -1)
                results.append(whole.split(["worst"], worst, Role.ACROSS_GROUPS, limits=None))
            gaps = ops.expand_dims(gap_of(apart.value), -1)
            results.append(
                whole.split(["gap"], gaps, Role.ACROSS_GROUPS, limits=None, direction="min")
            )
            if state_view.is_final:
                self._review_gaps(results[-1].keys, apart.value)
        return distinct(self.name, results)

    def _estimates(self, resamples: Resamples) -> Estimates:
        estimates = super()._estimates(resamples)
        in_groups = self.metric._estimates(resamples.through(self._by_group))
        wholes = super()._results(resamples.plain)
        taken = self._own_keys(wholes)
        for whole in wholes:
            for key in whole.keys:
                groups = with_free_keys(
                    Result(key, None, None, Role.GROUP, self.group_names), taken
                )
                for own, estimate in zip(groups.keys, in_groups[key], strict=True):
                    estimates[own] = [estimate]
                members = self._members_of(in_groups[key])
                estimates[f"{key}/gap"] = [Gap([members]) if len(members) > 1 else TOO_FEW_GROUPS]
                if whole.direction:
                    estimates[f"{key}/worst"] = [Worst(members, whole.direction == "min")]
        return estimates
