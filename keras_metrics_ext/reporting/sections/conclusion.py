"""Writes the report's conclusion, in a sentence for each model."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from keras_metrics_ext.drawing.names import in_a_sentence
from keras_metrics_ext.evaluation.number_text import number_text, span_text

_MOST_NAMED = 3


def _listed(items: Sequence[str]) -> str:
    more = [f"{len(items) - _MOST_NAMED} more"] if len(items) > _MOST_NAMED else []
    *others, last = [*items[:_MOST_NAMED], *more]
    return f"{', '.join(others)} and {last}" if others else last


def _interval(findings: Mapping[str, Any], numbers: Mapping[str, float], sign: str = "") -> str:
    span = span_text(numbers["low"], numbers["high"], sign)
    return f" ({100 * findings['confidence']:g}% interval {span})" if span else ""


def _of_groups(findings: Mapping[str, Any], model: str) -> str:
    judged = []
    for key, groups in findings.get("groups", {}).items():
        name = in_a_sentence(findings["names"][key])
        for group, found in groups.items():
            own = found["differences"][model]
            judged.append((f"{group} ({name} {number_text(own['difference'], '+')})", own))
    if worse := [words for words, own in judged if own["outcome"] == "worse"]:
        return f" By group, {model} is worse in {_listed(worse)}."
    if not judged:
        return ""
    is_unsure = any(math.isnan(own["low"]) for _, own in judged)
    ending = ", though some groups are too small to tell." if is_unsure else "."
    return f" There is no group in which {model} is clearly worse{ending}"


def _against_the_first(findings: Mapping[str, Any], key: str, first: str, model: str) -> str:
    judgements = findings["differences"][model]
    own = judgements[key]
    name = in_a_sentence(findings["names"][key])
    if own["outcome"] == "no_worse":
        opening = f"Compared with {first} on {name}, {own['verdict']}"
    elif own["outcome"] != "unclear":
        note = ", at these thresholds" if own["verdict"].endswith("thresholds") else ""
        opening = f"{model} is {own['outcome']} than {first} on {name}{note}"
    elif math.isnan(own["low"]):
        opening = f"There is no verdict on {model} against {first} on {name}"
    else:
        opening = f"This data does not show whether {model} or {first} is better on {name}"
    new, old = (number_text(findings["values"][side][key]["value"]) for side in (model, first))
    difference = number_text(own["difference"], "+") + _interval(findings, own, "+")
    sentence = f"{opening}: {new} against {old}, a difference of {difference}."
    for outcome in sorted({"better", "worse"} - {own["outcome"]}):
        others = (other for other, found in judgements.items() if found["outcome"] == outcome)
        if names := [in_a_sentence(findings["names"][other]) for other in others]:
            listed = _listed([*dict.fromkeys(names)])
            sentence += f" On {listed}, {model} is {outcome} than {first}."
    return sentence + _of_groups(findings, model)


def _subject(model: str) -> str:
    """Name a model at the start of a sentence. One that was given no name is called "model"."""
    return "The model" if model == "model" else model


def _alone(findings: Mapping[str, Any], key: str, model: str) -> str:
    own = findings["values"][model][key]
    name = in_a_sentence(findings["names"][key])
    if math.isnan(own["value"]):
        return f"{_subject(model)} has no {name} on this data. The warning below says why."
    value = number_text(own["value"]) + _interval(findings, own)
    sentence = f"{_subject(model)}'s {name} is {value}."
    baseline = findings.get("baseline")
    if baseline and math.isfinite(constant := baseline["values"].get(key, math.nan)):
        sentence += f" A constant baseline gets {number_text(constant)}."
    by_group = findings.get("groups", {}).get(key, {})
    values = {group: found["values"][model]["value"] for group, found in by_group.items()}
    groups = sorted(
        (group for group in values if not math.isnan(values[group])),
        key=lambda group: values[group],
    )
    if len(groups) > 1:
        least, greatest = (f"{number_text(values[g])} in {g}" for g in (groups[0], groups[-1]))
        sentence += f" By group, the model's {name} ranges from {least} to {greatest}."
    return sentence


def _winner(findings: Mapping[str, Any], key: str) -> list[str]:
    """Name the best of three or more models."""
    values = {
        m: x for m, own in findings["values"].items() if not math.isnan(x := own[key]["value"])
    }
    pairs = findings.get("pairs", ())
    if not (pairs and values and findings["direction"]):
        return []
    pick = max if findings["direction"] == "max" else min
    best = pick(values, key=values.__getitem__)
    beaten = [
        pair["a"] if pair["b"] == best else pair["b"]
        for pair in pairs
        if (pair["b"], pair["outcome"]) == (best, "better")
        or (pair["a"], pair["outcome"]) == (best, "worse")
    ]
    close = [model for model in findings["values"] if model not in (best, *beaten)]
    name = in_a_sentence(findings["names"][key])
    sentence = f"{best} has the best {name}, {number_text(values[best])}."
    sentence += f" It is better than {_listed(beaten)}." if beaten else ""
    if close:
        sentence += f" Its lead over {_listed(close)} could be chance, given the number of pairs."
    return [sentence]


def _one_class(model: str, name: str | None) -> str:
    if name is None:
        return f"{_subject(model)} predicts no label for any example."
    return f"{_subject(model)} predicts only one class: it assigns every example to class {name}."


def conclusion(findings: Mapping[str, Any]) -> list[str]:
    """Conclude from the first metric, so that none is picked for having come out well."""
    first, *others = findings["values"]
    key = next(iter(findings["names"]))
    against = [_against_the_first(findings, key, first, model) for model in others]
    sentences = [*_winner(findings, key), *against] or [_alone(findings, key, first)]
    return sentences + [_one_class(*each) for each in findings.get("only_class", {}).items()]
