"""Numbers and intervals as tables and pages show them."""

import math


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
