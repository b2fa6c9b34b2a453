"""Dask's arrays, series and frames, as partitions whose rows line up."""

import math
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from keras_metrics_ext.inputs.gate import as_array, is_missing_value
from keras_metrics_ext.inputs.grouping import names_in
from keras_metrics_ext.inputs.pieces import rows_of
from keras_metrics_ext.inputs.side_columns import side_column


def is_lazy(data: Any) -> bool:
    return "dask" in sys.modules and sys.modules["dask"].is_dask_collection(data)


def _is_array(data: Any) -> bool:
    return hasattr(data, "chunks")


def _refuse_misfit(what: str) -> ValueError:
    return ValueError(
        f"Dask's inputs must be partitioned alike: pass columns of one frame. Received: {what}"
    )


def _of_arrays(arrays: Sequence[Any], rows: Any) -> list[list[Any]]:
    found = []
    for array in arrays:
        chunks = dict.fromkeys(range(1, array.ndim), -1) | ({0: rows} if rows else {})
        array = array.rechunk(chunks) if rows or array.numblocks[0] < array.npartitions else array
        # Fusing each on its own would compute what they share twice.
        found.append(array.to_delayed(optimize_graph=False).ravel().tolist())
    return found


def _as_tuple(*parts: Any) -> tuple[Any, ...]:
    return parts


def _of_frames(frames: Sequence[Any]) -> list[list[Any]]:
    if len({frame.npartitions for frame in frames}) > 1:
        raise _refuse_misfit(f"{[frame.npartitions for frame in frames]} partitions")
    # One expression reads what the columns share only once.
    together = frames[0].map_partitions(
        _as_tuple,
        *frames[1:],
        meta=(None, object),
        enforce_metadata=False,
        align_dataframes=False,
    )
    parts = together.to_delayed()
    return [[part[place] for part in parts] for place in range(len(frames))]


def _shuffles_behind(data: Any) -> frozenset[str]:
    """Name the shuffles behind a collection whose order of rows changes from run to run.

    Those are the ones through a disk or between workers, and each of them has a barrier task.
    """
    keys = set(map(str, data.__dask_graph__())) if is_lazy(data) else set()
    # Arrays are rechunked between workers by the same means, but keep their order.
    rechunks = {key.split("rechunk-")[1] for key in keys if "rechunk-" in key}
    barriers = {key for key in keys if "barrier-" in key}
    return frozenset(b for b in barriers if not any(b.split("barrier-")[1] in r for r in rechunks))


def _refuse_separate_shuffles(others: Sequence[Any], frames: Sequence[Any], joint: Any) -> None:
    """Refuse inputs unless they all rest on the very same shuffles. `joint` reads all `frames`."""
    found = {_shuffles_behind(data) for data in (*others, *([joint] if frames else ()))}
    # Dask's optimizer may give two columns of one frame a shuffle each.
    is_split = len(frames) > 1 and any(
        len(_shuffles_behind(frame.to_delayed()[0])) < len(_shuffles_behind(joint))
        for frame in (frames if any(found) else ())
    )
    if len(found) > 1 or is_split:
        raise ValueError(
            "These inputs come from a Dask merge, sort or shuffle that each of them runs again, so "
            "their rows would not line up. Call `t = t.persist()` on that frame first, or pass its "
            "plain columns, as `t.y` and not `t.y.values`."
        )


def partitions_of(inputs: Sequence[Any]) -> list[list[Any]]:
    """Return the delayed inputs of each partition. An input may be None, a number or a dict."""
    columns = [data if isinstance(data, dict) else {None: data} for data in inputs]
    given = [data for own in columns for data in own.values()]
    frames = [data for data in given if is_lazy(data) and not _is_array(data)]
    arrays = [data for data in given if is_lazy(data) and _is_array(data)]
    at_hand = [data for data in given if not is_lazy(data) and np.ndim(data)]
    of_frames = _of_frames(frames) if frames else []
    is_known = not frames and not any(math.isnan(array.shape[0]) for array in arrays)
    if at_hand and not is_known:
        raise _refuse_misfit(f"a {type(at_hand[0]).__name__} beside partitions of unknown sizes")
    _refuse_separate_shuffles([*arrays, *at_hand], frames, of_frames[0][0] if frames else None)
    rows = max((array.chunks[0] for array in arrays), key=len) if is_known else None
    if is_known and len(lengths := {len(data) for data in (*arrays, *at_hand)}) > 1:
        raise ValueError(f"All inputs must hold the same number of examples. Received: {lengths}")
    found = [*_of_arrays(arrays, rows), *of_frames]
    if len(counts := set(map(len, found))) > 1:
        raise _refuse_misfit(f"{sorted(counts)} partitions")
    by_id = dict(zip(map(id, (*arrays, *frames)), found, strict=True))
    bounds = np.cumsum([0, *(rows or ())]).tolist()

    def part(data: Any, place: int) -> Any:
        if isinstance(data, dict):
            return {key: part(value, place) for key, value in data.items()}
        if id(data) in by_id or not np.ndim(data):
            return by_id[id(data)][place] if id(data) in by_id else data
        own = rows_of(data, slice(*bounds[place : place + 2]), bounds[-1])
        return sys.modules["dask"].delayed(own, traverse=False)

    return [[part(data, place) for data in inputs] for place in range(counts.pop())]


def distinct_values(column: Any) -> np.ndarray:
    """Return a lazy column's distinct values. Known categories need no pass over the data."""
    if getattr(getattr(column, "cat", None), "known", False):
        return np.asarray(column.cat.categories, object)
    dask = sys.modules["dask"]
    parts = (dask.delayed(_distinct_in)(part) for (part,) in partitions_of([column]))
    return np.array(list(set().union(*dask.compute(*parts))), object)


def _distinct_in(part: Any) -> set[Any]:
    values = set(np.asarray(as_array(part)).ravel().tolist())
    return {value for value in values if not is_missing_value(value)}


def distinct_groups(x: Any, by: str | int) -> list[str]:
    """Return the groups in a side column, lazy or not."""
    if is_lazy(x):
        column = x[:, by] if _is_array(x) else x[by if by in x.columns else x.columns[by]]
    else:
        is_own = isinstance(x, dict) and is_lazy(x.get(by))
        column = x[by] if is_own else side_column(x, by)
    return names_in(distinct_values(column) if is_lazy(column) else column)
