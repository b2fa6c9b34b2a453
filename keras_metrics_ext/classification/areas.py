"""Areas under the curves, and other summaries of a whole curve."""

from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY
from typing import Any, Literal

import numpy as np

from keras_metrics_ext.backend import ops
from keras_metrics_ext.backend.types import NAN, Tensor
from keras_metrics_ext.classification.counting import WITH_SAMPLES
from keras_metrics_ext.classification.curves import RARER_CLASS, CurveMetric, class_totals
from keras_metrics_ext.classification.statistics.binning import PairStatistic
from keras_metrics_ext.classification.statistics.histogram import Histogram
from keras_metrics_ext.classification.statistics.scores import KeptScores, Ranked
from keras_metrics_ext.core.arguments import (
    argument,
    number,
    one_of,
    refusal,
)
from keras_metrics_ext.core.keys import Parts, in_columns
from keras_metrics_ext.core.registry import register
from keras_metrics_ext.inputs.batch import Layout
from keras_metrics_ext.inputs.shapes import as_float, mean_of_defined, share
from keras_metrics_ext.intervals.methods import (
    DeLongsMethod,
    EffectiveWilson,
    Method,
    OptimismBootstrap,
)
from keras_metrics_ext.intervals.shares import WidestGap
from keras_metrics_ext.state.statistic import Statistic


def _over_bins(x: Tensor) -> Tensor:
    return ops.sum(x, axis=-1)


def _placements(histogram: Histogram) -> tuple[Any, Any, Any]:
    """Return the area and DeLong's placement values of the positives and negatives, with their
    weights.
    """
    h = histogram
    of_positives = 1 - h.fpr + h.fpr_steps / 2
    of_negatives = h.recall - h.recall_steps / 2
    area = _over_bins(h.fpr_steps * of_negatives)
    return area, (of_positives, h.positives), (of_negatives, h.negatives)


def _variance_of_mean(deviations: np.ndarray, counts: np.ndarray) -> np.ndarray:
    total = _over_bins(counts)
    return _over_bins(counts * deviations**2) / (total * (total - 1))


class ROCAUC(CurveMetric):
    """The area under the ROC curve: the chance that a positive outscores a negative.

    Formula: P(positive's score > negative's) + P(equal) / 2.

    >>> y_true, y_pred = [0, 1, 1, 0, 1, 0, 0], [0.1, 0.9, 0.4, 0.6, 0.8, 0.3, 0.2]
    >>> metric = ROCAUC()
    >>> metric.update_state(y_true, y_pred)
    >>> round(float(metric.result()), 3)
    0.917

    References:
        Hanley and McNeil (1982), The meaning and use of the area under a receiver operating
        characteristic (ROC) curve.
        Hand and Till (2001), A simple generalisation of the area under the ROC curve for multiple
        class classification problems.
        McClish (1989), Analyzing a portion of the ROC curve.
    """

    key = "roc_auc"
    averages = WITH_SAMPLES

    _: KW_ONLY
    multi_class: Literal["ovr", "ovo"] = argument(
        one_of("ovr", "ovo"),
        'Each class against the rest ("ovr"), or against each other one ("ovo").',
        default="ovr",
    )
    max_fpr: float | None = argument(
        number("a number above 0 and at most 1", lambda x: 0 < x <= 1),
        "Stop at this false positive rate, and standardize the area as scikit-learn does.",
        default=None,
    )

    def check(self) -> None:
        super().check()
        is_plain = self.class_id is None and not (self.labels or self.max_fpr)
        if self.multi_class == "ovo" and not (
            is_plain and self.average in ("auto", "macro", "weighted")
        ):
            allowed = '"ovr", except for a macro or weighted average of all classes\' whole curves'
            raise refusal("multi_class", allowed, self.multi_class)

    def declare(self) -> tuple[Statistic, ...]:
        if self.multi_class == "ovr":
            return super().declare()
        return self._declared(PairStatistic(self.reader(), self.num_bins))

    def class_average(self, layout: Layout) -> str | None:
        is_by_pairs = self.multi_class == "ovo" and layout.kind == "multiclass"
        return "whole" if is_by_pairs else super().class_average(layout)

    def _on_curves(self) -> Method:
        # A part of the area ends at a threshold that the data sets.
        return (
            super()._on_curves()
            if self.max_fpr
            else EffectiveWilson(which=RARER_CLASS, worth=3.0, has_two_samples=True)
        )

    def _is_plain(self) -> bool:
        """Return whether this is the plain one-vs-rest area, computed from kept scores."""
        is_whole = (
            self.multi_class == "ovr" and not self.max_fpr and type(self).score is ROCAUC.score
        )
        return is_whole and self._statistics[0].keeps_rows

    def _is_cheap_to_leave_out(self) -> bool:
        return self._is_plain() or super()._is_cheap_to_leave_out()

    def changes(self, histogram: Histogram, weight: float) -> tuple[float, Any, Any]:
        area, *sides = _placements(histogram)
        of_positive, of_negative = (
            weight * (placements - area) / (weights.sum() - weight) for placements, weights in sides
        )
        return area, of_positive, of_negative

    def _textbook_methods(self) -> Mapping[str, Method]:
        method = DeLongsMethod(sides=self._sides, variance=self._delongs_variance)
        return {"delong": method} if self._is_plain() else {}

    def _sides(self, kept: KeptScores, running: Any) -> np.ndarray:
        totals = class_totals(kept).select(self.resolve(kept.layout)[1])
        return np.stack([totals.tp, totals.tn], axis=-2)

    def _delongs_variance(self, kept: KeptScores, running: Any) -> np.ndarray:
        def variance(ranked: Ranked) -> Any:
            area, *sides = _placements(ranked.histogram())
            return sum(_variance_of_mean(x - area[..., None], counts) for x, counts in sides)

        values = in_columns(self._of_scores(variance, kept))[None]
        return values if self.resolve(kept.layout)[0] in ("binary", None) else values * NAN

    def _combined(self, view: Any, score: Callable[[Any], Tensor]) -> Tensor | Parts:
        if self.multi_class == "ovr" or view.layout.kind != "multiclass" or view.layout.width == 2:
            return super()._combined(view, score)
        # The pairs' mean is an area against the rest, with each other class's rows reweighted.
        sizes = share(view.support, ops.sum(view.support, axis=-1, keepdims=True))
        own = ops.expand_dims(sizes, -1)
        other = ops.expand_dims(sizes, -2)
        pairs = as_float((own > 0) & (other > 0)) * (1.0 - as_float(ops.eye(view.layout.width)))
        pairs = pairs * (own + other) if self.average == "weighted" else pairs
        values = score(view.against_each(share(pairs, other + 0.0 * own)))
        return mean_of_defined(values, ops.sum(pairs, axis=-1))

    def score(self, histogram: Histogram) -> Tensor:
        if self.max_fpr is None:
            beaten_by = (histogram.tp - 0.5 * histogram.positives) / histogram.tp[..., -1:]
            return _over_bins(histogram.negatives * beaten_by) / _over_bins(histogram.negatives)
        run = histogram.fpr_steps
        rise = histogram.recall_steps
        width = ops.minimum(ops.maximum(self.max_fpr - (histogram.fpr - run), 0.0), run)
        height = histogram.recall - rise + 0.5 * rise * share(width, run)
        by_chance = 0.5 * self.max_fpr**2
        return 0.5 + 0.5 * (_over_bins(width * height) - by_chance) / (self.max_fpr - by_chance)


class AveragePrecision(CurveMetric):
    """The mean of the precision at each positive: the area under the precision-recall steps.

    Formula: the sum over thresholds of (the rise in recall) times precision.

    >>> y_true, y_pred = [0, 1, 1, 0, 1, 0, 0], [0.1, 0.9, 0.4, 0.6, 0.8, 0.3, 0.2]
    >>> metric = AveragePrecision()
    >>> metric.update_state(y_true, y_pred)
    >>> round(float(metric.result()), 3)
    0.917
    """

    key = "average_precision"
    averages = WITH_SAMPLES
    curve_kind = "precision_recall"
    _undefined_when = "no positive occurs"

    def is_defined(self, histogram: Histogram) -> Tensor:
        return histogram.present

    def _on_curves(self) -> Method:
        return EffectiveWilson(which=RARER_CLASS)

    def _is_cheap_to_leave_out(self) -> bool:
        return type(self).score is AveragePrecision.score

    def changes(self, histogram: Histogram, weight: float) -> tuple[float, Any, Any]:
        h = histogram
        area = self.score(h)
        # Without the row, precision changes in its own bin and in all below it.
        rest = h.tp + h.fp - weight
        less_positive, less_negative = (
            np.where(rest > 1e-9 * weight, x / rest, 0.0) for x in (h.tp - weight, h.tp)
        )
        gain_positive, gain_negative = (
            np.cumsum((h.positives * (x - h.precision))[::-1])[::-1]
            for x in (less_positive, less_negative)
        )
        without = (area * h.support + gain_positive - weight * less_positive) / (h.support - weight)
        return area, area - without, -gain_negative / h.support

    def extremes(self, histogram: Histogram) -> list[Tensor]:
        h = histogram
        least = ops.minimum(histogram.positives, 1.0)
        # At worst a bin's positives come last, and precision rises along a concave line.
        first = h.tp - h.positives + least
        worst = _over_bins(h.positives * (share(first, first + h.fp) + h.precision)) / (
            2 * h.support
        )
        return [self.defined_score(h.untied(True)), worst]

    def score(self, histogram: Histogram) -> Tensor:
        return _over_bins(histogram.positives * histogram.precision) / histogram.support


class EqualErrorRate(CurveMetric):
    """The false positive rate where the ROC curve makes it equal the false negative rate.

    >>> y_true, y_pred = [0, 1, 1, 0, 1, 0, 0], [0.1, 0.9, 0.4, 0.6, 0.8, 0.3, 0.2]
    >>> metric = EqualErrorRate()
    >>> metric.update_state(y_true, y_pred)
    >>> round(float(metric.result()), 3)
    0.25
    """

    key = "eer"
    direction = "min"

    def score(self, histogram: Histogram) -> Tensor:
        run = histogram.fpr_steps
        step = histogram.fpr_steps + histogram.recall_steps
        still_to_go = 1.0 - (histogram.fpr + histogram.recall - step)
        return _over_bins(run * ops.clip(share(still_to_go, step), 0.0, 1.0))


class KolmogorovSmirnov(CurveMetric):
    """The widest gap between the score distributions of positives and negatives.

    Formula: the maximum over thresholds of |recall - fpr|.

    >>> y_true, y_pred = [0, 1, 1, 0, 1, 0, 0], [0.1, 0.9, 0.4, 0.6, 0.8, 0.3, 0.2]
    >>> metric = KolmogorovSmirnov()
    >>> metric.update_state(y_true, y_pred)
    >>> round(float(metric.result()), 3)
    0.75

    References:
        Smirnov (1948), Table for estimating the goodness of fit of empirical distributions.
    """

    key = "ks"

    def _on_curves(self) -> Method:
        return OptimismBootstrap(which=RARER_CLASS, kind=WidestGap)

    def score(self, histogram: Histogram) -> Tensor:
        return ops.max(ops.abs(histogram.recall - histogram.fpr), axis=-1)


roc_auc = register(ROCAUC)
average_precision = register(AveragePrecision)
eer = register(EqualErrorRate)
ks = register(KolmogorovSmirnov)
