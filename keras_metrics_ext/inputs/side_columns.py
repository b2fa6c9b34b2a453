"""Columns of the model's inputs that say which group or query an example belongs to."""

import hashlib
import numbers
from collections.abc import Mapping
from typing import Any

import numpy as np

from keras_metrics_ext.backend import backend, device, ops
from keras_metrics_ext.backend.types import Tensor
from keras_metrics_ext.inputs.batch import Batch
from keras_metrics_ext.inputs.containers import HoldsText, Unreadable, as_tensor, is_tensor
from keras_metrics_ext.inputs.faults import BAD_GROUP_ID, INEXACT_ID, Faults
from keras_metrics_ext.inputs.gathered import Uneven
from keras_metrics_ext.inputs.shapes import fits_column

_HOW = (
    "In `fit` and `evaluate` it is read from the model's inputs, unless our hooks are off or "
    "missing; then use `kme.evaluate`. Elsewhere, pass `x=`."
)


def _spelt_as_its_categories(column: Any) -> Any:
    """Beside a missing value, pandas would turn the band (0, 50] into (0.0, 50.0]."""
    categories = getattr(getattr(column, "dtype", None), "categories", None)
    if categories is None or not hasattr(categories, "left"):
        return column
    names = np.array([*map(str, categories), None], object)
    return names[np.asarray(getattr(column, "cat", column).codes)]


def side_column(x: Any, by: str | int) -> Any:
    """The column as the user holds it."""
    if x is None:
        raise ValueError(f"This metric needs the column {by!r}. {_HOW} Received: x=None")
    if isinstance(x, list | tuple) and len(x) == 1 and hasattr(x[0], "shape"):
        x = x[0]
    has_keys = isinstance(x, Mapping) or hasattr(x, "columns")
    if has_keys and by in x:
        return _spelt_as_its_categories(x[by])
    if isinstance(by, int) and not isinstance(x, Mapping) and not _is_several_inputs(x):
        table = x if is_tensor(x) else np.asarray(x, None if hasattr(x, "shape") else object)
        if len(table.shape) == 2 and -table.shape[1] <= by < table.shape[1]:
            return table[:, by]
    came = f"the keys {list(x)}" if has_keys else f"shape {getattr(x, 'shape', type(x).__name__)}"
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


def as_ids(column: Any) -> Any:
    """Names as whole numbers; any other column as it is."""
    if is_tensor(column):
        return column
    values = np.asarray(column)
    if not holds_names(values):
        return column
    names, places = np.unique(values.astype(str), return_inverse=True)
    digests = b"".join(hashlib.blake2b(name.encode(), digest_size=8).digest() for name in names)
    return np.frombuffer(digests, "int64")[places]


def id_column(batch: Batch, by: str | int) -> Tensor:
    """Each example's query or cluster: any whole number, or outside a model a name."""
    return one_for_each_example(as_ids(side_column(batch.x, by)), by, batch)


def exact_below(dtype: str) -> float:
    """From where on a float dtype cannot hold every whole number."""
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


def is_missing_value(value: Any) -> bool:
    """None, NaN, or one of pandas's markers."""
    return not isinstance(value, str) and str(value) in ("None", "nan", "<NA>", "NaT")


def holds_names(values: np.ndarray) -> bool:
    """Whether any value is text, or another object that is no number, such as an interval."""
    return values.dtype.kind in "SUO" and any(
        not isinstance(value, numbers.Number | np.bool_) and not is_missing_value(value)
        for value in values.flat
    )


def side_columns(x: Any) -> dict[Any, Any]:
    """Those of a dict or a table that have one value for each example, as arrays."""
    names = x if isinstance(x, Mapping) else getattr(x, "columns", ())
    columns = {
        name: side_column(x, name) for name in names if not isinstance(x[name], Mapping | Uneven)
    }
    arrays = {k: device.to_numpy(v) if is_tensor(v) else np.asarray(v) for k, v in columns.items()}
    return {name: array.ravel() for name, array in arrays.items() if array.size == len(array)}
