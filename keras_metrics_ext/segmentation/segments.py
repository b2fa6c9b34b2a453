"""Which predicted objects overlap which true ones, by sorting each image's pixels by their ids."""

import dataclasses
import functools
import math
import operator

from keras_metrics_ext.backend import backend, on_host, ops
from keras_metrics_ext.backend.types import Tensor
from keras_metrics_ext.inputs.batch import Batch
from keras_metrics_ext.inputs.inputs import Inputs
from keras_metrics_ext.inputs.shapes import as_float
from keras_metrics_ext.segmentation.faults import SEMANTIC_MAP
from keras_metrics_ext.segmentation.readers import InstanceReader


def _starts(*sorted_ids: Tensor) -> Tensor:
    """Flags for where any of the `(images, pixels)` ids changes."""
    changes = functools.reduce(operator.or_, (x[:, 1:] != x[:, :-1] for x in sorted_ids))
    return ops.concatenate([ops.ones_like(sorted_ids[0][:, :1], "bool"), changes], axis=1)


def _run_sizes(starts: Tensor) -> Tensor:
    """For each pixel, the length of its run."""
    runs = ops.cumsum(ops.cast(ops.reshape(starts, (-1,)), "int32"), axis=0) - 1
    sizes = backend.bincount(runs, ops.shape(runs)[0])
    return ops.reshape(ops.take(sizes, runs), ops.shape(starts))


def _count(flags: Tensor) -> Tensor:
    return as_float(backend.count(flags, 1))


def _pieces(maps: Tensor) -> Tensor:
    """Each map's separate regions of one id, less their holes: Euler's number."""
    # Each kind of cell (pixel, pair of neighbours, square, cube) holds its id, or 0 if mixed.
    cells = [(maps, 1.0)]
    for axis in range(1, len(maps.shape)):
        before = (slice(None),) * axis
        for ids, sign in list(cells):
            first, second = ids[(*before, slice(1, None))], ids[(*before, slice(-1))]
            cells.append((ops.where(first == second, first, 0), -sign))
    axes = tuple(range(1, len(maps.shape)))
    return sum(sign * as_float(ops.sum(ids > 0, axis=axes)) for ids, sign in cells)


def _matches(true_maps: Tensor, found_maps: Tensor, iou: float) -> Tensor:
    flat = (ops.shape(true_maps)[0], math.prod(ops.shape(true_maps)[1:]))
    true, found = (ops.reshape(x, flat) for x in (true_maps, found_maps))
    order = backend.stable_order(found)
    true, found = (ops.take_along_axis(x, order, axis=1) for x in (true, found))
    found_starts = _starts(found)
    found_count = _count(found_starts & (found > 0))
    order = backend.stable_order(true)
    true, found, found_sizes = (
        ops.take_along_axis(x, order, axis=1) for x in (true, found, _run_sizes(found_starts))
    )
    true_starts = _starts(true)
    pair_starts = _starts(true, found)
    shared = _run_sizes(pair_starts)
    union = _run_sizes(true_starts) + found_sizes - shared
    # A ratio that equals the threshold must fail, however the two were rounded.
    is_match = pair_starts & (true > 0) & (found > 0) & (shared > iou * (1 + 1e-7) * union)
    columns = [
        ops.sum(ops.where(is_match, shared / union, 0.0), axis=1),
        _count(is_match),
        _count(true_starts & (true > 0)),
        found_count,
        _pieces(true_maps),
        _pieces(found_maps),
    ]
    return ops.stack(columns, axis=1)


@dataclasses.dataclass(frozen=True)
class MatchingReader(InstanceReader):
    """`y_pred` becomes `(images, 4)`: the matches' overlap and count, and each side's count."""

    iou: float

    def read(self, inputs: Inputs) -> Batch:
        batch = super().read(inputs)
        maps = [batch.y_true, batch.y_pred]
        find = functools.partial(_matches, iou=self.iou)
        if backend.searches_faster_on_host():
            table = backend.call_host(on_host()(find), maps, (batch.reducer.shape[0], 6))
        else:
            table = find(*maps)
        objects = table[:, 2:4]
        is_class = ops.any((table[:, 4:] >= 2 * objects) & (table[:, 4:] > objects + 1), axis=1)
        votes = as_float(is_class) - 0.3 * as_float(objects[:, 0] > 1)
        hints = {SEMANTIC_MAP: batch.reducer.evidence(votes)}
        return batch.changed(y_true=None, y_pred=table[:, :4], hints=hints)
