"""The examples that the last model does worst on."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from keras_metrics_ext.core.metric import Metric
from keras_metrics_ext.drawing import page
from keras_metrics_ext.drawing.examples import example_picture
from keras_metrics_ext.drawing.figures import short_names, shortened
from keras_metrics_ext.drawing.inputs import first_to_show, kind_of
from keras_metrics_ext.drawing.names import in_a_sentence, plain_name
from keras_metrics_ext.drawing.overlays import spread_overlay
from keras_metrics_ext.drawing.review import Review
from keras_metrics_ext.evaluation.by_example import (
    NoValueForOne,
    main_value_of,
    values_by_example,
    worst_first,
)
from keras_metrics_ext.evaluation.number_text import number_text

_MOST_ROWS = 10
_MOST_PICTURES = 6
_MOST_LETTERS = 240


def _example(data: Any, row: int) -> Any:
    if isinstance(data, Mapping):
        return {key: _example(data[key], row) for key in data}
    item = data[[row]] if hasattr(data, "toarray") else data[row]
    return item.toarray()[0] if hasattr(item, "toarray") else np.asarray(item)


def _scored(review: Review, chosen: list[Metric]) -> tuple[Metric, dict[str, Any]] | None:
    """Return the first metric that has a value for one example, and each model's values of it."""
    for metric in review.task.example_metrics(review, chosen):
        try:
            return metric, {
                name: values_by_example(review.metric_for(name, metric), review.data, y_pred)
                for name, y_pred in review.models.items()
            }
        except NoValueForOne:
            continue
    return None


def _requested_texts(review: Review, rows: list[int]) -> dict[str, list[str]]:
    """Return the input and the side columns that the user asked for, where they are text."""
    flat = {name: c for name, c in review.columns.items() if getattr(c, "ndim", 0) == 1}
    found = {name: [_text(column[row]) for row in rows] for name, column in flat.items()}
    if kind_of(review.inputs) == "text":
        texts = [_text(text) for text in np.ravel(review.inputs)[rows]]
        found = found if texts in found.values() else {"input": texts} | found
    return found


def _text_columns(review: Review, rows: list[int]) -> Iterator[tuple[str, list[str]]]:
    """Yield the requested columns, then the truth and the last model's prediction in words."""
    yield from _requested_texts(review, rows).items()
    last, y_pred = list(review.models.items())[-1]
    task = review.task
    pairs = [
        task.without_padding(review, _example(review.y_true, row), _example(y_pred, row))
        for row in rows
    ]
    truths = [task.describe(review, truth, None) for truth, _ in pairs]
    guesses = [task.describe(review, guess, last) for _, guess in pairs]
    if None not in (*truths, *guesses):
        yield "truth", list(map(_text, truths))
        yield (
            "prediction" if len(review.models) == 1 else f"{last} predicts",
            list(map(_text, guesses)),
        )


def _table(review: Review, rows: list[int], values: dict[str, np.ndarray], name: str) -> str:
    header = [page.Cell("row")]
    columns = [[page.Cell(str(row)) for row in rows]]
    for title, texts in _text_columns(review, rows):
        style = "text" if max(map(len, texts)) > 30 else "words"
        header.append(page.Cell(title, style="words"))
        columns.append([page.Cell(text, style=style) for text in texts])
    for model, own in values.items():
        header.append(page.Cell(model, name))
        columns.append([page.Cell(number_text(own[row])) for row in rows])
    return page.table(header, zip(*columns, strict=True))


def _text(value: Any) -> str:
    if isinstance(value, np.floating):
        return f"{value:.6g}"
    return shortened(value.decode() if isinstance(value, bytes) else str(value), _MOST_LETTERS)


def _inputs_to_draw(review: Review) -> Any:
    requested = (review.inputs, *review.columns.values())
    return first_to_show([x for x in requested if kind_of(x) != "text"])


def _pictures(review: Review, rows: list[int], values: dict[str, np.ndarray]) -> Iterator[Any]:
    names = short_names(review.models, 16)
    inputs = _inputs_to_draw(review)
    for row in rows[:_MOST_PICTURES]:
        given = None if inputs is None else np.asarray(inputs[row])
        sides = [_example(data, row) for data in (review.y_true, *review.models.values())]
        if figure := review.task.picture(review, f"row {row}", given, sides):
            yield figure
        elif review.task.caption is not None:
            scores = (number_text(own[row]) for own in values.values())
            titles = ["truth", *map(": ".join, zip(names, scores, strict=True))]
            yield example_picture(review, f"row {row}", given, sides, titles)
        elif given is not None:
            truth = review.task.describe(review, sides[0], None)
            title = "" if truth is None else shortened(f"truth: {truth}", 24)
            yield example_picture(review, f"row {row}", given, [], [title])


def examples_section(review: Review, chosen: list[Metric]) -> Iterator[str]:
    if (scored := _scored(review, chosen)) is None:
        return
    metric, by_key = scored
    last = list(review.models)[-1]
    rows = worst_first(metric, by_key[last], _MOST_ROWS).tolist()
    if not rows:
        return
    values = {model: main_value_of(metric, own) for model, own in by_key.items()}
    review.findings["worst"] = [
        {
            "row": row,
            "key": metric.name,
            "values": {m: float(own[row]) for m, own in values.items()},
        }
        for row in rows
    ]
    for title, texts in _requested_texts(review, rows).items():
        for entry, text in zip(review.findings["worst"], texts, strict=True):
            entry.setdefault("columns", {})[title] = text
    name = in_a_sentence(plain_name(metric).removesuffix(" per example"))
    yield page.heading("Worst examples")
    whose = f" for {last}" if len(review.models) > 1 else ""
    yield page.paragraph(
        f"These examples have the worst {name}{whose}. Rows count from 0. "
        f"{review.task.caption or ''}"
    )
    if pictures := list(_pictures(review, rows, values)):
        yield page.figures(pictures)
    yield _table(review, rows, values, name)
    if review.task.shows_spread:
        yield page.figures([spread_overlay(values, name)])
