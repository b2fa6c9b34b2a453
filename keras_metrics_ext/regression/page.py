"""The report's sections for numbers, forecasts and quantiles."""

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from keras_metrics_ext.core.composite import own_copy
from keras_metrics_ext.core.metric import Metric
from keras_metrics_ext.drawing import page
from keras_metrics_ext.drawing.names import TITLES
from keras_metrics_ext.drawing.overlays import overlay
from keras_metrics_ext.drawing.review import Review
from keras_metrics_ext.drawing.tasks import Baseline, PageTask, Sample, constant_like, first_leaf_of
from keras_metrics_ext.evaluation.evaluate import evaluate
from keras_metrics_ext.evaluation.number_text import number_text
from keras_metrics_ext.inputs.pieces import sample_of
from keras_metrics_ext.regression.errors import MeanAbsoluteError

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_POINTS = 2000
_MOST_DESCRIBED = 5
_MOST_IN_TIME = 300

TITLES.update(bias="Bias (prediction minus target)", r2="R²")


def residual_overlays(pairs: Mapping[str, tuple[np.ndarray, np.ndarray]]) -> list["Figure"]:
    """Plot targets and residuals against predictions, for each model."""
    fitted = {}
    note = ""
    for name, (y_true, y_pred) in pairs.items():
        rows = np.random.default_rng(0).permutation(y_true.size)[:_MOST_POINTS]
        note = f" ({len(rows):,} at random)" if len(rows) < y_true.size else ""
        fitted[name] = y_pred.ravel()[rows], y_true.ravel()[rows]
    style = {"ls": "", "marker": ".", "ms": 4, "alpha": 0.45}
    span = [f(np.hstack([x for x, _ in fitted.values()])) for f in (np.nanmin, np.nanmax)]
    errors = {name: (x, y - x) for name, (x, y) in fitted.items()}
    return [
        overlay(
            fitted,
            style,
            (span, span),
            "upper left",
            title=f"Targets{note}",
            xlabel="prediction",
            ylabel="target",
        ),
        overlay(
            errors,
            style,
            (span, [0, 0]),
            "upper left",
            title=f"Residuals{note}",
            xlabel="prediction",
            ylabel="error (target minus prediction)",
        ),
    ]


def horizon_overlay(errors: Mapping[str, Sequence[Mapping[str, float]]]) -> "Figure":
    """Plot each model's error and its interval at each forecast step."""
    lines = {
        name: (np.arange(len(own)) + 1, [x["value"] for x in own]) for name, own in errors.items()
    }
    bands = [([x["low"] for x in own], [x["high"] for x in own]) for own in errors.values()]
    labels: Any = {"title": "Mean absolute error", "xlabel": "steps ahead"}
    figure = overlay(lines, {"marker": "."}, None, "best", bands=bands, **labels)
    figure.axes[0].set_ylim(bottom=0)
    figure.axes[0].locator_params(axis="x", integer=True)
    return figure


def quantile_overlay(shares: Mapping[str, np.ndarray], levels: Sequence[float] | None) -> "Figure":
    lines = {name: (levels or np.arange(len(own)) + 1, own) for name, own in shares.items()}
    labels: Any = {"title": "Targets at or below each quantile", "ylabel": "share of the targets"}
    labels["xlabel"] = "quantile" if levels else "output"
    guide = ([0, 1], [0, 1]) if levels else None
    return overlay(lines, {"marker": "o", "ms": 4}, guide, "upper left", **labels)


def _residuals(review: Review, metrics: list[Metric]) -> Iterator[str]:
    pooled = own_copy(MeanAbsoluteError(multioutput="pooled"), **review.shared)
    pairs = {name: (y_true, y_pred) for name, (y_true, y_pred, _) in review.rows(pooled)}
    yield from page.figures_section("Residuals", residual_overlays(pairs) if pairs else ())


def _over_time(review: Review) -> "Figure":
    """Plot the first series' one-step forecast, over consecutive examples."""
    sides = {"truth": review.y_true} | {f"{name} ": y for name, y in review.models.items()}
    firsts = {
        name: np.array([np.ravel(y[row])[0] for row in range(min(len(y), _MOST_IN_TIME))])
        for name, y in sides.items()
    }
    lines = {name: (np.arange(len(own)), own) for name, own in firsts.items()}
    return _series_overlay(lines, None, title="One step ahead", xlabel="row", ylabel="value")


def _series_overlay(lines: Mapping[str, Any], past: Any, **labels: Any) -> "Figure":
    """Plot series. The first line is the truth, in black, so that each model keeps its colour."""
    (truth, points), *models = lines.items()
    figure = overlay(dict([*models, (truth, points)]), {"lw": 1.2}, past, "best", **labels)
    axes: Any = figure.axes[0]
    for line in (axes.lines[-1], axes.get_legend().get_lines()[-1]):
        line.set_color("k")
    axes.locator_params(axis="x", integer=True)
    return figure


def _horizons(review: Review, metrics: list[Metric]) -> Iterator[str]:
    y_pred = sample_of(next(iter(review.models.values())), "predictions")
    axis = 1 if y_pred.shape[2:] not in ((), (1,)) else None
    models = review.scored(MeanAbsoluteError(multioutput="raw_values", axis=axis)).models
    found = {name: list(map(review.numbers_of, m.estimates.values())) for name, m in models.items()}
    review.findings["horizons"] = found
    yield from page.figures_section("By horizon", [horizon_overlay(found), _over_time(review)])
    steps = zip(*(model.estimates.values() for model in models.values()), strict=True)
    rows = ([str(step), *map(review.with_interval, own)] for step, own in enumerate(steps, 1))
    yield page.table([page.Cell("steps ahead", "mean absolute error"), *models], rows)
    yield from _residuals(review, metrics)


def _quantiles(review: Review, metrics: list[Metric]) -> Iterator[str]:
    metric = first_leaf_of(metrics, "quantiles")
    rows = dict(review.rows(metric)) if metric else {}
    shares = {
        name: np.average(y_true <= y_pred, axis=0, weights=weights)
        for name, (y_true, y_pred, weights) in rows.items()
    }
    if shares:
        levels = getattr(metric, "alpha", None)
        yield from page.figures_section(
            "Calibration of the quantiles", [quantile_overlay(shares, levels)]
        )


def _mean_baseline(review: Review) -> Baseline | None:
    """Predict each output's weighted mean, which is minus the bias of predicting zero."""
    (y_pred,) = review.models.values()
    axis = review.option_for(next(iter(review.models)), "axis")
    bias = own_copy("bias", **review.shared | {"multioutput": "raw_values"})
    found = evaluate(bias, review.y_true, constant_like(y_pred, np.zeros(1)), review.sample_weight)
    means = -np.array(list(found.values()))
    if not np.isfinite(means).all():
        return None
    return Baseline("the mean of these targets", lambda _: constant_like(y_pred, means, axis))


class _Numbers(PageTask):
    def describe(self, review: Review, example: Any, model: str | None) -> str | None:
        if example.size > _MOST_DESCRIBED:
            return None
        return ", ".join(map(number_text, example.ravel().tolist()))


class _Regression(_Numbers):
    name = words = refines = "regression"
    turn = 70
    usual_metrics = ("mae", "rmse", "r2", "bias", "spearman")
    metrics_of_one = ("mae",)
    shows_spread = False

    def recognizes(self, sample: Sample) -> bool:
        if len(sample.shapes[1]) > 1:
            return sample.are_alike_numbers and not sample.are_integers
        return not (sample.are_flags or sample.are_integers or sample.options.get("num_classes"))

    def fits(self, sample: Sample) -> bool:
        return True

    def sections(self, review: Review, metrics: list[Metric]) -> Iterator[str]:
        return _residuals(review, metrics)

    def baseline(self, review: Review) -> Baseline | None:
        return _mean_baseline(review)


class _Forecast(PageTask):
    name = "forecast"
    words = "forecasting"
    refines = "regression"
    turn = 60
    usual_metrics = ("mae", "rmse", "bias")
    metrics_of_one = ("mae",)

    def recognizes(self, sample: Sample) -> bool:
        return sample.are_alike_numbers and not sample.are_integers and self.fits(sample)

    def fits(self, sample: Sample) -> bool:
        return sample.y_pred.shape[2:] == (1,)

    def sections(self, review: Review, metrics: list[Metric]) -> Iterator[str]:
        return _horizons(review, metrics)

    def baseline(self, review: Review) -> Baseline | None:
        return _mean_baseline(review)

    def picture(self, review: Review, label: str, given: Any, sides: list[Any]) -> "Figure":
        names = ["truth", *(f"{name} " for name in review.models)]
        steps = [
            np.reshape(side, (np.size(side), 1) if np.ndim(side) < 2 else (len(side), -1))
            for side in sides
        ]
        lines = {
            name: (np.arange(len(x)) + 1, x[:, 0]) for name, x in zip(names, steps, strict=True)
        }
        # If the input has several features, none need be the target's own past.
        is_past = given is not None and given.size == len(given)
        past = (np.arange(1 - len(given), 1), given.ravel()) if is_past else None
        figure = _series_overlay(lines, past, title=label, xlabel="steps ahead")
        figure.set_size_inches(4.4, 2.8)
        return figure


class _Quantiles(_Numbers):
    name = "quantiles"
    words = "quantile regression"
    usual_metrics = ("crps",)

    def sections(self, review: Review, metrics: list[Metric]) -> Iterator[str]:
        return _quantiles(review, metrics)
