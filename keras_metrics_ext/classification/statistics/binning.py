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
from keras_metrics_ext.classification.statistics.bins import (
    DEFAULT_SIZES,
    KNEE,
    default_bins,
    thresholds,
)
from keras_metrics_ext.classification.statistics.histogram import Histogram, PairHistogram
from keras_metrics_ext.inputs.axes import Axes
from keras_metrics_ext.inputs.batch import Batch, Layout
from keras_metrics_ext.inputs.call import Call
from keras_metrics_ext.inputs.reducer import Reducer
from keras_metrics_ext.inputs.shapes import as_float, unflattened
from keras_metrics_ext.state.statistic import Allocate, Store
from keras_metrics_ext.state.step import current_step
from keras_metrics_ext.state.stores import RoughSumStore, Summed

# No float32 probability has a logit further from 0.
_HIGHEST_LOGIT = 17.0
_LOWEST_LOGIT = -104.0
_SAMPLED = 2048


def _continued(scores: Tensor, layout: Layout) -> Tensor:
    """Map probabilities to logits, and scores outside [0, 1] beyond them, so that the order is
    kept.
    """
    chances = ops.clip(scores, 0.0, 1.0)
    logits = ops.clip(log_odds(chances, layout), _LOWEST_LOGIT, _HIGHEST_LOGIT)
    excess = scores - chances
    return logits + ops.minimum(_HIGHEST_LOGIT * excess, -_LOWEST_LOGIT * excess)


def _is_in_a_models_step() -> bool:
    step = current_step()
    return bool(step and step.steps_per_execution)


def _sampled(batch: Batch) -> Batch:
    """Sample evenly spaced positions of a large batch."""
    count = batch.y_pred.shape[0]
    if type(batch.reducer.axes) is not Axes or (count is not None and count <= _SAMPLED):
        return batch
    # Odd, so that it does not keep to one column of an image.
    stride = ops.shape(batch.y_pred)[0] // _SAMPLED // 2 * 2 + 1
    given = batch.y_true, batch.y_pred, batch.known, batch.reducer.live, batch.reducer.weights
    rows = ops.arange(0, ops.shape(batch.y_pred)[0], stride, dtype="int32")
    y_true, y_pred, known, live, weights = (
        None if x is None else ops.take(x, rows, axis=0) for x in given
    )
    reducer = Reducer((ops.shape(y_pred)[0],), live, weights)
    return batch.changed(y_true=y_true, y_pred=y_pred, known=known, reducer=reducer)


@dataclasses.dataclass(frozen=True)
class HistogramStatistic(Summed):
    reader: ScoreReader
    # None for a rough one beside the kept scores, from which steps take their running value.
    num_bins: int | None

    @property
    def stands_in(self) -> bool:
        return self.num_bins is None

    def store(self, summary: Tensor, allocate: Allocate) -> Store:
        return (
            RoughSumStore([tuple(summary.shape)], allocate)
            if self.stands_in
            else super().store(summary, allocate)
        )

    def read(self, call: Call, earlier: Layout | None) -> Batch:
        batch = self.reader.batch_of(call, earlier)
        is_fine = earlier.has_fine_bins if earlier else not _is_in_a_models_step()
        return batch.changed(layout=batch.layout.changed(has_fine_bins=True)) if is_fine else batch

    def kinds(self, batch: Batch) -> tuple[Tensor, int]:
        """Return the histogram of its class that each score goes into, and the number of
        histograms.
        """
        return ops.cast(targets(batch), "int32"), 2

    def binned(self, batch: Batch, bins: int) -> tuple[Tensor, int]:
        """Return each score's bin, 0 for the highest, and how many there are."""
        if isinstance(self.reader, AnyScaleReader) and not batch.layout.are_logits:
            logits = _continued(as_float(batch.y_pred), batch.layout)
        else:
            logits = log_odds(batch.y_pred, batch.layout)
        logits = ops.clip(logits, -1e6, 1e6)
        squashed = logits / (ops.abs(logits) + KNEE)
        return ops.clip(ops.cast((1.0 - squashed) * (bins / 2), "int32"), 0, bins - 1), bins

    def summarize(self, batch: Batch) -> Tensor:
        if self.stands_in and _is_in_a_models_step():
            batch = _sampled(batch)
        axes = batch.reducer.axes
        columns = batch.layout.width
        kinds, count = self.kinds(batch)
        are_fine = batch.layout.has_fine_bins and axes.unresampled().copies == axes.copies
        bins = self.num_bins or default_bins(columns * axes.copies * count // 2, are_fine)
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
    """Return the thresholds that a `CutStatistic` used for this histogram."""
    choices = [num_bins] if num_bins else DEFAULT_SIZES
    return next(t for t in map(thresholds, choices) if len(t) + 1 == histogram.positives.shape[-1])
