"""The state behind one metric object: a slot for each distinct statistic."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import keras
import numpy as np

from keras_metrics_ext.backend import backend, device, on_host, ops
from keras_metrics_ext.backend.types import Tensor
from keras_metrics_ext.inputs.batch import Batch, Call, Layout
from keras_metrics_ext.inputs.containers import belong_on_host
from keras_metrics_ext.inputs.faults import Fault, fault_vector
from keras_metrics_ext.inputs.pieces import is_uneven, pieces_of
from keras_metrics_ext.inputs.sample_info import take_census
from keras_metrics_ext.inputs.signs import Sign, sign_vector
from keras_metrics_ext.state.statistic import Allocate, Commons, SharingStore, Statistic
from keras_metrics_ext.state.step import current_step
from keras_metrics_ext.state.view import Source


class Slot:
    """One statistic's variables."""

    def __init__(self, statistic: Statistic, source: Source, allocate: Allocate) -> None:
        self.statistic = statistic
        self.layout = source.layout
        self.store = statistic.store(source.summary, allocate)
        # By the field of `Source` that each adds up.
        self.counters = {"faults": allocate((len(Fault),), "float32")}
        if source.census is not None:
            self.counters["examples"] = allocate((1,), device.counter_dtype)
            self.counters["census"] = allocate(tuple(source.census.shape), "float32")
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

    def add(self, source: Source, commons: Commons | None) -> None:
        if commons and isinstance(self.store, SharingStore):
            self.store.add_shared(source.summary, commons)
        else:
            self.store.add(source.summary)
        for counter, added in self._counts_in(source):
            backend.increase(counter, added)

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
        self._counts: list[Any] = [None] * len(source[2:])
        # Each with how many batches it stands for. Merging like with like copies a row seldom.
        self._summaries: list[tuple[int, Any]] = []

    @property
    def source(self) -> Source:
        while len(self._summaries) > 1:
            self._merge_last_two()
        return Source(self.layout, self._summaries[0][1], *self._counts)

    def _merge_last_two(self) -> None:
        (count, first), (more, second) = self._summaries[-2:]
        merged = second if first is None else self.statistic.merge(first, second)
        self._summaries[-2:] = [(count + more, merged)]

    def examples(self) -> Tensor:
        return Source(self.layout, None, *self._counts).examples

    def read(self, running: bool) -> Source:
        return self.source

    def add(self, source: Source, commons: Commons | None) -> None:
        pairs = zip(self._counts, source[2:], strict=True)
        self._counts = [b if a is None else a if b is None else a + b for a, b in pairs]
        self._summaries.append((1, source.summary))
        while len(self._summaries) > 1 and self._summaries[-2][0] == self._summaries[-1][0]:
            self._merge_last_two()


class State:
    """Slots are created at the first batch. With no `allocate`, they are ledgers."""

    def __init__(self, name: str, allocate: Allocate | None = None) -> None:
        self.slots: dict[Statistic, Any] = {}
        # For what other metrics of the same output keep too.
        self.commons: dict[Statistic, Commons] = {}
        # What the readers want the user to know, until it has been said.
        self.possible_faults: set[str] = set()
        # Why the state no longer describes the model, until it is reset.
        self.outdated: str | None = None
        self._name = name
        self._allocate = allocate
        self._is_in_graph = device.is_tracing()

    @property
    def variables(self) -> list[keras.Variable]:
        return [variable for slot in self.slots.values() for variable in slot.variables]

    def a_value(self) -> Tensor:
        """One of its tensors, to tell where and how they are all held."""
        slot = next(iter(self.slots.values()), None)
        return slot.counters["faults"].value if isinstance(slot, Slot) else None

    def is_concrete(self) -> bool:
        return not device.is_tracing() and device.is_concrete(self.a_value())

    def suits_host(self) -> bool:
        return device.suits_host(self.a_value())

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

    def _commons_for(self, statistic: Statistic, call: Call) -> Commons | None:
        commons = self.commons.get(statistic) if self.commons else None
        return commons if commons and commons.giver is call.giver else None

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
        sources = []
        for statistic in dict.fromkeys(statistics):
            slot = self.slots.get(statistic)
            if batch := statistic.read(call, slot and slot.layout):
                sources.append((statistic, self._summarized(statistic, batch, slot, call)))
        for statistic, source in sources:
            self._slot(statistic, source).add(source, self._commons_for(statistic, call))

    @on_host()
    def absorb(self, sources: Mapping[Statistic, Source]) -> None:
        for statistic, source in sources.items():
            self._check(self.slots.get(statistic), source.layout)
        for statistic, source in sources.items():
            self._slot(statistic, source).absorb(source)
