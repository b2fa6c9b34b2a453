"""Statistics that keep rows, and the buffer that holds them."""

import dataclasses
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from keras_metrics_ext.backend import backend, device, ops
from keras_metrics_ext.backend.types import NAN, Tensor
from keras_metrics_ext.core.arguments import integer
from keras_metrics_ext.core.statistic import Allocate, Statistic, Store
from keras_metrics_ext.inputs.batch import Batch, Layout
from keras_metrics_ext.inputs.faults import Fault, Faults
from keras_metrics_ext.inputs.shapes import as_float
from keras_metrics_ext.inputs.weighing import both
from keras_metrics_ext.statistics.rows import Resampling, Rows

DEFAULT_ROWS = 2**20
DEFAULT_BYTES = 2**28
MAX_BYTES = 2**32
MAX_SAMPLES = integer(1, 2**30 - 1)
# Counts stop here, well short of int32's end.
_MOST_SEEN = 2**30
# Blocks up to this wide are kept as three float32 words, which hold any float64 or int32.
_MOST_EXACT_COLUMNS = 4


def in_words(x: Tensor, count: int) -> list[Tensor]:
    """`count` float32 tensors that add up to `x`, exactly if there are enough of them."""
    dtype = backend.dtype_of(x)
    if count == 1 or dtype not in ("float64", "int64", "uint64", "int32", "uint32"):
        first = ops.cast(x, "float32")
        return [first, *[ops.zeros_like(first)] * (count - 1)]
    words = []
    if dtype == "float64":
        for _ in range(count):
            words.append(ops.cast(x, "float32"))
            x = ops.where(x - x == 0, x - ops.cast(words[-1], "float64"), 0.0)
        return words
    x = ops.cast(x, "int64") if "u" in dtype and backend.has_float64 else x
    for unit in (2**22, 2**44 if "64" in dtype else 2**22):
        words.append(x % unit)
        x = x - words[-1]
    return [ops.cast(word, "float32") for word in (x, *reversed(words))]


class RowStore:
    """Buffers that are written in place: one part for each replica, with a spare row at its end.

    The spare row takes what is masked or past the capacity, so that every write has a static shape.
    """

    def __init__(self, statistic: "KeepsRows", first: Rows, allocate: Allocate) -> None:
        self.axes = first.axes
        self.replicas = device.replica_count()
        self.widths = [block.shape[1] for block in first.blocks]
        self.words = [*statistic.words(first.values), *[1] * len(first.axes)]
        self.capacity = statistic.capacity(self.widths[: len(first.values)])
        sizes = np.multiply(self.widths, self.words).tolist()
        width = sum(sizes)
        if self.capacity * 4 * width > MAX_BYTES:
            raise ValueError(
                f"Kept rows are limited to {MAX_BYTES >> 30} GiB, which is `max_samples="
                f"{MAX_BYTES // (4 * width)}` for rows this wide. "
                f"Received: max_samples={statistic.max_samples}"
            )
        # A buffer for each block, as interleaving them would cost more than the rest of a step.
        rows = self.replicas * (self.capacity + 1)
        shapes = [(rows, size) if size > 1 else (rows,) for size in sizes]
        self.buffers = [allocate(shape, "float32") for shape in shapes]
        self.counter = allocate((self.replicas,), device.counter_dtype)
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
            for buffer, table in zip(self.buffers, tables, strict=True):
                fitting = table[: self.capacity + 1 - held] if backend.is_host else table
                backend.write_run(buffer, start + held, fitting)
        else:
            live = both(summary.live, ops.ones_like(summary.blocks[0][:, 0], "bool"))
            taken = ops.cast(live, "int32")
            places = ops.minimum(seen[replica] + ops.cumsum(taken) - 1, self.capacity)
            places = ops.where(live, places, self.capacity) + start
            added = ops.sum(taken)
            for buffer, table in zip(self.buffers, tables, strict=True):
                backend.write_rows(buffer, places, table)
        own = ops.cast(ops.arange(self.replicas, dtype="int32") == replica, "int32")
        seen = ops.minimum(seen + own * added, _MOST_SEEN)
        backend.assign(self.counter, ops.cast(seen, self.counter.dtype))

    def read(self, running: bool) -> Rows | None:
        if running or not backend.can_call_host():
            blocks = tuple(np.zeros((0, width)) for width in self.widths)
            return Rows(blocks, None, self.axes, are_withheld=True)
        seen = ops.cast(backend.read(self.counter), "int32")
        places = ops.arange(self.capacity + 1, dtype="int32")
        live = (places < ops.expand_dims(seen, 1)) & (ops.sum(seen) <= self.capacity)
        return Rows(
            self._blocks(map(backend.read, self.buffers)), ops.reshape(live, (-1,)), self.axes
        )

    def export(self) -> Rows:
        seen = backend.read(self.counter).tolist()
        needed = sum(seen) if sum(seen) > self.capacity else None
        spans = [(i * (self.capacity + 1), 0 if needed else count) for i, count in enumerate(seen)]
        tables = (
            np.concatenate([device.some_rows(x, *span) for span in spans]) for x in self.buffers
        )
        return Rows(self._blocks(tables), None, self.axes, needed)

    def replace(self, exported: Rows) -> None:
        seen = (
            max(exported.needed, self.capacity + 1) if exported.needed else len(exported.blocks[0])
        )
        if seen <= self.capacity:
            for buffer, table in zip(self.buffers, self._tables(exported), strict=True):
                whole = np.zeros(tuple(buffer.shape), "float32")
                whole[:seen] = table
                device.assign_total(buffer, whole)
        counts = np.zeros(self.replicas, self.counter.dtype)
        counts[0] = min(seen, _MOST_SEEN)
        device.assign_total(self.counter, counts)

    def reset(self) -> None:
        # Rows past the count are never read, so the buffer can stay as it is.
        device.clear(self.counter)


@dataclasses.dataclass(frozen=True)
class KeepsRows(Statistic):
    """Subclasses summarize a batch as `Rows`."""

    max_samples: int | None

    @property
    def keeps_rows(self) -> bool:
        return True

    def capacity(self, widths: list[int]) -> int:
        return self.max_samples or max(1, min(DEFAULT_ROWS, DEFAULT_BYTES // (4 * sum(widths))))

    def words(self, blocks: tuple[Tensor, ...]) -> list[int]:
        """How many float32 words keep each number of each block."""
        return [1] * len(blocks)

    def store(self, summary: Rows, allocate: Allocate) -> Store:
        return RowStore(self, summary, allocate)

    def merge(self, first: Rows, second: Rows) -> Rows:
        parts = first.counted(), second.counted()
        needed = sum(part.needed or len(part.blocks[0]) for part in parts)
        blocks = tuple(map(np.concatenate, zip(*(part.blocks for part in parts), strict=True)))
        return Rows(blocks, None, first.axes, needed if first.needed or second.needed else None)

    def resampled(self, summary: Rows, counts: np.ndarray) -> Rows:
        return summary._replace(axes=(Resampling(len(counts), counts), *summary.axes[1:]))

    def rotated(self, summary: Rows, places: int) -> Rows:
        blocks = list(summary.blocks)
        labels = len(summary.values)
        blocks[labels] = (blocks[labels] + places) % summary.axes[0].size
        return summary._replace(blocks=tuple(blocks))

    def cases(self, view: Any) -> np.ndarray:
        """Each row's weight is in its third block."""
        rows = view if isinstance(view, Rows) else view.rows
        return rows.totals(lambda *blocks: np.abs(blocks[2]).sum(axis=1, keepdims=True))

    def across(self, summary: Rows, axis: int) -> Rows:
        return summary.without(axis)

    def without_last(self, summary: Rows, axis: int) -> Rows:
        groups = summary.axes[-1] - 1
        live = (
            None if summary.are_withheld else both(summary.live, summary.blocks[-1][:, 0] < groups)
        )
        return summary._replace(live=live, axes=(*summary.axes[:-1], groups))

    def has_data(self, summary: Rows, axes: int) -> Any:
        if summary.are_withheld or not backend.is_host:
            return True  # A formula of no rows is NaN by itself.
        rows = summary.counted()
        if not rows.axes or isinstance(rows.axes[-1], Resampling):
            return len(rows.blocks[0]) > 0
        return np.bincount(rows.blocks[-1][:, 0].astype("int64"), minlength=rows.axes[-1]) > 0


class KeptRows(NamedTuple):
    """The blocks are targets, predictions, and weights that are -1 if the user gave none."""

    layout: Layout
    rows: Rows


def given_weights(block: np.ndarray) -> np.ndarray | None:
    return np.abs(block[:, 0]) if (block > 0).any() else None


def weight_block(batch: Batch) -> Tensor:
    weights = batch.weighing.weights
    if weights is None:
        return -ops.ones_like(batch.y_pred[:, :1], "float32")
    if len(weights.shape) > 1:
        raise ValueError(
            "A metric that keeps rows takes one weight for each row, not for each entry. "
            f"Received: a sample_weight with {weights.shape[1]} columns"
        )
    return ops.expand_dims(weights, 1)


@dataclasses.dataclass(frozen=True)
class RowStatistic(KeepsRows):
    def words(self, blocks: tuple[Tensor, ...]) -> list[int]:
        return [*(3 if x.shape[1] <= _MOST_EXACT_COLUMNS else 1 for x in blocks[:2]), 1]

    def summarize(self, batch: Batch) -> Rows:
        y_true = batch.y_true if batch.known is None else ops.where(batch.known, batch.y_true, NAN)
        return Rows.of(batch.weighing, y_true, batch.y_pred, weight_block(batch))

    def faults(self, batch: Batch) -> Faults:
        counts = []
        for x in (batch.y_true, batch.y_pred):
            most = 2.0**53 if x.shape[1] <= _MOST_EXACT_COLUMNS else 2.0**24
            if "int" in backend.dtype_of(x):
                counts.append(batch.weighing.count(ops.abs(as_float(x)) >= most))
        return batch.faults | {Fault.INEXACT: sum(counts) if counts else None}

    def view(self, layout: Layout, summary: Rows) -> KeptRows:
        return KeptRows(layout, summary)
