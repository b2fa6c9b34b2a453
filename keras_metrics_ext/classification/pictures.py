"""Pictures of the state that a metric holds."""

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeAlias, cast

import numpy as np

from keras_metrics_ext.backend import on_host
from keras_metrics_ext.backend.types import INF
from keras_metrics_ext.classification.accuracy import ConfusionMatrix
from keras_metrics_ext.classification.averaging import Averaged
from keras_metrics_ext.classification.calibration import CalibrationError
from keras_metrics_ext.classification.class_report import classification_report
from keras_metrics_ext.classification.class_table import class_names, has_counts, is_folded
from keras_metrics_ext.classification.counting import DecisionMetric
from keras_metrics_ext.classification.curve_figures import curve_figure, reliability_figure
from keras_metrics_ext.classification.curves import CurveMetric
from keras_metrics_ext.classification.operating_points import OperatingPoint
from keras_metrics_ext.classification.statistics.counts import CountStatistic
from keras_metrics_ext.classification.statistics.histogram import Curve, Histogram
from keras_metrics_ext.core.functions import final_views
from keras_metrics_ext.core.metric import Metric
from keras_metrics_ext.drawing.figures import (
    MOST_NAMED,
    add_legend,
    drawing,
    short_names,
)
from keras_metrics_ext.drawing.overlays import thinned
from keras_metrics_ext.drawing.tasks import pictures_of
from keras_metrics_ext.inputs.batch import Layout

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# With more classes than this, a picture shows a selection and says so.
MOST_CLASSES = 100
_MOST_CONFUSED = 40
# Pictures that `plot_metric` draws if asked, and TensorBoard does not get.
ON_REQUEST = ("net_benefit", "lift")


def _count_text(count: float) -> str:
    if count >= 1e6:
        return f"{count / 1e6:,.1f}M"
    if count >= 1e5:
        return f"{count / 1e3:.0f}k"
    return f"{count:.0f}" if count.is_integer() or count >= 100 else f"{count:.3g}"


@on_host()
def _matrix_of(metric: Metric) -> np.ndarray | None:
    if isinstance(metric, ConfusionMatrix):
        return metric.matrix()
    if not isinstance(metric._statistics[0], CountStatistic):
        return None
    counts = final_views(metric)[0].select(None)
    if counts.layout != Layout("multiclass", 2):
        return None
    # Two classes need no more than their counts.
    return np.array(
        [[float(counts.tp[0]), float(counts.fn[0])], [float(counts.fn[1]), float(counts.tp[1])]]
    )


def _most_confused(shares: np.ndarray) -> list[int]:
    """The classes with the lowest recall, each with the one that it is most often taken for."""
    occurs = shares.sum(axis=1) > 0
    mistakes = shares - np.diag(shares.diagonal() + 1)
    worst = np.argsort(np.where(occurs, shares.diagonal(), INF), kind="stable")
    pairs = np.stack([worst, mistakes[worst].argmax(axis=1)], axis=1)
    return list(dict.fromkeys(pairs.ravel().tolist()))[:_MOST_CONFUSED]


def confusion_picture(
    metric: Metric, matrix: np.ndarray, showable: bool, title: str = "Confusion matrix"
) -> "Figure":
    given = class_names(metric, len(matrix))
    shares = matrix / np.maximum(matrix.sum(axis=1, keepdims=True), 1e-30)
    shown = list(range(len(matrix)))
    if len(matrix) > _MOST_CONFUSED + 10:
        shown = _most_confused(shares)
        title += f": the most confused of {len(matrix):,} classes"
        matrix, shares = (x[np.ix_(shown, shown)] for x in (matrix, shares))
    count = len(shown)
    ticks = range(count)
    names = short_names(given.get(i, str(i)) for i in shown)
    longest = max(map(len, names))
    font = 9 if count <= 30 else 7
    side = float(np.clip(0.45 * count, 3, 7)) + 0.07 * longest
    with drawing(side + 1.4, side + 0.5, showable=showable) as figure:
        axes = figure.subplots()
        image = axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
        figure.colorbar(image, label="share of the true class", shrink=0.7, aspect=30)
        upright = longest * count > 40
        axes.set_xticks(ticks, names, fontsize=font, rotation=90 * upright)
        axes.set_yticks(ticks, names, fontsize=font)
        axes.set(xlabel="predicted", ylabel="true", title=title)
        for (row, column), value in np.ndenumerate(matrix if count <= 20 else np.empty((0, 0))):
            text = _count_text(value)
            colour = "white" if shares[row, column] > 0.55 else "black" if value else "0.7"
            axes.text(
                column,
                row,
                text,
                ha="center",
                va="center",
                color=colour,
                fontsize=11 if count < 6 else 7,
            )
    return figure


def _per_class(metric: Metric, showable: bool) -> "Figure":
    rows = classification_report(metric).classes
    title = "Scores by class"
    if len(rows) > MOST_CLASSES:
        title = f"The {MOST_CLASSES} lowest F1 of {len(rows):,} classes"
        rows = sorted(rows, key=lambda row: (not row.support, row.f1))[:MOST_CLASSES]
    names = short_names(row.name for row in rows)
    rows = [row._replace(name=name) for row, name in zip(rows, names, strict=True)]
    # Long lists go in several columns, so that the picture fits a screen.
    blocks = [rows[start : start + 34] for start in range(0, len(rows), 34)] or [[]]
    width = 4 + 0.06 * max((len(row.name) for row in rows), default=0)
    with drawing(1 + width * len(blocks), 1.5 + 0.22 * len(blocks[0]), showable=showable) as figure:
        for axes, block in zip(
            figure.subplots(1, len(blocks), squeeze=False)[0], blocks, strict=True
        ):
            places = range(len(block))
            axes.barh(places, [row.f1 for row in block], color="#c6dbef", label="F1")
            axes.plot(
                [row.precision for row in block],
                places,
                "o",
                ms=5,
                label="precision",
                clip_on=False,
            )
            axes.plot(
                [row.recall for row in block], places, "x", ms=6, label="recall", clip_on=False
            )
            axes.set_yticks(
                places, [f"{row.name} ({row.support:,.0f})" for row in block], fontsize=8
            )
            axes.set(xlim=(0, 1), ylim=(len(blocks[0]) - 0.4, -0.6))
        figure.legend(
            *axes.get_legend_handles_labels(), loc="outside lower center", ncols=3, fontsize=8
        )
        figure.suptitle(f"{title} (support in brackets)")
    return figure


@on_host()
def class_curves(metric: CurveMetric) -> dict[str, Curve]:
    """The curves of the classes that the metric scores, by name; of many, the lowest areas."""
    histogram = metric.scores_by_class()
    average, picked = metric.resolve(histogram.layout)
    names = class_names(metric, histogram.layout.num_classes)
    if average == "binary" and picked:
        names = {picked[0]: names[picked[0]]}
    curves = {name: histogram.select((i,)).histogram().curve() for i, name in names.items()}
    areas = {
        name: np.diff(curve.recall) @ curve.precision[1:]
        for name, curve in curves.items()
        if curve.tp[-1] > 0
    }
    lowest = set(sorted(areas, key=areas.__getitem__)[:MOST_CLASSES])
    return {name: curve for name, curve in curves.items() if name in lowest}


@on_host()
def _operating_point(metric: OperatingPoint, curve: Curve) -> int | None:
    """The place on the curve that gives the metric's value."""
    steps = Histogram(Layout("binary", 1), np.diff(curve.tp), np.diff(curve.fp))
    merits = np.where(*metric.merits(steps)[::-1], 0.0)
    return int(merits.argmax()) + 1 if merits.max() > 0 else None


def _net_benefit(curve: Curve) -> tuple[np.ndarray, np.ndarray]:
    if curve.thresholds[0] > 1 or curve.thresholds[-1] < 0:
        raise ValueError("Net benefit needs probabilities. For logits, pass `from_logits=True`.")
    cuts = np.linspace(0, 1, 200, endpoint=False) ** 2
    points = np.searchsorted(-curve.thresholds, -cuts, "right") - 1
    return cuts, (curve.tp[points] - curve.fp[points] * cuts / (1 - cuts)) / (
        curve.tp[-1] + curve.fp[-1]
    )


def _lift(curve: Curve) -> tuple[np.ndarray, np.ndarray]:
    called = (curve.tp + curve.fp)[1:] / (curve.tp[-1] + curve.fp[-1])
    return thinned(called, curve.recall[1:] / called)


def _use(metric: Any, is_lift: bool, showable: bool) -> "Figure":
    """What acting on the scores gains: over picking at random, or over treating all or none."""
    curves = dict(
        sorted(class_curves(metric).items(), key=lambda item: -item[1].tp[-1])[:MOST_NAMED]
    )
    lines = [(_lift if is_lift else _net_benefit)(curve) for curve in curves.values()]
    with drawing(5.4, 4.4, showable=showable) as figure:
        axes = figure.subplots()
        entries = [
            (axes.plot(*line)[0], name)
            for name, line in zip(short_names(curves), lines, strict=True)
        ]
        entries.append(
            (
                axes.axhline(float(is_lift), color="0.4", ls=":"),
                "at random" if is_lift else "treat none",
            )
        )
        if is_lift:
            axes.set(xlabel="share of rows, from the highest score", ylabel="lift", title="Lift")
            axes.set_ylim(bottom=0)
        elif lines:
            cuts = lines[0][0]
            top = max(gain[0] for _, gain in lines)
            if len(lines) == 1:
                entries.append(
                    (
                        axes.plot(cuts, top - (1 - top) * cuts / (1 - cuts), "--", color="0.4")[0],
                        "treat all",
                    )
                )
            last = max(cuts[gain > 0].max(initial=0.01) for _, gain in lines)
            axes.set(
                xlabel="threshold",
                ylabel="net benefit",
                title="Decision curve",
                xlim=(0, min(1.2 * last, 1)),
                ylim=(-0.2 * top, 1.1 * top),
            )
        add_legend(axes, entries, loc="upper right")
    return figure


def _curves(metric: CurveMetric, is_roc: bool, showable: bool) -> "Figure":
    curves = {name: curve for name, curve in class_curves(metric).items() if curve.fp[-1] > 0}
    marks = {}
    for name, curve in curves.items() if isinstance(metric, OperatingPoint) else ():
        if place := _operating_point(cast(OperatingPoint, metric), curve):
            x, y = (curve.fpr, curve.recall) if is_roc else (curve.recall, curve.precision)
            marks[name] = x[place], y[place]
    return curve_figure(curves, is_roc, marks, "operating point", showable=showable)


Pictures: TypeAlias = dict[str, Callable[[bool], "Figure"]]


@pictures_of.register(Averaged)
@pictures_of.register(DecisionMetric)
def _of_counts(metric: Metric) -> Pictures:
    if not has_counts(metric) or is_folded(metric):
        return {}
    found: Pictures = {}
    if (matrix := _matrix_of(metric)) is not None:
        found["confusion_matrix"] = functools.partial(confusion_picture, metric, matrix)
    return found | {"per_class": functools.partial(_per_class, metric)}


@pictures_of.register(CurveMetric)
def _of_curves(metric: CurveMetric) -> Pictures:
    if metric.average == "samples":
        return {}
    kinds = (metric.curve_kind, "roc", "precision_recall")
    found: Pictures = {kind: functools.partial(_curves, metric, kind == "roc") for kind in kinds}
    return found | {use: functools.partial(_use, metric, use == "lift") for use in ON_REQUEST}


@pictures_of.register(CalibrationError)
def _of_calibration(metric: CalibrationError) -> Pictures:
    curves = {metric.name: metric.curve()}
    return {"reliability": functools.partial(reliability_figure, curves, "Reliability")}
