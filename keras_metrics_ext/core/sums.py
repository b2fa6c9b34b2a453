"""Weighted sums of terms that a metric computes at each position."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from keras_metrics_ext.backend import ops
from keras_metrics_ext.backend.types import Tensor
from keras_metrics_ext.core.fingerprints import fingerprint
from keras_metrics_ext.core.metric import Metric
from keras_metrics_ext.inputs.batch import Batch, Layout, Reader
from keras_metrics_ext.inputs.faults import UNDERFLOW, Faults
from keras_metrics_ext.inputs.reducer import Reducer
from keras_metrics_ext.state.stores import Summed

# Arguments that only say how sums are combined or named, so metrics that differ in them share.
_PRESENTATION = ("name", "multioutput", "output_names", "class_names")


class Terms(NamedTuple):
    # Each is (N, K).
    values: Sequence[Tensor]
    # Flags for the entries that count, if not all do.
    only: Tensor | None = None
    # It replaces the batch's reducer where the terms are not per position.
    reducer: Reducer | None = None
    # Whether `only` skips valid data that has no value. A last total then shows that some came.
    skips: bool = False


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


def identity_of(metric: Metric) -> tuple[type[Metric], str]:
    """Return a key that is equal for two metrics whose terms are the same."""
    arguments = metric.arguments().items()
    return type(metric), fingerprint({k: v for k, v in arguments if k not in _PRESENTATION})


@dataclasses.dataclass(frozen=True)
class SumStatistic(Summed):
    identity: tuple[type[Metric], str]
    terms: Callable[[Batch], Terms] = dataclasses.field(compare=False)
    extra_faults: Callable[[Batch], Faults] | None = dataclasses.field(compare=False, default=None)

    @classmethod
    def of(
        cls,
        metric: Metric,
        reader: Reader,
        terms: Callable[[Batch], Terms],
        faults: Callable[[Batch], Faults] | None = None,
    ) -> "SumStatistic":
        """Return the sums of `terms`, a method of `metric`."""
        return cls(reader, identity_of(metric), terms, faults)

    def summarize(self, batch: Batch) -> Tensor:
        values, only, reducer, skips = self.terms(batch)
        total = (reducer or batch.reducer).total
        ones = ops.ones_like(values[0])
        totals = [total(x, only) for x in (ones, *values)]
        return ops.stack([*totals, total(ones)] if skips else totals, axis=-2)

    def faults(self, batch: Batch) -> Faults:
        return batch.faults | self.extra_faults(batch) if self.extra_faults else batch.faults

    def faults_in(self, summary: Tensor) -> Faults:
        # Small terms times such weights would be lost without a trace.
        weight = ops.sum(summary[..., 0, :])
        return super().faults_in(summary) | {UNDERFLOW: (weight > 0) & (weight < 1e-20)}

    def view(self, layout: Layout, summary: Tensor) -> Sums:
        weight, *totals = ops.unstack(summary, axis=-2)
        return Sums(layout, weight, totals)

    def cases(self, view: Sums) -> np.ndarray:
        return view.weight


@dataclasses.dataclass(frozen=True)
class RowSumStatistic(SumStatistic):
    """Sums with one column for any multi-class batch, whose number of classes may then vary."""

    def layout(self, batch: Batch) -> Layout:
        return batch.layout.changed(width=1) if batch.layout.kind == "multiclass" else batch.layout
