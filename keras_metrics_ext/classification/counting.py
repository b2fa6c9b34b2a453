"""Base classes for metrics that are formulas of true and false positives and negatives."""

import math
from collections.abc import Callable
from dataclasses import KW_ONLY
from typing import Any, ClassVar

import numpy as np

from keras_metrics_ext.backend import backend, ops
from keras_metrics_ext.backend.types import FLOAT_MAX, NAN, Tensor
from keras_metrics_ext.classification.averaging import Averaged, ClassMetric
from keras_metrics_ext.classification.readers.decisions import DecisionReader
from keras_metrics_ext.classification.statistics.counts import Counts, CountStatistic
from keras_metrics_ext.core.arguments import (
    PROBABILITY,
    argument,
    either,
    list_of,
    refusal,
    zero_division_argument,
)
from keras_metrics_ext.core.examples import ClassValues
from keras_metrics_ext.core.keys import Parts, Result
from keras_metrics_ext.core.metric import reader_for
from keras_metrics_ext.core.notices import explain_nan
from keras_metrics_ext.core.sums import Sums, SumStatistic, Terms
from keras_metrics_ext.core.types import (
    Threshold,
)
from keras_metrics_ext.inputs.batch import Batch, Layout
from keras_metrics_ext.inputs.reducer import both
from keras_metrics_ext.inputs.shapes import as_float, take_columns
from keras_metrics_ext.intervals.estimates import UNIT_RANGE
from keras_metrics_ext.intervals.influence import FEW
from keras_metrics_ext.intervals.methods import (
    ClopperPearson,
    JackknifeOfCounts,
    JackknifeT,
    Method,
)
from keras_metrics_ext.state.statistic import Statistic
from keras_metrics_ext.state.view import StateView

THRESHOLD = either(PROBABILITY, list_of(PROBABILITY, "a list of one for each label"))
WITH_SAMPLES = (*Averaged.averages, "samples")


def with_zero_division(
    values: Tensor, fallback: float, layout: Layout, lacks: Callable[[], Any], is_averaged: bool
) -> Tensor:
    """Replace values that are not finite with `fallback`, or NaN if a group or resample lacks a
    class.

    A 0 would make such a group the worst. An average over classes stays scikit-learn's.
    """
    skips_groups = layout.grouped and fallback == 0 and not is_averaged
    if not (layout.resampled or skips_groups):
        return backend.finite_or(values, fallback)
    is_finite = ops.abs(values) <= FLOAT_MAX
    is_lost = ~is_finite & lacks()
    if not skips_groups:
        is_lost = is_lost & ops.any(is_finite, axis=0)
    return ops.where(is_lost, NAN, backend.finite_or(values, fallback))


def with_all_classes(values: Tensor, layout: Layout) -> Tensor:
    """Give 0 to a class whose only case the jackknife left out, so that it stays in the mean."""
    if not layout.left_out:
        return values
    return np.where(np.isfinite(values[:1]) & ~np.isfinite(values), 0.0, values)


def common_part(values: np.ndarray, support: np.ndarray) -> np.ndarray:
    """Compute `JackknifeOfCounts.common` from the classes' values, which are NaN if not in the
    mean.
    """
    counts = values[:1] == values[:1]
    is_rare = counts & (support[:1] < FEW)
    part = np.where(counts & ~is_rare, values, 0.0).sum(axis=-1)
    both_parts = np.stack(np.broadcast_arrays(part, is_rare.sum(axis=-1)), axis=-1)
    return (both_parts / counts.sum(axis=-1, keepdims=True))[..., None]


def _has_an_empty_label(counts: Counts) -> Tensor:
    """Return whether some label has no true and no predicted positive, in any group or resample."""
    present = ops.reshape(counts.present, (-1, counts.layout.width))
    return ops.any(~ops.any(present, axis=0)) & ops.any(present)


def _makes_one_decision(counts: Counts) -> np.ndarray:
    """On the host, return whether each class or label is predicted always or never."""
    is_fixed = (counts.predicted == 0) | (counts.fn + counts.tn == 0)
    return is_fixed.all(axis=-1, keepdims=True)[None]


class DecisionMetric(ClassMetric):
    """A metric on the classes that the model chose."""

    _: KW_ONLY
    threshold: Threshold = argument(
        THRESHOLD,
        "A probability, or one per label, above which a score is positive; 0.5 if None. Giving "
        "it makes labels that are shaped like `y_pred` multi-label.",
        default=None,
    )

    def check(self) -> None:
        super().check()
        if self.task == "multiclass" and self.threshold is not None:
            allowed = 'None with task="multiclass", where the arg-max decides'
            raise refusal("threshold", allowed, self.threshold)

    def reader(self, kind: type[DecisionReader] = DecisionReader) -> DecisionReader:
        return reader_for(self, kind, self.task, self.num_classes, self.from_logits, self.threshold)

    def declare(self) -> tuple[Statistic, ...]:
        return (CountStatistic(self.reader(), self.pools_classes),)

    @property
    def pools_classes(self) -> bool:
        """Return whether the multi-class value depends only on the numbers of right and wrong
        decisions.
        """
        return False


class CountMetric(DecisionMetric, Averaged):
    """A formula of each class's counts. Subclasses give `score`, and may divide by zero in it."""

    _undefined_when = (
        "it divides by a count of zero, as when only one class occurs or is predicted. "
        "`zero_division=` sets a value for that"
    )
    _limits = UNIT_RANGE
    counts_true_negatives: ClassVar[bool] = True

    _: KW_ONLY
    zero_division: float = zero_division_argument(default=0.0)

    def score(self, counts: Counts) -> Tensor:
        raise NotImplementedError

    def defined_score(self, counts: Counts) -> Tensor:
        def lacks() -> Tensor:
            return (counts.support == 0) | (counts.fp + counts.tn == 0)

        values = self.score(counts)
        if is_averaged := self.takes_mean(counts.layout):
            values = with_all_classes(values, counts.layout)
        return with_zero_division(values, self.zero_division, counts.layout, lacks, is_averaged)

    def class_average(self, layout: Layout) -> str | None:
        needs_more = len(self._statistics) > 1 and layout.kind == "multiclass"
        return "whole" if needs_more or self.average == "samples" else self.resolve(layout)[0]

    def class_values(self, layout: Layout, *views: Any) -> ClassValues:
        return self.values_of_classes(layout, views[0], self.defined_score)

    def _review(self, results: list[Result], state_view: StateView) -> None:
        view = state_view.view(self._statistics[0])
        is_unsure = isinstance(view, Counts) and self._may_average_positions(view.layout)
        if is_unsure and _has_an_empty_label(view):
            message = (
                f"NaN in `{self.name}`: the last axis of `y_pred` was read as {view.layout.width} "
                "labels, of which some are neither true nor predicted anywhere. Pass "
                '`task="binary"` for a mask or a volume with no channel axis, and '
                '`task="multilabel"` if they are labels.'
            )
            explain_nan(self, "positions", message)
        # A user who asks for NaN needs no reason for it.
        if not math.isnan(self.zero_division) or isinstance(self, UndefinedAsNaN):
            super()._review(results, state_view)

    def declare(self) -> tuple[Statistic, ...]:
        if self.average == "samples":
            return (SumStatistic.of(self, self.reader(), self._row_scores),)
        return super().declare()

    def formula(self, view: Counts | Sums) -> Tensor | Parts:
        if isinstance(view, Sums):
            return backend.finite_or(view.mean[..., 0], self.zero_division)
        if view.layout.is_folded and self.pools_classes:
            return self.defined_score(view.pooled())[..., 0]
        value = self.averaged(view, self.defined_score, self.zero_division)
        if not self._may_average_positions(view.layout):
            return value
        return ops.where(_has_an_empty_label(view), NAN, value)

    def _may_average_positions(self, layout: Layout) -> bool:
        """Return whether it takes a mean over a last axis that nobody has called labels."""
        is_named = self.labels or self.class_names
        return layout.may_be_positions and not is_named and self.resolve(layout)[0] == "macro"

    @property
    def pools_classes(self) -> bool:
        return self.average == "micro" and not (self.labels or self.counts_true_negatives)

    def _method(self, layout: Layout) -> Method:
        if self.average == "samples":
            return JackknifeT(self._limits)
        is_macro = self.class_average(layout) == "macro"
        common = self._common_part if is_macro else None
        return JackknifeOfCounts(
            self._limits,
            nudged=self._nudged,
            common=common,
            decided=self._decided,
            is_constant=_makes_one_decision,
        )

    def _has_no_value_even_if_perfect(self, *views: Any) -> bool:
        counts = views[0]
        if isinstance(counts, Sums) or self.zero_division != 0 or self.pools_classes:
            return False
        negatives = counts.fp + counts.tn
        perfect = Counts(counts.layout, counts.support, 0 * negatives, 0 * negatives, negatives)
        average, classes = self.resolve(counts.layout)
        if average == "binary":
            return not np.isfinite(self.score(perfect.select(classes))).all()
        # A mean over classes needs more than one of them to be what it is on larger data.
        return counts.layout.kind == "multiclass" and int(np.count_nonzero(counts.support)) < 2

    def _decided(self, counts: Counts) -> np.ndarray:
        """Return a weighted count of the decisions, with weights that tell the classes apart."""
        return counts.predicted @ np.sqrt(np.arange(counts.tp.shape[-1])[:, None] + 2)

    def _common_part(self, counts: Counts) -> np.ndarray:
        classes = self.resolve(counts.layout)[1]
        own = counts.select(classes)
        is_in_mean = own.present[:1] | bool(classes or counts.layout.kind == "multilabel")
        return common_part(np.where(is_in_mean, self.defined_score(own), NAN), own.support)

    def _cases(self, *views: Any) -> np.ndarray:
        view = views[0]
        if isinstance(view, Sums):
            return view.weight
        return view.pooled().support if view.layout.is_folded else self._averaged_cases(view)

    def _row_scores(self, batch: Batch) -> Terms:
        self.check_samples(batch)
        truth = batch.y_true
        guess = batch.y_pred
        cells = [
            as_float(both(cell, batch.known))
            for cell in (truth & guess, ~truth & guess, truth & ~guess, ~(truth | guess))
        ]
        cells = [take_columns(cell, self.labels) if self.labels else cell for cell in cells]
        scores = self.defined_score(Counts(batch.layout, *cells).pooled())
        return Terms([scores], scores == scores, skips=True)


class RateMetric(CountMetric):
    """One count as a share of another. Subclasses give `part` and `whole`."""

    def part(self, counts: Counts) -> Tensor:
        raise NotImplementedError

    def whole(self, counts: Counts) -> Tensor:
        raise NotImplementedError

    def score(self, counts: Counts) -> Tensor:
        return self.part(counts) / self.whole(counts)

    def _cases_by_class(self, counts: Counts) -> np.ndarray:
        return self.whole(counts)

    def _method(self, layout: Layout) -> Method:
        is_of_one_class = self.resolve(layout)[0] in ("binary", None)
        # A subclass's own `score` may be no such share.
        is_share = is_of_one_class and type(self).score is RateMetric.score
        return ClopperPearson(decided=self._decided) if is_share else super()._method(layout)


class UndefinedAsNaN(CountMetric):
    """A count metric for which 0 would be a misleading stand-in."""

    _: KW_ONLY
    zero_division: float = zero_division_argument(default=NAN)


class OverallMetric(CountMetric):
    """A count metric with a multi-class form of its own, used unless an average is asked for."""

    def overall(self, counts: Counts) -> Tensor:
        raise NotImplementedError

    def class_average(self, layout: Layout) -> str | None:
        is_overall = layout.kind == "multiclass" and not self.picks_classes
        return "whole" if is_overall else super().class_average(layout)

    @property
    def is_symmetric(self) -> bool:
        return self.average == "auto"

    def formula(self, view: Counts | Sums) -> Tensor | Parts:
        if self.picks_classes or isinstance(view, Sums) or view.layout.kind != "multiclass":
            return super().formula(view)

        if view.layout.is_folded and not self.pools_classes:
            view.select(None)  # This raises the error.

        def lacks() -> Tensor:
            return ops.sum(view.support > 0, axis=-1) < 2 if view.layout.grouped else True

        return with_zero_division(
            self.overall(view), self.zero_division, view.layout, lacks, is_averaged=False
        )
