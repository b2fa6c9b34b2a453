"""Keeps any statistic of a fixed size over only the last N batches."""

import collections
import dataclasses
import functools
import math
from typing import Any

import keras
import numpy as np

from keras_metrics_ext.backend import backend, device, ops
from keras_metrics_ext.backend.types import Tensor
from keras_metrics_ext.inputs.axes import Axes
from keras_metrics_ext.state.along import Wrapped
from keras_metrics_ext.state.statistic import Allocate, Store

# The window has at most this many blocks and moves by one at a time, which bounds a step's cost.
_MOST_BLOCKS = 20


@dataclasses.dataclass(frozen=True)
class Windowed(Wrapped):
    steps: int

    @property
    def counts_steps(self) -> bool:
        return True

    @property
    def steps_in_a_block(self) -> int:
        return -(-self.steps // _MOST_BLOCKS)

    @property
    def blocks(self) -> int:
        return -(-self.steps // self.steps_in_a_block)

    def store(self, summary: Any, allocate: Allocate) -> Store:
        return _Ring(self, tuple(summary.shape), allocate)

    def store_on_host(self, summary: Any) -> Store:
        return _RingInMemory(self, summary)


class _Ring:
    """A summary for each replica and block. A new block takes the place of the oldest."""

    def __init__(self, window: Windowed, shape: tuple[int, ...], allocate: Allocate) -> None:
        self._window = window
        self._places = device.replica_count() * window.blocks
        Axes().check_size(self._places * math.prod(shape), "steps")
        self.variables = [
            allocate((self._places, *shape), "float32"),
            allocate((1,), device.counter_dtype),
        ]

    def add(self, summary: Tensor) -> None:
        window = self._window
        ring, counter = map(backend.read, self.variables)
        step = ops.cast(counter, "int32")[0]
        place = backend.replica_id() * window.blocks + step // window.steps_in_a_block
        held = ops.where(step % window.steps_in_a_block == 0, 0.0, ops.take(ring, place, axis=0))
        merged = ops.cast(window.merge(held, ops.cast(summary, "float32")), "float32")
        is_own = ops.arange(self._places, dtype="int32") == place
        is_own = ops.reshape(is_own, (-1, *[1] * len(summary.shape)))
        backend.assign(self.variables[0], ops.where(is_own, ops.expand_dims(merged, 0), ring))
        following = (step + 1) % (window.blocks * window.steps_in_a_block)
        backend.assign(
            self.variables[1], ops.cast(ops.reshape(following, (1,)), self.variables[1].dtype)
        )

    def read(self, running: bool) -> Tensor:
        return self._window.across(backend.read(self.variables[0]), 0)

    def export(self) -> np.ndarray:
        return self._window.across(backend.read(self.variables[0]).astype("float64"), 0)

    def replace(self, exported: np.ndarray) -> None:
        """Replace the state with `exported`, which counts as the block that has just been
        filled.
        """
        ring = np.zeros(tuple(self.variables[0].shape), "float32")
        ring[self._window.blocks - 1] = self._window.merge(ring[0], exported)
        device.assign_total(self.variables[0], ring)
        device.clear(self.variables[1])

    def reset(self) -> None:
        for variable in self.variables:
            device.clear(variable)


class _RingInMemory:
    variables: list[keras.Variable] = []

    def __init__(self, window: Windowed, like: np.ndarray) -> None:
        self._window = window
        self._none = np.zeros_like(like)
        self.reset()

    def add(self, summary: np.ndarray) -> None:
        if self._steps % self._window.steps_in_a_block == 0:
            self._blocks.append(self._none)
        self._blocks[-1] = self._window.merge(self._blocks[-1], summary)
        self._steps += 1

    def read(self, running: bool) -> np.ndarray:
        return self.export()

    def export(self) -> np.ndarray:
        return functools.reduce(self._window.merge, self._blocks, self._none)

    def replace(self, exported: np.ndarray) -> None:
        self.reset()
        self._blocks.append(exported)

    def reset(self) -> None:
        self._blocks: collections.deque[np.ndarray] = collections.deque(maxlen=self._window.blocks)
        self._steps = 0
