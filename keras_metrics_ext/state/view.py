"""One look at some statistics."""

import dataclasses
import functools
import operator
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, Self

from keras_metrics_ext.backend import backend, ops
from keras_metrics_ext.backend.types import NAN, Tensor
from keras_metrics_ext.inputs.batch import Layout
from keras_metrics_ext.inputs.faults import Fault, fault_vector
from keras_metrics_ext.inputs.signs import Sign
from keras_metrics_ext.state.statistic import Statistic


class Source(NamedTuple):
    layout: Layout
    # None if it cannot be had now.
    summary: Any
    # A count for each kind of fault; None if there is known to be none.
    faults: Tensor | None
    # How many live examples are behind it, if the statistic numbers them.
    examples: Tensor | None = None
    # Their `Census`, likewise.
    census: Tensor | None = None
    # The evidence for each kind of `Sign`, if the reader looks for any.
    signs: Tensor | None = None

    def with_faults_in_summary(self, statistic: Statistic) -> Self:
        """With a fault for what float32 could not hold, unless bad values explain that."""
        found = None if self.summary is None else fault_vector(statistic.faults_in(self.summary))
        if found is None or self.faults is None:
            return self if found is None else self._replace(faults=found)
        return self._replace(faults=ops.where(ops.sum(self.faults) > 0, self.faults, found))


@dataclasses.dataclass
class Readout:
    """Fetches each source and builds each view once, however many formulas ask."""

    fetch: Callable[[Statistic], Source | None] = lambda statistic: None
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
        if (found := self._found.get(key := (make, statistic), self)) is self:
            found = self._found[key] = make(statistic)
        return found

    def through(self, fetch: Callable[[Statistic], Source | None], **changes: Any) -> Self:
        """The readout that a wrapper hands to its member."""
        return dataclasses.replace(self, fetch=fetch, **changes)

    def source(self, statistic: Statistic) -> Any:
        """The statistic's `Source`; None before its first batch."""
        return self._once(self.fetch, statistic)

    def view(self, statistic: Statistic) -> Any:
        return self._once(self._view, statistic)

    def _view(self, statistic: Statistic) -> Any:
        layout, summary, *_ = self.source(statistic)
        return None if summary is None else statistic.view(layout, summary)

    def has_data(self, statistic: Statistic) -> Tensor:
        source = self.source(statistic)
        if source is None or source.summary is None:
            return source is not None
        return statistic.has_data(source.summary, len(self.leading))

    def has_any_data(self, statistics: Iterable[Statistic]) -> Tensor:
        """`has_data`, by all of a metric's statistics that were counted."""
        counted = [s for s in statistics if self.source(s).summary is not None]
        flags = [self.has_data(statistic) for statistic in counted]
        if not flags or any(flag is True for flag in flags):
            return True
        return functools.reduce(operator.or_, flags)

    def nan_if_faulty(self, statistic: Statistic) -> Tensor | None:
        """To add to a value: NaN if the statistic has seen a bad one, and otherwise 0 or None."""
        return self._once(self._nan_if_faulty, statistic)

    def _nan_if_faulty(self, statistic: Statistic) -> Tensor | None:
        faults = self.source(statistic).faults
        if faults is None or (backend.is_host and not faults.any()):
            return None
        return ops.where(ops.any(faults), NAN, 0.0)

    def signs(self, statistic: Statistic) -> list[Sign]:
        source = self.source(statistic)
        votes = () if source is None or source.signs is None else source.signs.tolist()
        return [sign for sign, vote in zip(Sign, votes, strict=False) if vote > 0]

    def fault_counts(self, statistic: Statistic) -> dict[Fault, float]:
        source = self.source(statistic)
        counts = () if source is None or source.faults is None else source.faults.tolist()
        return {fault: count for fault, count in zip(Fault, counts, strict=False) if count}
