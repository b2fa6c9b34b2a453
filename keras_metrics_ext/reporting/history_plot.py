"""Plots training against validation, epoch by epoch."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from keras_metrics_ext.core.keys import Key, Role, find_key, infer_direction, known_keys, label_of
from keras_metrics_ext.drawing.figures import add_legend, colours, drawing, short_names, shortened
from keras_metrics_ext.drawing.pictures import Picture
from keras_metrics_ext.reporting.history import Log, read_runs

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_PANEL_SIZE = (4.6, 3.4)
_SPLITS = {"": "training", "val_": "validation"}


def _role_by_spelling(name: str, names: list[str]) -> Role:
    roles = {key.role for key in known_keys.get(name, ())}
    # Another model's interval says nothing about this log, which would have its value too.
    if len(roles) == 1 and Role.INTERVAL_END not in roles:
        return roles.pop()
    whole, slash, part = name.rpartition("/")
    if not slash:
        return Role.HEADLINE
    # Classes that are called "low" and "high" have no key `whole` beside them.
    if part in ("low", "high") and {whole, f"{whole}/low", f"{whole}/high"} <= set(names):
        return Role.INTERVAL_END
    if whole in names and part in ("threshold", "worst", "gap"):
        return Role.THRESHOLD if part == "threshold" else Role.ACROSS_GROUPS
    return Role.GROUP if f"{name.partition('/')[0]}/gap" in names else Role.PART


def _with_all_keys(log: Log) -> Log:
    """Keep the scalar columns, and find each key's direction and role."""
    columns = {key: values for key, values in log.columns.items() if values.ndim == 1}
    names = list(dict.fromkeys(key.removeprefix("val_") for key in columns))
    keys = {
        name: find_key(name, log.keys) or Key(infer_direction(name), _role_by_spelling(name, names))
        for name in names
    }
    return log._replace(columns=columns, keys=keys)


def _panels(log: Log) -> dict[str, list[str]]:
    """Map each panel's title to its keys. Classes share a panel, and so do groups."""
    panels: dict[str, list[str]] = {}
    for name, key in log.keys.items():
        whole = name.partition("/")[0]
        titles = {
            Role.PART: f"{label_of(whole)} by {'part' if whole in log.keys else 'class'}",
            Role.GROUP: f"{label_of(whole)} by group",
        }
        if key.role is not Role.INTERVAL_END:
            panels.setdefault(titles.get(key.role, label_of(name)), []).append(name)
    return panels


def _series(log: Log, key: str) -> tuple[np.ndarray, np.ndarray]:
    """Return the epochs that have a value for the key, and those values."""
    values = log.columns.get(key, np.full(len(log.epochs), np.nan))
    return log.epochs[~np.isnan(values)], values[~np.isnan(values)]


def _last_split(log: Log, key: str) -> str:
    return "val_" if len(_series(log, f"val_{key}")[0]) or key not in log.columns else ""


def _line(axes: Any, log: Log, key: str, **style: Any) -> Any:
    """Plot a key, and shade its interval if it has one."""
    epochs, values = _series(log, key)
    (line,) = axes.plot(epochs, values, marker="." if len(epochs) < 30 else "", **style)
    low = log.keys.get(f"{key.removeprefix('val_')}/low", Key(None))
    if f"{key}/low" in log.columns and low.role is Role.INTERVAL_END:
        at, lows = _series(log, f"{key}/low")
        highs = log.columns[f"{key}/high"][~np.isnan(log.columns[f"{key}/low"])]
        axes.fill_between(at, lows, highs, color=style["color"], alpha=0.2, lw=4 * (len(at) == 1))
    return line


def _mark_best(axes: Any, log: Log, key: str, colour: str) -> tuple[Any, str] | None:
    epochs, values = _series(log, _last_split(log, key) + key)
    if not ((direction := log.keys[key].direction) and len(values)):
        return None
    best = values.argmax() if direction == "max" else values.argmin()
    (star,) = axes.plot(epochs[best], values[best], "*", color=colour, mec="k", ms=11, zorder=4)
    return star, f"{values[best]:.4g} at {log.unit} {epochs[best]:.0f}"


def _mark_fits(axes: Any, log: Log, colour: str = "0.4") -> list[tuple[Any, str]]:
    before = 0.5 if log.unit == "epoch" else 0
    lines = [axes.axvline(start - before, color=colour, ls="--", lw=1) for start in log.starts]
    return [(line, "next fit") for line in lines[:1]]


def _draw_one_run(axes: Any, log: Log, key: str) -> None:
    entries = [
        (_line(axes, log, prefix + key, color="C1" if prefix else "C0"), split)
        for prefix, split in _SPLITS.items()
        if prefix + key in log.columns
    ]
    if best := _mark_best(axes, log, key, "k"):
        entries.append((best[0], f"best: {best[1]}"))
    add_legend(axes, entries + _mark_fits(axes, log))


def _draw_compared(axes: Any, lines: list[tuple[str, Log, str]], palette: list[str | None]) -> None:
    """Plot runs or classes, each given as a name, a log and a key."""
    entries = []
    has_both = False
    names = short_names((name for name, _, _ in lines), 20)
    are_runs = len({id(log) for _, log, _ in lines}) == len(lines)
    has_same_fits = len({log.starts for _, log, _ in lines}) == 1
    for name, (_, log, key), colour in zip(names, lines, palette, strict=True):
        split = _last_split(log, key)
        style = {"color": colour or "0.85", "lw": 1.4, "zorder": 3 if colour else 1}
        line = _line(axes, log, split + key, **style)
        if not colour:
            continue
        if split and key in log.columns:
            has_both = bool(axes.plot(*_series(log, key), ":", color=colour, lw=1))
        best = _mark_best(axes, log, key, colour) if are_runs else None
        entries.append((line, f"{name}: {best[1]}" if best else name))
        if not has_same_fits:
            _mark_fits(axes, log, colour)
    title = None if len(entries) == len(lines) else f"worst of {len(lines)}"
    entries += _mark_fits(axes, lines[0][1]) if has_same_fits else []
    add_legend(axes, entries, title=title, ncols=1 + (len(entries) > 5))
    if has_both:
        axes.set_xlabel(f"{lines[0][1].unit} (training dotted, validation solid)")


def _draw_classes(axes: Any, log: Log, keys: list[str]) -> None:
    sign = -1 if log.keys[keys[0]].direction == "min" else 1
    series = (_series(log, _last_split(log, key) + key)[1] for key in keys)
    palette = colours([sign * values[-1] if len(values) else np.nan for values in series])
    _draw_compared(axes, [(key.partition("/")[2], log, key) for key in keys], palette)


def _prepare(axes: Any, title: str, unit: str) -> Any:
    axes.set(title=title, xlabel=unit)
    axes.locator_params(axis="x", integer=True, min_n_ticks=1)
    axes.grid(alpha=0.3)
    return axes


def _band_frame(figure: "Figure", title: str) -> None:
    _prepare(figure.subplots(), title, "epoch")


def band_picture(epochs: Sequence[Mapping[str, float]], key: str) -> Picture:
    """Plot one key with its interval, from the logs of the epochs that have it."""
    names = ("epoch", key, f"{key}/low", f"{key}/high")
    (log,) = read_runs({name: [logs[name] for logs in epochs] for name in names}).values()
    name = key.removeprefix("val_")
    return Picture(
        _PANEL_SIZE,
        _band_frame,
        (label_of(name),),
        lambda axes: _draw_one_run(axes, _with_all_keys(log), name),
    )


def plot_history(history: Mapping[Any, Any] | Sequence[Any] | Any) -> "Figure":
    """Plot each metric's training and validation values by epoch, and mark the best epoch.

    Classes share a panel, as do groups, and a `Bootstrap`'s interval is shaded. Epochs count from
    1, and a dashed line marks where each further `fit` began.

    Args:
        history: What `fit` returned, its `.history`, an `Evaluator`'s `history`, or a CSVLogger
            file read by pandas. A list of those is consecutive `fit` calls, whose epochs continue.
            A dict of those, or of such lists, is several runs by name, which share the panels.

    Returns:
        A matplotlib figure.

    Example:

    >>> figure = plot_history([{"loss": [0.9, 0.7]}, {"loss": [0.4], "f1": [0.8]}])
    >>> [axes.get_title() for axes in figure.axes]
    ['loss', 'f1']
    """
    runs = {name: _with_all_keys(log) for name, log in read_runs(history).items()}
    panels: dict[tuple[str, Any], dict[Any, list[str]]] = {}
    for run, log in runs.items():
        for title, keys in _panels(log).items():
            # Lines for each class of each run would be too many for one panel.
            is_shared = title == label_of(keys[0]) or run is None
            panels.setdefault((title, None if is_shared else run), {})[run] = keys
    columns = 2 if len(panels) == 4 else min(len(panels), 3)
    rows = -(-len(panels) // columns)
    width, height = _PANEL_SIZE
    with drawing(width * columns, height * rows, showable=True) as figure:
        for index, ((title, owner), by_run) in enumerate(panels.items()):
            run, keys = next(iter(by_run.items()))
            shown = title if owner is None else f"{title}: {shortened(str(owner), 20)}"
            axes = _prepare(figure.add_subplot(rows, columns, index + 1), shown, runs[run].unit)
            if title != label_of(keys[0]):
                _draw_classes(axes, runs[run], keys)
            elif run is None:
                _draw_one_run(axes, runs[run], keys[0])
            else:
                lines = [(str(name), runs[name], keys[0]) for name in by_run]
                _draw_compared(axes, lines, [f"C{list(runs).index(name)}" for name in by_run])
    return figure
