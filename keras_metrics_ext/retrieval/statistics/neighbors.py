"""Where the examples with a query's label rank among all the others, on the host."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from keras_metrics_ext.backend import ops
from keras_metrics_ext.backend.types import INF, Tensor
from keras_metrics_ext.inputs.batch import Batch, Layout, Reader
from keras_metrics_ext.inputs.faults import BAD_FEATURE
from keras_metrics_ext.inputs.inputs import Inputs
from keras_metrics_ext.inputs.reducer import Reducer
from keras_metrics_ext.inputs.shapes import fits_column
from keras_metrics_ext.retrieval.faults import BAD_NEIGHBOR_LABEL
from keras_metrics_ext.retrieval.readers import Places, placed
from keras_metrics_ext.retrieval.statistics.similarities import as_factor
from keras_metrics_ext.state.kept_rows import KeepsRows
from keras_metrics_ext.state.rows import Rows

# How many scores are held at a time.
_SCORES = 2**23
# A row of scores is split into this many strips, whose maxima bound its best scores from below.
_STRIPS = 64


@dataclasses.dataclass(frozen=True)
class EmbeddingReader(Reader):
    """`y_pred` stays `(N, width)`, and `y_true` becomes `(N, 1)` labels in their own dtype."""

    field = "embeddings"
    for_text = "Number the labels first, for example with `pandas.factorize`."

    def read(self, inputs: Inputs) -> Batch:
        pred = inputs.pred_shape
        if len(pred) != 2 or pred[1] is None or not fits_column(inputs.true_shape, pred[:1]):
            raise inputs.misfit(
                "For `Neighbors`, `y_pred` must be (examples, width) embeddings, and `y_true` one "
                "label for each. For one-hot labels, take their arg-max."
            )
        labels = ops.reshape(inputs.y_true, (-1,))
        reducer, faults = inputs.weigh(1, self.kept(inputs, labels))
        faults[BAD_NEIGHBOR_LABEL] = reducer.count_outside(labels)
        faults[BAD_FEATURE] = reducer.count_outside(inputs.y_pred)
        y_true = ops.reshape(inputs.raw_true, (-1, 1))
        return Batch(Layout("embeddings", pred[1]), y_true, inputs.y_pred, reducer, faults)


@dataclasses.dataclass(frozen=True)
class EmbeddingRows(KeepsRows):
    """Keeps labels, embeddings and weights. What is left out weighs 0."""

    def words(self, blocks: tuple[Tensor, ...]) -> list[int]:
        return [3, 1, 1]

    def summarize(self, batch: Batch) -> Rows:
        weights = batch.reducer.weighted(ops.ones_like(batch.y_pred[:, :1]))
        return Rows.of(batch.reducer, batch.y_true, ops.cast(batch.y_pred, "float32"), weights)


def _bound_on_the_best(scores: np.ndarray, count: int) -> np.ndarray:
    """Return, for each row, a value that at least `count` of its scores reach."""
    if 4 * count * _STRIPS <= scores.shape[1]:
        scores = scores.reshape(len(scores), _STRIPS, -1).max(axis=1)
    return np.partition(scores, -count, axis=1)[:, -count, None]


def _best_first(scores: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's best `count` or more, with all that tie with them: scores and columns."""
    rows, columns = np.divmod(
        np.flatnonzero(scores >= _bound_on_the_best(scores, count)), scores.shape[1]
    )
    sizes = np.bincount(rows, minlength=len(scores))
    is_used = np.arange(sizes.max()) < sizes[:, None]
    best = np.full(is_used.shape, -INF, scores.dtype)
    ids = np.zeros(is_used.shape, "int32")
    best[is_used] = scores[rows, columns]
    ids[is_used] = columns
    order = np.argsort(-best, axis=1)
    return np.take_along_axis(best, order, 1), np.take_along_axis(ids, order, 1)


def _ties_in(best: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Count, for each score in sorted rows, the scores above it and those that equal it."""
    places = np.arange(best.shape[1], dtype="float32")
    edge = np.ones((len(best), 1), bool)
    differs = best[:, 1:] != best[:, :-1]
    above = np.maximum.accumulate(np.where(np.hstack([edge, differs]), places, 0), axis=1)
    ends = np.where(np.hstack([differs, edge]), places + 1, INF)
    return above, np.minimum.accumulate(ends[:, ::-1], axis=1)[:, ::-1] - above


def _twins_among(items: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows that repeat an earlier one, and for each the first of its kind."""
    whole_rows = np.ascontiguousarray(items + 0.0).view(f"V{items[0].nbytes}")[:, 0]
    _, firsts, kinds = np.unique(whole_rows, return_index=True, return_inverse=True)
    twins = np.flatnonzero(firsts[kinds] != np.arange(len(items)))
    return twins, firsts[kinds[twins]]


def neighbors_of(
    labels: np.ndarray, embeddings: np.ndarray, similarity: str, cuts: Sequence[Any]
) -> Iterator[tuple[np.ndarray, Batch]]:
    """Yield, in chunks, the queries that have a relevant neighbour: their rows and their
    `Places`.
    """
    _, classes, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    relevant = sizes[classes] - 1
    total = len(labels)
    origin = embeddings.mean(axis=0, dtype="float64").astype(embeddings.dtype)
    items = as_factor(embeddings, similarity, origin, is_query=False)
    twins, originals = _twins_among(items)
    items = np.pad(items, ((0, -total % _STRIPS), (0, 0)))
    queries = np.flatnonzero(relevant)
    queries = queries[np.argsort(relevant[queries], kind="stable")]
    step = max(_SCORES // len(items), 1)
    room = np.empty((min(step, len(queries)), len(items)), items.dtype)
    for start in range(0, len(queries), step):
        rows = queries[start : start + step]
        factors = as_factor(embeddings[rows], similarity, origin, is_query=True)
        scores = np.matmul(factors, items.T, out=room[: len(rows)])
        # A product may round by the column's place, and equal items must tie.
        scores[:, twins] = scores[:, originals]
        scores[:, total:] = -INF
        scores[np.arange(len(rows)), rows] = -INF
        depth = max(relevant[rows].max() if k == "r" else k or total for k in cuts)
        best, ids = _best_first(scores, min(depth, total - 1))
        is_real = (classes[np.minimum(ids, total - 1)] == classes[rows, None]) & (best > -INF)
        unlisted = relevant[rows, None] - is_real.sum(axis=1, keepdims=True)
        places = Places(*_ties_in(best), total, unlisted.astype("float64"))
        yield rows, placed(places, is_real, Reducer((len(rows),), None, None), {})
