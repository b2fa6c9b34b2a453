"""Past a budget, neighbouring scores are merged: a quantile summary of each side of each curve.

A merged point keeps its weight, a central score, and the lowest and highest score in it. Those two
give the best and the worst curve that the rows could have made, and so a bound on any value's
error. Points are by rank, so no scale, offset or drift matters, and two summaries merge.
"""

import collections
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from keras_metrics_ext.state.rows import Resampling, Rows

# No point weighs more than 1 / _FINEST of its side, while all sides have _IN_ALL points or fewer.
_FINEST = 2**17
_IN_ALL = 2**22
# Precision depends on the few highest scores, so there a point is also at most 1 / _IN_A_TAIL of
# all
# the weight beyond it.
_IN_A_TAIL = 2**12
# A part of the scores is summarized more coarsely, but into no fewer points than this.
_COARSEST = 2**14
_LONGEST_TAIL = 16.0
# Buckets only give an interval's ends, which need far less.
_IN_ALL_BUCKETS = 2**18
# Up to this many cells, finding each one's rows in turn takes less time and memory than a sort.
_FEW_CELLS = 16
# This bucket number marks the points of all buckets together.
ALL_BUCKETS = -1


class Points(NamedTuple):
    """Merged scores, from the lowest up."""

    scores: np.ndarray
    weights: np.ndarray
    lows: np.ndarray
    highs: np.ndarray


class Resolution(NamedTuple):
    points: int
    # Whether the lowest scores matter as the highest do, since they are another class's highest.
    has_two_tails: bool
    in_a_tail: int = _IN_A_TAIL

    def of_a_part(self, share: float) -> "Resolution":
        """Return the resolution at which a part's points weigh what those of the whole would."""
        share = min(max(share, _COARSEST / self.points), 1.0)
        return Resolution(int(share * self.points), self.has_two_tails, int(share * self.in_a_tail))

    def edges(self, total: float, lightest: float) -> np.ndarray:
        """Return the weight below each point's start."""
        in_a_tail = max(min(self.in_a_tail, self.points // 4), 1)
        reach = total * in_a_tail / self.points
        length = min(max(math.log(reach / (in_a_tail * lightest)), 0.0), _LONGEST_TAIL)
        growing = reach * np.exp(np.linspace(-length, 0, int(length * in_a_tail) + 1))
        tail = np.append(np.linspace(0, growing[0], in_a_tail, endpoint=False), growing)
        bottom = tail if self.has_two_tails else np.zeros(1)
        middle = np.arange(bottom[-1], total - reach, total / self.points)
        return np.concatenate([bottom, middle, total - tail[::-1]])


def _starts(places: np.ndarray, count: int) -> np.ndarray:
    return places[np.append(True, places[1:] > places[:-1]) & (places < count)]


def _reduced(points: Points, resolution: Resolution) -> Points:
    if len(points.scores) <= resolution.points:
        return points
    scores, weights, lows, highs = points
    ends = np.cumsum(weights)
    edges = resolution.edges(ends[-1], weights.min())
    starts = _starts(np.searchsorted(ends - weights / 2, edges), len(scores))
    lasts = np.append(starts[1:], len(scores)) - 1
    # For runs this short, `reduceat` takes four times as long as going by each point's run.
    runs = np.repeat(np.arange(len(starts)), lasts + 1 - starts)
    totals = np.bincount(runs, weights)
    means = np.bincount(runs, weights * scores) / totals
    firsts, least, greatest = scores[starts], lows[starts], highs[starts]
    means = np.where(means == means, np.clip(means, firsts, scores[lasts]), firsts)
    np.minimum.at(least, runs, lows)
    np.maximum.at(greatest, runs, highs)
    return Points(means.astype(scores.dtype), totals, least, greatest)


def _changes(scores: np.ndarray) -> np.ndarray:
    return scores[1:] != scores[:-1]


def _of_sorted(scores: np.ndarray, weight: float, resolution: Resolution) -> Points:
    """Merge sorted scores of equal weight into points, which needs only indexing."""
    # A sample mostly shows that the distinct scores are too many, without a pass over all.
    samples = (scores[:: max(len(scores) // (2 * resolution.points), 1)], scores)
    if all(np.count_nonzero(_changes(x)) < resolution.points for x in samples):
        starts = np.flatnonzero(np.append(len(scores) > 0, _changes(scores)))
    else:
        starts = _starts(resolution.edges(len(scores), 1.0).astype("int64"), len(scores))
    sizes = np.diff(starts, append=len(scores))
    return Points(
        scores[starts + sizes // 2], weight * sizes, scores[starts], scores[starts + sizes - 1]
    )


def _merged(parts: Sequence[Points], resolution: Resolution) -> Points:
    points = Points(*map(np.concatenate, zip(*parts, strict=True)))
    order = np.argsort(points.scores, kind="stable")
    scores, weights, lows, highs = (x[order] for x in points)
    # Equal points become one, so that ties stay exact.
    is_new = _changes(scores) | _changes(lows) | _changes(highs)
    starts = np.flatnonzero(np.append(len(scores) > 0, is_new))
    if len(starts) < len(scores):
        weights = np.add.reduceat(weights, starts)
        scores, lows, highs = scores[starts], lows[starts], highs[starts]
    return _reduced(Points(scores, weights, lows, highs), resolution)


def _copy_signs(scores: np.ndarray, signed: np.ndarray, out: np.ndarray) -> None:
    if scores.dtype == signed.dtype == out.dtype == "float32":  # `copysign` is not vectorized.
        bits = np.bitwise_and(signed.view("uint32"), np.uint32(2**31), out=out.view("uint32"))
        bits |= scores.view("uint32")
    else:
        np.copysign(scores, signed, out=out, casting="same_kind")


def _with_signs(pieces: Sequence[Sequence[np.ndarray]]) -> tuple[Any, int, float, float] | None:
    """Return the scores with their labels' signs, the count of negatives, and both sides' weights.

    That needs scores from 0 up, and one weight for each side.
    """
    least, most = float(pieces[0][1].min()), float(pieces[0][1].max())
    # These are the weights to expect. The counts below check that every piece has no others.
    least, most = least if least < 0 else -most, most if most > 0 else -least
    both = np.empty(sum(len(x) for x, _ in pieces), np.result_type(*(x for x, _ in pieces)))
    negatives = start = 0
    for scores, signed in pieces:
        own = np.count_nonzero(signed == least) if least < 0 else 0
        others = np.count_nonzero(signed == most) if most > 0 else 0
        if own + others < len(signed) or not scores.min() >= 0:
            return None
        _copy_signs(scores, signed, both[start : start + len(scores)])
        negatives, start = negatives + int(own), start + len(scores)
    return both, negatives, least, most


def _sides_of_rows(pieces: Sequence[Sequence[np.ndarray]], resolution: Resolution) -> list[Points]:
    """Summarize the negatives and the positives of one column, given as scores and half weights."""
    if plain := _with_signs(pieces):  # One sort then parts the sides too.
        both, negatives, least, most = plain
        both.sort()
        sides = [
            _of_sorted(both[:negatives][::-1], -2 * least, resolution),
            _of_sorted(both[negatives:], 2 * most, resolution),
        ]
        return [Points(abs(x.scores), x.weights, abs(x.lows), abs(x.highs)) for x in sides]
    scores, signed = map(np.concatenate, zip(*pieces, strict=True))
    found = []
    for is_own in (signed < 0, signed > 0):
        own, weights = scores[is_own], 2 * np.abs(signed[is_own])
        if len(own) and weights.min() < weights.max():
            found.append(_merged([Points(own, weights.astype("float64"), own, own)], resolution))
        else:
            found.append(_of_sorted(np.sort(own), float(weights.max(initial=0)), resolution))
    return found


def _rows_of_each(ids: np.ndarray, size: int) -> Iterable[np.ndarray]:
    if size <= _FEW_CELLS:
        return filter(len, (np.flatnonzero(ids == each) for each in range(size)))
    order = np.argsort(ids, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(ids[order])) + 1)


def _narrowed(weights: np.ndarray) -> np.ndarray:
    """Cast weights to float32 if that loses nothing, as with counts of rows."""
    with np.errstate(over="ignore"):
        narrow = weights.astype("float32")
    return narrow if np.array_equal(narrow, weights) else weights


def _cells(keys: Sequence[np.ndarray], count: int) -> Iterator[tuple[tuple[int, ...], Any]]:
    """Return each distinct row of `keys`, with an index of the rows that have it."""
    if not keys or not count:
        yield from [((), slice(None))] * bool(count)
        return
    columns = [key.ravel() for key in keys]
    sizes = [int(column.max()) + 1 - ALL_BUCKETS for column in columns]
    # The narrowest dtype saves memory, and lets NumPy use its radix sort.
    ids = np.zeros(count, np.min_scalar_type(math.prod(sizes)))
    for column, size in zip(columns, sizes, strict=True):
        ids *= size
        ids += (column - ALL_BUCKETS).astype(ids.dtype)
    for rows in _rows_of_each(ids, math.prod(sizes)):
        yield tuple(int(column[rows[0]]) for column in columns), rows


class Sketch:
    """Gathers points for each cell (a true class, a bucket, a group), column and side.

    `share` is the part of all rows so far that it will get.
    """

    def __init__(
        self, like: Rows, curves: int, has_two_tails: bool, by_class: bool, share: float
    ) -> None:
        self._like = like._replace(blocks=(), live=None)
        self._width = width = like.blocks[0].shape[1]
        self._is_bucketed = bool(like.axes) and isinstance(like.axes[0], Resampling)
        self._bucket_place = int(by_class)
        self._fine = Resolution(min(_FINEST, max(_IN_ALL // curves, 16)), has_two_tails)
        self._fine = self._fine.of_a_part(share)
        buckets = like.axes[0].size if self._is_bucketed else 1
        self._coarse = Resolution(max(_IN_ALL_BUCKETS // (curves * buckets), 64), has_two_tails)
        self._points: dict[tuple[int, ...], list[list[list[Points]]]] = collections.defaultdict(
            # With `self` in it, this would be a cycle that holds memory until a collection.
            lambda: [[[], []] for _ in range(width)]
        )

    def _resolution(self, cell: tuple[int, ...]) -> Resolution:
        return (
            self._coarse
            if self._is_bucketed and cell[self._bucket_place] != ALL_BUCKETS
            else self._fine
        )

    def add_rows(
        self,
        column: Callable[[Any, int], list[tuple[np.ndarray, np.ndarray]]],
        keys: list[np.ndarray],
        count: int,
    ) -> None:
        """Add rows.

        `column(rows, place)` gives pieces of a class's scores, with signed half weights.
        """
        together = list(keys)
        if self._is_bucketed:
            together[self._bucket_place] = np.full(count, ALL_BUCKETS, "int8")
        for each in [keys, together] if self._is_bucketed else [keys]:
            for cell, rows in _cells(each, count):
                for place, held in enumerate(self._points[cell]):
                    for side, points in zip(
                        held,
                        _sides_of_rows(column(rows, place), self._resolution(cell)),
                        strict=True,
                    ):
                        side.append(points)

    def add_condensed(self, rows: Rows) -> None:
        scores, halves, lows, highs, *keys = rows.blocks
        for cell, own in _cells(keys, len(scores)):
            for place, held in enumerate(self._points[cell]):
                signed = 2 * halves[own, place].astype("float64")
                for side, is_own in zip(held, (signed < 0, signed > 0), strict=True):
                    values = (x[own, place][is_own] for x in (scores, lows, highs))
                    side.append(Points(next(values), np.abs(signed[is_own]), *values))

    def rows(self) -> Rows:
        """Return scores, signed half weights, lows and highs.

        Columns are padded with weights of 0.
        """
        tables = []
        for cell in list(self._points):
            resolution = self._resolution(cell)
            columns = [
                [parts[0] if len(parts) == 1 else _merged(parts, resolution) for parts in sides]
                for sides in self._points.pop(cell)
            ]
            length = max(len(low.scores) + len(high.scores) for low, high in columns)
            dtype = columns[0][0].scores.dtype
            blocks = [
                np.zeros((length, self._width), kind, "F")
                for kind in (dtype, "float64", dtype, dtype)
            ]
            for place, (low, high) in enumerate(columns):
                pair = (
                    low._replace(weights=-low.weights / 2),
                    high._replace(weights=high.weights / 2),
                )
                for block, *values in zip(blocks, *pair, strict=True):
                    block[: sum(map(len, values)), place] = np.concatenate(values)
            blocks[1] = _narrowed(blocks[1])
            tables.append([*blocks, *(np.full((length, 1), key, "float32") for key in cell)])
        whole = tables[0] if len(tables) == 1 else map(np.concatenate, zip(*tables, strict=True))
        return self._like._replace(blocks=tuple(whole), is_condensed=True)
