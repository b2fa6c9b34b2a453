"""The quality of ranked lists, as a mean over queries.

An item is relevant if its relevance is above 0, and a query with no such item scores 0. Of items
with equal scores the relevant ones rank last, unless a metric says otherwise.
"""

from keras_metrics_ext.core.arguments import argument, integer
from keras_metrics_ext.core.backend import ops
from keras_metrics_ext.core.metric import DataMetric
from keras_metrics_ext.core.readers.lists import ListReader
from keras_metrics_ext.core.registry import register
from keras_metrics_ext.core.statistic import Batch, Statistic
from keras_metrics_ext.core.types import Tensor
from keras_metrics_ext.core.weighing import as_float
from keras_metrics_ext.statistics.ranks import Ties, group_ties, ideal_gain, per_query
from keras_metrics_ext.statistics.sums import Sums, SumStatistic, Terms


def _ratio(part: Tensor, whole: Tensor) -> Tensor:
    return ops.where(whole > 0, part / whole, 0.0)


class RankingMetric(DataMetric):
    """Subclasses give `score`, as `(queries, 1)`."""

    k: int | None = argument(integer(1), "Score the top `k` items; all if None.", default=None)

    def score(self, ties: Ties, batch: Batch) -> Tensor:
        raise NotImplementedError

    def _terms(self, batch: Batch) -> Terms:
        return Terms([self.score(group_ties(batch, self.k), batch)])

    def declare(self) -> tuple[Statistic, ...]:
        return (SumStatistic.of(self, ListReader(self.ignore_class), self._terms),)

    def formula(self, sums: Sums) -> Tensor:
        return sums.mean[..., 0]


class NDCG(RankingMetric):
    """Normalized discounted cumulative gain. As in scikit-learn, ties share their linear gain."""

    key = "ndcg"

    def score(self, ties: Ties, batch: Batch) -> Tensor:
        gain = per_query(_ratio(ties.gain, ties.size) * ties.discount)
        return _ratio(gain, ideal_gain(batch, self.k))


class MeanReciprocalRank(RankingMetric):
    """One over the rank of the first relevant item; in a tie, relevant items rank last."""

    key = "mrr"

    def score(self, ties: Ties, batch: Batch) -> Tensor:
        reciprocals = ops.where(ties.hits(self.k) > 0, 1.0 / (ties.end - ties.relevant + 1.0), 0.0)
        return ops.max(reciprocals, axis=1, keepdims=True, initial=0.0)


class MeanAveragePrecision(RankingMetric):
    """The mean precision at the relevant items, of which at most `k` can be expected.

    As in scikit-learn, tied items all take the precision at the end of their tie.
    """

    key = "mean_ap"

    def score(self, ties: Ties, batch: Batch) -> Tensor:
        hits, end, expected = ties.hits(self.k), ties.end, per_query(ties.relevant)
        if self.k is not None:
            end, expected = ops.minimum(end, float(self.k)), ops.minimum(expected, float(self.k))
        return _ratio(per_query(hits * _ratio(ops.cumsum(hits, axis=1), end)), expected)


class _AtK(RankingMetric):
    k: int = argument(integer(1), "Score the top `k` items.", default=10)


class PrecisionAtK(_AtK):
    """Relevant items in the top `k`, over `k`; in a tie, relevant items rank last."""

    key = "precision_at_k"

    def score(self, ties: Ties, batch: Batch) -> Tensor:
        return per_query(ties.hits(self.k)) / float(self.k)


class RecallAtK(_AtK):
    """The share of relevant items that are in the top `k`; in a tie, they rank last."""

    key = "recall_at_k"

    def score(self, ties: Ties, batch: Batch) -> Tensor:
        return _ratio(per_query(ties.hits(self.k)), per_query(ties.relevant))


class HitRate(_AtK):
    """The share of queries with a relevant item in the top `k`; in a tie, those rank last."""

    key = "hit_rate"

    def score(self, ties: Ties, batch: Batch) -> Tensor:
        return as_float(per_query(ties.hits(self.k)) > 0)


ndcg = register(NDCG)
mrr = register(MeanReciprocalRank)
mean_ap = register(MeanAveragePrecision)
precision_at_k = register(PrecisionAtK)
recall_at_k = register(RecallAtK)
hit_rate = register(HitRate)
