"""The epoch's rows themselves, for values that no small summary gives."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, cast

import numpy as np

from keras_metrics_ext.backend import backend, on_host, ops
from keras_metrics_ext.backend.types import NAN, Tensor
from keras_metrics_ext.inputs.axes import Buckets, Examples, Groups, at_positions
from keras_metrics_ext.inputs.batch import Layout
from keras_metrics_ext.inputs.reducer import Reducer
from keras_metrics_ext.state.bucket_weights import Weights

# Resamples are taken this many numbers at a time, so that they stay in a cache. Up to 16 are taken
# at once if 32 times as many numbers allow it, since each turn sorts again.
_WORKSPACE = 2**17


class Resampling(NamedTuple):
    """The axis of the buckets that rows are assigned to, or of resamples of those buckets."""

    size: int
    # For resamples, how often each takes each bucket.
    counts: Weights | None = None


class Repeats:
    """How often each row counts in each resample; with no `weights`, just once."""

    def __init__(self, weights: Weights | None = None, buckets: Any = None) -> None:
        self.weights = weights
        # Each row's.
        self.buckets = buckets

    def as_table(self) -> tuple[np.ndarray, np.ndarray]:
        """Return `(resamples, columns)` counts, and each row's column."""
        weights = cast(Weights, self.weights)
        return weights.as_table(), weights.columns_of(self.buckets)

    def of_rows(self, rows: np.ndarray) -> "Repeats":
        return self if self.weights is None else Repeats(self.weights, self.buckets[rows])

    def total(self, values: np.ndarray) -> np.ndarray:
        """Return the sum of `(rows, K)` values in each resample."""
        if self.weights is None:
            return values.sum(axis=0)
        values = values.astype("float64", copy=False)
        return self.weights.sums(ops.segment_sum(values, self.buckets, self.weights.buckets))

    def map(self, function: Callable[[np.ndarray | None], Any], width: int = 1) -> Any:
        """Call `function` on `(resamples, rows)` counts, a few resamples at a time, or else on
        None.
        """
        if self.weights is None:
            return function(None)
        counts, columns = self.as_table()
        # Resamples that differ from the data only in empty buckets share one turn.
        is_needed = (counts[:, np.unique(columns)] != 1).any(axis=1)
        shared = is_needed.argmin()
        is_needed[shared] = True
        needed = counts[is_needed]
        size = len(self.buckets) * width
        step = max(_WORKSPACE // size, min(32 * _WORKSPACE // size, 16), 1)
        pieces = (needed[start : start + step] for start in range(0, len(needed), step))
        values = np.concatenate([function(piece.take(columns, axis=1)) for piece in pieces])
        places = np.cumsum(is_needed) - 1
        return values[np.where(is_needed, places, places[shared])]

    def each(self, function: Callable[..., Any], blocks: Sequence[np.ndarray]) -> Any:
        """Call `function(*blocks)` for each resample in turn, with its rows repeated."""

        def in_turn(draws: np.ndarray | None) -> Any:
            if draws is None:
                return function(*blocks)
            return [function(*(np.repeat(x, row, axis=0) for x in blocks)) for row in draws]

        return self.map(in_turn)


class Rows(NamedTuple):
    """Blocks of columns with a row for each position, and which of the rows count."""

    # Each is (N, columns). The last ones hold each row's place along `axes`, one for each.
    blocks: tuple[Tensor, ...]
    live: Tensor | None = None
    # A `Resampling`, or a number of groups; the outermost first.
    axes: tuple[Any, ...] = ()
    # The rows that came, if there was no room for all of them.
    needed: int | None = None
    # Whether the rows cannot be had now, so that any value of them is NaN.
    are_withheld: bool = False
    # Whether the metric's variables were restored without the rows that belong to them.
    are_missing: bool = False
    # Whether a statistic has merged neighbouring rows, which then have blocks of its own choice.
    is_condensed: bool = False
    # How the rows were read, for a statistic that may have to merge them.
    layout: Layout | None = None

    @classmethod
    def of(cls, reducer: Reducer, *blocks: Tensor) -> "Rows":
        """Make rows from `blocks`, labelled for the reducer's axes.

        Examples become a first axis.
        """
        axis = reducer.axes
        live = reducer.live
        if isinstance(axis, Examples):
            live = None if live is None else reducer.by_example(live)
            return cls(tuple(map(reducer.by_example, blocks)), live)
        axes: list[Any] = []
        labels: list[Tensor] = []
        while isinstance(axis, Groups):
            axes.insert(0, Resampling(axis.size) if isinstance(axis, Buckets) else axis.size)
            labels.insert(0, ops.expand_dims(axis.ids, 1))
            axis = axis.outer
        return cls((*blocks, *(at_positions(reducer.shape, x) for x in labels)), live, tuple(axes))

    @property
    def values(self) -> tuple[Tensor, ...]:
        """Return the blocks without the labels for axes."""
        return self.blocks[: len(self.blocks) - len(self.axes)]

    def counted(self) -> "Rows":
        """Keep only the rows that count. Host only."""
        if self.live is None:
            return self
        return self._replace(blocks=tuple(x[self.live] for x in self.blocks), live=None)

    def none_of(self, needed: int) -> "Rows":
        """Return empty rows that stand for `needed` rows that could not be kept."""
        return self._replace(
            blocks=tuple(np.array(x[:0]) for x in self.blocks), live=None, needed=needed
        )

    def without(self, axis: int) -> "Rows":
        place = len(self.values) + axis
        blocks = self.blocks[:place] + self.blocks[place + 1 :]
        return self._replace(blocks=blocks, axes=self.axes[:axis] + self.axes[axis + 1 :])

    def leading(self) -> tuple[Any, ...]:
        sizes = (axis.size if isinstance(axis, Resampling) else axis for axis in self.axes)
        return (
            (*sizes, ops.shape(self.blocks[0])[0]) if len(self.blocks[0].shape) == 3 else (*sizes,)
        )

    def apply(self, function: Callable[[Any, Repeats], Any], shape: tuple[int, ...] = ()) -> Tensor:
        """Call `function(blocks, repeats)` in NumPy for each group and resample.

        No rows give NaN.
        """
        if self.are_withheld:
            return ops.full((*self.leading(), *shape), NAN, "float32")

        def on_arrays(*arrays: np.ndarray) -> np.ndarray:
            live = None if self.live is None else arrays[-1]
            with on_host():
                rows = self._replace(blocks=arrays[: len(self.blocks)], live=live)
                return rows._apply(function, shape)

        tensors = self.blocks if self.live is None else (*self.blocks, self.live)
        return backend.call_host(on_arrays, tensors, (*self.leading(), *shape))

    def totals(self, terms: Callable[..., np.ndarray], columns: int = 1) -> np.ndarray:
        """Sum `terms(*blocks)`, which is `(rows, columns)`, for each group and resample.

        Host only.
        """
        sums = self.apply(lambda blocks, repeats: repeats.total(terms(*blocks)), (columns,))
        return np.nan_to_num(sums)

    def _apply(self, function: Callable[[Any, Repeats], Any], shape: tuple[int, ...]) -> Any:
        values = np.full((*self.leading(), *shape), NAN)
        if self.blocks[0].ndim == 3:
            for index in range(len(values)):
                live = None if self.live is None else self.live[index]
                example = Rows(tuple(x[index] for x in self.blocks), live)
                values[index] = example._apply(function, shape)
            return values
        rows = self.counted()
        if not len(rows.blocks[0]):
            return values
        if rows.axes and not isinstance(rows.axes[-1], Resampling):
            rest = rows.without(len(rows.axes) - 1)
            groups = rows.blocks[-1][:, 0].astype("int64")
            order = np.argsort(groups, kind="stable")
            by_group = np.moveaxis(values, len(rest.axes), 0)
            ends = np.cumsum(np.bincount(groups))
            for group, own in enumerate(np.split(order, ends[:-1])):
                part = rest._replace(blocks=tuple(x[own] for x in rest.blocks))
                by_group[group] = part._apply(function, shape)
            return values
        repeats = Repeats()
        if rows.axes:
            repeats = Repeats(rows.axes[0].counts, rows.blocks[-1][:, 0].astype("int64"))
        return np.asarray(function(rows.values, repeats), "float64")


def joined(parts: Sequence[Rows]) -> Rows:
    """Concatenate the rows that count in all parts. Host only."""
    parts = [part.counted() for part in parts]
    if any(part.needed for part in parts):
        return parts[0].none_of(sum(part.needed or len(part.blocks[0]) for part in parts))
    if any(part.are_missing for part in parts):
        return parts[0]._replace(are_missing=True)
    # An empty part would cost a copy, and may widen the dtypes.
    held = [part.blocks for part in parts if len(part.blocks[0])] or [parts[0].blocks]
    blocks = held[0] if len(held) == 1 else tuple(map(np.concatenate, zip(*held, strict=True)))
    return parts[0]._replace(blocks=blocks)
