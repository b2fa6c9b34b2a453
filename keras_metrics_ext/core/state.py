"""The state behind one metric object, and the reading of it."""

import functools
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Protocol

import numpy as np

from keras_metrics_ext.core import steps
from keras_metrics_ext.core.backend import backend, ops
from keras_metrics_ext.core.faults import Fault, Faults
from keras_metrics_ext.core.inputs import Inputs
from keras_metrics_ext.core.statistic import Batch, Layout, Reader, Statistic
from keras_metrics_ext.core.stores import Allocate
from keras_metrics_ext.core.types import NAN, Tensor
from keras_metrics_ext.core.weighing import as_float


def batches(statistics: Iterable[Statistic], inputs: Inputs) -> Iterator[tuple[Statistic, Batch]]:
    read: dict[Reader, Batch] = {}
    for statistic in statistics:
        if statistic.reader not in read:
            read[statistic.reader] = statistic.reader.read(inputs)
        yield statistic, read[statistic.reader]


def _fault_vector(faults: Faults) -> Tensor | None:
    found = {fault: as_float(count) for fault, count in faults.items() if count is not None}
    if not found:
        return None
    zero = ops.zeros((), "float32")
    return ops.stack([found.get(fault, zero) for fault in Fault])


class Source(Protocol):
    layout: Layout

    def summary(self) -> Any: ...

    def fault_counts(self) -> Tensor: ...


class Single:
    """One batch's summary, with no variables: what a plain function reads."""

    def __init__(self, statistic: Statistic, batch: Batch) -> None:
        self.layout = batch.layout
        self._summary = statistic.summarize(batch)
        self._faults = _fault_vector(statistic.faults(batch))

    def summary(self) -> Any:
        return self._summary

    def fault_counts(self) -> Tensor:
        return ops.zeros(len(Fault), "float32") if self._faults is None else self._faults


class Slot:
    """One statistic's variables."""

    def __init__(
        self, statistic: Statistic, layout: Layout, shape: tuple[int, ...], allocate: Allocate
    ) -> None:
        self.layout = layout
        self.store = statistic.store(statistic, shape, allocate)
        self.faults = allocate((len(Fault),), "float32")

    def summary(self) -> Any:
        return self.store.read()

    def fault_counts(self) -> Tensor:
        return backend.read(self.faults)


class State:
    """A slot for each distinct statistic, created at the first batch."""

    def __init__(self, statistics: Iterable[Statistic], allocate: Allocate, name: str) -> None:
        self.statistics = tuple(dict.fromkeys(statistics))
        self.slots: dict[Statistic, Slot] = {}
        self._allocate = allocate
        self._name = name

    def _check_layout(self, statistic: Statistic, layout: Layout) -> None:
        if statistic in self.slots and self.slots[statistic].layout != layout:
            raise ValueError(
                f"`{self._name}` holds state for {self.slots[statistic].layout}, and now got "
                f"{layout}. Use a new metric for each output and each kind of data."
            )

    def _slot(self, statistic: Statistic, layout: Layout, shape: tuple[int, ...]) -> Slot:
        self._check_layout(statistic, layout)
        if statistic not in self.slots:
            self.slots[statistic] = Slot(statistic, layout, shape, self._allocate)
        return self.slots[statistic]

    def update(self, inputs: Inputs) -> None:
        # Summarize first, so that a refusal leaves the state as it was.
        summaries = [
            (statistic, batch, statistic.summarize_into(self, batch))
            for statistic, batch in batches(self.statistics, inputs)
        ]
        for statistic, batch, summary in summaries:
            slot = self._slot(statistic, batch.layout, statistic.shape_of(summary))
            slot.store.add(summary)
            faults = _fault_vector(statistic.faults(batch))
            if faults is not None:
                backend.assign(slot.faults, slot.fault_counts() + faults)

    def reset(self) -> None:
        for slot in self.slots.values():
            slot.store.reset()
            slot.faults.assign(ops.zeros(len(Fault), "float32"))

    def export(self) -> list[tuple[Layout, tuple[int, ...], Any, np.ndarray]]:
        """Plain data, in the order of `statistics`; empty before the first batch."""
        return [
            (
                slot.layout,
                slot.store.shape,
                slot.store.export(),
                backend.to_numpy(slot.fault_counts()),
            )
            for slot in self.slots.values()
        ]

    def absorb(self, exported: list[tuple[Layout, tuple[int, ...], Any, np.ndarray]]) -> None:
        for statistic, (layout, shape, contents, faults) in zip(
            self.statistics, exported, strict=False
        ):
            slot = self._slot(statistic, layout, shape)
            slot.store.absorb(statistic.for_merging(contents, slot.store.export()))
            backend.assign_total(slot.faults, backend.to_numpy(slot.fault_counts()) + faults)


class Readout:
    """One look at some statistics, in which each view is built once however many formulas ask."""

    def __init__(self, sources: Mapping[Statistic, Source]) -> None:
        self.sources = sources
        self._views: dict[Statistic, Any] = {}
        self._spoilers: dict[Statistic, Tensor] = {}

    def view(self, statistic: Statistic) -> Any:
        if statistic not in self._views:
            source = self.sources[statistic]
            self._views[statistic] = statistic.view(source.layout, source.summary())
        return self._views[statistic]

    def spoiler(self, statistic: Statistic) -> Tensor:
        """NaN if the statistic has seen a bad value, else 0: to be added to results."""
        if statistic not in self._spoilers:
            faulty = ops.sum(self.sources[statistic].fault_counts()) > 0
            self._spoilers[statistic] = ops.where(faulty, NAN, 0.0)
        return self._spoilers[statistic]

    @functools.cached_property
    def is_final(self) -> bool:
        """Whether this is a read for the user, not one of those that each step makes."""
        return not steps.in_step() and all(
            backend.is_concrete(self.spoiler(statistic)) for statistic in self.sources
        )

    def problems(self, statistic: Statistic) -> dict[Fault, float]:
        counts = backend.to_numpy(self.sources[statistic].fault_counts())
        return {fault: float(count) for fault, count in zip(Fault, counts, strict=True) if count}
