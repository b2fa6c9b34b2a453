"""Variables that hold kept rows inside a compiled function, which they cannot leave."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from keras_metrics_ext.backend import backend, device, ops
from keras_metrics_ext.backend.types import Tensor
from keras_metrics_ext.inputs.reducer import both
from keras_metrics_ext.inputs.shapes import as_float
from keras_metrics_ext.state.rows import Rows
from keras_metrics_ext.state.statistic import Allocate

MAX_BYTES = 2**32
# Counts stop here, well short of int32's end.
_MOST_SEEN = 2**30


def in_words(x: Tensor, count: int) -> list[Tensor]:
    """`count` float32 tensors that add up to `x`, exactly if there are enough of them."""
    dtype = backend.dtype_of(x)
    if count == 1 or dtype not in ("float64", "int64", "uint64", "int32", "uint32"):
        first = ops.cast(x, "float32")
        return [first, *[ops.zeros_like(first)] * (count - 1)]
    words = []
    if dtype == "float64":
        for _ in range(count):
            word = backend.rounded_to_float32(x)
            words.append(ops.cast(word, "float32"))
            x = ops.where(x - x == 0, x - word, 0.0)
        return words
    x = ops.cast(x, "int64") if "u" in dtype and backend.has_float64 else x
    for unit in (2**22, 2**44 if "64" in dtype else 2**22):
        words.append(x % unit)
        x = x - words[-1]
    return [ops.cast(word, "float32") for word in (x, *reversed(words))]


class BufferSpec(NamedTuple):
    """How many rows can be kept, and in what form."""

    capacity: int
    # For each block, its columns and the float32 words for each number.
    widths: list[int]
    words: list[int]
    axes: tuple[Any, ...]

    @property
    def row_bytes(self) -> int:
        return 4 * int(np.dot(self.widths, self.words))

    def check(self) -> None:
        row = self.row_bytes
        if self.capacity * row > MAX_BYTES:
            raise ValueError(
                f"Kept rows are limited to {MAX_BYTES >> 30} GiB, which is `max_samples="
                f"{MAX_BYTES // row}` for rows this wide. Received: max_samples={self.capacity}"
            )

    def no_rows(self, **fields: Any) -> Rows:
        blocks = tuple(np.zeros((0, width), "float32") for width in self.widths)
        return Rows(blocks, None, self.axes, **fields)


class RowBuffers:
    """Buffers that are written in place: one part for each replica, with a spare row at its end.

    The spare row takes what is masked or past the capacity, so that every write has a static shape.
    """

    def __init__(self, spec: BufferSpec, allocate: Allocate) -> None:
        self.spec = spec
        self.capacity, self.widths, self.words, self.axes = spec
        self.replicas = device.replica_count()
        sizes = np.multiply(self.widths, self.words).tolist()
        # A buffer for each block, as interleaving them would cost more than the rest of a step.
        rows = self.replicas * (self.capacity + 1)
        shapes = [(rows, size) if size > 1 else (rows,) for size in sizes]
        self.buffers = [allocate(shape, "float32") for shape in shapes]
        # How many rows came to each replica, and last whether any have been moved to the host.
        self.counter = allocate((self.replicas + 1,), device.counter_dtype)
        self.variables = [*self.buffers, self.counter]

    def _tables(self, rows: Rows) -> list[Tensor]:
        words = (in_words(x, count) for x, count in zip(rows.blocks, self.words, strict=True))
        tables = (x[0] if len(x) == 1 else ops.concatenate(x, axis=1) for x in words)
        return [ops.reshape(x, (-1,)) if x.shape[1] == 1 else x for x in tables]

    def _blocks(self, tables: Iterable[Tensor]) -> tuple[Tensor, ...]:
        return tuple(
            ops.reshape(x, (-1, width))
            if count == 1
            else ops.sum(as_float(ops.reshape(x, (-1, count, width))), axis=1)
            for x, width, count in zip(tables, self.widths, self.words, strict=True)
        )

    def add(self, summary: Rows) -> None:
        summary = summary.counted() if backend.is_host else summary
        replica = backend.replica_id()
        seen = ops.cast(backend.read(self.counter), "int32")
        tables = self._tables(summary)
        start = replica * (self.capacity + 1)
        if summary.live is None and (self.replicas == 1 or backend.is_host):
            # Rows that do not fit may land anywhere: none of the rows will be read then.
            added = ops.shape(tables[0])[0]
            held = ops.minimum(seen[replica], self.capacity)
            first = held if self.replicas == 1 else start + held
            for buffer, table in zip(self.buffers, tables, strict=True):
                fitting = table[: self.capacity + 1 - held] if backend.is_host else table
                backend.write_run(buffer, first, fitting)
        else:
            live = both(summary.live, ops.ones_like(summary.blocks[0][:, 0], "bool"))
            taken = ops.cast(live, "int32")
            places = ops.minimum(seen[replica] + ops.cumsum(taken) - 1, self.capacity)
            places = ops.where(live, places, self.capacity) + start
            added = ops.sum(taken)
            for buffer, table in zip(self.buffers, tables, strict=True):
                backend.write_rows(buffer, places, table)
        added = added * ops.cast(ops.arange(self.replicas + 1, dtype="int32") == replica, "int32")
        seen = ops.minimum(seen + added, _MOST_SEEN)
        backend.assign(self.counter, ops.cast(seen, self.counter.dtype))

    def read(self) -> Rows:
        seen = ops.cast(backend.read(self.counter), "int32")
        places = ops.arange(self.capacity + 1, dtype="int32")
        is_whole = (ops.sum(seen) <= self.capacity) & (seen[-1] == 0)
        live = (places < ops.expand_dims(seen[:-1], 1)) & is_whole
        return Rows(
            self._blocks(map(backend.read, self.buffers)), ops.reshape(live, (-1,)), self.axes
        )

    def seen(self) -> np.ndarray:
        """Return how many rows came to each replica."""
        return np.array(device.peek(self.counter))[:-1]

    def export(self) -> Rows:
        seen = self.seen()
        if seen.sum() > self.capacity:
            return self.spec.no_rows(needed=int(seen.sum()))
        spans = list(
            zip(
                range(0, len(seen) * (self.capacity + 1), self.capacity + 1),
                seen.tolist(),
                strict=True,
            )
        )
        parts = ([device.some_rows(buffer, *span) for span in spans] for buffer in self.buffers)
        tables = (own[0] if len(own) == 1 else np.concatenate(own) for own in parts)
        return Rows(self._blocks(tables), None, self.axes)

    def fill(self, rows: Rows) -> None:
        """Fill the buffers with rows from the host, which must fit."""
        count = len(rows.blocks[0])
        for buffer, table in zip(self.buffers, self._tables(rows), strict=True):
            whole = np.zeros(tuple(buffer.shape), "float32")
            whole[:count] = table
            device.assign_total(buffer, whole)
        self._set_counter(count, False)

    def _set_counter(self, count: int, is_partial: bool) -> None:
        counts = np.zeros(self.replicas + 1, self.counter.dtype)
        counts[[0, -1]] = count, is_partial
        device.assign_total(self.counter, counts)

    def hand_over(self) -> None:
        """Empty them, and note that the host has rows which a compiled read would miss."""
        self._set_counter(0, True)

    def note_rows_on_host(self) -> None:
        """Note, from inside an update, that the host has rows which a compiled read would miss."""
        is_last = ops.arange(self.replicas + 1, dtype="int32") == self.replicas
        flagged = ops.maximum(backend.read(self.counter), ops.cast(is_last, self.counter.dtype))
        backend.assign(self.counter, flagged)

    def reset(self) -> None:
        # Rows past the count are never read, so the buffer can stay as it is.
        device.clear(self.counter)
