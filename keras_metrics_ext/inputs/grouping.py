"""Finds each example's group, from side columns and the names that the user gave."""

import dataclasses
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from keras_metrics_ext.backend import backend, ops
from keras_metrics_ext.backend.types import Tensor
from keras_metrics_ext.inputs.annotated import notes_of
from keras_metrics_ext.inputs.batch import Batch
from keras_metrics_ext.inputs.containers import is_tensor
from keras_metrics_ext.inputs.gate import as_array, holds_names, is_missing_value
from keras_metrics_ext.inputs.shapes import as_float
from keras_metrics_ext.inputs.side_columns import one_for_each_example, side_column


def _places_of_names(values: np.ndarray, names: tuple[str, ...]) -> np.ndarray:
    """Return each name's index.

    It is NaN for a missing name, and `len(names)` for an unknown one.
    """
    places = {name: place for place, name in enumerate(names)}
    distinct, ids = np.unique(values.astype(str), return_inverse=True)
    found = np.array([places.get(name, len(names)) for name in distinct], "float64")[ids]
    if values.dtype != object:
        return found
    return np.where(np.vectorize(is_missing_value, [bool])(values), np.nan, found)


def _as_numbers(names: tuple[str, ...]) -> list[float] | None:
    try:
        values = [float({"True": 1, "False": 0}.get(name, name)) for name in names]
    except ValueError:
        return None
    # Numbers that float32 cannot tell apart could not be matched in a step.
    are_distinct = len(set(np.array(values, "float32").tolist())) == len(values)
    return values if are_distinct and all(map(math.isfinite, values)) else None


def _places_of_numbers(ids: Tensor, names: tuple[str, ...]) -> Tensor:
    """Map ids to groups whose names are numbers, so that an id equal to a name is that group.

    Any other id is an index into the names, unless some index is also a name, which is ambiguous.
    """
    values = _as_numbers(names)
    if values is None or values == list(range(len(names))):
        return ids
    dtype = "float64" if backend.is_host and backend.dtype_of(ids) != "float32" else "float32"
    ids = ops.cast(ids, dtype)
    matches = ops.expand_dims(ids, 1) == ops.convert_to_tensor(values, dtype)
    places = ops.cast(ops.argmax(ops.cast(matches, "int32"), axis=1), dtype)
    if any(value in range(len(names)) and value != place for place, value in enumerate(values)):
        ids = ops.where(ids >= 0, float(len(names)), ids)
    return ops.where(ops.any(matches, axis=1), places, ids)


@dataclasses.dataclass(frozen=True)
class Grouping:
    """Some side columns, and the names of the groups in each. Several give intersections."""

    by: tuple[str | int, ...]
    groups: tuple[tuple[str, ...], ...]

    @property
    def size(self) -> int:
        """Return the number of groups, plus one for the examples that are in none."""
        return math.prod(map(len, self.groups)) + 1

    def _column(self, batch: Batch, by: str | int, names: tuple[str, ...]) -> Tensor:
        column = side_column(batch.x, by)
        if not is_tensor(column) and (values := np.asarray(column)).dtype.kind in "SUO":
            if holds_names(values):
                return one_for_each_example(_places_of_names(values, names), by, batch)
            column = np.where(np.vectorize(is_missing_value, [bool])(values), np.nan, values)
        return _places_of_numbers(one_for_each_example(column, by, batch), names)

    def _columns(self, batch: Batch) -> Iterator[tuple[Tensor, int]]:
        """Yield each column with its number of groups. An id of -1 is no group, as in pandas."""
        for by, names in zip(self.by, self.groups, strict=True):
            column = self._column(batch, by, names)
            if backend.dtype_of(column) not in ("int32", "int64"):
                column = as_float(column)
                column = ops.where(column == column, column, -1.0)
            yield column, len(names)

    def places(self, batch: Batch) -> Tensor:
        """Return each example's group, as an index that is always in range."""
        places = None
        for column, count in self._columns(batch):
            ids = ops.clip(ops.cast(column, "int32"), -1, count - 1)
            if places is not None:
                ids = ops.where(ids < 0, ids, places * count + ids)
            places = ids
        # A negative id is in no group.
        return ops.where(ids < 0, self.size - 1, ids)

    def count_unknown_ids(self, batch: Batch) -> Tensor | None:
        """Count the ids that name no group."""
        examples = batch.reducer.of_examples()
        counts = [
            examples.count(ops.clip(ops.floor(column), -1.0, count - 1.0) != column)
            if "float" in backend.dtype_of(column)
            else examples.count_outside(as_float(column), -1, count - 1)
            for column, count in self._columns(batch)
        ]
        found = [as_float(count) for count in counts if count is not None]
        return sum(found[1:], found[0]) if found else None


def names_in(column: Any) -> list[str]:
    """List the groups in a column, in the order of its categories or else sorted."""
    column = as_array(column)
    values = set(np.asarray(column).ravel().tolist())
    known = [value for value in values if not is_missing_value(value)]
    if holds_names(np.array(known, object)):
        texts = set(map(str, known))
        return [
            name for name in notes_of(column).heading.categories or sorted(texts) if name in texts
        ]
    return [f"{value:.15g}" if isinstance(value, float) else str(value) for value in sorted(known)]
