"""Tables and columns of pandas, Polars, Arrow and their kin, through narwhals."""

import sys
from collections.abc import Mapping
from typing import Any

import keras
import numpy as np

from keras_metrics_ext.inputs.annotated import Heading


def _library_of(data: Any) -> str:
    return type(data).__module__.partition(".")[0]


def as_table(data: Any) -> Any:
    """Wrap `data` as a narwhals frame or series. Return None if it is neither."""
    if _library_of(data) in ("builtins", "numpy", "keras_metrics_ext") or keras.ops.is_tensor(data):
        return None
    import narwhals.stable.v2 as nw

    # These hold a column or a table too, but narwhals takes only their libraries' main types.
    if _library_of(data) == "pandas" and not hasattr(data, "iloc") and np.ndim(data) == 1:
        data = sys.modules["pandas"].Series(data)
    elif _library_of(data) == "pyarrow" and isinstance(data, sys.modules["pyarrow"].Array):
        data = sys.modules["pyarrow"].chunked_array([data])
    elif _library_of(data) == "pyarrow" and isinstance(data, sys.modules["pyarrow"].RecordBatch):
        data = sys.modules["pyarrow"].table(data)
    table = nw.from_native(data, pass_through=True, eager_only=True, allow_series=True)
    return table if isinstance(table, nw.DataFrame | nw.Series) else None


def column_names(data: Any) -> list[Any] | None:
    """Return the keys of a dict, or the columns of a table, or None for anything else."""
    return list(data) if isinstance(data, Mapping) else getattr(as_table(data), "columns", None)


def row_names(*candidates: Any) -> Any:
    """Return the first pandas index among them, or None if there is none."""
    leaves = (
        leaf
        for data in candidates
        for leaf in (data.values() if isinstance(data, Mapping) else [data])
    )
    return next((leaf.index for leaf in leaves if hasattr(leaf, "iloc")), None)


def _heading_of(series: Any) -> Heading:
    name = None if series.name in (None, "") else (str(series.name),)
    kind = type(series.dtype).__name__
    is_pandas = series.implementation.is_pandas_like()
    # Arrow's dictionaries and Polars's Categoricals are in the order of first appearance.
    is_declared = (
        kind == "Enum"
        or series.implementation.is_pyarrow()
        and kind == "Categorical"
        and series.to_native().type.ordered
    )
    if not (is_declared or is_pandas and kind == "Categorical"):
        return Heading(name)
    own = series.to_native().dtype if is_pandas else series.dtype
    found = (
        list(own.categories)
        if hasattr(own, "categories")
        else series.cat.get_categories().to_list()
    )
    return Heading(name, tuple(map(str, found)), bool(is_declared) or found != sorted(found))


def _values_of(series: Any) -> np.ndarray:
    """Convert a series.

    Missing values become NaN among numbers, NaT among dates, and otherwise None.
    """
    if series.dtype.is_numeric() or series.dtype.is_temporal():
        return np.asarray(series.to_numpy())
    native = series.to_native()
    categories: Any = getattr(getattr(native, "dtype", None), "categories", None)
    if hasattr(categories, "left"):  # Beside a missing value, (0, 50] would become (0.0, 50.0].
        return np.array([*map(str, categories), None], "O")[np.asarray(native.cat.codes)]
    values = np.fromiter(series.to_list(), object, len(series))
    values[np.asarray(series.is_null().to_numpy(), bool)] = None
    return values


def table_values(table: Any) -> tuple[np.ndarray, Heading]:
    if not hasattr(table, "columns"):
        return _values_of(table), _heading_of(table)
    names = (
        None if table.columns == list(range(len(table.columns))) else tuple(map(str, table.columns))
    )
    if all(dtype.is_numeric() for dtype in table.schema.dtypes()):
        return np.asarray(table.to_numpy()), Heading(names)
    columns = list(table.iter_columns())
    values = np.stack([_values_of(column).astype(object) for column in columns], axis=1)
    heading = _heading_of(columns[0]) if len(columns) == 1 else Heading()
    return values, heading._replace(columns=names)
