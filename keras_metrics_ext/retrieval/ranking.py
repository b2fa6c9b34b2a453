"""The quality of ranked lists, as a mean over queries.

An item is relevant if its relevance is above 0, and a query with no such item scores 0. Of items
with equal scores the relevant ones rank last, unless a metric says otherwise.
"""

import math
from collections.abc import Iterable
from dataclasses import KW_ONLY
from typing import ClassVar, Literal, TypeAlias

from keras_metrics_ext.backend import ops
from keras_metrics_ext.backend.types import NAN, Tensor
from keras_metrics_ext.core.arguments import FLAG, argument, either, integer, list_of, one_of
from keras_metrics_ext.core.keys import Parts
from keras_metrics_ext.core.metric import DataMetric, reader_for
from keras_metrics_ext.core.registry import register
from keras_metrics_ext.core.sums import Sums, SumStatistic, Terms
from keras_metrics_ext.core.types import (
    Argument,
)
from keras_metrics_ext.inputs.batch import Batch, Layout
from keras_metrics_ext.inputs.shapes import as_float, share
from keras_metrics_ext.intervals.estimates import UNIT_RANGE
from keras_metrics_ext.intervals.methods import ClopperPearson, Method
from keras_metrics_ext.retrieval.readers import IdListReader, ListReader, Places
from keras_metrics_ext.retrieval.statistics.ranks import (
    Cut,
    Ties,
    group_ties,
    ideal_gain,
    per_query,
    relevant_count,
)
from keras_metrics_ext.state.statistic import Statistic

_ONE_K = either(integer(1), one_of("r"))
_K = either(_ONE_K, list_of(_ONE_K, "a list of distinct ones", distinct=True))
_ABOUT_K = '"r" is each query\'s number of relevant items, and a list logs one key for each.'
K: TypeAlias = int | Literal["r"]


class RankingMetric(DataMetric):
    """Subclasses give `score`, as `(queries, 1)`."""

    _shapes = (
        "`y_pred` is `(queries, items)` scores, and `y_true` each item's relevance, or the id of "
        "the one right item as `(queries,)`."
    )
    _limits = UNIT_RANGE
    _unit = "row"

    # Whether tied items share their ranks' discounts, so that `score` needs where a tie starts.
    shares_ties: ClassVar[bool] = False

    k: Argument[K | Iterable[K] | None, K | tuple[K, ...] | None] = argument(
        _K, f"Score the top `k` items; all if None. {_ABOUT_K}", default=None
    )
    _: KW_ONLY
    from_ids: bool = argument(
        FLAG,
        "Whether `y_pred` is the retrieved ids, best first, and `y_true` the relevant ids. Both "
        "are padded with -1.",
        default=False,
    )

    def score(self, ties: Ties, batch: Batch, k: Cut) -> Tensor:
        raise NotImplementedError

    @property
    def cuts(self) -> tuple[K | None, ...]:
        return self.k if isinstance(self.k, tuple) else (self.k,)

    def scores(self, batch: Batch) -> list[Tensor]:
        """Return each query's score, for each `k`."""
        cuts = (relevant_count(batch) if k == "r" else k and float(k) for k in self.cuts)
        return [self.score(group_ties(batch, k, self.shares_ties), batch, k) for k in cuts]

    def declare(self) -> tuple[Statistic, ...]:
        reader = reader_for(self, IdListReader if self.from_ids else ListReader)
        return (SumStatistic.of(self, reader, lambda batch: Terms(self.scores(batch))),)

    def formula(self, sums: Sums) -> Tensor | Parts:
        if not isinstance(self.k, tuple):
            return sums.mean[..., 0]
        return Parts(list(map(str, self.k)), ops.concatenate(sums.totals, axis=-1) / sums.weight)

    def blank(self) -> Tensor | Parts:
        if not isinstance(self.k, tuple):
            return super().blank()
        return Parts(list(map(str, self.k)), ops.full((len(self.k),), NAN, "float32"))


class NDCG(RankingMetric):
    """Normalized discounted cumulative gain. As in scikit-learn, ties share their gain.

    Formula: the sum of gain / log2(1 + rank), over that of the best order.

    >>> y_true, y_pred = [[0, 2, 1], [0, 0, 1]], [[0.9, 0.8, 0.1], [0.5, 0.4, 0.3]]
    >>> metric = NDCG(k=2)
    >>> metric.update_state(y_true, y_pred)
    >>> round(float(metric.result()), 3)
    0.24

    References:
        Järvelin and Kekäläinen (2002), Cumulated gain-based evaluation of IR techniques. Their
        discount spares the first ranks; ours is 1 / log2(rank + 1), as scikit-learn's is.
        McSherry and Najork (2008), Computing information retrieval performance measures efficiently
        in the presence of tied scores.
    """

    key = "ndcg"
    shares_ties = True

    _: KW_ONLY
    gain: Literal["linear", "exponential"] = argument(
        one_of("linear", "exponential"),
        'An item gains its relevance r ("linear"), or 2^r - 1 ("exponential").',
        default="linear",
    )

    def scores(self, batch: Batch) -> list[Tensor]:
        if (
            self.gain == "exponential"
            and not isinstance(batch.y_pred, Places)
            and len(batch.y_true.shape) > 1
        ):
            batch = batch.changed(y_true=ops.expm1(batch.y_true * math.log(2)))
        return super().scores(batch)

    def score(self, ties: Ties, batch: Batch, k: Cut) -> Tensor:
        gain = per_query(share(ties.gain, ties.size) * ties.discount)
        return share(gain, ideal_gain(batch, k))


class MeanReciprocalRank(RankingMetric):
    """One over the rank of the first relevant item; in a tie, relevant items rank last.

    >>> y_true, y_pred = [[0, 2, 1], [0, 0, 1]], [[0.9, 0.8, 0.1], [0.5, 0.4, 0.3]]
    >>> metric = MeanReciprocalRank(k=2)
    >>> metric.update_state(y_true, y_pred)
    >>> round(float(metric.result()), 3)
    0.25

    References:
        Voorhees (1999), The TREC-8 question answering track report.
    """

    key = "mrr"

    def score(self, ties: Ties, batch: Batch, k: Cut) -> Tensor:
        reciprocals = ops.where(ties.hits(k) > 0, 1.0 / (ties.end - ties.relevant + 1.0), 0.0)
        return ops.max(reciprocals, axis=1, keepdims=True, initial=0.0)


class MeanAveragePrecision(RankingMetric):
    """The mean precision at the relevant items, of which at most `k` can be expected.

    As in scikit-learn, tied items all take the precision at the end of their tie.

    >>> y_true, y_pred = [[0, 2, 1], [0, 0, 1]], [[0.9, 0.8, 0.1], [0.5, 0.4, 0.3]]
    >>> metric = MeanAveragePrecision(k=2)
    >>> metric.update_state(y_true, y_pred)
    >>> round(float(metric.result()), 3)
    0.125
    """

    key = "mean_ap"

    def score(self, ties: Ties, batch: Batch, k: Cut) -> Tensor:
        hits = ties.hits(k)
        end = ties.end
        expected = relevant_count(batch)
        if k is not None:
            end = ops.minimum(end, k)
            expected = ops.minimum(expected, k)
        return share(per_query(hits * share(ops.cumsum(hits, axis=1), end)), expected)


class _AtK(RankingMetric):
    k: Argument[K | Iterable[K], K | tuple[K, ...]] = argument(
        _K, f"Score the top `k` items. {_ABOUT_K}", default=10
    )


class PrecisionAtK(_AtK):
    """Relevant items in the top `k`, over `k`; in a tie, relevant items rank last.

    >>> y_true, y_pred = [[0, 2, 1], [0, 0, 1]], [[0.9, 0.8, 0.1], [0.5, 0.4, 0.3]]
    >>> metric = PrecisionAtK(k=2)
    >>> metric.update_state(y_true, y_pred)
    >>> round(float(metric.result()), 3)
    0.25
    """

    key = "precision_at_k"

    def score(self, ties: Ties, batch: Batch, k: Cut) -> Tensor:
        hits = per_query(ties.hits(k))
        return share(hits, ops.zeros_like(hits) + k)


class RecallAtK(_AtK):
    """The share of relevant items that are in the top `k`; in a tie, they rank last.

    >>> y_true, y_pred = [[0, 2, 1], [0, 0, 1]], [[0.9, 0.8, 0.1], [0.5, 0.4, 0.3]]
    >>> metric = RecallAtK(k=2)
    >>> metric.update_state(y_true, y_pred)
    >>> round(float(metric.result()), 3)
    0.25
    """

    key = "recall_at_k"

    def score(self, ties: Ties, batch: Batch, k: Cut) -> Tensor:
        return share(per_query(ties.hits(k)), relevant_count(batch))


class HitRate(_AtK):
    """The share of queries with a relevant item in the top `k`; in a tie, those rank last.

    >>> y_true, y_pred = [[0, 2, 1], [0, 0, 1]], [[0.9, 0.8, 0.1], [0.5, 0.4, 0.3]]
    >>> metric = HitRate(k=2)
    >>> metric.update_state(y_true, y_pred)
    >>> round(float(metric.result()), 3)
    0.5
    """

    key = "hit_rate"

    def _method(self, layout: Layout) -> Method:
        return ClopperPearson()

    def score(self, ties: Ties, batch: Batch, k: Cut) -> Tensor:
        return as_float(per_query(ties.hits(k)) > 0)


ndcg = register(NDCG)
mrr = register(MeanReciprocalRank)
mean_ap = register(MeanAveragePrecision)
precision_at_k = register(PrecisionAtK)
recall_at_k = register(RecallAtK)
hit_rate = register(HitRate)
