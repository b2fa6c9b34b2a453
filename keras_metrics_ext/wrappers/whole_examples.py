"""Keeps examples with all their axes as rows of positions, and puts them together again."""

import dataclasses
import itertools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from keras_metrics_ext.backend import ops
from keras_metrics_ext.backend.types import Tensor
from keras_metrics_ext.inputs.axes import at_positions
from keras_metrics_ext.inputs.batch import NO_STATIC_WIDTH, Batch, Layout, Reader
from keras_metrics_ext.inputs.conventions import Convention
from keras_metrics_ext.inputs.inputs import Inputs
from keras_metrics_ext.inputs.shapes import as_float, fits, fits_column, without_unit_axis
from keras_metrics_ext.state.kept_rows import RowStatistic, weight_block
from keras_metrics_ext.state.rows import Rows


class Shapes(NamedTuple):
    """An example has `rank` axes of positions, whose sizes may vary, and then these fixed axes."""

    rank: int
    true: tuple[int, ...]
    pred: tuple[int, ...]


@dataclasses.dataclass(frozen=True)
class ExampleReader(Reader):
    """Flattens the axes that labels and predictions share into positions, and moves no axis."""

    def told(self, convention: Convention) -> "ExampleReader":
        return dataclasses.replace(super().told(convention), axis=-1)

    def _shapes(self, inputs: Inputs) -> Shapes:
        true, pred = inputs.true_shape, inputs.pred_shape
        if pred[-1] == 1 and len(pred) > 1 and fits_column(true, pred[:-1]):
            return Shapes(len(pred) - 2, (1,), (1,))  # One unit's labels get the output's shape.
        has_no_units = len(pred) == 1 or pred[-1] is None or inputs.masks_last_axis
        if (has_no_units and fits(true, pred)) or fits(true, (*pred, 1)):
            return Shapes(len(pred) - 1, (), ())
        pairs = zip(true[1:], pred[1:-1], strict=False)
        rank = len(list(itertools.takewhile(lambda sizes: fits(sizes[:1], sizes[1:]), pairs)))
        tails: Any = true[1 + rank :], pred[1 + rank :]
        if fits(*tails):
            tails = (tails[1],) * 2
        if None in tails[0] or None in tails[1]:
            raise inputs.misfit(NO_STATIC_WIDTH)
        return Shapes(rank, *tails)

    def read(self, inputs: Inputs) -> Batch:
        if not fits(inputs.true_shape[:1], inputs.pred_shape[:1]):
            raise inputs.misfit("`y_true` and `y_pred` must hold the same number of examples.")
        shapes = self._shapes(inputs)
        y_true = ops.reshape(inputs.y_true, (-1, math.prod(shapes.true)))
        y_pred = ops.reshape(inputs.y_pred, (-1, math.prod(shapes.pred)))
        kept = None
        if without_unit_axis((1, *shapes.true)) == (1,):
            kept = self.kept(inputs, y_true[:, 0])
        elif (entries := self.kept(inputs, y_true)) is not None:
            kept = ops.any(entries, axis=1)
        reducer, faults = inputs.weigh(1 + shapes.rank, kept)
        kind = f"examples of {shapes.rank} axes and {y_true.shape[1]} target(s)"
        return Batch(Layout(kind, y_pred.shape[1], shapes=shapes), y_true, y_pred, reducer, faults)


def _starts(sizes: tuple[Any, ...]) -> Tensor:
    """Encode the shape: count, for each position, the last axes at whose start it stands."""
    places = ops.arange(math.prod(sizes), dtype="int32")
    starts = ops.zeros_like(places)
    for axis in range(1, len(sizes)):
        starts = starts + ops.cast(places % math.prod(sizes[axis:]) == 0, "int32")
    return ops.expand_dims(as_float(starts), 1)


@dataclasses.dataclass(frozen=True)
class ExampleRows(RowStatistic):
    """Keeps every position of each example in which any counts. Padding gets a weight of 0."""

    def words(self, blocks: tuple[Tensor, ...]) -> list[int]:
        return [1] * len(blocks)

    def summarize(self, batch: Batch) -> Rows:
        reducer, weights = batch.reducer, weight_block(batch)
        if reducer.live is not None:
            weights = ops.where(ops.expand_dims(reducer.live, 1), weights, 0.0)
            reducer = reducer.changed(live=at_positions(reducer.shape, reducer.live_examples() > 0))
        starts = ops.cast(_starts(reducer.shape), "float32")
        return Rows.of(reducer, batch.y_true, batch.y_pred, weights, starts)


class Examples(NamedTuple):
    """Examples of one shape."""

    y_true: np.ndarray
    y_pred: np.ndarray
    # One for each position: 0 for padding, and otherwise 1 if the user gave no weights.
    weights: np.ndarray
    # The index of each example's first position among the kept rows.
    first_rows: np.ndarray

    def taken(self, places: Any) -> "Examples":
        return Examples(*(x[places] for x in self))

    def without_padding(self) -> Iterator["Examples"]:
        """Split padded sequences into groups of one length that have no padding."""
        lengths = np.count_nonzero(self.weights, axis=1)
        for length in np.unique(lengths):
            group = self.taken(lengths == length)
            kept = (x[group.weights > 0].reshape(len(x), length, *x.shape[2:]) for x in group[:3])
            yield Examples(next(kept), next(kept), next(kept), group.first_rows)


def examples_in(blocks: tuple[np.ndarray, ...], shapes: Shapes) -> list[Examples]:
    """Rebuild the examples from their rows, grouped by shape."""
    y_true, y_pred, weights, starts = blocks
    first_rows = np.flatnonzero(starts[:, 0] == shapes.rank)
    depths = range(shapes.rank, -1, -1)
    counts = np.stack(
        [np.add.reduceat(starts[:, 0] >= d, first_rows, dtype=int) for d in depths], 1
    )
    sizes = counts[:, 1:] // counts[:, :-1]
    is_uniform = (sizes == sizes[0]).all()
    found = []
    for shape in sizes[:1] if is_uniform else np.unique(sizes, axis=0):
        own = first_rows[(sizes == shape).all(axis=1)]
        rows = slice(None) if is_uniform else (own[:, None] + np.arange(shape.prod())).ravel()
        found.append(
            Examples(
                y_true[rows].reshape(len(own), *shape, *shapes.true),
                y_pred[rows].reshape(len(own), *shape, *shapes.pred),
                np.abs(weights[rows], dtype="float64").reshape(len(own), *shape),
                own,
            )
        )
    return found
