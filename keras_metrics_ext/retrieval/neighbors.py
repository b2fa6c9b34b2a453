"""A ranking metric in which each example queries all the others."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from keras_metrics_ext.backend import backend
from keras_metrics_ext.backend.types import Tensor
from keras_metrics_ext.core.arguments import argument
from keras_metrics_ext.core.composite import MEMBER, Composite, Transparent
from keras_metrics_ext.core.keys import Parts, Result
from keras_metrics_ext.core.metric import reader_for
from keras_metrics_ext.core.notices import warn_once
from keras_metrics_ext.core.registry import saveable
from keras_metrics_ext.core.row_metric import RowMetric
from keras_metrics_ext.core.types import Argument, MetricLike
from keras_metrics_ext.inputs.batch import Layout
from keras_metrics_ext.intervals.methods import Impossible, Method
from keras_metrics_ext.retrieval.catalog import refuse_unless_ranking
from keras_metrics_ext.retrieval.ranking import RankingMetric, RecallAtK
from keras_metrics_ext.retrieval.statistics.neighbors import (
    EmbeddingReader,
    EmbeddingRows,
    neighbors_of,
)
from keras_metrics_ext.retrieval.statistics.similarities import (
    ABOUT_SIMILARITY,
    SIMILARITY,
    Similarity,
)
from keras_metrics_ext.state.rows import Repeats, Rows
from keras_metrics_ext.state.statistic import Statistic
from keras_metrics_ext.state.view import StateView

_NO_INTERVAL = (
    "every example is both a query and an item, and the value changes with their number, so no "
    "resample stands for new data. `Catalog`, with fixed items, has one"
)


@saveable
class Neighbors(RowMetric, Composite):
    """A ranking metric of each example against all the epoch's others, as in metric learning.

    `y_pred` is an example's embedding, and the others with its `y_true` are relevant. One with no
    such other is skipped. `PrecisionAtK(k=1)`, `PrecisionAtK(k="r")` and
    `MeanAveragePrecision(k="r")` are precision at 1, R-precision and MAP@R, and `HitRate` is the
    papers' Recall@K. A weight counts for an example as a query, and 0 removes it as an item too.
    Under `ByGroup`, a group's queries still search all examples.

    >>> embeddings = [[1.0, 0.0], [0.9, 0.1], [0.0, 1.0], [0.8, 0.5]]
    >>> float(Neighbors(HitRate(k=1))([0, 0, 1, 1], embeddings))
    0.75

    References:
        Musgrave, Belongie and Lim (2020), A metric learning reality check.
    """

    key = "neighbors"
    _goes_inside = (Transparent,)
    _undefined_when = "no two examples have the same label"

    metric: Argument[MetricLike, RankingMetric] = argument(MEMBER, "A ranking metric.")
    similarity: Similarity = argument(SIMILARITY, ABOUT_SIMILARITY, default="cosine")

    def check(self) -> None:
        refuse_unless_ranking(self.metric)
        self.direction = self.metric.direction

    def default_name(self) -> str:
        return f"neighbors_{self.metric.name}"

    def declare(self) -> tuple[Statistic, ...]:
        return (EmbeddingRows(reader_for(self.metric, EmbeddingReader), self.max_samples),)

    def _method(self, layout: Layout) -> Method:
        return Impossible(reason=_NO_INTERVAL)

    def _review(self, results: list[Result], state_view: StateView) -> None:
        super()._review(results, state_view)
        if isinstance(self.metric, RecallAtK):
            message = (
                f"`{self.name}` is the share of all same-label examples that are in the top k. "
                "What papers on metric learning call Recall@K is `Neighbors(HitRate(k=...))`."
            )
            warn_once(self, "papers", message, UserWarning)

    def _of_each(self, labels: np.ndarray, embeddings: np.ndarray, weights: np.ndarray) -> Any:
        """Return `(rows, cuts)` scores, and each row's weight, which is 0 if it is skipped."""
        scores = np.zeros((len(labels), len(self.metric.cuts)))
        counts = np.zeros((len(labels), 1))
        items = np.flatnonzero((weights[:, 0] > 0) & np.isfinite(embeddings).all(axis=1))
        if len(items) > 1:
            given = labels[items, 0], embeddings[items].astype("float32", copy=False)
            for rows, batch in neighbors_of(*given, self.similarity, self.metric.cuts):
                scores[items[rows]] = np.hstack(self.metric.scores(batch))
                counts[items[rows]] = weights[items[rows]]
        return scores, counts

    def formula(self, rows: Rows) -> Tensor | Parts:
        def mean(blocks: Sequence[np.ndarray], repeats: Repeats) -> np.ndarray:
            scores, counts = blocks if is_scored else self._of_each(*blocks)
            return repeats.total(scores * counts) / repeats.total(counts)

        # Before the rows are parted into groups, each of which searches all of them.
        is_scored = backend.is_host and bool(rows.axes) and not rows.are_withheld
        if is_scored:
            blocks = (*self._of_each(*rows.values), *rows.blocks[len(rows.values) :])
            rows = rows._replace(blocks=blocks)
        elif rows.axes:
            rows = rows._replace(are_withheld=True)
        values = self.on_repeated_rows(rows, mean, (len(self.metric.cuts),))
        blank = self.blank()
        return Parts(blank.names, values) if isinstance(blank, Parts) else values[..., 0]

    def blank(self) -> Tensor | Parts:
        return self.metric.blank()
