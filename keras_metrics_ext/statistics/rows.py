"""The epoch's rows themselves, for values that no small summary gives."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import keras
import numpy as np

from keras_metrics_ext.core import steps
from keras_metrics_ext.core.backend import backend, ops
from keras_metrics_ext.core.statistic import Batch, Layout, Statistic
from keras_metrics_ext.core.stores import Allocate, Store
from keras_metrics_ext.core.types import NAN, Tensor
from keras_metrics_ext.core.weighing import as_float

DEFAULT_ROWS = 2**20
DEFAULT_BYTES = 2**28
MAX_BYTES = 2**32
# Counts stop here, well short of int32's end.
_MOST_SEEN = 2**30


class Rows(NamedTuple):
    """A table of `[targets, predictions, weight]`; a row of weight 0 does not count."""

    table: Tensor
    # Whether the user gave weights.
    weighted: Any
    # The rows that came, if there was no room for all of them.
    needed: int | None = None


class RowStore(Store):
    """A buffer that is written in place: one part for each replica, with a spare row at its end.

    The spare row takes what is masked or past the capacity, so that every write has a static shape.
    """

    statistic: "RowStatistic"

    def create(self, allocate: Allocate) -> list[keras.Variable]:
        (width,) = self.shape
        self.replicas, self.capacity = backend.replica_count(), self.statistic.capacity(width)
        return [
            allocate((self.replicas * (self.capacity + 1), width), "float32"),
            # Rows seen, and whether any had weights.
            allocate((self.replicas, 2), backend.counter_dtype),
        ]

    def add(self, summary: Rows) -> None:
        buffer, counters = self.variables
        replica, held = backend.replica_id(), ops.cast(backend.read(counters), "int32")
        live = summary.table[:, -1] > 0
        taken = ops.cast(live, "int32")
        places = ops.minimum(held[replica, 0] + ops.cumsum(taken) - 1, self.capacity)
        places = ops.where(live, places, self.capacity) + replica * (self.capacity + 1)
        backend.write_rows(buffer, places, summary.table)
        added = ops.sum(taken)
        news = ops.stack([added, ops.minimum(added, 1) * int(summary.weighted)])
        own = ops.cast(ops.arange(self.replicas, dtype="int32") == replica, "int32")
        held = ops.minimum(held + ops.expand_dims(own, 1) * news, _MOST_SEEN)
        backend.assign(counters, ops.cast(held, backend.counter_dtype))

    def read(self) -> Rows:
        """No rows inside a step: the epoch's are fetched once, at its end."""
        if steps.in_step() or not backend.is_concrete(backend.read(self.variables[1])):
            return Rows(np.zeros((0, *self.shape), "float32"), False)
        return self.export()

    def export(self) -> Rows:
        buffer, counters = self.variables
        seen, weighted = backend.to_numpy(backend.read(counters)).astype("int64").T
        if seen.sum() > self.capacity:
            return Rows(np.zeros((0, *self.shape), "float32"), False, int(seen.sum()))
        rows, starts = backend.read(buffer), np.arange(self.replicas) * (self.capacity + 1)
        parts = [
            backend.to_numpy(rows[a:b])
            for a, b in zip(starts.tolist(), (starts + seen).tolist(), strict=True)
        ]
        return Rows(np.concatenate(parts), bool(weighted.any()))

    def absorb(self, exported: Rows) -> None:
        buffer, counters = self.variables
        parts = (self.export(), exported)
        seen = sum(part.needed or len(part.table) for part in parts)
        if seen <= self.capacity:
            rows = np.zeros(tuple(buffer.shape), "float32")
            rows[:seen] = np.concatenate([part.table for part in parts])
            backend.assign_total(buffer, rows)
        held = np.zeros((self.replicas, 2), backend.counter_dtype)
        held[0] = min(seen, _MOST_SEEN), any(part.weighted for part in parts)
        backend.assign_total(counters, held)

    def reset(self) -> None:
        # Rows past the count are never read, so the buffer can stay as it is.
        counters = self.variables[1]
        counters.assign(ops.zeros(counters.shape, counters.dtype))


class KeptRows(NamedTuple):
    layout: Layout
    rows: Rows

    def apply(
        self,
        function: Callable[[np.ndarray, np.ndarray, np.ndarray | None], Any],
        shape: tuple[int, ...] = (),
    ) -> Tensor:
        """`function(y_true, y_pred, weights)` of the rows that count, as 2-D NumPy arrays."""

        def on_table(table: np.ndarray) -> Any:
            table = table[table[:, -1] > 0]
            if not len(table):
                return np.full(shape, NAN)
            y_true, y_pred, weights = np.split(table, [-1 - self.layout.width, -1], axis=1)
            return function(y_true, y_pred, weights[:, 0] if self.rows.weighted else None)

        return backend.on_host(on_table, self.rows.table, shape)


@dataclasses.dataclass(frozen=True)
class RowStatistic(Statistic):
    max_samples: int | None

    store = RowStore

    def capacity(self, width: int) -> int:
        row_bytes = 4 * width
        if self.max_samples is None:
            return max(1, min(DEFAULT_ROWS, DEFAULT_BYTES // row_bytes))
        if self.max_samples * row_bytes > MAX_BYTES:
            raise ValueError(
                f"Kept rows are limited to {MAX_BYTES >> 30} GiB, which is `max_samples="
                f"{MAX_BYTES // row_bytes}` for rows this wide. "
                f"Received: max_samples={self.max_samples}"
            )
        return self.max_samples

    def summarize(self, batch: Batch) -> Rows:
        weighing = batch.weighing
        y_true = batch.y_true if batch.known is None else ops.where(batch.known, batch.y_true, NAN)
        weights = weighing.weighted(as_float(ops.ones_like(y_true[:, :1])))
        return Rows(
            ops.concatenate([y_true, batch.y_pred, weights], axis=1), weighing.weights is not None
        )

    def shape_of(self, summary: Rows) -> tuple[int, ...]:
        return (summary.table.shape[1],)

    def view(self, layout: Layout, summary: Rows) -> KeptRows:
        return KeptRows(layout, summary)
