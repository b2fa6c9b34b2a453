"""Along what a batch is summarized apart: buckets for resampling, groups, examples.

Each reduces a batch's `(N, ...)` positions, flattened from `shape`, and puts its own axis in front
of the result. Groups fold themselves into the ids that they hand to the axes around them, so they
nest. What is left out has been zeroed, or floored, before it comes here.
"""

import dataclasses
import math
from typing import Any

from keras_metrics_ext.backend import backend, ops
from keras_metrics_ext.backend.types import FLOAT_MAX, Tensor
from keras_metrics_ext.inputs.shapes import by_example, unflattened

# Enough for the covariances of features of width 4,096.
MAX_STATE = 35_000_000

Sizes = tuple[Any, ...]


class Axes:
    """No axis: the batch as a whole."""

    # How many times over a statistic's state is kept, and the arguments that set that.
    copies = 1
    arguments: tuple[str, ...] = ()
    # Whether one tally costs less than a few sums over the batch.
    prefers_tallies = False

    def check_size(self, size: int, *arguments: str) -> None:
        if (size := size * self.copies) > MAX_STATE:
            names = [f"`{name}`" for name in (*self.arguments, *arguments)]
            raise ValueError(
                f"This metric's state would hold {size:,} numbers, and the limit is "
                f"{MAX_STATE:,}. Lower {' or '.join(names) or 'the number of classes'}."
            )

    def unresampled(self) -> "Axes":
        return self

    def spread(self, shape: Sizes, x: Tensor) -> Tensor:
        """Broadcast an unresampled `(..., K)` result so that it lines up with `(N, K)` values."""
        return x

    def total(self, shape: Sizes, values: Tensor) -> Tensor:
        return backend.sum_rows(values)

    def largest(self, shape: Sizes, values: Tensor) -> Tensor:
        return ops.max(values, axis=0, initial=-FLOAT_MAX)

    def largest_by(self, ids: Tensor, size: int, values: Tensor) -> Tensor:
        """Return the maxima of `(examples, K)` values for each id, as `(..., size, K)`."""
        return ops.maximum(ops.segment_max(values, ids, size), -FLOAT_MAX)

    def tally(self, shape: Sizes, ids: Tensor, size: Any, values: Tensor) -> Tensor:
        return backend.bin_sums(ops.reshape(ids, (-1,)), ops.reshape(values, (-1,)), size)

    def count(self, shape: Sizes, ids: Tensor, size: Any, counted: Tensor | None) -> Tensor:
        if counted is None:
            return backend.bincount(ops.reshape(ids, (-1,)), size)
        return backend.bincount(ops.reshape(ops.where(counted, ids, size), (-1,)), size + 1)[:-1]

    def overlap(
        self, shape: Sizes, truth: Tensor, guess: Tensor, counted: Tensor | None
    ) -> list[Any]:
        """Count, in each column, where both flags are set, where each is, and the counted
        positions.
        """
        axis = None if truth.shape[1] == 1 else 0
        counts = [ops.reshape(x, (-1,)) for x in backend.count_overlap(truth, guess, axis)]
        return [*counts, math.prod(shape) if counted is None else backend.count(counted, axis)]


def at_positions(shape: Sizes, x: Tensor) -> Tensor:
    """Repeat each example's entry of `x` for each of its positions."""
    if len(shape) == 1:
        return x
    rest = tuple(ops.shape(x)[1:])
    repeated = ops.broadcast_to(ops.expand_dims(x, 1), (shape[0], math.prod(shape[1:]), *rest))
    return ops.reshape(repeated, (-1, *rest))


@dataclasses.dataclass(frozen=True, eq=False)
class Groups(Axes):
    outer: Axes
    # Each example's group, below `size`.
    ids: Tensor
    size: Any

    prefers_tallies = True

    @property
    def copies(self) -> int:  # type: ignore[override]
        return self.outer.copies * self.size

    @property
    def arguments(self) -> tuple[str, ...]:  # type: ignore[override]
        return (*self.outer.arguments, "groups")

    def unresampled(self) -> Axes:
        return dataclasses.replace(self, outer=self.outer.unresampled())

    def spread(self, shape: Sizes, x: Tensor) -> Tensor:
        return at_positions(shape, ops.take(x, self.ids, axis=0))

    def _folded(self, shape: Sizes, ids: Tensor, size: int) -> Tensor:
        starts = at_positions(shape, self.ids * size)
        return ids + (starts if len(ids.shape) == 1 else ops.expand_dims(starts, 1))

    def total(self, shape: Sizes, values: Tensor) -> Tensor:
        columns = values.shape[1]
        self.check_size(columns)
        sums = values if len(shape) == 1 else ops.sum(by_example(shape, values), axis=1)
        ids = ops.expand_dims(ops.arange(columns, dtype="int32"), 0)
        return self.tally(shape[:1], ids, columns, sums)

    def largest(self, shape: Sizes, values: Tensor) -> Tensor:
        maxima = ops.max(by_example(shape, values), axis=1, initial=-FLOAT_MAX)
        return self.outer.largest_by(self.ids, self.size, maxima)

    def tally(self, shape: Sizes, ids: Tensor, size: Any, values: Tensor) -> Tensor:
        sums = self.outer.tally(shape, self._folded(shape, ids, size), self.size * size, values)
        return unflattened(sums, self.size, size)

    def count(self, shape: Sizes, ids: Tensor, size: Any, counted: Tensor | None) -> Tensor:
        sums = self.outer.count(shape, self._folded(shape, ids, size), self.size * size, counted)
        return unflattened(sums, self.size, size)


class Examples(Groups):
    """Each example as a group of its own. No state is kept for it, so it has no limit."""

    copies = 1
    arguments = ()
    prefers_tallies = False

    @classmethod
    def of(cls, shape: Sizes) -> "Examples":
        return cls(Axes(), ops.arange(shape[0], dtype="int32"), shape[0])

    def total(self, shape: Sizes, values: Tensor) -> Tensor:
        return backend.sum_rows(ops.swapaxes(by_example(shape, values), 0, 1))

    def largest(self, shape: Sizes, values: Tensor) -> Tensor:
        return ops.max(by_example(shape, values), axis=1, initial=-FLOAT_MAX)

    def overlap(
        self, shape: Sizes, truth: Tensor, guess: Tensor, counted: Tensor | None
    ) -> list[Any]:
        counts = backend.count_overlap(by_example(shape, truth), by_example(shape, guess), 1)
        if counted is None:
            return [*counts, math.prod(shape[1:])]
        return [*counts, backend.count(by_example(shape, counted), 1)]


class Buckets(Groups):
    """The buckets that resampled units are assigned to. They are always the outermost axis."""

    arguments = ("replicates",)

    def unresampled(self) -> Axes:
        return Axes()

    def largest_by(self, ids: Tensor, size: int, values: Tensor) -> Tensor:
        maxima = self.outer.largest_by(self.ids * size + ids, self.size * size, values)
        return ops.reshape(maxima, (self.size, size, values.shape[1]))
