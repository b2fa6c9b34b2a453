"""The state behind one metric object: a slot for each distinct statistic."""

from collections.abc import Iterable, Mapping
from typing import Any

import keras
import numpy as np

from keras_metrics_ext.backend import backend, device, on_host, ops
from keras_metrics_ext.backend.types import Tensor
from keras_metrics_ext.core.readout import Source
from keras_metrics_ext.core.statistic import Allocate, Statistic
from keras_metrics_ext.inputs.batch import Batch, Call, Layout
from keras_metrics_ext.inputs.census import Census, take_census
from keras_metrics_ext.inputs.containers import belong_on_host
from keras_metrics_ext.inputs.faults import Fault, fault_vector
from keras_metrics_ext.inputs.signs import Sign, sign_vector


class Slot:
    """One statistic's variables."""

    def __init__(self, statistic: Statistic, source: Source, allocate: Allocate) -> None:
        self.statistic = statistic
        self.layout = source.layout
        self.store = statistic.store(source.summary, allocate)
        # By the field of `Source` that each adds up.
        self.counters = {"faults": allocate((len(Fault),), "float32")}
        if statistic.numbers_examples:
            self.counters["examples"] = allocate((1,), device.counter_dtype)
            self.counters["census"] = allocate((len(Census._fields),), "float32")
        if source.signs is not None:
            self.counters["signs"] = allocate((len(Sign),), "float32")

    @property
    def variables(self) -> list[keras.Variable]:
        return [*self.store.variables, *self.counters.values()]

    def examples(self) -> Tensor:
        return ops.cast(backend.read(self.counters["examples"]), "int32")[0]

    def _counts_in(self, source: Source) -> list[tuple[keras.Variable, Tensor]]:
        pairs = ((counter, getattr(source, name)) for name, counter in self.counters.items())
        return [(counter, added) for counter, added in pairs if added is not None]

    def add(self, source: Source) -> None:
        self.store.add(source.summary)
        for counter, added in self._counts_in(source):
            backend.assign(counter, backend.read(counter) + ops.cast(added, counter.dtype))

    def read(self, running: bool) -> Source:
        return Source(self.layout, self.store.read(running), backend.read(self.counters["faults"]))

    def export(self) -> Source:
        counts = {name: np.array(backend.read(x)) for name, x in self.counters.items()}
        source = Source(self.layout, self.store.export(), **counts)
        return source.with_faults_in_summary(self.statistic)

    def absorb(self, source: Source) -> None:
        before = int(self.examples()) if self.statistic.numbers_examples else 0
        summary = self.statistic.after(source.summary, before)
        self.store.replace(self.statistic.merge(self.store.export(), summary))
        for counter, added in self._counts_in(source):
            device.assign_total(counter, (backend.read(counter) + added).astype(counter.dtype))

    def reset(self) -> None:
        self.store.reset()
        for counter in self.counters.values():
            device.clear(counter)


class Ledger:
    """A slot with no variables, for a value that is wanted once."""

    variables = ()

    def __init__(self, statistic: Statistic, source: Source) -> None:
        self.statistic = statistic
        self.layout = source.layout
        self.source = Source(source.layout, None, None)

    def examples(self) -> Tensor:
        return self.source.examples

    def read(self, running: bool) -> Source:
        return self.source

    def add(self, source: Source) -> None:
        _, summary, *counts = self.source
        summary = source.summary if summary is None else self.statistic.merge(summary, source[1])
        pairs = zip(counts, source[2:], strict=True)
        counts = [b if a is None else a if b is None else a + b for a, b in pairs]
        self.source = Source(self.layout, summary, *counts)


class State:
    """Slots are created at the first batch. With no `allocate`, they are ledgers."""

    def __init__(self, name: str, allocate: Allocate | None = None) -> None:
        self.slots: dict[Statistic, Any] = {}
        # What the readers want the user to know, until it has been said.
        self.possible_faults: set[str] = set()
        self._name = name
        self._allocate = allocate
        self._is_in_graph = device.is_tracing()

    @property
    def variables(self) -> list[keras.Variable]:
        return [variable for slot in self.slots.values() for variable in slot.variables]

    def _a_value(self) -> Tensor:
        slot = next(iter(self.slots.values()), None)
        return slot.counters["faults"].value if isinstance(slot, Slot) else None

    def is_concrete(self) -> bool:
        return not device.is_tracing() and device.is_concrete(self._a_value())

    def suits_host(self) -> bool:
        return device.suits_host(self._a_value())

    def takes_on_host(self, call: Call) -> bool:
        is_at_hand = belong_on_host(call.y_true, call.y_pred, call.sample_weight, call.mask)
        return is_at_hand and self.is_concrete()

    def _slot(self, statistic: Statistic, source: Source) -> Any:
        if (slot := self.slots.get(statistic)) is None:
            try:
                slot = self._allocate and Slot(statistic, source, self._allocate)
            except ValueError as error:
                # A graph may create variables only once, so a metric that each trace makes anew
                # does without: it lives for one step.
                if not (device.is_tracing() and "singleton" in str(error) and self._is_in_graph):
                    raise
            slot = self.slots[statistic] = slot or Ledger(statistic, source)
        return slot

    def _check(self, slot: Any, layout: Layout) -> None:
        if slot and slot.layout != layout:
            raise ValueError(
                f"`{self._name}` holds state for {slot.layout}, and now got {layout}. Use a new "
                "metric for each output and each kind of data."
            )

    def _summarized(self, statistic: Statistic, batch: Batch, slot: Any, call: Call) -> Source:
        layout = statistic.layout(batch)
        self._check(slot, layout)
        if batch.possible_fault:
            self.possible_faults.add(batch.possible_fault)
        if statistic.stands_in and not self._allocate:
            return Source(layout, None, None)
        key = (statistic, layout.flat_rank, backend.is_host)
        examples = census = None
        if statistic.numbers_examples:
            before = slot.examples() if slot else 0
            batch = batch.changed(weighing=batch.weighing.changed(examples_before=before))
            examples = ops.sum(batch.weighing.live_examples())
            census = take_census(batch.weighing, call.training)
        elif key in call.done:
            return call.done[key]
        summary = statistic.summarize(batch)
        faults = fault_vector(statistic.faults(batch))
        call.done[key] = Source(layout, summary, faults, examples, census, sign_vector(batch.signs))
        return call.done[key]

    def update(self, statistics: Iterable[Statistic], call: Call) -> None:
        # Summarize first, so that a refusal leaves the state as it was.
        sources = []
        for statistic in dict.fromkeys(statistics):
            slot = self.slots.get(statistic)
            if batch := statistic.read(call, slot and slot.layout):
                sources.append((statistic, self._summarized(statistic, batch, slot, call)))
        for statistic, source in sources:
            self._slot(statistic, source).add(source)

    @on_host()
    def absorb(self, sources: Mapping[Statistic, Source]) -> None:
        for statistic, source in sources.items():
            self._check(self.slots.get(statistic), source.layout)
        for statistic, source in sources.items():
            self._slot(statistic, source).absorb(source)
