"""Each class's F1, precision and recall."""

from collections.abc import Iterator
from typing import Any

from keras_metrics_ext.classification.f_scores import F1Score, Precision, Recall
from keras_metrics_ext.drawing import page
from keras_metrics_ext.drawing.review import Review
from keras_metrics_ext.evaluation.number_text import number_text
from keras_metrics_ext.evaluation.scoring import Scored, warn_of_missing_intervals
from keras_metrics_ext.inputs.conventions import ignored_labels
from keras_metrics_ext.wrappers.collection import Collection

# With more classes than this, the worst come first.
_MOST_IN_THEIR_ORDER = 12


def _cells(review: Review, model: Scored, label: str) -> list[Any]:
    rates = (model.estimates[f"{key}/{label}"].value for key in ("precision", "recall"))
    return [review.with_interval(model.estimates[f"f1/{label}"]), *map(number_text, rates)]


def _numbers(review: Review, model: Scored, label: str) -> dict[str, Any]:
    rates = {key: model.estimates[f"{key}/{label}"].value for key in ("precision", "recall")}
    return {"f1": review.numbers_of(model.estimates[f"f1/{label}"])} | rates


def classes_section(review: Review, counted_as: str) -> Iterator[str]:
    counted = list(review.views(F1Score(average=None)))
    if not counted:
        return
    _, metric, (counts,) = counted[0]
    support = counts.select(None).support
    names = metric.names_of(counts.layout.num_classes)
    ignored = ignored_labels(review.shared.get("ignore_class"))
    names = {i: name for i, name in names.items() if i not in ignored}
    for model, _, (own,) in counted if (support > 0).sum() > 1 else ():
        predicted = [name for i, name in names.items() if own.select(None).predicted[i] > 0]
        if len(predicted) == (0 if own.layout.kind == "multilabel" else 1):
            review.findings.setdefault("only_class", {})[model] = next(iter(predicted), None)
    members = [cls(average=None) for cls in (F1Score, Precision, Recall)]
    models = review.scored(Collection(members)).models
    warn_of_missing_intervals(models.values(), (f"f1/{name}" for name in names.values()))
    review.findings["classes"] = {
        name: {
            "count": float(support[index]),
            "values": {m: _numbers(review, models[m], name) for m in models},
        }
        for index, name in names.items()
    }

    yield page.heading("By class")
    order = list(names)
    if len(names) > _MOST_IN_THEIR_ORDER:
        last_name, last = list(models.items())[-1]
        order.sort(key=lambda i: (not support[i], last.estimates[f"f1/{names[i]}"].value))
        yield page.paragraph(
            f"All {len(names):,} classes are listed, starting with the lowest F1 of {last_name}."
        )
    header = [page.Cell(key, name) for name in models for key in ("F1", "precision", "recall")]
    rows = []
    for index in order:
        cells = (cell for model in models.values() for cell in _cells(review, model, names[index]))
        rows.append([names[index], f"{support[index]:,.0f}", *cells])
    yield page.table(["class", counted_as, *header], rows)
