"""Which task some predictions are for: as the metrics tell, or else as the data shows."""

import warnings
from collections.abc import Iterable, Mapping
from typing import Any, Literal, TypeAlias, cast, get_args

import numpy as np

from keras_metrics_ext.core.arguments import one_of
from keras_metrics_ext.core.family import members_of, statistics_of
from keras_metrics_ext.core.metric import Metric
from keras_metrics_ext.inputs.inputs import channel_axis
from keras_metrics_ext.inputs.pieces import sample_of
from keras_metrics_ext.inputs.shapes import without_unit_axis
from keras_metrics_ext.retrieval.catalog import Catalog
from keras_metrics_ext.retrieval.per_query import PerQuery
from keras_metrics_ext.segmentation.surface_metrics import SurfaceMetric
from keras_metrics_ext.text.strings import texts_in
from keras_metrics_ext.wrappers.prepared import Transformed

ReportTask: TypeAlias = Literal[
    "binary",
    "multiclass",
    "multilabel",
    "regression",
    "masks",
    "instances",
    "images",
    "boxes",
    "sequences",
    "ranking",
    "forecast",
    "quantiles",
    "survival",
]
TASK = one_of(*get_args(ReportTask), None)
CLASS_TASKS = ("binary", "multiclass", "multilabel")
# An axis this long may be a side of an image.
_SIDE = 8


def _field_of(metric: Metric) -> str | None:
    """None if the metric does not tell, as when a transform stands before it."""
    if isinstance(metric, PerQuery):
        return "ranking"
    if isinstance(metric, SurfaceMetric):
        return "masks"
    if isinstance(metric, Transformed):
        return None
    if members_of(metric) and not isinstance(metric, Catalog):
        return field_of(members_of(metric))
    return statistics_of(metric)[0].reader.field


def field_of(metrics: Iterable[Metric]) -> str | None:
    """The most particular one among the metrics'."""
    fields = [field for field in map(_field_of, metrics) if field]
    return min(fields, key=lambda field: field in ("classes", "regression"), default=None)


def _sum_to_one(rows: np.ndarray) -> bool:
    return bool((np.abs(rows.sum(axis=-1) - 1) < 0.02).all())


def _known(y_true: np.ndarray, options: Mapping[str, Any]) -> np.ndarray:
    return y_true[(y_true != options.get("ignore_class")) & (y_true == y_true)]


def _are_whole(values: np.ndarray) -> bool:
    return values.dtype.kind in "iub" or bool((values == values.round()).all())


def class_task_of(y_true: np.ndarray, y_pred: np.ndarray, options: Mapping[str, Any]) -> str:
    """For data that is known to hold classes."""
    are_flags = np.isin(_known(y_true, options), (0, 1)).all()
    if options.get("axis") or y_pred.ndim > 3:
        axis = channel_axis(options.get("axis"), y_pred.shape)
        y_true, y_pred = (
            np.moveaxis(x, axis, -1) if x.ndim == y_pred.ndim else x for x in (y_true, y_pred)
        )
    width = y_pred.shape[-1]
    if (
        width == 1
        or _is_plain_map(y_true, y_pred)
        or (y_true.shape == y_pred.shape and not are_flags and _are_whole(y_pred))
    ):
        return "binary" if are_flags or not _are_whole(y_pred) else "multiclass"
    is_exclusive = _sum_to_one(y_true) and (options.get("from_logits") or _sum_to_one(y_pred))
    if y_true.shape == y_pred.shape and not is_exclusive:
        return "multilabel"
    return "binary" if width == 2 else "multiclass"


def _is_plain_map(y_true: np.ndarray, y_pred: np.ndarray) -> bool:
    """Whether both are maps with no channel axis."""
    is_alike = without_unit_axis(y_true.shape) == y_pred.shape and y_pred.ndim > 2
    return is_alike and min(y_pred.shape[1:]) >= _SIDE and not _sum_to_one(y_pred)


def holds_class_ids(y_true: np.ndarray, y_pred: np.ndarray) -> bool:
    """Whether multi-class predictions are classes, and not scores."""
    return y_pred.size == y_true.size and _are_whole(y_pred) and not _sum_to_one(y_true)


def _in_doubt(y_true: np.ndarray, y_pred: np.ndarray, *tasks: str) -> str:
    return (
        f"The data does not show its task. Pass `task=`, such as {' or '.join(map(repr, tasks))}, "
        f"or `metrics=`. Received: y_true.shape={y_true.shape}, predictions of shape {y_pred.shape}"
    )


def _of_equal_shapes(y_true: np.ndarray, y_pred: np.ndarray, known: np.ndarray) -> str | None:
    """For targets that are not flags, with several values in each example; None for classes."""
    is_map = y_pred.ndim > 2 and min(y_pred.shape[1:3]) >= _SIDE
    if y_true.dtype.kind in "iu" and y_pred.dtype.kind in "iu":
        if is_map and known.max() < 100 and without_unit_axis(y_pred.shape)[3:] != (3,):
            return "masks"
        tasks = ("images", "instances") if is_map else ("sequences", "multiclass", "regression")
        raise ValueError(_in_doubt(y_true, y_pred, *tasks))
    if is_map and y_pred.ndim > 3:
        return "images"
    if y_pred.shape[2:] == (1,):
        return "forecast"
    if is_map or np.isin(known, range(6)).all():
        other = "images" if is_map else "ranking"
        warnings.warn(
            f"{_in_doubt(y_true, y_pred, 'regression', other)}. It is taken for the first.",
            stacklevel=5,
        )
    return "regression"


def _of_arrays(y_true: np.ndarray, y_pred: np.ndarray, options: Mapping[str, Any]) -> str | None:
    """None for classes of rows."""
    known = _known(y_true, options)
    true, pred = (without_unit_axis(x.shape) for x in (y_true, y_pred))
    are_flags = np.isin(known, (0, 1)).all()
    if len(pred) == 1:
        if true[1:] == (2,) and np.isin(y_true[:, 1], (0, 1)).all() and not are_flags:
            return "survival"
        are_ids = y_true.dtype.kind in "iu" and y_pred.dtype.kind in "iu"
        return None if are_flags or are_ids or options.get("num_classes") else "regression"
    is_table = len(true) == len(pred) == 3 and true[2] in (5, 6) and pred[2] == 6
    if is_table and not are_flags and _are_whole(y_true[..., 4]) and _are_whole(y_pred[..., 4]):
        return "boxes"
    if true == pred and not are_flags:
        return _of_equal_shapes(y_true, y_pred, known)
    if not _are_whole(known):
        raise ValueError(_in_doubt(y_true, y_pred, "quantiles"))
    if len(true) == 2 and true[1] != pred[1] and (len(pred) == 3 or _are_whole(y_pred)):
        return "sequences"
    return "masks" if y_pred.ndim > 3 or _is_plain_map(y_true, y_pred) else None


def is_running_text(y_true: Any, y_pred: Any) -> bool:
    """Whether both are strings, and too many of them distinct sentences to be classes."""
    try:
        sides = [texts_in(y, "y_true") for y in (y_true, y_pred)]
    except ValueError:
        return False
    if not (sides[0] and sides[1]):
        return False
    labels, guesses = ({item[0] for item in side.items} for side in sides if side)
    sentences = sum(" " in label.strip() for label in labels)
    # Predicted classes are among the labels, and generated sentences seldom are.
    is_generated = 2 * sentences > len(labels) and 2 * len(guesses - labels) > len(guesses)
    has_several = any(len(item) > 1 for item in sides[0].items)
    return is_generated or has_several or 2 * sentences > len(sides[0].items)


def task_of(y_true: Any, y_pred: Any, field: str | None, options: Mapping[str, Any]) -> str:
    """A task, or a field that has only its values to show."""
    if field not in (None, "classes", "regression"):
        return cast(str, field)
    if isinstance(y_pred, Mapping):
        return "instances" if "masks" in y_pred else "boxes"
    true, pred = sample_of(y_true, "y_true"), sample_of(y_pred, "predictions")
    if field == "regression":
        return "forecast" if pred.shape[2:] == (1,) else "regression"
    if field == "classes":
        found = "masks" if pred.ndim > 3 or _is_plain_map(true, pred) else None
    else:
        found = _of_arrays(true, pred, options)
    return found or class_task_of(true, pred, options)
