"""Confidence against outcome, in equal-width bins of the probability."""

import dataclasses
from typing import NamedTuple

import numpy as np

from keras_metrics_ext.backend import backend, ops
from keras_metrics_ext.backend.types import Tensor
from keras_metrics_ext.classification.readers.scores import ScoreReader, probabilities, soft_targets
from keras_metrics_ext.inputs.batch import Batch, Layout
from keras_metrics_ext.inputs.ids import class_ids
from keras_metrics_ext.inputs.shapes import as_float
from keras_metrics_ext.state.kept_rows import KeepsRows, KeptRows, weight_block
from keras_metrics_ext.state.rows import Rows
from keras_metrics_ext.state.stores import Summed


class ReliabilityCurve(NamedTuple):
    """The mean predicted probability, the observed frequency and the weight of each non-empty bin.

    >>> metric = CalibrationError(num_bins=2)
    >>> metric.update_state([0, 1, 1, 0], [0.1, 0.9, 0.8, 0.7])
    >>> metric.curve().frequency.round(2).tolist()
    [0.0, 0.67]
    """

    confidence: np.ndarray
    frequency: np.ndarray
    weight: np.ndarray


class Reliability(NamedTuple):
    """Weighted sums, each `(..., bins)`."""

    weight: Tensor
    confidence: Tensor
    outcome: Tensor

    def curve(self) -> ReliabilityCurve:
        weight, confidence, outcome = self
        used = weight > 0
        return ReliabilityCurve(
            confidence[used] / weight[used], outcome[used] / weight[used], weight[used]
        )


def confidence_and_outcome(batch: Batch) -> tuple[Tensor, Tensor]:
    """Return the probability of the positive or top class, and its label, each as `(N, K)`."""
    confidence = probabilities(batch)
    if batch.layout.kind != "multiclass" or batch.layout.width == 2:
        start = int(batch.layout.kind == "multiclass")
        return confidence[:, start:], soft_targets(batch)[:, start:]
    predicted, confidence = (ops.expand_dims(x, 1) for x in backend.row_argmax(confidence))
    if batch.soft_labels is None:
        return confidence, as_float(predicted == ops.expand_dims(batch.y_true, 1))
    predicted = ops.clip(predicted, 0, ops.shape(batch.y_pred)[1] - 1)
    return confidence, ops.take_along_axis(batch.soft_labels, predicted, axis=1)


def _of_the_top_label(layout: Layout) -> Layout:
    """Reduce a multi-class layout to its top class, so that the number of classes may vary."""
    return layout.changed(width=1) if layout.kind == "multiclass" and layout.width != 2 else layout


@dataclasses.dataclass(frozen=True)
class CalibrationStatistic(Summed):
    reader: ScoreReader
    num_bins: int

    def layout(self, batch: Batch) -> Layout:
        return _of_the_top_label(batch.layout)

    def summarize(self, batch: Batch) -> Tensor:
        batch.reducer.axes.check_size(3 * self.num_bins, "num_bins")
        confidence, outcome = confidence_and_outcome(batch)
        # Bins are closed on the right, as in scikit-learn.
        ids = class_ids(ops.ceil(confidence * float(self.num_bins)) - 1.0, self.num_bins)
        sums = [
            batch.reducer.tally(ids, self.num_bins, values, batch.known)
            for values in (None, confidence, outcome)
        ]
        return ops.stack(sums, axis=-2)

    def view(self, layout: Layout, summary: Tensor) -> Reliability:
        return Reliability(*ops.unstack(summary, axis=-2))

    def cases(self, view: Reliability) -> np.ndarray:
        return view.weight.sum(axis=-1, keepdims=True)


@dataclasses.dataclass(frozen=True)
class ConfidenceRows(KeepsRows):
    """Keeps confidence, outcome and weight, each `(N, K)`. What is left out weighs 0."""

    reader: ScoreReader

    def layout(self, batch: Batch) -> Layout:
        return _of_the_top_label(batch.layout)

    def words(self, blocks: tuple[Tensor, ...]) -> list[int]:
        return [3 if backend.dtype_of(blocks[0]) == "float64" else 1, 1, 1]

    def summarize(self, batch: Batch) -> Rows:
        confidence, outcome = confidence_and_outcome(batch)
        weights = batch.reducer.weighted(ops.ones_like(outcome), batch.known)
        return Rows.of(batch.reducer, confidence, outcome, weights)


@dataclasses.dataclass(frozen=True)
class LogitRows(ConfidenceRows):
    """Keeps one event's score as it came, since a logit's probability would saturate."""

    def summarize(self, batch: Batch) -> Rows:
        return Rows.of(batch.reducer, batch.y_pred, soft_targets(batch), weight_block(batch))

    def view(self, layout: Layout, summary: Rows) -> KeptRows:
        return KeptRows(layout, summary)
