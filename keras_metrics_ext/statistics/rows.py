"""The epoch's rows themselves, for values that no small summary gives."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from keras_metrics_ext.backend import backend, on_host, ops
from keras_metrics_ext.backend.types import NAN, Tensor
from keras_metrics_ext.inputs.axes import Examples, Groups, Replicates, at_positions
from keras_metrics_ext.inputs.draws import poisson_draws, replicate_keys
from keras_metrics_ext.inputs.weighing import Weighing

# Resamples are taken this many numbers at a time, so that they stay in a cache; but up to 16
# at once if 32 times as many numbers allow it, since each turn sorts anew.
_WORKSPACE = 2**17


class Resampling(NamedTuple):
    replicates: int
    seed: int


class Repeats:
    """How often each row counts in each resample; with no `resampling`, just once."""

    def __init__(self, resampling: Resampling | None = None, examples: Any = None) -> None:
        # Each row's example number and stream.
        self.resampling, self.examples = resampling, examples

    def map(self, function: Callable[[np.ndarray | None], Any], width: int = 1) -> Any:
        """`function` of `(replicates, rows)` counts, a few replicates at a time; or of None."""
        if self.resampling is None:
            return function(None)
        keys = replicate_keys(self.resampling.seed, self.resampling.replicates)
        numbers, streams = self.examples.astype("int64").astype("int32").T
        streams = streams if streams.any() else 0
        size = len(numbers) * width
        step = max(_WORKSPACE // size, min(32 * _WORKSPACE // size, 16), 1)
        return np.concatenate(
            [
                function(poisson_draws(keys[start : start + step], streams, numbers))
                for start in range(0, len(keys), step)
            ]
        )

    def each(self, function: Callable[..., Any], blocks: Sequence[np.ndarray]) -> Any:
        """`function(*blocks)` of each resample in turn, with its rows repeated."""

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

    @classmethod
    def of(cls, weighing: Weighing, *blocks: Tensor) -> "Rows":
        """`blocks`, labelled for the weighing's axes. Examples become a first axis of each."""
        axis, live = weighing.axes, weighing.live
        if isinstance(axis, Examples):
            live = None if live is None else weighing.by_example(live)
            return cls(tuple(map(weighing.by_example, blocks)), live)
        axes: list[Any] = []
        labels: list[Tensor] = []
        while isinstance(axis, Groups):
            axes, labels = [axis.size, *axes], [ops.expand_dims(axis.ids, 1), *labels]
            axis = axis.outer
        if isinstance(axis, Replicates):
            streams = ops.zeros_like(axis.numbers) + backend.replica_id()
            axes = [Resampling(axis.size, axis.seed), *axes]
            labels = [ops.stack([axis.numbers, streams], axis=1), *labels]
        return cls((*blocks, *(at_positions(weighing.shape, x) for x in labels)), live, tuple(axes))

    @property
    def values(self) -> tuple[Tensor, ...]:
        """The blocks without the labels for axes."""
        return self.blocks[: len(self.blocks) - len(self.axes)]

    def counted(self) -> "Rows":
        """On the host, only the rows that count."""
        if self.live is None:
            return self
        return self._replace(blocks=tuple(x[self.live] for x in self.blocks), live=None)

    def without(self, axis: int) -> "Rows":
        place = len(self.values) + axis
        blocks = self.blocks[:place] + self.blocks[place + 1 :]
        return self._replace(blocks=blocks, axes=self.axes[:axis] + self.axes[axis + 1 :])

    def leading(self) -> tuple[Any, ...]:
        sizes = (axis.replicates if isinstance(axis, Resampling) else axis for axis in self.axes)
        return (
            (*sizes, ops.shape(self.blocks[0])[0]) if len(self.blocks[0].shape) == 3 else (*sizes,)
        )

    def apply(self, function: Callable[[Any, Repeats], Any], shape: tuple[int, ...] = ()) -> Tensor:
        """`function(blocks, repeats)` in NumPy at each place along the axes; NaN with no row."""
        if self.are_withheld:
            return ops.full((*self.leading(), *shape), NAN, "float32")

        def on_arrays(*arrays: np.ndarray) -> np.ndarray:
            live = None if self.live is None else arrays[-1]
            with on_host():
                rows = self._replace(blocks=arrays[: len(self.blocks)], live=live)
                return rows._apply(function, shape)

        tensors = self.blocks if self.live is None else (*self.blocks, self.live)
        return backend.call_host(on_arrays, tensors, (*self.leading(), *shape))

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
            rest, groups = rows.without(len(rows.axes) - 1), rows.blocks[-1][:, 0].astype("int64")
            order = np.argsort(groups, kind="stable")
            by_group = np.moveaxis(values, len(rest.axes), 0)
            ends = np.cumsum(np.bincount(groups))
            for group, own in enumerate(np.split(order, ends[:-1])):
                part = rest._replace(blocks=tuple(x[own] for x in rest.blocks))
                by_group[group] = part._apply(function, shape)
            return values
        repeats = Repeats(rows.axes[0], rows.blocks[-1]) if rows.axes else Repeats()
        return np.asarray(function(rows.values, repeats), "float64")
