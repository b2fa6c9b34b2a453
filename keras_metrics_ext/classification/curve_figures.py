"""ROC, precision-recall and reliability curves: of a metric's classes, or of a page's models."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from keras_metrics_ext.classification.statistics.calibration import ReliabilityCurve
from keras_metrics_ext.classification.statistics.histogram import Curve
from keras_metrics_ext.drawing.figures import add_legend, colours, short_names
from keras_metrics_ext.drawing.overlays import UNIT_SQUARE, plain_frame, thinned
from keras_metrics_ext.drawing.pictures import Picture

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Line(NamedTuple):
    """The points of a ROC or precision-recall curve."""

    x: np.ndarray
    y: np.ndarray
    area: float
    # The precision of a model that guesses.
    base_rate: float


def line_of(curve: Curve, is_roc: bool) -> Line:
    x, y = (curve.fpr, curve.recall) if is_roc else (curve.recall, curve.precision)
    area = np.diff(x) @ ((y[1:] + y[:-1]) / 2 if is_roc else y[1:])
    return Line(*thinned(x, y), float(area), float(curve.precision[-1]))


def mean_line(lines: Sequence[Line], is_roc: bool) -> Line:
    """Average the classes' curves vertically, so that the area is the macro average."""
    if len(lines) == 1:
        return lines[0]
    x = np.linspace(0, 1, 1001)
    heights = [
        np.interp(x, line.x, line.y) if is_roc else line.y[np.searchsorted(line.x, x - 1e-9)]
        for line in lines
    ]
    area, base_rate = np.mean([line[2:] for line in lines], axis=0)
    y = np.mean(heights, axis=0)
    return Line(np.append(0, x), np.append(0 if is_roc else y[0], y), area, base_rate)


def curve_picture(
    lines: Mapping[str, Line],
    is_roc: bool,
    marks: Mapping[str, tuple[float, float]],
    mark_label: str,
    note: str = "",
) -> Picture:
    """Plot each curve with its area, and its point in `marks`. Of many, name only the worst."""
    areas = [line.area for line in lines.values()]

    def fill(axes: Any) -> None:
        entries = []
        has_marks = False
        shown = zip(lines.items(), short_names(lines), colours(areas), strict=True)
        for (name, line), label, colour in shown:
            (drawn,) = axes.plot(
                line.x,
                line.y,
                color=colour or "0.8",
                lw=1.5 if colour else 0.6,
                zorder=3 if colour else 2,
                drawstyle="default" if is_roc else "steps-pre",
            )
            if colour:
                entries.append((drawn, f"{label}: {line.area:.3f}"))
            if colour and name in marks:
                has_marks = bool(axes.plot(*marks[name], "o", color=colour, mec="k", zorder=4))
        if is_roc:
            axes.plot([0, 1], [0, 1], ":", color="0.5")
        elif len(base_rates := {line.base_rate for line in lines.values()}) == 1:
            axes.axhline(base_rates.pop(), ls=":", color="0.5")
        title = "area" if len(entries) == len(lines) else f"lowest areas of {len(lines)}"
        if has_marks:
            entries.append((axes.plot([], [], "o", color="w", mec="k")[0], mark_label))
        # The legend goes in the corner that the worst line leaves free.
        corner = "lower left" if min(areas, default=1) > 0.5 else "upper right"
        add_legend(axes, entries, title=title, loc="lower right" if is_roc else corner)

    settings = (
        {"xlabel": "false positive rate", "ylabel": "recall", "title": f"ROC curve{note}"}
        if is_roc
        else {"xlabel": "recall", "ylabel": "precision", "title": f"Precision-recall curve{note}"}
    )
    return Picture((4.8, 4.4), plain_frame, tuple((settings | UNIT_SQUARE).items()), fill)


def _rounded_up(value: float) -> float:
    """Round up to 1, 2 or 5 times a power of ten, so that an axis seldom changes between epochs."""
    power = 10 ** np.floor(np.log10(max(value, 1e-12)))
    return next(float(step * power) for step in (1, 2, 5, 10) if step * power >= value)


def _reliability_frame(figure: "Figure", title: str, reach: float, most: float) -> None:
    top, bottom = figure.subplots(2, sharex=True, height_ratios=(4, 1))
    span = (-0.02 * reach, 1.02 * reach)
    top.set(ylabel="observed frequency", title=title, xlim=span, ylim=span)
    top.grid(alpha=0.3)
    bottom.set(xlabel="predicted probability", ylabel="examples", ylim=(0, most))


def reliability_picture(curves: Mapping[str, ReliabilityCurve], title: str) -> Picture:
    """Plot a reliability diagram, above the number of examples in each bin."""
    reach = min(_rounded_up(max(np.max(curve[:2]) for curve in curves.values())), 1.0)
    most = _rounded_up(max(np.max(curve.weight) for curve in curves.values()))

    def fill(top: Any, bottom: Any) -> None:
        top.plot([0, reach], [0, reach], ":", color="0.5")
        entries = []
        for i, (name, curve) in enumerate(zip(short_names(curves), curves.values(), strict=True)):
            (line,) = top.plot(curve.confidence, curve.frequency, "o-", ms=4, color=f"C{i}")
            bottom.vlines(curve.confidence, 0, curve.weight, color=f"C{i}", lw=3, alpha=0.7)
            entries.append((line, name))
        add_legend(top, entries if len(curves) > 1 else [], loc="upper left")

    return Picture((4.6, 4.8), _reliability_frame, (title, reach, most), fill)
