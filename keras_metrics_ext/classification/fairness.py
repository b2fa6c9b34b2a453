"""How differently a classifier treats groups, as fairlearn measures it."""

from collections.abc import Iterable, Sequence
from dataclasses import KW_ONLY
from typing import Any, ClassVar, Literal

from keras_metrics_ext.backend import ops
from keras_metrics_ext.classification.counting import CountMetric, DecisionMetric
from keras_metrics_ext.classification.f_scores import Recall
from keras_metrics_ext.classification.rates import FalsePositiveRate, PredictedPositiveRate
from keras_metrics_ext.core.arguments import argument, integer, one_of
from keras_metrics_ext.core.copies import taken_by
from keras_metrics_ext.core.keys import Result
from keras_metrics_ext.core.notices import warn_if_empty
from keras_metrics_ext.core.registry import saveable
from keras_metrics_ext.core.resamples import Estimates, Resamples
from keras_metrics_ext.core.types import (
    Argument,
)
from keras_metrics_ext.intervals.extremes import Gap, Ratio
from keras_metrics_ext.state.statistic import Statistic
from keras_metrics_ext.state.view import StateView
from keras_metrics_ext.wrappers.by_group import (
    ABOUT_BY,
    ABOUT_GROUPS,
    BY,
    GROUPS,
    TOO_FEW_GROUPS,
    GroupedWrapper,
    extremes_of,
    gap_of,
    ratio_of,
)
from keras_metrics_ext.wrappers.collection import Collection


class _Parity(DecisionMetric, GroupedWrapper):
    # The rates that should be the same in each group.
    _rates: ClassVar[tuple[type[CountMetric], ...]]
    _undefined_when = "fewer than two groups have a rate to compare, or all their rates are 0"

    by: str | int | Sequence[str | int] = argument(BY, ABOUT_BY)
    groups: Argument[Iterable[Any], tuple[Any, ...]] = argument(GROUPS, ABOUT_GROUPS)
    method: Literal["difference", "ratio"] = argument(
        one_of("difference", "ratio"),
        'The largest rate minus the smallest ("difference"), or the smallest over the largest '
        '("ratio").',
        default="difference",
    )
    _: KW_ONLY
    class_id: int | None = argument(
        integer(0), "The positive class, if there are over two.", default=None
    )

    def check(self) -> None:
        shared = {name: getattr(self, name) for name in taken_by(CountMetric, self.arguments())}
        options: dict[str, Any] = shared | {"name": None, "dtype": None, "average": "binary"}
        self.metric = Collection([rate(**options) for rate in self._rates])
        GroupedWrapper.check(self)
        self.direction = "min" if self.method == "difference" else "max"

    def default_name(self) -> str:
        return self.key

    def declare(self) -> tuple[Statistic, ...]:
        return GroupedWrapper.declare(self)

    def formula(self, *views: Any) -> Any:
        raise NotImplementedError("Its value is made of its members' results.")

    def _metrics_to_warn_of(self, state_view: StateView) -> list[tuple[Any, StateView]]:
        return [(self, state_view)]

    def _results(self, state_view: StateView) -> list[Result]:
        rates = ops.stack([result.value for result in self._in_groups(state_view)], axis=-2)
        if self.method == "difference":
            value = extremes_of(gap_of(rates))[1]
        else:
            value = extremes_of(ratio_of(rates))[0]
        results = [Result(self.name, value, self.direction)]
        if state_view.is_final and not state_view.refusals(self._statistics[0]):
            warn_if_empty(self, state_view)
            self._review(results, state_view)
        return results

    def _estimates(self, resamples: Resamples) -> Estimates:
        rates = self.metric._estimates(resamples.through(self._by_group))
        families = [
            members for members in map(self._members_of, rates.values()) if len(members) > 1
        ]
        if not families:
            return {self.name: [TOO_FEW_GROUPS]}
        return {self.name: [Gap(families) if self.method == "difference" else Ratio(families)]}


@saveable
class DemographicParity(_Parity):
    """How far groups differ in the share of them that is predicted positive.

    >>> metric = DemographicParity("sex", ["f", "m"])
    >>> float(metric([0, 1, 0, 1], [0.9, 0.8, 0.7, 0.2], x={"sex": [0, 0, 1, 1]}))
    0.5

    References:
        Dwork et al. (2012), Fairness through awareness.
    """

    key = "demographic_parity"
    _rates = (PredictedPositiveRate,)


@saveable
class EqualizedOdds(_Parity):
    """How far groups differ in recall or in the false positive rate, whichever is worse.

    A group with no positives has no recall, and is skipped for it. fairlearn counts it as 0.

    >>> metric = EqualizedOdds("sex", ["f", "m"])
    >>> float(metric([0, 1, 0, 1], [0.1, 0.8, 0.3, 0.2], x={"sex": [0, 0, 1, 1]}))
    1.0

    References:
        Hardt, Price and Srebro (2016), Equality of opportunity in supervised learning.
    """

    key = "equalized_odds"
    _rates = (Recall, FalsePositiveRate)
