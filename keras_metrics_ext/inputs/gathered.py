"""A model's outputs on the host, with what a plain array would lose: a mask, or uneven lengths."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from keras_metrics_ext.inputs.conventions import UNKNOWN, Convention


class ModelOutput(np.ndarray):
    """An array with its Keras mask and its model's convention, which its rows keep.

    Whatever is computed from it has neither.
    """

    _keras_mask: np.ndarray | None = None
    convention = UNKNOWN

    def __getitem__(self, index: Any) -> Any:
        values = np.asarray(self)[index]
        picks_rows = isinstance(index, slice) or (
            isinstance(index, np.ndarray | list) and np.ndim(index) == 1
        )
        if not picks_rows:
            return values
        mask = None if self._keras_mask is None else self._keras_mask[index]
        return as_output(values, mask, self.convention)

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        array = np.asarray(array)
        return array if array.ndim else array[()]

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return as_output, (np.asarray(self), self._keras_mask, self.convention)

    def __deepcopy__(self, memo: Any) -> Any:
        return as_output(np.array(self), self._keras_mask, self.convention)


def as_output(
    values: np.ndarray, mask: np.ndarray | None, convention: Convention = UNKNOWN
) -> np.ndarray:
    if mask is None and convention == UNKNOWN:
        return values.view(np.ndarray) if isinstance(values, ModelOutput) else values
    output = values.view(ModelOutput)
    output._keras_mask = mask
    output.convention = convention
    return output


def convention_of(y_pred: Any) -> Convention:
    y_pred = y_pred.batches[0] if isinstance(y_pred, Uneven) else y_pred
    return y_pred.convention if isinstance(y_pred, ModelOutput) else UNKNOWN


def with_convention(y_pred: Any, convention: Convention) -> Any:
    """Predictions that are no plain array, such as a detector's dict, have none."""
    if isinstance(y_pred, Uneven):
        return Uneven([with_convention(batch, convention) for batch in y_pred.batches])
    if not isinstance(y_pred, np.ndarray) or np.ma.isMaskedArray(y_pred):
        return y_pred
    return as_output(y_pred, getattr(y_pred, "_keras_mask", None), convention)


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
    """One array, or a dict or list of them, from those of each batch."""
    first = batches[0]
    if isinstance(first, Mapping):
        return {key: joined_batches([batch[key] for batch in batches]) for key in first}
    if first is None:
        return None
    if len({batch.shape[1:] for batch in batches}) > 1:
        return Uneven(batches)
    if any(map(np.ma.isMaskedArray, batches)):
        return np.ma.concatenate(batches)
    masks: list[Any] = [getattr(batch, "_keras_mask", None) for batch in batches]
    values = np.concatenate([np.asarray(batch) for batch in batches])
    mask = None if masks[0] is None else np.concatenate(masks)
    return as_output(values, mask, convention_of(first))


def is_one_prediction(outputs: Mapping[str, Any]) -> bool:
    """A detector's dict describes its objects, and is scored as a whole."""
    return "labels" in outputs and ("boxes" in outputs or "masks" in outputs)
