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
from keras_metrics_ext.classification.curve_figures import (
    curve_picture,
    line_of,
    reliability_picture,
)
from keras_metrics_ext.classification.curves import CurveMetric
from keras_metrics_ext.classification.operating_points import OperatingPoint
from keras_metrics_ext.classification.statistics.counts import CountStatistic
from keras_metrics_ext.classification.statistics.histogram import Curve, Histogram
from keras_metrics_ext.core.extras import extra
from keras_metrics_ext.core.functions import final_views
from keras_metrics_ext.core.metric import Metric
from keras_metrics_ext.drawing.figures import (
    MOST_NAMED,
    add_legend,
    short_names,
)
from keras_metrics_ext.drawing.overlays import plain_frame, thinned
from keras_metrics_ext.drawing.pictures import Picture
from keras_metrics_ext.drawing.tasks import pictures_of
from keras_metrics_ext.inputs.batch import Layout

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# With more classes than this, a picture shows a selection and says so.
MOST_CLASSES = 100
_MOST_CONFUSED = 40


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
    """Return the classes with the lowest recall, each with the one that it is most often
    taken for.
    """
    occurs = shares.sum(axis=1) > 0
    mistakes = shares - np.diag(shares.diagonal() + 1)
    worst = np.argsort(np.where(occurs, shares.diagonal(), INF), kind="stable")
    pairs = np.stack([worst, mistakes[worst].argmax(axis=1)], axis=1)
    return list(dict.fromkeys(pairs.ravel().tolist()))[:_MOST_CONFUSED]


def _confusion_frame(figure: "Figure", title: str, names: tuple[str, ...]) -> None:
    count = len(names)
    axes = figure.subplots()
    scale = extra("matplotlib.cm").ScalarMappable(cmap="Blues")
    figure.colorbar(scale, ax=axes, label="share of the true class", shrink=0.7, aspect=30)
    font = 9 if count <= 30 else 7
    upright = max(map(len, names)) * count > 40
    axes.set_xticks(range(count), names, fontsize=font, rotation=90 * upright)
    axes.set_yticks(range(count), names, fontsize=font)
    axes.set(xlabel="predicted", ylabel="true", title=title, aspect="equal")
    axes.set(xlim=(-0.5, count - 0.5), ylim=(count - 0.5, -0.5))


def confusion_picture(
    metric: Metric, matrix: np.ndarray, title: str = "Confusion matrix"
) -> Picture:
    given = class_names(metric, len(matrix))
    shares = matrix / np.maximum(matrix.sum(axis=1, keepdims=True), 1e-30)
    shown = list(range(len(matrix)))
    if len(matrix) > _MOST_CONFUSED + 10:
        shown = _most_confused(shares)
        title += f": the most confused of {len(matrix):,} classes"
        matrix, shares = (x[np.ix_(shown, shown)] for x in (matrix, shares))
    count = len(shown)
    names = tuple(short_names(given.get(i, str(i)) for i in shown))

    def fill(axes: Any, _colour_bar: Any) -> None:
        axes.imshow(shares, cmap="Blues", vmin=0, vmax=1, interpolation="nearest")
        style = {"ha": "center", "va": "center", "fontsize": 11 if count < 6 else 7}
        # A large matrix is easier to read without its zeros, and each text takes time to draw.
        for row, column in np.argwhere((matrix > 0) | (count < 6)) if count <= 20 else ():
            value = matrix[row, column]
            colour = "white" if shares[row, column] > 0.55 else "black" if value else "0.7"
            axes.text(column, row, _count_text(value), color=colour, **style)

    side = float(np.clip(0.45 * count, 3, 7)) + 0.07 * max(map(len, names))
    return Picture((side + 1.4, side + 0.5), _confusion_frame, (title, names), fill)


_PER_CLASS_STYLES: dict[str, dict[str, Any]] = {
    "precision": {"marker": "o", "ms": 5, "color": "C0", "ls": "", "clip_on": False},
    "recall": {"marker": "x", "ms": 6, "color": "C1", "ls": "", "clip_on": False},
}
_F1_COLOUR = "#c6dbef"


def _per_class_frame(figure: "Figure", title: str, *blocks: tuple[str, ...]) -> None:
    every = figure.subplots(1, len(blocks), squeeze=False)[0]
    for axes, names in zip(every, blocks, strict=True):
        axes.set_yticks(range(len(names)), names, fontsize=8)
        axes.set(xlim=(0, 1), ylim=(len(blocks[0]) - 0.4, -0.6))
    line = extra("matplotlib.lines").Line2D
    handles = [line([], [], label=name, **style) for name, style in _PER_CLASS_STYLES.items()]
    handles.append(extra("matplotlib.patches").Patch(color=_F1_COLOUR, label="F1"))
    figure.legend(handles=handles, loc="outside lower center", ncols=3, fontsize=8)
    figure.suptitle(f"{title} (support in brackets)")


def _per_class(metric: Metric) -> Picture:
    rows = classification_report(metric).classes
    title = "Scores by class"
    if len(rows) > MOST_CLASSES:
        title = f"The {MOST_CLASSES} lowest F1 of {len(rows):,} classes"
        rows = sorted(rows, key=lambda row: (not row.support, row.f1))[:MOST_CLASSES]
    names = short_names(row.name for row in rows)
    rows = [row._replace(name=name) for row, name in zip(rows, names, strict=True)]
    # Long lists go in several columns, so that the picture fits a screen.
    blocks = [rows[start : start + 34] for start in range(0, len(rows), 34)] or [[]]

    def fill(*every: Any) -> None:
        for axes, block in zip(every, blocks, strict=True):
            places = range(len(block))
            axes.barh(places, [row.f1 for row in block], color=_F1_COLOUR)
            for name, style in _PER_CLASS_STYLES.items():
                axes.plot([getattr(row, name) for row in block], places, **style)

    width = 4 + 0.06 * max((len(row.name) for row in rows), default=0)
    labels = (tuple(f"{row.name} ({row.support:,.0f})" for row in block) for block in blocks)
    size = 1 + width * len(blocks), 1.5 + 0.22 * len(blocks[0])
    return Picture(size, _per_class_frame, (title, *labels), fill)


@on_host()
def class_curves(metric: CurveMetric) -> dict[str, Curve]:
    """Return the curves of the metric's classes, by name.

    Of many, keep those with the lowest areas.
    """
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
    """Return the place on the curve that gives the metric's value."""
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


def _commonest_curves(metric: CurveMetric) -> dict[str, Curve]:
    by_size = sorted(class_curves(metric).items(), key=lambda item: -item[1].tp[-1])[:MOST_NAMED]
    names = short_names(name for name, _ in by_size)
    return {name: curve for name, (_, curve) in zip(names, by_size, strict=True)}


def _plotted(axes: Any, lines: dict[str, tuple[np.ndarray, np.ndarray]]) -> list[tuple[Any, str]]:
    return [
        (axes.plot(*line, color=f"C{i}")[0], name) for i, (name, line) in enumerate(lines.items())
    ]


def _lift_picture(metric: CurveMetric) -> Picture:
    lines = {name: _lift(curve) for name, curve in _commonest_curves(metric).items()}

    def fill(axes: Any) -> None:
        entries = [*_plotted(axes, lines), (axes.axhline(1, color="0.4", ls=":"), "at random")]
        add_legend(axes, entries, loc="upper right")

    top = max((lift.max() for _, lift in lines.values()), default=1.0)
    settings = {"xlabel": "share of rows, from the highest score", "ylabel": "lift"}
    labels = (*settings.items(), ("title", "Lift"), ("ylim", (0, 1.05 * top)))
    return Picture((5.4, 4.4), plain_frame, labels, fill)


def _decision_curve(metric: CurveMetric) -> Picture:
    """Plot the net benefit of acting on the scores, beside that of treating all or none."""
    lines = {name: _net_benefit(curve) for name, curve in _commonest_curves(metric).items()}
    top = max((gain[0] for _, gain in lines.values()), default=1.0)
    last = max((cuts[gain > 0].max(initial=0.01) for cuts, gain in lines.values()), default=1.0)

    def fill(axes: Any) -> None:
        entries = [*_plotted(axes, lines), (axes.axhline(0, color="0.4", ls=":"), "treat none")]
        if len(lines) == 1:
            ((cuts, _),) = lines.values()
            (line,) = axes.plot(cuts, top - (1 - top) * cuts / (1 - cuts), "--", color="0.4")
            entries.append((line, "treat all"))
        add_legend(axes, entries, loc="upper right")

    settings = {"xlabel": "threshold", "ylabel": "net benefit", "title": "Decision curve"}
    limits = {"xlim": (0, min(1.2 * last, 1)), "ylim": (-0.2 * top, 1.1 * top)}
    return Picture((5.4, 4.4), plain_frame, (*settings.items(), *limits.items()), fill)


def _curves(
    metric: CurveMetric, is_roc: bool, of_classes: Callable[[], dict[str, Curve]]
) -> Picture:
    curves = {name: curve for name, curve in of_classes().items() if curve.fp[-1] > 0}
    marks = {}
    for name, curve in curves.items() if isinstance(metric, OperatingPoint) else ():
        if place := _operating_point(cast(OperatingPoint, metric), curve):
            x, y = (curve.fpr, curve.recall) if is_roc else (curve.recall, curve.precision)
            marks[name] = x[place], y[place]
    lines = {name: line_of(curve, is_roc) for name, curve in curves.items()}
    return curve_picture(lines, is_roc, marks, "operating point")


Pictures: TypeAlias = dict[str, Callable[[], Picture]]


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
    of_classes = functools.cache(functools.partial(class_curves, metric))
    found: Pictures = {
        kind: functools.partial(_curves, metric, kind == "roc", of_classes) for kind in kinds
    }
    return found | {
        "net_benefit": functools.partial(_decision_curve, metric),
        "lift": functools.partial(_lift_picture, metric),
    }


@pictures_of.register(CalibrationError)
def _of_calibration(metric: CalibrationError) -> Pictures:
    curves = {metric.name: metric.curve()}
    return {"reliability": functools.partial(reliability_picture, curves, "Reliability")}
