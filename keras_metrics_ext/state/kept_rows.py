"""Statistics that keep rows."""

import dataclasses
from typing import Any, NamedTuple, cast

import numpy as np

from keras_metrics_ext.backend import backend, ops
from keras_metrics_ext.backend.types import NAN, Tensor
from keras_metrics_ext.inputs.batch import Batch, Layout
from keras_metrics_ext.inputs.faults import INEXACT_ID, MISSING_ROWS, Faults
from keras_metrics_ext.inputs.reducer import both
from keras_metrics_ext.inputs.shapes import as_float
from keras_metrics_ext.state.bucket_weights import Weights
from keras_metrics_ext.state.row_archive import Overflow
from keras_metrics_ext.state.row_buffers import MAX_BYTES, BufferSpec
from keras_metrics_ext.state.row_store import RowStore
from keras_metrics_ext.state.rows import Resampling, Rows, joined
from keras_metrics_ext.state.statistic import Allocate, Statistic, Store

DEFAULT_ROWS = 2**20
DEFAULT_BYTES = 2**28
# Blocks up to this wide are kept as three float32 words, which hold any float64 or int32.
_MOST_EXACT_COLUMNS = 4


@dataclasses.dataclass(frozen=True)
class KeepsRows(Statistic):
    """Subclasses summarize a batch as `Rows`."""

    max_samples: int | None

    @property
    def keeps_rows(self) -> bool:
        return True

    def capacity(self, widths: list[int]) -> int:
        """Return how many rows the buffer of a compiled loop holds."""
        return self.max_samples or max(1, min(DEFAULT_ROWS, DEFAULT_BYTES // (4 * sum(widths))))

    def words(self, blocks: tuple[Tensor, ...]) -> list[int]:
        """Return how many float32 words keep each number of each block."""
        return [1] * len(blocks)

    def store(self, summary: Rows, allocate: Allocate) -> Store:
        spec = self._spec_for(summary)
        return RowStore(spec, self.overflow(spec), allocate, self.is_read_on_host)

    def store_on_host(self, summary: Rows) -> Store:
        return self.store(summary, cast(Allocate, None))

    def overflow(self, spec: BufferSpec) -> Overflow:
        return Overflow(self.max_samples or MAX_BYTES // spec.row_bytes)

    def _spec_for(self, first: Rows) -> BufferSpec:
        widths = [block.shape[1] for block in first.blocks]
        words = [*self.words(first.values), *[1] * len(first.axes)]
        return BufferSpec(self.capacity(widths[: len(first.values)]), widths, words, first.axes)

    def faults_in(self, summary: Rows) -> Faults:
        return {MISSING_ROWS: 1.0 if summary.are_missing else None}

    def merge(self, first: Rows, second: Rows) -> Rows:
        return joined([first, second])

    def resampled(self, summary: Rows, counts: Weights) -> Rows:
        return summary._replace(axes=(Resampling(len(counts), counts), *summary.axes[1:]))

    def rotated(self, summary: Rows, places: int) -> Rows:
        blocks = list(summary.blocks)
        labels = len(summary.values)
        blocks[labels] = (blocks[labels] + places) % summary.axes[0].size
        return summary._replace(blocks=tuple(blocks))

    def cases(self, view: Any) -> np.ndarray:
        """Sum the rows' weights, which are in their third block."""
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
    weights = batch.reducer.weights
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
        return Rows.of(batch.reducer, y_true, batch.y_pred, weight_block(batch))

    def faults(self, batch: Batch) -> Faults:
        counts = []
        for x in (batch.y_true, batch.y_pred):
            most = 2.0**53 if x.shape[1] <= _MOST_EXACT_COLUMNS else 2.0**24
            if "int" in backend.dtype_of(x):
                counts.append(batch.reducer.count(ops.abs(as_float(x)) >= most))
        return batch.faults | {INEXACT_ID: sum(counts) if counts else None}

    def view(self, layout: Layout, summary: Rows) -> KeptRows:
        return KeptRows(layout, summary)
