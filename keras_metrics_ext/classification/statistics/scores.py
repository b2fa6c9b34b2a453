"""The epoch's scores themselves, from which curves are exact."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from keras_metrics_ext.backend import backend, device, ops
from keras_metrics_ext.backend.types import Tensor
from keras_metrics_ext.classification.readers.scores import ScoreReader, log_odds
from keras_metrics_ext.classification.statistics.histogram import Histogram, take_classes
from keras_metrics_ext.inputs.batch import Batch, Layout
from keras_metrics_ext.inputs.shapes import as_float, flattened
from keras_metrics_ext.state.kept_rows import KeepsRows
from keras_metrics_ext.state.row_store import RowStore
from keras_metrics_ext.state.rows import Repeats, Rows
from keras_metrics_ext.state.statistic import Allocate, Store

DEFAULT_SCORES = 2**22
_SCORES_AT_A_TIME = 2**18


@dataclasses.dataclass
class Ranked:
    """Scores with the weight of their positives and negatives, each `(..., classes, rows)`."""

    layout: Layout
    scores: Tensor
    positives: Tensor
    negatives: Tensor
    are_logits: bool

    @property
    def support(self) -> Tensor:
        return ops.sum(self.positives, axis=-1)

    @property
    def present(self) -> Tensor:
        return self.support > 0

    def with_tensors(self, *tensors: Tensor, **changes: Any) -> "Ranked":
        names = ("scores", "positives", "negatives")
        return dataclasses.replace(self, **dict(zip(names, tensors, strict=True)), **changes)

    def select(self, classes: tuple[int, ...] | None) -> "Ranked":
        own = self.scores, self.positives, self.negatives
        if self.layout.kind == "binary" and classes != (1,):
            scores = as_float(self.scores)
            other = (-scores if self.are_logits else 1.0 - scores), self.negatives, self.positives
            pairs = zip(other, (scores, *own[1:]), strict=True)
            both = (ops.concatenate(pair, axis=-2) for pair in pairs)
            return self.with_tensors(
                *both, layout=self.layout.changed(kind="multiclass", width=2)
            ).select(classes)
        if classes is None or self.layout.kind == "binary":
            return self
        return self.with_tensors(*(take_classes(x, classes) for x in own))

    def pooled(self) -> "Ranked":
        own = self.scores, self.positives, self.negatives
        return self.with_tensors(*(ops.expand_dims(flattened(x), -2) for x in own))

    def against_each(self, prices: Tensor) -> "Ranked":
        """With the rows of each class k weighing `prices[j, k]` as negatives of class j."""
        return self.with_tensors(
            self.scores, self.positives, backend.exact_matmul(prices, self.positives)
        )

    def repeated(self, draws: np.ndarray | None) -> "Ranked":
        if draws is None:
            return self
        draws = draws[:, None, :]
        return self.with_tensors(self.scores, self.positives * draws, self.negatives * draws)

    def scored(self, score: Callable[["Ranked"], Tensor]) -> Tensor:
        return score(self)

    def histogram(self) -> Histogram:
        """With a bin for each distinct score."""
        scores, (positives, negatives) = backend.sum_ties(
            self.scores, (self.positives, self.negatives)
        )
        return Histogram(self.layout, positives, negatives, scores, self.are_logits)


@dataclasses.dataclass
class _ManyClasses:
    """On the host, stands for a `Ranked` that would be large, and makes it a part at a time."""

    layout: Layout
    # `(rows, classes)`, and the labels as `ScoreStatistic` keeps them.
    scores: np.ndarray
    labels: np.ndarray
    are_logits: bool
    classes: np.ndarray

    def _part(self, classes: np.ndarray) -> Ranked:
        labels = self.labels if self.layout.kind == "multiclass" else self.labels[:, classes]
        return _ranked(self.layout, self.scores[:, classes], labels, classes, self.are_logits)

    def scored(self, score: Callable[[Ranked], Tensor]) -> np.ndarray:
        parts = -(-len(self.scores) * len(self.classes) // _SCORES_AT_A_TIME)
        pieces = np.array_split(self.classes, min(parts, len(self.classes)))
        return np.concatenate([score(self._part(classes)) for classes in pieces], axis=-1)

    @functools.cached_property
    def support(self) -> np.ndarray:
        return self.scored(lambda part: part.support)

    @property
    def present(self) -> np.ndarray:
        return self.support > 0

    def select(self, classes: tuple[int, ...] | None) -> "_ManyClasses":
        return dataclasses.replace(self, classes=self.classes[list(classes)]) if classes else self

    def pooled(self) -> Ranked:
        return self._part(self.classes).pooled()

    def against_each(self, prices: Tensor) -> Ranked:
        return self._part(self.classes).against_each(prices)


def _ranked(layout: Layout, scores: Tensor, labels: Tensor, ids: Any, are_logits: bool) -> Ranked:
    """From kept `(..., rows, classes)` scores of the classes with these `ids`."""
    if layout.kind == "multiclass":
        signed = ops.where(labels[..., :1] == as_float(ids), labels[..., 1:], -labels[..., 1:])
    else:
        signed = labels + labels
    signed = as_float(ops.swapaxes(signed, -1, -2))
    scores = ops.where(signed != 0, ops.swapaxes(scores, -1, -2), 0.0)
    positives = ops.maximum(signed, 0.0)
    return Ranked(layout, scores, positives, positives - signed, are_logits)


class KeptScores(NamedTuple):
    layout: Layout
    rows: Rows

    def ranked(self, blocks: tuple[Tensor, ...]) -> Ranked:
        if blocks[0].shape[-2] == 0:  # One row that weighs nothing stands for none.
            blocks = tuple(ops.zeros((*x.shape[:-2], 1, x.shape[-1]), "float32") for x in blocks)
        ids = ops.arange(self.layout.width, dtype="int32")
        return _ranked(
            self.layout, self._comparable(blocks[0]), blocks[1], ids, self.layout.are_logits
        )

    def _comparable(self, scores: Tensor) -> Tensor:
        """Logits of a softmax rank the rows only once each is set against the rest of its row."""
        if self.layout.link != "softmax":
            return scores
        flat = log_odds(ops.reshape(scores, (-1, self.layout.width)), self.layout)
        return ops.reshape(flat, ops.shape(scores))

    def by_parts(self) -> _ManyClasses | None:
        """The scores of a plain metric, if they are so many that it pays."""
        scores, labels = self.rows.values
        is_plain = backend.is_host and not self.rows.axes and len(scores.shape) == 2
        if not (is_plain and self.layout.width > 2 and scores.size > _SCORES_AT_A_TIME):
            return None
        if self.layout.link == "softmax":
            given = scores
            scores = np.empty(given.shape)
            step = max(_SCORES_AT_A_TIME // self.layout.width, 1)
            for start in range(0, len(given), step):
                scores[start : start + step] = self._comparable(given[start : start + step])
        classes = np.arange(self.layout.width)
        return _ManyClasses(self.layout, scores, labels, self.layout.are_logits, classes)

    def class_totals(self) -> list[np.ndarray]:
        """On the host, the weight of each class's positives, and that of its negatives."""

        def sides(*blocks: np.ndarray) -> np.ndarray:
            ranked = self.ranked(blocks)
            return np.concatenate([ranked.positives, ranked.negatives]).T

        return np.split(self.rows.totals(sides, 2 * self.layout.width), 2, axis=-1)

    def apply(self, function: Callable[[Ranked], Tensor], shape: tuple[int, ...] = ()) -> Tensor:
        """`function`, which must allow for leading axes, at each place along the rows' axes."""
        if not self.rows.axes:
            return function(self.ranked(self.rows.values))

        def resampled(blocks: tuple[np.ndarray, ...], repeats: Repeats) -> np.ndarray:
            ranked = self.ranked(blocks)
            return repeats.map(lambda draws: function(ranked.repeated(draws)), self.layout.width)

        return self.rows.apply(resampled, shape)


@dataclasses.dataclass(frozen=True)
class ScoreStatistic(KeepsRows):
    """Keeps scores, beside each row's class and weight, or half weights signed by the label."""

    reader: ScoreReader

    is_read_on_host = False

    def capacity(self, widths: list[int]) -> int:
        if (
            self.max_samples is None
            and device.sums_replicas_each_step
            and device.replica_count() > 1
        ):
            return 0
        return self.max_samples or max(DEFAULT_SCORES // widths[0], 1)

    def words(self, blocks: tuple[Tensor, ...]) -> list[int]:
        return [3 if backend.dtype_of(blocks[0]) == "float64" else 1, 1]

    def store(self, summary: Rows, allocate: Allocate) -> Store:
        # A traced read would sort the whole buffer at each step.
        return RowStore(self._spec_for(summary), allocate, is_read_in_graphs=False)

    def summarize(self, batch: Batch) -> Rows:
        if batch.layout.kind == "multiclass":
            ids = ops.expand_dims(as_float(batch.y_true), 1)
            labels = ops.concatenate([ids, batch.reducer.weighted(ops.ones_like(ids))], axis=1)
        else:
            labels = batch.reducer.weighted(as_float(batch.y_true) - 0.5, batch.known)
        return Rows.of(batch.reducer, batch.y_pred, labels)

    def view(self, layout: Layout, summary: Rows) -> KeptScores:
        return KeptScores(layout, summary)
