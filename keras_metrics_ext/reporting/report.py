"""One page that shows a reviewer how some models compare."""

import warnings
from collections.abc import Iterable, Mapping
from typing import Any, Literal, TypedDict, Unpack

import numpy as np

from keras_metrics_ext.backend import on_host
from keras_metrics_ext.compose.members import own_copy
from keras_metrics_ext.core.arguments import checked, refusal
from keras_metrics_ext.core.declared import refuse_unknown
from keras_metrics_ext.core.types import Column, MetricLike, Task
from keras_metrics_ext.reporting import page
from keras_metrics_ext.reporting.review import Review
from keras_metrics_ext.reporting.sections.classes import classes_section
from keras_metrics_ext.reporting.sections.groups import groups_section
from keras_metrics_ext.reporting.sections.pictures import pictures_section
from keras_metrics_ext.reporting.sections.values import values_section
from keras_metrics_ext.reporting.tasks import (
    DECISION_METRICS,
    DEFAULT_METRICS,
    TASK,
    as_array,
    task_of,
)
from keras_metrics_ext.verdicts.options import as_collection

_MOST_MODELS = 10


class SharedOptions(TypedDict, total=False):
    class_names: Iterable[Any] | None
    from_logits: bool
    ignore_class: int | None
    ignore_nan: bool
    num_classes: int | None
    threshold: float | Iterable[float] | None


def _as_arrays(predictions: Any) -> dict[str, np.ndarray]:
    given = predictions if isinstance(predictions, Mapping) else {"model": predictions}
    if not 0 < len(given) <= _MOST_MODELS:
        raise refusal("predictions", f"those of 1 to {_MOST_MODELS} models", list(given))
    models = {str(name): as_array(y_pred, str(name)) for name, y_pred in given.items()}
    shapes = {name: y_pred.shape for name, y_pred in models.items()}
    if len(set(shapes.values())) > 1:
        raise refusal("predictions", "of one shape", shapes)
    return models


def _for_task(task: str, shared: Mapping[str, Any], arrays: list[np.ndarray]) -> dict[str, Any]:
    """The user's shared arguments, with what the task implies. `arrays` end with predictions."""
    options = dict(shared)
    if task != "regression":
        options["task"] = task
    if task == "multiclass" and arrays[-1].shape[-1] == 1:
        count = len(options.get("class_names", ())) or int(max(map(np.max, arrays))) + 1
        options.setdefault("num_classes", count)
    return options


def _summary(review: Review) -> str:
    summary = (
        f"{len(review.y_true):,} examples, {review.task.replace('multi', 'multi-')}. Beside each "
        "value is its 95% interval, which covers the luck of the data and not that of training."
    )
    if (cluster := review.resampling["cluster"]) is not None:
        summary += f" Rows with the same {cluster} are taken to depend on each other."
    elif block := review.resampling["block"]:
        summary += f" Each {block:,} consecutive rows are taken to depend on each other."
    if review.task in ("binary", "multilabel"):
        summary += (
            f" Decisions are taken at a probability of {review.shared.get('threshold', 0.5)}."
        )
    return summary


def _repeat_warnings(caught: list[warnings.WarningMessage]) -> list[str]:
    """The reviewer needs to know why a value is missing as much as the caller does."""
    notes = {str(warning.message): warning.category for warning in caught}
    for message, category in notes.items():
        warnings.warn(message, category, stacklevel=3)
    return [message for message, category in notes.items() if issubclass(category, UserWarning)]


def report(
    y_true: Any,
    predictions: Mapping[str, Any] | Any,
    metrics: Iterable[MetricLike] | MetricLike | None = None,
    x: Any = None,
    by: Column | Iterable[Column] | None = None,
    *,
    task: Task | Literal["regression"] | None = None,
    sample_weight: Any = None,
    title: str = "Model report",
    replicates: int = 1000,
    seed: int = 0,
    cluster: str | int | None = None,
    block: int | None = None,
    **shared: Unpack[SharedOptions],
) -> page.Page:
    """One self-contained page for a reviewer: `.save("report.html")`, or show it in a notebook.

    It has each model's values with intervals, their paired differences from the first model,
    values by class and by group, curves, calibration or residuals, and confusion matrices.

    >>> "f1" in report([0, 1, 1, 0], {"old": [0.1, 0.9, 0.4, 0.6]}).html
    True

    Args:
        y_true: The labels or targets.
        predictions: Each model's, by its name. The first is the one to beat.
        metrics: Ours, in place of those that suit the task. The first three are shown by group.
        x: A dict or table of side columns.
        by: A column of `x`, or a list of them, whose values are the groups.
        task: "binary", "multiclass", "multilabel" or "regression"; by default read from the data.
        sample_weight: As in `update_state`.
        title: The page's heading.
        replicates: How many resamples are behind the intervals.
        seed: The same seed gives the same page.
        cluster: A column of `x` with ids. Rows with one id are resampled together.
        block: So many consecutive rows are resampled together, for a series in order.
        **shared: Arguments for each metric that takes them, such as `class_names` or `from_logits`.
    """
    refuse_unknown("report", shared, SharedOptions.__annotations__)
    y_true = as_array(y_true, "y_true")
    models = _as_arrays(predictions)
    first = next(iter(models.values()))
    kind = checked("task", TASK, task) or task_of(
        y_true, first, shared.get("ignore_class"), shared.get("from_logits", False)
    )
    options = _for_task(kind, shared, [y_true, *models.values()])
    resampling = {"replicates": replicates, "seed": seed, "cluster": cluster, "block": block}
    review = Review(y_true, models, sample_weight, x, kind, options, resampling)
    if metrics is None:
        has_classes_only = kind != "regression" and not review.has_scores
        metrics = DECISION_METRICS if has_classes_only else DEFAULT_METRICS[kind]
    chosen = [own_copy(metric, **options) for metric in as_collection(metrics).members]
    with warnings.catch_warnings(record=True, action="always") as caught, on_host():
        sections = [
            *values_section(review, chosen),
            *(groups_section(review, by, chosen) if by is not None else ()),
            *pictures_section(review),
            *classes_section(review),
        ]
    notes = [page.paragraph(message, "warning") for message in _repeat_warnings(caught)]
    return page.Page(title, [page.paragraph(_summary(review)), *notes, *sections])
