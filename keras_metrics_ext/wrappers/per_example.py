"""A metric inside each image or sentence, and its mean over them."""

import dataclasses
from dataclasses import KW_ONLY
from typing import Any, Literal

import keras

from keras_metrics_ext.backend import ops
from keras_metrics_ext.backend.types import NAN, Direction, Tensor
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
from keras_metrics_ext.core.examples import HasClasses, views_by_example
from keras_metrics_ext.core.fingerprints import fingerprint
from keras_metrics_ext.core.keys import Parts, in_columns
from keras_metrics_ext.core.metric import Metric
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
from keras_metrics_ext.state.statistic import Statistic
from keras_metrics_ext.wrappers.example_function import Guarded, ScoringReader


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
    shape and without masked positions, and returns its score, or NaN to skip it. An example's
    weight is that of its heaviest position.

    >>> y_true, y_pred = [[1, 1, 1, 1], [1, 0, 0, 0]], [[1, 1, 1, 1], [0, 0, 0, 0]]
    >>> float(PerExample(Dice(task="binary"))(y_true, y_pred))
    0.5
    """

    key = "per_example"
    _unit = "example"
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
        is_summary = not isinstance(metric, Composite) and metric._unit != "example"
        if not is_summary:
            allowed = (
                "a plain metric that is not a mean over examples already; other wrappers go outside"
            )
            raise refusal("metric", allowed, metric)
        self.direction = self.direction or metric.direction
        self._limits = metric._limits

    def _calls_python(self, training: bool) -> bool:
        if not isinstance(metric := self.metric, Metric):
            return True
        return any(statistic.is_read_on_host for statistic in metric._statistics)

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
        first = metric._statistics[0]
        return (_ExampleSums(first.reader, identity, self._terms, None, first),)

    def _average(self, layout: Layout) -> str | None:
        return self.metric.class_average(layout) if isinstance(self.metric, HasClasses) else "whole"

    def _terms(self, batch: Batch) -> Terms:
        reader = self.metric._statistics[0].reader
        if len(batch.reducer.shape) == 1 and (reason := reader.why_no_example(batch)):
            raise ValueError(
                f"`{self.name}` {reason} Received: one position for each example, {batch.layout}"
            )
        if self._calls_python(False):
            require_host(f"`{self.name}`")
        views = views_by_example(self.metric, batch)
        examples = batch.reducer.of_examples()
        if self._average(batch.layout) == "whole":
            values = in_columns(self.metric._value(*views))
            return Terms([values], values == values, examples, skips=True)
        values, support, present = self.metric.class_values(batch.layout, *views)
        if self.empty == "skip_truth":
            values = ops.where(support > 0, values, NAN)
        else:
            values = ops.where(present, values, NAN if self.empty == "skip" else self.empty)
        return Terms([values, support], values == values, examples, skips=True)

    def formula(self, sums: Sums) -> Tensor | Parts:
        blank = self.blank()
        means = sums.mean
        count = means.shape[-1]
        if not isinstance(blank, Parts):
            is_weighted = self._average(sums.layout) == "weighted"
            return mean_of_defined(means, sums.totals[1] if is_weighted else None)
        if isinstance(self.metric, HasClasses):
            return Parts(self.metric.part_names(sums.layout, count), means)
        return Parts(blank.names or list(map(str, range(count))), means)

    def blank(self) -> Tensor | Parts:
        blank = self.metric.blank() if isinstance(self.metric, Metric) else None
        return (
            Parts(blank.names, blank.values * NAN) if isinstance(blank, Parts) else super().blank()
        )
