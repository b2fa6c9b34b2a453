"""The base of metrics on the ROC and precision-recall curves.

Scores are kept, so the epoch's value is exact. Bins beside them give a step's running value, and
the epoch's if there was no room for the scores.
"""

import functools
from collections.abc import Callable
from dataclasses import KW_ONLY
from typing import Any, ClassVar

import numpy as np

from keras_metrics_ext.backend import on_host, ops
from keras_metrics_ext.backend.types import NAN, Tensor
from keras_metrics_ext.classification.averaging import Averaged
from keras_metrics_ext.classification.probabilities import ScoreMetric
from keras_metrics_ext.classification.readers.scores import AnyScaleReader, ScoreReader
from keras_metrics_ext.classification.statistics.binning import HistogramStatistic
from keras_metrics_ext.classification.statistics.bins import NUM_BINS
from keras_metrics_ext.classification.statistics.counts import Counts
from keras_metrics_ext.classification.statistics.histogram import Curve, Histogram, PairHistogram
from keras_metrics_ext.classification.statistics.scores import KeptScores, Ranked, ScoreStatistic
from keras_metrics_ext.core.arguments import (
    argument,
    checked,
    integer,
    refusal,
)
from keras_metrics_ext.core.examples import ClassValues
from keras_metrics_ext.core.functions import final_views
from keras_metrics_ext.core.keys import Parts, Result
from keras_metrics_ext.core.metric import Metric
from keras_metrics_ext.core.notices import warn_once
from keras_metrics_ext.core.row_metric import MAX_SAMPLES
from keras_metrics_ext.core.sums import Sums, SumStatistic, Terms
from keras_metrics_ext.inputs.batch import Batch, Layout
from keras_metrics_ext.inputs.reducer import both
from keras_metrics_ext.inputs.shapes import as_float, take_columns
from keras_metrics_ext.intervals.estimates import (
    UNIT_RANGE,
)
from keras_metrics_ext.intervals.methods import (
    Chosen,
    JackknifeT,
    Method,
)
from keras_metrics_ext.state.statistic import Statistic
from keras_metrics_ext.state.view import StateView

# A binned value that may be further off than this gets a warning.
_TOLERATED = 1e-3
RARER_CLASS = " of the rarer class"


class KeepsScores(Metric):
    """A metric on the order of scores."""

    _: KW_ONLY
    num_bins: int | None = argument(
        NUM_BINS, "Keep no scores, only this many bins of them for each class.", default=None
    )
    max_samples: int | None = argument(
        MAX_SAMPLES,
        "How many rows of scores to make room for: by default 4,194,304 scores in all. Past it "
        "the value comes from bins.",
        default=None,
    )

    def _declared(self, bins: HistogramStatistic) -> tuple[Statistic, ...]:
        if self.num_bins and self.max_samples:
            raise refusal(
                "max_samples", "None with `num_bins`, which keeps no scores", self.max_samples
            )
        return (bins,) if self.num_bins else (bins, ScoreStatistic(bins.reader, self.max_samples))

    def _binning_error(self, bins: Any) -> float:
        """How far the value of these bins can be from the exact one."""
        raise NotImplementedError

    def _review(self, results: list[Result], state_view: StateView) -> None:
        super()._review(results, state_view)
        if not isinstance(self._statistics[0], HistogramStatistic):
            return
        bins, kept = [*map(state_view.view, self._statistics), None][:2]
        if exact(kept) is None and (bound := self._binning_error(bins)) > _TOLERATED:
            fix = (
                f"Pass `max_samples={kept.rows.needed}` or more" if kept else "Leave `num_bins` out"
            )
            message = (
                f"`{self.name}` comes from binned scores, and may be off by up to {bound:.2g}."
            )
            warn_once(self, "bins", f"{message} {fix} for the exact value.", UserWarning)


def exact(kept: KeptScores | None) -> KeptScores | None:
    """`kept`, if it holds all scores."""
    return None if kept is None or kept.rows.needed else kept


def scores_in(bins: Any, kept: KeptScores | None = None) -> Histogram | Ranked:
    """On the host, each class's scores against the rest: exact if they can be."""
    if kept := exact(kept):
        return kept.ranked(kept.rows.values)
    is_by_pairs = isinstance(bins, PairHistogram)
    return bins.against_each(1 - np.eye(bins.layout.width)) if is_by_pairs else bins


def class_totals(bins: Any, kept: KeptScores | None = None) -> Counts:
    """On the host, each class's positives as its `tp` and its negatives as its `tn`."""
    if kept := exact(kept):
        layout = kept.layout
        positives, negatives = kept.class_totals()
    else:
        layout = bins.layout
        if isinstance(bins, PairHistogram):
            bins = bins.against_each(1 - np.eye(layout.width))
        positives = bins.positives.sum(axis=-1)
        negatives = bins.negatives.sum(axis=-1)
    none = np.zeros_like(positives)
    return Counts(layout, positives, none, none, negatives)


def largest_gap(value: Any, *others: Any) -> float:
    values = np.array([x.values if isinstance(x, Parts) else x for x in (value, *others)])
    return float(np.nan_to_num(np.abs(values - values[0])).max())


class CurveMetric(KeepsScores, ScoreMetric, Averaged):
    """A formula of each class's curve against the rest. It is NaN for a one-sided class."""

    # The curve that a plot of this metric shows.
    curve_kind: ClassVar[str] = "roc"
    _undefined_when = "a curve needs both positives and negatives, and only one of them occurs"
    _limits = UNIT_RANGE

    def reader(self, kind: type[ScoreReader] = AnyScaleReader) -> ScoreReader:
        # Bins are laid out for probabilities, and would be too coarse for other scores.
        return super().reader(ScoreReader if self.num_bins else kind)

    def score(self, histogram: Histogram) -> Tensor:
        raise NotImplementedError

    def is_defined(self, histogram: Histogram) -> Tensor:
        return histogram.has_both_classes

    def defined_score(self, view: Histogram | Ranked) -> Tensor:
        histogram = view.histogram()
        return ops.where(self.is_defined(histogram), self.score(histogram), NAN)

    def class_average(self, layout: Layout) -> str | None:
        return "whole" if self.average == "samples" else self.resolve(layout)[0]

    def class_values(self, layout: Layout, *views: Any) -> ClassValues:
        view = views[0] if views[0] is not None else views[1].ranked(views[1].rows.values)
        return self.values_of_classes(layout, view, self.defined_score)

    def declare(self) -> tuple[Statistic, ...]:
        if self.average == "samples":
            return (SumStatistic.of(self, self.reader(), self._row_scores),)
        return self._declared(HistogramStatistic(self.reader(), self.num_bins))

    def _row_scores(self, batch: Batch) -> Terms:
        self.check_samples(batch)
        sides = (as_float(both(side, batch.known)) for side in (batch.y_true, ~batch.y_true))
        scores = batch.y_pred if batch.known is None else ops.where(batch.known, batch.y_pred, 0.0)
        scores, positives, negatives = (
            take_columns(x, self.labels) if self.labels else x for x in (scores, *sides)
        )
        values = ops.expand_dims(
            self.defined_score(Ranked(batch.layout, scores, positives, negatives, False)), 1
        )
        return Terms([values], values == values, skips=True)

    def _combined(self, view: Any, score: Callable[[Any], Tensor]) -> Tensor | Parts:
        return self.averaged(view, score)

    def formula(self, view: Any, kept: KeptScores | None = None) -> Tensor | Parts:
        if isinstance(view, Sums):
            return view.mean[..., 0]
        return self._scored(self.defined_score, view, kept)

    def _scored(
        self, score: Callable[[Any], Tensor], bins: Any, kept: KeptScores | None = None
    ) -> Tensor | Parts:
        if (kept := exact(kept)) is None:
            return self._combined(bins, score)
        if many := kept.by_parts():
            return self._combined(many, lambda view: view.scored(score))
        if self.average is not None:
            return kept.apply(lambda ranked: self._combined(ranked, score))
        classes = self.resolve(kept.layout)[1]
        names = self.names_of(kept.layout.num_classes)
        values = kept.apply(lambda ranked: score(ranked.select(classes)), (len(names),))
        return Parts(list(names.values()), values)

    def _on_curves(self) -> Method:
        """The kind of interval that suits a value of the epoch's curves."""
        return Chosen(which=RARER_CLASS)

    def _method(self, layout: Layout) -> Method:
        return JackknifeT(self._limits) if self.average == "samples" else self._on_curves()

    def _cases(self, *views: Any) -> np.ndarray:
        if isinstance(views[0], Sums):
            return views[0].weight
        return self._averaged_cases(class_totals(*views))

    def extremes(self, histogram: Histogram) -> list[Tensor]:
        """The scores that the best and the worst order inside the bins would get."""
        return [self.defined_score(histogram.untied(first)) for first in (True, False)]

    def _extreme(self, end: int, histogram: Histogram) -> Tensor:
        return self.extremes(histogram)[end]

    def _binning_error(self, bins: Any) -> float:
        ends = (self._combined(bins, functools.partial(self._extreme, end)) for end in (0, 1))
        return largest_gap(self._combined(bins, self.defined_score), *ends)

    def scores_by_class(self) -> Histogram | Ranked:
        """The scores so far, exact if they can be."""
        bins, *rows = final_views(self)
        if isinstance(bins, Sums):
            raise refusal("average", "another than 'samples' for a curve", self.average)
        return scores_in(bins, *rows)

    def _histogram_of(self, class_id: int | None) -> Histogram:
        view = self.scores_by_class()
        classes = self.resolve(view.layout)[1]
        if class_id is not None:
            classes = (checked("class_id", integer(0, view.layout.num_classes - 1), class_id),)
        return view.select(classes).pooled().histogram()

    @on_host()
    def curve(self, class_id: int | None = None) -> Curve:
        """The curve so far of `class_id`; by default of the positive class, or all pooled."""
        return self._histogram_of(class_id).curve()
