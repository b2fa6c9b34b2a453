"""Agreement beyond chance.

The textbook forms subtract squares of the total, which cancel in float32. These are the same
quantities as sums of products of single cells.
"""

from keras_metrics_ext.core.arguments import argument, one_of, refusal
from keras_metrics_ext.core.backend import ops
from keras_metrics_ext.core.metric import Parts
from keras_metrics_ext.core.registry import alias, register
from keras_metrics_ext.core.statistic import Statistic
from keras_metrics_ext.core.types import Tensor
from keras_metrics_ext.metrics.counting import OverallMetric, UndefinedAsNaN, finite_or
from keras_metrics_ext.statistics.counts import Counts, over_classes, sum_after
from keras_metrics_ext.statistics.distances import DistanceStatistic
from keras_metrics_ext.statistics.sums import Sums


def _covariance(counts: Counts) -> Tensor:
    return counts.tp * counts.tn - counts.fp * counts.fn


class MatthewsCorrelation(OverallMetric):
    """The correlation between labels and predictions, from -1 to 1."""

    key = "mcc"

    def _terms(self, counts: Counts) -> tuple[Tensor, Tensor, Tensor]:
        true_spread = counts.support * (counts.tn + counts.fp)
        return _covariance(counts), true_spread, counts.predicted * (counts.tn + counts.fn)

    def _ratio(self, covariance: Tensor, true_spread: Tensor, predicted_spread: Tensor) -> Tensor:
        return covariance / (ops.sqrt(true_spread) * ops.sqrt(predicted_spread))

    def score(self, counts: Counts) -> Tensor:
        return self._ratio(*self._terms(counts))

    def overall(self, counts: Counts) -> Tensor:
        return self._ratio(*map(over_classes, self._terms(counts)))


class CohenKappa(UndefinedAsNaN, OverallMetric):
    """Agreement beyond chance: 1 is perfect, and 0 is what guessing gets.

    With `weights`, a distance is a difference of class ids, whether or not the classes between
    them occur. That is scikit-learn's value with `labels=range(num_classes)`.
    """

    key = "kappa"

    weights: str | None = argument(
        one_of("linear", "quadratic", None),
        '"linear" or "quadratic" prices a mistake by its distance, for ordered classes.',
        default=None,
    )

    def check(self) -> None:
        super().check()
        if self.weights and self.picks_classes:
            raise refusal("weights", "None with `average`, `class_id` or `labels`", self.weights)

    def declare(self) -> tuple[Statistic, ...]:
        if self.weights is None:
            return super().declare()
        power = 1 if self.weights == "linear" else 2
        return (*super().declare(), DistanceStatistic(self.reader(), power))

    def _chance(self, counts: Counts) -> Tensor:
        return counts.support * (counts.tn + counts.fn) + counts.predicted * (counts.tn + counts.fp)

    def score(self, counts: Counts) -> Tensor:
        return 2.0 * _covariance(counts) / self._chance(counts)

    def overall(self, counts: Counts) -> Tensor:
        return 2.0 * over_classes(_covariance(counts)) / over_classes(self._chance(counts))

    def formula(self, view: Counts | Sums, distance: Tensor | None = None) -> Tensor | Parts:
        if distance is None or isinstance(view, Sums) or view.layout.kind != "multiclass":
            return super().formula(view)
        by_chance = _linear_chance if self.weights == "linear" else _quadratic_chance
        return finite_or(
            1.0 - distance / by_chance(view.support, view.predicted), self.zero_division
        )


def _linear_chance(true: Tensor, predicted: Tensor) -> Tensor:
    """The total distance if predictions were shuffled: each gap counts the pairs across it."""
    across = ops.cumsum(true, axis=-1) * sum_after(predicted)
    across = across + ops.cumsum(predicted, axis=-1) * sum_after(true)
    return over_classes(across) / over_classes(true)


def _quadratic_chance(true: Tensor, predicted: Tensor) -> Tensor:
    ids, total = ops.arange(true.shape[-1], dtype="float32"), over_classes(true)
    # About the nearest whole class, so that a dominant one drops out exactly.
    offsets = ids - ops.expand_dims(ops.round(over_classes(true * ids) / total), -1)
    drift = over_classes(true * offsets) * over_classes(predicted * offsets) / total
    return over_classes((true + predicted) * offsets * offsets) - 2.0 * drift


mcc = register(MatthewsCorrelation)
kappa = register(CohenKappa)
qwk = alias(CohenKappa, "qwk", averages=(), weights="quadratic")
