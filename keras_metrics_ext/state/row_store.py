"""Where a metric's kept rows are: in buffers on the device until those fill, then on the host."""

import warnings
from collections.abc import Callable, Sequence
from typing import NamedTuple, cast

import keras
import numpy as np

from keras_metrics_ext.backend import backend, device, on_host
from keras_metrics_ext.backend.portable import in_stateless_scope
from keras_metrics_ext.inputs.batch import Layout
from keras_metrics_ext.inputs.faults import InvalidInputWarning
from keras_metrics_ext.state.row_buffers import MAX_BYTES, BufferSpec, RowBuffers
from keras_metrics_ext.state.rows import Rows, joined
from keras_metrics_ext.state.statistic import Allocate
from keras_metrics_ext.state.step import current_step

# A buffer takes so many executions of a model's steps, and is emptied while two more would fit.
_EXECUTIONS = 3
_MOST_STEPS_UNLOOKED = 64
# By how much the rows so far must promise to exceed a limit, to be given up before they do.
_CLEARLY = 1.25


class Overflow(NamedTuple):
    """What a statistic does with more rows than it may keep."""

    # How many it keeps as they are.
    limit: int
    # Makes fewer rows of some; None if there is then no value.
    condense: Callable[[Sequence[Rows]], Rows] | None = None
    # How many may wait for that, since it costs less for many at once.
    waiting: int = 0


class _Archive:
    """The rows on the host."""

    def __init__(self, overflow: Overflow) -> None:
        self.parts: list[Rows] = []
        self.count = 0
        self.is_given_up = False
        self._overflow = overflow
        self._waiting = 0

    def keep(self, rows: Rows) -> None:
        limit, condense, most_waiting = self._overflow
        size = rows.needed or len(rows.blocks[0])
        self.count += size
        self._waiting += size
        is_lost = rows.needed or (self.parts and self.parts[0].needed)
        if is_lost or (self.count > limit and not condense):
            self.parts = [rows.none_of(self.count)]
        elif size:
            self.parts.append(rows)
        if condense and not is_lost and self._waiting > max(limit, most_waiting):
            self._condense(condense)

    def _condense(self, condense: Callable[[Sequence[Rows]], Rows]) -> None:
        self.parts = [condense(self.parts)]
        self._waiting = 0

    def give_up_if_hopeless(self, share_done: float) -> None:
        expected = round(self.count / share_done)
        limit, condense, _ = self._overflow
        if condense or expected <= _CLEARLY * limit or self.is_given_up:
            return
        self.is_given_up = True
        self.parts = [self.parts[0].none_of(self.count)]
        warnings.warn(
            f"A metric that keeps rows will be NaN: this epoch has about {expected:,} rows, and it "
            f"can keep {limit:,}. Score fewer, or raise its `max_samples` if you gave one.",
            InvalidInputWarning,
            stacklevel=2,
        )

    def export(self, latest: Rows) -> Rows:
        """With the `latest` rows, which stay the device's."""
        parts = [*self.parts, latest] if latest.needed or len(latest.blocks[0]) else self.parts
        total = self.count + (latest.needed or len(latest.blocks[0]))
        limit, condense, _ = self._overflow
        if any(part.needed for part in parts) or (total > limit and not condense):
            return latest.none_of(total)
        if condense and (total > limit or any(part.is_condensed for part in parts)):
            return parts[0] if len(parts) == 1 and parts[0].is_condensed else condense(parts)
        return joined(parts or [latest])


class RowStore:
    """Buffers take all their room at once, so they are made only when a step needs variables."""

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
        self._archive = _Archive(overflow)
        self._own: RowBuffers | None = None
        # At most so many rows are in the buffers, as far as the host knows without asking.
        self._bound = 0
        # The most rows that a compiled step adds; None if only running it shows that.
        self._per_step: int | None = 0
        self._steps = 0
        self._next_look = 1

    @property
    def variables(self) -> list[keras.Variable]:
        return self._buffers().variables if self._allocate else []

    @property
    def has_buffers(self) -> bool:
        return self._own is not None

    def _buffers(self, rows_in_a_step: int = 0) -> RowBuffers:
        if self._own is None:
            step = current_step()
            wanted = _EXECUTIONS * rows_in_a_step * (step and step.steps_per_execution or 0)
            capacity = max(self._spec.capacity, min(wanted, MAX_BYTES // self._spec.row_bytes))
            self._own = RowBuffers(
                self._spec._replace(capacity=capacity), cast(Allocate, self._allocate)
            )
            with device.outside_graph(), on_host():
                self._move_archive_to(self._own)
        return self._own

    def _move_archive_to(self, buffers: RowBuffers) -> None:
        """A compiled loop of the user's can read nothing else."""
        parts = self._archive.parts
        if not parts:
            return
        if self._archive.count > buffers.capacity or parts[0].needed or parts[0].is_condensed:
            buffers.hand_over()
            return
        buffers.fill(joined(parts))
        self._bound = self._archive.count
        self._archive = _Archive(self._overflow)

    @on_host()
    def _keep(self, rows: Rows) -> None:
        live = None if rows.live is None else backend.to_numpy(rows.live)
        # Copied, since the user may fill the same arrays with the next batch.
        blocks = tuple(np.array(backend.to_numpy(block)) for block in rows.blocks)
        self._archive.keep(rows._replace(blocks=blocks, live=live, layout=self.layout).counted())

    def add(self, summary: Rows) -> None:
        count = summary.blocks[0].shape[0]
        is_compiled = device.is_tracing() or in_stateless_scope() or device.replica_count() > 1
        is_compiled = is_compiled or not device.is_concrete(summary.blocks[0])
        has_no_buffer = self._own is None or not (self._bound or device.compiles_steps)
        if not self._allocate or (backend.is_host and has_no_buffer and not is_compiled):
            return self._keep(summary)
        rows_in_a_step = (count or 0) * device.replica_count()
        buffers = self._buffers(rows_in_a_step)
        if is_compiled:
            is_known = count is not None and self._per_step is not None
            self._per_step = max(self._per_step or 0, rows_in_a_step) if is_known else None
            return buffers.add(summary)
        if self._bound + count > buffers.capacity:
            self._bound = int(buffers.seen().sum())  # Masked rows took no room.
        if self._bound + count > buffers.capacity:
            self.drain()
        if count > buffers.capacity:
            return self._keep(summary)
        buffers.add(summary)
        self._bound += count

    def is_due_after(self, steps: int) -> bool:
        """Whether to `drain` now, after so many more compiled steps."""
        self._steps += steps
        if self._own is None or self._per_step == 0:
            return False
        capacity = self._own.capacity
        if self._per_step is not None:
            added = self._per_step * steps
            self._bound += added
            return self._bound + max(2 * added, capacity // 8) > capacity
        if self._steps < self._next_look:
            return False
        seen = int(self._own.seen().sum())
        rate = (self._archive.count + seen) / self._steps + 1
        pause = min((capacity - seen) / (8 * rate), self._steps, _MOST_STEPS_UNLOOKED)
        self._next_look = self._steps + int(pause)
        return seen + 2 * rate * steps > capacity or 2 * seen > capacity

    @on_host()
    def drain(self, steps_in_all: int | None = None) -> None:
        if self._own is None:
            return
        self._archive.keep(self._own.export()._replace(layout=self.layout))
        self._own.hand_over()
        self._bound = 0
        if steps_in_all and 0 < self._steps <= steps_in_all:
            self._archive.give_up_if_hopeless(self._steps / steps_in_all)

    def read(self, running: bool) -> Rows | None:
        if not self._is_read_in_graphs:
            return None
        if running or not backend.can_call_host():
            return self._spec.no_rows(are_withheld=True)
        return self._buffers().read()

    def export(self) -> Rows:
        latest = self._own.export() if self._own else self._spec.no_rows()
        return self._archive.export(latest._replace(layout=self.layout))

    def replace(self, exported: Rows) -> None:
        self.reset()
        self._archive.keep(exported)
        if self._own:
            self._move_archive_to(self._own)

    def set_aside(self) -> Callable[[], None]:
        self.drain()
        archive, steps = self._archive, self._steps
        self._archive = _Archive(self._overflow)

        def bring_back() -> None:
            self.reset()
            self._archive, self._steps = archive, steps
            if self._own:
                self._own.hand_over()

        return bring_back

    def reset(self) -> None:
        self._archive = _Archive(self._overflow)
        self._bound = self._steps = 0
        self._next_look = 1
        if self._own:
            self._own.reset()
