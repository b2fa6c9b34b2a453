"""Which task some predictions are for: as the user or the metrics tell, or as the data shows."""

from collections.abc import Mapping
from typing import Any, get_args

import numpy as np

from keras_metrics_ext.core.arguments import checked, one_of
from keras_metrics_ext.core.types import ReportTask
from keras_metrics_ext.drawing.tasks import TASKS, PageTask, Sample, are_whole
from keras_metrics_ext.inputs.user_warnings import warn


class _Other(PageTask):
    name = "other"


def _in_turn() -> list[PageTask]:
    return sorted(TASKS.values(), key=lambda task: task.turn)


def _ambiguous_task_message(sample: Sample, *names: str) -> str:
    offered = " or ".join(repr(name) for name in names if name in TASKS)
    return (
        f"The data does not show its task. Pass `task=`, such as {offered}, or `metrics=`. "
        f"Received: y_true.shape={sample.y_true.shape}, predictions of shape {sample.y_pred.shape}"
    )


def task_before_encoding(
    name: str | None, field: str | None, y_true: Any, y_pred: Any
) -> PageTask | None:
    """Return the task if the arguments or the raw data show it, or None if only the numbers can."""
    checked("task", one_of(*(key for key in get_args(ReportTask) if key in TASKS), None), name)
    raw = next((task for task in _in_turn() if task.recognizes_raw(y_true, y_pred)), None)
    if name:
        return raw if raw and raw.shown_as == name else TASKS[name]
    if field and all(task.refines != field for task in TASKS.values()):
        return TASKS.get(field, TASKS["other"])
    return raw if not field or isinstance(y_pred, Mapping) else None


def task_of(sample: Sample, field: str | None) -> PageTask:
    if field:
        return next(task for task in _in_turn() if task.refines == field and task.fits(sample))
    task = next(task for task in _in_turn() if task.recognizes(sample))
    is_by_default = task.turn == max(each.turn for each in TASKS.values())
    if sample.are_alike_numbers and is_by_default:
        names = (
            ("images", "instances") if sample.is_map else ("sequences", "multiclass", "regression")
        )
        raise ValueError(_ambiguous_task_message(sample, *names))
    if is_by_default and len(sample.shapes[1]) > 1 and not are_whole(sample.known):
        raise ValueError(_ambiguous_task_message(sample, "quantiles"))
    may_be_grades = np.isin(sample.known, range(6)).all()
    if task.name == "regression" and sample.are_alike_numbers and (sample.is_map or may_be_grades):
        message = _ambiguous_task_message(
            sample, "regression", "images" if sample.is_map else "ranking"
        )
        warn(f"{message}. It is taken for the first.")
    return task
