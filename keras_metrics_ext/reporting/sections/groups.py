"""The first few metrics in each group, and how the last model differs from the first there."""

import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np

from keras_metrics_ext.core.metric import Metric
from keras_metrics_ext.core.reading import keys_of
from keras_metrics_ext.drawing import page
from keras_metrics_ext.drawing.review import Review
from keras_metrics_ext.evaluation.compare import Pairing
from keras_metrics_ext.evaluation.scoring import warn_of_missing_intervals
from keras_metrics_ext.inputs.side_columns import side_column
from keras_metrics_ext.inputs.tables import column_names
from keras_metrics_ext.reporting.banding import PageGroups
from keras_metrics_ext.reporting.sections.verdicts import difference_cell, judged, verdict_cell
from keras_metrics_ext.state.along import Grouped, wraps
from keras_metrics_ext.wrappers.by_group import ByGroup

_MOST_METRICS = 3
# Groups go under this name, so that a metric's own `by` still works.
_COLUMN = "\0"


def _with_groups(review: Review, labels: np.ndarray) -> dict[Any, Any]:
    x = {key: review.x[key] for key in column_names(review.x) or ()}
    if (cluster := review.design.cluster) is not None:
        x[cluster] = side_column(review.x, cluster)
    return x | {_COLUMN: labels}


def _can_be_grouped(metric: Metric) -> bool:
    is_grouped = any(wraps(statistic, Grouped) for statistic in metric._statistics)
    return metric.name in keys_of(metric) and not is_grouped


def groups_section(review: Review, groups: PageGroups, metrics: list[Metric]) -> Iterator[str]:
    # With the column's name, no label is taken for a number, or for "gap".
    labels = [f"{groups.title} {name}" for name in groups.names]
    x = _with_groups(review, np.array(labels)[groups.ids])
    counts = {"examples": np.bincount(groups.ids).tolist()}
    counts |= review.task.group_counts(review, groups.ids)
    shown = list(filter(_can_be_grouped, metrics))[:_MOST_METRICS]
    first, *others = review.models
    verdicts = len(labels) * len(shown) * len(others)
    yield page.heading(f"By {groups.title}")
    if others:
        yield page.paragraph(
            f"Each difference is from {first}, on the same examples. Its interval has Bonferroni's "
            f"correction for the {verdicts} comparisons in this section."
        )
    review.findings["groups"] = {}
    for metric in shown:
        scores = review.scored(ByGroup(metric, _COLUMN, labels), x)
        keys = [f"{metric.name}/{label}" for label in labels]
        warn_of_missing_intervals(scores.models.values(), keys)
        with warnings.catch_warnings(action="ignore"):  # These warnings were given just above.
            changes = {
                name: Pairing(scores, first, name).compare(keys, verdicts) for name in others
            }
        found = review.findings["groups"][metric.name] = {}
        rows = []
        for place, key in enumerate(keys):
            estimates = {name: model.estimates[key] for name, model in scores.models.items()}
            judgements = {name: judged(review, metric, changes[name][key], name) for name in others}
            sizes = {kind: values[place] for kind, values in counts.items()}
            values = {name: review.numbers_of(estimate) for name, estimate in estimates.items()}
            found[labels[place]] = sizes | {"values": values, "differences": judgements}
            row: list[Any] = [groups.names[place]]
            for name in others:
                row += [verdict_cell(judgements[name]), difference_cell(changes[name][key])]
            row += [
                *map(review.with_interval, estimates.values()),
                *(f"{n:,}" for n in sizes.values()),
            ]
            rows.append(row)
        gaps = (
            review.with_interval(m.estimates[f"{metric.name}/gap"]) for m in scores.models.values()
        )
        rows.append(["largest gap", *[""] * (2 * len(others)), *gaps, *[""] * len(counts)])
        header: list[Any] = [groups.title]
        for name in others:
            header += [page.Cell("verdict", name, "words"), page.Cell("difference", name)]
        header += [*review.models, *counts]
        yield page.heading(review.findings["names"][metric.name], 3)
        yield page.table(header, rows)
