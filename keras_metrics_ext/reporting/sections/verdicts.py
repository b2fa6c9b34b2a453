"""A comparison of two models on the page: in words, and as numbers."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

from keras_metrics_ext.classification.counting import DecisionMetric, RateMetric
from keras_metrics_ext.core.family import leaves_of
from keras_metrics_ext.core.metric import Metric
from keras_metrics_ext.drawing import page
from keras_metrics_ext.evaluation.comparison import Comparison
from keras_metrics_ext.reporting.review import Review


def is_a_trade(review: Review, metric: Metric) -> bool:
    """Whether moving a threshold alone would raise it, at another rate's cost."""
    return review.has_thresholds and any(isinstance(leaf, RateMetric) for leaf in leaves_of(metric))


def _hangs_on_thresholds(review: Review, metric: Metric) -> bool:
    return review.has_thresholds and any(isinstance(x, DecisionMetric) for x in leaves_of(metric))


def judged(review: Review, metric: Metric, found: Comparison, model: str) -> dict[str, Any]:
    """A rate that is traded against another is higher or lower, and not better or worse."""
    if is_a_trade(review, metric):
        found = dataclasses.replace(found, direction=None)
    verdict = found.verdict(next(iter(review.models)), model).removeprefix("the difference ")
    if found.reason and math.isfinite(found.difference):
        verdict = "no verdict"  # The reason is among the page's warnings.
    elif found.outcome != "unclear" and _hangs_on_thresholds(review, metric):
        verdict += " at these thresholds"
    numbers = {name: getattr(found, name) for name in ("difference", "low", "high", "p_value")}
    return numbers | {"outcome": found.outcome, "verdict": verdict}


def verdict_cell(judgement: Mapping[str, Any]) -> page.Cell:
    is_clear = judgement["outcome"] in ("better", "worse")
    return page.Cell(judgement["verdict"], style="words strong" if is_clear else "words")
