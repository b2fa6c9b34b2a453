"""Keeps labels and predictions as a classifier's, for a function of scikit-learn."""

import dataclasses
from typing import Any

import numpy as np

from keras_metrics_ext.backend import ops
from keras_metrics_ext.backend.types import NAN
from keras_metrics_ext.classification.readers.decisions import DecisionReader
from keras_metrics_ext.classification.readers.scores import AnyScaleReader, ProbabilityReader
from keras_metrics_ext.inputs.batch import Batch, Layout, Reader
from keras_metrics_ext.inputs.call import Call
from keras_metrics_ext.inputs.faults import Faults
from keras_metrics_ext.inputs.rows import RowReader
from keras_metrics_ext.inputs.shapes import without_unit_axis
from keras_metrics_ext.state.kept_rows import RowStatistic, weight_block
from keras_metrics_ext.state.rows import Rows
from keras_metrics_ext.wrappers.scikit_learn import Takes


def reader_of(takes: Takes, metric: Any) -> Reader:
    if takes == "values":
        return RowReader(metric.ignore_class)
    shared = metric.ignore_class, metric.task, metric.num_classes, metric.from_logits
    if takes in ("ids", "predictions"):
        return DecisionReader(*shared, metric.threshold)
    return (ProbabilityReader if takes == "probabilities" else AnyScaleReader)(*shared)


@dataclasses.dataclass(frozen=True)
class PredictionRows(RowStatistic):
    """Keeps labels, predictions and weights as the reader gives them, each as columns."""

    # Whether to read a regression's values unless something says that there are classes.
    may_be_values: bool = False

    def read(self, call: Call, earlier: Layout | None) -> Batch | None:
        if self.may_be_values and not self._has_classes(call):
            return RowReader(self.reader.ignore_class).batch_of(call, earlier)
        return super().read(call, earlier)

    def _has_classes(self, call: Call) -> bool:
        reader: Any = self.reader
        true, pred = (without_unit_axis(tuple(np.shape(y))) for y in (call.y_true, call.y_pred))
        said = call.convention
        is_given = reader.task or reader.num_classes or reader.thresholded or reader.from_logits
        return bool(is_given or said.are_exclusive is not None or len(pred) > len(true))

    def faults(self, batch: Batch) -> Faults:
        return batch.faults

    def summarize(self, batch: Batch) -> Rows:
        y_true, y_pred = (
            ops.expand_dims(x, 1) if len(x.shape) == 1 else x for x in (batch.y_true, batch.y_pred)
        )
        batch = batch.changed(y_pred=y_pred)
        if batch.known is not None:
            y_true = ops.where(batch.known, ops.cast(y_true, "float32"), NAN)
        return Rows.of(batch.reducer, y_true, y_pred, weight_block(batch))


def has_classes(layout: Layout) -> bool:
    return layout.kind in ("binary", "multiclass", "multilabel")


def as_documented(
    takes: Takes, layout: Layout, y_true: np.ndarray, y_pred: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Turn kept rows into integer labels and class ids, probabilities or scores."""
    from scipy import special

    if np.isnan(y_true).any():
        raise ValueError("scikit-learn cannot leave out single labels of a multi-label row")
    y_true = y_true.astype("int64")
    has_two_units = layout.kind == "multiclass" and layout.width == 2
    if takes in ("ids", "predictions"):
        y_pred = y_pred.astype("int64")
    elif layout.link == "softmax" and takes != "probabilities" and has_two_units:
        y_pred = y_pred[:, 1:].astype("float64") - y_pred[:, :1]
    elif layout.link == "softmax" and takes != "decisions":
        y_pred = special.softmax(y_pred.astype("float64"), axis=1)
    elif layout.link and takes == "probabilities":
        y_pred = special.expit(y_pred.astype("float64"))
    elif not layout.link and takes == "decisions":
        y_pred = np.log(y_pred) if layout.num_classes > 2 else special.logit(y_pred)
    y_pred = y_pred[:, -1:] if has_two_units else y_pred
    return y_true[:, 0] if y_true.shape[1] == 1 else y_true, (
        y_pred[:, 0] if y_pred.shape[1] == 1 else y_pred
    )
