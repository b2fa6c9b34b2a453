"""Holds a metric's kept rows on the host, and merges them without holding up the steps."""

import concurrent.futures
import functools
import math
import os
import threading
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from keras_metrics_ext.backend import device, on_host
from keras_metrics_ext.backend.types import Tensor
from keras_metrics_ext.state.rows import Rows, joined

# Batches wait where they were computed until there are this many, or this many numbers in them.
# So a GPU is waited for only now and then.
_MOST_WAITING_BATCHES = 256
_MOST_WAITING_NUMBERS = 2**23
# Less work than this is not worth a thread, and a batch this large is not worth joining to others.
_MANY_NUMBERS = 2**18


class Overflow(NamedTuple):
    """Says what a statistic does with more rows than it may keep."""

    # How many it keeps as they are.
    limit: int
    # `condense(parts, share)` makes fewer rows of parts that hold this share of all rows so far.
    # Without it, there is no value past the limit.
    condense: Callable[[Sequence[Rows], float], Rows] | None = None


@functools.cache
def _worker_of(process: int) -> concurrent.futures.Executor:
    """Return one thread for all metrics, as each new one would keep a heap of freed memory.

    A forked process has lost its parent's threads, and so gets its own.
    """
    return concurrent.futures.ThreadPoolExecutor(1, "keras_metrics_ext")


def _numbers_in(rows: Rows) -> int:
    return sum(math.prod(block.shape) for block in rows.blocks)


def _on_the_host(rows: Rows, stamp: Tensor | None) -> list[tuple[Rows, np.ndarray | None]]:
    """Fetch a batch. An execution of several JAX steps sends theirs stacked along a first axis."""
    blocks = tuple(map(device.view_on_host, rows.blocks))
    live, stamp = (None if x is None else device.view_on_host(x) for x in (rows.live, stamp))
    if stamp is None or stamp.ndim == 1:
        return [(rows._replace(blocks=blocks, live=live).counted(), stamp)]
    return [
        pair
        for step, own in enumerate(stamp)
        for pair in _on_the_host(
            rows._replace(
                blocks=tuple(x[step] for x in blocks), live=None if live is None else live[step]
            ),
            own,
        )
    ]


class RowArchive:
    """Takes batches of rows, each with a stamp, which is the metric's counter after that batch.

    The counter is a variable, and the rows are not. So the stamps tell when someone has zeroed or
    restored the metric's variables. A counter has the number of batches for each replica, and last
    a mark that differs from one reset to the next.
    """

    def __init__(self, overflow: Overflow, counter: np.ndarray) -> None:
        self._overflow = overflow
        self._arrived: list[tuple[Rows, Tensor | None]] = []
        self._numbers_arrived = self._rows_arrived = 0
        self._job: concurrent.futures.Future[None] | None = None
        # TensorFlow's replicas call from threads of their own.
        self._lock = threading.Lock()
        self._start_over(counter)

    def _start_over(self, counter: np.ndarray) -> None:
        self.counter = np.array(counter, "int64")
        self.parts: list[Rows] = []
        self.count = self._uncondensed = 0
        self._has_gap = False

    @property
    def is_past_limit(self) -> bool:
        """Return whether the rows that have been counted so far are too many to have a value."""
        return self.count > self._overflow.limit and not self._overflow.condense

    def keep(self, rows: Rows, stamp: Tensor | None = None) -> None:
        """Take rows that nobody will write to. They may still be on their device."""
        with self._lock:
            self._arrived.append((rows, stamp))
            self._numbers_arrived += _numbers_in(rows)
            self._rows_arrived += math.prod(rows.blocks[0].shape[:-1])
            if (
                len(self._arrived) >= _MOST_WAITING_BATCHES
                or self._numbers_arrived >= _MOST_WAITING_NUMBERS
                or self._rows_arrived > self._overflow.limit
            ):
                self._store_arrived(in_a_thread=self._numbers_arrived >= _MANY_NUMBERS)

    def settle(self) -> None:
        """Wait until every batch so far is in `parts`."""
        device.wait_for_host_calls()
        with self._lock:
            self._store_arrived(in_a_thread=False)

    def _store_arrived(self, in_a_thread: bool) -> None:
        job, self._job = self._job, None
        if job:
            job.result()  # One job at a time bounds the memory.
        arrived, self._arrived = self._arrived, []
        self._numbers_arrived = self._rows_arrived = 0
        if not in_a_thread:
            return self._store(arrived)
        self._job = _worker_of(os.getpid()).submit(self._store, arrived)

    @on_host()
    def _store(self, arrived: list[tuple[Rows, Tensor | None]]) -> None:
        fresh: list[Rows] = []
        for rows, stamp in (pair for each in arrived for pair in _on_the_host(*each)):
            if stamp is not None and self._begins_anew(stamp):
                self._start_over(np.append(0 * stamp[:-1], stamp[-1]))
                fresh = []
            if stamp is not None:
                self._follow(stamp)
            fresh.append(rows)
        arrived.clear()
        are_small = fresh and all(_numbers_in(rows) < _MANY_NUMBERS for rows in fresh)
        are_alike = not any(rows.is_condensed for rows in fresh)
        for rows in [joined(fresh)] if are_small and are_alike else fresh:
            self._add(rows)

    def _begins_anew(self, stamp: np.ndarray) -> bool:
        """Return whether the variables were reset since the last batch, without `reset_state`."""
        replica = stamp[:-1].argmax()
        has_other_mark = replica == 0 and stamp[-1] != self.counter[-1]
        return bool(stamp[replica] == 1 and (self.counter[replica] or has_other_mark))

    def _follow(self, stamp: np.ndarray) -> None:
        replica = stamp[:-1].argmax()
        self.counter[replica] += 1
        self._has_gap |= stamp[replica] != self.counter[replica]

    def agrees_with(self, counter: np.ndarray) -> bool:
        """Return whether these are the rows of the state that has this counter. Settle first."""
        return not self._has_gap and np.array_equal(counter, self.counter)

    def _add(self, rows: Rows) -> None:
        limit, condense = self._overflow
        size = rows.needed or len(rows.blocks[0])
        self.count += size
        self._uncondensed += size
        if rows.needed or (self.parts and self.parts[0].needed) or self.is_past_limit:
            self.parts = [rows.none_of(self.count)]
            return
        if size:
            self.parts.append(rows)
        if condense and self._uncondensed > limit:
            self._condense(condense)

    def _condense(self, condense: Callable[[Sequence[Rows], float], Rows]) -> None:
        """Summarize the new rows alone. Merging summaries costs more, so it is done seldom."""
        summaries = [part for part in self.parts if part.is_condensed]
        if fresh := [part for part in self.parts if not part.is_condensed]:
            summaries.append(condense(fresh, self._uncondensed / self.count))
        is_due = sum(map(_numbers_in, summaries)) > 3 * _numbers_in(summaries[0])
        is_due &= sum(map(_numbers_in, summaries)) > _MOST_WAITING_NUMBERS
        self.parts, self._uncondensed = [condense(summaries, 1.0)] if is_due else summaries, 0

    def export(self, latest: Rows) -> Rows:
        """Return all rows, and after them the `latest`, which it does not keep. Settle first."""
        has_latest = latest.needed or len(latest.blocks[0])
        parts = [*self.parts, latest] if has_latest else self.parts
        total = self.count + (latest.needed or len(latest.blocks[0]))
        limit, condense = self._overflow
        if any(part.needed for part in parts) or (total > limit and not condense):
            return latest.none_of(total)
        if condense and (total > limit or any(part.is_condensed for part in parts)):
            if self._uncondensed and self.parts[0].is_condensed:
                self._condense(condense)
                parts = [*self.parts, latest] if has_latest else self.parts
            whole = parts[0] if len(parts) == 1 and parts[0].is_condensed else condense(parts, 1.0)
        else:
            whole = joined(parts or [latest])
        if not has_latest and parts:  # Each metric that shares the rows will ask for them.
            self.parts = [whole]
            self._uncondensed *= not whole.is_condensed
        return whole
