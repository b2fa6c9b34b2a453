"""A comparison of two models on the page: in words, and as numbers."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

from keras_metrics_ext.core.metric import Metric
from keras_metrics_ext.drawing import page
from keras_metrics_ext.drawing.review import Review
from keras_metrics_ext.evaluation.comparison import Comparison
from keras_metrics_ext.evaluation.number_text import number_text, span_text


def judged(
    review: Review, metric: Metric, found: Comparison, model: str, against: str | None = None
) -> dict[str, Any]:
    """Describe a comparison.

    A rate that trades off against another is higher or lower, not better.
    """
    is_a_trade, condition = review.task.qualify(review, metric)
    if is_a_trade:
        found = dataclasses.replace(found, direction=None)
    verdict = found.verdict(against or next(iter(review.models)), model).removeprefix(
        "the difference "
    )
    if found.reason and math.isfinite(found.difference):
        verdict = "no verdict"  # The reason is among the page's warnings.
    elif found.outcome != "unclear" and condition:
        verdict += f" {condition}"
    numbers = {name: getattr(found, name) for name in ("difference", "low", "high", "p_value")}
    return numbers | {"outcome": found.outcome, "verdict": verdict, "method": found.method}


def verdict_cell(judgement: Mapping[str, Any]) -> page.Cell:
    is_clear = judgement["outcome"] in ("better", "worse")
    return page.Cell(judgement["verdict"], style="words strong" if is_clear else "words")


def difference_cell(comparison: Comparison) -> page.Cell:
    interval = span_text(comparison.low, comparison.high, "+")
    return page.interval_cell(number_text(comparison.difference, "+"), interval)
