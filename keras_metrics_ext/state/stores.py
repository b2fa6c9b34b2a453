"""Statistics whose summary is a tensor of fixed shape, and the variables that accumulate it.

Keras sums each metric variable over replicas. So every variable here starts at zero, and what
does not merge by addition gives each replica a part of the variable to itself.
"""

import dataclasses
import math

import numpy as np

from keras_metrics_ext.backend import backend, device, ops
from keras_metrics_ext.backend.types import FLOAT_MAX, Tensor
from keras_metrics_ext.inputs.axes import Axes
from keras_metrics_ext.inputs.faults import OVERFLOW, UNDERFLOW, Faults
from keras_metrics_ext.inputs.shapes import as_float
from keras_metrics_ext.state.bucket_weights import Weights
from keras_metrics_ext.state.statistic import Allocate, Statistic, Store


def wide_add(high: Tensor, low: Tensor, addend: Tensor) -> tuple[Tensor, Tensor]:
    """Add to the pair `high + low`, keeping in `low` what `high` has no room for.

    This is Kahan's form; TensorFlow's constant folding destroys Neumaier's.
    """
    carried = addend + low
    total = high + carried
    return total, carried - (total - high)


class _DenseStore:
    def __init__(self, shapes: list[tuple[int, ...]], allocate: Allocate) -> None:
        Axes().check_size(math.prod(shapes[0]))
        self.variables = [allocate(shape, "float32") for shape in shapes]

    def reset(self) -> None:
        for variable in self.variables:
            device.clear(variable)


class SumStore(_DenseStore):
    """Sums that keep growing past 2^24, where a float32 stops and JAX has no float64."""

    def add(self, summary: Tensor) -> None:
        if backend.is_host and (held := device.arrays_in_place(self.variables)):
            held[0][...] = total = summary + held[1] + held[0]
            held[1][...] = total - held[0]
            return
        high, low = map(backend.read, self.variables)
        pair = _split(summary + low + high) if backend.is_host else wide_add(high, low, summary)
        for variable, value in zip(self.variables, pair, strict=True):
            backend.assign(variable, value)

    def read(self, running: bool) -> Tensor:
        return backend.read(self.variables[0])

    def export(self) -> np.ndarray:
        high, low = map(backend.read, self.variables)
        return high.astype("float64") + low

    def replace(self, exported: np.ndarray) -> None:
        for variable, value in zip(self.variables, _split(exported), strict=True):
            device.assign_total(variable, value.astype("float32"))


def _split(total: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    high = total.astype("float32")
    return high, total - high


class RoughSumStore(_DenseStore):
    """Plain float32 sums, for running values."""

    def add(self, summary: Tensor) -> None:
        backend.increase(self.variables[0], summary)

    def read(self, running: bool) -> Tensor:
        return backend.read(self.variables[0])

    def export(self) -> np.ndarray:
        return self.read(False).astype("float64")

    def replace(self, exported: np.ndarray) -> None:
        device.assign_total(self.variables[0], exported.astype("float32"))


class MergeStore(_DenseStore):
    """Summaries that merge by the statistic's `merge`, in one row per replica."""

    def __init__(self, statistic: Statistic, shape: tuple[int, ...], allocate: Allocate) -> None:
        self.statistic = statistic
        self.replicas = device.replica_count()
        super().__init__([(self.replicas, *shape)], allocate)

    def add(self, summary: Tensor) -> None:
        rows = backend.read(self.variables[0])
        replica = backend.replica_id()
        merged = self.statistic.merge(rows[replica], ops.cast(summary, "float32"))
        merged = ops.expand_dims(merged, 0)
        if self.replicas > 1:
            own = ops.arange(self.replicas, dtype="int32") == replica
            merged = ops.where(ops.reshape(own, (-1, *[1] * len(summary.shape))), merged, rows)
        backend.assign(self.variables[0], merged)

    def read(self, running: bool) -> Tensor:
        return self.statistic.across(backend.read(self.variables[0]), 0)

    def export(self) -> np.ndarray:
        return self.statistic.across(backend.read(self.variables[0]).astype("float64"), 0)

    def replace(self, exported: np.ndarray) -> None:
        rows = np.zeros((self.replicas, *exported.shape), "float32")
        rows[0] = self.statistic.merge(rows[0], exported)
        device.assign_total(self.variables[0], rows)


@dataclasses.dataclass(frozen=True)
class Summed(Statistic):
    """A summary that merges by addition. All zeros stand for no data."""

    def store(self, summary: Tensor, allocate: Allocate) -> Store:
        return SumStore([tuple(summary.shape)] * 2, allocate)

    def merge(self, first: Tensor, second: Tensor) -> Tensor:
        return first + second

    def across(self, summary: Tensor, axis: int) -> Tensor:
        return ops.sum(summary, axis=axis)

    def resampled(self, summary: Tensor, counts: Weights) -> Tensor:
        sums = counts.sums(ops.reshape(as_float(summary), (counts.buckets, -1)))
        return ops.reshape(sums, (len(counts), *summary.shape[1:]))

    def has_data(self, summary: Tensor, axes: int) -> Tensor:
        return ops.sum(ops.abs(summary), axis=tuple(range(axes, len(summary.shape)))) != 0

    def faults_in(self, summary: Tensor) -> Faults:
        largest = ops.max(ops.reshape(ops.abs(summary), (-1,)), axis=0)
        return {
            OVERFLOW: backend.count_outside(summary, -FLOAT_MAX, FLOAT_MAX, None),
            UNDERFLOW: (largest > 0) & (largest < 1e-31),
        }


@dataclasses.dataclass(frozen=True)
class Merged(Summed):
    """A summary with a `merge` of its own, for which all zeros must stand for no data."""

    def store(self, summary: Tensor, allocate: Allocate) -> Store:
        return MergeStore(self, tuple(summary.shape), allocate)

    def across(self, summary: Tensor, axis: int) -> Tensor:
        rest = ops.moveaxis(summary, axis, 0) if axis else summary
        while (count := rest.shape[0]) > 1:
            half = count // 2
            merged = self.merge(rest[:half], rest[half : 2 * half])
            rest = ops.concatenate([merged, rest[2 * half :]], axis=0)
        return rest[0]
