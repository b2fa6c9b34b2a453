"""Weighted sums of terms that a metric computes at each position."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import NamedTuple

from keras_metrics_ext.core.backend import ops
from keras_metrics_ext.core.faults import Faults
from keras_metrics_ext.core.metric import Metric
from keras_metrics_ext.core.statistic import Batch, Layout, Reader, Statistic
from keras_metrics_ext.core.stores import SumStore
from keras_metrics_ext.core.types import Tensor
from keras_metrics_ext.core.weighing import Weighing

# Arguments that only say how sums are combined or named, so metrics that differ in them share.
_PRESENTATION = ("name", "multioutput", "output_names", "class_names")


class Terms(NamedTuple):
    # Each is (N, K).
    values: Sequence[Tensor]
    # Flags for the entries that count, if not all do.
    only: Tensor | None = None
    # In place of the batch's, where the terms are not per position.
    weighing: Weighing | None = None


class Sums(NamedTuple):
    layout: Layout
    # Each is (..., K).
    weight: Tensor
    totals: list[Tensor]

    @property
    def mean(self) -> Tensor:
        return self.totals[0] / self.weight

    @property
    def pooled_mean(self) -> Tensor:
        return ops.sum(self.totals[0], axis=-1) / ops.sum(self.weight, axis=-1)


@dataclasses.dataclass(frozen=True)
class SumStatistic(Statistic):
    # What makes two of these the same: the functions themselves are bound to a metric.
    identity: tuple[type[Metric], str]
    terms: Callable[[Batch], Terms] = dataclasses.field(compare=False)
    extra_faults: Callable[[Batch], Faults] | None = dataclasses.field(compare=False, default=None)

    store = SumStore

    @classmethod
    def of(
        cls,
        metric: Metric,
        reader: Reader,
        terms: Callable[[Batch], Terms],
        faults: Callable[[Batch], Faults] | None = None,
    ) -> "SumStatistic":
        """The sums of `terms`, a method of `metric`."""
        # As text, since NaN does not equal itself.
        settings = repr({k: v for k, v in metric.arguments().items() if k not in _PRESENTATION})
        return cls(reader, (type(metric), settings), terms, faults)

    def summarize(self, batch: Batch) -> Tensor:
        values, only, weighing = self.terms(batch)
        total = (weighing or batch.weighing).total
        return ops.stack([total(x, only) for x in (ops.ones_like(values[0]), *values)], axis=-2)

    def faults(self, batch: Batch) -> Faults:
        return batch.faults | self.extra_faults(batch) if self.extra_faults else batch.faults

    def view(self, layout: Layout, summary: Tensor) -> Sums:
        weight, *totals = ops.unstack(summary, axis=-2)
        return Sums(layout, weight, totals)
