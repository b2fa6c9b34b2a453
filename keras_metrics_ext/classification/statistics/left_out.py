"""An area without each bucket of rows in turn, from one sort."""

import dataclasses
from collections.abc import Callable

import numpy as np

from keras_metrics_ext.backend.on_numpy import falling_order
from keras_metrics_ext.backend.types import INF, NAN
from keras_metrics_ext.classification.statistics.histogram import Histogram
from keras_metrics_ext.classification.statistics.scores import Ranked
from keras_metrics_ext.inputs.batch import Layout
from keras_metrics_ext.state.rows import Repeats

# From one class's histogram and a weight: its area, and for each bin what a positive and what a
# negative of that weight adds to it.
Changes = Callable[[Histogram, float], tuple[float, np.ndarray, np.ndarray]]


@dataclasses.dataclass
class LeftOut:
    """On the host, stands for a `Ranked` with a first axis of all rows, then all but each bucket.

    A bucket's change is the sum of its rows' own, which is exact where it holds one row.
    """

    ranked: Ranked
    repeats: Repeats

    @property
    def layout(self) -> Layout:
        return self.ranked.layout

    @property
    def support(self) -> np.ndarray:
        return self.repeats.total(self.ranked.positives.T)

    @property
    def present(self) -> np.ndarray:
        return self.support > 0

    def select(self, classes: tuple[int, ...] | None) -> "LeftOut":
        return LeftOut(self.ranked.select(classes), self.repeats)

    def pooled(self) -> "LeftOut":
        buckets = np.tile(self.repeats.buckets, len(self.ranked.scores))
        return LeftOut(self.ranked.pooled(), Repeats(self.repeats.weights, buckets))

    def areas(self, changes: Changes, needs_negatives: bool) -> np.ndarray:
        """Return the areas as `(resamples, classes)`, with NaN where there are no positives or
        negatives.
        """
        own = zip(self.ranked.scores, self.ranked.positives, self.ranked.negatives, strict=True)
        return np.stack([self._area(changes, needs_negatives, *row) for row in own], axis=-1)

    def _area(
        self, changes: Changes, needs_negatives: bool, scores: np.ndarray, *sides: np.ndarray
    ) -> np.ndarray:
        order = falling_order(scores)
        ordered = scores[order]
        bins = np.empty(len(scores), "int64")
        bins[order] = np.cumsum(np.append(False, ordered[1:] != ordered[:-1]))
        weights = sides[0] + sides[1]
        lightest = float(weights.min(where=weights > 0, initial=INF))
        histogram = Histogram(self.layout, np.bincount(bins, sides[0]), np.bincount(bins, sides[1]))
        area, of_positive, of_negative = changes(histogram, lightest)
        own = np.where(sides[0] > 0, of_positive[bins], of_negative[bins]) * (weights / lightest)
        columns = [np.where(weights > 0, np.nan_to_num(own), 0.0), *sides[: 1 + needs_negatives]]
        others, *totals = (self.repeats.total(column[:, None])[:, 0] for column in columns)
        return np.where(np.all(totals, axis=0), area - (others[0] - others), NAN)
