"""The first few metrics in each group."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from keras_metrics_ext.compose.by_group import ByGroup
from keras_metrics_ext.core.arguments import refusal
from keras_metrics_ext.core.family import statistics_of
from keras_metrics_ext.core.metric import Metric
from keras_metrics_ext.core.reading import keys_of
from keras_metrics_ext.inputs.side_columns import side_column
from keras_metrics_ext.reporting import page
from keras_metrics_ext.reporting.cells import (
    with_interval,
)
from keras_metrics_ext.reporting.review import Review, warn_of_missing_intervals
from keras_metrics_ext.statistics.along import Grouped, wraps

_MOST_GROUPS = 200
_MOST_METRICS = 3
# Groups go by number under this name, so that any name will do and a metric's own `by` still works.
_COLUMN = "\0"


def _groups(x: Any, columns: list[Any]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Their names, each row's group, and their sizes."""
    labels = (np.asarray(side_column(x, column)).reshape(-1).astype(str) for column in columns)
    joined = [" / ".join(row) for row in zip(*labels, strict=True)]
    return np.unique(joined, return_inverse=True, return_counts=True)


def _with_group_ids(review: Review, ids: np.ndarray) -> dict[Any, Any]:
    x = {key: review.x[key] for key in getattr(review.x, "keys", list)()}
    if (cluster := review.resampling["cluster"]) is not None:
        x[cluster] = side_column(review.x, cluster)
    return x | {_COLUMN: ids}


def _can_be_grouped(metric: Metric) -> bool:
    is_grouped = any(wraps(statistic, Grouped) for statistic in statistics_of(metric))
    return metric.name in keys_of(metric) and not is_grouped


def groups_section(review: Review, by: Any, metrics: list[Metric]) -> Iterator[str]:
    columns = list(by) if isinstance(by, list | tuple) else [by]
    names, ids, counts = _groups(review.x, columns)
    if len(names) > _MOST_GROUPS:
        raise refusal("by", f"columns with at most {_MOST_GROUPS} groups, not {len(names):,}", by)
    x = _with_group_ids(review, ids)
    title = " / ".join(map(str, columns))
    parts = [(str(name), f"{counts[i]:,}", str(i)) for i, name in enumerate(names)]
    yield page.heading(f"By {title}")
    for metric in list(filter(_can_be_grouped, metrics))[:_MOST_METRICS]:
        grouped = ByGroup(metric, _COLUMN, range(len(names)))
        models = review.scored(review.resampler(grouped, x)).values()
        shown_as = {f"{metric.name}/{part}": f"{metric.name}/{name}" for name, _, part in parts}
        warn_of_missing_intervals(models, shown_as)
        rows = []
        for name, count, part in (*parts, ("largest gap", "", "gap")):
            cells = (with_interval(model.estimates[f"{metric.name}/{part}"]) for model in models)
            rows.append([name, count, *cells])
        yield page.heading(metric.name, 3)
        yield page.table([title, "examples", *review.models], rows)
