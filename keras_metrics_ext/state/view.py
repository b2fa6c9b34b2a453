"""One look at some statistics."""

import dataclasses
import functools
import operator
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, Self

import numpy as np

from keras_metrics_ext.backend import backend, ops
from keras_metrics_ext.backend.types import NAN, Tensor
from keras_metrics_ext.inputs.batch import Layout
from keras_metrics_ext.inputs.faults import Finding, Findings, InvalidInput, findings_of
from keras_metrics_ext.state.statistic import Statistic


class Snapshot(NamedTuple):
    """A statistic of some batches, and what else was noted of them."""

    layout: Layout
    # It is None if it cannot be read at the moment.
    summary: Any
    findings: Findings = {}
    # How many live examples are behind it, if the statistic numbers them.
    examples: Tensor | None = None
    # Their `SampleInfo`, likewise.
    sample_info: Tensor | None = None

    @property
    def fault_counts(self) -> list[Tensor]:
        return [count for kind, count in self.findings.items() if isinstance(kind, InvalidInput)]

    def with_faults_in_summary(self, statistic: Statistic) -> Self:
        """Add a fault for what float32 could not hold, unless invalid values explain that."""
        if self.summary is None or (backend.is_host and any(self.fault_counts)):
            return self
        found = findings_of(statistic.faults_in(self.summary))
        if self.fault_counts:
            is_explained = sum(self.fault_counts) > 0
            found = {kind: ops.where(is_explained, 0.0, count) for kind, count in found.items()}
        return self._replace(findings={**self.findings, **found})


# A state that was merged or unpickled has none for running values.
_NO_STAND_IN = Snapshot(Layout("stand-in", 1), None)


@dataclasses.dataclass
class StateView:
    """Fetches each snapshot and builds each view once, however many formulas ask."""

    fetch: Callable[[Statistic], Snapshot | None] = lambda statistic: None
    # Whether these are the values that the user keeps, on the host, which must be explained.
    is_final: bool = False
    # Whether this is a step's read, and the epoch's will follow.
    is_running: bool = False
    training: bool | None = None
    # The sizes of the axes that lead each summary.
    leading: tuple[int, ...] = ()
    # The names along the last of those axes, if it holds groups.
    groups: tuple[str, ...] = ()
    # Whether data has been given, so that having none is no value, whatever `zero_division` says.
    expects_data: bool = False
    _found: dict[Any, Any] = dataclasses.field(default_factory=dict, init=False)

    def _once(self, make: Callable[[Statistic], Any], statistic: Statistic) -> Any:
        # A bound method as a key would be a cycle, which holds the rows until a collection.
        key = getattr(make, "__func__", make), statistic
        if (found := self._found.get(key, self)) is self:
            found = self._found[key] = make(statistic)
        return found

    def through(self, fetch: Callable[[Statistic], Snapshot | None], **changes: Any) -> Self:
        """Return the view that a wrapper hands to its member."""
        return dataclasses.replace(self, fetch=fetch, **changes)

    def snapshot(self, statistic: Statistic) -> Any:
        """Return the statistic's `Snapshot`, or None before its first batch."""
        found = self._once(self.fetch, statistic)
        return _NO_STAND_IN if found is None and statistic.stands_in else found

    def view(self, statistic: Statistic) -> Any:
        return self._once(self._view, statistic)

    def _view(self, statistic: Statistic) -> Any:
        snapshot = self.snapshot(statistic)
        return None if snapshot.summary is None else statistic.view(*snapshot[:2])

    def has_data(self, statistic: Statistic) -> Tensor:
        snapshot = self.snapshot(statistic)
        if snapshot is None or snapshot.summary is None:
            return snapshot is not None
        return statistic.has_data(snapshot.summary, len(self.leading))

    def has_any_data(self, statistics: Iterable[Statistic]) -> Tensor:
        """Return `has_data` over all of a metric's statistics that were counted."""
        counted = [s for s in statistics if self.snapshot(s).summary is not None]
        flags = [self.has_data(statistic) for statistic in counted]
        if not flags or any(flag is True for flag in flags):
            return True
        return functools.reduce(operator.or_, flags)

    def nan_if_faulty(self, statistic: Statistic) -> Tensor | None:
        """Return NaN, to add to a value, if the statistic has seen invalid input.

        Otherwise 0 or None.
        """
        return self._once(self._nan_if_faulty, statistic)

    def _nan_if_faulty(self, statistic: Statistic) -> Tensor | None:
        if self.is_final or not self.is_running and backend.is_host:
            return NAN if self.refusals(statistic) else None
        counts = self.snapshot(statistic).fault_counts
        if not counts:
            return None
        is_faulty = ops.any(counts[0] if len(counts) == 1 else ops.stack(counts))
        return None if backend.is_host and not is_faulty else ops.where(is_faulty, NAN, 0.0)

    def findings(self, statistic: Statistic) -> dict[Finding, float]:
        """Return the faults that occurred, and the hints that the evidence supports. Host only."""
        return self._once(self._findings, statistic)

    def _findings(self, statistic: Statistic) -> dict[Finding, float]:
        snapshot = self.snapshot(statistic)
        totals = (
            {kind: float(np.sum(x)) for kind, x in snapshot.findings.items()} if snapshot else {}
        )
        found = {kind: total for kind, total in totals.items() if total > 0}
        faults: dict[Finding, float] = {
            k: x for k, x in found.items() if isinstance(k, InvalidInput)
        }
        # Bad values make the evidence on conventions worthless.
        return faults or found

    def refusals(self, statistic: Statistic) -> dict[Finding, float]:
        """Return the findings that leave the metric no value."""
        found = self.findings(statistic).items()
        return {kind: total for kind, total in found if kind.refuses(total)}
