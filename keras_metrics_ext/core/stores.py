"""Variables that accumulate a statistic's summaries.

Keras sums each metric variable over replicas. So every variable here starts at zero, and what
does not merge by addition gives each replica a part of the variable to itself.
"""

import functools
from collections.abc import Callable
from typing import Any

import keras
import numpy as np

from keras_metrics_ext.core.backend import backend, ops
from keras_metrics_ext.core.statistic import Statistic
from keras_metrics_ext.core.types import Tensor

# Makes a zeroed variable from a shape and a dtype.
Allocate = Callable[[tuple[int, ...], str], keras.Variable]


def wide_add(high: Tensor, low: Tensor, addend: Tensor) -> tuple[Tensor, Tensor]:
    """Add to the float32 pair `high + low`, keeping in `low` what `high` has no room for.

    This is Kahan's form; TensorFlow's constant folding destroys Neumaier's.
    """
    carried = addend + low
    total = high + carried
    return total, carried - (total - high)


class Store:
    def __init__(self, statistic: Statistic, shape: tuple[int, ...], allocate: Allocate) -> None:
        self.statistic = statistic
        self.shape = shape
        self.variables = self.create(allocate)

    def create(self, allocate: Allocate) -> list[keras.Variable]:
        raise NotImplementedError

    def add(self, summary: Any) -> None:
        raise NotImplementedError

    def read(self) -> Any:
        """The summary of all that was added."""
        raise NotImplementedError

    def export(self) -> Any:
        """The contents as NumPy, for `absorb` in any process."""
        raise NotImplementedError

    def absorb(self, exported: Any) -> None:
        raise NotImplementedError

    def reset(self) -> None:
        for variable in self.variables:
            variable.assign(ops.zeros(variable.shape, variable.dtype))


class SumStore(Store):
    """Sums that keep growing past 2^24, where a float32 stops and JAX has no float64."""

    def create(self, allocate: Allocate) -> list[keras.Variable]:
        return [allocate(self.shape, "float32"), allocate(self.shape, "float32")]

    def add(self, summary: Tensor) -> None:
        high, low = self.variables
        new_high, new_low = wide_add(backend.read(high), backend.read(low), summary)
        backend.assign(high, new_high)
        backend.assign(low, new_low)

    def read(self) -> Tensor:
        return backend.read(self.variables[0])

    def export(self) -> np.ndarray:
        high, low = (backend.to_numpy(backend.read(part)) for part in self.variables)
        return high.astype("float64") + low

    def absorb(self, exported: np.ndarray) -> None:
        total = self.export() + exported
        high = total.astype("float32")
        backend.assign_total(self.variables[0], high)
        backend.assign_total(self.variables[1], (total - high).astype("float32"))


class MergeStore(Store):
    """Summaries that merge by the statistic's `combine`, in one row per replica."""

    def create(self, allocate: Allocate) -> list[keras.Variable]:
        self.replicas = backend.replica_count()
        return [allocate((self.replicas, *self.shape), "float32")]

    def add(self, summary: Tensor) -> None:
        rows, replica = backend.read(self.variables[0]), backend.replica_id()
        merged = ops.expand_dims(self.statistic.combine(rows[replica], summary), 0)
        if self.replicas > 1:
            own = ops.reshape(ops.arange(self.replicas) == replica, (-1, *[1] * len(self.shape)))
            merged = ops.where(own, merged, rows)
        backend.assign(self.variables[0], merged)

    def read(self) -> Tensor:
        rows = backend.read(self.variables[0])
        return functools.reduce(self.statistic.combine, (rows[i] for i in range(self.replicas)))

    def export(self) -> np.ndarray:
        return backend.to_numpy(self.read())

    def absorb(self, exported: np.ndarray) -> None:
        rows = np.zeros((self.replicas, *self.shape), "float32")
        merged = self.statistic.combine(self.read(), ops.convert_to_tensor(exported))
        rows[0] = backend.to_numpy(merged)
        backend.assign_total(self.variables[0], rows)
