"""Where a metric's kept rows are: in arrays, in its own buffers, or in shared ones."""

from typing import Any

import keras
import numpy as np

from keras_metrics_ext.backend import backend, device, on_host
from keras_metrics_ext.backend.portable import in_stateless_scope
from keras_metrics_ext.state.row_buffers import BufferSpec, RowBuffers
from keras_metrics_ext.state.rows import Rows, joined
from keras_metrics_ext.state.statistic import Allocate, SharedBuffer, SharingStore


class _Shared:
    """Buffers that one of several stores writes. Each can be reset alone."""

    def __init__(self, buffers: RowBuffers, writer: "RowStore") -> None:
        self.buffers = buffers
        self.writer = writer
        # For each store, how many rows of each replica it has been told to forget.
        self.forgotten: dict[RowStore, Any] = {}

    def reset(self, store: "RowStore") -> None:
        is_readable = not device.is_tracing() and not in_stateless_scope()
        if is_readable:
            self.forgotten[store] = seen = self.buffers.seen()
        if not is_readable or all(np.all(count == seen) for count in self.forgotten.values()):
            self.buffers.reset()
            self.forgotten = dict.fromkeys(self.forgotten, 0)


class RowStore(SharingStore):
    """Buffers take all their room at once, so they are made only when a step needs variables."""

    def __init__(
        self, spec: BufferSpec, allocate: Allocate, is_read_in_graphs: bool = True
    ) -> None:
        spec.check()
        self._spec = spec
        self._allocate = allocate
        self._is_read_in_graphs = is_read_in_graphs
        self._arrays: list[Rows] = []
        self._rows_in_arrays = 0
        self._own: RowBuffers | None = None
        self._shared: _Shared | None = None

    @property
    def variables(self) -> list[keras.Variable]:
        if self._shared is None:
            return self._buffers().variables
        written = self._shared.buffers.variables if self._shared.writer is self else []
        return [*written, *(self._own.variables if self._own else ())]

    def _buffers(self) -> RowBuffers:
        if self._own is None:
            self._own = RowBuffers(self._spec, self._allocate)
            if self._arrays:
                with device.outside_graph(), on_host():
                    self._own.replace(joined(self._arrays))
                self._forget_arrays()
        return self._own

    def _forget_arrays(self) -> None:
        self._arrays = []
        self._rows_in_arrays = 0

    def _keep(self, rows: Rows) -> None:
        self._rows_in_arrays += rows.needed or len(rows.blocks[0])
        if rows.needed or self._rows_in_arrays > self._spec.capacity:
            self._arrays = [self._spec.no_rows(needed=self._rows_in_arrays)]
        else:
            # Copied, since the user may fill the same arrays with the next batch.
            self._arrays.append(rows._replace(blocks=tuple(map(np.array, rows.blocks))))

    def add(self, summary: Rows) -> None:
        if backend.is_host and self._own is None and device.replica_count() == 1:
            self._keep(summary.counted())
        else:
            self._buffers().add(summary)

    def add_shared(self, summary: Rows, shared: SharedBuffer) -> None:
        if self._is_read_in_graphs:
            return self.add(summary)
        if shared.kept is None:
            shared.kept = _Shared(RowBuffers(self._spec, self._allocate), self)
        self._shared = kept = shared.kept
        kept.forgotten.setdefault(self, 0)
        if kept.writer is self:
            kept.buffers.add(summary)

    def read(self, running: bool) -> Rows | None:
        if not self._is_read_in_graphs:
            return None
        if running or not backend.can_call_host():
            return self._spec.no_rows(are_withheld=True)
        return self._buffers().read()

    def export(self) -> Rows:
        parts = list(self._arrays)
        if self._own:
            parts.append(self._own.export())
        if self._shared:
            parts.append(self._shared.buffers.export(self._shared.forgotten[self]))
        rows = joined(parts or [self._spec.no_rows()])
        return self._spec.no_rows(needed=rows.needed) if rows.needed else rows

    def replace(self, exported: Rows) -> None:
        self.reset()
        if self._own:
            self._own.replace(exported)
        else:
            self._keep(exported)

    def reset(self) -> None:
        self._forget_arrays()
        if self._own:
            self._own.reset()
        if self._shared:
            self._shared.reset(self)
