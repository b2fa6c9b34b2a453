"""The best that a curve offers under a condition, and the threshold that gives it."""

from typing import Any

import numpy as np

from keras_metrics_ext.backend import backend, on_host, ops
from keras_metrics_ext.backend.types import INF, Tensor
from keras_metrics_ext.classification.curves import RARER_CLASS, CurveMetric
from keras_metrics_ext.classification.statistics.bins import as_probabilities
from keras_metrics_ext.classification.statistics.histogram import Histogram
from keras_metrics_ext.core.arguments import (
    PROBABILITY,
    argument,
    refusal,
)
from keras_metrics_ext.core.keys import in_columns
from keras_metrics_ext.core.metric import Metric
from keras_metrics_ext.core.notices import warn_once
from keras_metrics_ext.core.registry import register
from keras_metrics_ext.intervals.methods import Method, OptimismBootstrap


def _rounding() -> float:
    """Return the tolerance that lets a rate equal to its target pass, however the two were
    rounded.
    """
    return 2.0**-40 if backend.is_host else 2.0**-22


class OperatingPoint(CurveMetric):
    """The best value among the points of a curve that meet a condition; 0 if none does."""

    def merits(self, histogram: Histogram) -> tuple[Tensor, Tensor]:
        """Return each point's value, and whether it meets the condition."""
        raise NotImplementedError

    def score(self, histogram: Histogram) -> Tensor:
        values, allowed = self.merits(histogram)
        return ops.max(ops.where(allowed, values, 0.0), axis=-1)

    @on_host()
    def threshold(self, class_id: int | None = None, as_logit: bool = False) -> float:
        """Return the threshold to deploy.

        Predicting the scores above it as positive gives this value.

        Of equally good thresholds it is the highest, and it lies midway between two scores. For
        a model with a hinge loss it is a margin.

        Args:
            class_id: The class, unless there is a positive one or the average is "micro".
            as_logit: Whether to give a logit, which cannot saturate, in place of a probability.
        """
        if class_id is None and self.resolve(self.scores_by_class().layout)[0] not in (
            "binary",
            "micro",
        ):
            raise refusal("class_id", "given, as each class has its own threshold", class_id)
        histogram = self._histogram_of(class_id)
        used, scores = histogram.used()
        values, allowed = (x[0][used] for x in self.merits(histogram))
        merits = np.where(allowed, values, 0.0)
        if not merits.max(initial=0.0) > 0:
            raise ValueError(f"No threshold meets the condition of `{self.name}` on this data.")
        best = int(merits.argmax())
        above = scores[best]
        below = scores[best + 1] if best + 1 < len(scores) else -INF
        if histogram.scores is None:
            below = above  # A bin's lower edge.
        as_logit = as_logit or histogram.layout.link == "margin"
        return cut_between(below, above, histogram.are_logits, as_logit, self)


def cut_between(
    below: float, above: float, are_logits: bool, as_logit: bool, metric: Metric
) -> float:
    """Return a threshold that `above` exceeds and `below` does not, also as float32."""
    is_unbounded = are_logits or above < 0 or -INF < below < 0
    below = max(below, above - 2.0 if is_unbounded else 0.0 if above else -1.0)
    cut = (below + above) / 2 if above < INF else max(below + 1.0, 0.0)
    cut = below if np.float32(cut) == above and np.float32(below) < above else cut
    if as_logit:
        return float(cut if are_logits else np.log(cut) - np.log1p(-cut))
    chance = float(as_probabilities(np.array(cut))) if are_logits else float(cut)
    if are_logits and below < above and not below <= np.log(chance) - np.log1p(-chance) < above:
        message = (
            f"The threshold of `{metric.name}` is the logit {cut:.9g}, which no probability can "
            "stand for."
        )
        warn_once(metric, "saturated", f"{message} Compare the logits with that.", UserWarning)
    return chance


class RecallAtPrecision(OperatingPoint):
    """The highest recall at which precision is at least `precision`; 0 if there is none.

    >>> y_true, y_pred = [0, 1, 1, 0, 1, 0, 0], [0.1, 0.9, 0.4, 0.6, 0.8, 0.3, 0.2]
    >>> metric = RecallAtPrecision()
    >>> metric.update_state(y_true, y_pred)
    >>> round(float(metric.result()), 3)
    0.667
    """

    key = "recall_at_precision"
    curve_kind = "precision_recall"

    precision: float = argument(PROBABILITY, "The least precision to accept.", default=0.9)

    def merits(self, histogram: Histogram) -> tuple[Tensor, Tensor]:
        return histogram.recall, histogram.precision >= self.precision * (1 - _rounding())

    def _with_an_outlier(self, weight: float, *views: Any) -> np.ndarray:
        def score(view: Any) -> Tensor:
            return self.defined_score(view.histogram().with_a_top_negative(weight))

        return in_columns(self._scored(score, *views))[None]

    def _on_curves(self) -> Method:
        return OptimismBootstrap(which=RARER_CLASS, with_an_outlier=self._with_an_outlier)


class PrecisionAtRecall(OperatingPoint):
    """The highest precision at which recall is at least `recall`.

    >>> y_true, y_pred = [0, 1, 1, 0, 1, 0, 0], [0.1, 0.9, 0.4, 0.6, 0.8, 0.3, 0.2]
    >>> metric = PrecisionAtRecall()
    >>> metric.update_state(y_true, y_pred)
    >>> round(float(metric.result()), 3)
    0.75
    """

    key = "precision_at_recall"
    curve_kind = "precision_recall"

    recall: float = argument(PROBABILITY, "The least recall to accept.", default=0.9)

    def merits(self, histogram: Histogram) -> tuple[Tensor, Tensor]:
        return histogram.precision, histogram.recall >= self.recall * (1 - _rounding())


class RecallAtFPR(OperatingPoint):
    """The highest recall at which the false positive rate is at most `fpr`.

    >>> y_true, y_pred = [0, 1, 1, 0, 1, 0, 0], [0.1, 0.9, 0.4, 0.6, 0.8, 0.3, 0.2]
    >>> metric = RecallAtFPR()
    >>> metric.update_state(y_true, y_pred)
    >>> round(float(metric.result()), 3)
    0.667
    """

    key = "recall_at_fpr"

    fpr: float = argument(PROBABILITY, "The highest false positive rate to accept.", default=0.01)

    def merits(self, histogram: Histogram) -> tuple[Tensor, Tensor]:
        return histogram.recall, histogram.fpr <= self.fpr * (1 + _rounding())


class SpecificityAtSensitivity(OperatingPoint):
    """The highest specificity at which recall is at least `sensitivity`.

    >>> y_true, y_pred = [0, 1, 1, 0, 1, 0, 0], [0.1, 0.9, 0.4, 0.6, 0.8, 0.3, 0.2]
    >>> metric = SpecificityAtSensitivity()
    >>> metric.update_state(y_true, y_pred)
    >>> round(float(metric.result()), 3)
    0.75
    """

    key = "specificity_at_sensitivity"

    sensitivity: float = argument(PROBABILITY, "The least recall to accept.", default=0.9)

    def merits(self, histogram: Histogram) -> tuple[Tensor, Tensor]:
        return 1.0 - histogram.fpr, histogram.recall >= self.sensitivity * (1 - _rounding())

    def score(self, histogram: Histogram) -> Tensor:
        # Calling nothing positive is a point of the curve too.
        return ops.maximum(super().score(histogram), float(self.sensitivity == 0))


specificity_at_sensitivity = register(SpecificityAtSensitivity)
recall_at_precision = register(RecallAtPrecision)
precision_at_recall = register(PrecisionAtRecall)
recall_at_fpr = register(RecallAtFPR)
