"""Confidence against outcome, in equal-width bins of the probability."""

import dataclasses
from typing import NamedTuple

import numpy as np

from keras_metrics_ext.core.backend import backend, ops
from keras_metrics_ext.core.readers.classes import class_ids
from keras_metrics_ext.core.readers.scores import ScoreReader, probabilities
from keras_metrics_ext.core.statistic import Batch, Layout, Statistic
from keras_metrics_ext.core.stores import SumStore
from keras_metrics_ext.core.types import Tensor
from keras_metrics_ext.core.weighing import as_float, check_state_size


class ReliabilityCurve(NamedTuple):
    """For each bin in use: its mean confidence, how often that came true, its weight."""

    confidence: np.ndarray
    frequency: np.ndarray
    weight: np.ndarray


class Reliability(NamedTuple):
    """Weighted sums, each `(..., bins)`."""

    weight: Tensor
    confidence: Tensor
    outcome: Tensor

    def curve(self) -> ReliabilityCurve:
        weight, confidence, outcome = (backend.to_numpy(x).astype("float64") for x in self)
        used = weight > 0
        return ReliabilityCurve(
            confidence[used] / weight[used], outcome[used] / weight[used], weight[used]
        )


@dataclasses.dataclass(frozen=True)
class CalibrationStatistic(Statistic):
    reader: ScoreReader
    num_bins: int

    store = SumStore

    def summarize(self, batch: Batch) -> Tensor:
        check_state_size(3 * self.num_bins, "`num_bins`")
        confidence, outcome = probabilities(batch, self.reader.from_logits), batch.y_true
        if batch.layout == Layout("multiclass", 2):
            confidence, outcome = confidence[:, 1], outcome > 0
        elif batch.layout.kind == "multiclass":
            predicted, confidence = backend.row_argmax(confidence)
            outcome = predicted == outcome
        # Bins are closed on the right, as in scikit-learn.
        ids = class_ids(ops.ceil(confidence * float(self.num_bins)) - 1.0, self.num_bins)
        sums = [
            batch.weighing.tally(ids, self.num_bins, values, batch.known)
            for values in (None, confidence, as_float(outcome))
        ]
        return ops.stack(sums, axis=-2)

    def view(self, layout: Layout, summary: Tensor) -> Reliability:
        return Reliability(*ops.unstack(summary, axis=-2))
