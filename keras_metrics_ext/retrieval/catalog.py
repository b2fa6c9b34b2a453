"""A ranking metric against every item of a catalog."""

import dataclasses
from typing import Any, Self, cast

from keras_metrics_ext.core.arguments import TEXT, Rule, argument, refusal
from keras_metrics_ext.core.composite import MEMBER, Transparent, Wrapper
from keras_metrics_ext.core.metric import Metric, reader_for
from keras_metrics_ext.core.registry import saveable
from keras_metrics_ext.core.types import Argument, MetricLike
from keras_metrics_ext.retrieval.item_table import ItemTable
from keras_metrics_ext.retrieval.ranking import RankingMetric
from keras_metrics_ext.retrieval.statistics.catalog import CatalogReader
from keras_metrics_ext.retrieval.statistics.similarities import (
    ABOUT_SIMILARITY,
    SIMILARITY,
    Similarity,
)
from keras_metrics_ext.state.statistic import Statistic


def refuse_unless_ranking(metric: Metric) -> None:
    if not isinstance(metric, RankingMetric) or metric.from_ids:
        raise refusal(
            "metric", "a ranking metric with no `from_ids`, such as HitRate(k=10)", metric
        )


@saveable
class Catalog(Wrapper):
    """A ranking metric of each query against all items, exactly, and a piece of them at a time.

    `y_pred` is a query's embedding, and `y_true` the right item's id or a list of ids padded with
    -1. A query with no right item that is unseen is skipped. Scores that differ by no more than
    float32's rounding are tied, and each metric keeps its own rule for ties.

    >>> items = [[1.0, 0.0], [0.0, 1.0], [0.7, 0.7]]
    >>> metric = Catalog(RecallAtK(k=[1, 2]), items)
    >>> {key: float(x) for key, x in metric([0, 2], [[1.0, 0.1], [0.1, 1.0]]).items()}
    {'catalog_recall_at_k/1': 0.5, 'catalog_recall_at_k/2': 1.0}
    """

    key = "catalog"
    _goes_inside = (Transparent,)
    _unit = "row"

    metric: Argument[MetricLike, Metric] = argument(MEMBER, "A ranking metric.")
    items: Argument[Any, ItemTable] = argument(
        Rule("an (items, width) array, an Embedding layer or a function", ItemTable.of),
        "The items' embeddings: an array, or an `Embedding` layer or a function with no arguments, "
        "which are read as they learn.",
    )
    similarity: Similarity = argument(SIMILARITY, ABOUT_SIMILARITY, default="dot")
    seen: str | None = argument(
        TEXT, "A side column of ids to leave out for each query, padded with -1.", default=None
    )

    def check(self) -> None:
        refuse_unless_ranking(self.metric)
        self.name = self.name or f"catalog_{self.metric.name.removeprefix('catalog_')}"
        super().check()

    def _field(self) -> str | None:
        return "retrieval"

    def _constants(self) -> list[Any]:
        return [self.items.version()]

    def wrap(self, statistic: Statistic) -> Statistic:
        member = cast(RankingMetric, self.metric)
        reader = reader_for(
            member, CatalogReader, self.items, self.similarity, self.seen, member.shares_ties
        )
        return dataclasses.replace(statistic, reader=reader)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"items": self.items.config()}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        return super().from_config(config | {"items": ItemTable.from_config(config["items"])})
