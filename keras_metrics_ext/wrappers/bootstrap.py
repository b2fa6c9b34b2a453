"""Error bars."""

import dataclasses
import functools
from collections.abc import Callable
from dataclasses import KW_ONLY
from typing import Literal, cast

import numpy as np

from keras_metrics_ext.backend import ops
from keras_metrics_ext.backend.types import NAN, Tensor
from keras_metrics_ext.core.arguments import COLUMN, argument, integer, number, one_of, refusal
from keras_metrics_ext.core.composite import MEMBER, Wrapper
from keras_metrics_ext.core.family import leaves_of
from keras_metrics_ext.core.keys import Result, Role, keyed, with_free_keys
from keras_metrics_ext.core.metric import Metric
from keras_metrics_ext.core.notices import warn_once
from keras_metrics_ext.core.registry import saveable
from keras_metrics_ext.core.resamples import Resamples
from keras_metrics_ext.core.types import Argument, MetricLike
from keras_metrics_ext.inputs.faults import UndefinedMetricWarning
from keras_metrics_ext.inputs.units import Units
from keras_metrics_ext.intervals.estimates import Estimate, NoInterval
from keras_metrics_ext.intervals.explanations import explain_missing
from keras_metrics_ext.intervals.running import MOST_FOLDS, running_ends
from keras_metrics_ext.intervals.textbook import Percentile
from keras_metrics_ext.state.bucket_weights import BucketWeights, LeaveFoldOut, LeaveOneOut, Weights
from keras_metrics_ext.state.bucketed import Bucketed
from keras_metrics_ext.state.statistic import Statistic
from keras_metrics_ext.state.view import Snapshot, StateView
from keras_metrics_ext.wrappers.collection import members_of
from keras_metrics_ext.wrappers.foreign import refuse_foreign

CONFIDENCE = number("a number above 0 and below 1", lambda x: 0 < x < 1)
# More would narrow no interval by as much as a thousandth.
MOST_BUCKETS = 2000


@functools.lru_cache(4)
def _drawn(seed: int, replicates: int, buckets: int, are_all_full: bool) -> BucketWeights:
    """Draw Efron's bootstrap, or the Poisson bootstrap where buckets are filled at random."""
    generator = np.random.default_rng(seed)
    size = min(buckets, MOST_BUCKETS)
    columns = generator.permutation(buckets) % size if buckets > size else None
    rows = (
        np.bincount(generator.integers(size, size=size), minlength=size)
        if are_all_full
        else generator.poisson(1.0, size)
        for _ in range(replicates)
    )
    return BucketWeights(np.stack([row.astype("int8") for row in rows]), columns)


@saveable
class Bootstrap(Wrapper):
    """Logs a metric with a confidence interval, as `name/low` and `name/high`.

    Each key gets the method that suits it: an exact one for a rate, simultaneous ones for a gap
    between groups, Student's t for a mean. The tokens or pixels of an example stay together. Where
    the data is too little, or no honest interval exists, the ends are NaN and a warning says why.
    A step shows a rough running interval, or NaN.

    >>> logs = Bootstrap("recall")([1, 1, 1, 1, 1], [0.9, 0.8, 0.7, 0.9, 0.6])
    >>> {key: round(float(value), 2) for key, value in logs.items()}
    {'recall': 1.0, 'recall/low': 0.48, 'recall/high': 1.0}
    """

    key = "bootstrap"

    metric: Argument[MetricLike, Metric] = argument(MEMBER, "Any of our metrics.")
    confidence: float = argument(
        CONFIDENCE, "How often the interval should hold the true value.", default=0.95
    )
    replicates: int = argument(
        integer(2, 100_000),
        "How many resamples to take. The state is kept as many times, up to 2,000.",
        default=200,
    )
    seed: int | None = argument(
        integer(0), "The seed of the resampling. None means 0.", default=None
    )
    _: KW_ONLY
    cluster: str | int | None = argument(
        COLUMN,
        "A side column of ids, such as patients. Rows with one id are resampled together.",
        default=None,
    )
    block: int | None = argument(
        integer(1, 2**30),
        "This many consecutive rows are resampled together, for a series in order.",
        default=None,
    )

    method: Literal["delong", "percentile"] | None = argument(
        one_of("delong", "percentile"),
        "A textbook method, as pROC or SciPy gives it, in place of the one that suits each key.",
        default=None,
    )
    # Set on a copy, where all data is at hand.
    _known_units = cast(Units | None, None)

    def check(self) -> None:
        if self.method == "delong":
            self._check_delong()
        if any(statistic.numbers_examples for statistic in self.metric._statistics):
            raise refusal("metric", "one that is not resampled already", self.metric)
        if self.cluster is not None and self.block:
            raise refusal("block", "None with `cluster`; give each series an id", self.block)
        refuse_foreign(self.metric)
        super().check()

    def _check_delong(self) -> None:
        has_it = all("delong" in leaf._textbook_methods() for leaf in leaves_of(self.metric))
        if not has_it or any(statistic.cluster for statistic in self.metric._statistics):
            raise refusal("method", f"None for `{self.metric.name}`: it is for ROC AUC", "delong")
        if self.cluster is not None or self.block:
            raise refusal(
                "method", "None with `cluster` or `block`: it takes single rows", "delong"
            )

    def units(self) -> Units:
        """Return what is resampled as a whole."""
        buckets = min(self.replicates, MOST_BUCKETS)
        return self._known_units or Units(buckets, self.seed or 0, self.cluster, self.block)

    def wrap(self, statistic: Statistic) -> Statistic:
        return Bucketed.by(statistic, self.units())

    def declare(self) -> tuple[Statistic, ...]:
        # Rows are kept once: they give the plain value too. A running value needs no resamples.
        own = self.metric._statistics
        resampled = (self.wrap(statistic) for statistic in own if not statistic.stands_in)
        return (*resampled, *(statistic for statistic in own if not statistic.keeps_rows))

    def _members_view(self, state_view: StateView) -> StateView:
        return self.unresampled(state_view)

    def unresampled(self, state_view: StateView) -> StateView:
        """Return the member's statistics of the data as it is."""

        def plain(statistic: Statistic) -> Snapshot | None:
            if not statistic.keeps_rows:
                return state_view.snapshot(statistic)
            snapshot = self._together(state_view, statistic)
            return snapshot and snapshot._replace(layout=snapshot.layout.changed(resampled=False))

        return state_view.through(plain)

    def _resampled(
        self, state_view: StateView, size: int, weights: Callable[[], Weights]
    ) -> StateView:
        """Return the member's statistics with a first axis of resamples."""

        def fetch(statistic: Statistic) -> Snapshot | None:
            snapshot = None if statistic.stands_in else state_view.snapshot(self.wrap(statistic))
            if snapshot is None or snapshot.summary is None:
                return snapshot
            return snapshot._replace(
                layout=snapshot.layout.changed(left_out=isinstance(weights(), LeaveOneOut)),
                summary=statistic.resampled(snapshot.summary, weights()),
            )

        return state_view.through(fetch, leading=(size,), is_final=False, expects_data=False)

    def resamples(self, state_view: StateView) -> Resamples:
        units = self.units()
        leaving_out = functools.partial(LeaveOneOut, units.buckets)
        drawing = functools.partial(
            _drawn, units.seed, self.replicates, units.buckets, units.all_fit
        )
        return Resamples(
            plain=dataclasses.replace(self._members_view(state_view), is_final=False),
            left_out=self._resampled(state_view, units.buckets + 1, leaving_out),
            drawn=self._resampled(state_view, self.replicates, drawing),
            units=units,
            method=self.method,
        )

    def estimates(self, resamples: Resamples) -> dict[str, Estimate]:
        """Return an estimate for each of the member's keys."""
        if self.method != "percentile":
            return {key: found[0] for key, found in self.metric._estimates(resamples).items()}
        values, draws = (keyed(self.metric._results(x)) for x in (resamples.plain, resamples.drawn))
        obstacle = resamples.obstacle(self.metric._statistics[0])
        return {
            key: NoInterval(float(value), obstacle)
            if obstacle
            else Percentile(float(value), draws[key])
            for key, value in values.items()
        }

    def _results(self, state_view: StateView) -> list[Result]:
        plain = super()._results(state_view)
        has_ends = [result for result in plain if result.role is not Role.THRESHOLD]
        if state_view.snapshot(self._statistics[0]) is None or not has_ends:
            ends = list(map(_no_ends, has_ends))
        elif state_view.is_final:
            ends = self._final_ends(has_ends, state_view)
        else:
            ends = self._running_ends(has_ends, state_view)
        taken = {f"{key}/{end}" for r in has_ends for key in r.keys for end in ("low", "high")}
        results = []
        for result in (with_free_keys(result, taken) for result in plain):
            results.append(result)
            if result.role is not Role.THRESHOLD:
                results.append(result.split(("low", "high"), ends.pop(0), Role.INTERVAL_END))
        return results

    @property
    def _tail(self) -> float:
        return (1 - self.confidence) / 2

    def _final_ends(self, results: list[Result], state_view: StateView) -> list[Tensor]:
        found = self.estimates(self.resamples(state_view))
        estimates = {key: found[key] for result in results for key in result.keys}
        for sentence in explain_missing(estimates):
            warn_once(self, sentence.partition(":")[0], sentence, UndefinedMetricWarning)
        ends = []
        for result in results:
            pairs = np.array([estimates[key].ends(self._tail) for key in result.keys])
            ends.append(pairs.reshape(*np.shape(result.value), 2))
        return ends

    def _running_ends(self, results: list[Result], state_view: StateView) -> list[Tensor]:
        def is_at_hand(statistic: Statistic) -> bool:
            return not (statistic.stands_in or statistic.keeps_rows and state_view.is_running)

        buckets = self.units().buckets
        weights = LeaveFoldOut(buckets, min(MOST_FOLDS, buckets))
        folds = self._resampled(state_view, len(weights), lambda: weights)
        members = [m for m in members_of(self.metric) if all(map(is_at_hand, m._statistics))]
        by_key = {result.keys[0]: result for member in members for result in member._results(folds)}
        return [
            running_ends(result.value, left_out.value, left_out.limits, self._tail)
            if (left_out := by_key.get(result.keys[0])) and left_out.limits
            else _no_ends(result)
            for result in results
        ]


def _no_ends(result: Result) -> Tensor:
    return ops.full((*result.value.shape, 2), NAN, "float32")
