"""With all data at hand, each unit gets a bucket of its own wherever that can be afforded.

The others are assigned by their content. Either way, neither a seed nor the order of rows matters.
"""

import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from keras_metrics_ext.backend import on_host
from keras_metrics_ext.core.arrays import Data
from keras_metrics_ext.core.composite import Composite, Transparent
from keras_metrics_ext.core.copies import copy_of
from keras_metrics_ext.core.metric import Metric
from keras_metrics_ext.inputs.gate import as_array
from keras_metrics_ext.inputs.pieces import length_of, piece_of
from keras_metrics_ext.inputs.ranks import ranks_by_content
from keras_metrics_ext.inputs.side_columns import id_values, side_columns
from keras_metrics_ext.inputs.units import Units
from keras_metrics_ext.state.along import Grouped, wraps
from keras_metrics_ext.state.readings import Readings
from keras_metrics_ext.state.rows import Rows
from keras_metrics_ext.wrappers.bootstrap import Bootstrap

# How many numbers the buckets of one statistic may hold together.
_MOST_NUMBERS = 2**23


def _numbers_in_a_bucket(summary: Any) -> int:
    if not isinstance(summary, Rows):
        return np.size(summary)
    return 2 * summary.blocks[0].shape[1] * math.prod(summary.axes)


class KnownUnits:
    """The resampling units of prepared data, given each model's predictions."""

    def __init__(self, data: Data, predictions: Sequence[Any]) -> None:
        self._data = data
        self._predictions = predictions
        self._count = length_of(data.y_true)
        self._needs_ranks = self._has_groups = False
        self._clusters = functools.cache(self._find_clusters)

    def _find_clusters(self, column: str | int) -> tuple[np.ndarray, np.ndarray]:
        ids = np.asarray(id_values(self._data.x, column)).reshape(-1)
        return np.unique(ids, return_inverse=True)

    def of_rows(self, units: Units) -> np.ndarray:
        """Return each example's unit."""
        if units.cluster is not None:
            return self._clusters(units.cluster)[1]
        return np.arange(self._count) // (units.block or 1)

    def _most_buckets(self, metric: Metric) -> int:
        if not metric._is_cheap_to_leave_out():
            return 0
        state = Readings(metric.name)
        try:
            call = self._data.call(self._predictions[0])
            state.update(metric._statistics, piece_of(call, slice(2), self._count))
        except ValueError:  # Scoring all the data will say what is wrong.
            return 0
        summaries = (snapshot.summary for snapshot in state.snapshots().values())
        return _MOST_NUMBERS // max(map(_numbers_in_a_bucket, summaries), default=1)

    @on_host()
    def for_bootstrap(self, bootstrap: Bootstrap) -> Units:
        units = dataclasses.replace(bootstrap.units(), are_known=True)
        statistics = bootstrap.metric._statistics
        columns = {units.cluster}
        if units.noun == "example":  # A query's rows are resampled as one.
            columns = {statistic.cluster for statistic in statistics}
        count = -(-self._count // (units.block or 1))
        if len(columns) == 1 and (column := columns.pop()) is not None:
            units = dataclasses.replace(units, known_ids=self._clusters(column)[0])
            count = len(self._clusters(column)[0])
        if count <= units.buckets or count <= self._most_buckets(bootstrap.metric):
            return dataclasses.replace(units, buckets=max(count, 2), all_fit=True)
        self._needs_ranks |= units.noun == "example"
        self._has_groups |= any(wraps(statistic, Grouped) for statistic in statistics)
        return units

    def told(self, metric: Any) -> Any:
        """Return the metric, with the units passed to each `Bootstrap` in it."""
        if isinstance(metric, Bootstrap):
            return copy_of(metric, _known_units=self.for_bootstrap(metric))
        is_resampled = any(statistic.numbers_examples for statistic in metric._statistics)
        is_open = isinstance(metric, Transparent) and isinstance(metric, Composite)
        return metric._rewrapped(self.told) if is_resampled and is_open else metric

    def data(self) -> Data:
        """Return the data, with the rank column that the units handed out so far need."""
        if not self._needs_ranks:
            return self._data
        y_true, weights, x, _ = self._data
        columns = (side_columns(x) or as_array(x)) if self._has_groups else None
        ranks = ranks_by_content([y_true, weights, columns], self._predictions, self._count)
        return self._data._replace(ranks=ranks)
