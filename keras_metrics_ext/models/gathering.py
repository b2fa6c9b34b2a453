"""One pass over a data set, in which every model sees each batch."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import keras
import numpy as np

from keras_metrics_ext.core.types import Column
from keras_metrics_ext.inputs.gathered import ModelOutput, joined_batches
from keras_metrics_ext.inputs.side_columns import side_column
from keras_metrics_ext.models.batches import Batches
from keras_metrics_ext.models.forward import Forward, one_output


def _as_text(column: Any) -> Any:
    """TensorFlow holds strings as bytes."""
    if isinstance(column, Mapping):
        return {key: _as_text(value) for key, value in column.items()}
    if column is None or isinstance(column, ModelOutput | np.ma.MaskedArray):
        return column
    try:
        values = np.asarray(column)
    except ValueError:  # A text's references, of which each may have another number.
        values = np.fromiter(column, object)
    if values.size and isinstance(values.flat[0], bytes):
        return np.frompyfunc(bytes.decode, 1, 1)(values)
    # A generator may fill the same array with its next batch.
    return np.array(values, "float32" if values.dtype.name == "bfloat16" else None)


def _bytes_in(data: Any) -> int:
    return sum(getattr(array, "nbytes", 0) for array in keras.tree.flatten(data))


def _kept_columns(x: Any, keep: Sequence[Column]) -> dict[Column, Any]:
    columns = {name: _as_text(side_column(x, name)) for name in keep}
    return {name: c[:, 0] if c.shape[1:] == (1,) else c for name, c in columns.items()}


def _check_size(held: int, expected: float, most: int) -> None:
    if expected > most:
        size = "already take" if expected == held else "would take about"
        raise ValueError(
            f"The predictions {size} {expected / 2**30:.3g} GiB, and `max_bytes` allows "
            f"{most / 2**30:.3g}. Raise it, shrink them with `predict=` (to class ids, say), take "
            "fewer with `steps=`, or score them as they come with `model.evaluate`."
        )


def gather(
    models: Mapping[str, Any],
    batches: Batches,
    keep: Sequence[Column],
    predict: Callable[[Any, Any], Any] | None,
    output: str | int | None,
    max_bytes: int,
    verbose: int,
) -> dict[str, Any]:
    """`y_true`, `y_pred` by model, `sample_weight` and `x`, each for all examples."""
    forwards = {name: Forward(model, predict, keep) for name, model in models.items()}
    progress = keras.utils.Progbar(batches.count, verbose=verbose, unit_name="batch")
    found: list[dict[str, Any]] = []
    held = 0
    for batch in batches:
        columns = _kept_columns(batch.x, keep)
        y_pred = {}
        for name, model in models.items():
            y_true, own, weights = one_output(batch, forwards[name](batch.x), output, model)
            y_pred[name] = _as_text(own)
        found.append(
            {
                "y_true": _as_text(y_true),
                "y_pred": y_pred,
                "sample_weight": _as_text(weights),
                "x": columns,
            }
        )
        held += _bytes_in(found[-1])
        _check_size(held, held * (batches.count or len(found)) / len(found), max_bytes)
        if verbose:
            progress.update(len(found), finalize=False)
    if not found:
        raise ValueError("`data` is empty: it gave no batch.")
    if verbose:
        progress.target = len(found)
        progress.update(len(found), finalize=True)
    return joined_batches(found)
