"""Statistics that count positives and negatives in bins of the score."""

import dataclasses
from typing import Any

import numpy as np

from keras_metrics_ext.backend import backend, ops
from keras_metrics_ext.backend.types import Tensor
from keras_metrics_ext.classification.readers.decisions import cut_points
from keras_metrics_ext.classification.readers.scores import (
    AnyScaleReader,
    ScoreReader,
    log_odds,
    targets,
)
from keras_metrics_ext.classification.statistics.bins import KNEE, default_bins, thresholds
from keras_metrics_ext.classification.statistics.histogram import Histogram, PairHistogram
from keras_metrics_ext.inputs.batch import Batch, Layout
from keras_metrics_ext.inputs.shapes import as_float, unflattened
from keras_metrics_ext.state.stores import Summed

# No float32 probability has a logit further from 0.
_HIGHEST_LOGIT = 17.0
_LOWEST_LOGIT = -104.0


def _continued(scores: Tensor, layout: Layout) -> Tensor:
    """The logits of probabilities, and beyond them, in their order, the scores that are none."""
    chances = ops.clip(scores, 0.0, 1.0)
    logits = ops.clip(log_odds(chances, layout), _LOWEST_LOGIT, _HIGHEST_LOGIT)
    excess = scores - chances
    return logits + ops.minimum(_HIGHEST_LOGIT * excess, -_LOWEST_LOGIT * excess)


@dataclasses.dataclass(frozen=True)
class HistogramStatistic(Summed):
    reader: ScoreReader
    # None if scores are kept beside the bins.
    num_bins: int | None

    @property
    def stands_in(self) -> bool:
        return self.num_bins is None

    def kinds(self, batch: Batch) -> tuple[Tensor, int]:
        """For each score, which of how many histograms of its class it goes into."""
        return ops.cast(targets(batch), "int32"), 2

    def binned(self, batch: Batch, bins: int) -> tuple[Tensor, int]:
        """Each score's bin, 0 for the highest, and how many there are."""
        if isinstance(self.reader, AnyScaleReader) and not batch.layout.are_logits:
            logits = _continued(as_float(batch.y_pred), batch.layout)
        else:
            logits = log_odds(batch.y_pred, batch.layout)
        logits = ops.clip(logits, -1e6, 1e6)
        squashed = logits / (ops.abs(logits) + KNEE)
        return ops.clip(ops.cast((1.0 - squashed) * (bins / 2), "int32"), 0, bins - 1), bins

    def summarize(self, batch: Batch) -> Tensor:
        axes = batch.reducer.axes
        columns = batch.layout.width
        kinds, count = self.kinds(batch)
        bins = self.num_bins or default_bins(columns * axes.copies * count // 2)
        axes.check_size(count * columns * bins, "num_bins")
        ids, bins = self.binned(batch, bins)
        ids = ids + kinds * (columns * bins)
        if columns > 1:
            ids = ids + ops.arange(columns, dtype="int32") * bins
        weights = batch.reducer.tally(ids, count * columns * bins, only=batch.known)
        return unflattened(weights, count, columns, bins)

    def view(self, layout: Layout, summary: Tensor) -> Any:
        negatives, positives = ops.unstack(summary, axis=-3)
        return Histogram(layout, positives, negatives)


@dataclasses.dataclass(frozen=True)
class PairStatistic(HistogramStatistic):
    """For more than two classes, a histogram of each class's scores on each true class."""

    def kinds(self, batch: Batch) -> tuple[Tensor, int]:
        if batch.layout.kind != "multiclass" or batch.layout.width == 2:
            return super().kinds(batch)
        return ops.expand_dims(batch.y_true, 1), batch.layout.width

    def view(self, layout: Layout, summary: Tensor) -> Any:
        return (
            PairHistogram(layout, summary)
            if summary.shape[-3] > 2
            else super().view(layout, summary)
        )


@dataclasses.dataclass(frozen=True)
class CutStatistic(HistogramStatistic):
    """A histogram whose edges are thresholds exactly: binned by the comparison that metrics use."""

    def binned(self, batch: Batch, bins: int) -> tuple[Tensor, int]:
        dtype = backend.dtype_of(batch.y_pred)
        cuts = cut_points(thresholds(bins), batch.layout.are_logits, dtype)
        # The last bin holds what no threshold calls positive.
        return backend.rank_among(batch.y_pred, cuts), len(cuts) + 1


def thresholds_of(histogram: Histogram, num_bins: int | None) -> np.ndarray:
    """Those that a `CutStatistic` cut at."""
    choices = [num_bins] if num_bins else [2**power for power in range(6, 14)]
    return next(t for t in map(thresholds, choices) if len(t) + 1 == histogram.positives.shape[-1])
