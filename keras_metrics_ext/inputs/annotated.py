"""Data on the host, with what a plain array would lose: a mask, names, or uneven lengths."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from keras_metrics_ext.inputs.conventions import UNKNOWN, Convention


class Heading(NamedTuple):
    """What a table or a column said of its values."""

    # A table's columns, unless they only count; or a single column's own name.
    columns: tuple[str, ...] | None = None
    categories: tuple[str, ...] | None = None
    # Whether someone chose the categories' order.
    is_ordered: bool = False


class Notes(NamedTuple):
    """What a plain array would lose."""

    mask: np.ndarray | None = None
    convention: Convention = UNKNOWN
    heading: Heading = Heading()


class AnnotatedArray(np.ndarray):
    """An array with notes, which its rows keep. Whatever is computed from it has none."""

    notes = Notes()

    @property
    def _keras_mask(self) -> np.ndarray | None:
        return self.notes.mask

    def __getitem__(self, index: Any) -> Any:
        values = np.asarray(self)[index]
        picks_rows = isinstance(index, slice) or (
            isinstance(index, np.ndarray | list) and np.ndim(index) == 1
        )
        if not picks_rows:
            return values
        mask = self.notes.mask
        return _with_notes(values, self.notes._replace(mask=None if mask is None else mask[index]))

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        array = np.asarray(array)
        return array if array.ndim else array[()]

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return _with_notes, (np.asarray(self), self.notes)

    def __deepcopy__(self, memo: Any) -> Any:
        return _with_notes(np.array(self), self.notes)


def _with_notes(values: np.ndarray, notes: Notes) -> np.ndarray:
    if notes.mask is None and notes[1:] == Notes()[1:]:
        return np.asarray(values)
    array = values.view(AnnotatedArray)
    array.notes = notes
    return array


def notes_of(data: Any) -> Notes:
    data = data.batches[0] if isinstance(data, Uneven) else data
    return data.notes if isinstance(data, AnnotatedArray) else Notes()


def annotated(data: Any, **notes: Any) -> Any:
    """Attach notes to an array. Anything else, such as a detector's dict, is returned as it is."""
    if isinstance(data, Uneven):
        return Uneven([annotated(batch, **notes) for batch in data.batches])
    if not isinstance(data, np.ndarray) or np.ma.isMaskedArray(data):
        return data
    return _with_notes(data, notes_of(data)._replace(**notes))


def in_column_order(data: Any, names: Sequence[str] | None) -> Any:
    """Reorder a table's columns, if it has exactly these names."""
    heading = notes_of(data).heading
    columns = heading.columns
    if not columns or not names or columns == tuple(names) or sorted(columns) != sorted(names):
        return data
    ordered = np.asarray(data)[:, [columns.index(name) for name in names]]
    return _with_notes(
        ordered, notes_of(data)._replace(heading=heading._replace(columns=(*names,)))
    )


class Uneven(Sequence[Any]):
    """The examples of batches that differ in length. Metrics score them batch by batch.

    Padding them to one length would take a filler that suits every metric, and none does.
    """

    def __init__(self, batches: Sequence[np.ndarray]) -> None:
        self.batches = batches
        # Where each batch starts, and where the last one ends.
        self.bounds = np.cumsum([0, *map(len, batches)])

    def __len__(self) -> int:
        return int(self.bounds[-1])

    def __getitem__(self, index: Any) -> Any:
        rows = range(len(self))[index]
        first = rows if isinstance(rows, int) else rows.start
        place = min(int(np.searchsorted(self.bounds, first, "right")), len(self.batches)) - 1
        start, end = self.bounds[place : place + 2]
        if isinstance(rows, int):
            return self.batches[place][rows - start]
        if rows.stop <= end and rows.step == 1:
            return self.batches[place][rows.start - start : rows.stop - start]
        return [self[row] for row in rows]

    def __repr__(self) -> str:
        return f"<{len(self):,} examples in {len(self.batches):,} batches of different lengths>"


def joined_batches(batches: Sequence[Any]) -> Any:
    """Concatenate batches into one array, or into a dict or list of arrays."""
    first = batches[0]
    if isinstance(first, Mapping):
        return {key: joined_batches([batch[key] for batch in batches]) for key in first}
    if first is None:
        return None
    batches = [part for batch in batches for part in getattr(batch, "batches", [batch])]
    if len({batch.shape[1:] for batch in batches}) > 1:
        return Uneven(batches)
    if any(map(np.ma.isMaskedArray, batches)):
        return np.ma.concatenate(batches)
    masks: list[Any] = [getattr(batch, "_keras_mask", None) for batch in batches]
    notes = notes_of(first)
    values = np.concatenate(
        [np.asarray(in_column_order(x, notes.heading.columns)) for x in batches]
    )
    mask = None if masks[0] is None else np.concatenate(masks)
    return _with_notes(values, notes._replace(mask=mask))


def is_one_prediction(outputs: Mapping[str, Any]) -> bool:
    """Return whether `outputs` is one prediction.

    A detector's dict of objects is scored as a whole.
    """
    return "labels" in outputs and ("boxes" in outputs or "masks" in outputs)
