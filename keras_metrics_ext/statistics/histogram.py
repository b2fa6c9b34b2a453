"""The weight of positives and negatives in bins of the score, for each class."""

import dataclasses
import functools

import numpy as np

from keras_metrics_ext.core.arguments import integer
from keras_metrics_ext.core.averaging import take_columns
from keras_metrics_ext.core.backend import backend, ops
from keras_metrics_ext.core.readers.decisions import cut_points
from keras_metrics_ext.core.readers.scores import ScoreReader, log_odds, targets
from keras_metrics_ext.core.statistic import Batch, Layout, Statistic
from keras_metrics_ext.core.stores import SumStore
from keras_metrics_ext.core.types import Tensor
from keras_metrics_ext.core.weighing import check_state_size
from keras_metrics_ext.statistics.counts import Counts, sum_after

# Bins are even in z / (|z| + _KNEE) of the logit z: finest near a probability of 0.5, where an
# untrained model's scores crowd, and still apart in the far tails of rare events.
_KNEE = 3.0
_MOST_BINS = 8192
_FEWEST_BINS = 64
_BINS_IN_ALL = 2**19
NUM_BINS = integer(2, 2**22)


def default_bins(columns: int) -> int:
    share = max(_BINS_IN_ALL // columns, _FEWEST_BINS)
    return min(_MOST_BINS, 1 << (share.bit_length() - 1))


def lower_edges(bins: int) -> np.ndarray:
    """The probability at which each bin starts."""
    squashed = np.linspace(-1, 1, bins + 1)[:-1]
    with np.errstate(divide="ignore", over="ignore"):
        return 1 / (1 + np.exp(-_KNEE * squashed / (1 - np.abs(squashed))))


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

    def __init__(self, layout: Layout, positives: Tensor, negatives: Tensor) -> None:
        self.layout, self.positives, self.negatives = layout, positives, negatives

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
        return self.tp / ops.maximum(self.tp + self.fp, 1e-30)

    def select(self, classes: tuple[int, ...] | None) -> "Histogram":
        if self.layout.kind == "binary":
            if classes == (1,):
                return self
            # Class 0 scores 1 - p, which mirrors the bins.
            pairs = ((self.negatives, self.positives), (self.positives, self.negatives))
            halves = (ops.concatenate([ops.flip(a, -1), b], axis=-2) for a, b in pairs)
            return Histogram(Layout("multiclass", 2), *halves).select(classes)
        if classes is None:
            return self
        rows = (ops.swapaxes(x, -1, -2) for x in (self.positives, self.negatives))
        return Histogram(
            self.layout, *(ops.swapaxes(take_columns(x, classes), -1, -2) for x in rows)
        )

    def pooled(self) -> "Histogram":
        sums = (ops.sum(x, axis=-2, keepdims=True) for x in (self.positives, self.negatives))
        return Histogram(self.layout, *sums)

    def counts(self) -> Counts:
        """The counts at each bin's lower edge, as `(..., bins, classes)`."""
        fn, tn = (sum_after(x) for x in (self.positives, self.negatives))
        return Counts(self.layout, *(ops.swapaxes(x, -1, -2) for x in (self.tp, self.fp, fn, tn)))

    def curve(self) -> Curve:
        """The first class's curve, with a point for each bin that holds anything."""
        positives, negatives = (
            backend.to_numpy(x)[0].astype("float64") for x in (self.positives, self.negatives)
        )
        used = positives + negatives > 0
        tp, fp = (np.append(0, np.cumsum(x[used])) for x in (positives, negatives))
        thresholds = np.append(1, lower_edges(len(used))[::-1][used])
        return Curve(thresholds, tp, fp, tp[-1] - tp, fp[-1] - fp)


@dataclasses.dataclass(frozen=True)
class HistogramStatistic(Statistic):
    reader: ScoreReader
    num_bins: int | None

    store = SumStore

    def bins_for(self, layout: Layout) -> int:
        return self.num_bins or default_bins(layout.width)

    def bin_ids(self, batch: Batch, bins: int) -> Tensor:
        """Each score's bin, 0 for the highest."""
        logits = ops.clip(log_odds(batch, self.reader.from_logits), -1e6, 1e6)
        squashed = logits / (ops.abs(logits) + _KNEE)
        return ops.clip(ops.cast((1.0 - squashed) * (bins / 2), "int32"), 0, bins - 1)

    def summarize(self, batch: Batch) -> Tensor:
        columns, bins = batch.layout.width, self.bins_for(batch.layout)
        check_state_size(2 * columns * bins, "`num_bins`")
        ids = self.bin_ids(batch, bins) + ops.cast(targets(batch), "int32") * (columns * bins)
        if columns > 1:
            ids = ids + ops.arange(columns, dtype="int32") * bins
        weights = batch.weighing.tally(ids, 2 * columns * bins, only=batch.known)
        return ops.reshape(weights, (*weights.shape[:-1], 2, columns, bins))

    def view(self, layout: Layout, summary: Tensor) -> Histogram:
        negatives, positives = ops.unstack(summary, axis=-3)
        return Histogram(layout, positives, negatives)


@dataclasses.dataclass(frozen=True)
class CutStatistic(HistogramStatistic):
    """A histogram whose edges are thresholds exactly: binned by the comparison that metrics use."""

    def bins_for(self, layout: Layout) -> int:
        # The last bin holds what no threshold calls positive.
        return len(self.thresholds_of(layout, self.num_bins)) + 1

    @staticmethod
    def thresholds_of(layout: Layout, num_bins: int | None) -> np.ndarray:
        """Distinct float32 probabilities, from the highest down."""
        return _thresholds(num_bins or default_bins(layout.width))

    def bin_ids(self, batch: Batch, bins: int) -> Tensor:
        cuts = cut_points(self.thresholds_of(batch.layout, self.num_bins), self.reader.from_logits)
        return backend.rank_among(batch.y_pred, cuts)


@functools.cache
def _thresholds(bins: int) -> np.ndarray:
    edges = np.append(lower_edges(bins), [0.5, 1.0]).astype("float32")
    # Devices differ in whether they flush subnormal numbers to zero.
    return np.unique(np.where(edges < np.finfo("float32").tiny, 0, edges))[::-1]
