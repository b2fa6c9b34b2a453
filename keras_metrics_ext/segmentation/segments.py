"""Which predicted objects overlap which true ones, by sorting each image's pixels by their ids."""

import dataclasses
import functools
import math
import operator
from collections.abc import Mapping, Sequence

from keras_metrics_ext.backend import backend, on_host, ops
from keras_metrics_ext.backend.types import Tensor
from keras_metrics_ext.inputs.batch import Batch
from keras_metrics_ext.inputs.faults import VETO
from keras_metrics_ext.inputs.inputs import Inputs
from keras_metrics_ext.inputs.shapes import as_float
from keras_metrics_ext.segmentation.faults import CODED_CLASSES, SEMANTIC_MAP
from keras_metrics_ext.segmentation.readers import InstanceReader


def _starts(*sorted_ids: Tensor) -> Tensor:
    """Flag where any of the sorted `(images, pixels)` ids changes."""
    changes = functools.reduce(operator.or_, (x[:, 1:] != x[:, :-1] for x in sorted_ids))
    return ops.concatenate([ops.ones_like(sorted_ids[0][:, :1], "bool"), changes], axis=1)


def _run_sizes(starts: Tensor, only: Tensor | None = None) -> Tensor:
    """Return, for each pixel, the length of its run, or the number of flagged pixels in it."""
    runs = ops.cumsum(ops.cast(ops.reshape(starts, (-1,)), "int32"), axis=0) - 1
    count = ops.shape(runs)[0]
    counted = runs if only is None else ops.where(ops.reshape(only, (-1,)), runs, count)
    return ops.reshape(ops.take(backend.bincount(counted, count + 1), runs), ops.shape(starts))


def _sorted_by(keys: Sequence[str], columns: dict[str, Tensor]) -> dict[str, Tensor]:
    """Sort the columns by several keys, of which the first matters most."""
    for key in reversed(keys):
        order = backend.stable_order(columns[key])
        columns = {name: ops.take_along_axis(x, order, axis=1) for name, x in columns.items()}
    return columns


def _by_class(values: Tensor, classes: Tensor | None, count: int) -> Tensor:
    """Sum `(images, pixels)` values as `(images, classes)`. Classes count from 1."""
    if classes is None:
        return ops.sum(as_float(values), axis=1, keepdims=True)
    images = ops.shape(values)[0]
    starts = ops.expand_dims(ops.arange(images, dtype="int32") * count, 1)
    cells = ops.reshape(ops.maximum(classes - 1, 0) + starts, (-1,))
    sums = backend.bin_sums(cells, ops.reshape(as_float(values), (-1,)), images * count)
    return ops.reshape(sums, (images, count))


def _pieces(maps: Tensor) -> Tensor:
    """Return each mask's Euler number: its separate regions of one id, minus their holes."""
    # Each kind of cell (pixel, pair of neighbours, square, cube) holds its id, or 0 if mixed.
    cells = [(maps, 1.0)]
    for axis in range(1, len(maps.shape)):
        before = (slice(None),) * axis
        for ids, sign in list(cells):
            first, second = ids[(*before, slice(1, None))], ids[(*before, slice(-1))]
            cells.append((ops.where(first == second, first, 0), -sign))
    axes = tuple(range(1, len(maps.shape)))
    return sum(sign * as_float(ops.sum(ids > 0, axis=axes)) for ids, sign in cells)


def _matches(maps: Mapping[str, Tensor], iou: float, count: int) -> Tensor:
    """Return the matches' overlap and count, and the true and found counts, as `(images, 4 *
    classes)`.
    """
    flat = (ops.shape(maps["true"])[0], math.prod(ops.shape(maps["true"])[1:]))
    has_classes = "true class" in maps
    true_keys, found_keys = ([f"{s} class", s] if has_classes else [s] for s in ("true", "found"))
    x = _sorted_by(found_keys, {name: ops.reshape(own, flat) for name, own in maps.items()})
    starts = _starts(*(x[key] for key in found_keys))
    sizes = _run_sizes(starts)
    on_void = _run_sizes(starts, x.pop("void") > 0) if "void" in x else 0.0 * sizes
    # One that lies mostly on void counts only if it matches.
    x |= {"size": sizes - on_void, "is excused": ops.cast(2 * on_void > sizes, "int32")}
    counts = starts & (x[found_keys[0]] > 0) & (x["is excused"] == 0)
    found_counts = _by_class(counts, x.get("found class"), count)

    x = _sorted_by(true_keys, x)
    is_true = x[true_keys[0]] > 0
    true_starts = _starts(*(x[key] for key in true_keys))
    pair_starts = _starts(*(x[key] for key in (*true_keys, *found_keys)))
    shared = _run_sizes(pair_starts)
    union = _run_sizes(true_starts) + x["size"] - shared
    is_alike = x["true class"] == x["found class"] if has_classes else x["found"] > 0
    # A ratio that equals the threshold must fail, however the two were rounded.
    is_match = pair_starts & is_true & is_alike & (shared > iou * (1 + 1e-7) * union)
    overlap, matches, true_counts, excused = (
        _by_class(values, x.get("true class"), count)
        for values in (
            ops.where(is_match, shared / union, 0.0),
            is_match,
            true_starts & is_true,
            is_match & (x["is excused"] > 0),
        )
    )
    return ops.concatenate([overlap, matches, true_counts, found_counts + excused], axis=1)


def _votes_on_coded_classes(true: Tensor, found: Tensor) -> Tensor:
    """Vote for each image on whether its ids look like 1000 times a class plus an instance."""
    ids = ops.concatenate([true, found], axis=1)
    pixels = tuple(range(1, len(ids.shape)))
    is_large = ids >= 1000
    lowest = ops.min(ops.where(is_large, ids, 2**31 - 1), axis=pixels) // 1000
    has_several = ops.max(ids, axis=pixels) // 1000 > lowest
    is_plain = ops.any(is_large & (ids % 1000 >= 100), axis=pixels)
    return as_float(has_several) - VETO * as_float(is_plain)


def _table(iou: float, count: int, names: Sequence[str], *tensors: Tensor) -> Tensor:
    """Return `_matches`, followed by the votes on masks that have no classes."""
    maps = dict(zip(names, tensors, strict=True))
    matches = _matches(maps, iou, count)
    if "true class" in maps:
        return matches
    objects = matches[:, 2:4]
    pieces = ops.stack([_pieces(maps["true"]), _pieces(maps["found"])], axis=1)
    is_class = ops.any((pieces >= 2 * objects) & (pieces > objects + 1), axis=1)
    votes = [
        as_float(is_class) - 0.3 * as_float(objects[:, 0] > 1),
        _votes_on_coded_classes(maps["true"], maps["found"]),
    ]
    return ops.concatenate([matches, ops.stack(votes, axis=1)], axis=1)


@dataclasses.dataclass(frozen=True)
class MatchingReader(InstanceReader):
    """`y_pred` becomes what `_matches` gives."""

    iou: float

    def read(self, inputs: Inputs) -> Batch:
        batch = super().read(inputs)
        maps = batch.y_true
        count = batch.layout.width
        find = functools.partial(_table, self.iou, count, list(maps))
        if backend.searches_faster_on_host():
            shape = batch.reducer.shape[0], 4 * count + (0 if self.classes else 2)
            table = backend.call_host(on_host()(find), list(maps.values()), shape)
        else:
            table = find(*maps.values())
        kinds = () if self.classes else (SEMANTIC_MAP, CODED_CLASSES)
        hints = {kind: batch.reducer.evidence(table[:, 4 + i]) for i, kind in enumerate(kinds)}
        return batch.changed(y_true=None, y_pred=table[:, : 4 * count], hints=hints)
