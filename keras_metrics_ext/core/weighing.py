"""The reductions that statistics are made of, with masks and weights built in."""

import dataclasses
import math
from typing import Any

from keras_metrics_ext.core.backend import backend, ops
from keras_metrics_ext.core.types import FLOAT_MAX, Tensor

MAX_STATE = 2**25


def check_state_size(size: int, argument: str) -> None:
    if size > MAX_STATE:
        raise ValueError(
            f"This metric's state would hold {size:,} numbers, and the limit is {MAX_STATE:,}. "
            f"Lower {argument}."
        )


def both(first: Tensor | None, second: Tensor | None) -> Tensor | None:
    """The logical and of two flags, where None stands for all true."""
    if first is None or second is None:
        return second if first is None else first
    return first & second


def as_float(x: Tensor) -> Tensor:
    return ops.cast(x, "float32")


@dataclasses.dataclass(frozen=True)
class Weighing:
    """Which of a batch's N positions count, and by how much.

    Reductions take `(N,)` or `(N, K)` values, and `only` flags that leave single entries out.
    Whatever is left out has no effect, even if it is NaN. Results may have leading axes: a
    bootstrap puts its replicates there, so statistics and formulas index from the right.
    """

    # The axes that were flattened into N; the first counts examples.
    shape: tuple[Any, ...]
    # None if every position counts.
    live: Tensor | None
    # None if each live position counts once; otherwise 0 wherever a position is not live.
    weights: Tensor | None

    def changed(self, **changes: Any) -> "Weighing":
        return dataclasses.replace(self, **changes)

    def unresampled(self) -> "Weighing":
        return self

    @property
    def positions_per_example(self) -> Any:
        return math.prod(self.shape[1:])

    def by_example(self, values: Tensor) -> Tensor:
        """`(N, ...)` values as `(examples, positions, ...)`."""
        return ops.reshape(values, (self.shape[0], self.positions_per_example, *values.shape[1:]))

    def of_examples(self) -> "Weighing":
        """One position for each example, which weighs what its heaviest position did."""
        live = None if self.live is None else ops.any(self.by_example(self.live), axis=1)
        weights = (
            None
            if self.weights is None
            else ops.max(self.by_example(self.weights), axis=1, initial=0.0)
        )
        return self.changed(shape=self.shape[:1], live=live, weights=weights)

    def counted(self, like: Tensor, only: Tensor | None = None) -> Tensor | None:
        """Flags for the entries of `like` that count, broadcastable to it; None if all do."""
        return both(None if self.live is None else _beside(self.live, like), only)

    def count(self, flags: Tensor, only: Tensor | None = None) -> Tensor:
        """How many counted entries are flagged, whatever their weight."""
        return backend.count(both(flags, self.counted(flags, only)))

    def count_outside(
        self,
        x: Tensor,
        low: float = -FLOAT_MAX,
        high: float = FLOAT_MAX,
        only: Tensor | None = None,
    ) -> Tensor | None:
        """How many counted entries are NaN or outside [low, high]."""
        return backend.count_outside(x, low, high, self.counted(x, only))

    def weighted(self, values: Tensor, only: Tensor | None = None) -> Tensor:
        if self.weights is not None:
            values = values * _beside(self.weights, values)
        counted = self.counted(values, only)
        return values if counted is None else ops.where(counted, values, 0.0)

    def total(self, values: Tensor, only: Tensor | None = None) -> Tensor:
        """The weighted sum of each column of `(N, K)` values, as `(..., K)`."""
        return backend.sum_rows(self.weighted(values, only))

    def largest(self, values: Tensor, only: Tensor | None = None) -> Tensor:
        """The maximum of each column of `(N, K)` values; -FLOAT_MAX where nothing counts."""
        return ops.max(self.floored(values, only), axis=0, initial=-FLOAT_MAX)

    def floored(self, values: Tensor, only: Tensor | None) -> Tensor:
        counted = self.counted(values, only)
        return values if counted is None else ops.where(counted, values, -FLOAT_MAX)

    def tally(
        self, ids: Tensor, size: int, values: Tensor | None = None, only: Tensor | None = None
    ) -> Tensor:
        """The weight (times `values`) on each id, as `(..., size)`. Ids must be in range."""
        if values is None and self.weights is None:
            counted = self.counted(ids, only)
            if counted is None:
                return backend.bincount(ops.reshape(ids, (-1,)), size)
            return backend.bincount(ops.reshape(ops.where(counted, ids, size), (-1,)), size + 1)[
                :-1
            ]
        values = self.weighted(ops.ones_like(ids, "float32") if values is None else values, only)
        return backend.bin_sums(ops.reshape(ids, (-1,)), ops.reshape(values, (-1,)), size)

    def cells(self, truth: Tensor, guess: Tensor, only: Tensor | None = None) -> Tensor:
        """The tp, fp, fn and tn of each column of `(N, K)` flags, as `(..., 4, K)`."""
        if self.weights is not None:
            return self.weighted_cells(truth, guess, only)
        columns = truth.shape[1]
        if columns == 1 and backend.is_small(truth):
            ids = ops.where(truth, ops.where(guess, 0, 2), ops.where(guess, 1, 3))
            return ops.reshape(self.tally(ids, 4, only=only), (4, 1))
        axis = None if columns == 1 else 0
        counted = self.counted(truth, only)
        if counted is None:
            rows = ops.shape(truth)[0]
        else:
            truth, guess, rows = truth & counted, guess & counted, backend.count(counted, axis)
        # Integers, so that the subtractions are exact.
        tp, actual, predicted = backend.counts([truth & guess, truth, guess], axis)
        fp = predicted - tp
        cells = ops.stack([tp, fp, actual - tp, rows - actual - fp])
        return ops.reshape(as_float(cells), (4, columns))

    def weighted_cells(self, truth: Tensor, guess: Tensor, only: Tensor | None) -> Tensor:
        flags = (truth & guess, ~truth & guess, truth & ~guess, ~(truth | guess))
        return ops.stack([self.total(as_float(cell), only) for cell in flags], axis=-2)


def _beside(per_position: Tensor, values: Tensor) -> Tensor:
    return per_position if len(values.shape) == 1 else ops.expand_dims(per_position, 1)
