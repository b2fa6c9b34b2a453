"""The reductions that statistics are made of, with masks and weights built in."""

import dataclasses
from typing import Any, Self

from keras_metrics_ext.backend import backend, ops
from keras_metrics_ext.backend.types import FLOAT_MAX, Tensor
from keras_metrics_ext.inputs.axes import Axes
from keras_metrics_ext.inputs.shapes import as_float, by_example, unflattened


def both(first: Tensor | None, second: Tensor | None) -> Tensor | None:
    """Return the logical and of two flags, where None stands for all true."""
    if first is None or second is None:
        return second if first is None else first
    return first & second


def _beside(per_position: Tensor, values: Tensor) -> Tensor:
    is_short = len(per_position.shape) < len(values.shape)
    return ops.expand_dims(per_position, 1) if is_short else per_position


@dataclasses.dataclass(slots=True)
class Reducer:
    """Which of a batch's N positions count, by how much, and along which axes apart.

    Reductions take `(N,)` or `(N, K)` values, and `only` flags that leave single entries out.
    Whatever is left out has no effect, even if it is NaN. Each of the axes leads the result, so
    statistics and formulas index from the right.
    """

    # The axes that were flattened into N; the first counts examples.
    shape: tuple[Any, ...]
    # Flags for the positions that count. It is None if all do.
    live: Tensor | None
    # None if each live position counts once; otherwise (N,) or (N, K), and 0 where not live.
    weights: Tensor | None
    axes: Axes = Axes()
    # How many live examples came before this batch, for a statistic that numbers them.
    examples_before: Any = 0
    # `live_examples`, where `live` depends on the predictions: two models must be numbered alike.
    numbered: Tensor | None = None

    def changed(self, **changes: Any) -> Self:
        return dataclasses.replace(self, **changes)

    def by_example(self, values: Tensor) -> Tensor:
        """Reshape `(N, ...)` values to `(examples, positions, ...)`."""
        return by_example(self.shape, values)

    def of_rows(self) -> Self:
        """Reduce to one weight for each position, which is that of its heaviest entry."""
        if self.weights is None or len(self.weights.shape) == 1:
            return self
        return self.changed(weights=ops.max(self.weights, axis=1))

    def of_examples(self) -> Self:
        """Reduce to one position for each example, with the weight of its heaviest position."""
        weights = self.of_rows().weights
        if len(self.shape) == 1:
            return self.changed(weights=weights)
        live = None if self.live is None else ops.any(self.by_example(self.live), axis=1)
        if weights is not None:
            weights = ops.max(self.by_example(weights), axis=1, initial=0.0)
        return self.changed(shape=self.shape[:1], live=live, weights=weights)

    def live_examples(self) -> Tensor:
        """Return 1 for each example in which any position counts, and 0 for the others."""
        if self.numbered is not None:
            return self.numbered
        live = self.changed(weights=None).of_examples().live
        return ops.ones((self.shape[0],), "int32") if live is None else ops.cast(live, "int32")

    def counted(self, like: Tensor, only: Tensor | None = None) -> Tensor | None:
        """Return flags, broadcastable to `like`, for the entries that count. None means all."""
        return both(None if self.live is None else _beside(self.live, like), only)

    def count(self, flags: Tensor, only: Tensor | None = None) -> Tensor:
        """Count the flagged entries among those that count, regardless of their weight."""
        return backend.count(both(flags, self.counted(flags, only)))

    def count_outside(
        self,
        x: Tensor,
        low: float = -FLOAT_MAX,
        high: float = FLOAT_MAX,
        only: Tensor | None = None,
    ) -> Tensor | None:
        """Count the entries that count and are NaN or outside [low, high]."""
        return backend.count_outside(x, low, high, self.counted(x, only))

    def evidence(self, votes: Tensor) -> Tensor:
        """Sum `(N,)` votes on a hint over the positions that count, regardless of their weight."""
        return ops.sum(self.changed(weights=None).weighted(votes))

    def weighted(self, values: Tensor, only: Tensor | None = None) -> Tensor:
        values = as_float(values)
        if self.weights is not None:
            values = values * _beside(self.weights, values)
        counted = self.counted(values, only)
        return values if counted is None else ops.where(counted, values, 0.0)

    def total(self, values: Tensor, only: Tensor | None = None) -> Tensor:
        """Return the weighted sum of each column of `(N, K)` values, as `(..., K)`."""
        return self.axes.total(self.shape, self.weighted(values, only))

    def largest(self, values: Tensor, only: Tensor | None = None) -> Tensor:
        """Return the maximum of each column of `(N, K)` values; -FLOAT_MAX where nothing counts."""
        values = as_float(values)
        counted = self.counted(values, only)
        values = values if counted is None else ops.where(counted, values, -FLOAT_MAX)
        return self.axes.largest(self.shape, values)

    def tally(
        self, ids: Tensor, size: int, values: Tensor | None = None, only: Tensor | None = None
    ) -> Tensor:
        """Return the weight (times `values`) on each id, as `(..., size)`. Ids must be in range."""
        self.axes.check_size(size)
        if values is None and self.weights is None:
            return self.axes.count(self.shape, ids, size, self.counted(ids, only))
        values = self.weighted(ops.ones_like(ids, "float32") if values is None else values, only)
        return self.axes.tally(self.shape, ids, size, values)

    def cells(self, truth: Tensor, guess: Tensor, only: Tensor | None = None) -> Tensor:
        """Return the tp, fp, fn and tn of each column of `(N, K)` flags, as `(..., 4, K)`."""
        columns = truth.shape[1]
        if self.weights is not None and not self.axes.prefers_tallies:
            flags = (truth & guess, ~truth & guess, truth & ~guess, ~(truth | guess))
            return ops.stack([self.total(cell, only) for cell in flags], axis=-2)
        is_plain = columns == 1 and type(self.axes) is Axes and self.counted(truth, only) is None
        if is_plain and (cells := backend.count_cells(truth, guess)) is not None:
            return cells
        if self.axes.prefers_tallies or (columns == 1 and backend.is_small(truth)):
            ids = 3 - ops.cast(truth, "int32") - 2 * ops.cast(guess, "int32")
            if columns > 1:
                ids = ids * columns + ops.arange(columns, dtype="int32")
            return unflattened(self.tally(ids, 4 * columns, only=only), 4, columns)
        counted = self.counted(truth, only)
        if counted is not None:
            truth = truth & counted
            guess = guess & counted
        # Integers, so that the subtractions are exact.
        tp, actual, predicted, rows = self.axes.overlap(self.shape, truth, guess, counted)
        fp = predicted - tp
        return as_float(ops.stack([tp, fp, actual - tp, rows - actual - fp], axis=-2))
