"""Numbers and intervals as the page shows them."""

import math

from keras_metrics_ext.backend.types import Direction
from keras_metrics_ext.reporting import page
from keras_metrics_ext.uncertainty.estimates import Estimate

CONFIDENCE = 0.95


def number_text(value: float, sign: str = "") -> str:
    if not math.isfinite(value):
        return "n/a" if math.isnan(value) else str(value)
    if 0.01 <= abs(value) < 100 or not value:
        return f"{value:{sign}.3f}"
    if 100 <= abs(value) < 1e7:
        return f"{value:{sign},.0f}"
    return f"{value:{sign}.2g}"


def span_text(low: float, high: float, sign: str = "") -> str:
    return "" if math.isnan(low) else f"{number_text(low, sign)} to {number_text(high, sign)}"


def with_interval(estimate: Estimate) -> page.Cell:
    return page.Cell(number_text(estimate.value), span_text(*estimate.ends((1 - CONFIDENCE) / 2)))


def labelled(name: str, direction: Direction) -> page.Cell:
    return page.Cell(
        name, {"max": "higher is better", "min": "lower is better", None: ""}[direction]
    )
