"""The state behind one metric object: an accumulator for each distinct statistic."""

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
from keras_metrics_ext.state.accumulators import Accumulator, OneShotAccumulator
from keras_metrics_ext.state.statistic import Allocate, SharedBuffer, Statistic
from keras_metrics_ext.state.step import current_step
from keras_metrics_ext.state.view import Snapshot


class _Reading(NamedTuple):
    # The accumulators that it belongs among.
    held: dict[Statistic, Any]
    statistic: Statistic
    snapshot: Snapshot
    batch: Batch


class State:
    """Accumulators are created at the first batch. With no `allocate`, they have no variables.

    Where the model leaves open whether there are several labels, a statistic is kept under both
    readings, and the first label row that is not one-hot decides for the fallback.
    """

    def __init__(self, name: str, allocate: Allocate | None = None) -> None:
        self.accumulators: dict[Statistic, Any] = {}
        self.fallbacks: dict[Statistic, Any] = {}
        # For what other metrics of the same output keep too.
        self.shared: dict[Statistic, SharedBuffer] = {}
        # What the readers want the user to know, until it has been said.
        self.ambiguities: set[str] = set()
        # Until it is reset: says why the state no longer describes the model, if it does not.
        self.staleness: Callable[[], str | None] | None = None
        # Until it is reset: what was wrong with the data before it reached the step.
        self.outside_faults: dict[Statistic, InvalidInput] = {}
        self._name = name
        self._allocate = allocate
        self._is_in_graph = device.is_tracing()
        # It outlasts a reset, so that all epochs and their validation are read alike.
        self._contrary_rows: keras.Variable | None = None

    @property
    def all_accumulators(self) -> list[Any]:
        return [*self.accumulators.values(), *self.fallbacks.values()]

    @property
    def variables(self) -> list[keras.Variable]:
        held = [variable for each in self.all_accumulators for variable in each.variables]
        return held if self._contrary_rows is None else [*held, self._contrary_rows]

    def a_value(self) -> Tensor:
        """One of its tensors, to tell where and how they are all held."""
        first = next(iter((self.accumulators or self.fallbacks).values()), None)
        return first.findings.variable.value if isinstance(first, Accumulator) else None

    def is_concrete(self) -> bool:
        return not device.is_tracing() and device.is_concrete(self.a_value())

    def suits_host(self) -> bool:
        return device.suits_host(self.a_value())

    def takes_on_host(self, call: Call) -> bool:
        given = call.y_true, call.y_pred, call.sample_weight, call.mask, call.loss_weights
        return belong_on_host(*given) and self.is_concrete()

    # Reading

    def falls_back(self) -> Any:
        """Whether the fallback reading holds: a bool on the host, and otherwise a tensor."""
        if self._contrary_rows is None:
            return False
        flag = backend.read(self._contrary_rows)[0] > 0
        return bool(flag) if backend.is_host else flag

    def accumulator_of(self, statistic: Statistic, falls_back: bool = False) -> Any:
        first, second = self.accumulators.get(statistic), self.fallbacks.get(statistic)
        return (second or first) if falls_back else (first or second)

    def snapshots(self) -> dict[Statistic, Snapshot]:
        """Of a state with no variables."""
        return {each.statistic: each.snapshot for each in self.all_accumulators}

    # Changing

    def reset(self, statistics: Iterable[Statistic]) -> None:
        self.staleness = None
        for statistic in set(statistics):
            self.outside_faults.pop(statistic, None)
            for held in (self.accumulators, self.fallbacks):
                if statistic in held:
                    held[statistic].reset()

    def reopen_task(self) -> None:
        """For a new `compile`, whose labels may be of another kind."""
        if self._contrary_rows is not None:
            device.clear(self._contrary_rows)

    def update(self, statistics: Sequence[Statistic], call: Call) -> None:
        if not backend.is_host or current_step():
            return self._add(statistics, call)
        pieces = pieces_of(call)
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
        held = self.fallbacks if self.falls_back() else self.accumulators
        for statistic, snapshot in snapshots.items():
            self._check(own := held.get(statistic), snapshot.layout)
            if own and own.layout.link != snapshot.layout.link:
                raise ValueError(f"`{self._name}` cannot merge logits with probabilities.")
        for statistic, snapshot in snapshots.items():
            self._accumulator(held, statistic, snapshot).absorb(snapshot)

    def _add(self, statistics: Iterable[Statistic], call: Call) -> None:
        # Summarize first, so that a refusal leaves the state as it was.
        readings = [
            reading for each in dict.fromkeys(statistics) for reading in self._readings(each, call)
        ]
        step = current_step()
        contrary_rows = None
        for held, statistic, snapshot, batch in readings:
            accumulator = self._accumulator(held, statistic, snapshot)
            shared = self.shared.get(statistic) if held is self.accumulators else None
            accumulator.add(snapshot, shared if shared and shared.owner is call.owner else None)
            is_folded = accumulator.layout.is_folded or snapshot.layout.is_folded
            if accumulator.layout.link != snapshot.layout.link or is_folded:
                link = snapshot.layout.link
                accumulator.layout = accumulator.layout.changed(link=link, is_folded=is_folded)
            if step:
                step.layouts[accumulator] = accumulator.layout
            contrary_rows = batch.contrary_rows if contrary_rows is None else contrary_rows
        if contrary_rows is not None and self.fallbacks and self._allocate:
            if self._contrary_rows is None:
                self._contrary_rows = self._allocate((1,), "float32")
            backend.increase(self._contrary_rows, ops.reshape(as_float(contrary_rows), (1,)))

    def _readings(self, statistic: Statistic, call: Call) -> list[_Reading]:
        """The usual one, the fallback, or both. A metric may refuse either, but not both."""
        try:
            usual = self._read(self.accumulators, statistic, call)
        except ValueError:
            if call.convention.fallback_task and (fallback := self._fallback(statistic, call)):
                return fallback
            raise
        is_open = usual and usual[0].batch.contrary_rows is not None and self._allocate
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

    def _read(self, held: dict[Statistic, Any], statistic: Statistic, call: Call) -> list[_Reading]:
        accumulator = held.get(statistic)
        batch = statistic.read(call, accumulator and accumulator.layout)
        if batch is None:
            return []
        return [
            _Reading(held, statistic, self._summarized(statistic, batch, accumulator, call), batch)
        ]

    def _summarized(
        self, statistic: Statistic, batch: Batch, accumulator: Any, call: Call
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
        findings = findings_of(statistic.faults(batch), batch.hints)
        call.done[key] = Snapshot(layout, summary, findings, examples, sample_info)
        return call.done[key]

    def _check(self, accumulator: Any, layout: Layout) -> None:
        if layout.width == ANY_WIDTH:
            raise ValueError(NO_STATIC_WIDTH)
        if accumulator and accumulator.layout != layout:
            raise ValueError(
                f"`{self._name}` holds state for {accumulator.layout}, and now got {layout}. "
                "Use a new metric for each output and each kind of data."
            )

    def _accumulator(
        self, held: dict[Statistic, Any], statistic: Statistic, snapshot: Snapshot
    ) -> Any:
        if (found := held.get(statistic)) is None:
            try:
                found = self._allocate and Accumulator(statistic, snapshot, self._allocate)
            except ValueError as error:
                # A graph may create variables only once, so a metric that each trace makes anew
                # does without: it lives for one step.
                if not (device.is_tracing() and "singleton" in str(error) and self._is_in_graph):
                    raise
            found = held[statistic] = found or OneShotAccumulator(statistic, snapshot)
        return found
