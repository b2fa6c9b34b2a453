"""The report's sections for ranked lists."""

from collections.abc import Iterator
from typing import Any

from keras_metrics_ext.core.composite import Composite
from keras_metrics_ext.core.copies import copy_of
from keras_metrics_ext.core.metric import Metric
from keras_metrics_ext.drawing import page
from keras_metrics_ext.drawing.names import TITLES, WRAPPER_TITLES, plain_name, title_of_class
from keras_metrics_ext.drawing.overlays import overlay
from keras_metrics_ext.drawing.review import Review
from keras_metrics_ext.drawing.tasks import PageTask
from keras_metrics_ext.retrieval.ranking import RankingMetric
from keras_metrics_ext.wrappers.by_group import ByGroup

_CUTS = (1, 2, 3, 5, 10, 20, 50)


def _title(metric: RankingMetric) -> str:
    cut = "" if metric.k is None else " at k" if isinstance(metric.k, tuple) else f" at {metric.k}"
    return title_of_class(metric).removesuffix(" at K") + cut


TITLES.update(
    dict.fromkeys(("ndcg", "mrr", "mean_ap", "precision_at_k", "recall_at_k", "hit_rate"), _title)
)
WRAPPER_TITLES.update(
    catalog="{} among all items",
    neighbors="{} among neighbours",
    per_query="{} per query",
)


def _at_each_cut(metric: Metric) -> Metric:
    if isinstance(metric, Composite):
        return metric._rewrapped(_at_each_cut)
    return copy_of(metric, k=_CUTS)


def _ranks(review: Review, metrics: list[Metric]) -> Iterator[str]:
    for metric in metrics:
        member = getattr(metric, "metric", metric)
        if isinstance(member, RankingMetric) and not isinstance(metric, ByGroup):
            values = review.values(_at_each_cut(metric))
            lines = {name: (_CUTS, list(own.values())) for name, own in values.items()}
            name = plain_name(copy_of(member, k=_CUTS, name=None))
            labels: Any = {"title": name, "xlabel": "k, the length of the list", "xscale": "log"}
            figure = overlay(lines, {"marker": "o", "ms": 4}, None, "best", **labels)
            figure.axes[0].set_xticks(_CUTS, map(str, _CUTS))
            yield from page.figures_section("By the length of the list", [figure])
            return


class _Ranking(PageTask):
    name = words = "ranking"
    usual_metrics = ("ndcg", "mrr", "mean_ap", "recall_at_k")

    def sections(self, review: Review, metrics: list[Metric]) -> Iterator[str]:
        return _ranks(review, metrics)


class _Retrieval(_Ranking):
    name = "retrieval"
    words = "retrieval from a catalog"


class _Embeddings(_Ranking):
    name = "embeddings"
    words = "nearest-neighbour search"
