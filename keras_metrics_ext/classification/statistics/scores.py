"""The epoch's scores themselves, from which curves are exact, or past a budget nearly so."""

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, cast

import numpy as np

from keras_metrics_ext.backend import backend, ops
from keras_metrics_ext.backend.types import Tensor
from keras_metrics_ext.classification.readers.scores import ScoreReader, log_odds
from keras_metrics_ext.classification.statistics.histogram import Histogram, take_classes
from keras_metrics_ext.classification.statistics.sketch import ALL_BUCKETS, Sketch
from keras_metrics_ext.inputs.batch import Batch, Layout
from keras_metrics_ext.inputs.reducer import both
from keras_metrics_ext.inputs.shapes import as_float, flattened
from keras_metrics_ext.state.kept_rows import KeepsRows
from keras_metrics_ext.state.row_buffers import BufferSpec
from keras_metrics_ext.state.row_store import Overflow
from keras_metrics_ext.state.rows import Repeats, Resampling, Rows, joined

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
    # Each row's true class, for merged scores that were kept apart by class.
    true_classes: np.ndarray | None = None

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
        """Weigh the rows of each class k by `prices[j, k]` where they are negatives of class j."""
        if self.true_classes is not None:
            negatives = self.negatives * prices[..., self.true_classes]
        else:
            negatives = backend.exact_matmul(prices, self.positives)
        return self.with_tensors(self.scores, self.positives, negatives)

    def repeated(self, draws: np.ndarray | None) -> "Ranked":
        if draws is None:
            return self
        draws = draws[:, None, :]
        return self.with_tensors(self.scores, self.positives * draws, self.negatives * draws)

    def scored(self, score: Callable[["Ranked"], Tensor]) -> Tensor:
        return score(self)

    def histogram(self) -> Histogram:
        """Return a histogram with a bin for each distinct score."""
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
    classes: np.ndarray
    has_ids: bool

    def _part(self, classes: np.ndarray) -> Ranked:
        labels = self.labels if self.has_ids else self.labels[:, classes]
        signed = _signed(labels, classes if self.has_ids else None)
        return _ranked(self.layout, self.scores[:, classes], signed)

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


def _signed(labels: Tensor, ids: Any) -> Tensor:
    """Turn kept labels into weights, negative for negatives.

    With `ids`, the labels hold a class id.
    """
    if ids is None:
        return labels + labels
    return ops.where(labels[..., :1] == as_float(ids), labels[..., 1:], -labels[..., 1:])


def _ranked(layout: Layout, scores: Tensor, signed: Tensor) -> Ranked:
    """Make `Ranked` scores from `(..., rows, classes)` values."""
    signed = as_float(ops.swapaxes(signed, -1, -2))
    scores = ops.where(signed != 0, ops.swapaxes(scores, -1, -2), 0.0)
    positives = ops.maximum(signed, 0.0)
    return Ranked(layout, scores, positives, positives - signed, layout.are_logits)


def _comparable(scores: Tensor, layout: Layout) -> Tensor:
    """Turn a softmax's logits into one-vs-rest log odds, which can be compared between rows."""
    if layout.link != "softmax":
        return scores
    if not backend.is_host or scores.ndim > 2:
        flat = log_odds(ops.reshape(scores, (-1, layout.width)), layout)
        return ops.reshape(flat, ops.shape(scores))
    odds = np.empty(scores.shape, order="F")
    step = max(_SCORES_AT_A_TIME // layout.width, 1)
    for start in range(0, len(scores), step):
        odds[start : start + step] = log_odds(scores[start : start + step], layout)
    return odds


class KeptScores(NamedTuple):
    layout: Layout
    rows: Rows

    @property
    def _has_ids(self) -> bool:
        return self.layout.kind == "multiclass" and not self.rows.is_condensed

    def _scores_in(self, blocks: tuple[Tensor, ...]) -> Tensor:
        return blocks[0] if self.rows.is_condensed else _comparable(blocks[0], self.layout)

    def ranked(self, blocks: tuple[Tensor, ...]) -> Ranked:
        if blocks[0].shape[-2] == 0:  # One row that weighs nothing stands for none.
            blocks = tuple(ops.zeros((*x.shape[:-2], 1, x.shape[-1]), "float32") for x in blocks)
        ids = ops.arange(self.layout.width, dtype="int32") if self._has_ids else None
        ranked = _ranked(self.layout, self._scores_in(blocks), _signed(blocks[1], ids))
        ranked.true_classes = blocks[4][:, 0].astype("int64") if len(blocks) > 4 else None
        return ranked

    def at_best_and_worst(self) -> list["KeptScores"]:
        """Return merged scores in their best and their worst case, each at one end of its span."""
        _, halves, lows, highs, *_ = self.rows.blocks
        ends = (np.where(is_high, highs, lows) for is_high in (halves > 0, halves < 0))
        return [
            self._replace(rows=self.rows._replace(blocks=(x, *self.rows.blocks[1:]))) for x in ends
        ]

    def by_parts(self) -> _ManyClasses | None:
        """Return a plain metric's scores for processing in parts, or None if they are too few for
        that.
        """
        scores, labels, *others = self.rows.values
        is_plain = (
            backend.is_host and not self.rows.axes and len(scores.shape) == 2 and len(others) < 3
        )
        if not (is_plain and self.layout.width > 2 and scores.size > _SCORES_AT_A_TIME):
            return None
        classes = np.arange(self.layout.width)
        return _ManyClasses(
            self.layout, self._scores_in(self.rows.values), labels, classes, self._has_ids
        )

    def class_totals(self) -> list[np.ndarray]:
        """Return the weight of each class's positives, and that of its negatives. Host only."""

        def sides(*blocks: np.ndarray) -> np.ndarray:
            ranked = self.ranked(blocks)
            return np.concatenate([ranked.positives, ranked.negatives]).T

        return np.split(self.rows.totals(sides, 2 * self.layout.width), 2, axis=-1)

    def apply(self, function: Callable[[Ranked], Tensor], shape: tuple[int, ...] = ()) -> Tensor:
        """Apply `function` for each group and resample. It must allow for leading axes."""
        if not self.rows.axes:
            return function(self.ranked(self.rows.values))

        def resampled(blocks: tuple[np.ndarray, ...], repeats: Repeats) -> np.ndarray:
            ranked = self.ranked(blocks)
            return repeats.map(lambda draws: function(ranked.repeated(draws)), self.layout.width)

        return self.rows.apply(resampled, shape)


def _of_buckets(rows: Rows, together: bool) -> Rows:
    """Select either the merged points of each bucket, or the finer ones of all buckets together."""
    is_together = rows.blocks[len(rows.values)][:, 0] == ALL_BUCKETS
    return rows._replace(live=both(rows.live, is_together == together)).counted()


@dataclasses.dataclass(frozen=True)
class ScoreStatistic(KeepsRows):
    """Keeps scores, beside each row's class and weight, or half weights signed by the label."""

    reader: ScoreReader

    # Whether merged negatives must keep their true classes apart.
    by_class: bool = False

    # Nor in a graph, which would sort the whole buffer at each step.
    is_read_on_host = False

    def capacity(self, widths: list[int]) -> int:
        return self.max_samples or max(DEFAULT_SCORES // widths[0], 1)

    def overflow(self, spec: BufferSpec) -> Overflow:
        return Overflow(spec.capacity, self.condensed)

    def _spec_for(self, first: Rows) -> BufferSpec:
        if first.is_condensed:  # Buffers are for the rows that come after.
            scores = first.blocks[0][:0]
            has_ids = cast(Layout, first.layout).kind == "multiclass"
            labels = np.zeros((0, 2)) if has_ids else scores
            first = first._replace(blocks=(scores, labels, *first.blocks[len(first.values) :]))
        return super()._spec_for(first)

    def condensed(self, parts: Sequence[Rows], share: float = 1.0) -> Rows:
        """Merge neighbouring scores of `parts`, which hold this `share` of all rows so far."""
        like = parts[0]
        layout = cast(Layout, like.layout)
        has_ids = layout.kind == "multiclass"
        by_class = self.by_class and has_ids and layout.width > 2
        groups = math.prod(axis - 1 for axis in like.axes if isinstance(axis, int))
        curves = groups * layout.width * (layout.width if by_class else 1)
        sketch = Sketch(like, curves, layout.kind == "binary", by_class, share)
        for part in (part for part in parts if part.is_condensed):
            sketch.add_condensed(part)
        if whole := [part for part in parts if not part.is_condensed and len(part.blocks[0])]:
            is_one_cell = not like.axes and not by_class and layout.width == 1
            blocks = [part.blocks for part in whole] if is_one_cell else [joined(whole).blocks]
            pieces = [(_comparable(scores, layout), labels) for scores, labels, *_ in blocks]

            def column(rows: Any, place: int) -> list[tuple[np.ndarray, np.ndarray]]:
                if not has_ids:
                    return [(scores[rows, place], labels[rows, place]) for scores, labels in pieces]
                ids = np.array([place])
                return [(x[rows, place], _signed(y[rows], ids)[:, 0] / 2) for x, y in pieces]

            _, labels, *keys = blocks[0]
            sketch.add_rows(column, [labels[:, 0], *keys] if by_class else keys, len(labels))
        return sketch.rows()

    def merge(self, first: Rows, second: Rows) -> Rows:
        is_lost = first.needed or second.needed
        if not is_lost and (first.is_condensed or second.is_condensed):
            return self.condensed([first.counted(), second.counted()])
        return joined([first, second])

    def across(self, summary: Rows, axis: int) -> Rows:
        if summary.is_condensed and isinstance(summary.axes[axis], Resampling):
            summary = _of_buckets(summary, together=True)
        return summary.without(axis)

    def resampled(self, summary: Rows, counts: Any) -> Rows:
        return super().resampled(
            _of_buckets(summary, False) if summary.is_condensed else summary, counts
        )

    def rotated(self, summary: Rows, places: int) -> Rows:
        place = len(summary.values)
        moved = list(super().rotated(summary, places).blocks)
        moved[place] = np.where(summary.blocks[place] == ALL_BUCKETS, ALL_BUCKETS, moved[place])
        return summary._replace(blocks=tuple(moved))

    def words(self, blocks: tuple[Tensor, ...]) -> list[int]:
        return [3 if backend.dtype_of(blocks[0]) == "float64" else 1, 1]

    def summarize(self, batch: Batch) -> Rows:
        if batch.layout.kind == "multiclass":
            ids = ops.expand_dims(as_float(batch.y_true), 1)
            labels = ops.concatenate([ids, batch.reducer.weighted(ops.ones_like(ids))], axis=1)
        else:
            labels = batch.reducer.weighted(as_float(batch.y_true) - 0.5, batch.known)
        if batch.reducer.weights is None:  # Exact, in half the memory.
            labels = ops.cast(labels, "float32")
        return Rows.of(batch.reducer, batch.y_pred, labels)._replace(layout=batch.layout)

    def view(self, layout: Layout, summary: Rows) -> KeptScores:
        return KeptScores(layout, summary)
