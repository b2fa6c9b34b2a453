"""A metric inside each image or sentence, and its mean over them."""

import dataclasses
from dataclasses import KW_ONLY
from typing import Any, Literal

import keras

from keras_metrics_ext.backend import ops
from keras_metrics_ext.backend.types import NAN, Direction, Tensor
from keras_metrics_ext.classification.averaging import Averaged
from keras_metrics_ext.classification.counting import CountMetric, OverallMetric
from keras_metrics_ext.classification.curves import CurveMetric
from keras_metrics_ext.core import registry
from keras_metrics_ext.core.arguments import (
    CALLABLE,
    DIRECTION,
    Rule,
    argument,
    either,
    number,
    one_of,
    refusal,
)
from keras_metrics_ext.core.composite import MEMBER, Composite, Transparent, own_copy
from keras_metrics_ext.core.examples import views_by_example
from keras_metrics_ext.core.family import limits_of, scores_whole_examples, statistics_of
from keras_metrics_ext.core.fingerprints import fingerprint
from keras_metrics_ext.core.keys import Parts, in_columns
from keras_metrics_ext.core.metric import Metric
from keras_metrics_ext.core.reading import apply_formula
from keras_metrics_ext.core.registry import saveable
from keras_metrics_ext.core.sums import Sums, SumStatistic, Terms
from keras_metrics_ext.core.types import (
    Argument,
    MetricLike,
)
from keras_metrics_ext.inputs.batch import Batch, Layout, require_host
from keras_metrics_ext.inputs.call import Call
from keras_metrics_ext.inputs.faults import Faults
from keras_metrics_ext.inputs.shapes import mean_of_defined
from keras_metrics_ext.regression.outputs import RegressionMetric
from keras_metrics_ext.retrieval.ranking import RankingMetric
from keras_metrics_ext.state.statistic import Statistic
from keras_metrics_ext.text.tagging import EntityMetric
from keras_metrics_ext.wrappers.example_function import Guarded, ScoringReader
from keras_metrics_ext.wrappers.sum_metric import TermMetric


@dataclasses.dataclass(frozen=True)
class _ExampleSums(SumStatistic):
    """Sums of each example's values, which `terms` takes from the statistic `inner` and others."""

    inner: Statistic | None = None

    def read(self, call: Call, earlier: Layout | None) -> Batch | None:
        return self.inner.read(call, earlier) if self.inner else self.reader.batch_of(call, earlier)

    def layout(self, batch: Batch) -> Layout:
        return self.inner.layout(batch) if self.inner else batch.layout

    def faults(self, batch: Batch) -> Faults:
        return self.inner.faults(batch) if self.inner else batch.faults


def _metric_or_function(given: Any) -> Any:
    is_ours = isinstance(given, str | type | keras.metrics.Metric) or registry.is_function(given)
    return own_copy(given) if is_ours else CALLABLE.clean(given)


@saveable
class PerExample(Composite):
    """A metric inside each example, then each class's mean over examples, then their average.

    It also takes `fn(y_true, y_pred)`, which gets one example as NumPy arrays, each in its own
    shape and without masked positions, and returns its score, or NaN to skip it. An example weighs
    what its heaviest position does.

    >>> y_true, y_pred = [[1, 1, 1, 1], [1, 0, 0, 0]], [[1, 1, 1, 1], [0, 0, 0, 0]]
    >>> float(PerExample(Dice(task="binary"))(y_true, y_pred))
    0.5
    """

    key = "per_example"
    _is_per_example = True
    _goes_inside = (Transparent,)
    _undefined_when = "every example was skipped, as none has the class or a value"

    metric: Argument[MetricLike, Any] = argument(
        Rule(f"{MEMBER.allowed}, or a NumPy function", _metric_or_function),
        "One of our metrics, or a NumPy function of one example.",
    )
    _: KW_ONLY
    empty: Literal["skip", "skip_truth"] | float = argument(
        either(one_of("skip", "skip_truth"), number()),
        "What an example scores for a class that is in neither its labels nor its "
        'predictions: "skip", or a number. "skip_truth" skips it whenever the labels lack the '
        "class.",
        default="skip",
    )
    direction: Direction = argument(
        DIRECTION, 'For a function: "max" if higher is better, "min" if lower is.', default=None
    )

    def check(self) -> None:
        if not isinstance(metric := self.metric, Metric):
            return
        is_summary = not isinstance(metric, Composite) and not scores_whole_examples(metric)
        if not is_summary:
            allowed = (
                "a plain metric that is not a mean over examples already; other wrappers go outside"
            )
            raise refusal("metric", allowed, metric)
        self.direction = self.direction or metric.direction
        self._limits = limits_of(metric)

    @property
    def _needs_host(self) -> bool:  # type: ignore[override]
        if not isinstance(metric := self.metric, Metric):
            return True
        keeps_rows = any(statistic.keeps_rows for statistic in statistics_of(metric))
        return keeps_rows and not isinstance(metric, CurveMetric)

    def default_name(self) -> str:
        if isinstance(self.metric, Metric):
            return f"per_example_{self.metric.name}"
        return getattr(self.metric, "__name__", self.key).strip("<>")

    def declare(self) -> tuple[Statistic, ...]:
        if not isinstance(metric := self.metric, Metric):
            reader = ScoringReader(None, Guarded(metric, self))
            return (
                _ExampleSums(
                    reader,
                    (type(self), ""),
                    lambda b: Terms([b.y_pred], b.y_pred == b.y_pred, skips=True),
                ),
            )
        identity = type(metric), fingerprint([metric.arguments() | {"name": None}, self.empty])
        first = statistics_of(metric)[0]
        return (_ExampleSums(first.reader, identity, self._terms, None, first),)

    def _by_class(self, layout: Layout) -> tuple[str | None, tuple[int, ...] | None] | None:
        """The member's average and classes, if its value is one of each class's."""
        metric = self.metric
        if (
            not isinstance(metric, CountMetric | EntityMetric | CurveMetric)
            or metric.average == "samples"
        ):
            return None
        if isinstance(metric, EntityMetric):
            layout = Layout("entities", len(metric.class_names or ()))
        is_overall = isinstance(metric, OverallMetric) and not metric.picks_classes
        is_whole = is_overall or len(statistics_of(metric)) > 1 and isinstance(metric, CountMetric)
        if (
            is_whole or getattr(metric, "multi_class", "") == "ovo"
        ) and layout.kind == "multiclass":
            return None
        return metric.resolve(layout)

    def _terms(self, batch: Batch) -> Terms:
        if (
            len(batch.reducer.shape) == 1
            and isinstance(self.metric, RegressionMetric)
            and batch.layout.width > 1
        ):
            raise refusal(
                "metric",
                'one with multioutput="pooled" to score a row of values as one example',
                self.metric,
            )
        if len(batch.reducer.shape) == 1 and not isinstance(
            self.metric, RegressionMetric | RankingMetric | TermMetric
        ):
            raise ValueError(
                f"`{self.name}` needs several positions in each example, such as pixels or tokens. "
                'Give a map with no channel axis `task="binary"`; for a mean over rows of labels, '
                f'use average="samples". Received: one position for each example, {batch.layout}'
            )
        if self._needs_host:
            require_host(f"`{self.name}`")
        views = views_by_example(self.metric, batch)
        examples = batch.reducer.of_examples()
        if (by_class := self._by_class(batch.layout)) is None:
            values = in_columns(apply_formula(self.metric, *views))
            return Terms([values], values == values, examples, skips=True)
        view = views[0] if views[0] is not None else views[1].ranked(views[1].rows.values)
        view = view.select(by_class[1])
        view = view.pooled() if by_class[0] == "micro" else view
        values = self.metric.defined_score(view)
        if self.empty == "skip_truth":
            values = ops.where(view.support > 0, values, NAN)
        else:
            values = ops.where(view.present, values, NAN if self.empty == "skip" else self.empty)
        return Terms([values, view.support], values == values, examples, skips=True)

    def formula(self, sums: Sums) -> Tensor | Parts:
        blank = self.blank()
        means = sums.mean
        if isinstance(blank, Parts):
            by_id = isinstance(self.metric, Averaged) and self.metric.names_of(
                means.shape[-1] if not self.metric.labels else sums.layout.num_classes
            )
            return Parts(
                list(by_id.values())
                if by_id
                else blank.names or list(map(str, range(means.shape[-1]))),
                means,
            )
        is_weighted = (self._by_class(sums.layout) or [None])[0] == "weighted"
        return mean_of_defined(means, sums.totals[1] if is_weighted else None)

    def blank(self) -> Tensor | Parts:
        blank = self.metric.blank() if isinstance(self.metric, Metric) else None
        return (
            Parts(blank.names, blank.values * NAN) if isinstance(blank, Parts) else super().blank()
        )
