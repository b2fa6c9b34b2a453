"""One accumulator for all the metrics of a compiled list that keep the same statistic."""

import contextlib
import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

from keras_metrics_ext.backend import device, on_host
from keras_metrics_ext.backend.portable import in_stateless_scope
from keras_metrics_ext.state.accumulators import Accumulator


@dataclasses.dataclass(eq=False)
class Shared:
    """It takes the batches that the list hands to all of them. Any other goes to a member's own."""

    # The `Call.owner` of those batches.
    owner: object
    # The states that share it. The first one lists its variables.
    members: list[Any]
    accumulator: Accumulator | None = None
    # Whether the list is resetting all its metrics, so that none needs to keep anything.
    is_resetting: bool = False

    def reset_for(self, member: Any) -> None:
        """The others keep what has been counted so far, each in an accumulator of its own."""
        accumulator = self.accumulator
        if accumulator is None or self.is_resetting:
            return
        if not (device.is_tracing() or in_stateless_scope()):
            with on_host():
                snapshot = accumulator.export()
            for other in self.members if snapshot.summary is not None else ():
                if other is not member:
                    other.absorb({accumulator.statistic: snapshot})
        accumulator.reset()


@contextlib.contextmanager
def resetting_together(shares: Sequence[Shared]) -> Iterator[None]:
    for shared in shares:
        shared.is_resetting = True
        if shared.accumulator:
            shared.accumulator.reset()
    try:
        yield
    finally:
        for shared in shares:
            shared.is_resetting = False
