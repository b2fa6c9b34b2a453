"""The one way in for users' data: whatever holds it becomes NumPy, with notes of what it said.

Nothing is refused here. What stays unreadable is for a reader to explain, which knows the task.
"""

import itertools
import numbers
import sys
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from keras_metrics_ext.backend import device
from keras_metrics_ext.backend.types import NAN
from keras_metrics_ext.inputs.annotated import Uneven, annotated
from keras_metrics_ext.inputs.tables import as_table, table_values


def is_missing_value(value: Any) -> bool:
    """Return whether a value is None, NaN, or one of pandas's markers for a missing value."""
    return not isinstance(value, str) and str(value) in ("None", "nan", "<NA>", "NaT")


def holds_names(values: np.ndarray) -> bool:
    """Return whether any value is text, or another object that is no number, such as an
    interval.
    """
    return values.dtype.kind in "SUO" and any(
        not isinstance(value, numbers.Number | np.bool_) and not is_missing_value(value)
        for value in values.flat
    )


def first_leaf(data: Any) -> Any:
    """Return the first value of nested lists or arrays that is not missing."""
    if not (isinstance(data, list | tuple) or isinstance(data, np.ndarray) and data.ndim):
        return data
    return next((leaf for leaf in map(first_leaf, data) if leaf is not None), None)


def _of_tensor(tensor: Any) -> Any:
    """Convert a tensor to an array. It may belong to another framework than the backend."""
    if hasattr(tensor, "row_splits"):
        return as_array(tensor.to_list())
    if hasattr(tensor, "dense_shape"):
        tensor = sys.modules["tensorflow"].sparse.to_dense(tensor)
    mask = device.mask_of(tensor)
    if hasattr(tensor, "detach"):
        tensor = tensor.detach().cpu().to_dense()
        tensor = tensor.float() if "bfloat16" in str(tensor.dtype) else tensor
    values = _plain(np.asarray(tensor.numpy() if hasattr(tensor, "numpy") else tensor))
    return values if mask is None else annotated(values, mask=as_array(mask))


def _of_rows(rows: Sequence[Any]) -> Any:
    """Convert rows of numbers that may differ in length."""
    arrays = [np.asarray(as_array(row)) for row in rows]
    filled = next((array for array in arrays if array.size), arrays[0])
    arrays = [x if x.size else np.zeros((0, *filled.shape[1:]), filled.dtype) for x in arrays]
    runs = [np.stack(list(run)) for _, run in itertools.groupby(arrays, np.shape)]
    return runs[0] if len(runs) == 1 else Uneven(runs)


def _of_objects(values: np.ndarray) -> Any:
    first = first_leaf(values)
    if isinstance(first, bytes):
        return np.frompyfunc(lambda x: x.decode() if isinstance(x, bytes) else x, 1, 1)(values)
    if isinstance(first, str | Mapping) or not values.size:
        return values
    if values.ndim == 1 and all(np.ndim(item) for item in values):
        return _of_rows(values.tolist())
    if holds_names(values):
        return values
    is_missing = np.vectorize(is_missing_value, [bool])(values)
    return np.array(np.where(is_missing, NAN, values).tolist())


def _plain(values: np.ndarray) -> Any:
    if values.dtype.kind in "OS":
        return _of_objects(values.astype(object, copy=False))
    return (
        values.astype("float32")
        if values.dtype.kind == "V" and "float" in values.dtype.name
        else values
    )


def _of_list(items: Any) -> Any:
    first = first_leaf(items)
    if isinstance(first, np.ndarray):  # Keras's adapters make an array of each string.
        return _of_list([item.item() if np.ndim(item) == 0 else item for item in items])
    if hasattr(first, "shape") and not isinstance(first, np.generic):
        return _of_rows(items)
    try:
        # Use objects, or every string would take the memory of the longest.
        return _plain(np.array(items, object if isinstance(first, str | bytes) else None))
    except ValueError:
        return _of_objects(np.fromiter(items, object, len(items)))


def as_array(data: Any) -> Any:
    """Convert users' data to an array, a dict of arrays, or `Uneven` rows.

    A sparse matrix stays one.
    """
    if isinstance(data, np.ndarray):
        return _plain(data) if type(data) is np.ndarray else data
    if data is None or isinstance(data, Uneven | str | bytes | numbers.Number | np.generic):
        return data
    if isinstance(data, Mapping):
        return {key: as_array(value) for key, value in data.items()}
    if isinstance(data, list | tuple | range):
        return _of_list(data)
    if hasattr(data, "tocsr"):
        return data.tocsr()
    if (table := as_table(data)) is not None:
        values, heading = table_values(table)
        return annotated(_plain(values), heading=heading)
    if any(hasattr(data, name) for name in ("numpy", "__array__", "dense_shape")):
        return _of_tensor(data)
    return data


def lined_up(y_true: Any, y_pred: Any) -> Any:
    """Pad ragged labels to the shape of padded predictions, as a masked array."""
    is_padded = isinstance(y_pred, np.ndarray) and y_pred.ndim > 1
    if not (isinstance(y_true, Uneven) and is_padded and len(y_true) == len(y_pred)):
        return y_true
    longest = max(batch.shape[1] for batch in y_true.batches)
    # Beside one row of scores, a list of labels could be class ids as well as positions.
    if y_pred.ndim == 2 and y_pred.dtype.kind == "f" or y_true.batches[0].ndim < 2:
        return y_true
    first = y_true.batches[0]
    padded = np.ma.masked_array(
        np.zeros((len(y_true), max(longest, y_pred.shape[1]), *first.shape[2:]), first.dtype), True
    )
    for start, batch in zip(y_true.bounds, y_true.batches, strict=False):
        padded[start : start + len(batch), : batch.shape[1]] = batch
    return padded
