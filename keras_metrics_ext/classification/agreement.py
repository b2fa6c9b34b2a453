"""Agreement beyond chance.

The textbook forms subtract squares of the total, which cancel in float32. These are the same
quantities as sums of products of single cells.
"""

from typing import Literal

from keras_metrics_ext.backend import backend, ops
from keras_metrics_ext.backend.types import NAN, Tensor
from keras_metrics_ext.classification.counting import (
    OverallMetric,
    UndefinedAsNaN,
)
from keras_metrics_ext.classification.readers.decisions import SubsetReader
from keras_metrics_ext.classification.statistics.counts import (
    Counts,
    CountStatistic,
    over_classes,
    sum_after,
)
from keras_metrics_ext.classification.statistics.distances import DistanceStatistic
from keras_metrics_ext.core.arguments import argument, one_of, refusal
from keras_metrics_ext.core.keys import Parts, Result
from keras_metrics_ext.core.notices import explain_nan
from keras_metrics_ext.core.registry import alias, register
from keras_metrics_ext.core.sums import Sums
from keras_metrics_ext.inputs.batch import Layout
from keras_metrics_ext.intervals.estimates import SIGNED_UNIT_RANGE
from keras_metrics_ext.intervals.methods import JackknifeT, Method
from keras_metrics_ext.state.statistic import Statistic
from keras_metrics_ext.state.view import StateView


def _covariance(counts: Counts) -> Tensor:
    return counts.tp * counts.tn - counts.fp * counts.fn


class MatthewsCorrelation(OverallMetric):
    """The correlation between labels and predictions, from -1 to 1.

    Formula: (tp tn - fp fn) / sqrt((tp + fp) (tp + fn) (tn + fp) (tn + fn)).

    >>> y_true, y_pred = [0, 1, 1, 0, 1, 0, 0], [0.1, 0.9, 0.4, 0.6, 0.8, 0.3, 0.2]
    >>> metric = MatthewsCorrelation()
    >>> metric.update_state(y_true, y_pred)
    >>> round(float(metric.result()), 3)
    0.417

    References:
        Matthews (1975), Comparison of the predicted and observed secondary structure of T4 phage
        lysozyme.
        Gorodkin (2004), Comparing two K-category assignments by a K-category correlation
        coefficient.
    """

    key = "mcc"
    _limits = SIGNED_UNIT_RANGE

    def _terms(self, counts: Counts) -> tuple[Tensor, Tensor, Tensor]:
        counts = counts.shares()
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
    them occur. That is scikit-learn's value with `labels=range(num_classes)`. With `labels` and no
    `average`, as in scikit-learn, only samples whose true and predicted class are both among them
    count, and a distance is one of places in `labels`.

    Formula: 1 - the observed disagreement / that expected by chance.

    >>> y_true, y_pred = [0, 1, 1, 0, 1, 0, 0], [0.1, 0.9, 0.4, 0.6, 0.8, 0.3, 0.2]
    >>> metric = CohenKappa()
    >>> metric.update_state(y_true, y_pred)
    >>> round(float(metric.result()), 3)
    0.417

    References:
        Cohen (1960), A coefficient of agreement for nominal scales. It has no weights; those
        are as in scikit-learn's `cohen_kappa_score`.
    """

    key = "kappa"
    _limits = SIGNED_UNIT_RANGE

    weights: Literal["linear", "quadratic"] | None = argument(
        one_of("linear", "quadratic", None),
        '"linear" or "quadratic" prices a mistake by its distance, for ordered classes.',
        default=None,
    )

    def check(self) -> None:
        super().check()
        if self.weights and self.picks_classes and not self.subset:
            raise refusal("weights", "None with `average` or `class_id`", self.weights)

    @property
    def subset(self) -> tuple[int, ...] | None:
        return self.labels if self.average == "auto" else None

    def declare(self) -> tuple[Statistic, ...]:
        reader = self.reader()
        if self.subset:
            reader = SubsetReader(**vars(reader), labels=self.subset)
        if self.weights is None:
            return (CountStatistic(reader),)
        power = 1 if self.weights == "linear" else 2
        return CountStatistic(reader), DistanceStatistic(reader, power, self.subset)

    def _method(self, layout: Layout) -> Method:
        # A distance is no function of one class's counts.
        return JackknifeT(self._limits) if self.weights else super()._method(layout)

    def _terms(self, counts: Counts) -> tuple[Tensor, Tensor]:
        c = counts.shares()
        return 2.0 * _covariance(c), c.support * (c.tn + c.fn) + c.predicted * (c.tn + c.fp)

    def score(self, counts: Counts) -> Tensor:
        agreement, chance = self._terms(counts)
        return agreement / chance

    def overall(self, counts: Counts) -> Tensor:
        agreement, chance = map(over_classes, self._terms(counts))
        return agreement / chance

    def _has_no_ordered_classes(self, layout: Layout) -> bool:
        return bool(self.weights) and layout.kind == "multilabel" and layout.width > 1

    def _review(self, results: list[Result], state_view: StateView) -> None:
        if self._has_no_ordered_classes(state_view.snapshot(self._statistics[0]).layout):
            message = (
                f"NaN in `{self.name}`: its weights need one ordered class for each row, and it "
                "got multi-label rows. For cumulative ordinal labels, count the flags of each row "
                "and the probabilities above 0.5, as in `Transformed(CohenKappa(weights=..., "
                "num_classes=...), y_true=count, y_pred=count)`."
            )
            explain_nan(self, "ordinal", message)
        super()._review(results, state_view)

    def formula(self, view: Counts | Sums, distance: Tensor | None = None) -> Tensor | Parts:
        is_whole = self.subset or not self.picks_classes
        if self._has_no_ordered_classes(view.layout):
            value = super().formula(view)
            return (
                value._replace(values=value.values + NAN)
                if isinstance(value, Parts)
                else value + NAN
            )
        if isinstance(view, Sums) or view.layout.kind != "multiclass" or not is_whole:
            return super().formula(view)
        self.check_classes(view.layout.width)
        if distance is None:
            return backend.finite_or(self.overall(view), self.zero_division)
        by_chance = _linear_chance if self.weights == "linear" else _quadratic_chance
        counts = view.select(self.subset)
        total = over_classes(counts.support)
        shares = (x / ops.expand_dims(total, -1) for x in (counts.support, counts.predicted))
        return backend.finite_or(1.0 - distance / total / by_chance(*shares), self.zero_division)


def _linear_chance(true: Tensor, predicted: Tensor) -> Tensor:
    """Return the total distance for shuffled predictions. Each gap counts the pairs across it."""
    across = ops.cumsum(true, axis=-1) * sum_after(predicted)
    across = across + ops.cumsum(predicted, axis=-1) * sum_after(true)
    return over_classes(across) / over_classes(true)


def _quadratic_chance(true: Tensor, predicted: Tensor) -> Tensor:
    ids = ops.arange(true.shape[-1], dtype="float32")
    total = over_classes(true)
    # About the nearest whole class, so that a dominant one drops out exactly.
    offsets = ids - ops.expand_dims(ops.round(over_classes(true * ids) / total), -1)
    drift = over_classes(true * offsets) * over_classes(predicted * offsets) / total
    return over_classes((true + predicted) * offsets * offsets) - 2.0 * drift


mcc = register(MatthewsCorrelation)
kappa = register(CohenKappa)
qwk = alias(
    CohenKappa,
    "qwk",
    averages=(),
    example=">>> round(float(qwk([0, 1, 2, 2], [0, 2, 2, 1], num_classes=3)), 3)\n0.636",
    weights="quadratic",
)
