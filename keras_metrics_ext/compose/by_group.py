"""Any metric in each group, and how far the groups are apart."""

import itertools
from collections.abc import Iterable, Sequence
from typing import Any

from keras_metrics_ext.backend import ops
from keras_metrics_ext.backend.types import INF, NAN, Tensor
from keras_metrics_ext.compose.bootstrap import Bootstrap
from keras_metrics_ext.compose.foreign import refuse_foreign
from keras_metrics_ext.compose.members import MEMBER, Wrapper
from keras_metrics_ext.core.arguments import (
    COLUMN,
    NAMES,
    argument,
    either,
    list_of,
    refusal,
)
from keras_metrics_ext.core.family import statistics_of
from keras_metrics_ext.core.keys import Result, Role, distinct
from keras_metrics_ext.core.metric import Metric
from keras_metrics_ext.core.reading import estimates_of, results_of
from keras_metrics_ext.core.readout import Readout
from keras_metrics_ext.core.registry import saveable
from keras_metrics_ext.core.statistic import Statistic
from keras_metrics_ext.core.trials import Estimates, Trials
from keras_metrics_ext.core.types import Argument, MetricLike
from keras_metrics_ext.inputs.side_columns import Grouping
from keras_metrics_ext.statistics.along import Grouped, wraps
from keras_metrics_ext.uncertainty.estimates import Estimate
from keras_metrics_ext.uncertainty.extremes import Gap, Members, Worst

MAX_GROUPS = 10_000
_RESERVED = ("worst", "gap", "low", "high", "threshold")
BY = either(COLUMN, list_of(COLUMN, "a list of such columns", distinct=True))
GROUPS = either(list_of(NAMES, "a list of names for each column"), NAMES)
ABOUT_BY = "A key of a dict `x`, or a column number of a 2-D `x`. A list gives intersections."
ABOUT_GROUPS = "The name of each id in that column, from 0; for several columns, a list for each."


def extremes_of(values: Tensor) -> tuple[Tensor, Tensor]:
    """The least and the greatest along the last axis, skipping NaN."""
    defined = values == values
    ends = (ops.max(ops.where(defined, x, -INF), axis=-1) for x in (-values, values))
    negated_least, greatest = (ops.where(ops.any(defined, axis=-1), x, NAN) for x in ends)
    return -negated_least, greatest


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
        if self._grouping.size > MAX_GROUPS:
            raise ValueError(
                f"There may be {MAX_GROUPS:,} groups at most. For a mean over many, use "
                f"`PerQuery`. Received: {self._grouping.size:,} groups"
            )
        self.group_names = tuple(
            "/".join(names) for names in itertools.product(*self._grouping.groups)
        )
        parts = {
            part for names in self._grouping.groups for name in names for part in name.split("/")
        }
        if parts & {*_RESERVED, ""} or len(set(self.group_names)) < len(self.group_names):
            raise refusal(
                "groups", f"distinct names, and none of {_RESERVED}, which are keys", groups
            )
        for statistic in statistics_of(self.metric):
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

    def _lend(self, readout: Readout) -> Readout:
        return readout.through(lambda statistic: self._together(readout, statistic))

    def _by_group(self, readout: Readout) -> Readout:
        return self._apart(readout, len(self.group_names), blanks_empty=True)

    def _in_groups(self, readout: Readout) -> list[Result]:
        """The member's results with the groups along a last axis, and NaN for an empty group."""
        results = results_of(self.metric, self._by_group(readout))
        return [r._replace(value=ops.moveaxis(r.value, len(readout.leading), -1)) for r in results]

    def _members_of(self, estimates: list[Estimate]) -> Members:
        names = (f"the group `{name}`" for name in self.group_names)
        return Members(dict(zip(names, estimates, strict=True)))


@saveable
class ByGroup(GroupedWrapper):
    """Logs a metric overall, in each group, for the worst group, and the gap between groups.

    `name/gap` is the largest value less the smallest, and lower is better. An empty group is NaN
    and is skipped. A metric with no direction has no `name/worst`.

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

    def _results(self, readout: Readout) -> list[Result]:
        results = []
        for whole, apart in zip(super()._results(readout), self._in_groups(readout), strict=True):
            results += [whole, whole.split(self.group_names, apart.value, Role.GROUP)]
            if whole.role is Role.THRESHOLD:
                results[-1] = results[-1]._replace(role=Role.THRESHOLD)
                continue
            least, greatest = (ops.expand_dims(x, -1) for x in extremes_of(apart.value))
            if whole.direction:
                worst = least if whole.direction == "max" else greatest
                results.append(whole.split(["worst"], worst, Role.ACROSS_GROUPS, limits=None))
            gap = whole.split(["gap"], greatest - least, Role.ACROSS_GROUPS, limits=None)
            results.append(gap._replace(direction="min"))
        return distinct(self.name, results)

    def _estimates(self, trials: Trials) -> Estimates:
        estimates = super()._estimates(trials)
        in_groups = estimates_of(self.metric, trials.through(self._by_group))
        for whole in super()._results(trials.plain):
            for key in whole.keys:
                for name, estimate in zip(self.group_names, in_groups[key], strict=True):
                    estimates[f"{key}/{name}"] = [estimate]
                members = self._members_of(in_groups[key])
                estimates[f"{key}/gap"] = [Gap([members])]
                if whole.direction:
                    estimates[f"{key}/worst"] = [Worst(members, whole.direction == "min")]
        return estimates
