"""A ranking metric on flat rows, gathered by the query that each belongs to."""

import dataclasses
import hashlib
from typing import Any

import numpy as np

from keras_metrics_ext.backend import backend, ops
from keras_metrics_ext.backend.types import INF, NAN, Tensor
from keras_metrics_ext.compose.by_group import COLUMN
from keras_metrics_ext.compose.collection import Collection
from keras_metrics_ext.compose.members import MEMBER, Composite
from keras_metrics_ext.compose.per_example import views_by_example
from keras_metrics_ext.compose.prepared import Transformed, ValidationOnly
from keras_metrics_ext.core.arguments import argument, refusal
from keras_metrics_ext.core.keys import Parts
from keras_metrics_ext.core.registry import saveable
from keras_metrics_ext.core.statistic import Statistic
from keras_metrics_ext.inputs.batch import Batch, Call
from keras_metrics_ext.inputs.containers import is_tensor
from keras_metrics_ext.inputs.faults import Fault, Faults
from keras_metrics_ext.inputs.readers.values import RegressionReader
from keras_metrics_ext.inputs.side_columns import one_for_each_example, side_column
from keras_metrics_ext.metrics.classification.curves import CurveMetric
from keras_metrics_ext.metrics.kept_rows import RowMetric
from keras_metrics_ext.metrics.ranking.lists import RankingMetric
from keras_metrics_ext.statistics.row_store import KeepsRows, in_words, weight_block
from keras_metrics_ext.statistics.rows import Repeats, Rows


def _numbered(column: Any) -> Any:
    """Names as whole numbers; any other column as it is."""
    if is_tensor(column) or not any(isinstance(v, str) for v in np.asarray(column).flat[:1]):
        return column
    names, places = np.unique(np.asarray(column, str), return_inverse=True)
    digests = b"".join(hashlib.blake2b(name.encode(), digest_size=8).digest() for name in names)
    return np.frombuffer(digests, "int64")[places]


@dataclasses.dataclass(frozen=True)
class _QueryRows(KeepsRows):
    """Keeps relevance, score, weight, and the query's id as three words that add up to it."""

    by: str | int

    def _ids(self, batch: Batch) -> Tensor:
        if batch.layout.width > 1 or len(batch.weighing.shape) > 1:
            raise ValueError(
                "`PerQuery` takes one item in each row. Where a row holds a query's whole list, "
                f"use the ranking metric alone. Received: {batch.layout} in each example"
            )
        return one_for_each_example(_numbered(side_column(batch.x, self.by)), self.by, batch)

    def words(self, blocks: tuple[Tensor, ...]) -> list[int]:
        return [1, 3, 1, 1]

    def summarize(self, batch: Batch) -> Rows:
        ids = ops.stack(in_words(self._ids(batch), 3), axis=1)
        return Rows.of(batch.weighing, batch.y_true, batch.y_pred, weight_block(batch), ids)

    def faults(self, batch: Batch) -> Faults:
        ids = self._ids(batch)
        if "float" not in (dtype := backend.dtype_of(ids)):
            return batch.faults
        exact_below = {"float64": 2.0**53, "float32": 2.0**24}.get(dtype, 2.0**8)
        return batch.faults | {
            Fault.GROUP: batch.weighing.count(ids != ops.round(ids)),
            Fault.INEXACT: batch.weighing.count(ops.abs(ids) >= exact_below),
        }


@saveable
class PerQuery(RowMetric, Composite):
    """A ranking metric or a curve metric for each query, and the mean over queries.

    Each row is one item, with its relevance and its score. Rows are gathered by a whole number
    across batches. A curve metric, such as `roc_auc`, skips queries with one class only. A query
    weighs what its heaviest row does, and `Bootstrap` resamples whole queries.

    >>> metric = PerQuery("mrr", by="user")
    >>> float(metric([1, 0, 0, 1], [0.9, 0.7, 0.2, 0.4], x={"user": [7, 8, 7, 8]}))
    0.75
    """

    key = "per_query"
    _goes_inside = (Collection, Transformed, ValidationOnly)
    _undefined_when = "no query has both a positive and a negative"

    metric: RankingMetric | CurveMetric = argument(
        MEMBER, "A ranking metric, or one such as `roc_auc`."
    )
    by: str | int = argument(
        COLUMN, "The query ids: a key of a dict `x`, or a column of a 2-D `x`."
    )

    def check(self) -> None:
        metric = self.metric
        is_binary_curve = isinstance(metric, CurveMetric) and not metric.picks_classes
        if not (isinstance(metric, RankingMetric) or is_binary_curve):
            raise refusal(
                "metric", "a ranking metric, or a binary curve metric such as `roc_auc`", metric
            )
        self.direction = metric.direction

    def default_name(self) -> str:
        return f"per_query_{self.metric.name}"

    def declare(self) -> tuple[Statistic, ...]:
        return (_QueryRows(self.metric._reader(RegressionReader), self.max_samples, self.by),)

    @property
    def _count(self) -> int:
        return len(self.metric._keys())

    def _of_lists(self, y_true: np.ndarray, y_pred: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """`(queries, values)` from padded lists, in which padding weighs 0."""
        if isinstance(self.metric, RankingMetric):
            call = Call(y_true, y_pred, mask=weights > 0)
        else:
            call = Call(y_true[..., None], y_pred[..., None], weights)
        batch = call.read(self.metric._statistics[0].reader, None)
        value = self.metric._value(*views_by_example(self.metric, batch))
        values = value.values if isinstance(value, Parts) else value[:, None]
        for fault, count in batch.faults.items():
            if count:
                self._warn_once(fault, f"NaN in `{self.name}`: {fault.describe(float(count))}")
                self._warned.add("undefined")
                return np.full_like(values, INF)
        return values

    def _mean(self, blocks: tuple[np.ndarray, ...], repeats: Repeats) -> np.ndarray:
        y_true, y_pred, weights = blocks[0][:, 0], blocks[1][:, 0], np.abs(blocks[2][:, 0])
        ids = blocks[3].astype("int64").sum(axis=1)
        order = np.argsort(ids, kind="stable")
        _, starts, lengths = np.unique(ids[order], return_index=True, return_counts=True)
        # Queries of like length are padded together, so that a long one pads no short ones.
        widths, values = (
            2 ** np.ceil(np.log2(np.maximum(lengths, 2))).astype(int),
            np.empty((len(lengths), self._count)),
        )
        for width in np.unique(widths):
            own = np.flatnonzero(widths == width)
            is_item = np.arange(width) < lengths[own, None]
            rows = order[np.where(is_item, starts[own, None] + np.arange(width), 0)]
            found = self._of_lists(y_true[rows], y_pred[rows], weights[rows] * is_item)
            values[own] = found
        counts = np.maximum.reduceat(weights[order], starts)[:, None] * (values == values)
        totals = np.where(counts > 0, values, 0.0) * counts
        # Numbered by id, so that a query draws alike in every group.
        numbers = (ids ^ (ids >> 32))[order[starts]] + 1
        by_query = Repeats(repeats.resampling, np.stack([numbers, 0 * numbers], axis=1))
        means = by_query.map(
            lambda d: totals.sum(0) / counts.sum(0) if d is None else (d @ totals) / (d @ counts)
        )
        return np.where(np.isinf(means), NAN, means)

    def formula(self, rows: Rows) -> Tensor | Parts:
        blank = self.blank()
        values = self.on_repeated_rows(rows, self._mean, (self._count,))
        return Parts(blank.names, values) if isinstance(blank, Parts) else values[..., 0]

    def blank(self) -> Tensor | Parts:
        return self.metric.blank()
