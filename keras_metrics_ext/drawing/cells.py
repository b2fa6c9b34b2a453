"""Numbers and intervals as the page shows them."""

import math

from keras_metrics_ext.drawing import page
from keras_metrics_ext.evaluation.comparison import Comparison
from keras_metrics_ext.intervals.estimates import Estimate

CONFIDENCE = 0.95


def number_text(value: float, sign: str = "") -> str:
    if not math.isfinite(value):
        return "n/a" if math.isnan(value) else str(value)
    if 0.01 <= abs(value) < 100 or not value:
        return f"{value:{sign}.3f}"
    if 100 <= abs(value) < 1e7:
        return f"{value:{sign},.{1 if abs(value) < 1000 else 0}f}"
    return f"{value:{sign}.2g}"


def span_text(low: float, high: float, sign: str = "") -> str:
    return "" if math.isnan(low) else f"{number_text(low, sign)} to {number_text(high, sign)}"


def with_interval(estimate: Estimate) -> page.Cell:
    return page.Cell(number_text(estimate.value), span_text(*estimate.ends((1 - CONFIDENCE) / 2)))


def numbers_of(estimate: Estimate) -> dict[str, float]:
    low, high = estimate.ends((1 - CONFIDENCE) / 2)
    return {"value": float(estimate.value), "low": float(low), "high": float(high)}


def difference_cell(comparison: Comparison) -> page.Cell:
    interval = span_text(comparison.low, comparison.high, "+")
    return page.Cell(number_text(comparison.difference, "+"), interval)
