"""How well risk scores order survival times."""

from dataclasses import KW_ONLY
from typing import Any, Literal

import numpy as np

from keras_metrics_ext.backend.types import Tensor
from keras_metrics_ext.core.arguments import argument, one_of
from keras_metrics_ext.core.metric import DataMetric, reader_for
from keras_metrics_ext.core.registry import register
from keras_metrics_ext.core.row_metric import RowMetric
from keras_metrics_ext.inputs.batch import Layout
from keras_metrics_ext.intervals.estimates import UNIT_RANGE
from keras_metrics_ext.intervals.methods import EffectiveWilson, Method
from keras_metrics_ext.regression.statistics.pairs import inversions, ties
from keras_metrics_ext.state.kept_rows import KeptRows, RowStatistic
from keras_metrics_ext.state.statistic import Statistic
from keras_metrics_ext.survival.readers import SurvivalReader


def _pairs(keys: np.ndarray, runs: np.ndarray, first: np.ndarray, second: np.ndarray) -> float:
    """Return the weight of the pairs within each of the sorted `runs` whose sorted `keys`
    differ.
    """
    starts = np.flatnonzero(np.diff(keys, prepend=-1) | np.diff(runs, prepend=-1))
    first = np.add.reduceat(first, starts)
    so_far = np.cumsum(np.add.reduceat(second, starts))
    runs = runs[starts]
    return (first * (so_far[np.searchsorted(runs, runs, "right") - 1] - so_far)).sum()


class ConcordanceIndex(RowMetric, DataMetric):
    """Harrell's C: the share of comparable pairs in which the higher score has the earlier event.

    A pair is comparable if one had its event before the other's time, or at the time when the other
    was censored. Equal scores count half, as in lifelines, which takes the negated score. For Lin's
    concordance of two measurements, see `ConcordanceCorrelation` (`concordance`).

    >>> y_true, y_pred = [[5, 1], [8, 1], [9, 0]], [0.9, 0.2, 0.4]
    >>> metric = ConcordanceIndex()
    >>> metric.update_state(y_true, y_pred)
    >>> round(float(metric.result()), 3)
    0.667

    References:
        Harrell et al. (1982), Evaluating the yield of medical tests.
    """

    key = "c_index"
    _limits = UNIT_RANGE
    _undefined_when = "no event comes before another subject's time"
    _shapes = (
        "`y_true` is `(N, 2)`: the time, and 1 for an event or 0 if censored. `y_pred` is `(N, 1)` "
        "or `(N,)`."
    )

    _: KW_ONLY
    predicts: Literal["risk", "time"] = argument(
        one_of("risk", "time"),
        'Whether a higher `y_pred` means an earlier event ("risk") or a later one ("time").',
        default="risk",
    )

    def declare(self) -> tuple[Statistic, ...]:
        return (RowStatistic(reader_for(self, SurvivalReader), self.max_samples),)

    def formula(self, kept: KeptRows) -> Tensor:
        return self.on_rows(kept.rows, self._index)

    def _method(self, layout: Layout) -> Method:
        return EffectiveWilson(which=" with an event", worth=3.0)

    def _cases(self, *views: Any) -> np.ndarray:
        return views[0].rows.totals(lambda y_true, y_pred, weights: np.abs(weights) * y_true[:, 1:])

    def _index(self, y_true: np.ndarray, y_pred: np.ndarray, weights: np.ndarray) -> float:
        weights = np.abs(weights[:, 0], dtype="float64")
        risks = y_pred if self.predicts == "risk" else -y_pred
        times, scores = (ties(x[:, 0], weights)[0] for x in (y_true, risks))
        # At one time, events come first and are comparable with the censored alone.
        keys = 2 * times + (y_true[:, 1] == 0)
        events = weights * y_true[:, 1]
        order = np.argsort(keys * (scores.max() + 1) + scores)
        right = inversions(scores[order], events[order], weights[order])
        comparable = _pairs(keys[order], 0 * keys, events[order], weights[order])
        order = np.argsort(scores * (keys.max() + 1) + keys)
        return (
            right + _pairs(keys[order], scores[order], events[order], weights[order]) / 2
        ) / comparable


c_index = register(ConcordanceIndex)
