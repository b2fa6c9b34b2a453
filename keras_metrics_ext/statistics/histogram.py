"""The weight of positives and negatives in bins of the score, for each class."""

import dataclasses
import functools
from typing import Any, NamedTuple

import numpy as np

from keras_metrics_ext.backend import backend, ops
from keras_metrics_ext.backend.types import Tensor
from keras_metrics_ext.core.arguments import integer
from keras_metrics_ext.inputs.batch import Batch, Layout
from keras_metrics_ext.inputs.readers.decisions import cut_points
from keras_metrics_ext.inputs.readers.scores import ScoreReader, log_odds, targets
from keras_metrics_ext.inputs.shapes import as_float, flattened, share, take_columns, unflattened
from keras_metrics_ext.statistics.counts import Counts, sum_after
from keras_metrics_ext.statistics.stores import Summed

# Bins are even in z / (|z| + _KNEE) of the logit z: finest near a probability of 0.5, where an
# untrained model's scores crowd, and still apart in the far tails of rare events.
_KNEE = 3.0
_MOST_BINS = 8192
_FEWEST_BINS = 64
_BINS_IN_ALL = 2**19
NUM_BINS = integer(2, 2**22)


def default_bins(histograms: int) -> int:
    share = max(_BINS_IN_ALL // histograms, _FEWEST_BINS)
    return min(_MOST_BINS, 1 << (share.bit_length() - 1))


def lower_edges(bins: int) -> np.ndarray:
    """The logit at which each bin starts."""
    squashed = np.linspace(-1, 1, bins + 1)[:-1]
    with np.errstate(divide="ignore"):
        return _KNEE * squashed / (1 - np.abs(squashed))


def as_probabilities(logits: np.ndarray) -> np.ndarray:
    with np.errstate(over="ignore"):
        return 1 / (1 + np.exp(-logits))


def take_classes(x: Tensor, classes: tuple[int, ...]) -> Tensor:
    """Of `(..., classes, bins)` values."""
    return ops.swapaxes(take_columns(ops.swapaxes(x, -1, -2), classes), -1, -2)


@dataclasses.dataclass(frozen=True)
class Curve:
    """One class's ROC and precision-recall curve, from the highest threshold down.

    The first point calls nothing positive. Thresholds are probabilities.
    """

    thresholds: np.ndarray
    tp: np.ndarray
    fp: np.ndarray
    fn: np.ndarray
    tn: np.ndarray

    @property
    def precision(self) -> np.ndarray:
        return _share(self.tp, self.fp, 1.0)

    @property
    def recall(self) -> np.ndarray:
        return _share(self.tp, self.fn, np.nan)

    @property
    def fpr(self) -> np.ndarray:
        return _share(self.fp, self.tn, np.nan)


def _share(part: np.ndarray, rest: np.ndarray, if_empty: float) -> np.ndarray:
    return np.divide(part, part + rest, out=np.full_like(part, if_empty), where=part + rest > 0)


class Histogram:
    """Weights as `(..., classes, bins)`, from the highest scores down."""

    def __init__(
        self,
        layout: Layout,
        positives: Tensor,
        negatives: Tensor,
        scores: Tensor | None = None,
        are_logits: bool = True,
    ) -> None:
        self.layout, self.positives, self.negatives = layout, positives, negatives
        # Each bin's score, if there is a bin for each distinct one.
        self.scores, self.are_logits = scores, are_logits

    def histogram(self) -> "Histogram":
        return self

    @functools.cached_property
    def tp(self) -> Tensor:
        """True positives if this bin and all before it are called positive."""
        return ops.cumsum(self.positives, axis=-1)

    @functools.cached_property
    def fp(self) -> Tensor:
        return ops.cumsum(self.negatives, axis=-1)

    @property
    def support(self) -> Tensor:
        return self.tp[..., -1]

    @property
    def present(self) -> Tensor:
        return self.support > 0

    @property
    def has_both_classes(self) -> Tensor:
        return self.present & (self.fp[..., -1] > 0)

    @functools.cached_property
    def recall(self) -> Tensor:
        return self.tp / self.tp[..., -1:]

    @functools.cached_property
    def fpr(self) -> Tensor:
        return self.fp / self.fp[..., -1:]

    @functools.cached_property
    def recall_steps(self) -> Tensor:
        return self.positives / self.tp[..., -1:]

    @functools.cached_property
    def fpr_steps(self) -> Tensor:
        return self.negatives / self.fp[..., -1:]

    @functools.cached_property
    def precision(self) -> Tensor:
        """0 until the first bin that holds anything."""
        return share(self.tp, self.tp + self.fp)

    def select(self, classes: tuple[int, ...] | None) -> "Histogram":
        if self.layout.kind == "binary":
            if classes == (1,):
                return self
            # Class 0 scores 1 - p, which mirrors the bins.
            pairs = ((self.negatives, self.positives), (self.positives, self.negatives))
            halves = (ops.concatenate([ops.flip(a, -1), b], axis=-2) for a, b in pairs)
            layout = self.layout.changed(kind="multiclass", width=2)
            return Histogram(layout, *halves).select(classes)
        if classes is None:
            return self
        return Histogram(
            self.layout, *(take_classes(x, classes) for x in (self.positives, self.negatives))
        )

    def pooled(self) -> "Histogram":
        sums = (ops.sum(x, axis=-2, keepdims=True) for x in (self.positives, self.negatives))
        return Histogram(self.layout, *sums)

    def counts(self) -> Counts:
        """The counts at each bin's lower edge, as `(..., bins, classes)`."""
        fn, tn = (sum_after(x) for x in (self.positives, self.negatives))
        return Counts(self.layout, *(ops.swapaxes(x, -1, -2) for x in (self.tp, self.fp, fn, tn)))

    def used(self) -> tuple[np.ndarray, np.ndarray]:
        """On the host: which of the first class's bins hold anything, and the least each takes."""
        used = self.positives[0] + self.negatives[0] > 0
        scores = lower_edges(len(used))[::-1] if self.scores is None else self.scores[0]
        return used, scores[used].astype("float64")

    def curve(self) -> Curve:
        """On the host: the first class's curve, with a point for each bin that holds anything."""
        used, scores = self.used()
        tp, fp = (np.append(0, x[0][used]) for x in (self.tp, self.fp))
        thresholds = np.append(1, as_probabilities(scores) if self.are_logits else scores)
        return Curve(thresholds, tp, fp, tp[-1] - tp, fp[-1] - fp)

    def under_a_negative(self, weight: float) -> "Histogram":
        """With one more negative, which has the highest score."""
        none = ops.zeros_like(self.positives[..., :1])
        pairs = (none, self.positives), (none + weight, self.negatives)
        return Histogram(self.layout, *(ops.concatenate(pair, axis=-1) for pair in pairs))

    def untied(self, positives_first: bool) -> "Histogram":
        """The best or the worst order that the scores inside each bin could have had."""
        none = ops.zeros_like(self.positives)
        pairs = [(self.positives, none), (none, self.negatives)]
        pairs = pairs if positives_first else [pair[::-1] for pair in pairs]
        return Histogram(self.layout, *(flattened(ops.stack(pair, axis=-1)) for pair in pairs))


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
        logits = ops.clip(log_odds(batch.y_pred, batch.layout, self.reader.from_logits), -1e6, 1e6)
        squashed = logits / (ops.abs(logits) + _KNEE)
        return ops.clip(ops.cast((1.0 - squashed) * (bins / 2), "int32"), 0, bins - 1), bins

    def summarize(self, batch: Batch) -> Tensor:
        axes, columns, (kinds, count) = batch.weighing.axes, batch.layout.width, self.kinds(batch)
        bins = self.num_bins or default_bins(columns * axes.copies * count // 2)
        axes.check_size(count * columns * bins, "num_bins")
        ids, bins = self.binned(batch, bins)
        ids = ids + kinds * (columns * bins)
        if columns > 1:
            ids = ids + ops.arange(columns, dtype="int32") * bins
        weights = batch.weighing.tally(ids, count * columns * bins, only=batch.known)
        return unflattened(weights, count, columns, bins)

    def view(self, layout: Layout, summary: Tensor) -> Any:
        negatives, positives = ops.unstack(summary, axis=-3)
        return Histogram(layout, positives, negatives)


class PairHistogram(NamedTuple):
    layout: Layout
    # (..., true class, scored class, bins)
    weights: Tensor

    @property
    def support(self) -> Tensor:
        return ops.sum(self.weights[..., 0, :], axis=-1)

    def against_each(self, prices: Tensor) -> Histogram:
        """With the rows of each class k weighing `prices[j, k]` as negatives of class j."""
        own = as_float(ops.eye(self.layout.width))
        sides = (ops.expand_dims(ops.swapaxes(x, -1, -2), -1) for x in (own, prices))
        return Histogram(self.layout, *(ops.sum(x * self.weights, axis=-3) for x in sides))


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
        cuts = cut_points(thresholds(bins), self.reader.from_logits, dtype)
        # The last bin holds what no threshold calls positive.
        return backend.rank_among(batch.y_pred, cuts), len(cuts) + 1


@functools.cache
def thresholds(bins: int) -> np.ndarray:
    """About `bins` distinct float32 probabilities, from the highest down."""
    edges = np.append(as_probabilities(lower_edges(bins)), [0.5, 1.0]).astype("float32")
    # Devices differ in whether they flush subnormal numbers to zero.
    return np.unique(np.where(edges < np.finfo("float32").tiny, 0, edges))[::-1]


def thresholds_of(histogram: Histogram, num_bins: int | None) -> np.ndarray:
    """Those that a `CutStatistic` cut at."""
    choices = [num_bins] if num_bins else [2**power for power in range(6, 14)]
    return next(t for t in map(thresholds, choices) if len(t) + 1 == histogram.positives.shape[-1])
