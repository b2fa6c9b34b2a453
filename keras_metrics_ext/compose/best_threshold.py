"""A count metric at the threshold that suits it best."""

from dataclasses import KW_ONLY

import numpy as np

from keras_metrics_ext.compose.members import MEMBER, Composite
from keras_metrics_ext.core.arguments import argument, refusal
from keras_metrics_ext.core.backend import ops
from keras_metrics_ext.core.readers.scores import CutReader
from keras_metrics_ext.core.registry import saveable
from keras_metrics_ext.core.state import Readout
from keras_metrics_ext.core.statistic import Statistic
from keras_metrics_ext.core.types import INF, NAN, Direction, Tensor
from keras_metrics_ext.metrics.accuracy import Accuracy
from keras_metrics_ext.metrics.counting import CountMetric
from keras_metrics_ext.statistics.counts import CountStatistic
from keras_metrics_ext.statistics.histogram import NUM_BINS, CutStatistic, Histogram


@saveable
class BestThreshold(Composite):
    """Logs a binary count metric's best value over thresholds, and as `name/threshold` where.

    The value is optimistic, because the threshold is chosen on the data that it is scored on. Of
    equally good thresholds, the one nearest 0.5 wins. Several labels share one threshold.
    """

    key = "best"

    metric: CountMetric | Accuracy = argument(MEMBER, "A count metric; its `threshold` is unused.")
    _: KW_ONLY
    num_bins: int | None = argument(
        NUM_BINS, "About how many thresholds to try: by default 8,192.", default=None
    )

    def check(self) -> None:
        metric = self.metric
        counts_only = [type(statistic) for statistic in metric.statistics] == [CountStatistic]
        if not (isinstance(metric, CountMetric | Accuracy) and counts_only):
            raise refusal("metric", "a formula of binary counts, such as F1Score()", metric)
        if metric.has_parts or metric.direction is None:
            raise refusal("metric", "one value that has a `direction`", metric)
        if metric.task == "multiclass" or (
            isinstance(metric, Accuracy) and metric.task == "multilabel"
        ):
            raise refusal(
                "metric", "one for a task that a threshold decides label by label", metric
            )
        self.direction = metric.direction

    def default_name(self) -> str:
        return f"best_{self.metric.name}"

    def key_directions(self) -> dict[str, Direction]:
        return {self.name: self.direction, f"{self.name}/threshold": None}

    def declare(self) -> tuple[Statistic, ...]:
        metric = self.metric
        reader = CutReader(metric.ignore_class, metric.task, metric.num_classes, metric.from_logits)
        return (CutStatistic(reader, self.num_bins),)

    def _search(self, histogram: Histogram) -> tuple[Tensor, Tensor]:
        """The best value and its threshold."""
        thresholds = CutStatistic.thresholds_of(histogram.layout, self.num_bins)
        order = np.argsort(np.abs(thresholds - 0.5), kind="stable").astype("int32")
        values = ops.take(
            self.metric.formula(histogram.counts()), ops.convert_to_tensor(order), axis=-1
        )
        sign = 1.0 if self.direction == "max" else -1.0
        merits = ops.where(values == values, values * sign, -INF)
        best = ops.max(merits, axis=-1)
        threshold = ops.take(ops.convert_to_tensor(thresholds[order]), ops.argmax(merits, axis=-1))
        return ops.where(best > -INF, best * sign, NAN), threshold

    def formula(self, histogram: Histogram) -> Tensor:
        return self._search(histogram)[0]

    def values(self, readout: Readout) -> dict[str, Tensor]:
        value = threshold = self.empty()
        if readout.sources:
            value, threshold = self._search(readout.view(self.statistics[0]))
            value = value + readout.spoiler(self.statistics[0])
            threshold = ops.where(value == value, threshold, NAN)
        return {self.name: value, f"{self.name}/threshold": threshold}
