"""The state behind one metric object, part of which may be shared by a compiled list."""

import functools
import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import keras
import numpy as np

from keras_metrics_ext.backend import device, on_host
from keras_metrics_ext.backend.portable import in_stateless_scope
from keras_metrics_ext.backend.types import Tensor
from keras_metrics_ext.inputs.call import Call
from keras_metrics_ext.inputs.containers import belong_on_host
from keras_metrics_ext.state.accumulators import Accumulator, InVariables, merged
from keras_metrics_ext.state.readings import Readings
from keras_metrics_ext.state.statistic import Statistic
from keras_metrics_ext.state.variables import VariableMaker
from keras_metrics_ext.state.view import Snapshot


class SharedReadings(Readings):
    """The state of a compiled list of metrics, in which each distinct statistic is kept once."""

    def __init__(self, name: str) -> None:
        super().__init__(name, VariableMaker(name))
        self.members: weakref.WeakSet[MetricState] = weakref.WeakSet()


class MetricState:
    """Holds the batches that a metric was given directly, and those that its list was given.

    The metric's value is that of both parts together. Usually one of them is empty.
    """

    def __init__(self, name: str, has_variables: bool = True) -> None:
        self.own = Readings(name, VariableMaker(name) if has_variables else None, lasts=True)
        self.shared: SharedReadings | None = None
        self._shared_statistics: Sequence[Statistic] = ()
        # Says why the state no longer describes the model, if it does not. A reset clears it.
        self.staleness: Callable[[], str | None] | None = None
        # How the label encoder has read numbers so far, which all batches must agree on.
        self.labels_are_names: tuple[bool, ...] | None = None
        # Whether the last thing done to it was a reset.
        self.was_just_reset = False
        # Goes before each key of a dict result, to name the model's output.
        self.key_prefix = ""
        # The keys of the last result, in order.
        self.logged_keys: Sequence[str] = ()

    def share(self, shared: SharedReadings, statistics: Sequence[Statistic]) -> None:
        self.shared, self._shared_statistics = shared, statistics
        shared.members.add(self)

    @property
    def parts(self) -> list[Readings]:
        """List the parts that may hold data, the shared one first."""
        if self.shared is None:
            return [self.own]
        is_used = self.own.usual.accumulators or self.own.fallback.accumulators
        return [self.shared, self.own] if is_used else [self.shared]

    @property
    def accumulators(self) -> list[Accumulator]:
        shared = self.shared.accumulators(self._shared_statistics) if self.shared else []
        return [*shared, *self.own.accumulators()]

    @property
    def variables(self) -> list[keras.Variable]:
        return [variable for accumulator in self.accumulators for variable in accumulator.variables]

    def _in_variables(self) -> Iterable[InVariables]:
        held = (each for part in self.parts for each in part.accumulators())
        return (each for each in held if isinstance(each, InVariables))

    def a_value(self) -> Tensor:
        """Return one of its tensors, which tells where and how all of them are held."""
        return next((x.findings.variable.value for x in self._in_variables() if x.findings), None)

    def is_concrete(self) -> bool:
        first = next(iter(self._in_variables()), None)
        values = (variable.value for variable in (first.witnesses if first else ()))
        return not device.is_tracing() and all(map(device.is_concrete, values))

    def takes_on_host(self, call: Call) -> bool:
        """Return whether NumPy should summarize this batch."""
        given = call.y_true, call.y_pred, call.sample_weight, call.mask, call.loss_weights
        return not self.own.has_variables or (belong_on_host(*given) and self.is_concrete())

    def falls_back(self, statistics: Sequence[Statistic]) -> Any:
        """Return `Readings.falls_back` of the batches that came through the model, if any did."""
        return self.parts[0].falls_back(statistics)

    def read(self, statistic: Statistic, falls_back: bool, running: bool) -> Snapshot | None:
        """Return tensors, which cannot be merged here: a step reads the part that it feeds."""
        for part in self.parts if running else reversed(self.parts):
            if found := part.state_for(statistic, falls_back).read(statistic, running):
                return found
        return None

    def export(self, statistic: Statistic, falls_back: bool) -> Snapshot | None:
        exported = (part.state_for(statistic, falls_back).export(statistic) for part in self.parts)
        found = list(filter(None, exported))
        if len(found) > 1:  # An empty part may be laid out for another kind of data.
            found = [each for each in found if _holds_data(statistic, each)] or found[-1:]
        return functools.reduce(functools.partial(merged, statistic), found) if found else None

    def reset(self, statistics: Sequence[Statistic]) -> None:
        """Forget all batches. The list's other metrics keep theirs."""
        self.staleness = self.labels_are_names = None
        self.was_just_reset = True
        self.own.reset(statistics)
        if self.shared is None:
            return
        if not (device.is_tracing() or in_stateless_scope()):
            for other in list(self.shared.members):
                if other is not self:
                    other._take_from_shared(statistics)
        self.shared.reset(statistics)

    @on_host()
    def _take_from_shared(self, statistics: Sequence[Statistic]) -> None:
        shared = self.parts[0]
        for source, own in zip(shared.states, self.own.states, strict=True):
            found = {s: source.export(s) for s in statistics if s in self._shared_statistics}
            own.absorb({s: each for s, each in found.items() if each and _holds_data(s, each)})
        self.own.left_open |= shared.left_open & self.own.fallback.accumulators.keys()


def _holds_data(statistic: Statistic, snapshot: Snapshot) -> bool:
    if snapshot.summary is None:
        return False
    return bool(snapshot.findings) or bool(np.any(statistic.has_data(snapshot.summary, 0)))
