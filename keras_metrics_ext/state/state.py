"""A plain state: one accumulator for each distinct statistic."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from keras_metrics_ext.backend import backend, device, on_host, ops
from keras_metrics_ext.backend.types import Tensor
from keras_metrics_ext.inputs.batch import ANY_WIDTH, NO_STATIC_WIDTH, Batch, Layout
from keras_metrics_ext.inputs.call import Call, Courier
from keras_metrics_ext.inputs.faults import InvalidInput, findings_of
from keras_metrics_ext.inputs.sample_info import describe_sample
from keras_metrics_ext.state.accumulators import Accumulator, InMemory, InVariables
from keras_metrics_ext.state.row_store import RowStore
from keras_metrics_ext.state.statistic import Allocate, Statistic
from keras_metrics_ext.state.view import Snapshot


class Summarized(NamedTuple):
    """One statistic of one batch, which has not been added to its state yet."""

    state: "State"
    statistic: Statistic
    snapshot: Snapshot
    batch: Batch


class State:
    """Accumulates statistics. Each accumulator is created at its first batch.

    Args:
        name: Names the state in error messages.
        allocate: Makes variables. Without it, the state is kept in NumPy arrays.
        lasts: Whether the state takes batch after batch, and so must keep within its limits.
    """

    def __init__(self, name: str, allocate: Allocate | None, lasts: bool) -> None:
        self.accumulators: dict[Statistic, Accumulator] = {}
        # What was wrong with the data before it reached the step. A reset clears it.
        self.outside_faults: dict[Statistic, InvalidInput] = {}
        # The snapshots of all processes' data together, until the next batch or reset.
        self.joined: Mapping[Statistic, Snapshot] | None = None
        self._name = name
        self._allocate = allocate
        self._lasts = lasts
        self._is_in_graph = device.is_tracing()

    def __contains__(self, statistic: Statistic) -> bool:
        return statistic in (self.accumulators if self.joined is None else self.joined)

    def read(self, statistic: Statistic, running: bool) -> Snapshot | None:
        """Return the statistic as tensors, or None before its first batch."""
        accumulator = self.accumulators.get(statistic)
        return accumulator.read(running) if accumulator else None

    def export(self, statistic: Statistic) -> Snapshot | None:
        """Return the statistic on the host and in full precision, or None before any batch."""
        if self.joined is not None:
            return self.joined.get(statistic)
        if (accumulator := self.accumulators.get(statistic)) is None:
            return None
        snapshot = accumulator.export()
        if statistic.stands_in and self._has_outgrown_a_loop(statistic):
            snapshot = snapshot._replace(summary=accumulator.store.export())
        fault = self.outside_faults.get(statistic)
        return snapshot._replace(findings={**snapshot.findings, fault: 1}) if fault else snapshot

    def _has_outgrown_a_loop(self, stand_in: Statistic) -> bool:
        """Return whether a curve's bins are all that is left of some of its scores."""
        stores = [
            each.store
            for statistic, each in self.accumulators.items()
            if isinstance(each.store, RowStore) and statistic.reader == stand_in.reader
        ]
        return any(store.has_outgrown_a_loop for store in stores)

    def count_of(self, statistic: Statistic, fault: InvalidInput) -> Tensor:
        """Count the bad values of one kind that the statistic has seen."""
        if self.joined is not None and backend.is_host:
            return self.joined[statistic].findings.get(fault, 0.0)
        return self.accumulators[statistic].count_of(fault)

    def summarize(self, statistic: Statistic, call: Call) -> Summarized | None:
        """Summarize a batch without changing the state. Return None if it is left out."""
        accumulator = self.accumulators.get(statistic)
        batch = statistic.read(call, accumulator.layout if accumulator else None)
        if batch is None:
            return None
        return Summarized(
            self, statistic, self._snapshot(statistic, batch, accumulator, call), batch
        )

    def add(self, statistic: Statistic, snapshot: Snapshot, courier: Courier | None) -> None:
        self.joined = None
        self._accumulator(statistic, snapshot).add(snapshot, courier)

    @on_host()
    def absorb(self, snapshots: Mapping[Statistic, Snapshot]) -> None:
        """Merge in snapshots that were exported from another state."""
        self.joined = None
        snapshots = {s: each for s, each in snapshots.items() if each.summary is not None}
        snapshots = {s: each for s, each in snapshots.items() if not s.stands_in}
        for statistic, snapshot in snapshots.items():
            self._check(self.accumulators.get(statistic), snapshot.layout)
        for statistic, snapshot in snapshots.items():
            self._accumulator(statistic, snapshot).absorb(snapshot)

    def reset(self, statistics: Iterable[Statistic]) -> None:
        self.joined = None
        for statistic in dict.fromkeys(statistics):
            self.outside_faults.pop(statistic, None)
            if accumulator := self.accumulators.get(statistic):
                accumulator.reset()

    def _snapshot(
        self, statistic: Statistic, batch: Batch, accumulator: Accumulator | None, call: Call
    ) -> Snapshot:
        layout = statistic.layout(batch)
        self._check(accumulator, layout)
        if statistic.stands_in and not self._allocate:
            return Snapshot(layout, None)
        key = (statistic, layout, layout.flat_rank, backend.is_host)
        examples = sample_info = None
        if statistic.numbers_examples:
            before = accumulator.examples() if accumulator else 0
            batch = batch.changed(reducer=batch.reducer.changed(examples_before=before))
            examples = ops.sum(batch.reducer.live_examples())
            sample_info = describe_sample(batch.reducer, call.training)
        elif key in call.done:
            return call.done[key]
        summary = statistic.summarize(batch)
        findings = {} if statistic.stands_in else findings_of(statistic.faults(batch), batch.hints)
        call.done[key] = Snapshot(layout, summary, findings, examples, sample_info)
        return call.done[key]

    def _check(self, accumulator: Accumulator | None, layout: Layout) -> None:
        if layout.width == ANY_WIDTH:
            raise ValueError(NO_STATIC_WIDTH)
        if accumulator and accumulator.layout != layout:
            raise ValueError(
                f"`{self._name}` holds state for {accumulator.layout}, and now got {layout}. "
                "Use a new metric for each output and each kind of data."
            )

    def _accumulator(self, statistic: Statistic, snapshot: Snapshot) -> Accumulator:
        if found := self.accumulators.get(statistic):
            return found
        try:
            found = InVariables(statistic, snapshot, self._allocate) if self._allocate else None
        except ValueError as error:
            # A graph may create variables only once, so a metric that each trace makes again has
            # none. It lives for one step.
            if not (device.is_tracing() and "singleton" in str(error) and self._is_in_graph):
                raise
        found = found or InMemory(statistic, snapshot, self._lasts and not self._allocate)
        self.accumulators[statistic] = found
        return found
