"""Pictures in which several models lie over each other."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from keras_metrics_ext.backend.types import INF
from keras_metrics_ext.reporting.figures import add_legend, drawing, shortened
from keras_metrics_ext.statistics.calibration import ReliabilityCurve
from keras_metrics_ext.statistics.histogram import Curve

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_POINTS = 2000


def thinned(x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A line's points, without those that a picture could not tell from the one before."""
    along = np.cumsum(np.abs(np.diff(x, prepend=x[:1])) + np.abs(np.diff(y, prepend=y[:1])))
    kept = np.diff(np.floor(along * _MOST_POINTS), prepend=-1, append=INF)
    kept = (kept[:-1] != 0) | (kept[1:] != 0)
    return x[kept], y[kept]


def _overlay(
    lines: Mapping[str, tuple[Any, Any]],
    style: dict[str, Any],
    guide: Any,
    corner: str,
    **labels: Any,
) -> "Figure":
    with drawing(4.4, 4, showable=False) as figure:
        axes = figure.subplots()
        axes.plot(*guide, ":", color="0.5")
        entries = [
            (axes.plot(*points, color=f"C{i}", **style)[0], shortened(name))
            for i, (name, points) in enumerate(lines.items())
        ]
        axes.set(**labels)
        axes.grid(alpha=0.3)
        add_legend(axes, entries, loc=corner)
    return figure


_UNIT = {"xlim": (-0.02, 1.02), "ylim": (-0.02, 1.02)}


def curve_overlays(curves: Mapping[str, Curve], note: str) -> list["Figure"]:
    roc = {name: thinned(c.fpr, c.recall) for name, c in curves.items()}
    precise = {name: thinned(c.recall[1:], c.precision[1:]) for name, c in curves.items()}
    chance = next(iter(curves.values())).precision[-1]
    return [
        _overlay(
            roc,
            {},
            ([0, 1], [0, 1]),
            "lower right",
            title=f"ROC curve{note}",
            xlabel="false positive rate",
            ylabel="recall",
            **_UNIT,
        ),
        _overlay(
            precise,
            {"drawstyle": "steps-pre"},
            ([0, 1], [chance] * 2),
            "best",
            title=f"Precision-recall curve{note}",
            xlabel="recall",
            ylabel="precision",
            **_UNIT,
        ),
    ]


def calibration_overlay(curves: Mapping[str, ReliabilityCurve]) -> "Figure":
    lines = {name: (curve.confidence, curve.frequency) for name, curve in curves.items()}
    top = max(np.max(points) for points in lines.values())
    labels = {"xlabel": "predicted probability", "ylabel": "how often it came true"}
    return _overlay(
        lines,
        {"marker": "o", "ms": 4},
        ([0, top], [0, top]),
        "upper left",
        title="Calibration, by tenths of the rows",
        **labels,
    )


def residual_overlays(y_true: np.ndarray, predictions: Mapping[str, np.ndarray]) -> list["Figure"]:
    rows = np.random.default_rng(0).permutation(y_true.size)[:_MOST_POINTS]
    note = f" ({len(rows):,} at random)" if len(rows) < y_true.size else ""
    true = y_true.ravel()[rows]
    style = {"ls": "", "marker": ".", "ms": 4, "alpha": 0.45}
    fitted = {name: (y_pred.ravel()[rows], true) for name, y_pred in predictions.items()}
    span = [f([x for x, _ in fitted.values()]) for f in (np.nanmin, np.nanmax)]
    errors = {name: (x, y - x) for name, (x, y) in fitted.items()}
    return [
        _overlay(
            fitted,
            style,
            (span, span),
            "upper left",
            title=f"Targets{note}",
            xlabel="prediction",
            ylabel="target",
        ),
        _overlay(
            errors,
            style,
            (span, [0, 0]),
            "upper left",
            title=f"Residuals{note}",
            xlabel="prediction",
            ylabel="target less prediction",
        ),
    ]
