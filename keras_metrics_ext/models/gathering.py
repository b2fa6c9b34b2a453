"""One pass over a data set, in which every model sees each batch."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import keras
import numpy as np

from keras_metrics_ext.core.fingerprints import fingerprint
from keras_metrics_ext.core.types import Column
from keras_metrics_ext.drawing.inputs import first_to_show
from keras_metrics_ext.inputs.annotated import annotated, joined_batches, notes_of
from keras_metrics_ext.inputs.pieces import length_of
from keras_metrics_ext.inputs.side_columns import side_column
from keras_metrics_ext.models.batches import Batches, ModelBatch
from keras_metrics_ext.models.forward import Forward, one_output
from keras_metrics_ext.models.shares import OwnShare

_MOST_INPUT_BYTES = 2**28


def _kept(data: Any) -> Any:
    """Copy a batch, since a generator may fill the same array with its next one."""
    if isinstance(data, Mapping):
        return {key: _kept(value) for key, value in data.items()}
    if hasattr(data, "toarray"):
        return data.toarray()
    if not isinstance(data, np.ndarray):
        return data
    # Use objects, or every string would take the memory of the longest.
    values = data.astype(object if data.dtype.kind == "U" else data.dtype)
    return annotated(values, **notes_of(data)._asdict()) if type(data) is not np.ndarray else values


def _bytes_in(data: Any) -> int:
    if isinstance(data, dict):
        return sum(map(_bytes_in, data.values()))
    return sum(getattr(array, "nbytes", 0) for array in getattr(data, "batches", [data]))


def _kept_columns(x: Any, keep: Sequence[Column]) -> dict[Column, Any]:
    columns = {name: _kept(side_column(x, name)) for name in keep}
    return {name: c[:, 0] if c.shape[1:] == (1,) else c for name, c in columns.items()}


def _check_size(held: int, expected: float, most: int) -> None:
    if expected > most:
        size = "already take" if expected == held else "would take about"
        raise ValueError(
            f"The predictions {size} {expected / 2**30:.3g} GiB, and `max_bytes` allows "
            f"{most / 2**30:.3g}. Raise it, shrink them with `predict=` (to class ids, say), take "
            "fewer with `steps=`, or score them as they come with `model.evaluate`."
        )


def _refuse_other_labels(first: tuple[Any, ...], scored: Mapping[str, tuple[Any, ...]]) -> None:
    for name, (y_true, _, weights) in scored.items():
        is_same = y_true is first[0] and weights is first[2]
        if not is_same and fingerprint([y_true, weights]) != fingerprint([first[0], first[2]]):
            raise ValueError(
                f"The output of {name!r} has other labels or weights than the first model's, so "
                "the two cannot be compared. Call `predictions` for each model, or pass one `y`."
            )


def _weigh_the_unweighted(found: list[dict[str, Any]]) -> None:
    """Give a weight of 1 to the rows of batches that have no weights, as Keras does."""
    rank = max(
        np.ndim(batch["sample_weight"]) for batch in found if batch["sample_weight"] is not None
    )
    for batch in found:
        if batch["sample_weight"] is None:
            shape = getattr(batch["y_true"], "shape", (length_of(batch["y_true"]),))
            batch["sample_weight"] = np.ones((*shape, 1)[:rank], "float32")


def joined_parts(parts: list[dict[str, Any]]) -> dict[str, Any]:
    if any(part["sample_weight"] is not None for part in parts):
        _weigh_the_unweighted(parts)
    return joined_batches(parts)


class _ShownInputs:
    """The inputs that a page could show, for as long as they are small enough to keep."""

    def __init__(self, batches: Batches) -> None:
        self._whole = first_to_show(batches.inputs)
        self._kept: list[Any] | None = None if batches.inputs is not None else []
        self._bytes = 0

    def add(self, x: Any) -> None:
        if self._kept is None:
            return
        own = first_to_show(x)
        self._bytes += _bytes_in(own)
        if own is None or self._bytes > _MOST_INPUT_BYTES:
            self._kept = None
        else:
            self._kept.append(_kept(own))

    def all(self, count: int) -> Any:
        if self._whole is not None:
            return self._whole[:count]
        return joined_batches(self._kept) if self._kept else None


def _of_one_output(
    models: Mapping[str, Any], ran: Mapping[str, tuple[ModelBatch, Any]], output: Any
) -> dict[str, Any]:
    scored = {name: one_output(*ran[name], output, model) for name, model in models.items()}
    y_true, _, weights = first = next(iter(scored.values()))
    _refuse_other_labels(first, scored)
    y_pred = {name: _kept(own) for name, (_, own, _) in scored.items()}
    return {"y_true": _kept(y_true), "y_pred": y_pred, "sample_weight": _kept(weights)}


def gather(
    models: Mapping[str, Any],
    batches: Batches,
    share: OwnShare | None,
    keep: Sequence[Column],
    predict: Callable[[Any, Any], Any] | None,
    outputs: Sequence[str | int | None],
    max_bytes: int,
    verbose: int,
) -> list[dict[str, Any] | None]:
    """Run every model on every batch once.

    Returns:
        For each output, a dict of `y_true`, `y_pred` by model, `sample_weight`, `x` and `inputs`,
        or None if there was no batch.
    """
    # One output's loss describes what `predict` returns. Of several, none does.
    sole = outputs[0] if len(outputs) == 1 else None
    forwards = {name: Forward(model, predict, sole, keep) for name, model in models.items()}
    progress = keras.utils.Progbar(batches.count, verbose=verbose, unit_name="batch")
    found: list[list[dict[str, Any]]] = []
    held = 0
    inputs = _ShownInputs(batches)
    for batch in share or batches:
        inputs.add(batch.x)
        columns = {"x": _kept_columns(batch.x, keep)}
        ran = {name: forward.run(batch) for name, forward in forwards.items()}
        found.append([_of_one_output(models, ran, output) | columns for output in outputs])
        held += sum(map(_bytes_in, found[-1]))
        _check_size(held, held * (batches.count or len(found)) / len(found), max_bytes)
        if verbose:
            progress.update(len(found), finalize=False)
    if not found:
        return [None] * len(outputs)
    if verbose:
        progress.target = len(found)
        progress.update(len(found), finalize=True)
    wholes = [joined_parts(list(parts)) for parts in zip(*found, strict=True)]
    shown = inputs.all(length_of(wholes[0]["y_true"]))
    return [whole | {"inputs": shown} for whole in wholes]
