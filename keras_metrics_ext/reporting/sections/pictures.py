"""The pictures that suit each task."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from keras_metrics_ext.classification.accuracy import ConfusionMatrix
from keras_metrics_ext.classification.areas import ROCAUC
from keras_metrics_ext.classification.calibration import CalibrationError
from keras_metrics_ext.classification.f_scores import Precision, Recall
from keras_metrics_ext.classification.rates import FalsePositiveRate
from keras_metrics_ext.classification.statistics.matrix import MAX_CLASSES
from keras_metrics_ext.core.composite import Composite, own_copy, rewrapped
from keras_metrics_ext.core.copies import copy_of
from keras_metrics_ext.core.family import members_of
from keras_metrics_ext.core.metric import Metric
from keras_metrics_ext.core.types import Average
from keras_metrics_ext.detection.mean_ap import DetectionMetric
from keras_metrics_ext.drawing import page
from keras_metrics_ext.drawing.figures import short_names, shortened
from keras_metrics_ext.inputs.pieces import sample_of
from keras_metrics_ext.regression.errors import MeanAbsoluteError
from keras_metrics_ext.reporting.cells import numbers_of, with_interval
from keras_metrics_ext.reporting.defaults import MANY_CLASSES
from keras_metrics_ext.reporting.names import plain_name
from keras_metrics_ext.reporting.overlays import (
    calibration_overlay,
    curve_overlays,
    detection_overlay,
    horizon_overlay,
    overlay,
    quantile_overlay,
    residual_overlays,
    survival_overlay,
)
from keras_metrics_ext.reporting.pictures import confusion_picture
from keras_metrics_ext.reporting.review import Review
from keras_metrics_ext.reporting.tasks import CLASS_TASKS, field_of
from keras_metrics_ext.retrieval.ranking import RankingMetric
from keras_metrics_ext.wrappers.by_group import ByGroup
from keras_metrics_ext.wrappers.collection import Collection

_CUTS = (1, 2, 3, 5, 10, 20, 50)
_Section = Callable[[Review, list[Metric]], Iterator[str]]


def _shown(title: str, figures: Iterable[Any]) -> Iterator[str]:
    if figures := list(figures):
        yield page.heading(title)
        yield page.figures(figures)


def _first_leaf(metrics: Iterable[Metric], field: str) -> Any:
    """The first that reads the data as it is, for this field."""
    plain = (each for metric in metrics for each in getattr(metric, "members", [metric]))
    return next((m for m in plain if not members_of(m) and field_of([m]) == field), None)


def _residuals(review: Review, metrics: list[Metric]) -> Iterator[str]:
    pooled = own_copy(MeanAbsoluteError(multioutput="pooled"), **review.shared)
    pairs = {name: (y_true, y_pred) for name, (y_true, y_pred, _) in review.rows(pooled)}
    yield from _shown("Residuals", residual_overlays(pairs) if pairs else ())


def _curves(review: Review) -> Iterator[Any]:
    curves = {}
    for name, metric, (_, kept) in review.views(ROCAUC()):
        ranked = kept.ranked(kept.rows.values).select(metric.resolve(kept.layout)[1])
        curves[name] = ranked.pooled().histogram().curve()
    if curves and all(curve.tp[-1] and curve.fp[-1] for curve in curves.values()):
        average: Average = "auto" if review.task == "binary" else "micro"
        rates = (Recall, Precision, FalsePositiveRate)
        at_threshold = Collection([rate(average=average, name=rate.key) for rate in rates])
        points = review.values(at_threshold) if review.has_thresholds else {}
        note = "" if review.task == "binary" else ", classes pooled"
        yield from curve_overlays(curves, note, [points[name] for name in curves if points])


def _of_classes(review: Review, metrics: list[Metric]) -> Iterator[str]:
    if review.has_scores and review.task != "masks":
        drawn = list(_curves(review)) if review.class_count <= MANY_CLASSES else []
        views = review.views(CalibrationError(num_bins=10, strategy="quantile"))
        if calibrations := {name: metric.bins(rows).curve() for name, metric, (rows,) in views}:
            drawn.append(calibration_overlay(calibrations))
        yield from _shown("Curves and calibration", drawn)
    if review.shared["task"] != "multilabel" and review.class_count <= MAX_CLASSES:
        names = dict(zip(review.models, short_names(review.models), strict=True))
        matrices = (
            confusion_picture(metric, matrix, False, names[name])
            for name, metric, (matrix,) in review.views(ConfusionMatrix())
        )
        yield from _shown("Confusion matrices", matrices)


def _horizons(review: Review, metrics: list[Metric]) -> Iterator[str]:
    y_pred = sample_of(next(iter(review.models.values())), "predictions")
    axis = 1 if y_pred.shape[2:] not in ((), (1,)) else None
    models = review.scored(MeanAbsoluteError(multioutput="raw_values", axis=axis)).models
    found = {name: list(map(numbers_of, m.estimates.values())) for name, m in models.items()}
    review.findings["horizons"] = found
    yield from _shown("By horizon", [horizon_overlay(found)])
    steps = zip(*(model.estimates.values() for model in models.values()), strict=True)
    rows = ([str(step), *map(with_interval, own)] for step, own in enumerate(steps, 1))
    yield page.table([page.Cell("steps ahead", "mean absolute error"), *models], rows)
    yield from _residuals(review, metrics)


def _quantiles(review: Review, metrics: list[Metric]) -> Iterator[str]:
    metric = _first_leaf(metrics, "quantiles")
    rows = dict(review.rows(metric)) if metric else {}
    shares = {
        name: np.average(y_true <= y_pred, axis=0, weights=weights)
        for name, (y_true, y_pred, weights) in rows.items()
    }
    if shares:
        levels = getattr(metric, "alpha", None)
        yield from _shown("Calibration of the quantiles", [quantile_overlay(shares, levels)])


def _survival(review: Review, metrics: list[Metric]) -> Iterator[str]:
    if metric := _first_leaf(metrics, "survival"):
        sign = 1 if metric.predicts == "risk" else -1
        figures = (
            survival_overlay(shortened(name), y_true, sign * y_pred[:, 0], weights[:, 0])
            for name, (y_true, y_pred, weights) in review.rows(metric)
        )
        yield from _shown("Survival by predicted risk", figures)


def _detections(review: Review, metrics: list[Metric]) -> Iterator[str]:
    found = next((metric for metric in metrics if isinstance(metric, DetectionMetric)), None)
    views = list(review.views(found)) if found else []
    if views and (views[0][2][0].counted().blocks[1][:, 1] == 1).any():
        figures = (
            detection_overlay(
                {name: metric.curve_of(rows, None, iou) for name, metric, (rows,) in views},
                f"At an overlap of {iou}, mean over classes",
            )
            for iou in (0.5, 0.75)
        )
        yield from _shown("Precision and recall", figures)


def _at_each_cut(metric: Metric) -> Metric:
    if isinstance(metric, Composite):
        return rewrapped(metric, _at_each_cut)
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
            yield from _shown("By the length of the list", [figure])
            return


_BY_TASK: dict[str, _Section] = {
    **dict.fromkeys((*CLASS_TASKS, "masks"), _of_classes),
    **dict.fromkeys(("boxes", "instances"), _detections),
    **dict.fromkeys(("ranking", "retrieval", "embeddings"), _ranks),
    "regression": _residuals,
    "forecast": _horizons,
    "quantiles": _quantiles,
    "survival": _survival,
}


def pictures_section(review: Review, metrics: list[Metric]) -> Iterator[str]:
    if review.task in _BY_TASK:
        yield from _BY_TASK[review.task](review, metrics)
