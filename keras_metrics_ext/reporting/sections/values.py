"""Each model's values, and its differences from the first model."""

import math
from collections.abc import Iterator
from typing import Any

from keras_metrics_ext.compose.collection import Collection
from keras_metrics_ext.core.metric import Metric
from keras_metrics_ext.reporting import page
from keras_metrics_ext.reporting.cells import (
    CONFIDENCE,
    labelled,
    number_text,
    span_text,
    with_interval,
)
from keras_metrics_ext.reporting.review import Review, warn_of_missing_intervals
from keras_metrics_ext.verdicts.compare import Pairing
from keras_metrics_ext.verdicts.comparison import Comparison, p_value_text


def _difference_row(comparison: Comparison, first: str, other: str) -> list[Any]:
    verdict = comparison.verdict(first, other).removeprefix("the difference ")
    if comparison.reason and math.isfinite(comparison.difference):
        verdict = "no verdict"  # The reason is among the page's warnings.
    interval = span_text(comparison.low, comparison.high, "+")
    return [
        comparison.name,
        page.Cell(number_text(comparison.difference, "+"), interval),
        p_value_text(comparison.p_value, 1 - CONFIDENCE).replace("nan", "n/a"),
        page.Cell(verdict, style="words" if comparison.outcome == "unclear" else "words strong"),
    ]


def values_section(review: Review, metrics: list[Metric]) -> Iterator[str]:
    resampler = review.resampler(Collection(metrics))
    models = review.scored(resampler)
    (first, base), *others = models.items()
    warn_of_missing_intervals(models.values(), {key: key for key in base.compared_keys})
    rows = []
    for name, key in base.keys.items():
        cells = (with_interval(model.estimates[name]) for model in models.values())
        rows.append([labelled(name, key.direction), *cells])
    yield page.heading("Values")
    yield page.table(["metric", *models], rows)

    verdicts = len(base.compared_keys) * len(others)
    for name, other in others:
        method = f"Each difference is {name} less {first}, on the same examples."
        if verdicts > 1:
            method += f" The intervals and p-values allow for there being {verdicts} verdicts."
        found = Pairing(resampler, [base], [other]).compare(base.compared_keys, verdicts)
        yield page.heading(f"{name} against {first}")
        yield page.paragraph(method)
        yield page.table(
            ["metric", "difference", "p", page.Cell("verdict", style="words")],
            (_difference_row(comparison, first, name) for comparison in found.values()),
        )
