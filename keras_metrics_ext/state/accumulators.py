"""The state behind one metric object: an accumulator for each distinct statistic."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import keras
import numpy as np

from keras_metrics_ext.backend import backend, device, on_host, ops
from keras_metrics_ext.backend.types import Tensor
from keras_metrics_ext.inputs.batch import Batch, Call, Layout
from keras_metrics_ext.inputs.containers import belong_on_host
from keras_metrics_ext.inputs.faults import Findings, add_findings, findings_of
from keras_metrics_ext.inputs.pieces import is_uneven, pieces_of
from keras_metrics_ext.inputs.sample_info import describe_sample
from keras_metrics_ext.state.findings import FindingsTally
from keras_metrics_ext.state.statistic import Allocate, SharedBuffer, SharingStore, Statistic
from keras_metrics_ext.state.step import current_step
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


class State:
    """Accumulators are created at the first batch. With no `allocate`, they have no variables."""

    def __init__(self, name: str, allocate: Allocate | None = None) -> None:
        self.accumulators: dict[Statistic, Any] = {}
        # For what other metrics of the same output keep too.
        self.shared: dict[Statistic, SharedBuffer] = {}
        # What the readers want the user to know, until it has been said.
        self.ambiguities: set[str] = set()
        # Why the state no longer describes the model, until it is reset.
        self.outdated: str | None = None
        self._name = name
        self._allocate = allocate
        self._is_in_graph = device.is_tracing()

    @property
    def variables(self) -> list[keras.Variable]:
        return [
            variable
            for accumulator in self.accumulators.values()
            for variable in accumulator.variables
        ]

    def a_value(self) -> Tensor:
        """One of its tensors, to tell where and how they are all held."""
        accumulator = next(iter(self.accumulators.values()), None)
        return accumulator.findings.variable.value if isinstance(accumulator, Accumulator) else None

    def is_concrete(self) -> bool:
        return not device.is_tracing() and device.is_concrete(self.a_value())

    def suits_host(self) -> bool:
        return device.suits_host(self.a_value())

    def takes_on_host(self, call: Call) -> bool:
        is_at_hand = belong_on_host(call.y_true, call.y_pred, call.sample_weight, call.mask)
        return is_at_hand and self.is_concrete()

    def _accumulator(self, statistic: Statistic, snapshot: Snapshot) -> Any:
        if (accumulator := self.accumulators.get(statistic)) is None:
            try:
                accumulator = self._allocate and Accumulator(statistic, snapshot, self._allocate)
            except ValueError as error:
                # A graph may create variables only once, so a metric that each trace makes anew
                # does without: it lives for one step.
                if not (device.is_tracing() and "singleton" in str(error) and self._is_in_graph):
                    raise
            accumulator = self.accumulators[statistic] = accumulator or OneShotAccumulator(
                statistic, snapshot
            )
        return accumulator

    def _shared_buffer_for(self, statistic: Statistic, call: Call) -> SharedBuffer | None:
        shared = self.shared.get(statistic) if self.shared else None
        return shared if shared and shared.owner is call.owner else None

    def _check(self, accumulator: Any, layout: Layout) -> None:
        if accumulator and accumulator.layout != layout:
            raise ValueError(
                f"`{self._name}` holds state for {accumulator.layout}, and now got {layout}. Use a new "
                "metric for each output and each kind of data."
            )

    def _summarized(
        self, statistic: Statistic, batch: Batch, accumulator: Any, call: Call
    ) -> Snapshot:
        layout = statistic.layout(batch)
        self._check(accumulator, layout)
        if batch.ambiguity:
            self.ambiguities.add(batch.ambiguity)
        if statistic.stands_in and not self._allocate:
            return Snapshot(layout, None)
        key = (statistic, layout.flat_rank, backend.is_host)
        examples = sample_info = None
        if statistic.numbers_examples:
            before = accumulator.examples() if accumulator else 0
            batch = batch.changed(reducer=batch.reducer.changed(examples_before=before))
            examples = ops.sum(batch.reducer.live_examples())
            sample_info = describe_sample(batch.reducer, call.training)
        elif key in call.done:
            return call.done[key]
        summary = statistic.summarize(batch)
        findings = findings_of(statistic.faults(batch), batch.hints)
        call.done[key] = Snapshot(layout, summary, findings, examples, sample_info)
        return call.done[key]

    def update(self, statistics: Sequence[Statistic], call: Call) -> None:
        if not backend.is_host or current_step():
            return self._add(statistics, call)
        first, *others = pieces_of(call)
        try:
            self._add(statistics, first)
        except ValueError:
            if not others or is_uneven(call):
                raise
            others = [call]  # So that the refusal shows the user's own shapes.
        while others:
            self._add(statistics, others.pop(0))

    def _add(self, statistics: Iterable[Statistic], call: Call) -> None:
        # Summarize first, so that a refusal leaves the state as it was.
        snapshots = []
        for statistic in dict.fromkeys(statistics):
            accumulator = self.accumulators.get(statistic)
            if batch := statistic.read(call, accumulator and accumulator.layout):
                snapshots.append((statistic, self._summarized(statistic, batch, accumulator, call)))
        for statistic, snapshot in snapshots:
            self._accumulator(statistic, snapshot).add(
                snapshot, self._shared_buffer_for(statistic, call)
            )

    @on_host()
    def absorb(self, snapshots: Mapping[Statistic, Snapshot]) -> None:
        for statistic, snapshot in snapshots.items():
            self._check(self.accumulators.get(statistic), snapshot.layout)
        for statistic, snapshot in snapshots.items():
            self._accumulator(statistic, snapshot).absorb(snapshot)
