"""The batches of whatever `Model.evaluate` takes, as NumPy arrays."""

import itertools
import numbers
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple, cast

import keras
import numpy as np

from keras_metrics_ext.backend import device
from keras_metrics_ext.backend.types import INF
from keras_metrics_ext.core.arguments import checked, integer, optional
from keras_metrics_ext.core.fingerprints import fingerprint
from keras_metrics_ext.inputs.containers import is_tensor
from keras_metrics_ext.inputs.pieces import in_batches, length_of

_ENDLESS = "Pass `steps=`, or data that ends"
# Data of unknown length is taken to have no end after so many batches,
_MOST_BATCHES = 100_000
# or once its first batch has come back so often.
_MOST_RETURNS = 10


class ModelBatch(NamedTuple):
    x: Any
    y: Any
    sample_weight: Any


def as_arrays(data: Any) -> Any:
    """Tensors, and the lists that a `DataLoader` makes of strings, as arrays in their structure."""
    if isinstance(data, Mapping):
        return {key: as_arrays(value) for key, value in data.items()}
    if hasattr(data, "numpy") and not isinstance(data, keras.Variable):
        # It may be of another framework than the backend.
        return (data.detach().cpu() if hasattr(data, "detach") else data).numpy()
    if is_tensor(data):
        return device.to_numpy(data)
    if not isinstance(data, list | tuple) or not data:
        return data
    if all(isinstance(item, str | bytes | numbers.Number) for item in data):
        return np.asarray(data)
    return [as_arrays(item) for item in data]


def _count_of(data: Any) -> float | None:
    """How many batches there are; None if that is unknown."""
    if hasattr(data, "cardinality"):
        count = int(data.cardinality())
        return {-1: INF, -2: None}.get(count, count)
    if isinstance(data, keras.utils.PyDataset):
        return INF if data.num_batches is None else data.num_batches
    try:
        return len(data)
    except TypeError:
        return None


class Batches:
    """Reads `data` anew each time that it is iterated over."""

    def __init__(self, data: Any, batch_size: int, steps: int | None = None) -> None:
        self._data = data
        self._batch_size = checked("batch_size", integer(1), batch_size)
        self._steps = checked("steps", optional(integer(1)), steps)
        is_arrays = isinstance(data, tuple) and len(data) in (2, 3)
        if not is_arrays and (hasattr(data, "shape") or isinstance(data, Mapping | tuple | str)):
            raise ValueError(
                "`data` must be `(x, y)`, `(x, y, sample_weight)`, or a data set of such batches. "
                f"Received: a {type(data).__name__}"
            )
        count = -(-length_of(_first_array(data[1])) // batch_size) if is_arrays else _count_of(data)
        if count == INF and steps is None:
            raise ValueError(f"`data` never ends. {_ENDLESS}, such as that before `.repeat()`.")
        # None if unknown.
        self.count = int(min(count or INF, steps)) if steps else cast(int | None, count)

    def _given(self) -> Iterable[Any]:
        data = self._data
        if isinstance(data, tuple):
            batches = in_batches(self._batch_size, _first_array(data[1]), *data)
            return (tuple(batch[1:]) for batch in batches if self.count)
        if isinstance(data, keras.utils.PyDataset):
            return map(data.__getitem__, range(self.count or 0))
        return data.as_numpy_iterator() if hasattr(data, "as_numpy_iterator") else data

    def __iter__(self) -> Iterator[ModelBatch]:
        batches = map(_unpacked, itertools.islice(self._given(), self._steps))
        return _refusing_no_end(batches) if self.count is None else batches


def _first_array(y: Any) -> Any:
    """Of the labels of a model with several outputs."""
    is_several = isinstance(y, list | tuple) and 0 < len(y) < 32 and hasattr(y[0], "ndim")
    return y[0] if is_several and y[0].ndim and len(y[0]) != len(y) else y


def _unpacked(batch: Any) -> ModelBatch:
    if not isinstance(batch, list | tuple) or len(batch) not in (2, 3):
        raise ValueError(
            "Each batch must be `(x, y)` or `(x, y, sample_weight)`; give arrays as one such "
            f"tuple. Received: a {type(batch).__name__} as a batch"
        )
    x, y, weights = map(as_arrays, (*batch, None)[:3])
    if isinstance(y, numbers.Number | str | bytes) or getattr(y, "ndim", 1) == 0:
        raise ValueError("The data gives single examples. Batch it, as in `data.batch(32)`.")
    return ModelBatch(x, y, weights)


def _refusing_no_end(batches: Iterable[ModelBatch]) -> Iterator[ModelBatch]:
    first = None
    returns = 0
    for index, batch in enumerate(batches):
        # A sample of the labels is enough to see that most batches differ from the first.
        labels = fingerprint(keras.tree.flatten(batch.y)[0][:4])
        first = first or (labels, fingerprint(batch))
        returns += labels == first[0] and fingerprint(batch) == first[1]
        if index >= _MOST_BATCHES or (returns > _MOST_RETURNS and _is_wide(batch)):
            raise ValueError(
                f"`data` seems to have no end: it has given {index:,} batches, and its first "
                f"{returns:,} time(s). {_ENDLESS}."
            )
        yield batch


def _is_wide(batch: ModelBatch) -> bool:
    """Whether it holds too many numbers to come again by chance."""
    return sum(np.size(part) for part in keras.tree.flatten(batch)) >= 16
