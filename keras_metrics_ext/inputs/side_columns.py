"""Columns of the model's inputs that say which group or query an example belongs to."""

import hashlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from keras_metrics_ext.backend import backend, ops
from keras_metrics_ext.backend.types import Tensor
from keras_metrics_ext.inputs.batch import Batch
from keras_metrics_ext.inputs.containers import HoldsText, Unreadable, as_tensor, is_tensor
from keras_metrics_ext.inputs.faults import BAD_GROUP_ID, INEXACT_ID, Faults
from keras_metrics_ext.inputs.gate import as_array, is_missing_value
from keras_metrics_ext.inputs.shapes import fits_column
from keras_metrics_ext.inputs.tables import column_names

_HOW = (
    "In `fit` and `evaluate` it is read from the model's inputs, unless our hooks are off or "
    "missing; then use `kme.evaluate`. Elsewhere, pass `x=`."
)


def side_column(x: Any, by: str | int) -> Any:
    """Return the column as a tensor, or as an array."""
    if x is None:
        raise ValueError(f"This metric needs the column {by!r}. {_HOW} Received: x=None")
    if isinstance(x, list | tuple) and len(x) == 1 and hasattr(x[0], "shape"):
        x = x[0]
    names = column_names(x)
    if names is not None and by in names:
        return x[by] if is_tensor(x[by]) else as_array(x[by])
    if isinstance(by, int) and not isinstance(x, Mapping) and not _is_several_inputs(x):
        if names is not None and -len(names) <= by < len(names):
            return as_array(x[names[by]])
        table: Any = x if is_tensor(x) or hasattr(x, "shape") else np.array(x, object)
        if len(table.shape) == 2 and -table.shape[1] <= by < table.shape[1]:
            column = table.tocsr()[:, [by]].toarray()[:, 0] if hasattr(x, "tocsr") else table[:, by]
            return column if is_tensor(column) else as_array(column)
    came = f"the keys {names}" if names else f"shape {getattr(x, 'shape', type(x).__name__)}"
    raise ValueError(
        f"`x` has no column {by!r}. `by` must be a key of a dict `x`, or a column number of a 2-D "
        f"`x`. Received: x with {came}"
    )


def _is_several_inputs(x: Any) -> bool:
    return isinstance(x, list | tuple) and any(hasattr(item, "shape") for item in x)


def one_for_each_example(column: Any, by: str | int, batch: Batch) -> Tensor:
    try:
        values = as_tensor(column)
    except HoldsText as fault:
        raise ValueError(f"The column {by!r} {fault} Give the model a number for each.") from None
    except Unreadable as fault:
        raise ValueError(f"The column {by!r} {fault}") from None
    examples = batch.reducer.shape[0]
    if not fits_column(tuple(values.shape), (examples if isinstance(examples, int) else None,)):
        raise ValueError(
            f"The column {by!r} must hold one value for each example. Received: shape "
            f"{tuple(values.shape)} for {examples} examples"
        )
    return ops.reshape(ops.stop_gradient(values), (-1,))


def id_values(x: Any, by: str | int) -> Any:
    """Return a column of queries or clusters, with names and dates as whole numbers."""
    values = side_column(x, by)
    if not isinstance(values, np.ndarray) or values.dtype.kind not in "SUOMm":
        return values
    values = np.asarray(values)
    is_dates = values.dtype.kind in "Mm"
    missing = np.sum(np.isnat(values)) if is_dates else sum(map(is_missing_value, values.flat))
    if missing:
        raise ValueError(
            f"The column {by!r} must give every row an id. Drop the rows that have none, or give "
            f"each an id of its own. Received: {missing:,} missing"
        )
    if is_dates:
        values = values.astype(f"{values.dtype.char}8[us]").view("int64")
    names, places = np.unique(values.astype(str), return_inverse=True)
    digests = b"".join(hashlib.blake2b(name.encode(), digest_size=8).digest() for name in names)
    return np.frombuffer(digests, "int64")[places]


def id_column(batch: Batch, by: str | int) -> Tensor:
    """Return each example's query or cluster: any whole number, or outside a model a name."""
    return one_for_each_example(id_values(batch.x, by), by, batch)


def exact_below(dtype: str) -> float:
    """Return the bound below which a float dtype holds every whole number."""
    return {"float64": 2.0**53, "float32": 2.0**24}.get(dtype, 2.0**8)


def id_faults(ids: Tensor, batch: Batch) -> Faults:
    dtype = backend.dtype_of(ids)
    if "float" not in dtype:
        return {}
    examples = batch.reducer.of_examples()
    return {
        BAD_GROUP_ID: examples.count(ids != ops.round(ids)),
        INEXACT_ID: examples.count(ops.abs(ids) >= exact_below(dtype)),
    }


def side_columns(x: Any) -> dict[Any, Any]:
    """Return the columns of a dict or a table that have one value for each example, as arrays."""
    columns = {name: as_array(x[name]) for name in column_names(x) or ()}
    arrays = {name: np.asarray(c) for name, c in columns.items() if isinstance(c, np.ndarray)}
    return {name: array.ravel() for name, array in arrays.items() if array.size == len(array)}
