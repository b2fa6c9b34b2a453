"""Ranked lists as groups of tied items, from which each query's terms are summed."""

import functools
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from keras_metrics_ext.backend import backend, ops
from keras_metrics_ext.backend.types import FLOAT_MAX, INF, Tensor
from keras_metrics_ext.inputs.batch import Batch
from keras_metrics_ext.inputs.shapes import as_float
from keras_metrics_ext.retrieval.readers import UNRANKED, Places

# How many ranks count: a number, one for each query as `(queries, 1)`, or None for all.
Cut: TypeAlias = Any
# Ties this far down a list of unknown length are discounted as if they were here.
_LONGEST_LIST = 2**16


class Ties(NamedTuple):
    """Each is `(queries, groups)`, best group first; unused groups hold zeros."""

    size: Tensor
    # The rank of the group's last item, from 1.
    end: Tensor
    relevant: Tensor
    gain: Tensor
    # The sum of NDCG's discounts over the group's ranks.
    discount: Tensor

    def hits(self, k: Cut) -> Tensor:
        """Count the relevant items in the top `k`, where they come last among tied items."""
        if k is None:
            return ops.where(self.end < UNRANKED, self.relevant, 0.0)
        return ops.minimum(ops.maximum(k - (self.end - self.relevant), 0.0), self.relevant)


def per_query(x: Tensor) -> Tensor:
    return ops.sum(x, axis=1, keepdims=True)


def _ranks(batch: Batch) -> Tensor:
    items = batch.y_pred if len(batch.y_true.shape) == 1 else batch.y_true
    return as_float(ops.arange(1, ops.shape(items)[1] + 1, dtype="int32"))


def _discounts(ranks: Tensor, k: Cut) -> Tensor:
    discounts = 1.0 / ops.log2(ranks + 1.0)
    return discounts if k is None else ops.where(ranks <= k, discounts, 0.0)


def _real_only(batch: Batch, x: Tensor, filler: float) -> Tensor:
    return x if batch.known is None else ops.where(batch.known, x, filler)


def ideal_gain(batch: Batch, k: Cut) -> Tensor:
    """Return the discounted gain of the best order, as `(queries, 1)`."""
    if len(batch.y_true.shape) == 1:
        return as_float(ops.ones_like(batch.y_pred[:, :1]))
    if isinstance(batch.y_pred, Places):
        count = relevant_count(batch)
        stop = count if k is None else ops.minimum(count, k)
        longest = max(_longest(batch.y_pred, k), batch.y_true.shape[1] or _LONGEST_LIST)
        return _discounts_between(ops.zeros_like(count), stop, longest)
    best_first = -ops.sort(-_real_only(batch, batch.y_true, 0.0), axis=1)
    return per_query(best_first * _discounts(_ranks(batch), k))


def relevant_count(batch: Batch) -> Tensor:
    """Count each query's relevant items, as `(queries, 1)`."""
    if len(batch.y_true.shape) == 1:
        return as_float(ops.ones_like(batch.y_pred[:, :1]))
    listed = per_query(as_float(_real_only(batch, batch.y_true, 0.0) > 0))
    return listed + batch.y_pred.unlisted if isinstance(batch.y_pred, Places) else listed


def _longest(places: Places, k: Cut) -> int:
    return min(places.items or _LONGEST_LIST, int(k) if isinstance(k, float) else 2**31)


@functools.lru_cache(4)
def _discounts_so_far(longest: int) -> tuple[np.ndarray, np.ndarray]:
    """Return cumulative discounts in two parts, as float32 would lose the difference of two
    totals.
    """
    totals = np.append(0.0, np.cumsum(1 / np.log2(np.arange(2, longest + 2))))
    high = totals.astype("float32")
    return high, totals - high


def _discounts_between(start: Tensor, end: Tensor, longest: int) -> Tensor:
    """Return the sum of the discounts of the ranks after `start`, up to `end`."""
    first, last = (ops.cast(ops.clip(x, 0.0, float(longest)), "int32") for x in (start, end))
    tables = (ops.convert_to_tensor(x, backend.float_dtype) for x in _discounts_so_far(longest))
    return sum(ops.take(table, last) - ops.take(table, first) for table in tables)


def _ties_of_places(batch: Batch, k: Cut, is_discounted: bool) -> Ties:
    """Describe only the groups of tied items that hold a relevant one, as no formula needs
    others.
    """
    places = batch.y_pred
    above = ops.where(batch.known, places.above, 2 * UNRANKED)
    order = ops.argsort(above, axis=1)
    above, size, is_real = (
        ops.take_along_axis(x, order, axis=1) for x in (above, places.tied, batch.y_true)
    )
    (relevant,) = _sums_by_tie(above, [is_real], at_start=True)
    end = above + size
    discount = None
    if is_discounted:
        stop = end if k is None else ops.maximum(ops.minimum(end, k), above)
        discount = _discounts_between(above, stop, _longest(places, k))
    return Ties(size, end, relevant, relevant, discount)


def _sums_by_tie(scores: Tensor, terms: list[Tensor], at_start: bool = False) -> list[Tensor]:
    """Sum each term over each run of equal sorted `scores`, in order or `at_start` of its run."""
    queries, items = ops.shape(scores)
    edge = ops.ones_like(scores[:, :1], "bool")
    is_new = ops.concatenate([edge, scores[:, 1:] != scores[:, :-1]], axis=1)
    groups = ops.cumsum(ops.cast(is_new, "int32"), axis=1) - 1
    groups = groups + ops.expand_dims(ops.arange(queries, dtype="int32") * items, 1)
    columns = ops.reshape(ops.stack(terms, axis=-1), (-1, len(terms)))
    sums = ops.segment_sum(columns, ops.reshape(groups, (-1,)), queries * items)
    if at_start:
        sums = ops.where(ops.expand_dims(is_new, 2), ops.take(sums, groups, axis=0), 0.0)
    return ops.unstack(ops.reshape(sums, (queries, items, len(terms))), axis=-1)


def group_ties(batch: Batch, k: Cut, is_discounted: bool) -> Ties:
    if isinstance(batch.y_pred, Places):
        return _ties_of_places(batch, k, is_discounted)
    # Only padding may be -inf, so that it sorts last and ties with nothing real.
    scores = ops.where(batch.y_pred > -FLOAT_MAX, batch.y_pred, -FLOAT_MAX)
    scores = _real_only(batch, scores, -INF)
    ranks = _ranks(batch)
    if len(batch.y_true.shape) == 1:
        # With one right item, only its group matters, and no sort is needed.
        own = ops.take_along_axis(scores, ops.expand_dims(batch.y_true, 1), axis=1)
        size = per_query(as_float(scores == own))
        end = per_query(as_float(scores >= own))
        discount = per_query(as_float((ranks > end - size) & (ranks <= end)) * _discounts(ranks, k))
        relevant = as_float(own > -INF)
        return Ties(size, end, relevant, relevant, discount)

    order = ops.argsort(-scores, axis=1)
    scores, gains = (
        ops.take_along_axis(x, order, axis=1)
        for x in (scores, _real_only(batch, batch.y_true, 0.0))
    )
    ones = ops.ones_like(gains)
    terms = [ones, as_float(gains > 0), gains, ones * _discounts(ranks, k)]
    size, relevant, gain, discount = _sums_by_tie(scores, terms)
    return Ties(size, ops.cumsum(size, axis=1), relevant, gain, discount)
