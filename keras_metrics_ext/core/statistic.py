"""What a reader, a batch and a statistic are."""

import dataclasses
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

from keras_metrics_ext.core.faults import Faults
from keras_metrics_ext.core.inputs import Inputs
from keras_metrics_ext.core.types import Tensor
from keras_metrics_ext.core.weighing import Weighing

if TYPE_CHECKING:
    from keras_metrics_ext.core.state import State
    from keras_metrics_ext.core.stores import Store


class Layout(NamedTuple):
    """How inputs were read. It fixes the size of the state, so it may not change."""

    kind: str
    width: int

    @property
    def num_classes(self) -> int:
        return 2 if self.kind == "binary" else self.width

    def __str__(self) -> str:
        return f"{self.kind} with {self.width} column(s)"


@dataclasses.dataclass(frozen=True)
class Batch:
    """Checked inputs, with samples, tokens or pixels flattened into N positions."""

    layout: Layout
    y_true: Tensor
    y_pred: Tensor
    weighing: Weighing
    faults: Faults
    # (N, K) flags for the single entries that count, if any may be left out.
    known: Tensor | None = None


@dataclasses.dataclass(frozen=True)
class Reader:
    """Rules that turn inputs into a batch. Equal readers run once per call."""

    ignore_class: int | None

    def read(self, inputs: Inputs) -> Batch:
        raise NotImplementedError

    def kept(self, y_true: Tensor) -> Tensor | None:
        return None if self.ignore_class is None else y_true != float(self.ignore_class)


@dataclasses.dataclass(frozen=True)
class Statistic:
    """A summary of a batch that merges. Equal statistics are computed and stored once."""

    reader: Reader
    # Builds the variables that accumulate summaries.
    store: ClassVar[Callable[..., "Store"]]

    def summarize(self, batch: Batch) -> Tensor:
        raise NotImplementedError

    def view(self, layout: Layout, summary: Any) -> Any:
        """The summary in the form that formulas take."""
        raise NotImplementedError

    def shape_of(self, summary: Any) -> tuple[int, ...]:
        return tuple(summary.shape)

    def faults(self, batch: Batch) -> Faults:
        return batch.faults

    def combine(self, first: Tensor, second: Tensor) -> Tensor:
        """Merge two summaries that do not simply add up. All zeros must stand for no data."""
        raise NotImplementedError

    def summarize_into(self, state: "State", batch: Batch) -> Any:
        """`summarize`, for a statistic that depends on what `state` has seen."""
        return self.summarize(batch)

    def for_merging(self, exported: Any, own: Any) -> Any:
        """Another metric's exported state, as it should be merged into `own`."""
        return exported
