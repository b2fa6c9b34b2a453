"""Several models' predictions of one data set, resampled alike so that they can be paired."""

import copy
import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from keras_metrics_ext.backend import on_host
from keras_metrics_ext.backend.types import INF
from keras_metrics_ext.core.arguments import checked
from keras_metrics_ext.core.arrays import Data, state_view_of
from keras_metrics_ext.core.composite import MEMBER
from keras_metrics_ext.core.copies import copy_of
from keras_metrics_ext.core.keys import Key, Role, keyed
from keras_metrics_ext.core.reading import explained_results
from keras_metrics_ext.inputs.containers import Unreadable, as_tensor
from keras_metrics_ext.inputs.pieces import length_of
from keras_metrics_ext.inputs.side_columns import id_values
from keras_metrics_ext.inputs.units import Units
from keras_metrics_ext.intervals.estimates import Estimate
from keras_metrics_ext.wrappers.bootstrap import Bootstrap


class _OfKnownData(Bootstrap):
    """With all data at hand, units that are few enough get a bucket each, and no chance."""

    _known: Units | None = None

    def units(self) -> Units:
        return self._known or super().units()


class Scored:
    """One model's keys, each with its estimate."""

    @on_host()
    def __init__(self, bootstrap: Bootstrap, data: Data, y_pred: Any) -> None:
        self.y_pred = y_pred
        self._metric = bootstrap.metric
        state_view = state_view_of(bootstrap, data, y_pred)
        # Resamples are drawn later, by when the user may have reused the arrays.
        snapshots = {s: copy.deepcopy(state_view.snapshot(s)) for s in bootstrap._statistics}
        state_view = state_view.through(snapshots.get)
        results = explained_results(self._metric, bootstrap.unresampled(state_view))
        self.keys = {name: Key(r.direction, r.role) for r in results for name in r.keys}
        self._resamples = bootstrap.resamples(state_view)
        found = self._metric._estimates(self._resamples)
        self.estimates: dict[str, Estimate] = {name: found[name][0] for name in self.keys}

    @property
    def compared_keys(self) -> list[str]:
        return [name for name, key in self.keys.items() if key.role is not Role.THRESHOLD]

    @functools.cached_property
    def draws(self) -> dict[str, np.ndarray]:
        """By key, the value on each bootstrap resample."""
        with on_host():
            return keyed(self._metric._results(self._resamples.drawn))


class Resampler:
    """Takes `Bootstrap`'s arguments."""

    @on_host()
    def __init__(self, data: Data, metric: Any, **options: Any) -> None:
        self.data = data
        bootstrap = _OfKnownData(checked("metric", MEMBER, metric), **options)
        units = bootstrap.units()
        self._unit_of_row = np.arange(length_of(data.y_true)) // (units.block or 1)
        ids = None
        if units.cluster is not None:
            column = np.asarray(id_values(data.x, units.cluster)).reshape(-1)
            ids, self._unit_of_row = np.unique(column, return_inverse=True)
        count = self._unit_of_row.max(initial=0) + 1
        units = dataclasses.replace(units, known_ids=ids)
        if count <= units.buckets:
            units = dataclasses.replace(units, buckets=max(int(count), 2), all_fit=True)
        self.bootstrap = copy_of(bootstrap, _known=units)

    def score(self, y_pred: Any) -> Scored:
        return Scored(self.bootstrap, self.data, y_pred)

    @on_host()
    def differing_units(self, first: Sequence[Scored], second: Sequence[Scored]) -> float:
        """In how many units any two of the models' predictions differ, where that can be told."""
        try:
            base, *others = (as_tensor(model.y_pred) for model in (*first, *second))
        except Unreadable:
            return INF
        differs = np.zeros(len(base), bool)
        for other in others:
            if other.size != base.size or len(other) != len(base):
                return INF
            width = math.prod(base.shape[1:])
            own, theirs = (x.reshape(len(base), width) for x in (base, other))
            differs |= ((own != theirs) & ((own == own) | (theirs == theirs))).any(axis=1)
        return len(np.unique(self._unit_of_row[differs]))
