"""Routes a metric's kept rows to the host, or into a buffer where a compiled loop holds them."""

import secrets
import weakref
from collections.abc import Callable
from typing import cast

import keras
import numpy as np

from keras_metrics_ext.backend import backend, device, on_host, ops
from keras_metrics_ext.backend.portable import in_stateless_scope
from keras_metrics_ext.backend.types import Tensor
from keras_metrics_ext.inputs.batch import Layout
from keras_metrics_ext.inputs.call import Courier
from keras_metrics_ext.inputs.faults import InvalidInputWarning
from keras_metrics_ext.inputs.user_warnings import warn
from keras_metrics_ext.state.row_archive import Overflow, RowArchive
from keras_metrics_ext.state.row_buffers import MAX_BYTES, BufferSpec, RowBuffers
from keras_metrics_ext.state.rows import Rows, joined
from keras_metrics_ext.state.statistic import Allocate
from keras_metrics_ext.state.step import current_step

# In a model, a buffer has room for this many executions, and is emptied after one has filled it.
_EXECUTIONS = 3


class RowStore:
    """Keeps rows in a `RowArchive`. Its only variable is a counter, so no checkpoint holds rows.

    Rows that cannot leave a compiled function go into `RowBuffers`, which are made on first use.
    """

    def __init__(
        self,
        spec: BufferSpec,
        overflow: Overflow,
        allocate: Allocate | None,
        is_read_in_graphs: bool = True,
    ) -> None:
        spec.check()
        self.layout: Layout | None = None
        self._spec = spec
        self._overflow = overflow
        self._allocate = allocate
        self._is_read_in_graphs = is_read_in_graphs
        self._slots = device.replica_count() + 1
        self.counter = allocate((self._slots,), device.counter_dtype) if allocate else None
        self._archive = RowArchive(overflow, np.zeros(self._slots))
        self._buffers: RowBuffers | None = None
        # At most this many rows are in the buffers, as far as the host knows without asking.
        self._bound = 0
        self._has_warned = False
        # Whether rows came from a model's step or from another state, and so may be in no bins.
        self._is_in_a_model = self._is_merged = False

    @property
    def variables(self) -> list[keras.Variable]:
        buffers = self._buffers.variables if self._buffers else []
        return [] if self.counter is None else [*buffers, self.counter]

    @property
    def has_outgrown_a_loop(self) -> bool:
        """On the host, return whether every batch came from a custom loop, and they did not fit."""
        if self._buffers is None or self._is_in_a_model or self._is_merged:
            return False
        self._archive.settle()
        is_lost = any(part.needed for part in self._archive.parts)
        return is_lost or self._buffers.seen().sum() > self._buffers.capacity

    # Adding rows

    def add(self, summary: Rows, courier: Courier | None = None) -> None:
        """Add a batch. A model's step has a `courier` that takes rows out of the compiled step."""
        step = current_step()
        self._is_in_a_model |= bool(step and step.steps_per_execution)
        if self.counter is None:
            return self._archive.keep(self._copied(summary))
        if courier and self._send(summary, courier):
            return
        is_eager = not device.is_tracing() and device.replica_count() == 1
        if self._buffers is None and is_eager and device.is_concrete(summary.blocks[0]):
            self._send(summary, device.send_to_host)
        else:
            self._write(summary)

    def _copied(self, rows: Rows) -> Rows:
        """Copy eager rows, since the user may fill the same arrays with the next batch."""
        live = None if rows.live is None else backend.copy(rows.live)
        blocks = tuple(map(backend.copy, rows.blocks))
        return rows._replace(blocks=blocks, live=live, layout=self.layout)

    def _send(self, rows: Rows, courier: Courier) -> bool:
        counter = cast(keras.Variable, self.counter)
        own_slot = ops.arange(self._slots, dtype="int32") == backend.replica_id()
        stamp = backend.read(counter) + ops.cast(own_slot, counter.dtype)
        rows = self._copied(rows)
        # A graph outlives its model, and must not keep the rows alive.
        store, empty = weakref.ref(self), rows._replace(blocks=(), live=None)
        count = len(rows.blocks)

        def receive(stamp: Tensor, *tensors: Tensor) -> None:
            live = tensors[count] if len(tensors) > count else None
            if found := store():
                found._receive(empty._replace(blocks=tensors[:count], live=live), stamp)

        if is_sent := courier(receive, [stamp, *rows.blocks, *filter(_is_given, [rows.live])]):
            backend.assign(counter, stamp)
            if self._buffers:
                self._buffers.note_rows_on_host()
        return is_sent

    def _receive(self, rows: Rows, stamp: Tensor) -> None:
        self._archive.keep(rows, stamp)
        if self._is_in_a_model and self._archive.is_past_limit and not self._has_warned:
            self._has_warned = True
            warn(
                f"A metric that keeps rows will be NaN: it can keep {self._overflow.limit:,}, and "
                "this epoch has more. Score fewer, or raise its `max_samples` if you gave one.",
                InvalidInputWarning,
            )

    # The buffers of a compiled loop

    def make_buffers(self, rows_in_a_step: int = 0) -> RowBuffers:
        if self._buffers is None:
            step = current_step()
            wanted = _EXECUTIONS * rows_in_a_step * (step and step.steps_per_execution or 0)
            capacity = max(self._spec.capacity, min(wanted, MAX_BYTES // self._spec.row_bytes))
            spec = self._spec._replace(capacity=capacity)
            self._buffers = RowBuffers(spec, cast(Allocate, self._allocate))
            with device.outside_graph(), on_host():
                self._move_archive_to(self._buffers)
        return self._buffers

    def _move_archive_to(self, buffers: RowBuffers) -> None:
        """Put the rows so far where a compiled function can read them, if they fit."""
        self._archive.settle()
        # The counter is read last: inside a JAX trace it has no value, and there are no rows yet.
        if not ((parts := self._archive.parts) and self._is_whole()):
            return
        count = self._archive.count
        if count > buffers.capacity or parts[0].needed or parts[0].is_condensed:
            return buffers.hand_over()
        buffers.fill(joined(parts))
        self._bound = count
        self._start_over()

    def _write(self, summary: Rows) -> None:
        count = summary.blocks[0].shape[0]
        buffers = self.make_buffers((count or 0) * device.replica_count())
        is_compiled = device.is_tracing() or in_stateless_scope() or device.replica_count() > 1
        if is_compiled or not device.is_concrete(summary.blocks[0]):
            return buffers.add(summary)
        if self._bound + count > buffers.capacity:
            self._bound = int(buffers.seen().sum())  # Masked rows took no room.
        if self._bound + count > buffers.capacity:
            self._drain()
        if count > buffers.capacity:
            return self._keep_unstamped(self._copied(summary))
        buffers.add(summary)
        self._bound += count

    def drain_if_due(self) -> None:
        """Empty the buffers between executions, for a model whose rows cannot leave its step."""
        if self._buffers and _EXECUTIONS * self._buffers.seen().sum() >= self._buffers.capacity:
            self._drain()

    @on_host()
    def _drain(self) -> None:
        if self._buffers:
            self._keep_unstamped(self._buffers.export()._replace(layout=self.layout))
            self._buffers.hand_over()
            self._bound = 0

    # Keeping the archive and the counter in step

    def _set_counter(self) -> np.ndarray:
        counter = np.append(np.zeros(self._slots - 1, "int64"), 1 + secrets.randbelow(2**24))
        if self.counter is not None:
            device.assign_total(self.counter, counter.astype(self.counter.dtype))
        return counter

    def _start_over(self) -> None:
        device.wait_for_host_calls()
        self._archive = RowArchive(self._overflow, self._set_counter())

    def _keep_unstamped(self, rows: Rows) -> None:
        if self._is_empty():
            self._start_over()
        if self._is_whole():
            self._archive.counter = self._set_counter()
            self._archive.keep(rows)

    def _is_whole(self) -> bool:
        self._archive.settle()
        return self.counter is None or self._archive.agrees_with(device.peek(self.counter))

    def _is_empty(self) -> bool:
        """Return whether the counter was zeroed, as Keras's own `reset_state` does to variables."""
        return self.counter is not None and not device.peek(self.counter).any()

    # Reading rows

    def read(self, running: bool) -> Rows | None:
        if not self._is_read_in_graphs:
            return None
        is_in_reach = backend.can_call_host() and (self._buffers or device.is_tracing())
        if running or not is_in_reach:
            return self._spec.no_rows(are_withheld=True)
        return self.make_buffers().read()

    def export(self) -> Rows:
        latest = self._buffers.export() if self._buffers else self._spec.no_rows()
        latest = latest._replace(layout=self.layout)
        if self._is_whole():
            return self._archive.export(latest)
        return (
            latest if self._is_empty() else self._spec.no_rows(are_missing=True, layout=self.layout)
        )

    def replace(self, exported: Rows) -> None:
        self.reset()
        self._is_merged = True
        self._archive.keep(exported)
        if exported.are_missing:
            self._set_counter()  # The counter then disagrees with the archive, as it did before.
        if self._buffers:
            self._move_archive_to(self._buffers)

    def set_aside(self) -> Callable[[], None]:
        """Start over, and return a function that brings the rows so far back."""
        self._drain()
        is_whole, archive = self._is_whole(), self._archive
        self.reset()

        def bring_back() -> None:
            self.reset()
            if is_whole:
                archive.counter = self._archive.counter
            self._archive = archive
            if self._buffers:
                self._buffers.hand_over()

        return bring_back

    def reset(self) -> None:
        if self._buffers:
            self._buffers.reset()
        if self.counter is not None and (device.is_tracing() or in_stateless_scope()):
            return device.clear(self.counter)  # The next stamp will tell the archive.
        self._start_over()
        self._bound, self._is_merged = 0, False


def _is_given(x: Tensor | None) -> bool:
    return x is not None
