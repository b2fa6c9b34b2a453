"""Training against validation, epoch by epoch."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from keras_metrics_ext.core import directions
from keras_metrics_ext.core.arguments import refusal
from keras_metrics_ext.reporting.figures import add_legend, colours, drawing, shortened

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_SPLITS = {"": "training", "val_": "validation"}


class Log(NamedTuple):
    epochs: np.ndarray
    columns: dict[str, np.ndarray]

    def series(self, key: str) -> tuple[np.ndarray, np.ndarray]:
        """Epochs and values, without the epochs that have none."""
        values = self.columns.get(key, np.empty(0))
        # With `validation_freq`, History has fewer values than epochs.
        step = len(self.epochs) // max(len(values), 1)
        epochs = self.epochs[step - 1 :: step][: len(values)]
        return epochs[~np.isnan(values)], values[~np.isnan(values)]


def _read(history: Any) -> Log:
    table = getattr(history, "history", history)
    if not hasattr(table, "keys") or not any(len(table[key]) for key in table if key != "epoch"):
        raise refusal("history", "a History, its dict or a CSVLogger frame, with an epoch", history)
    columns = {str(key): np.asarray(table[key], "float64") for key in table}
    count = max(map(len, columns.values()))
    epochs = columns.pop("epoch", np.asarray(getattr(history, "epoch", range(count))))
    # A log that was appended to starts counting again.
    epochs = epochs if len(epochs) == count and (np.diff(epochs) > 0).all() else np.arange(count)
    return Log(epochs + 1, {key: values for key, values in columns.items() if values.ndim == 1})


def _is_interval_end(key: str, keys: list[str]) -> bool:
    stem, _, end = key.rpartition("/")
    if end not in ("low", "high") or not {stem, f"{stem}/low", f"{stem}/high"} <= set(keys):
        return False
    # Or they are classes called "low" and "high", which come with others as a rule.
    others = {other for other in keys if other.rpartition("/")[0] == stem}
    return key in directions.known or others <= {
        f"{stem}/{part}" for part in ("low", "high", "threshold")
    }


def _panels(log: Log) -> dict[str, list[str]]:
    """Each panel's title and lines, as keys without `val_`."""
    keys = list(dict.fromkeys(key.removeprefix("val_") for key in log.columns))
    panels: dict[str, list[str]] = {}
    for key in keys:
        if not _is_interval_end(key, keys):
            name, _, part = key.partition("/")
            is_own = not part or (part == "threshold" and name in keys)
            panels.setdefault(key if is_own else f"{name} by class", []).append(key)
    return panels


def _line(axes: Any, log: Log, key: str, **style: Any) -> Any:
    epochs, values = log.series(key)
    (line,) = axes.plot(epochs, values, marker="." if len(epochs) < 30 else "", **style)
    keys = [name.removeprefix("val_") for name in log.columns]
    if f"{key}/low" in log.columns and _is_interval_end(f"{key.removeprefix('val_')}/low", keys):
        (at, low), (_, high) = log.series(f"{key}/low"), log.series(f"{key}/high")
        axes.fill_between(at, low, high, color=style["color"], alpha=0.2, lw=4 * (len(at) == 1))
    return line


def _draw_single(axes: Any, log: Log, key: str) -> None:
    present = [prefix for prefix in _SPLITS if prefix + key in log.columns]
    entries = [
        (_line(axes, log, prefix + key, color="C1" if prefix else "C0"), _SPLITS[prefix])
        for prefix in present
    ]
    epochs, values = log.series(present[-1] + key)
    if (direction := directions.infer(key)) and len(values):
        best = values.argmax() if direction == "max" else values.argmin()
        (star,) = axes.plot(epochs[best], values[best], "k*", ms=11)
        entries.append((star, f"best: {values[best]:.4g} at epoch {epochs[best]:.0f}"))
    add_legend(axes, entries)


def _draw_classes(axes: Any, log: Log, keys: list[str]) -> None:
    last = "val_" if f"val_{keys[0]}" in log.columns else ""
    sign = -1 if directions.infer(keys[0]) == "min" else 1
    palette = colours([sign * log.columns[last + key][-1] for key in keys])
    entries = []
    for key, colour in zip(keys, palette, strict=True):
        line = _line(
            axes, log, last + key, color=colour or "0.85", lw=1.4, zorder=3 if colour else 1
        )
        if colour:
            entries.append((line, shortened(key.partition("/")[2], 20)))
            if last and key in log.columns:
                axes.plot(*log.series(key), ":", color=colour, lw=1)
    title = None if len(entries) == len(keys) else f"worst of {len(keys)}"
    add_legend(axes, entries, title=title, ncols=1 + (len(entries) > 5))
    if last and keys[0] in log.columns:
        axes.set_xlabel("epoch (training dotted, validation solid)")


def draw_history(history: Any, showable: bool) -> "Figure":
    log = _read(history)
    panels = _panels(log)
    columns = 2 if len(panels) == 4 else min(len(panels), 3)
    rows = -(-len(panels) // columns)
    with drawing(4.6 * columns, 3.4 * rows, showable=showable) as figure:
        for index, (title, keys) in enumerate(panels.items()):
            axes = figure.add_subplot(rows, columns, index + 1, title=title, xlabel="epoch")
            axes.locator_params(axis="x", integer=True, min_n_ticks=1)
            axes.grid(alpha=0.3)
            if keys == [title]:
                _draw_single(axes, log, title)
            else:
                _draw_classes(axes, log, keys)
    return figure


def plot_history(history: Mapping[str, Any] | Any) -> "Figure":
    """One panel for each metric: training against validation, with the best epoch marked.

    Per-class keys share a panel, and a `Bootstrap`'s interval is shaded. Epochs count from 1.

    Args:
        history: What `fit` returned, its `.history`, or a CSVLogger file read by pandas.
    """
    return draw_history(history, showable=True)
