"""What adds up one statistic's batches: in variables, or just in memory."""

import abc
from collections.abc import Callable
from typing import Any

import keras
import numpy as np

from keras_metrics_ext.backend import backend, device, on_host, ops
from keras_metrics_ext.backend.types import Tensor
from keras_metrics_ext.inputs.batch import Layout
from keras_metrics_ext.inputs.call import Courier
from keras_metrics_ext.inputs.faults import Finding, add_findings
from keras_metrics_ext.state.findings import FindingsTally
from keras_metrics_ext.state.row_store import RowStore
from keras_metrics_ext.state.statistic import Allocate, MemoryStore, Statistic, Store
from keras_metrics_ext.state.view import Snapshot


@on_host()
def merged(
    statistic: Statistic, first: Snapshot, second: Snapshot, is_interleaved: bool = False
) -> Snapshot:
    """Merge the snapshots of two workers' data."""
    if first.layout != second.layout or first.layout.link != second.layout.link:
        raise ValueError(
            "Only state of one kind of data can be merged, and not logits with probabilities. "
            f"Received: {first.layout} and {second.layout}"
        )
    summary = first.summary if second.summary is None else second.summary
    if first.summary is not None and second.summary is not None:
        before = 0 if first.examples is None else int(np.sum(first.examples))
        summary = statistic.merge(first.summary, statistic.after(summary, before, is_interleaved))
    elif statistic.stands_in:
        summary = None  # The bins of one state would not cover the rows of both.
    counts = (
        a if b is None else b if a is None else a + b
        for a, b in zip(first[3:], second[3:], strict=True)
    )
    layout = first.layout.changed(is_folded=first.layout.is_folded or second.layout.is_folded)
    return Snapshot(layout, summary, add_findings(first.findings, second.findings), *counts)


class Accumulator(abc.ABC):
    def __init__(self, statistic: Statistic, layout: Layout, store: Store) -> None:
        self.statistic = statistic
        self.store = store
        self.layout = layout

    @property
    def layout(self) -> Layout:
        return self._layout

    @layout.setter
    def layout(self, layout: Layout) -> None:
        self._layout = layout
        if isinstance(self.store, RowStore):
            self.store.layout = layout

    @property
    def variables(self) -> list[keras.Variable]:
        return self.store.variables

    def prepare_for_compiled_loop(self) -> None:
        if isinstance(self.store, RowStore) and self.store.variables:
            self.store.make_buffers()

    def add(self, snapshot: Snapshot, courier: Courier | None = None) -> None:
        layout = snapshot.layout
        own = self.layout
        if (layout.link, layout.shapes) != (own.link, own.shapes) or layout.is_folded:
            is_folded = layout.is_folded or own.is_folded
            self.layout = own.changed(link=layout.link, shapes=layout.shapes, is_folded=is_folded)
        if isinstance(self.store, RowStore):
            self.store.add(snapshot.summary, courier)
        else:
            self.store.add(snapshot.summary)
        self._count(snapshot)

    def absorb(self, snapshot: Snapshot) -> None:
        total = merged(self.statistic, self.export(), snapshot)
        self.store.replace(total.summary)
        self._set_counts(total)

    @abc.abstractmethod
    def _count(self, snapshot: Snapshot) -> None: ...

    @abc.abstractmethod
    def _set_counts(self, total: Snapshot) -> None: ...

    @abc.abstractmethod
    def examples(self) -> Tensor:
        """Return how many live examples have come, if the statistic numbers them."""

    @abc.abstractmethod
    def count_of(self, kind: Finding) -> Tensor:
        """Return the total of one kind of finding, without reading the summary."""

    @abc.abstractmethod
    def read(self, running: bool) -> Snapshot:
        """Return the snapshot as tensors."""

    @abc.abstractmethod
    def export(self) -> Snapshot:
        """Export the snapshot to the host, in full precision."""

    @abc.abstractmethod
    def reset(self) -> None: ...


class InVariables(Accumulator):
    def __init__(self, statistic: Statistic, snapshot: Snapshot, allocate: Allocate) -> None:
        super().__init__(statistic, snapshot.layout, statistic.store(snapshot.summary, allocate))
        # The statistic that a stand-in is for has them.
        self.findings = None if statistic.stands_in else FindingsTally(allocate)
        # The counters, by the field of `Snapshot` that each one sums.
        self._counters: dict[str, keras.Variable] = {}
        if snapshot.sample_info is not None:
            self._counters["examples"] = allocate((1,), device.counter_dtype)
            self._counters["sample_info"] = allocate(tuple(snapshot.sample_info.shape), "float32")

    @property
    def _tallies(self) -> list[keras.Variable]:
        return [*([self.findings.variable] if self.findings else ()), *self._counters.values()]

    @property
    def variables(self) -> list[keras.Variable]:
        return [*self.store.variables, *self._tallies]

    @property
    def witnesses(self) -> list[keras.Variable]:
        """Return enough of the variables to show whether a trace has changed any."""
        return self._tallies[:1] + self.store.variables[-2:]

    def _count(self, snapshot: Snapshot) -> None:
        if self.findings:
            self.findings.add(snapshot.findings)
        for name, counter in self._counters.items():
            backend.increase(counter, getattr(snapshot, name))

    def _set_counts(self, total: Snapshot) -> None:
        if self.findings:
            self.findings.replace(total.findings)
        for name, counter in self._counters.items():
            device.assign_total(
                counter, np.reshape(getattr(total, name), counter.shape).astype(counter.dtype)
            )

    def examples(self) -> Tensor:
        return ops.cast(backend.read(self._counters["examples"]), "int32")[0]

    def count_of(self, kind: Finding) -> Tensor:
        return self.findings.count_of(kind) if self.findings else 0.0

    def read(self, running: bool) -> Snapshot:
        return Snapshot(
            self.layout, self.store.read(running), self.findings.read() if self.findings else {}
        )

    def export(self) -> Snapshot:
        counts: Any = {name: np.array(backend.read(x)) for name, x in self._counters.items()}
        if self.findings is None:
            return Snapshot(self.layout, None, **counts)
        snapshot = Snapshot(self.layout, self.store.export(), self.findings.export(), **counts)
        return snapshot.with_faults_in_summary(self.statistic)

    def reset(self) -> None:
        self.store.reset()
        for variable in self._tallies:
            device.clear(variable)

    @on_host()
    def set_aside(self) -> Callable[[], None]:
        """Note the state as it is, and give a function that brings it back."""
        put_back = self.store.set_aside() if isinstance(self.store, RowStore) else None
        variables = self._tallies if put_back else self.variables
        restore = device.remember(variables)

        def bring_back() -> None:
            restore()
            if put_back:
                put_back()

        return bring_back


class InMemory(Accumulator):
    """An accumulator without variables, for a one-off value or a state outside any framework."""

    def __init__(self, statistic: Statistic, snapshot: Snapshot, lasts: bool) -> None:
        is_kept = lasts and snapshot.summary is not None
        store = (
            statistic.store_on_host(snapshot.summary) if is_kept else MemoryStore(statistic.merge)
        )
        super().__init__(statistic, snapshot.layout, store)
        self._counts = Snapshot(snapshot.layout, None)

    def _count(self, snapshot: Snapshot) -> None:
        pairs = zip(self._counts[3:], snapshot[3:], strict=True)
        findings = add_findings(self._counts.findings, snapshot.findings)
        sums = (added if held is None else held + added for held, added in pairs)
        self._counts = Snapshot(self.layout, None, findings, *sums)

    def _set_counts(self, total: Snapshot) -> None:
        self._counts = total._replace(summary=None)

    def examples(self) -> Tensor:
        return 0 if self._counts.examples is None else self._counts.examples

    def count_of(self, kind: Finding) -> Tensor:
        return self._counts.findings.get(kind, 0.0)

    def read(self, running: bool) -> Snapshot:
        return self.export()

    def export(self) -> Snapshot:
        return self._counts._replace(layout=self.layout, summary=self.store.export())

    def reset(self) -> None:
        self.store.reset()
        self._counts = Snapshot(
            self.layout, None, {}, *(x if x is None else 0 * x for x in self._counts[3:])
        )
