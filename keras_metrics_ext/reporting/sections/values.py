"""Each model's values, and its differences from the first model."""

from collections.abc import Iterator, Sequence

from keras_metrics_ext.core.keys import find_key
from keras_metrics_ext.core.metric import Metric
from keras_metrics_ext.core.reading import keys_of
from keras_metrics_ext.drawing import page
from keras_metrics_ext.drawing.cells import CONFIDENCE, difference_cell, numbers_of, with_interval
from keras_metrics_ext.drawing.names import plain_names
from keras_metrics_ext.drawing.review import Review, Scores, warn_of_missing_intervals
from keras_metrics_ext.evaluation.comparison import p_value_text
from keras_metrics_ext.reporting.sections.verdicts import judged, verdict_cell
from keras_metrics_ext.wrappers.collection import Collection

_DIRECTIONS = {"max": ", higher is better", "min": ", lower is better", None: ""}


def _owner(metrics: Sequence[Metric], key: str) -> Metric:
    owner = next(metric for metric in metrics if find_key(key, keys_of(metric)))
    return _owner(owner.members, key) if isinstance(owner, Collection) else owner


def _differences(review: Review, metrics: list[Metric], scores: Scores) -> Iterator[str]:
    (first, base), *others = scores.models.items()
    keys = base.compared_keys
    verdicts = len(keys) * len(others)
    review.findings["differences"] = {}
    for name, _ in others:
        method = f"Each difference is {name} minus {first}, on the same examples."
        if verdicts > 1:
            method += f" The intervals and p-values allow for there being {verdicts} verdicts."
        judgements = review.findings["differences"][name] = {}
        rows = []
        for key, found in scores.against_the_first(name, keys, verdicts).items():
            judgements[key] = judged(review, _owner(metrics, key), found, name)
            p_value = p_value_text(found.p_value, 1 - CONFIDENCE).replace("nan", "n/a")
            # Digits that far out in a tail would claim more than any method knows.
            p_value = "< 0.0001" if found.p_value < 1e-4 else p_value
            label = review.findings["names"][key]
            rows.append([label, difference_cell(found), p_value, verdict_cell(judgements[key])])
        yield page.heading(f"{name} against {first}")
        yield page.paragraph(method)
        yield page.table(["metric", "difference", "p", page.Cell("verdict", style="words")], rows)


def values_section(review: Review, metrics: list[Metric]) -> Iterator[str]:
    scores = review.scored(Collection(metrics))
    models = scores.models
    base = next(iter(models.values()))
    warn_of_missing_intervals(models.values(), base.compared_keys)
    names = review.findings["names"] = plain_names(metrics, base.keys)
    review.findings["values"] = {
        name: {key: numbers_of(estimate) for key, estimate in model.estimates.items()}
        for name, model in models.items()
    }
    rows = []
    for name, key in base.keys.items():
        cells = (with_interval(model.estimates[name]) for model in models.values())
        rows.append([page.Cell(names[name], name + _DIRECTIONS[key.direction]), *cells])
    yield page.heading("Values")
    yield page.table(["metric", *models], rows)
    yield from _differences(review, metrics, scores)
