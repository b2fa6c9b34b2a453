"""Error bars."""

import secrets

from keras_metrics_ext.compose.members import MEMBER, Composite, merged
from keras_metrics_ext.core.arguments import argument, integer, number, refusal
from keras_metrics_ext.core.backend import ops
from keras_metrics_ext.core.metric import Metric, Parts
from keras_metrics_ext.core.registry import saveable
from keras_metrics_ext.core.state import Readout
from keras_metrics_ext.core.statistic import Statistic
from keras_metrics_ext.core.types import INF, NAN, Direction, Tensor
from keras_metrics_ext.core.weighing import as_float
from keras_metrics_ext.statistics.resampled import ExampleCount, Resampled
from keras_metrics_ext.statistics.rows import RowStatistic

_ENDS = ("low", "high")


def _quantiles(values: Tensor, levels: tuple[float, ...]) -> Tensor:
    """`(levels, columns)` from `(replicates, columns)`, skipping the replicates that are NaN."""
    defined = values == values
    last = ops.sum(as_float(defined), axis=0, keepdims=True) - 1.0
    ordered = ops.sort(ops.where(defined, values, INF), axis=0)
    places = ops.concatenate([ops.maximum(last, 0.0) * level for level in levels], axis=0)
    below, above = (
        ops.take_along_axis(ordered, ops.cast(place, "int32"), axis=0)
        for place in (ops.floor(places), ops.ceil(places))
    )
    between = ops.where(
        above > below, below + (above - below) * (places - ops.floor(places)), below
    )
    return ops.where(last >= 0, between, NAN)


@saveable
class Bootstrap(Composite):
    """Logs a metric with a percentile confidence interval, as `name/low` and `name/high`.

    Each replicate counts each example a Poisson number of times, so no rows are kept. The tokens
    or pixels of an example stay together.
    """

    key = "bootstrap"

    metric: Metric = argument(MEMBER, "Any of our metrics that does not keep rows.")
    confidence: float = argument(
        number("a number above 0 and below 1", lambda x: 0 < x < 1),
        "How often the interval should hold the true value.",
        default=0.95,
    )
    replicates: int = argument(integer(2, 100_000), "How many resamples to keep.", default=200)
    seed: int | None = argument(integer(0), "Makes the interval repeatable.", default=None)

    def check(self) -> None:
        if any(
            isinstance(statistic, RowStatistic | Resampled) for statistic in self.metric.statistics
        ):
            raise refusal("metric", "one that neither keeps rows nor is resampled", self.metric)
        self.metric = self.metric.changed(name=self.name or self.metric.name)
        self.direction = self.metric.direction
        self._seed = secrets.randbits(32) if self.seed is None else self.seed

    def default_name(self) -> str:
        return self.metric.name

    def sharers(self) -> tuple[Metric, ...]:
        return (self.metric,)

    def _resampled(self, metric: Metric) -> list[Statistic]:
        return [Resampled(s.reader, s, self.replicates, self._seed) for s in metric.statistics]

    def declare(self) -> tuple[Statistic, ...]:
        counters = (ExampleCount(statistic.reader) for statistic in self.metric.statistics)
        return (*self.metric.statistics, *self._resampled(self.metric), *counters)

    def key_directions(self) -> dict[str, Direction]:
        ends = {
            f"{leaf.name}/{end}": leaf.direction
            for leaf in self.leaves()
            for end in _ENDS
            if not leaf.has_parts
        }
        return self.metric.key_directions() | ends

    def values(self, readout: Readout) -> dict[str, Tensor]:
        plain = self.metric.values(readout)
        return merged(
            self.name, [plain, *(self._interval(leaf, readout) for leaf in self.leaves())]
        )

    def _interval(self, leaf: Metric, readout: Readout) -> dict[str, Tensor]:
        if not readout.sources:
            return {
                f"{key}/{end}": ops.full((), NAN)
                for key in leaf.keyed(leaf.empty())
                for end in _ENDS
            }
        value = leaf.formula(*map(readout.view, self._resampled(leaf)))
        if isinstance(value, Parts):
            keys, replicates = [f"{leaf.name}/{part}" for part in value.names], value.values
        else:
            keys, replicates = [leaf.name], ops.expand_dims(value, 1)
        tail = (1 - self.confidence) / 2
        ends = _quantiles(replicates, (tail, 1 - tail)) + readout.spoiler(leaf.statistics[0])
        return {
            f"{key}/{end}": ends[i, j] for j, key in enumerate(keys) for i, end in enumerate(_ENDS)
        }
