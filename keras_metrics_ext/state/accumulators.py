"""What adds up one statistic's batches, in variables or just in memory."""

from typing import Any

import keras
import numpy as np

from keras_metrics_ext.backend import backend, device, ops
from keras_metrics_ext.backend.types import Tensor
from keras_metrics_ext.inputs.faults import Findings, add_findings
from keras_metrics_ext.state.findings import FindingsTally
from keras_metrics_ext.state.statistic import Allocate, SharedBuffer, SharingStore, Statistic
from keras_metrics_ext.state.view import Snapshot


class Accumulator:
    """One statistic's variables."""

    def __init__(self, statistic: Statistic, snapshot: Snapshot, allocate: Allocate) -> None:
        self.statistic = statistic
        self.layout = snapshot.layout
        self.store = statistic.store(snapshot.summary, allocate)
        self.findings = FindingsTally(allocate)
        # By the field of `Snapshot` that each adds up.
        self.counters: dict[str, keras.Variable] = {}
        if snapshot.sample_info is not None:
            self.counters["examples"] = allocate((1,), device.counter_dtype)
            self.counters["sample_info"] = allocate(tuple(snapshot.sample_info.shape), "float32")

    @property
    def variables(self) -> list[keras.Variable]:
        return [*self.store.variables, self.findings.variable, *self.counters.values()]

    def examples(self) -> Tensor:
        return ops.cast(backend.read(self.counters["examples"]), "int32")[0]

    def _counts_in(self, snapshot: Snapshot) -> list[tuple[keras.Variable, Tensor]]:
        pairs = ((counter, getattr(snapshot, name)) for name, counter in self.counters.items())
        return [(counter, added) for counter, added in pairs if added is not None]

    def add(self, snapshot: Snapshot, shared: SharedBuffer | None) -> None:
        if shared and isinstance(self.store, SharingStore):
            self.store.add_shared(snapshot.summary, shared)
        else:
            self.store.add(snapshot.summary)
        self.findings.add(snapshot.findings)
        for counter, added in self._counts_in(snapshot):
            backend.increase(counter, added)

    def read(self, running: bool) -> Snapshot:
        return Snapshot(self.layout, self.store.read(running), self.findings.read())

    def export(self) -> Snapshot:
        counts = {name: np.array(backend.read(x)) for name, x in self.counters.items()}
        snapshot = Snapshot(self.layout, self.store.export(), self.findings.export(), **counts)
        return snapshot.with_faults_in_summary(self.statistic)

    def absorb(self, snapshot: Snapshot) -> None:
        before = int(self.examples()) if self.statistic.numbers_examples else 0
        summary = self.statistic.after(snapshot.summary, before)
        self.store.replace(self.statistic.merge(self.store.export(), summary))
        self.findings.absorb(snapshot.findings)
        for counter, added in self._counts_in(snapshot):
            device.assign_total(counter, (backend.read(counter) + added).astype(counter.dtype))

    def reset(self) -> None:
        self.store.reset()
        for counter in (self.findings.variable, *self.counters.values()):
            device.clear(counter)


class OneShotAccumulator:
    """An accumulator with no variables, for a value that is wanted once."""

    variables = ()

    def __init__(self, statistic: Statistic, snapshot: Snapshot) -> None:
        self.statistic = statistic
        self.layout = snapshot.layout
        self._findings: Findings = {}
        self._counts: list[Any] = [None, None]
        # Each with how many batches it stands for. Merging like with like copies a row seldom.
        self._summaries: list[tuple[int, Any]] = []

    @property
    def snapshot(self) -> Snapshot:
        while len(self._summaries) > 1:
            self._merge_last_two()
        return Snapshot(self.layout, self._summaries[0][1], self._findings, *self._counts)

    def _merge_last_two(self) -> None:
        (count, first), (more, second) = self._summaries[-2:]
        merged = second if first is None else self.statistic.merge(first, second)
        self._summaries[-2:] = [(count + more, merged)]

    def examples(self) -> Tensor:
        return self._counts[0]

    def read(self, running: bool) -> Snapshot:
        return self.snapshot

    def add(self, snapshot: Snapshot, shared: SharedBuffer | None) -> None:
        self._findings = add_findings(self._findings, snapshot.findings)
        pairs = zip(self._counts, (snapshot.examples, snapshot.sample_info), strict=True)
        self._counts = [b if a is None else a if b is None else a + b for a, b in pairs]
        self._summaries.append((1, snapshot.summary))
        while len(self._summaries) > 1 and self._summaries[-2][0] == self._summaries[-1][0]:
            self._merge_last_two()
