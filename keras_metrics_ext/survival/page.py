"""The report's sections for survival times."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from keras_metrics_ext.core.metric import Metric
from keras_metrics_ext.drawing import page
from keras_metrics_ext.drawing.figures import shortened
from keras_metrics_ext.drawing.names import TITLES
from keras_metrics_ext.drawing.overlays import overlay
from keras_metrics_ext.drawing.review import Review
from keras_metrics_ext.drawing.tasks import PageTask, Sample, first_leaf_of

if TYPE_CHECKING:
    from matplotlib.figure import Figure

TITLES.update(c_index="Concordance (Harrell's C)")


def _kaplan_meier(outcomes: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    times, places = np.unique(outcomes[:, 0], return_inverse=True)
    at_risk = np.cumsum(np.bincount(places, weights)[::-1])[::-1]
    surviving = np.cumprod(1 - np.bincount(places, weights * outcomes[:, 1]) / at_risk)
    return np.append(min(times[0], 0), times), np.append(1, surviving)


def survival_overlay(
    title: str, outcomes: np.ndarray, risks: np.ndarray, weights: np.ndarray
) -> "Figure":
    thirds = np.searchsorted(np.quantile(risks, [1 / 3, 2 / 3]), risks)
    lines = {
        f"{name} third of risk": _kaplan_meier(outcomes[thirds == i], weights[thirds == i])
        for i, name in enumerate(("lowest", "middle", "highest"))
        if (thirds == i).any()
    }
    labels: Any = {"title": title, "xlabel": "time", "ylabel": "share with no event yet"}
    return overlay(lines, {"drawstyle": "steps-post"}, None, "best", ylim=(-0.02, 1.02), **labels)


def _survival(review: Review, metrics: list[Metric]) -> Iterator[str]:
    if metric := first_leaf_of(metrics, "survival"):
        sign = 1 if metric.predicts == "risk" else -1
        figures = (
            survival_overlay(shortened(name), y_true, sign * y_pred[:, 0], weights[:, 0])
            for name, (y_true, y_pred, weights) in review.rows(metric)
        )
        yield from page.figures_section("Survival by predicted risk", figures)


class _Survival(PageTask):
    name = "survival"
    words = "survival analysis"
    turn = 10
    usual_metrics = ("c_index",)

    def recognizes(self, sample: Sample) -> bool:
        true, pred = sample.shapes
        is_pair = len(pred) == 1 and true[1:] == (2,) and not sample.are_flags
        return is_pair and bool(np.isin(sample.y_true[:, 1], (0, 1)).all())

    def sections(self, review: Review, metrics: list[Metric]) -> Iterator[str]:
        return _survival(review, metrics)
