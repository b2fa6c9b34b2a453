"""The state behind one metric object: an accumulator for each distinct statistic."""

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import keras

from keras_metrics_ext.backend import backend, device, on_host, ops
from keras_metrics_ext.backend.types import Tensor
from keras_metrics_ext.inputs.annotated import Uneven
from keras_metrics_ext.inputs.batch import ANY_WIDTH, NO_STATIC_WIDTH, Batch, Layout
from keras_metrics_ext.inputs.call import Call
from keras_metrics_ext.inputs.containers import RAGGED, belong_on_host
from keras_metrics_ext.inputs.faults import InvalidInput, findings_of
from keras_metrics_ext.inputs.pieces import is_uneven, pieces_of
from keras_metrics_ext.inputs.sample_info import describe_sample
from keras_metrics_ext.inputs.shapes import as_float
from keras_metrics_ext.state.accumulators import Accumulator, InMemory, InVariables, merged
from keras_metrics_ext.state.sharing import Shared
from keras_metrics_ext.state.statistic import Allocate, Statistic
from keras_metrics_ext.state.step import current_step, once_in_a_step
from keras_metrics_ext.state.view import Snapshot


class _Reading(NamedTuple):
    # Where its accumulator is kept.
    held: dict[Statistic, Accumulator] | Shared
    statistic: Statistic
    snapshot: Snapshot
    contrary_rows: Tensor | None


def _accumulator_in(held: Any, statistic: Statistic) -> Accumulator | None:
    return held.accumulator if isinstance(held, Shared) else held.get(statistic)


class State:
    """Accumulators are created at the first batch. With no `allocate`, they have no variables.

    Where the model leaves open whether there are several labels, a statistic is kept under both
    readings, and the first label row that is not one-hot decides for the fallback.
    """

    def __init__(self, name: str, allocate: Allocate | None = None, lasts: bool = False) -> None:
        self.accumulators: dict[Statistic, Accumulator] = {}
        self.fallbacks: dict[Statistic, Accumulator] = {}
        self.shared: dict[Statistic, Shared] = {}
        # What the readers want the user to know, until it has been said.
        self.ambiguities: set[str] = set()
        # These three hold until the state is reset.
        # Says why the state no longer describes the model, if it does not.
        self.staleness: Callable[[], str | None] | None = None
        # What was wrong with the data before it reached the step.
        self.outside_faults: dict[Statistic, InvalidInput] = {}
        # The snapshots of all processes' data together, or of a pass that ran elsewhere.
        self.joined: Mapping[Statistic, Snapshot] | None = None
        self._name = name
        self._allocate = allocate
        # Whether it takes batch after batch, and so must keep within its limits.
        self._lasts = lasts or allocate is not None
        self._is_in_graph = device.is_tracing()
        # These outlast a reset, so that all epochs and their validation are read alike.
        self._contrary_rows: keras.Variable | None = None
        self.has_fallen_back = False

    @property
    def all_accumulators(self) -> list[Accumulator]:
        shared = (each.accumulator for each in self.shared.values() if each.accumulator)
        return [*shared, *self.accumulators.values(), *self.fallbacks.values()]

    @property
    def variables(self) -> list[keras.Variable]:
        listed = (s.accumulator for s in self.shared.values() if s.members[0] is self)
        own = [*filter(None, listed), *self.accumulators.values(), *self.fallbacks.values()]
        held = [variable for accumulator in own for variable in accumulator.variables]
        return held if self._contrary_rows is None else [*held, self._contrary_rows]

    def a_value(self) -> Tensor:
        """One of its tensors, to tell where and how they are all held."""
        for accumulator in self.all_accumulators:
            if isinstance(accumulator, InVariables) and accumulator.findings:
                return accumulator.findings.variable.value
        return None

    def is_concrete(self) -> bool:
        first = next((x for x in self.all_accumulators if isinstance(x, InVariables)), None)
        values = (variable.value for variable in (first.witnesses if first else ()))
        return not device.is_tracing() and all(map(device.is_concrete, values))

    def suits_host(self) -> bool:
        return device.suits_host(self.a_value())

    def takes_on_host(self, call: Call) -> bool:
        given = call.y_true, call.y_pred, call.sample_weight, call.mask, call.loss_weights
        return not self._allocate or (belong_on_host(*given) and self.is_concrete())

    # Reading

    def falls_back(self) -> Any:
        """Whether the fallback reading holds: a bool on the host, and otherwise a tensor."""
        if self._contrary_rows is None or self.has_fallen_back:
            return self.has_fallen_back
        flag = backend.read(self._contrary_rows)[0] > 0
        return bool(flag) if backend.is_host else flag

    def _sources(self, statistic: Statistic, falls_back: bool) -> list[Accumulator]:
        shared = self.shared.get(statistic)
        held = [shared.accumulator if shared else None, self.accumulators.get(statistic)]
        usual = [accumulator for accumulator in held if accumulator]
        other = self.fallbacks.get(statistic)
        return [other] if other and (falls_back or not usual) else usual

    def read(self, statistic: Statistic, falls_back: bool, running: bool) -> Snapshot | None:
        sources = self._sources(statistic, falls_back)
        if not sources:
            return None
        source = sources[0] if running else sources[-1]
        return once_in_a_step((source, backend.is_host), lambda: source.read(running))

    def export(self, statistic: Statistic, falls_back: bool) -> Snapshot | None:
        """Of this process's data."""
        parts = [once_in_a_step(each, each.export) for each in self._sources(statistic, falls_back)]
        if not parts:
            return None
        snapshot = functools.reduce(functools.partial(merged, statistic), parts)
        fault = self.outside_faults.get(statistic)
        return snapshot._replace(findings={**snapshot.findings, fault: 1}) if fault else snapshot

    def snapshots(self) -> dict[Statistic, Snapshot]:
        """Of a state that is wanted once."""
        return {each.statistic: each.export() for each in self.all_accumulators}

    # Changing

    def reset(self, statistics: Iterable[Statistic]) -> None:
        self.staleness = self.joined = None
        for statistic in dict.fromkeys(statistics):
            self.outside_faults.pop(statistic, None)
            if shared := self.shared.get(statistic):
                shared.reset_for(self)
            for held in (self.accumulators, self.fallbacks):
                if statistic in held:
                    held[statistic].reset()

    def reopen_task(self) -> None:
        """For a new `compile`, whose labels may be of another kind."""
        self.has_fallen_back = False
        if self._contrary_rows is not None:
            device.clear(self._contrary_rows)

    def update(self, statistics: Sequence[Statistic], call: Call) -> None:
        self.joined = None
        if not backend.is_host or current_step() or any(s.counts_steps for s in statistics):
            return self._add(statistics, call)
        pieces = pieces_of(call, readers=(statistic.reader for statistic in statistics))
        for piece in pieces:
            try:
                self._add(statistics, piece)
            except ValueError as error:
                if isinstance(call.y_true, Uneven) and not isinstance(call.y_pred, Uneven):
                    raise ValueError(f"`y_true` {RAGGED} As it is: {error}") from None
                if piece is not pieces[0] or piece is call or is_uneven(call):
                    raise
                return self._add(statistics, call)  # So that the refusal shows the user's shapes.

    @on_host()
    def absorb(self, snapshots: Mapping[Statistic, Snapshot]) -> None:
        self.joined = None
        held = self.fallbacks if self.falls_back() else self.accumulators
        snapshots = {
            s: snapshot for s, snapshot in snapshots.items() if snapshot.summary is not None
        }
        for statistic, snapshot in snapshots.items():
            self._check(held.get(statistic), snapshot.layout)
        for statistic, snapshot in snapshots.items():
            self._accumulator(held, statistic, snapshot).absorb(snapshot)

    def _add(self, statistics: Iterable[Statistic], call: Call) -> None:
        # Summarize first, so that a refusal leaves the state as it was.
        readings = [
            reading for each in dict.fromkeys(statistics) for reading in self._readings(each, call)
        ]
        step = current_step()
        contrary_rows = None
        for held, statistic, snapshot, contrary in readings:
            accumulator = self._accumulator(held, statistic, snapshot)
            accumulator.add(snapshot)
            if isinstance(held, Shared):
                call.done[held] = True
            if step:
                step.layouts[accumulator] = accumulator.layout
            contrary_rows = contrary if contrary_rows is None else contrary_rows
        if contrary_rows is not None and self.fallbacks and self._lasts:
            self._note_contrary(contrary_rows)

    def _note_contrary(self, rows: Tensor) -> None:
        if self._allocate is None:
            self.has_fallen_back |= bool(rows)
            return
        if self._contrary_rows is None:
            self._contrary_rows = self._allocate((1,), "float32")
        backend.increase(self._contrary_rows, ops.reshape(as_float(rows), (1,)))

    def _readings(self, statistic: Statistic, call: Call) -> list[_Reading]:
        """The usual one, the fallback, or both. A metric may refuse either, but not both."""
        shared = self.shared.get(statistic)
        if shared and shared.owner is call.owner and not call.convention.fallback_task:
            return [] if shared in call.done else self._read(shared, statistic, call)
        try:
            usual = self._read(self.accumulators, statistic, call)
        except ValueError:
            if call.convention.fallback_task and (fallback := self._fallback(statistic, call)):
                return fallback
            raise
        is_open = usual and usual[0].contrary_rows is not None and self._lasts
        return usual + self._fallback(statistic, call) if is_open else usual

    def _fallback(self, statistic: Statistic, call: Call) -> list[_Reading]:
        step = current_step()
        is_too_late = step and step.weights and statistic in self.accumulators
        if is_too_late and statistic not in self.fallbacks:  # JAX's step has fixed its variables.
            return []
        try:
            return self._read(self.fallbacks, statistic, call.fallen_back)
        except ValueError:
            return []

    def _read(self, held: Any, statistic: Statistic, call: Call) -> list[_Reading]:
        accumulator = _accumulator_in(held, statistic)
        batch = statistic.read(call, accumulator.layout if accumulator else None)
        if batch is None:
            return []
        snapshot = self._summarized(statistic, batch, accumulator, call)
        return [_Reading(held, statistic, snapshot, batch.contrary_rows)]

    def _summarized(
        self, statistic: Statistic, batch: Batch, accumulator: Accumulator | None, call: Call
    ) -> Snapshot:
        layout = statistic.layout(batch)
        self._check(accumulator, layout)
        if batch.ambiguity:
            self.ambiguities.add(batch.ambiguity)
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

    def _accumulator(self, held: Any, statistic: Statistic, snapshot: Snapshot) -> Accumulator:
        if found := _accumulator_in(held, statistic):
            return found
        try:
            found = InVariables(statistic, snapshot, self._allocate) if self._allocate else None
        except ValueError as error:
            # A graph may create variables only once, so a metric that each trace makes anew
            # does without: it lives for one step.
            if not (device.is_tracing() and "singleton" in str(error) and self._is_in_graph):
                raise
        found = found or InMemory(statistic, snapshot, self._lasts and not self._allocate)
        if isinstance(held, Shared):
            held.accumulator = found
        else:
            held[statistic] = found
        return found
