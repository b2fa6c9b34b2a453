"""What a statistic and its store are."""

import dataclasses
from collections.abc import Callable
from typing import Any, Protocol

import keras

from keras_metrics_ext.backend.types import Tensor
from keras_metrics_ext.inputs.batch import Batch, Call, Layout, Reader
from keras_metrics_ext.inputs.faults import Faults

# Makes a zeroed variable from a shape and a dtype.
Allocate = Callable[[tuple[int, ...], str], keras.Variable]


class Store(Protocol):
    """Variables that accumulate a statistic's summaries."""

    variables: list[keras.Variable]

    def add(self, summary: Any) -> None: ...

    def read(self, running: bool) -> Any:
        """The summary so far, as tensors. While `running`, None if it would cost too much."""

    def export(self) -> Any:
        """The summary so far, on the host and in full precision."""

    def replace(self, exported: Any) -> None: ...

    def reset(self) -> None: ...


@dataclasses.dataclass(frozen=True)
class Statistic:
    """A summary of a batch that merges. Equal statistics are computed and stored once."""

    reader: Reader

    @property
    def numbers_examples(self) -> bool:
        """Whether a summary depends on how many examples came before its batch."""
        return False

    @property
    def stands_in(self) -> bool:
        """Whether this is read only while rows that are kept beside it cannot be."""
        return False

    @property
    def keeps_rows(self) -> bool:
        return False

    def read(self, call: Call, earlier: Layout | None) -> Batch | None:
        """The batch to summarize; None to leave this call out."""
        return call.read(self.reader, earlier)

    def summarize(self, batch: Batch) -> Any:
        raise NotImplementedError

    def layout(self, batch: Batch) -> Layout:
        """What must stay the same from batch to batch."""
        return batch.layout

    def faults(self, batch: Batch) -> Faults:
        return batch.faults

    def flaws(self, summary: Any) -> Faults:
        """What shows that float32 could not hold this summary."""
        return {}

    def store(self, summary: Any, allocate: Allocate) -> Store:
        raise NotImplementedError

    def merge(self, first: Any, second: Any) -> Any:
        raise NotImplementedError

    def beside(self, own: Any, other: Any) -> Any:
        """The summary of an `other` metric, made fit to merge with `own`."""
        return other

    def across(self, summary: Any, axis: int) -> Any:
        """The summary merged along one of its leading axes."""
        raise NotImplementedError

    def has_data(self, summary: Any, axes: int) -> Tensor:
        """For each place along the leading `axes`, whether anything was counted."""
        raise NotImplementedError

    def view(self, layout: Layout, summary: Any) -> Any:
        """The summary in the form that formulas take."""
        return summary
