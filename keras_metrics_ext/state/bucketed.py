"""Any statistic, kept apart for buckets of the units that are resampled."""

import dataclasses
from typing import Any, Self

from keras_metrics_ext.inputs.axes import Axes, Buckets
from keras_metrics_ext.inputs.batch import Batch, Layout
from keras_metrics_ext.inputs.faults import Faults
from keras_metrics_ext.inputs.units import Units
from keras_metrics_ext.state.along import Wrapped, along
from keras_metrics_ext.state.statistic import Statistic


@dataclasses.dataclass(frozen=True)
class Bucketed(Wrapped):
    units: Units

    @classmethod
    def by(cls, inner: Statistic, units: Units) -> Self:
        if inner.cluster is not None and units.noun == "example":
            all_fit = units.all_fit and units.known_ids is not None
            units = dataclasses.replace(units, cluster=inner.cluster, all_fit=all_fit)
        return cls.of(inner, units)

    @property
    def numbers_examples(self) -> bool:
        return True

    def unseeded(self) -> Self:
        return dataclasses.replace(self, units=dataclasses.replace(self.units, seed=0))

    def summarize(self, batch: Batch) -> Any:
        buckets = Buckets(Axes(), self.units.buckets_of(batch), self.units.buckets)
        return self.inner.summarize(along(batch, buckets))

    def faults(self, batch: Batch) -> Faults:
        faults = dict(self.inner.faults(batch))
        if self.units.cluster != self.inner.cluster:
            for fault, count in self.units.faults(batch).items():
                before = faults.get(fault)
                faults[fault] = count if before is None else before + count
        return faults

    def layout(self, batch: Batch) -> Layout:
        return self.inner.layout(batch).changed(resampled=True)

    def after(self, summary: Any, examples: int, is_interleaved: bool) -> Any:
        """Shift another worker's buckets, as it numbered its examples from 0 too.

        Clusters stay put.
        """
        # Processes take turns at a series, so their blocks of one number are one unit.
        if self.units.cluster is not None or (self.units.block and is_interleaved):
            return summary
        return self.inner.rotated(summary, -(-examples // (self.units.block or 1)))
