"""What a statistic and its store are."""

import abc
import dataclasses
from collections.abc import Callable
from typing import Any, Protocol, Self

import keras
import numpy as np

from keras_metrics_ext.backend.types import Tensor
from keras_metrics_ext.inputs.batch import Batch, Layout, Reader
from keras_metrics_ext.inputs.call import Call
from keras_metrics_ext.inputs.faults import Faults
from keras_metrics_ext.state.bucket_weights import Weights

# Makes a zeroed variable from a shape and a dtype.
Allocate = Callable[[tuple[int, ...], str], keras.Variable]


class Store(Protocol):
    """Variables that accumulate a statistic's summaries."""

    @property
    def variables(self) -> list[keras.Variable]: ...

    def add(self, summary: Any) -> None: ...

    def read(self, running: bool) -> Any:
        """Return the summary so far, as tensors.

        While `running`, None if it would cost too much.
        """

    def export(self) -> Any:
        """Return the summary so far, on the host and in full precision."""

    def replace(self, exported: Any) -> None: ...

    def reset(self) -> None: ...


class MemoryStore:
    """Summaries as they come, with no variables."""

    variables: list[keras.Variable] = []

    def __init__(self, merge: Callable[[Any, Any], Any]) -> None:
        self._merge = merge
        # Each with how many batches it stands for. Merging like with like copies a row seldom.
        self._summaries: list[tuple[int, Any]] = []
        self._like: Any = None

    def _merge_last_two(self) -> None:
        (count, first), (more, second) = self._summaries[-2:]
        self._summaries[-2:] = [
            (count + more, second if first is None else self._merge(first, second))
        ]

    def add(self, summary: Any) -> None:
        self._summaries.append((1, summary))
        while len(self._summaries) > 1 and self._summaries[-2][0] == self._summaries[-1][0]:
            self._merge_last_two()

    def read(self, running: bool) -> Any:
        return self.export()

    def export(self) -> Any:
        while len(self._summaries) > 1:
            self._merge_last_two()
        return self._summaries[0][1] if self._summaries else self._like

    def replace(self, exported: Any) -> None:
        self._summaries = [(1, exported)]

    def reset(self) -> None:
        if (last := self.export()) is not None:
            self._like = np.zeros_like(last)
        self._summaries = []


@dataclasses.dataclass(frozen=True)
class Statistic(abc.ABC):
    """A summary of a batch that merges. Equal statistics are computed and stored once.

    `Summed` and `KeepsRows` in statistics/ give all but `summarize`.
    """

    reader: Reader

    # Every statistic gives these.

    @abc.abstractmethod
    def summarize(self, batch: Batch) -> Any:
        """Reduce through `batch.reducer`, which knows the masks, weights and wrappers' axes."""

    @abc.abstractmethod
    def merge(self, first: Any, second: Any) -> Any:
        """Return the summary of both summaries' data."""

    @abc.abstractmethod
    def store(self, summary: Any, allocate: Allocate) -> Store:
        """Make the variables for summaries that are shaped like this one."""

    @abc.abstractmethod
    def has_data(self, summary: Any, axes: int) -> Tensor:
        """Return whether anything was counted, for each index along the leading `axes`."""

    # A statistic may define the following.

    def read(self, call: Call, earlier: Layout | None) -> Batch | None:
        """Return the batch to summarize; None to leave this call out."""
        return self.reader.batch_of(call, earlier)

    def store_on_host(self, summary: Any) -> Store:
        """Make a store for a lasting state that must have no variables."""
        return MemoryStore(self.merge)

    def view(self, layout: Layout, summary: Any) -> Any:
        """Return the summary in the form that formulas take."""
        return summary

    def layout(self, batch: Batch) -> Layout:
        """Return what must stay the same from batch to batch."""
        return batch.layout

    def faults(self, batch: Batch) -> Faults:
        return batch.faults

    def faults_in(self, summary: Any) -> Faults:
        """Return the faults that show that float32 could not hold this summary."""
        return {}

    @property
    def keeps_rows(self) -> bool:
        return False

    @property
    def is_read_on_host(self) -> bool:
        """Return whether its formulas need NumPy."""
        return self.keeps_rows

    @property
    def stands_in(self) -> bool:
        """Return whether this statistic only gives running values, while another gives the final
        ones.
        """
        return False

    @property
    def counts_steps(self) -> bool:
        """Return whether it matters where one batch ends and the next begins."""
        return False

    # `ByGroup` and `Bootstrap` need these, for summaries with a first axis of groups or buckets.

    def across(self, summary: Any, axis: int) -> Any:
        """Return the summary merged along one of its leading axes."""
        raise NotImplementedError

    def without_last(self, summary: Any, axis: int) -> Any:
        """Drop the last group from the summary."""
        return summary[(*[slice(None)] * axis, slice(-1))]

    def resampled(self, summary: Any, counts: Weights) -> Any:
        """Return a summary for each resample, in which each bucket is drawn `counts` times."""
        raise NotImplementedError

    def cases(self, view: Any) -> np.ndarray:
        """Return the weight behind each column of the view. Host only."""
        raise NotImplementedError

    def rotated(self, summary: Any, places: int) -> Any:
        """Move each bucket's content `places` buckets further on. Host only."""
        return np.roll(summary, places, axis=0)

    @property
    def cluster(self) -> str | int | None:
        """Return the side column of ids whose rows are scored as one, and so resampled as one."""
        return None

    # `Bucketed` overrides these.

    @property
    def numbers_examples(self) -> bool:
        """Return whether a summary depends on how many examples came before its batch."""
        return False

    def unseeded(self) -> Self:
        """Return the statistic without its seed. Those that differ only in a seed can be merged."""
        return self

    def after(self, summary: Any, examples: int, is_interleaved: bool) -> Any:
        """Adjust another worker's summary to follow `examples` examples, or to alternate
        with them.
        """
        return summary
