"""The base of metrics on the ROC and precision-recall curves.

Scores are kept, so the epoch's value is exact, or past a budget within a known error. A few bins
beside them give a step's running value.
"""

import functools
import math
from collections.abc import Callable
from dataclasses import KW_ONLY
from typing import Any, ClassVar

import numpy as np

from keras_metrics_ext.backend import on_host, ops
from keras_metrics_ext.backend.types import NAN, Tensor
from keras_metrics_ext.classification.averaging import Averaged
from keras_metrics_ext.classification.probabilities import ScoreMetric
from keras_metrics_ext.classification.readers.scores import AnyScaleReader, ScoreReader
from keras_metrics_ext.classification.statistics.binning import HistogramStatistic, PairStatistic
from keras_metrics_ext.classification.statistics.bins import NUM_BINS
from keras_metrics_ext.classification.statistics.counts import Counts
from keras_metrics_ext.classification.statistics.histogram import Curve, Histogram, PairHistogram
from keras_metrics_ext.classification.statistics.left_out import LeftOut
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
from keras_metrics_ext.core.notices import explain_nan, warn_once
from keras_metrics_ext.core.row_metric import MAX_SAMPLES, explain_lost_rows
from keras_metrics_ext.core.sums import Sums, SumStatistic, Terms
from keras_metrics_ext.inputs.batch import Batch, Layout
from keras_metrics_ext.inputs.faults import UndefinedMetricWarning
from keras_metrics_ext.inputs.reducer import both
from keras_metrics_ext.inputs.shapes import as_float, take_columns
from keras_metrics_ext.intervals.estimates import (
    UNIT_RANGE,
)
from keras_metrics_ext.intervals.methods import (
    JackknifeT,
    Method,
    OptimismBootstrap,
)
from keras_metrics_ext.state.rows import Repeats
from keras_metrics_ext.state.statistic import Statistic
from keras_metrics_ext.state.view import StateView

# A value that may be further off than this is refused, or with `num_bins` gets a warning.
_TOLERATED = 1e-3
# With more buckets, pairs of rows inside one are too few to matter.
_FEW_BUCKETS = 100
RARER_CLASS = " of the rarer class"


class KeepsScores(Metric):
    """A metric on the order of scores."""

    _: KW_ONLY
    num_bins: int | None = argument(
        NUM_BINS, "Keep no scores, only this many bins of them for each class.", default=None
    )
    max_samples: int | None = argument(
        MAX_SAMPLES,
        "How many rows of scores to keep exactly: by default 4,194,304 scores in all. Past it, "
        "neighbouring scores are merged.",
        default=None,
    )

    def _declared(self, bins: HistogramStatistic) -> tuple[Statistic, ...]:
        if self.num_bins and self.max_samples:
            raise refusal(
                "max_samples", "None with `num_bins`, which keeps no scores", self.max_samples
            )
        kept = ScoreStatistic(bins.reader, self.max_samples, isinstance(bins, PairStatistic))
        return (bins,) if self.num_bins else (kept, bins)

    def _value(self, *views: Any) -> Any:
        """Fall back on the bins if a compiled loop's scores did not fit, and the bins will do."""
        is_lost = isinstance(views[0], KeptScores) and views[0].rows.needed
        has_bins = is_lost and views[1] is not None and not views[0].layout.resampled
        if has_bins and self._binning_error(views[1]) <= _TOLERATED:
            return self.formula(None, views[1])
        return super()._value(*views)

    def _binning_error(self, bins: Any) -> float:
        """Bound the difference between the value from these bins and the exact value."""
        raise NotImplementedError

    def _review(self, results: list[Result], state_view: StateView) -> None:
        super()._review(results, state_view)
        if not isinstance(self._statistics[0], HistogramStatistic):
            return
        if (bound := self._binning_error(state_view.view(self._statistics[0]))) > _TOLERATED:
            message = (
                f"`{self.name}` comes from binned scores, and may be off by up to {bound:.2g}. "
                "Leave `num_bins` out for the exact value."
            )
            warn_once(self, "bins", message, UserWarning)

    def _of_kept(
        self, kept: KeptScores, value_of: Callable[[KeptScores], Any], is_pair: bool = False
    ) -> Any:
        """Compute the value from kept scores, or NaN if merged scores make it too uncertain."""
        explain_lost_rows(self, kept.rows)
        value = value_of(kept)
        if not kept.rows.is_condensed or kept.layout.resampled:
            return value
        own, *ends = (
            x.values if isinstance(x, Parts) else x
            for x in (value, *map(value_of, kept.at_best_and_worst()))
        )
        error = np.nan_to_num(np.abs(np.array(ends) - own)).max(axis=0)
        error = error[..., :1] if is_pair else error
        if error.max() <= _TOLERATED:
            return value
        message = (
            f"NaN in `{self.name}`: it had to merge neighbouring scores, and could be off by "
            f"{error.max():.2g}. Pass a `max_samples` that holds all rows, or score fewer "
            "classes or groups."
        )
        explain_nan(self, "merged", message)
        own = np.where(error > _TOLERATED, NAN, own)
        return value._replace(values=own) if isinstance(value, Parts) else own


def scores_in(view: Any, running: Any = None) -> Histogram | Ranked:
    """Return each class's one-vs-rest scores, on the host."""
    if isinstance(view, KeptScores):
        if view.rows.needed:
            raise ValueError(
                f"There was no room for all scores. Pass `max_samples={view.rows.needed}`."
            )
        return view.ranked(view.rows.values)
    is_by_pairs = isinstance(view, PairHistogram)
    return view.against_each(1 - np.eye(view.layout.width)) if is_by_pairs else view


def class_totals(view: Any, running: Any = None) -> Counts:
    """Return counts in which `tp` is each class's positives and `tn` its negatives, on the host."""
    if isinstance(view, KeptScores):
        positives, negatives = view.class_totals()
    else:
        bins = scores_in(view)
        positives, negatives = bins.positives.sum(axis=-1), bins.negatives.sum(axis=-1)
    none = np.zeros_like(positives)
    return Counts(view.layout, positives, none, none, negatives)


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
        view = (
            views[0].ranked(views[0].rows.values) if isinstance(views[0], KeptScores) else views[0]
        )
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

    def formula(self, view: Any, running: Any = None) -> Tensor | Parts:
        if isinstance(view, Sums):
            return view.mean[..., 0]
        return self._scored(self.defined_score, view, running)

    def _scored(
        self, score: Callable[[Any], Tensor], view: Any, running: Any = None
    ) -> Tensor | Parts:
        if not isinstance(view, KeptScores):
            return self._combined(running if view is None else view, score)
        return self._of_kept(view, functools.partial(self._of_scores, score))

    def _of_scores(self, score: Callable[[Any], Tensor], kept: KeptScores) -> Tensor | Parts:
        if kept.layout.left_out and self._has_many_buckets_to_leave_out(kept):
            return self._left_out(kept)
        if many := kept.by_parts():
            return self._combined(many, lambda view: view.scored(score))
        if self.average is not None:
            return kept.apply(lambda ranked: self._combined(ranked, score))
        classes = self.resolve(kept.layout)[1]
        names = self.names_of(kept.layout.num_classes)
        values = kept.apply(lambda ranked: score(ranked.select(classes)), (len(names),))
        return Parts(list(names.values()), values)

    def changes(self, histogram: Histogram, weight: float) -> tuple[float, Any, Any]:
        """Return `left_out.Changes`, for a metric whose leave-one-out values are cheap."""
        raise NotImplementedError

    def _has_many_buckets_to_leave_out(self, kept: KeptScores) -> bool:
        is_many = kept.rows.axes[0].size > _FEW_BUCKETS and not kept.rows.is_condensed
        return is_many and self._is_cheap_to_leave_out()

    def _left_out(self, kept: KeptScores) -> Tensor | Parts:
        names = list(self.names_of(kept.layout.num_classes).values()) if self.has_parts else []
        needs_negatives = self.curve_kind == "roc"

        def values(blocks: tuple[np.ndarray, ...], repeats: Repeats) -> np.ndarray:
            view: Any = LeftOut(kept.ranked(blocks), repeats)
            found = self.averaged(view, lambda own: own.areas(self.changes, needs_negatives))
            return found.values if isinstance(found, Parts) else found

        found = kept.rows.apply(values, (len(names),) if names else ())
        return Parts(names, found) if names else found

    def _review(self, results: list[Result], state_view: StateView) -> None:
        super()._review(results, state_view)
        view = state_view.view(self._statistics[0])
        if state_view.leading or self.class_average(view.layout) != "macro":
            return
        if not math.isfinite(results[0].value):  # A warning has explained that already.
            return
        if isinstance(view, KeptScores) and view.rows.needed:
            view = state_view.view(self._statistics[1])
        scores = isinstance(view, KeptScores) and view.by_parts() or scores_in(view)
        present = scores.select(self.labels).present
        names = self.names_of(view.layout.num_classes)
        occurring = zip(names.items(), present, strict=True)
        padding = view.layout.padding
        if absent := [name for (i, name), occurs in occurring if not occurs and i not in padding]:
            message = (
                f"`{self.name}` is a mean over {np.count_nonzero(present):,} of {len(names):,} "
                f"classes: those with no positive, such as {absent[:5]}, have no curve and are "
                "skipped. To choose the classes yourself, pass `labels=`."
            )
            warn_once(self, "absent", message, UndefinedMetricWarning)

    def _on_curves(self) -> Method:
        """Return the kind of interval that suits a value of the epoch's curves."""
        return OptimismBootstrap(which=RARER_CLASS)

    def _method(self, layout: Layout) -> Method:
        return JackknifeT(self._limits) if self.average == "samples" else self._on_curves()

    def _cases(self, *views: Any) -> np.ndarray:
        if isinstance(views[0], Sums):
            return views[0].weight
        return self._averaged_cases(class_totals(*views))

    def extremes(self, histogram: Histogram) -> list[Tensor]:
        """Return the scores that the best and the worst order inside the bins would get."""
        return [self.defined_score(histogram.untied(first)) for first in (True, False)]

    def _extreme(self, end: int, histogram: Histogram) -> Tensor:
        return self.extremes(histogram)[end]

    def _binning_error(self, bins: Any) -> float:
        ends = (self._combined(bins, functools.partial(self._extreme, end)) for end in (0, 1))
        return largest_gap(self._combined(bins, self.defined_score), *ends)

    def scores_by_class(self) -> Histogram | Ranked:
        """Return the scores so far, exact if they can be."""
        view = final_views(self)[0]
        if isinstance(view, Sums):
            raise refusal("average", "another than 'samples' for a curve", self.average)
        return scores_in(view)

    def _histogram_of(self, class_id: int | None) -> Histogram:
        view = self.scores_by_class()
        classes = self.resolve(view.layout)[1]
        if class_id is not None:
            classes = (checked("class_id", integer(0, view.layout.num_classes - 1), class_id),)
        return view.select(classes).pooled().histogram()

    @on_host()
    def curve(self, class_id: int | None = None) -> Curve:
        """Return the curve of `class_id`.

        The default is the positive class, or all classes pooled.
        """
        return self._histogram_of(class_id).curve()
