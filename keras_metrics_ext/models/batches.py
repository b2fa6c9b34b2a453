"""The batches of whatever `Model.evaluate` takes, as NumPy arrays."""

import itertools
import numbers
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple, cast

import keras
import numpy as np

from keras_metrics_ext.backend.types import INF
from keras_metrics_ext.core.arguments import checked, integer, optional
from keras_metrics_ext.core.fingerprints import fingerprint
from keras_metrics_ext.inputs.gate import as_array, first_leaf
from keras_metrics_ext.inputs.pieces import in_batches, length_of
from keras_metrics_ext.inputs.tables import column_names, row_names
from keras_metrics_ext.inputs.user_warnings import warn
from keras_metrics_ext.keras_hooks.data_sets import batches_of

_ENDLESS = "Pass `steps=`, or data that ends"
# Data of unknown length gets a warning after this many batches.
_MANY_BATCHES = 100_000
# Such data is refused once it has repeated a whole pass this many times.
_MOST_PASSES = 10


class ModelBatch(NamedTuple):
    x: Any
    y: Any
    sample_weight: Any
    # It is False for raw text, from which a task's preprocessor makes the labels. `y` is then `x`.
    has_labels: bool = True


def _is_several(data: Any) -> bool:
    """Return whether a list holds a model's several inputs or outputs, and not the rows of one."""
    if not isinstance(data, list | tuple) or not data:
        return False
    is_tuple_of_lists = isinstance(data, tuple) and isinstance(data[0], list)
    return (
        is_tuple_of_lists or isinstance(data[0], Mapping) or len(getattr(data[0], "shape", ())) > 0
    )


def _is_raw_text(data: Any) -> bool:
    """Return whether it is one string for each example, with no labels."""
    is_flat = (isinstance(data, list) and data and isinstance(data[0], str | bytes)) or len(
        getattr(data, "shape", ())
    ) == 1
    return bool(is_flat) and len(data) > 0 and isinstance(first_leaf(as_array(data[:1])), str)


def as_arrays(data: Any) -> Any:
    """Convert a model's outputs, labels or weights to arrays, keeping their structure."""
    if isinstance(data, Mapping):
        return {key: as_arrays(value) for key, value in data.items()}
    return list(map(as_arrays, data)) if _is_several(data) else as_array(data)


def _as_inputs(x: Any) -> Any:
    """Convert inputs, keeping their structure. A table stays one, since a function may want it."""
    if isinstance(x, Mapping):
        return {key: _as_inputs(value) for key, value in x.items()}
    if _is_several(x):
        return (tuple if isinstance(x, tuple) else list)(map(_as_inputs, x))
    return x if column_names(x) else as_array(x)


def _count_of(data: Any) -> float | None:
    """Return how many batches there are, or None if that is unknown."""
    if hasattr(data, "cardinality"):
        count = int(data.cardinality())
        return {-1: INF, -2: None}.get(count, count)
    if isinstance(data, itertools.cycle):
        return INF
    if isinstance(data, keras.utils.PyDataset):
        return INF if data.num_batches is None else data.num_batches
    try:
        return len(data)
    except TypeError:
        return None


class Batches:
    """Reads `data` again each time that it is iterated over."""

    def __init__(self, data: Any, batch_size: int, steps: int | None = None) -> None:
        self._has_labels = not _is_raw_text(data)
        self._data = data = data if self._has_labels else (data, data)
        self._batch_size = checked("batch_size", integer(1), batch_size)
        self._steps = checked("steps", optional(integer(1)), steps)
        is_arrays = isinstance(data, tuple) and len(data) in (2, 3)
        if not is_arrays and (hasattr(data, "shape") or isinstance(data, Mapping | tuple | str)):
            raise ValueError(
                "`data` must be `(x, y)`, `(x, y, sample_weight)`, or a data set of such batches. "
                f"Received: a {type(data).__name__}"
            )
        # The pandas index of the data, if it has one.
        self.index = row_names(data[1], data[0]) if is_arrays else None
        if is_arrays:
            y = data[1] if _first_array(data[1]) is not data[1] else as_array(data[1])
            self._data = data = (_as_inputs(data[0]), as_arrays(y), *map(as_arrays, data[2:]))
        # The whole of `x`, if the data is arrays.
        self.inputs = data[0] if is_arrays else None
        count = -(-length_of(_first_array(data[1])) // batch_size) if is_arrays else _count_of(data)
        if count == INF and steps is None:
            raise ValueError(
                f"`data` never ends. {_ENDLESS}, such as the data set before `.repeat()`."
            )
        # It is None if the number of batches is unknown.
        self.count = int(min(count or INF, steps)) if steps else cast(int | None, count)

    def _given(self) -> Iterable[ModelBatch]:
        data = self._data
        if isinstance(data, tuple):
            batches = in_batches(self._batch_size, _first_array(data[1]), *data)
            return (
                ModelBatch(*cast(Any, (*batch[1:], None)[:3]))._replace(has_labels=self._has_labels)
                for batch in batches
                if self.count
            )
        return map(_unpacked, batches_of(data))

    def __iter__(self) -> Iterator[ModelBatch]:
        batches = itertools.islice(self._given(), self._steps)
        return _refusing_no_end(batches) if self.count is None else batches


def _first_array(y: Any) -> Any:
    """Return the first output's labels if `y` lists several outputs, and otherwise `y`."""
    is_several = isinstance(y, list | tuple) and 0 < len(y) < 32 and hasattr(y[0], "ndim")
    return y[0] if is_several and y[0].ndim and len(y[0]) != len(y) else y


def _unpacked(batch: Any) -> ModelBatch:
    if _is_raw_text(batch):
        return ModelBatch(texts := as_array(batch), texts, None, has_labels=False)
    if not isinstance(batch, list | tuple) or len(batch) not in (2, 3):
        raise ValueError(
            "Each batch must be `(x, y)` or `(x, y, sample_weight)`; give arrays as one such "
            f"tuple. Received: a {type(batch).__name__} as a batch"
        )
    x = _as_inputs(batch[0])
    y, weights = map(as_arrays, (*batch, None)[1:3])
    if isinstance(y, numbers.Number | str | bytes) or getattr(y, "ndim", 1) == 0:
        raise ValueError("The data gives single examples. Batch it, as in `data.batch(32)`.")
    return ModelBatch(x, y, weights)


class _Repeats:
    """Finds the shortest pass that a stream repeats, by Knuth, Morris and Pratt's prefix table."""

    def __init__(self) -> None:
        self._items: list[str] = []
        self._borders: list[int] = []

    def add(self, item: str) -> tuple[int, int]:
        """Take the next item. Return the length of the pass, and how often it has come."""
        border = self._borders[-1] if self._borders else 0
        while border and self._items[border] != item:
            border = self._borders[border - 1]
        border += bool(self._items) and self._items[border] == item
        self._items.append(item)
        self._borders.append(border)
        length = len(self._items) - border
        return length, len(self._items) // length


def _refusing_no_end(batches: Iterable[ModelBatch]) -> Iterator[ModelBatch]:
    first = repeats = None
    for index, batch in enumerate(batches):
        # Data that repeats must come back to its first batch. Until then, the labels are enough.
        labels = fingerprint(keras.tree.flatten(batch.y)[0][:4])
        first = first or (labels, fingerprint(batch))
        if index and not repeats and labels == first[0] and fingerprint(batch) == first[1]:
            repeats = _Repeats()
        length, passes = repeats.add(fingerprint(batch)) if repeats else (0, 0)
        # A run of equal batches, such as blank images, may still end, so it is allowed more
        # repeats.
        if passes >= (_MOST_PASSES if length > 1 and _is_wide(batch) else _MANY_BATCHES):
            raise ValueError(
                f"`data` seems to have no end: it has repeated the same {length:,} batch(es) "
                f"{passes:,} times. {_ENDLESS}."
            )
        if index == _MANY_BATCHES:
            message = f"`data` has given {index:,} batches so far. If it has no end, pass `steps=`."
            warn(message)
        yield batch


def _is_wide(batch: ModelBatch) -> bool:
    """Return whether a batch holds too many numbers to repeat by chance."""
    return sum(np.size(part) for part in keras.tree.flatten(batch[:3])) >= 16
