"""Distances between the boundaries of true and predicted masks, as MONAI takes them.

A boundary pixel is one of the mask with a face on the outside or on the image's edge. Distances
are exact: an axis at a time, the least of a squared distance so far plus a squared offset.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from keras_metrics_ext.backend import backend, on_host, ops
from keras_metrics_ext.backend.types import INF, Tensor
from keras_metrics_ext.inputs.shapes import as_float, share

_FAR = 1e30
# Numbers in a piece of work on the host.
_PIECE = 2**17
# A percentile is found to 36 bits of the greatest value.
_BASE = 2**12
_DIGITS = 3


class Gauge(NamedTuple):
    """What to measure of each pair of masks."""

    # For each axis, a number, or a tensor with one for each mask.
    spacing: tuple[Any, ...]
    percentile: float
    tolerance: float

    @property
    def most_squared(self) -> float:
        # A distance that equals the tolerance must pass, however the two were rounded.
        return self.tolerance**2 * (1 + 1e-6)


def surface_measures(truth: Tensor, guess: Tensor, gauge: Gauge) -> Tensor:
    """Compute the Hausdorff distance, the mean distance and the surface Dice of `(masks, ...)`
    flags.

    They lie along the last axis, and mean nothing where a mask is empty.
    """
    if not backend.searches_faster_on_host():
        return _everywhere(truth, guess, gauge)

    varying = [step for step in gauge.spacing if not isinstance(step, float)]

    def on_arrays(truth: np.ndarray, guess: np.ndarray, *steps: np.ndarray) -> np.ndarray:
        own = zip(*(x.tolist() for x in steps), strict=True)
        gauges = [gauge._replace(spacing=spacing) for spacing in own] or [gauge] * len(truth)
        with on_host():
            return np.reshape(list(map(_at_boundaries, truth, guess, gauges)), (-1, 3))

    return backend.call_host(on_arrays, [truth, guess, *varying], (ops.shape(truth)[0], 3))


def diagonals(live: Tensor | None, sizes: Sequence[Any], spacing: Sequence[Any]) -> Tensor:
    """Return the diagonal of the box around each mask's `live` pixels, as `(maps, 1)`."""
    lengths = [as_float(size) for size in sizes]
    if live is not None:
        maps = ops.cast(ops.reshape(live, (-1, *sizes)), "int32")
        axes = range(1, len(sizes) + 1)
        for axis in axes:
            used = ops.sum(maps, axis=tuple(other for other in axes if other != axis))
            from_first, to_last = (ops.cumsum(x, axis=1) > 0 for x in (used, ops.flip(used, 1)))
            within = from_first & ops.flip(to_last, 1)
            lengths[axis - 1] = ops.sum(as_float(within), axis=1, keepdims=True)
    return ops.sqrt(sum(ops.square(x * step) for x, step in zip(lengths, spacing, strict=True)))


def _boundary(masks: Tensor) -> Tensor:
    inner = masks
    for axis in range(1, len(masks.shape)):
        before = (slice(None),) * axis
        edge = ops.zeros_like(masks[(*before, slice(1))], "bool")
        padded = ops.concatenate([edge, masks, edge], axis=axis)
        inner = inner & padded[(*before, slice(2, None))] & padded[(*before, slice(-2))]
    return masks & ~inner


# On the host, only the boundary's own pixels are searched from. SciPy's distance transform finds
# every pixel's distance, and took 4 times as long on masks of 256² and 1.4 times on 96³.


def _at_boundaries(truth: np.ndarray, guess: np.ndarray, gauge: Gauge) -> list[Any]:
    if not (truth.any() and guess.any()):
        return [0.0] * 3
    either = truth | guess
    axes = set(range(truth.ndim))
    used = (np.flatnonzero(either.any(tuple(axes - {axis}))) for axis in sorted(axes))
    box = tuple(slice(places[0], places[-1] + 1) for places in used)
    first, second = _boundary(np.stack([truth[box], guess[box]]))
    squares = [
        _squared_distances(a, b, gauge.spacing) for a, b in ((first, second), (second, first))
    ]
    sides = [np.sqrt(x, dtype="float64") for x in squares]
    both_ways = np.concatenate(squares)
    widest = max(
        x.max() if gauge.percentile == 100 else np.percentile(x, gauge.percentile) for x in sides
    )
    return [widest, np.concatenate(sides).mean(), np.mean(both_ways <= gauge.most_squared)]


def _pieces(count: int, cost: int) -> Iterator[slice]:
    step = max(_PIECE // cost, 1)
    return (slice(start, start + step) for start in range(0, count, step))


def _squared_distances(
    starts: np.ndarray, ends: np.ndarray, spacing: tuple[float, ...]
) -> np.ndarray:
    """Return the squared distance from each flagged pixel of `starts` to the nearest of `ends`."""
    count = len(ends)
    dtype = "int16" if len(ends) < 2**13 else "int32"
    # Along the first axis, by a sweep in each direction.
    steps = _swept(~ends * np.array(2 * count, dtype))
    squares = (
        np.append(np.arange(count) * spacing[0], np.full(count + 1, INF)).astype("float32") ** 2
    )
    places = np.flatnonzero(starts)
    lines, columns = np.divmod(places, starts.shape[-1])
    offsets = [
        _squared_offsets(size, step)
        for size, step in zip(starts.shape[1:], spacing[1:], strict=True)
    ]
    used, lines = np.unique(lines, return_inverse=True)
    if starts.ndim == 2:
        so_far = squares[steps[used]]
    else:
        so_far = np.empty((len(used), starts.shape[2]), "float32")
        planes, rows = np.divmod(used, starts.shape[1])
        for plane in np.unique(planes):
            own = np.flatnonzero(planes == plane)
            field = squares[steps[plane]]
            near = np.isfinite(field).any(axis=1)
            field = field[near]
            prices = offsets[0][:, near]
            for piece in _pieces(len(own), field.size):
                so_far[own[piece]] = (field + prices[rows[own[piece]], :, None]).min(axis=1)
    pieces = _pieces(len(places), starts.shape[-1])
    return np.concatenate(
        [(so_far[lines[p]] + offsets[-1][columns[p]]).min(axis=1) for p in pieces]
    )


def _swept(steps: np.ndarray) -> np.ndarray:
    """Return the least of each entry plus its offset along the first axis, in logarithmic
    passes.
    """
    reach = 1
    while reach < len(steps):
        np.minimum(steps[reach:], steps[:-reach] + reach, out=steps[reach:])
        np.minimum(steps[:-reach], steps[reach:] + reach, out=steps[:-reach])
        reach *= 2
    return steps


def _squared_offsets(size: int, step: float) -> np.ndarray:
    places = np.arange(size, dtype="float32")
    return np.square((places[:, None] - places) * np.float32(step))


# On a device shapes are fixed, so the distance is found for every pixel.


def _least_along(squares: Tensor, step: Any) -> Tensor:
    """Run one pass of the distance transform, along the third axis of `(masks, before, n,
    after)`.
    """
    places = as_float(ops.arange(ops.shape(squares)[2], dtype="int32"))
    offsets = ops.expand_dims(ops.expand_dims(places, 1) - places, 0)
    return backend.least_sums(squares, ops.square(offsets * step))


def _squares_everywhere(ends: Tensor, spacing: Sequence[Any]) -> Tensor:
    """Return the squared distance from each pixel to the nearest flag, as `(masks, pixels)`."""
    count, *sizes = ops.shape(ends)
    squares = ops.where(ends, 0.0, _FAR)
    for axis in range(len(sizes)):
        shape = count, math.prod(sizes[:axis]), sizes[axis], math.prod(sizes[axis + 1 :])
        squares = _least_along(ops.reshape(squares, shape), spacing[axis])
    return ops.reshape(squares, (count, math.prod(sizes)))


def _neighbours_by_sorting(squares: Tensor, above: Tensor) -> tuple[Tensor, Tensor]:
    falling = -ops.sort(-squares, axis=1)
    places = (ops.cast(ops.maximum(x, 0.0), "int32") for x in (above, above - 1.0))
    low, high = (ops.take_along_axis(falling, x, axis=1) for x in places)
    return low, high


def _neighbours_by_digits(squares: Tensor, above: Tensor) -> tuple[Tensor, Tensor]:
    """Return each row's value that has `above` values above it, and the next.

    Each pass tallies one more digit of the values that are still in the running.
    """
    rows = ops.shape(squares)[0]
    top = ops.max(squares, axis=1, keepdims=True)
    starts = ops.expand_dims(ops.arange(rows, dtype="int32") * (_BASE + 1), 1)
    # Values run from 0 to 1, and are negative once they are ruled out.
    rest = ops.where(squares >= 0, ops.minimum(share(squares, top), 1.0), -1.0)
    for _ in range(_DIGITS):
        digits = ops.floor(rest * _BASE)
        ids = ops.reshape(ops.where(rest >= 0, ops.cast(digits, "int32") + starts, -1), (-1,))
        tally = ops.segment_sum(ops.ones_like(ids), ids, rows * (_BASE + 1))
        tally = as_float(ops.reshape(tally, (rows, _BASE + 1)))
        higher = ops.sum(tally, axis=1, keepdims=True) - ops.cumsum(tally, axis=1)
        digit = as_float(ops.sum(higher > above, axis=1, keepdims=True))
        above = above - ops.max(ops.where(higher > above, 0.0, higher), axis=1, keepdims=True)
        rest = ops.where(digits == digit, rest * _BASE - digits, -1.0)
    low = ops.max(ops.where(rest >= 0, squares, 0.0), axis=1, keepdims=True)
    following = -ops.max(ops.where(squares > low, -squares, -top), axis=1, keepdims=True)
    # What is left of `above` are values that tie with it.
    return low, ops.where(above > 0, low, following)


def _percentile(squares: Tensor, count: Tensor, percentile: float) -> Tensor:
    """Return the percentile of the square roots of each row's `count` non-negative values."""
    if percentile == 100:
        return ops.sqrt(ops.maximum(ops.max(squares, axis=1, keepdims=True), 0.0))
    place = (count - 1.0) * (percentile / 100)
    find = _neighbours_by_sorting if backend.sorts_quickly() else _neighbours_by_digits
    neighbours = find(squares, count - 1.0 - ops.floor(place))
    low, high = (ops.sqrt(ops.maximum(x, 0.0)) for x in neighbours)
    return low + (high - low) * (place - ops.floor(place))


def _everywhere(truth: Tensor, guess: Tensor, gauge: Gauge) -> Tensor:
    first = _boundary(truth)
    second = _boundary(guess)
    spacing = [
        step if isinstance(step, float) else ops.reshape(ops.concatenate([step, step]), (-1, 1, 1))
        for step in gauge.spacing
    ]
    squares = _squares_everywhere(ops.concatenate([second, first], axis=0), spacing)
    starts = ops.reshape(ops.concatenate([first, second], axis=0), ops.shape(squares))
    squares = ops.where(starts, squares, -_FAR)
    count = as_float(ops.sum(starts, axis=1, keepdims=True))
    total = ops.sum(ops.sqrt(ops.maximum(squares, 0.0)), axis=1, keepdims=True)
    near = as_float(ops.sum(starts & (squares <= gauge.most_squared), axis=1, keepdims=True))
    count, total, near, widest = (
        ops.reshape(x, (2, -1))
        for x in (count, total, near, _percentile(squares, count, gauge.percentile))
    )
    means = (share(ops.sum(x, axis=0), ops.sum(count, axis=0)) for x in (total, near))
    return ops.stack([ops.max(widest, axis=0), *means], axis=-1)
