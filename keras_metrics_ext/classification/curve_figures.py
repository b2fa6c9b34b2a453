"""ROC, precision-recall and reliability curves: of a metric's classes, or of a page's models."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from keras_metrics_ext.classification.statistics.calibration import ReliabilityCurve
from keras_metrics_ext.classification.statistics.histogram import Curve
from keras_metrics_ext.drawing.figures import add_legend, colours, drawing, short_names
from keras_metrics_ext.drawing.overlays import UNIT_SQUARE, thinned

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def curve_figure(
    curves: Mapping[str, Curve],
    is_roc: bool,
    marks: Mapping[str, tuple[float, float]],
    mark_label: str,
    note: str = "",
    showable: bool = False,
) -> "Figure":
    """Each with its area, and a point if `marks` has one. Of many, the worst are named."""
    lines = [(c.fpr, c.recall) if is_roc else (c.recall, c.precision) for c in curves.values()]
    areas = [float(np.diff(x) @ ((y[1:] + y[:-1]) / 2 if is_roc else y[1:])) for x, y in lines]
    with drawing(4.8, 4.4, showable=showable) as figure:
        axes = figure.subplots()
        entries = []
        has_marks = False
        shown = zip(curves, short_names(curves), lines, areas, colours(areas), strict=True)
        for name, label, (x, y), area, colour in shown:
            (line,) = axes.plot(
                *thinned(x, y),
                color=colour or "0.8",
                lw=1.5 if colour else 0.6,
                zorder=3 if colour else 2,
                drawstyle="default" if is_roc else "steps-pre",
            )
            if colour:
                entries.append((line, f"{label}: {area:.3f}"))
            if colour and name in marks:
                has_marks = bool(axes.plot(*marks[name], "o", color=colour, mec="k", zorder=4))
        if is_roc:
            axes.plot([0, 1], [0, 1], ":", color="0.5")
            axes.set(xlabel="false positive rate", ylabel="recall", title=f"ROC curve{note}")
        else:
            chances = {curve.precision[-1] for curve in curves.values()}
            if len(chances) == 1:
                axes.axhline(chances.pop(), ls=":", color="0.5")
            axes.set(xlabel="recall", ylabel="precision", title=f"Precision-recall curve{note}")
        axes.set(**UNIT_SQUARE)
        axes.grid(alpha=0.3)
        title = "area" if len(entries) == len(curves) else f"lowest areas of {len(curves)}"
        if has_marks:
            entries.append((axes.plot([], [], "o", color="w", mec="k")[0], mark_label))
        # The corner that the worst line leaves free.
        corner = "lower left" if min(areas, default=1) > 0.5 else "upper right"
        add_legend(axes, entries, title=title, loc="lower right" if is_roc else corner)
    return figure


def reliability_figure(
    curves: Mapping[str, ReliabilityCurve], title: str, showable: bool = False
) -> "Figure":
    """How often each confidence came true, above how many rows have it."""
    reach = min(1.1 * max(np.max(curve[:2]) for curve in curves.values()), 1.0)
    with drawing(4.6, 4.8, showable=showable) as figure:
        top, bottom = figure.subplots(2, sharex=True, height_ratios=(4, 1))
        top.plot([0, reach], [0, reach], ":", color="0.5")
        entries = []
        for place, (name, curve) in enumerate(
            zip(short_names(curves), curves.values(), strict=True)
        ):
            (line,) = top.plot(curve.confidence, curve.frequency, "o-", ms=4, color=f"C{place}")
            bottom.vlines(curve.confidence, 0, curve.weight, color=f"C{place}", lw=3, alpha=0.7)
            entries.append((line, name))
        top.set(ylabel="how often it came true", title=title, xlim=(-0.02 * reach, 1.02 * reach))
        top.grid(alpha=0.3)
        bottom.set(xlabel="predicted probability", ylabel="samples", ylim=(0, None))
        add_legend(top, entries if len(curves) > 1 else [], loc="upper left")
    return figure
