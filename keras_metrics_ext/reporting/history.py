"""Training against validation, epoch by epoch."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from keras_metrics_ext.core.arguments import refusal
from keras_metrics_ext.core.keys import Key, Role, find_key, infer_direction, known_keys
from keras_metrics_ext.drawing.figures import add_legend, colours, drawing, short_names
from keras_metrics_ext.keras_hooks.compiled import ours_in

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_SPLITS = {"": "training", "val_": "validation"}


class Log(NamedTuple):
    epochs: np.ndarray
    columns: dict[str, np.ndarray]
    keys: dict[str, Key]
    # What `epochs` counts.
    unit: str = "epoch"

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
    if "step" in columns and "loss" not in columns:  # An `Evaluator`'s.
        steps = columns.pop("step")
        log = Log(
            steps, {key: values for key, values in columns.items() if key != "epoch"}, {}, "step"
        )
        return log._replace(keys=_roles(log, None))
    count = max(map(len, columns.values()))
    epochs = columns.pop("epoch", np.asarray(getattr(history, "epoch", range(count))))
    # A log that was appended to starts counting again.
    epochs = epochs if len(epochs) == count and (np.diff(epochs) > 0).all() else np.arange(count)
    log = Log(epochs + 1, {key: values for key, values in columns.items() if values.ndim == 1}, {})
    return log._replace(keys=_roles(log, getattr(history, "model", None)))


def _roles(log: Log, model: Any) -> dict[str, Key]:
    """What each key is, without `val_`: as its metric says, or else from its spelling."""
    names = list(dict.fromkeys(key.removeprefix("val_") for key in log.columns))
    known = {name: key for entry in ours_in(model) for name, key in entry.keys().items()}
    return {
        name: find_key(name, known) or Key(infer_direction(name), _spelt_role(name, names))
        for name in names
    }


def _spelt_role(name: str, names: list[str]) -> Role:
    roles = {key.role for key in known_keys.get(name, ())}
    # Another model's interval says nothing of this log, where its value would stand beside it.
    if len(roles) == 1 and Role.INTERVAL_END not in roles:
        return roles.pop()
    whole, slash, part = name.rpartition("/")
    if not slash:
        return Role.HEADLINE
    # Classes have no headline beside them, so any called "low" and "high" are told apart.
    if part in ("low", "high") and {whole, f"{whole}/low", f"{whole}/high"} <= set(names):
        return Role.INTERVAL_END
    if whole in names and part in ("threshold", "worst", "gap"):
        return Role.THRESHOLD if part == "threshold" else Role.ACROSS_GROUPS
    return Role.GROUP if f"{name.partition('/')[0]}/gap" in names else Role.PART


def _panels(log: Log) -> dict[str, list[str]]:
    """Each panel's title and lines, as keys without `val_`."""
    panels: dict[str, list[str]] = {}
    for name, key in log.keys.items():
        whole = name.partition("/")[0]
        titles = {
            Role.PART: f"{whole} by {'part' if whole in log.keys else 'class'}",
            Role.GROUP: f"{whole} by group",
        }
        if key.role is not Role.INTERVAL_END:
            panels.setdefault(titles.get(key.role, name), []).append(name)
    return panels


def _line(axes: Any, log: Log, key: str, **style: Any) -> Any:
    epochs, values = log.series(key)
    (line,) = axes.plot(epochs, values, marker="." if len(epochs) < 30 else "", **style)
    if (
        f"{key}/low" in log.columns
        and log.keys[f"{key.removeprefix('val_')}/low"].role is Role.INTERVAL_END
    ):
        at, low = log.series(f"{key}/low")
        _, high = log.series(f"{key}/high")
        axes.fill_between(at, low, high, color=style["color"], alpha=0.2, lw=4 * (len(at) == 1))
    return line


def _draw_single(axes: Any, log: Log, key: str) -> None:
    present = [prefix for prefix in _SPLITS if prefix + key in log.columns]
    entries = [
        (_line(axes, log, prefix + key, color="C1" if prefix else "C0"), _SPLITS[prefix])
        for prefix in present
    ]
    epochs, values = log.series(present[-1] + key)
    if (direction := log.keys[key].direction) and len(values):
        best = values.argmax() if direction == "max" else values.argmin()
        (star,) = axes.plot(epochs[best], values[best], "k*", ms=11)
        entries.append((star, f"best: {values[best]:.4g} at {log.unit} {epochs[best]:.0f}"))
    add_legend(axes, entries)


def _draw_classes(axes: Any, log: Log, keys: list[str]) -> None:
    last = "val_" if f"val_{keys[0]}" in log.columns else ""
    sign = -1 if log.keys[keys[0]].direction == "min" else 1
    palette = colours([sign * log.columns[last + key][-1] for key in keys])
    entries = []
    names = short_names((key.partition("/")[2] for key in keys), 20)
    for key, name, colour in zip(keys, names, palette, strict=True):
        line = _line(
            axes, log, last + key, color=colour or "0.85", lw=1.4, zorder=3 if colour else 1
        )
        if colour:
            entries.append((line, name))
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
            axes = figure.add_subplot(rows, columns, index + 1, title=title, xlabel=log.unit)
            axes.locator_params(axis="x", integer=True, min_n_ticks=1)
            axes.grid(alpha=0.3)
            if keys == [title]:
                _draw_single(axes, log, title)
            else:
                _draw_classes(axes, log, keys)
    return figure


def plot_history(history: Mapping[str, Any] | Any) -> "Figure":
    """One panel for each metric: training against validation, with the best epoch marked.

    Classes share a panel, as do groups, and a `Bootstrap`'s interval is shaded.
    Epochs count from 1.

    Args:
        history: What `fit` returned, its `.history`, an `Evaluator`'s, or a CSVLogger file read
            by pandas.
    """
    return draw_history(history, showable=True)
