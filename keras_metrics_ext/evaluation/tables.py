"""Makes the tables for a paper: one of values, and one of all pairs of models."""

import math
from collections.abc import Iterable, Mapping, Sequence

from keras_metrics_ext.backend.types import NAN
from keras_metrics_ext.core.keys import Key, Role, label_of
from keras_metrics_ext.evaluation.comparison import Comparison, p_value_text
from keras_metrics_ext.evaluation.number_text import number_text, span_text
from keras_metrics_ext.evaluation.scoring import Scores, warn_of_missing_intervals
from keras_metrics_ext.evaluation.table import Entry, Table
from keras_metrics_ext.intervals.estimates import Estimate

# The group of all the rows.
ALL_ROWS = "(all)"


def _number_entry(numbers: Sequence[float], is_bold: bool, sign: str = "") -> Entry:
    value, low, high = numbers
    return Entry(number_text(value, sign), True, is_bold, span_text(low, high, sign))


def named_methods(methods: Mapping[str, str]) -> str:
    """List each method with the keys that use it."""
    keys: dict[str, list[str]] = {}
    for key, method in methods.items():
        keys.setdefault(method, []).append(label_of(key))
    return "; ".join(f"{method} for {', '.join(own)}" for method, own in keys.items())


def methods_of(estimates: Iterable[Estimate]) -> str:
    names = dict.fromkeys(estimate.method for estimate in estimates if not estimate.obstacle)
    return " or ".join(names) or "no interval"


def _keys_by_group(scores: Scores, groups: Sequence[str]) -> dict[str, dict[str, str]]:
    """Return, for each metric's key and each group, the key of its value in that group."""
    keys = scores.first.keys
    if not groups:
        return {key: {ALL_ROWS: key} for key in scores.first.compared_keys}
    wholes = [name for name, key in keys.items() if key.role in (Role.HEADLINE, Role.PART)]

    def key_in(whole: str, group: str) -> str:
        own = keys.get(f"{whole}/{group}", Key(None)).role is Role.GROUP
        return f"{whole}/{group}" if own else f"{whole}/{group}_group"

    return {
        whole: {ALL_ROWS: whole} | {group: key_in(whole, group) for group in groups}
        for whole in wholes
    }


def _best(scores: Scores, key: str) -> float:
    values = [x for m in scores.models.values() if not math.isnan(x := m.estimates[key].value)]
    direction = scores.first.keys[key].direction
    if direction is None or len(values) < 2:
        return NAN
    return max(values) if direction == "max" else min(values)


def table_of_values(scores: Scores, groups: Sequence[str] = ()) -> Table:
    by_metric = _keys_by_group(scores, groups)
    shown = [key for keys in by_metric.values() for key in keys.values()]
    warn_of_missing_intervals(scores.models.values(), shown)
    records = []
    lines = [list(map(Entry, [*["group"] * bool(groups), "model", *map(label_of, by_metric)]))]
    for group in (ALL_ROWS, *groups):
        for name, model in scores.models.items():
            lines.append([*[Entry(group)] * bool(groups), Entry(str(name))])
            for metric, keys in by_metric.items():
                estimate = model.estimates[keys[group]]
                value, low, high = map(float, (estimate.value, *estimate.ends(scores.design.tail)))
                where = {"model": name, **({"group": group} if groups else {}), "metric": metric}
                records.append(where | {"value": value, "low": low, "high": high})
                lines[-1].append(
                    _number_entry((value, low, high), value == _best(scores, keys[group]))
                )
    methods = {
        metric: methods_of(
            m.estimates[key] for m in scores.models.values() for key in keys.values()
        )
        for metric, keys in by_metric.items()
    }
    folds = scores.design.folds
    caption = (
        f"{f'Means over {len(folds.rows)} folds' if folds else 'Values'}, with "
        f"{100 * scores.design.confidence:g}% intervals: {named_methods(methods)}."
    )
    return Table(records, lines, caption, methods)


def table_of_pairs(pairs: Sequence[Comparison]) -> Table:
    numbers = ("difference", "low", "high", "p_value", "outcome")
    records = [
        {"a": pair.models[0], "b": pair.models[1]} | {name: getattr(pair, name) for name in numbers}
        for pair in pairs
    ]
    lines = [list(map(Entry, ("a", "b", "difference", "p", "verdict")))]
    for pair in pairs:
        a, b = map(str, pair.models)
        is_clear = pair.outcome != "unclear"
        p_value = p_value_text(pair.p_value, 1 - pair.confidence).replace("nan", "n/a")
        lines.append(
            [
                Entry(a, is_bold=pair.outcome == "worse"),
                Entry(b, is_bold=pair.outcome == "better"),
                _number_entry((pair.difference, pair.low, pair.high), False, "+"),
                Entry(p_value, True),
                Entry(pair.verdict(a, b) if is_clear else "unclear"),
            ]
        )
    first = pairs[0]
    method = " or ".join(dict.fromkeys(pair.method for pair in pairs))
    caption = (
        f"Differences in {label_of(first.name)}, b minus a: {method}. The p-values have Holm's "
        f"adjustment, and each {100 * first.confidence:g}% interval is widened to the level of its "
        "pair's test."
    )
    return Table(records, lines, caption, {first.name: method})
