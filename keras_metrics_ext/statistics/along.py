"""Any statistic, summarized apart along an axis or taken of other inputs."""

import dataclasses
import zlib
from collections.abc import Callable
from typing import Any, Self

import numpy as np

from keras_metrics_ext.backend import ops
from keras_metrics_ext.backend.types import Tensor
from keras_metrics_ext.core.statistic import Allocate, Statistic, Store
from keras_metrics_ext.inputs.axes import Axes, Groups, Replicates
from keras_metrics_ext.inputs.batch import Batch, Call, Layout
from keras_metrics_ext.inputs.faults import Fault, Faults
from keras_metrics_ext.inputs.side_columns import Grouping


@dataclasses.dataclass(frozen=True)
class Wrapped(Statistic):
    """Does whatever `inner` does, until a subclass says otherwise."""

    inner: Statistic

    @classmethod
    def of(cls, inner: Statistic, *arguments: Any) -> Self:
        return cls(inner.reader, inner, *arguments)

    @property
    def numbers_examples(self) -> bool:
        return self.inner.numbers_examples

    @property
    def stands_in(self) -> bool:
        return self.inner.stands_in

    @property
    def keeps_rows(self) -> bool:
        return self.inner.keeps_rows

    def read(self, call: Call, earlier: Layout | None) -> Batch | None:
        return self.inner.read(call, earlier)

    def summarize(self, batch: Batch) -> Any:
        return self.inner.summarize(batch)

    def layout(self, batch: Batch) -> Layout:
        return self.inner.layout(batch)

    def faults(self, batch: Batch) -> Faults:
        return self.inner.faults(batch)

    def flaws(self, summary: Any) -> Faults:
        return self.inner.flaws(summary)

    def store(self, summary: Any, allocate: Allocate) -> Store:
        return self.inner.store(summary, allocate)

    def merge(self, first: Any, second: Any) -> Any:
        return self.inner.merge(first, second)

    def beside(self, own: Any, other: Any) -> Any:
        return self.inner.beside(own, other)

    def across(self, summary: Any, axis: int) -> Any:
        return self.inner.across(summary, axis)

    def has_data(self, summary: Any, axes: int) -> Tensor:
        return self.inner.has_data(summary, axes)


def wraps(statistic: Statistic, kinds: Any) -> bool:
    """Whether `statistic`, or one inside it, is of these `kinds`."""
    is_inside = isinstance(statistic, Wrapped) and wraps(statistic.inner, kinds)
    return is_inside or isinstance(statistic, kinds)


def along(batch: Batch, axes: Axes) -> Batch:
    return batch.changed(weighing=batch.weighing.changed(axes=axes))


@dataclasses.dataclass(frozen=True)
class Resampled(Wrapped):
    replicates: int
    # Metrics that differ only in their seed may share state, and merge.
    seed: int = dataclasses.field(compare=False)

    @property
    def numbers_examples(self) -> bool:
        return True

    def summarize(self, batch: Batch) -> Any:
        weighing = batch.weighing
        numbers = ops.cumsum(weighing.live_examples()) + weighing.examples_before
        axes = Replicates(ops.cast(numbers, "int32"), self.replicates, self.seed)
        return self.inner.summarize(along(batch, axes))

    def layout(self, batch: Batch) -> Layout:
        return self.inner.layout(batch).changed(resampled=True)

    def beside(self, own: Any, other: Any) -> Any:
        """Pair the replicates at random: workers with one seed have drawn the same numbers."""
        if self.keeps_rows or not own.any():
            return super().beside(own, other)
        return np.random.default_rng(zlib.crc32(own.tobytes())).permutation(other)


@dataclasses.dataclass(frozen=True)
class Grouped(Wrapped):
    grouping: Grouping

    def summarize(self, batch: Batch) -> Any:
        ids, _ = self.grouping.read(batch)
        return self.inner.summarize(
            along(batch, Groups(batch.weighing.axes, ids, self.grouping.size))
        )

    def faults(self, batch: Batch) -> Faults:
        _, is_bad = self.grouping.read(batch)
        return self.inner.faults(batch) | {Fault.GROUP: batch.weighing.of_examples().count(is_bad)}


@dataclasses.dataclass(frozen=True)
class Prepared(Wrapped):
    """The statistic of what `prepare` makes of each call, which is None to leave it out."""

    prepare: Callable[[Call], Call | None]

    def read(self, call: Call, earlier: Layout | None) -> Batch | None:
        prepared = self.prepare(call)
        return self.inner.read(prepared, earlier) if prepared else None
