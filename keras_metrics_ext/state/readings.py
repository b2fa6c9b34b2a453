"""Two plain states, for a model whose loss does not say whether its labels are multi-label.

A binary cross-entropy on several units suits both one-vs-rest and multi-label data. Only the labels
tell which it is, and a compiled step cannot branch on them. So each batch is counted both ways, and
the epoch is read as multi-label if one of its label rows is not one-hot.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from keras_metrics_ext.backend import backend, on_host
from keras_metrics_ext.inputs.annotated import Uneven
from keras_metrics_ext.inputs.call import Call
from keras_metrics_ext.inputs.containers import RAGGED
from keras_metrics_ext.inputs.faults import NOT_ONE_HOT
from keras_metrics_ext.inputs.pieces import is_uneven, pieces_of
from keras_metrics_ext.state.accumulators import Accumulator
from keras_metrics_ext.state.state import State, Summarized
from keras_metrics_ext.state.statistic import Allocate, Statistic
from keras_metrics_ext.state.step import current_step
from keras_metrics_ext.state.view import Snapshot


class Readings:
    """Holds the `usual` state, and a `fallback` that stays empty unless the task is ambiguous.

    It takes the arguments of `State`. `lasts` says whether more batches may follow, which is
    always so for a state with variables.
    """

    def __init__(self, name: str, allocate: Allocate | None = None, lasts: bool = False) -> None:
        self.has_variables = allocate is not None
        self._lasts = lasts or self.has_variables
        self.usual = State(name, allocate, self._lasts)
        self.fallback = State(name, allocate, self._lasts)
        # For each statistic, a warning from its reader that has not been given yet.
        self.ambiguities: dict[Statistic, str] = {}
        # The statistics whose last batch went to the fallback. The fallback is stale for the
        # others.
        self.left_open: set[Statistic] = set()

    @property
    def states(self) -> tuple[State, State]:
        return self.usual, self.fallback

    def accumulators(self, statistics: Iterable[Statistic] | None = None) -> list[Accumulator]:
        """List the accumulators of `statistics`, or by default of all."""
        if statistics is None:
            return [each for state in self.states for each in state.accumulators.values()]
        wanted = dict.fromkeys(statistics)
        return [
            each.accumulators[s] for each in self.states for s in wanted if s in each.accumulators
        ]

    def counted_both_ways(self, statistics: Iterable[Statistic]) -> list[Statistic]:
        if not self.left_open:
            return []
        both = (s for s in dict.fromkeys(statistics) if s in self.left_open and s in self.usual)
        return [each for each in both if not each.stands_in]

    def falls_back(self, statistics: Iterable[Statistic]) -> Any:
        """Return whether to read the fallback, as a bool on the host or else as a tensor."""
        if not (both := self.counted_both_ways(statistics)):
            return False
        first, *others = (self.usual.count_of(each, NOT_ONE_HOT) for each in both)
        flag = sum(others, first) > 0
        return bool(flag) if backend.is_host else flag

    @on_host()
    def falls_back_on_host(self, statistics: Iterable[Statistic]) -> bool:
        return self.falls_back(statistics)

    def state_for(self, statistic: Statistic, falls_back: bool) -> State:
        """Return the state to read. A statistic may have just one of the two readings."""
        if not self.left_open or statistic not in self.left_open:
            return self.usual
        return self.fallback if falls_back or statistic not in self.usual else self.usual

    def snapshots(self) -> dict[Statistic, Snapshot]:
        """Export every statistic, under the reading that the labels call for."""
        statistics = [each.statistic for each in self.accumulators()]
        falls_back = self.falls_back(statistics)
        found = {s: self.state_for(s, falls_back).export(s) for s in statistics}
        return {statistic: snapshot for statistic, snapshot in found.items() if snapshot}

    def reset(self, statistics: Sequence[Statistic]) -> None:
        for state in self.states:
            state.reset(statistics)

    @on_host()
    def absorb(self, snapshots: Mapping[Statistic, Snapshot]) -> None:
        (self.fallback if self.falls_back(snapshots) else self.usual).absorb(snapshots)

    def update(self, statistics: Sequence[Statistic], call: Call) -> None:
        """Add a batch. A large one on the host is read in pieces, to save memory."""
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
                return self._add(statistics, call)  # The error then shows the user's own shapes.

    def _add(self, statistics: Iterable[Statistic], call: Call) -> None:
        # Everything is summarized first, so that a refusal leaves the state as it was.
        found = [each for s in dict.fromkeys(statistics) for each in self._summaries(s, call)]
        for state, statistic, snapshot, batch in found:
            state.add(statistic, snapshot, call.courier)
            if state is self.fallback:
                self.left_open.add(statistic)
            elif self.left_open:
                self.left_open.discard(statistic)
            if batch.ambiguity:
                self.ambiguities[statistic] = batch.ambiguity

    def _summaries(self, statistic: Statistic, call: Call) -> list[Summarized]:
        """Summarize under each reading that the statistic can take.

        Only the statistic knows which those are: top-k accuracy refuses multi-label rows, and
        `average="samples"` refuses one-vs-rest ones. If it refuses both, the first error is raised.
        """
        try:
            usual = self.usual.summarize(statistic, call)
        except ValueError:
            if call.convention.fallback_task and (fallback := self._fall_back(statistic, call)):
                return fallback
            raise
        if usual is None:
            return []
        needs_both = usual.batch.is_provisional and self._lasts
        return [usual, *self._fall_back(statistic, call)] if needs_both else [usual]

    def _fall_back(self, statistic: Statistic, call: Call) -> list[Summarized]:
        step = current_step()
        is_new = (
            statistic in self.usual.accumulators and statistic not in self.fallback.accumulators
        )
        if is_new and step and not step.can_add_variables:
            return []
        try:
            return list(filter(None, [self.fallback.summarize(statistic, call.fallen_back)]))
        except ValueError:
            return []
