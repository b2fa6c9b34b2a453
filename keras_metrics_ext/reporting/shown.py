"""Picks the inputs and side columns that a report shows, which are only those asked for."""

from typing import Any

import numpy as np

from keras_metrics_ext.core.arguments import refusal
from keras_metrics_ext.inputs.gate import as_array
from keras_metrics_ext.inputs.pieces import length_of
from keras_metrics_ext.inputs.side_columns import side_column
from keras_metrics_ext.inputs.tables import column_names


def shown_inputs(inputs: Any, count: int) -> Any:
    """Check `report`'s `inputs` argument, and return it as an array or as None."""
    if inputs is None or inputs is False:
        return None
    if inputs is True:
        allowed = "the examples' texts, images or series. Only `Predictions.report` has kept them"
        raise refusal("inputs", allowed, inputs)
    inputs = as_array(inputs)
    if length_of(inputs) != count:
        raise refusal("inputs", f"one for each of {count:,} examples", length_of(inputs))
    return inputs


def shown_columns(columns: Any, x: Any, index: Any) -> dict[str, Any]:
    """Look up each name in `columns` among the side columns, and then in the pandas index."""
    names = (
        [columns] if isinstance(columns, str | int) else list(() if columns is None else columns)
    )
    known = column_names(x) or []
    levels = [] if index is None else [name for name in index.names if name is not None]
    found = {}
    for name in names:
        if name in known or (isinstance(name, int) and x is not None):
            values = as_array(side_column(x, name))
        elif name in levels:
            values = np.asarray(index.get_level_values(name), object)
        elif name == "index" and index is not None:
            values = np.asarray(index, object)
        else:
            choices = [*known, *levels, *([] if index is None else ["index"])]
            raise refusal("columns", f"among the side columns and the index, {choices}", name)
        is_flat = isinstance(values, np.ndarray) and values.size == len(values)
        found[str(name)] = np.asarray(values).ravel() if is_flat else values
    return found
