"""The weight of positives and negatives in bins of the score, for each class."""

import dataclasses
import functools
from typing import NamedTuple

import numpy as np

from keras_metrics_ext.backend import backend, ops
from keras_metrics_ext.backend.types import Tensor
from keras_metrics_ext.classification.statistics.bins import as_probabilities, lower_edges
from keras_metrics_ext.classification.statistics.counts import Counts, sum_after
from keras_metrics_ext.inputs.batch import Layout
from keras_metrics_ext.inputs.shapes import as_float, flattened, share, take_columns


def take_classes(x: Tensor, classes: tuple[int, ...]) -> Tensor:
    """Select classes from `(..., classes, bins)` values."""
    return ops.swapaxes(take_columns(ops.swapaxes(x, -1, -2), classes), -1, -2)


@dataclasses.dataclass(frozen=True)
class Curve:
    """One class's ROC and precision-recall curve, from the highest threshold down.

    At the first point nothing is predicted positive. Thresholds are probabilities, unless the
    scores were neither probabilities nor logits.

    >>> metric = ROCAUC()
    >>> metric.update_state([0, 1, 1], [0.2, 0.9, 0.4])
    >>> metric.curve().recall.tolist()
    [0.0, 0.5, 1.0, 1.0]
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
        self.layout = layout
        self.positives = positives
        self.negatives = negatives
        # Each bin's score, if there is a bin for each distinct one.
        self.scores = scores
        self.are_logits = are_logits

    def histogram(self) -> "Histogram":
        return self

    @functools.cached_property
    def tp(self) -> Tensor:
        """Return the true positives if each bin and all before it are predicted positive."""
        return backend.running_sums(self.positives)

    @functools.cached_property
    def fp(self) -> Tensor:
        return backend.running_sums(self.negatives)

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
        """Return the precision at each bin, which is 0 before the first bin that is not empty."""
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
        """Return the counts at each bin's lower edge, as `(..., bins, classes)`."""
        fn, tn = (sum_after(x) for x in (self.positives, self.negatives))
        return Counts(self.layout, *(ops.swapaxes(x, -1, -2) for x in (self.tp, self.fp, fn, tn)))

    def used(self) -> tuple[np.ndarray, np.ndarray]:
        """Return flags for the first class's non-empty bins, and the lowest score of each.

        Host only.
        """
        used = self.positives[0] + self.negatives[0] > 0
        scores = lower_edges(len(used))[::-1] if self.scores is None else self.scores[0]
        return used, scores[used].astype("float64")

    def curve(self) -> Curve:
        """Return the first class's curve, with a point for each non-empty bin. Host only."""
        used, scores = self.used()
        tp, fp = (np.append(0, x[0][used]) for x in (self.tp, self.fp))
        is_squashed = self.are_logits and self.layout.link != "margin"
        thresholds = as_probabilities(scores) if is_squashed else scores
        thresholds = np.append(thresholds.max(initial=1), thresholds)
        return Curve(thresholds, tp, fp, tp[-1] - tp, fp[-1] - fp)

    def with_a_top_negative(self, weight: float) -> "Histogram":
        """Add one negative that has the highest score."""
        none = ops.zeros_like(self.positives[..., :1])
        pairs = (none, self.positives), (none + weight, self.negatives)
        return Histogram(self.layout, *(ops.concatenate(pair, axis=-1) for pair in pairs))

    def untied(self, positives_first: bool) -> "Histogram":
        """Break the ties inside each bin, in the best or the worst order that its scores could have
        had.
        """
        none = ops.zeros_like(self.positives)
        pairs = [(self.positives, none), (none, self.negatives)]
        pairs = pairs if positives_first else [pair[::-1] for pair in pairs]
        return Histogram(self.layout, *(flattened(ops.stack(pair, axis=-1)) for pair in pairs))


class PairHistogram(NamedTuple):
    layout: Layout
    # (..., true class, scored class, bins)
    weights: Tensor

    @property
    def support(self) -> Tensor:
        return ops.sum(self.weights[..., 0, :], axis=-1)

    def against_each(self, prices: Tensor) -> Histogram:
        """Weigh the rows of each class k by `prices[j, k]` where they are negatives of class j."""
        own = as_float(ops.eye(self.layout.width))
        sides = (ops.expand_dims(ops.swapaxes(x, -1, -2), -1) for x in (own, prices))
        return Histogram(self.layout, *(ops.sum(x * self.weights, axis=-3) for x in sides))
