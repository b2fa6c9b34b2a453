"""Pictures in which several models lie over each other."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from keras_metrics_ext.backend.types import INF
from keras_metrics_ext.drawing.figures import add_legend, short_names
from keras_metrics_ext.drawing.pictures import Picture

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_POINTS = 2000


def thinned(x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Drop the points of a line that a plot could not tell from the point before."""
    along = np.cumsum(np.abs(np.diff(x, prepend=x[:1])) + np.abs(np.diff(y, prepend=y[:1])))
    kept = np.diff(np.floor(along * _MOST_POINTS), prepend=-1, append=INF)
    kept = (kept[:-1] != 0) | (kept[1:] != 0)
    return x[kept], y[kept]


def plain_frame(figure: "Figure", *settings: tuple[str, Any]) -> None:
    """Add one set of axes with a grid, and with settings such as `("title", "ROC curve")`."""
    axes = figure.subplots()
    axes.set(**dict(settings))
    axes.grid(alpha=0.3)


def overlay_picture(
    lines: Mapping[str, tuple[Any, Any]],
    style: dict[str, Any],
    guide: Any,
    corner: str,
    *,
    bands: Sequence[tuple[Any, Any]] = (),
    **settings: Any,
) -> Picture:
    """Plot each line in a colour of its own, with a shaded band if `bands` has one for each."""

    def fill(axes: Any) -> None:
        if guide is not None:
            axes.plot(*guide, ":", color="0.5")
        entries = []
        for i, (name, points) in enumerate(zip(short_names(lines), lines.values(), strict=True)):
            entries.append((axes.plot(*points, color=f"C{i}", **style)[0], name))
            if bands:
                axes.fill_between(points[0], *bands[i], color=f"C{i}", alpha=0.18, lw=0)
        add_legend(axes, entries, loc=corner)

    return Picture((4.4, 4), plain_frame, tuple(settings.items()), fill)


def overlay(*args: Any, **kwargs: Any) -> "Figure":
    """Draw an `overlay_picture`."""
    return overlay_picture(*args, **kwargs).figure()


UNIT_SQUARE: dict[str, Any] = {"xlim": (-0.02, 1.02), "ylim": (-0.02, 1.02)}


def spread_overlay(values: Mapping[str, np.ndarray], name: str) -> "Figure":
    """Plot the distribution of the examples' own values, for each model."""
    finite = {model: np.sort(own[np.isfinite(own)]) for model, own in values.items()}
    lines = {
        model: (own, np.arange(1, len(own) + 1) / max(len(own), 1)) for model, own in finite.items()
    }
    labels: Any = {"title": "All examples", "xlabel": name, "ylabel": "share at or below"}
    return overlay(lines, {"drawstyle": "steps-post"}, None, "best", **labels)
