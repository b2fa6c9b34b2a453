"""A metric's groups side by side."""

from typing import TYPE_CHECKING, Any, cast

import numpy as np

from keras_metrics_ext.backend import on_host
from keras_metrics_ext.core.family import root_of
from keras_metrics_ext.core.functions import final_views
from keras_metrics_ext.core.keys import Key, Role, keyed, label_of
from keras_metrics_ext.core.metric import Metric
from keras_metrics_ext.core.reading import read_state
from keras_metrics_ext.drawing.figures import short_names
from keras_metrics_ext.drawing.pictures import Picture
from keras_metrics_ext.wrappers.by_group import ByGroup

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# With more groups or values than this, the picture shows the worst groups and the first values.
_MOST_GROUPS = 40
_MOST_PANELS = 6


def grouped_in(metric: Metric) -> list[Metric]:
    """Return each `ByGroup` in `metric`."""
    if isinstance(metric, ByGroup):
        return [metric]
    return [found for member in metric._members() for found in grouped_in(cast(Metric, member))]


@on_host()
def _values(metric: Metric) -> tuple[dict[str, float], dict[str, Key]]:
    """Return the values of the whole metric that holds this one, which may add intervals."""
    final_views(metric)
    root = root_of(metric)
    logged = keyed(root._results(read_state(root, is_final=True)))
    wholes = [r for m in metric._members() for r in m._results(read_state(m, is_final=True))]
    keys = {
        name: Key(r.direction, r.role)
        for r in wholes
        for name in r.keys
        if r.role is not Role.THRESHOLD
    }
    return {name: float(value) for name, value in logged.items()}, keys


def _key_of(logs: dict[str, float], name: str, group: str, groups: list[str]) -> str:
    """Return a group's key, which has the ending `_group` if it would have clashed with another."""
    is_respelled = f"{name}/{group}_group" in logs and f"{group}_group" not in groups
    return f"{name}/{group}_group" if is_respelled else f"{name}/{group}"


def _frame(figure: "Figure", *panels: tuple[str, tuple[str, ...]]) -> None:
    every = figure.subplots(1, len(panels), squeeze=False)[0]
    for axes, (title, labels) in zip(every, panels, strict=True):
        axes.set_yticks(range(len(labels)), labels, fontsize=9)
        axes.set(title=title, ylim=(len(labels) - 0.5, -1), xlabel="dotted line: all groups")
        axes.grid(axis="x", alpha=0.3)


def groups_picture(metric: Any) -> Picture:
    """Plot each group's value, with its interval if it has one."""
    logs, keys = _values(metric)
    count = min(len(metric.group_names), _MOST_GROUPS)
    panels, shown = [], {}
    for name in list(keys)[:_MOST_PANELS]:
        groups = list(metric.group_names)
        key_of = {group: _key_of(logs, name, group, groups) for group in groups}
        title = f"{label_of(name)} by group"
        if len(groups) > count:
            sign = -1 if keys[name].direction == "min" else 1
            order = np.argsort([sign * logs[key_of[group]] for group in groups])
            title = f"{label_of(name)}: the {count} worst of {len(groups):,} groups"
            groups = [groups[i] for i in order[:count]]
        labels = tuple(
            label + ("" if np.isfinite(logs[key_of[group]]) else " (no value)")
            for group, label in zip(groups, short_names(groups), strict=True)
        )
        panels.append((title, labels))
        shown[name] = [key_of[group] for group in groups]

    def fill(*every: Any) -> None:
        for axes, (name, own) in zip(every, shown.items(), strict=True):
            values, lows, highs = (
                [logs.get(key + end, np.nan) for key in own] for end in ("", "/low", "/high")
            )
            axes.hlines(range(count), lows, highs, color="C0", lw=2.5, alpha=0.45)
            axes.plot(values, range(count), "o", color="C0")
            if np.isfinite(logs[name]):
                axes.axvline(logs[name], color="0.4", ls=":")
                axes.text(logs[name], -0.6, f" {logs[name]:.3g}", fontsize=8, color="0.3")

    return Picture((1.2 + 3.8 * len(panels), 1.6 + 0.28 * count), _frame, tuple(panels), fill)
