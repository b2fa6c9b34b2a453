"""Pictures in which several models lie over each other."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from keras_metrics_ext.backend.types import INF
from keras_metrics_ext.classification.statistics.calibration import ReliabilityCurve
from keras_metrics_ext.classification.statistics.histogram import Curve
from keras_metrics_ext.drawing.figures import add_legend, drawing, short_names

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_POINTS = 2000


def thinned(x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A line's points, without those that a picture could not tell from the one before."""
    along = np.cumsum(np.abs(np.diff(x, prepend=x[:1])) + np.abs(np.diff(y, prepend=y[:1])))
    kept = np.diff(np.floor(along * _MOST_POINTS), prepend=-1, append=INF)
    kept = (kept[:-1] != 0) | (kept[1:] != 0)
    return x[kept], y[kept]


def overlay(
    lines: Mapping[str, tuple[Any, Any]],
    style: dict[str, Any],
    guide: Any,
    corner: str,
    *,
    marks: Sequence[tuple[float, float]] = (),
    bands: Sequence[tuple[Any, Any]] = (),
    showable: bool = False,
    **labels: Any,
) -> "Figure":
    """Each line in a colour of its own, with a mark or a band if those are given for each."""
    with drawing(4.4, 4, showable=showable) as figure:
        axes = figure.subplots()
        if guide is not None:
            axes.plot(*guide, ":", color="0.5")
        entries = []
        for i, (name, points) in enumerate(zip(short_names(lines), lines.values(), strict=True)):
            entries.append((axes.plot(*points, color=f"C{i}", **style)[0], name))
            if bands:
                axes.fill_between(points[0], *bands[i], color=f"C{i}", alpha=0.18, lw=0)
        for i, point in enumerate(marks):
            axes.plot(*point, "o", color=f"C{i}", mec="k")
        if marks:
            entries.append((axes.plot([], [], "o", color="w", mec="k")[0], "at its threshold"))
        axes.set(**labels)
        axes.grid(alpha=0.3)
        add_legend(axes, entries, loc=corner)
    return figure


_UNIT: dict[str, Any] = {"xlim": (-0.02, 1.02), "ylim": (-0.02, 1.02)}


def curve_overlays(
    curves: Mapping[str, Curve], note: str, points: Sequence[Mapping[str, float]]
) -> list["Figure"]:
    """`points` has each model's rates at its threshold, or is empty."""
    roc = {name: thinned(c.fpr, c.recall) for name, c in curves.items()}
    precise = {name: thinned(c.recall[1:], c.precision[1:]) for name, c in curves.items()}
    chance = next(iter(curves.values())).precision[-1]
    return [
        overlay(
            roc,
            {},
            ([0, 1], [0, 1]),
            "lower right",
            marks=[(point["fpr"], point["recall"]) for point in points],
            title=f"ROC curve{note}",
            xlabel="false positive rate",
            ylabel="recall",
            **_UNIT,
        ),
        overlay(
            precise,
            {"drawstyle": "steps-pre"},
            ([0, 1], [chance] * 2),
            "best",
            marks=[(point["recall"], point["precision"]) for point in points],
            title=f"Precision-recall curve{note}",
            xlabel="recall",
            ylabel="precision",
            **_UNIT,
        ),
    ]


def calibration_overlay(curves: Mapping[str, ReliabilityCurve]) -> "Figure":
    lines = {name: (curve.confidence, curve.frequency) for name, curve in curves.items()}
    top = max(np.max(points) for points in lines.values())
    labels: Any = {"xlabel": "predicted probability", "ylabel": "how often it came true"}
    return overlay(
        lines,
        {"marker": "o", "ms": 4},
        ([0, top], [0, top]),
        "upper left",
        title="Calibration, by tenths of the rows",
        **labels,
    )


def detection_overlay(curves: Mapping[str, Any], title: str, showable: bool = False) -> "Figure":
    labels: Any = {"title": title, "xlabel": "recall", "ylabel": "precision", **_UNIT}
    return overlay(curves, {"drawstyle": "steps-pre"}, None, "best", showable=showable, **labels)


def residual_overlays(pairs: Mapping[str, tuple[np.ndarray, np.ndarray]]) -> list["Figure"]:
    """From each model's targets and predictions."""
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
            ylabel="target less prediction",
        ),
    ]


def horizon_overlay(errors: Mapping[str, Sequence[Mapping[str, float]]]) -> "Figure":
    """From each model's value and interval at each step."""
    lines = {
        name: (np.arange(len(own)) + 1, [x["value"] for x in own]) for name, own in errors.items()
    }
    bands = [([x["low"] for x in own], [x["high"] for x in own]) for own in errors.values()]
    labels: Any = {"title": "Mean absolute error", "xlabel": "steps ahead", "ylim": (0, None)}
    figure = overlay(lines, {"marker": "."}, None, "best", bands=bands, **labels)
    figure.axes[0].locator_params(axis="x", integer=True)
    return figure


def quantile_overlay(shares: Mapping[str, np.ndarray], levels: Sequence[float] | None) -> "Figure":
    lines = {name: (levels or np.arange(len(own)) + 1, own) for name, own in shares.items()}
    labels: Any = {"title": "Targets at or below each quantile", "ylabel": "share of the targets"}
    labels["xlabel"] = "quantile" if levels else "output"
    guide = ([0, 1], [0, 1]) if levels else None
    return overlay(lines, {"marker": "o", "ms": 4}, guide, "upper left", **labels)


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


def spread_overlay(values: Mapping[str, np.ndarray], name: str) -> "Figure":
    """How the examples' own values are spread, for each model."""
    finite = {model: np.sort(own[np.isfinite(own)]) for model, own in values.items()}
    lines = {
        model: (own, np.arange(1, len(own) + 1) / max(len(own), 1)) for model, own in finite.items()
    }
    labels: Any = {"title": "All examples", "xlabel": name, "ylabel": "share at or below"}
    return overlay(lines, {"drawstyle": "steps-post"}, None, "best", **labels)
