"""Metrics' names in plain words."""

import re
from collections.abc import Callable, Iterable
from typing import Any

from keras_metrics_ext.core import registry
from keras_metrics_ext.core.composite import Composite
from keras_metrics_ext.core.copies import copy_of
from keras_metrics_ext.core.keys import label_of
from keras_metrics_ext.core.metric import DataMetric, Metric
from keras_metrics_ext.wrappers.collection import Collection

# Each field adds its own. By key, where a class's own name, taken apart, would not do:
TITLES: dict[str, str | Callable[[Any], str]] = {}
# by a name that stands for some arguments:
ALIAS_TITLES: dict[str, str] = {}
# by key and part:
PART_TITLES: dict[str, dict[str, str]] = {}
# and by a wrapper's key, around its member's title.
WRAPPER_TITLES = {"per_example": "{} per example"}
_AVERAGES = {"macro": "Macro-averaged", "micro": "Micro-averaged", "weighted": "Support-weighted"}


def title_of_class(metric: Metric) -> str:
    words = re.findall(r"[A-Z\d]+(?![a-z])|[A-Z][a-z]+", type(metric).__name__)
    first, *others = words or [metric.name]
    return " ".join([first, *(word if word.isupper() else word.lower() for word in others)])


def plain_name(metric: Metric) -> str:
    """Return a metric's name in plain words. A name that the user gave stays as it is."""
    member = getattr(metric, "metric", None)
    if isinstance(metric, Composite) and not isinstance(metric, DataMetric) and member:
        if not isinstance(member, Metric):
            return metric.name
        unwrapped = copy_of(member, name=member.name.removeprefix(f"{metric.key}_"))
        is_default = metric.name in (member.name, f"{metric.key}_{member.name}")
        return (
            WRAPPER_TITLES.get(metric.key, "{}").format(plain_name(unwrapped))
            if is_default
            else metric.name
        )
    if metric.name in ALIAS_TITLES:
        return ALIAS_TITLES[metric.name]
    if metric.name != metric.default_name() or metric.key not in registry.classes:
        return label_of(metric.name)
    title = TITLES.get(metric.key) or title_of_class(metric)
    name = title if isinstance(title, str) else title(metric)
    average = getattr(metric, "average", None)
    if average in _AVERAGES:
        name = f"{_AVERAGES[average]} {in_a_sentence(name)}"
    threshold = getattr(metric, "threshold", None)
    return f"{name} at a threshold of {threshold:g}" if isinstance(threshold, float) else name


def plain_names(metrics: Iterable[Metric], keys: Iterable[str]) -> dict[str, str]:
    """Return the name in plain words for each of these metrics' keys."""
    names: dict[str, str] = {}
    for metric in metrics:
        members = metric.members if isinstance(metric, Collection) else ()
        names |= plain_names(members, [m.name for m in members]) or {
            metric.name: plain_name(metric)
        }
    found = {}
    for key in keys:
        whole, slash, part = (key, "", "") if key in names else key.partition("/")
        usual = names.get(whole, whole) + (f": {part}" if slash else "")
        found[key] = PART_TITLES.get(whole, {}).get(part, usual)
    return found


def in_a_sentence(name: str) -> str:
    """Lower a name's first letter, unless it starts with a person's name or an abbreviation."""
    is_kept = re.match(
        r"Brier|Cohen|Dice|Fréchet|Hamming|Hausdorff|Kendall|Matthews|Pearson|Spearman", name
    )
    return name[0].lower() + name[1:] if re.match("[A-Z][a-z]", name) and not is_kept else name
