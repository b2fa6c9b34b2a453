"""Error bars."""

import secrets

from keras_metrics_ext.backend import ops
from keras_metrics_ext.backend.types import INF, NAN, Tensor
from keras_metrics_ext.compose.foreign import refuse_foreign
from keras_metrics_ext.compose.members import MEMBER, Wrapper
from keras_metrics_ext.core.arguments import argument, integer, number, refusal
from keras_metrics_ext.core.keys import Result, Role
from keras_metrics_ext.core.metric import Metric
from keras_metrics_ext.core.readout import Readout, Source
from keras_metrics_ext.core.registry import saveable
from keras_metrics_ext.core.statistic import Statistic
from keras_metrics_ext.inputs.shapes import as_float
from keras_metrics_ext.statistics.along import Resampled

CONFIDENCE = number("a number above 0 and below 1", lambda x: 0 < x < 1)


def percentile_interval(replicates: Tensor, confidence: float) -> Tensor:
    """`(..., 2)` ends from `(replicates, ...)` values, skipping the replicates that are NaN."""
    values = as_float(ops.reshape(replicates, (replicates.shape[0], -1)))
    defined, tail = values == values, (1 - confidence) / 2
    last = ops.sum(as_float(defined), axis=0, keepdims=True) - 1.0
    ordered = ops.sort(ops.where(defined, values, INF), axis=0)
    places = ops.concatenate([ops.maximum(last, 0.0) * level for level in (tail, 1 - tail)], axis=0)
    below, above = (
        ops.take_along_axis(ordered, ops.cast(place, "int32"), axis=0)
        for place in (ops.floor(places), ops.ceil(places))
    )
    between = ops.where(
        above > below, below + (above - below) * (places - ops.floor(places)), below
    )
    return ops.reshape(
        ops.transpose(ops.where(last >= 0, between, NAN)), (*replicates.shape[1:], 2)
    )


@saveable
class Bootstrap(Wrapper):
    """Logs a metric with a percentile confidence interval, as `name/low` and `name/high`.

    Each replicate counts each example a Poisson number of times. The tokens or pixels of an
    example stay together. For a metric that keeps rows or scores, the ends are computed when the
    epoch ends, and are NaN in its steps.

    >>> list(Bootstrap("f1", seed=0)([0, 1, 1, 0], [0.1, 0.9, 0.4, 0.6]))
    ['f1', 'f1/low', 'f1/high']
    """

    key = "bootstrap"

    metric: Metric = argument(MEMBER, "Any of our metrics.")
    confidence: float = argument(
        CONFIDENCE, "How often the interval should hold the true value.", default=0.95
    )
    replicates: int = argument(integer(2, 100_000), "How many resamples to keep.", default=200)
    seed: int | None = argument(integer(0), "Makes the interval repeatable.", default=None)

    def check(self) -> None:
        if any(statistic.numbers_examples for statistic in self.metric._statistics):
            raise refusal("metric", "one that is not resampled already", self.metric)
        refuse_foreign(self.metric)
        super().check()
        self._seed = secrets.randbits(32) if self.seed is None else self.seed

    def wrap(self, statistic: Statistic) -> Statistic:
        return Resampled.of(statistic, self.replicates, self._seed)

    def declare(self) -> tuple[Statistic, ...]:
        # Rows are kept once: they give the plain value too.
        return (*super().declare(), *(s for s in self.metric._statistics if not s.keeps_rows))

    def _lend(self, readout: Readout) -> Readout:
        def plain(statistic: Statistic) -> Source | None:
            if not statistic.keeps_rows:
                return readout.source(statistic)
            source = self._together(readout, statistic)
            return source and source._replace(layout=source.layout.changed(resampled=False))

        return readout.through(plain)

    def _resampled(self, readout: Readout) -> list[Result]:
        """The member's results, each with a first axis of replicates."""
        return self.metric._results(self._apart(readout, self.replicates, is_final=False))

    def _results(self, readout: Readout) -> list[Result]:
        plain, results = super()._results(readout), []
        is_heavy = readout.is_running and any(s.keeps_rows for s in self._statistics)
        is_skipped = is_heavy or readout.source(self._statistics[0]) is None
        for result, resampled in zip(
            plain, plain if is_skipped else self._resampled(readout), strict=True
        ):
            results.append(result)
            if result.role is not Role.THRESHOLD:
                if is_skipped:
                    ends = ops.full((*result.value.shape, 2), NAN, "float32")
                else:
                    ends = percentile_interval(resampled.value, self.confidence)
                results.append(result.split(("low", "high"), ends, Role.INTERVAL_END))
        return results
