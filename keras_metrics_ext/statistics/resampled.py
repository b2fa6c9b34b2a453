"""Any statistic under a Poisson bootstrap: each example counts a random number of times."""

import dataclasses
import math
import zlib
from typing import Any

import numpy as np

from keras_metrics_ext.core.backend import backend, ops
from keras_metrics_ext.core.faults import Faults
from keras_metrics_ext.core.state import State
from keras_metrics_ext.core.statistic import Batch, Layout, Statistic
from keras_metrics_ext.core.stores import Allocate, Store, SumStore
from keras_metrics_ext.core.types import FLOAT_MAX, Tensor
from keras_metrics_ext.core.weighing import Weighing, as_float, check_state_size

_UNIFORM_BITS = 24
# A uniform integer draws one more for each of these that it reaches: the Poisson(1) CDF.
_POISSON_STEPS = [
    int(sum(math.exp(-1) / math.factorial(i) for i in range(n + 1)) * 2**_UNIFORM_BITS)
    for n in range(9)
]


def _scramble(x: Tensor) -> Tensor:
    """MurmurHash3's finalizer on int32, which gives the same bits on every backend."""
    for shift, factor in ((16, 0x85EBCA6B - 2**32), (13, 0xC2B2AE35 - 2**32), (16, 1)):
        high_bits = ops.bitwise_and(ops.right_shift(x, shift), (1 << (32 - shift)) - 1)
        x = ops.bitwise_xor(x, high_bits) * factor
    return x


def _poisson_draws(example_ids: Tensor, seed: int, replicates: int) -> Tensor:
    """`(examples, replicates)` counts: a pure function of the seed, replica and example."""
    keys = np.random.default_rng(seed).integers(-(2**31), 2**31, replicates, dtype="int32")
    keys = _scramble(ops.convert_to_tensor(keys) + backend.replica_id())
    bits = _scramble(ops.expand_dims(_scramble(example_ids), 1) + keys)
    uniform = ops.bitwise_and(bits, 2**_UNIFORM_BITS - 1)
    return sum(as_float(uniform >= step) for step in _POISSON_STEPS)


def _live_examples(weighing: Weighing) -> Tensor:
    live = weighing.changed(weights=None).of_examples().live
    return ops.ones((weighing.shape[0],), "int32") if live is None else ops.cast(live, "int32")


@dataclasses.dataclass(frozen=True)
class ResampledWeighing(Weighing):
    """Reduces once for each replicate, along a new first axis."""

    # (examples, replicates). All tokens or pixels of an example share its draw.
    draws: Tensor

    def unresampled(self) -> Weighing:
        return Weighing(self.shape, self.live, self.weights)

    def _redrawn(self, per_example: Tensor) -> Tensor:
        return backend.exact_matmul(ops.transpose(self.draws), per_example)

    def total(self, values: Tensor, only: Tensor | None = None) -> Tensor:
        return self._redrawn(ops.sum(self.by_example(self.weighted(values, only)), axis=1))

    def largest(self, values: Tensor, only: Tensor | None = None) -> Tensor:
        maxima = ops.max(self.by_example(self.floored(values, only)), axis=1, initial=-FLOAT_MAX)
        drawn = ops.where(
            ops.expand_dims(self.draws > 0, 2), ops.expand_dims(maxima, 1), -FLOAT_MAX
        )
        return ops.max(drawn, axis=0, initial=-FLOAT_MAX)

    def tally(
        self, ids: Tensor, size: int, values: Tensor | None = None, only: Tensor | None = None
    ) -> Tensor:
        replicates = self.draws.shape[1]
        check_state_size(size * replicates, "`replicates` or `num_bins`")
        values = self.weighted(ops.ones_like(ids, "float32") if values is None else values, only)
        columns = 1 if len(ids.shape) == 1 else ids.shape[1]
        ids, values = (self.by_example(ops.reshape(x, (-1, columns))) for x in (ids, values))
        examples, positions = self.shape[0], ids.shape[1]
        # Take the way with the smaller temporary: each entry once per replicate, or each
        # example's own tally.
        if positions is not None and positions * columns * replicates <= size:
            spread = ops.expand_dims(values, 3) * ops.reshape(self.draws, (-1, 1, 1, replicates))
            return ops.transpose(
                backend.bin_sums(
                    ops.reshape(ids, (-1,)), ops.reshape(spread, (-1, replicates)), size
                )
            )
        ids = ids + ops.reshape(ops.arange(examples, dtype="int32") * size, (-1, 1, 1))
        own = backend.bin_sums(ops.reshape(ids, (-1,)), ops.reshape(values, (-1,)), examples * size)
        return self._redrawn(ops.reshape(own, (-1, size)))

    def cells(self, truth: Tensor, guess: Tensor, only: Tensor | None = None) -> Tensor:
        return self.weighted_cells(truth, guess, only)


@dataclasses.dataclass(frozen=True)
class ExampleCount(Statistic):
    """How many examples have counted. It numbers them, so batch size does not change the draws."""

    store = SumStore

    def summarize(self, batch: Batch) -> Tensor:
        return as_float(ops.sum(_live_examples(batch.weighing)))


@dataclasses.dataclass(frozen=True)
class Resampled(Statistic):
    inner: Statistic
    replicates: int
    # Metrics that differ only in their seed may share state, and merge.
    seed: int = dataclasses.field(compare=False)

    def store(self, _: Statistic, shape: tuple[int, ...], allocate: Allocate) -> Store:  # type: ignore[override]
        check_state_size(math.prod(shape), "`replicates`")
        return self.inner.store(self.inner, shape, allocate)

    def summarize_into(self, state: State, batch: Batch) -> Tensor:
        weighing, counter = batch.weighing, state.slots.get(ExampleCount(self.reader))
        example_ids = ops.cumsum(_live_examples(weighing))
        if counter is not None:
            high, low = map(backend.read, counter.store.variables)
            example_ids = (
                example_ids + ops.cast(ops.mod(high, 2.0**30), "int32") + ops.cast(low, "int32")
            )
        draws = _poisson_draws(example_ids, self.seed, self.replicates)
        resampled = ResampledWeighing(weighing.shape, weighing.live, weighing.weights, draws)
        return self.inner.summarize(dataclasses.replace(batch, weighing=resampled))

    def faults(self, batch: Batch) -> Faults:
        return {}  # The plain statistic beside this one counts them.

    def view(self, layout: Layout, summary: Tensor) -> Any:
        return self.inner.view(layout, summary)

    def for_merging(self, exported: np.ndarray, own: np.ndarray) -> np.ndarray:
        """Pair the replicates at random: workers with one seed have drawn the same numbers."""
        if not own.any():
            return exported
        return np.random.default_rng(zlib.crc32(own.tobytes())).permutation(exported)
