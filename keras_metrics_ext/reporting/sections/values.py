"""Each model's values, and its differences from the first model."""

import contextlib
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from keras_metrics_ext.backend.types import NAN
from keras_metrics_ext.core.keys import find_key
from keras_metrics_ext.core.metric import Metric
from keras_metrics_ext.core.reading import keys_of
from keras_metrics_ext.drawing import page
from keras_metrics_ext.drawing.names import in_a_sentence, plain_names
from keras_metrics_ext.drawing.review import Review
from keras_metrics_ext.evaluation.compare import Pairing, all_pairs
from keras_metrics_ext.evaluation.comparison import Comparison, p_value_text
from keras_metrics_ext.evaluation.evaluate import evaluate
from keras_metrics_ext.evaluation.number_text import number_text
from keras_metrics_ext.evaluation.scoring import Scores, warn_of_missing_intervals
from keras_metrics_ext.evaluation.tables import methods_of, named_methods
from keras_metrics_ext.reporting.sections.verdicts import difference_cell, judged, verdict_cell
from keras_metrics_ext.wrappers.collection import Collection

_DIRECTIONS = {"max": ", higher is better", "min": ", lower is better", None: ""}


def _owner(metrics: Sequence[Metric], key: str) -> Metric:
    owner = next(metric for metric in metrics if find_key(key, keys_of(metric)))
    return _owner(owner.members, key) if isinstance(owner, Collection) else owner


def _verdict_table(label: str, rows: Iterable[tuple[str, Comparison, Mapping[str, Any]]]) -> str:
    """Make a table of comparisons. The verdict comes first, so that a narrow screen shows it."""
    lines = []
    for name, found, judgement in rows:
        p_value = p_value_text(found.p_value, 1 - found.confidence).replace("nan", "n/a")
        # Digits that far out in a tail would claim more than any method knows.
        p_value = "< 0.0001" if found.p_value < 1e-4 else p_value
        lines.append([name, verdict_cell(judgement), difference_cell(found), p_value])
    return page.table([label, page.Cell("verdict", style="words"), "difference", "p"], lines)


def _differences(review: Review, metrics: list[Metric], parts: list[Scores]) -> Iterator[str]:
    first, *others = review.models
    names = review.findings["names"]
    lead, *rest = (key for scores in parts for key in scores.first.compared_keys)
    among = len(rest) * len(others)
    review.findings["differences"] = {}
    for name in others:
        found = Pairing(parts[0], first, name, review.margin).compare([lead])
        for scores in parts:
            keys = [key for key in scores.first.compared_keys if key != lead]
            found |= Pairing(scores, first, name).compare(keys, among)
        judgements = review.findings["differences"][name] = {
            key: judged(review, _owner(metrics, key), own, name) for key, own in found.items()
        }
        adjustment = (
            "The first row is not adjusted. The other intervals and p-values have Bonferroni's "
            f"correction for {among} comparisons, so those intervals are at "
            f"{100 * (1 - 2 * review.design.tail / among):.4g}% each."
            if among > 1
            else ""
        )
        yield page.heading(f"{name} against {first}")
        wider = " All rows but the first are adjusted for multiple comparisons." * (among > 1)
        yield page.paragraph(
            f"Each difference is {name} minus {first}, on the same examples.{wider}"
        )
        yield _verdict_table("metric", ((names[k], found[k], judgements[k]) for k in found))
        methods = {
            in_a_sentence(names[k]): own.method for k, own in found.items() if not own.reason
        }
        yield from _methods(methods, adjustment)


def _methods(methods: Mapping[str, str], remark: str = "") -> Iterator[str]:
    if methods:
        named = named_methods(methods)
        yield page.folded("Methods", f"{named[0].upper()}{named[1:]}.", remark)


def _baseline(review: Review, metrics: list[Metric]) -> dict[str, Any] | None:
    """Score a constant prediction, for a page that has no other model to compare with."""
    if len(review.models) > 1:
        return None
    values: dict[str, float] = {}
    # A constant leaves some metrics undefined, which is no fault of the user's data.
    with warnings.catch_warnings(action="ignore"):
        if (baseline := review.task.baseline(review)) is None:
            return None
        for metric in metrics:
            with contextlib.suppress(ValueError):
                y_pred = baseline.predictions_for(metric)
                values |= evaluate(metric, review.y_true, y_pred, review.sample_weight, review.x)
    # The bias of the mean is zero, apart from rounding.
    (own,) = review.findings["values"].values()
    values = {k: 0.0 if abs(x) < 1e-9 * abs(own[k]["value"]) else x for k, x in values.items()}
    return {"predicts": baseline.words, "values": values}


def _pairs(review: Review, metrics: list[Metric], scores: Scores) -> Iterator[str]:
    key = scores.first.compared_keys[0]
    rows = []
    review.findings["pairs"] = []
    for pair in all_pairs(scores, key):
        a, b = pair.models
        judgement = judged(review, _owner(metrics, key), pair, b, a)
        review.findings["pairs"].append({"a": a, "b": b} | judgement)
        rows.append((f"{b} minus {a}", pair, judgement))
    yield page.heading("All pairs")
    name = in_a_sentence(review.findings["names"][key])
    yield page.paragraph(f"The {len(rows)} pairs are compared on {name}, with Holm's adjustment.")
    yield _verdict_table("pair", rows)


def values_section(review: Review, metrics: list[Metric]) -> Iterator[str]:
    Collection(metrics)  # This refuses keys that clash.
    parts = [review.scored(metrics[0], design=review.first_design)]
    parts += [review.scored(Collection(metrics[1:]))] if metrics[1:] else []
    for scores in parts:
        warn_of_missing_intervals(scores.models.values(), scores.first.compared_keys)
    keys = {name: key for scores in parts for name, key in scores.first.keys.items()}
    estimates = {
        model: {key: x for scores in parts for key, x in scores.models[model].estimates.items()}
        for model in review.models
    }
    names = review.findings["names"] = plain_names(metrics, keys)
    review.findings["values"] = {
        model: {key: review.numbers_of(estimate) for key, estimate in own.items()}
        for model, own in estimates.items()
    }
    review.findings["direction"] = next(iter(keys.values())).direction
    methods = {key: methods_of(own[key] for own in estimates.values()) for key in keys}
    review.findings["methods"] = methods
    if baseline := _baseline(review, metrics):
        review.findings["baseline"] = baseline
    rows = []
    for name, key in keys.items():
        cells = [review.with_interval(own[name]) for own in estimates.values()]
        if baseline:
            cells.append(page.Cell(number_text(baseline["values"].get(name, NAN))))
        rows.append([page.Cell(names[name], name + _DIRECTIONS[key.direction]), *cells])
    yield page.heading("Values")
    if baseline:
        yield page.paragraph(f"The baseline always predicts {baseline['predicts']}.")
    yield page.table(["metric", *estimates, *["baseline"] * bool(baseline)], rows)
    yield from _methods({in_a_sentence(names[key]): method for key, method in methods.items()})
    yield from _differences(review, metrics, parts)
    if len(review.models) > 2:
        yield from _pairs(review, metrics, parts[0])
