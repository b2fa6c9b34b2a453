"""The variable that tallies what was wrong with a statistic's batches."""

from typing import Any

import numpy as np

from keras_metrics_ext.backend import backend, device, ops
from keras_metrics_ext.backend.types import Tensor
from keras_metrics_ext.inputs.faults import Finding, Findings, InvalidInput
from keras_metrics_ext.state.statistic import Allocate

# Faults have the first places, so that a step can look at them alone.
_FAULT_PLACES = 16
_PLACES = 24
# Stands for all kinds in a step, which only needs to know that there was one.
_SOME_FAULT = InvalidInput("bad values", "The epoch's final value says which.")


class FindingsTally:
    """A kind gets its place when a batch is first checked for it."""

    def __init__(self, allocate: Allocate) -> None:
        self.variable = allocate((_PLACES,), "float32")
        self._places: dict[Finding, int] = {}

    def _vector(self, findings: Findings) -> Tensor:
        # NumPy fills an array much faster than it stacks one.
        is_host = backend.is_host
        entries: Any = (
            np.zeros(_PLACES) if is_host else [ops.zeros((), backend.float_dtype)] * _PLACES
        )
        for kind, count in findings.items():
            if kind not in self._places:
                first = 0 if isinstance(kind, InvalidInput) else _FAULT_PLACES
                self._places[kind] = first + sum(type(k) is type(kind) for k in self._places)
            entries[self._places[kind]] = count
        return entries if is_host else ops.stack(entries)

    def add(self, findings: Findings) -> None:
        if findings:
            backend.increase(self.variable, self._vector(findings))

    def replace(self, findings: Findings) -> None:
        device.assign_total(self.variable, self._vector(findings).astype("float32"))

    def read(self) -> Findings:
        return {_SOME_FAULT: backend.read(self.variable)[:_FAULT_PLACES]}

    def count_of(self, kind: Finding) -> Tensor:
        return backend.read(self.variable)[self._places[kind]] if kind in self._places else 0.0

    def export(self) -> Findings:
        totals = backend.read(self.variable).tolist()
        return {kind: totals[place] for kind, place in self._places.items() if totals[place]}
