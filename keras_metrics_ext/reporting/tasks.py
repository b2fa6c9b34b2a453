"""Which task some predictions are for, and what a reviewer would want to see of it."""

from typing import Any

import numpy as np

from keras_metrics_ext.backend import on_host
from keras_metrics_ext.backend.types import NAN
from keras_metrics_ext.core.arguments import one_of
from keras_metrics_ext.inputs.containers import Unreadable, as_tensor

TASK = one_of("binary", "multiclass", "multilabel", "regression", None)
DEFAULT_METRICS = {
    "binary": (
        "roc_auc",
        "average_precision",
        "f1",
        "precision",
        "recall",
        "mcc",
        "brier",
        "log_loss",
    ),
    "multiclass": ("accuracy", "macro_f1", "mcc", "macro_roc_auc", "log_loss"),
    "multilabel": (
        "micro_f1",
        "macro_f1",
        "macro_average_precision",
        "macro_roc_auc",
        "hamming_loss",
    ),
    "regression": ("mae", "rmse", "r2", "bias", "spearman"),
}
# For predictions that are classes already, and have no scores to judge.
DECISION_METRICS = ("accuracy", "macro_f1", "mcc")


@on_host()
def as_array(values: Any, role: str) -> np.ndarray:
    """With at least two axes."""
    try:
        array = as_tensor(
            np.ma.filled(values.astype(float), NAN) if np.ma.is_masked(values) else values
        )
    except Unreadable as fault:
        raise ValueError(f"`{role}` {fault}") from None
    return array[:, None] if array.ndim == 1 else array


def _sum_to_one(rows: np.ndarray) -> bool:
    return bool((np.abs(rows.sum(axis=-1) - 1) < 0.02).all())


def task_of(
    y_true: np.ndarray, y_pred: np.ndarray, ignore_class: int | None, from_logits: bool
) -> str:
    known = y_true[(y_true != ignore_class) & (y_true == y_true)]
    are_flags = np.isin(known, (0, 1)).all()
    width = y_pred.shape[-1]
    if width == 1:
        are_ids = y_true.dtype.kind in "iu" and y_pred.dtype.kind in "iu"
        return "binary" if are_flags else "multiclass" if are_ids else "regression"
    if y_true.shape == y_pred.shape and not are_flags:
        return "regression"
    if y_true.shape == y_pred.shape and not (
        _sum_to_one(y_true) and (from_logits or _sum_to_one(y_pred))
    ):
        return "multilabel"
    return "binary" if width == 2 else "multiclass"
