"""Curves, calibration and confusion matrices, or residuals."""

from collections.abc import Iterator

import numpy as np

from keras_metrics_ext.backend.types import NAN
from keras_metrics_ext.metrics.classification.accuracy import ConfusionMatrix
from keras_metrics_ext.metrics.classification.areas import ROCAUC
from keras_metrics_ext.metrics.risk.calibration import CalibrationError
from keras_metrics_ext.reporting import page
from keras_metrics_ext.reporting.figures import shortened
from keras_metrics_ext.reporting.overlays import (
    calibration_overlay,
    curve_overlays,
    residual_overlays,
)
from keras_metrics_ext.reporting.pictures import confusion_picture
from keras_metrics_ext.reporting.review import Review
from keras_metrics_ext.statistics.matrix import MAX_CLASSES


def _residuals(review: Review) -> Iterator[str]:
    targets = np.where(review.y_true == review.shared.get("ignore_class"), NAN, review.y_true)
    yield page.heading("Residuals")
    yield page.figures(residual_overlays(targets, review.models))


def _curves(review: Review) -> Iterator[str]:
    curves = {}
    for name, metric, (_, kept) in review.views(ROCAUC()):
        ranked = kept.ranked(kept.rows.values).select(metric.resolve(kept.layout)[1])
        curves[name] = ranked.pooled().histogram().curve()
    if not curves or not all(curve.tp[-1] and curve.fp[-1] for curve in curves.values()):
        return
    drawn = list(curve_overlays(curves, "" if review.task == "binary" else ", classes pooled"))
    views = review.views(CalibrationError(num_bins=10, strategy="quantile"))
    if calibrations := {name: metric.bins(rows).curve() for name, metric, (rows,) in views}:
        drawn.append(calibration_overlay(calibrations))
    yield page.heading("Curves and calibration")
    yield page.figures(drawn)


def _confusion_matrices(review: Review) -> Iterator[str]:
    count = review.shared.get("num_classes") or next(iter(review.models.values())).shape[-1]
    if review.task == "multilabel" or count > MAX_CLASSES:
        return
    yield page.heading("Confusion matrices")
    yield page.figures(
        confusion_picture(metric, matrix, False, shortened(name))
        for name, metric, (matrix,) in review.views(ConfusionMatrix())
    )


def pictures_section(review: Review) -> Iterator[str]:
    if review.task == "regression":
        yield from _residuals(review)
        return
    if review.has_scores:
        yield from _curves(review)
    yield from _confusion_matrices(review)
