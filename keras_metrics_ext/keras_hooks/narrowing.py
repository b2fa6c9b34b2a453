"""Notices data that Keras or JAX cuts to 32 bits before any metric sees it, where that matters."""

import collections
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import keras
import numpy as np

from keras_metrics_ext.backend import device
from keras_metrics_ext.backend.types import FLOAT_MAX, INF
from keras_metrics_ext.core.family import descendants_of
from keras_metrics_ext.core.metric import Metric
from keras_metrics_ext.inputs.containers import is_tensor
from keras_metrics_ext.inputs.faults import InvalidInput
from keras_metrics_ext.keras_hooks import compiled

ROUNDED_TARGETS = InvalidInput(
    "float64 targets that Keras rounds to float32, which blurs their differences",
    "Subtract an offset such as their mean, or score the arrays with `kme.evaluate`.",
    is_counted=False,
)
WRAPPED_IDS = InvalidInput(
    "different ids that JAX cuts to the same 32 bits",
    "Number them from 0, for example with `np.unique(ids, return_inverse=True)`.",
    is_counted=False,
)
# Rounding moves a mean error by about the square of its size over the error's.
_TOLERATED_SHARE_OF_RANGE = 3e-4
_NUMBERS_AT_A_TIME = 2**16


class _Column:
    """What narrowing does to the values seen so far."""

    def __init__(self) -> None:
        self._least, self._greatest, self._rounding = INF, -INF, 0.0
        self._ids: dict[int, int] = {}
        self._has_collision = False

    def see(self, values: Any) -> None:
        dtype = str(getattr(values, "dtype", None) or getattr(values, "dtypes", ""))
        if "float64" in dtype:
            rows = max(_NUMBERS_AT_A_TIME // max(math.prod(values.shape[1:]), 1), 1)
            for start in range(0, values.shape[0], rows):
                part = getattr(values, "iloc", values)[start : start + rows]
                part = np.asarray(getattr(part, "toarray", lambda: part)(), "float64").ravel()  # noqa: B023
                part = part[np.abs(part) <= FLOAT_MAX]
                self._least = part.min(initial=self._least)
                self._greatest = part.max(initial=self._greatest)
                self._rounding = np.abs(part - part.astype("float32")).max(initial=self._rounding)
        elif "int64" in dtype and not device.has_float64:
            ids = np.asarray(values).ravel()
            if self._ids or not -(2**31) <= ids.min(initial=0) <= ids.max(initial=0) < 2**31:
                for whole in np.unique(ids).tolist():
                    self._has_collision |= self._ids.setdefault(whole % 2**32, whole) != whole

    @property
    def fault(self) -> InvalidInput | None:
        spread = self._greatest - self._least
        if self._rounding > _TOLERATED_SHARE_OF_RANGE * spread > 0:
            return ROUNDED_TARGETS
        return WRAPPED_IDS if self._has_collision else None


def _id_columns(metric: Metric) -> list[Any]:
    named = (
        getattr(each, name, None) for each in descendants_of(metric) for name in ("by", "cluster")
    )
    return [column for column in keras.tree.flatten(list(named)) if isinstance(column, str)]


class Narrowing:
    """Watches the labels, and the side columns that the model's metrics read."""

    def __init__(self, model: Any) -> None:
        self._columns = {
            name: _Column() for metric in compiled.objects_in(model) for name in _id_columns(metric)
        }
        self._labels: dict[Any, _Column] = collections.defaultdict(_Column)

    def see(self, x: Any, y: Any) -> None:
        for name, column in self._columns.items():
            if isinstance(x, Mapping) and name in x and "int" in str(getattr(x[name], "dtype", "")):
                column.see(x[name])
        for key, labels in (
            y.items() if isinstance(y, Mapping) else enumerate(keras.tree.flatten(y))
        ):
            if not is_tensor(labels) and len(getattr(labels, "shape", ())):
                self._labels[key].see(labels)

    def watching(self, batches: Callable[..., Iterable[Any]]) -> Callable[..., Iterator[Any]]:
        def watched(*args: Any, **kwargs: Any) -> Iterator[Any]:
            for batch in batches(*args, **kwargs):
                is_several = type(batch).__name__ == "PartialBatchList"
                for each in batch if is_several else [batch]:
                    self.see(*keras.utils.unpack_x_y_sample_weight(each)[:2])
                yield batch

        return watched

    def fault_of(self, model: Any, entry: compiled.Compiled) -> InvalidInput | None:
        """Tell whether narrowing has spoiled the labels or the ids that one metric reads."""
        name = entry.output
        names = list(getattr(model, "output_names", None) or ())
        keys = [name, names.index(name) if name in names else None] if name else list(self._labels)
        columns = [self._labels[key] for key in keys]
        columns += [self._columns.get(each, _Column()) for each in _id_columns(entry.metric)]
        return next(filter(None, (column.fault for column in columns)), None)
