"""Any statistic, summarized apart along an axis or taken of other inputs."""

import dataclasses
from collections.abc import Callable
from typing import Any, Self

from keras_metrics_ext.backend.types import Tensor
from keras_metrics_ext.inputs.axes import Axes, Groups
from keras_metrics_ext.inputs.batch import Batch, Layout
from keras_metrics_ext.inputs.call import Call
from keras_metrics_ext.inputs.faults import BAD_GROUP_ID, Faults
from keras_metrics_ext.inputs.grouping import Grouping
from keras_metrics_ext.state.bucket_weights import Weights
from keras_metrics_ext.state.statistic import Allocate, Statistic, Store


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
    def counts_steps(self) -> bool:
        return self.inner.counts_steps

    @property
    def keeps_rows(self) -> bool:
        return self.inner.keeps_rows

    @property
    def cluster(self) -> str | int | None:
        return self.inner.cluster

    def unseeded(self) -> Self:
        return dataclasses.replace(self, inner=self.inner.unseeded())

    def read(self, call: Call, earlier: Layout | None) -> Batch | None:
        return self.inner.read(call, earlier)

    def summarize(self, batch: Batch) -> Any:
        return self.inner.summarize(batch)

    def layout(self, batch: Batch) -> Layout:
        return self.inner.layout(batch)

    def faults(self, batch: Batch) -> Faults:
        return self.inner.faults(batch)

    def faults_in(self, summary: Any) -> Faults:
        return self.inner.faults_in(summary)

    def store(self, summary: Any, allocate: Allocate) -> Store:
        return self.inner.store(summary, allocate)

    def store_on_host(self, summary: Any) -> Store:
        return self.inner.store_on_host(summary)

    def merge(self, first: Any, second: Any) -> Any:
        return self.inner.merge(first, second)

    def after(self, summary: Any, examples: int, is_interleaved: bool) -> Any:
        return self.inner.after(summary, examples, is_interleaved)

    def resampled(self, summary: Any, counts: Weights) -> Any:
        return self.inner.resampled(summary, counts)

    def rotated(self, summary: Any, places: int) -> Any:
        return self.inner.rotated(summary, places)

    def across(self, summary: Any, axis: int) -> Any:
        return self.inner.across(summary, axis)

    def without_last(self, summary: Any, axis: int) -> Any:
        return self.inner.without_last(summary, axis)

    def has_data(self, summary: Any, axes: int) -> Tensor:
        return self.inner.has_data(summary, axes)


def wraps(statistic: Statistic, kinds: Any) -> bool:
    """Return whether `statistic`, or one inside it, is of these `kinds`."""
    is_inside = isinstance(statistic, Wrapped) and wraps(statistic.inner, kinds)
    return is_inside or isinstance(statistic, kinds)


def along(batch: Batch, axes: Axes) -> Batch:
    return batch.changed(reducer=batch.reducer.changed(axes=axes))


@dataclasses.dataclass(frozen=True)
class Grouped(Wrapped):
    grouping: Grouping

    def summarize(self, batch: Batch) -> Any:
        ids = self.grouping.places(batch)
        return self.inner.summarize(
            along(batch, Groups(batch.reducer.axes, ids, self.grouping.size))
        )

    def faults(self, batch: Batch) -> Faults:
        return self.inner.faults(batch) | {BAD_GROUP_ID: self.grouping.count_unknown_ids(batch)}


@dataclasses.dataclass(frozen=True)
class Prepared(Wrapped):
    """The statistic of what `prepare` makes of each call, which is None to leave it out."""

    prepare: Callable[[Call], Call | None]

    def read(self, call: Call, earlier: Layout | None) -> Batch | None:
        prepared = self.prepare(call)
        return self.inner.read(prepared, earlier) if prepared else None
