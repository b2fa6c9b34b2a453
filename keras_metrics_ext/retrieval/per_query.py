"""A ranking metric on flat rows, gathered by the query that each belongs to."""

import dataclasses

import numpy as np

from keras_metrics_ext.backend import ops
from keras_metrics_ext.backend.types import INF, NAN, Tensor
from keras_metrics_ext.classification.curves import CurveMetric
from keras_metrics_ext.core.arguments import COLUMN, argument, refusal
from keras_metrics_ext.core.composite import MEMBER, Composite, Transparent
from keras_metrics_ext.core.examples import views_by_example
from keras_metrics_ext.core.keys import Parts, in_columns
from keras_metrics_ext.core.metric import reader_for
from keras_metrics_ext.core.notices import explain_nan
from keras_metrics_ext.core.reading import keys_of
from keras_metrics_ext.core.registry import saveable
from keras_metrics_ext.core.row_metric import RowMetric
from keras_metrics_ext.core.types import Argument, MetricLike
from keras_metrics_ext.inputs.batch import Batch, Layout
from keras_metrics_ext.inputs.call import Call
from keras_metrics_ext.inputs.faults import Faults
from keras_metrics_ext.inputs.side_columns import (
    id_column,
    id_faults,
)
from keras_metrics_ext.intervals.methods import JackknifeT, Method
from keras_metrics_ext.regression.readers import RegressionReader
from keras_metrics_ext.retrieval.ranking import RankingMetric
from keras_metrics_ext.state.kept_rows import KeepsRows, weight_block
from keras_metrics_ext.state.row_buffers import in_words
from keras_metrics_ext.state.rows import Repeats, Rows
from keras_metrics_ext.state.statistic import Statistic


@dataclasses.dataclass(frozen=True)
class _QueryRows(KeepsRows):
    """Keeps relevance, score, weight, and the query's id as three words that add up to it."""

    by: str | int

    @property
    def cluster(self) -> str | int:
        return self.by

    def _ids(self, batch: Batch) -> Tensor:
        if batch.layout.width > 1 or len(batch.reducer.shape) > 1:
            raise ValueError(
                "`PerQuery` takes one item in each row. Where a row holds a query's whole list, "
                f"use the ranking metric alone. Received: {batch.layout} in each example"
            )
        return id_column(batch, self.by)

    def words(self, blocks: tuple[Tensor, ...]) -> list[int]:
        return [1, 3, 1, 1]

    def summarize(self, batch: Batch) -> Rows:
        ids = ops.stack(in_words(self._ids(batch), 3), axis=1)
        return Rows.of(batch.reducer, batch.y_true, batch.y_pred, weight_block(batch), ids)

    def faults(self, batch: Batch) -> Faults:
        return batch.faults | id_faults(self._ids(batch), batch)


@saveable
class PerQuery(RowMetric, Composite):
    """A ranking metric or a curve metric for each query, and the mean over queries.

    Each row is one item, with its relevance and its score. Rows are gathered by a whole number
    across batches. A curve metric, such as `roc_auc`, skips queries with one class only. A query's
    weight is that of its heaviest row, and `Bootstrap` resamples whole queries.

    >>> metric = PerQuery("mrr", by="user")
    >>> float(metric([1, 0, 0, 1], [0.9, 0.7, 0.2, 0.4], x={"user": [7, 8, 7, 8]}))
    0.75
    """

    key = "per_query"
    _goes_inside = (Transparent,)
    _undefined_when = "no query has both a positive and a negative"

    metric: Argument[MetricLike, RankingMetric | CurveMetric] = argument(
        MEMBER, "A ranking metric, or one such as `roc_auc`."
    )
    by: str | int = argument(
        COLUMN, "The query ids: a key of a dict `x`, or a column of a 2-D `x`."
    )

    def check(self) -> None:
        metric = self.metric
        is_binary_curve = isinstance(metric, CurveMetric) and not metric.picks_classes
        is_on_scores = isinstance(metric, RankingMetric) and not metric.from_ids
        if not (is_on_scores or is_binary_curve):
            raise refusal(
                "metric",
                "a ranking metric on scores, or a binary curve metric such as `roc_auc`",
                metric,
            )
        self.direction = metric.direction

    def default_name(self) -> str:
        return f"per_query_{self.metric.name}"

    def _field(self) -> str | None:
        return "ranking"

    def declare(self) -> tuple[Statistic, ...]:
        return (_QueryRows(reader_for(self.metric, RegressionReader), self.max_samples, self.by),)

    @property
    def _count(self) -> int:
        return len(keys_of(self.metric))

    def _of_lists(self, y_true: np.ndarray, y_pred: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Score padded lists, in which padding has a weight of 0, as `(queries, values)`."""
        if isinstance(self.metric, RankingMetric):
            call = Call(y_true, y_pred, mask=weights > 0)
        else:
            call = Call(y_true[..., None], y_pred[..., None], weights)
        batch = self.metric._statistics[0].reader.batch_of(call, None)
        values = in_columns(self.metric._value(*views_by_example(self.metric, batch)))
        for fault, count in batch.faults.items():
            if count:
                explain_nan(self, fault, f"NaN in `{self.name}`: {fault.describe(float(count))}")
                return np.full_like(values, INF)
        return values

    def _by_query(self, blocks: tuple[np.ndarray, ...]) -> tuple[np.ndarray, ...]:
        """Return each query's first row, its `(queries, values)` scores, and their weights."""
        y_true = blocks[0][:, 0]
        y_pred = blocks[1][:, 0]
        weights = np.abs(blocks[2][:, 0])
        ids = blocks[3].astype("int64").sum(axis=1)
        order = np.argsort(ids, kind="stable")
        _, starts, lengths = np.unique(ids[order], return_index=True, return_counts=True)
        # Queries of like length are padded together, so that a long one pads no short ones.
        widths = 2 ** np.ceil(np.log2(np.maximum(lengths, 2))).astype(int)
        values = np.empty((len(lengths), self._count))
        for width in np.unique(widths):
            own = np.flatnonzero(widths == width)
            is_item = np.arange(width) < lengths[own, None]
            rows = order[np.where(is_item, starts[own, None] + np.arange(width), 0)]
            values[own] = self._of_lists(y_true[rows], y_pred[rows], weights[rows] * is_item)
        counts = np.maximum.reduceat(weights[order], starts)[:, None] * (values == values)
        return order[starts], np.where(counts > 0, values, 0.0), counts

    def _mean(self, blocks: tuple[np.ndarray, ...], repeats: Repeats) -> np.ndarray:
        firsts, values, counts = self._by_query(blocks)
        repeats = repeats.of_rows(firsts)
        means = repeats.total(values * counts) / repeats.total(counts)
        return np.where(np.isinf(means), NAN, means)

    def _method(self, layout: Layout) -> Method:
        return JackknifeT(self.metric._limits, noun="query")

    def _is_cheap_to_leave_out(self) -> bool:
        return True

    def _cases(self, rows: Rows) -> np.ndarray:
        def scored(blocks: tuple[np.ndarray, ...], repeats: Repeats) -> np.ndarray:
            firsts, _, counts = self._by_query(blocks)
            return repeats.of_rows(firsts).total(counts)

        return np.nan_to_num(rows.apply(scored, (self._count,)))

    def formula(self, rows: Rows) -> Tensor | Parts:
        blank = self.blank()
        values = self.on_repeated_rows(rows, self._mean, (self._count,))
        return Parts(blank.names, values) if isinstance(blank, Parts) else values[..., 0]

    def blank(self) -> Tensor | Parts:
        return self.metric.blank()
