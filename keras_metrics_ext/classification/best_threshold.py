"""A count metric at the threshold that suits it best."""

from typing import Any, cast

import numpy as np

from keras_metrics_ext.backend import backend, ops
from keras_metrics_ext.backend.types import INF, NAN, Tensor
from keras_metrics_ext.classification.accuracy import Accuracy
from keras_metrics_ext.classification.counting import CountMetric
from keras_metrics_ext.classification.curves import (
    RARER_CLASS,
    KeepsScores,
    class_totals,
    largest_gap,
)
from keras_metrics_ext.classification.operating_points import cut_between
from keras_metrics_ext.classification.readers.decisions import cut_points
from keras_metrics_ext.classification.readers.scores import CutReader
from keras_metrics_ext.classification.statistics.binning import CutStatistic, thresholds_of
from keras_metrics_ext.classification.statistics.bins import (
    as_probabilities,
    thresholds,
)
from keras_metrics_ext.classification.statistics.counts import Counts, CountStatistic
from keras_metrics_ext.classification.statistics.histogram import Histogram
from keras_metrics_ext.classification.statistics.scores import KeptScores, Ranked
from keras_metrics_ext.core.arguments import argument, refusal
from keras_metrics_ext.core.composite import MEMBER, Composite
from keras_metrics_ext.core.keys import Result, Role
from keras_metrics_ext.core.metric import reader_for
from keras_metrics_ext.core.reading import keys_of
from keras_metrics_ext.core.registry import saveable
from keras_metrics_ext.core.types import (
    Argument,
    MetricLike,
)
from keras_metrics_ext.inputs.batch import Layout
from keras_metrics_ext.intervals.cases import of_two_sides
from keras_metrics_ext.intervals.methods import (
    Method,
    OptimismBootstrap,
)
from keras_metrics_ext.state.statistic import Statistic

# Values this close to the best differ by rounding alone.
_ROUNDING = 1e-11
# Among equally good thresholds, one from a fixed grid of this size is preferred.
_ROUND_THRESHOLDS = 8192


@saveable
class BestThreshold(KeepsScores, Composite):
    """Logs a binary count metric's best value over thresholds, and that threshold.

    The value is optimistic, because the threshold is chosen on the data that it is scored on. Of
    equally good thresholds, one near 0.5 wins. Multi-label data shares one threshold.

    >>> float(BestThreshold("f1")([0, 1, 1, 0], [0.1, 0.3, 0.4, 0.2])["best_f1"])
    1.0
    """

    key = "best"
    _undefined_when = "no threshold gives its metric a value"

    metric: Argument[MetricLike, CountMetric | Accuracy] = argument(
        MEMBER, "A count metric; its `threshold` is unused."
    )

    def check(self) -> None:
        metric = self.metric
        counts_only = [type(statistic) for statistic in metric._statistics] == [CountStatistic]
        if not (isinstance(metric, CountMetric | Accuracy) and counts_only):
            raise refusal("metric", "a formula of binary counts, such as F1Score()", metric)
        if list(keys_of(metric)) != [metric.name] or metric.direction is None:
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

    def declare(self) -> tuple[Statistic, ...]:
        metric = self.metric
        reader = reader_for(metric, CutReader, metric.task, metric.num_classes, metric.from_logits)
        return self._declared(CutStatistic(reader, self.num_bins))

    def _merits(self, values: Tensor) -> Tensor:
        return ops.where(values == values, values if self.direction == "max" else -values, -INF)

    def _best(self, merit: Tensor, threshold: Tensor) -> Tensor:
        pair = [merit if self.direction == "max" else -merit, threshold]
        return ops.where(ops.expand_dims(merit > -INF, -1), ops.stack(pair, axis=-1), NAN)

    def _among_bins(self, histogram: Histogram) -> Tensor:
        cuts = thresholds_of(histogram, self.num_bins)
        order = np.argsort(np.abs(cuts - 0.5), kind="stable").astype("int32")
        values = self.metric.formula(histogram.counts())
        merits = self._merits(ops.take(values, ops.convert_to_tensor(order), axis=-1))
        threshold = ops.take(ops.convert_to_tensor(cuts[order]), ops.argmax(merits, axis=-1))
        return self._best(ops.max(merits, axis=-1), threshold)

    def _at_each_score(self, ranked: Ranked) -> tuple[np.ndarray, np.ndarray]:
        """Return the distinct scores from the highest down, and the value above each and
        below all.
        """
        layout = ranked.layout
        metric = self.metric
        if layout.kind == "multilabel" and isinstance(metric, CountMetric):
            average, classes = metric.resolve(layout)
            ranked = ranked.select(classes)
            if average in ("macro", "weighted"):
                return self._mean_of_labels(metric, ranked, average)
            counts, scores = _counts_above(ranked.pooled())
            return scores, metric.defined_score(counts)[:, 0]
        counts, scores = _counts_above(ranked)
        return scores, cast(Tensor, metric.formula(counts))

    def _mean_of_labels(
        self, metric: CountMetric, ranked: Ranked, average: str
    ) -> tuple[np.ndarray, np.ndarray]:
        """Average over labels at each threshold. A label's value changes only at its own scores."""
        support = ranked.support
        weights = support if average == "weighted" and support.any() else np.ones_like(support)
        places = []
        changes = []
        for label, weight in enumerate(weights):
            counts, scores = _counts_above(ranked.select((label,)))
            values = metric.defined_score(counts)[:, 0]
            terms = weight * np.stack([np.nan_to_num(values), values == values])
            places.append(np.append(INF, scores))
            changes.append(np.diff(terms, prepend=0.0))
        scores, sums = backend.sum_ties(np.concatenate(places)[None], np.hstack(changes)[:, None])
        total, weight = np.cumsum(sums, axis=-1)[:, 0]
        return scores[0, 1:], np.where(weight > _ROUNDING * weights.max(), total / weight, NAN)

    def _in_resamples(self, ranked: Ranked) -> np.ndarray:
        """Find one label's best value in all resamples at once, with a score as the threshold."""
        histogram = ranked.histogram()
        sides = histogram.positives, histogram.negatives
        positives, negatives = (np.concatenate([0 * x[..., :1], x], axis=-1) for x in sides)
        counts = Histogram(ranked.layout.changed(resampled=False), positives, negatives).counts()
        scores = np.append(INF, np.asarray(histogram.scores))
        merits = self._merits(self.metric.formula(counts))
        merits = np.where(scores > (-INF if ranked.are_logits else 0), merits, -INF)
        cuts = as_probabilities(scores) if ranked.are_logits else np.minimum(scores, 1)
        return self._best(merits.max(axis=-1), cuts[merits.argmax(axis=-1)])

    def _among_scores(self, ranked: Ranked) -> np.ndarray:
        if ranked.positives.ndim > 2 and ranked.scores.shape[:-1] == (1,):
            return self._in_resamples(ranked)
        if ranked.positives.ndim > 2:
            pairs = zip(ranked.positives, ranked.negatives, strict=True)
            scores = np.broadcast_to(ranked.scores, ranked.positives.shape)
            return np.array(
                [
                    self._among_scores(ranked.with_tensors(s, *p))
                    for s, p in zip(scores, pairs, strict=True)
                ]
            )
        scores, values = self._at_each_score(ranked)
        # No threshold calls the lowest possible score positive.
        merits = self._merits(
            values[:-1] if scores[-1:] == (-INF if ranked.are_logits else 0) else values
        )
        is_best = merits >= (best := merits.max()) - _ROUNDING * abs(best)
        cuts = thresholds(_ROUND_THRESHOLDS)
        cuts = cuts[np.argsort(np.abs(cuts - 0.5), kind="stable")]
        hits = is_best[np.searchsorted(-scores, -cut_points(cuts, ranked.are_logits, "float32"))]
        if hits.any() or best == -INF:
            return self._best(best, cuts[hits.argmax()])
        edges = np.concatenate([[INF], scores, [-INF]])
        places = np.flatnonzero(is_best)
        place = places[np.abs(edges[places] - (0.0 if ranked.are_logits else 0.5)).argmin()]
        return self._best(
            best, cut_between(edges[place + 1], edges[place], ranked.are_logits, False, self)
        )

    def formula(self, view: Any, running: Histogram | None = None) -> Tensor:
        """Return the best value and its threshold, along the last axis."""
        view = running if view is None else view
        if isinstance(view, KeptScores):
            best = self._of_kept(view, lambda kept: kept.apply(self._among_scores, (2,)), True)
        else:
            best = self._among_bins(view)
        if view.layout.link != "margin":
            return best
        value, chance = ops.unstack(best, axis=-1)
        return ops.stack([value, ops.log(chance / (1.0 - chance))], axis=-1)

    def _method(self, layout: Layout) -> Method:
        return OptimismBootstrap(self.metric._limits, RARER_CLASS)

    def _cases(self, *views: Any) -> np.ndarray:
        totals = class_totals(*views).pooled()
        return of_two_sides(totals.tp, totals.tn)

    def blank(self) -> Tensor:
        return ops.full((2,), NAN, "float32")

    def _named(self, value: Any) -> list[Result]:
        threshold = Result(f"{self.name}/threshold", value[..., 1], None, Role.THRESHOLD)
        return [Result(self.name, value[..., 0], self.direction), threshold]

    def _binning_error(self, bins: Histogram) -> float:
        hopeful = self._merits(self.metric.formula(bins.untied(True).counts())).max(axis=-1)
        return largest_gap(self._merits(self._among_bins(bins)[..., 0]), hopeful)


def _counts_above(ranked: Ranked) -> tuple[Counts, np.ndarray]:
    """Return one class's counts at each threshold, starting with no positive, and the distinct
    scores.
    """
    histogram = ranked.histogram()
    used, scores = histogram.used()
    sides = histogram.positives, histogram.negatives
    positives, negatives = (np.append(0.0, x[0][used])[None] for x in sides)
    return Histogram(ranked.layout.changed(resampled=False), positives, negatives).counts(), scores
