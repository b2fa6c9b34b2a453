"""Ranked lists as groups of tied items, from which each query's terms are summed."""

from typing import NamedTuple

from keras_metrics_ext.backend import ops
from keras_metrics_ext.backend.types import FLOAT_MAX, INF, Tensor
from keras_metrics_ext.inputs.batch import Batch
from keras_metrics_ext.inputs.shapes import as_float


class Ties(NamedTuple):
    """Each is `(queries, groups)`, best group first; unused groups hold zeros."""

    size: Tensor
    # The rank of the group's last item, from 1.
    end: Tensor
    relevant: Tensor
    gain: Tensor
    # The sum of NDCG's discounts over the group's ranks.
    discount: Tensor

    def hits(self, k: int | None) -> Tensor:
        """Relevant items in the top `k`, when they come last within their group."""
        if k is None:
            return self.relevant
        return ops.minimum(ops.maximum(k - (self.end - self.relevant), 0.0), self.relevant)


def per_query(x: Tensor) -> Tensor:
    return ops.sum(x, axis=1, keepdims=True)


def _ranks(batch: Batch) -> Tensor:
    return as_float(ops.arange(1, ops.shape(batch.y_pred)[1] + 1, dtype="int32"))


def _discounts(ranks: Tensor, k: int | None) -> Tensor:
    discounts = 1.0 / ops.log2(ranks + 1.0)
    return discounts if k is None else ops.where(ranks <= k, discounts, 0.0)


def _real_only(batch: Batch, x: Tensor, filler: float) -> Tensor:
    return x if batch.known is None else ops.where(batch.known, x, filler)


def ideal_gain(batch: Batch, k: int | None) -> Tensor:
    """The discounted gain of the best order, as `(queries, 1)`."""
    if len(batch.y_true.shape) == 1:
        return as_float(ops.ones_like(batch.y_pred[:, :1]))
    best_first = -ops.sort(-_real_only(batch, batch.y_true, 0.0), axis=1)
    return per_query(best_first * _discounts(_ranks(batch), k))


def group_ties(batch: Batch, k: int | None) -> Ties:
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
    queries, items = ops.shape(scores)
    is_new = ops.concatenate(
        [ops.zeros_like(scores[:, :1], "bool"), scores[:, 1:] != scores[:, :-1]], axis=1
    )
    groups = ops.cumsum(ops.cast(is_new, "int32"), axis=1)
    groups = groups + ops.expand_dims(ops.arange(queries, dtype="int32") * items, 1)
    ones = ops.ones_like(gains)
    columns = ops.stack([ones, as_float(gains > 0), gains, ones * _discounts(ranks, k)], axis=-1)
    sums = ops.segment_sum(
        ops.reshape(columns, (-1, 4)), ops.reshape(groups, (-1,)), queries * items
    )
    size, relevant, gain, discount = ops.unstack(ops.reshape(sums, (queries, items, 4)), axis=-1)
    return Ties(size, ops.cumsum(size, axis=1), relevant, gain, discount)
