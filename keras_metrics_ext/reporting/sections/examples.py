"""The examples that the last model does worst on."""

from collections.abc import Iterator, Mapping
from typing import Any, cast

import numpy as np

from keras_metrics_ext.backend import device, ops
from keras_metrics_ext.core.metric import Metric
from keras_metrics_ext.drawing import page
from keras_metrics_ext.drawing.figures import short_names, shortened
from keras_metrics_ext.evaluation.by_example import (
    NoValueForOne,
    headline_of,
    values_by_example,
    worst_first,
)
from keras_metrics_ext.inputs.containers import is_tensor
from keras_metrics_ext.inputs.side_columns import side_columns
from keras_metrics_ext.reporting.cells import number_text
from keras_metrics_ext.reporting.defaults import metrics_for_examples
from keras_metrics_ext.reporting.example_pictures import CAPTIONS, example_picture
from keras_metrics_ext.reporting.names import in_a_sentence, plain_name
from keras_metrics_ext.reporting.overlays import spread_overlay
from keras_metrics_ext.reporting.review import Review
from keras_metrics_ext.reporting.tasks import CLASS_TASKS
from keras_metrics_ext.text.strings import Texts, texts_in

_MOST_ROWS = 10
_MOST_PICTURES = 6
_MOST_COLUMNS = 4
_MOST_LETTERS = 240


def _example(data: Any, row: int) -> Any:
    if isinstance(data, Mapping):
        return {key: _example(data[key], row) for key in data}
    item = getattr(data, "iloc", data)[row]
    return device.to_numpy(item) if is_tensor(item) else np.asarray(item)


def _class_name(review: Review, index: Any) -> str:
    names = list(review.shared.get("class_names") or ())
    return str(names[int(index)]) if 0 <= index < len(names) else f"{index:g}"


def _as_classes(review: Review, values: np.ndarray, is_truth: bool) -> str:
    is_score = review.has_scores and not is_truth
    if is_score and review.shared.get("from_logits"):
        is_softmax = values.size > 1 and review.task != "multilabel"
        values = ops.softmax(values.astype(float)) if is_softmax else ops.sigmoid(values)
    if values.size == 1:
        return (
            f"{_class_name(review, 1)}: {values[0]:.3g}"
            if is_score
            else _class_name(review, values[0])
        )
    if review.task != "multilabel":
        top = _class_name(review, values.argmax())
        return f"{top}: {values.max():.3g}" if is_score else top
    if not is_score:
        return ", ".join(_class_name(review, i) for i in np.flatnonzero(values > 0.5)) or "none"
    return ", ".join(f"{_class_name(review, i)}: {values[i]:.2g}" for i in np.argsort(-values)[:3])


def _as_sequence(review: Review, example: np.ndarray) -> str:
    if example.dtype.kind in "SUO":
        return " | ".join(cast(Texts, texts_in([example.tolist()], "y_true")).items[0])
    ids = example.argmax(axis=-1) if example.shape[1:] > (1,) else example.ravel().astype(int)
    if (blank := review.shared.get("ctc_blank")) is not None and example.ndim > 1:
        ids = ids[(np.diff(ids, prepend=-1) != 0) & (ids != blank % example.shape[-1])]
    ids = ids[
        ~np.isin(ids, [-1, *(review.shared.get(name, -1) for name in ("ignore_class", "pad_id"))])
    ]
    detokenize = review.shared.get("detokenize")
    return str(detokenize(ids)) if detokenize else " ".join(map(str, ids))


def _described(review: Review, example: Any, is_truth: bool) -> str | None:
    """None where a cell could not hold it."""
    if review.task == "sequences":
        return shortened(_as_sequence(review, example), _MOST_LETTERS)
    if review.task in CLASS_TASKS and example.size in (1, review.class_count):
        return _as_classes(review, example.ravel(), is_truth)
    if review.task in ("regression", "quantiles") and example.size <= 5:
        return ", ".join(map(number_text, example.ravel().tolist()))
    return None


def _scored(review: Review, chosen: list[Metric]) -> tuple[Metric, dict[str, Any]] | None:
    """The first metric that has a value for one example, and each model's values of it."""
    for metric in metrics_for_examples(review, chosen):
        try:
            return metric, {
                name: values_by_example(review.metric_for(name, metric), review.data, y_pred)
                for name, y_pred in review.models.items()
            }
        except NoValueForOne:
            continue
    return None


def _text_columns(review: Review, rows: list[int]) -> Iterator[tuple[str, list[str]]]:
    """Some side columns, then the truth and the last model's prediction if words can show them."""
    for key, column in list(side_columns(review.x).items())[:_MOST_COLUMNS]:
        yield str(key), [_text(column[row]) for row in rows]
    last, y_pred = list(review.models.items())[-1]
    truths = [_described(review, _example(review.y_true, row), True) for row in rows]
    guesses = [_described(review, _example(y_pred, row), False) for row in rows]
    if None not in (*truths, *guesses):
        yield "truth", cast(list[str], truths)
        yield f"{last} says", cast(list[str], guesses)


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


def _pictures(review: Review, rows: list[int], values: dict[str, np.ndarray]) -> Iterator[Any]:
    names = short_names(review.models, 16)
    for row in rows[:_MOST_PICTURES]:
        sides = [_example(data, row) for data in (review.y_true, *review.models.values())]
        scores = (number_text(own[row]) for own in values.values())
        titles = ["truth", *(f"{name}: {score}" for name, score in zip(names, scores, strict=True))]
        yield example_picture(review, f"row {row}", sides, titles)


def examples_section(review: Review, chosen: list[Metric]) -> Iterator[str]:
    if (scored := _scored(review, chosen)) is None:
        return
    metric, by_key = scored
    last = list(review.models)[-1]
    rows = worst_first(metric, by_key[last], _MOST_ROWS).tolist()
    if not rows:
        return
    values = {model: headline_of(metric, own) for model, own in by_key.items()}
    review.findings["worst"] = [
        {
            "row": row,
            "key": metric.name,
            "values": {m: float(own[row]) for m, own in values.items()},
        }
        for row in rows
    ]
    name = in_a_sentence(plain_name(metric).removesuffix(", mean over examples"))
    yield page.heading("Worst examples")
    yield page.paragraph(
        f"By the {name} of {last}. Rows count from 0. {CAPTIONS.get(review.task, '')}"
    )
    if review.task in CAPTIONS:
        yield page.figures(_pictures(review, rows, values))
    yield _table(review, rows, values, name)
    if review.task not in (*CLASS_TASKS, "regression"):
        yield page.figures([spread_overlay(values, name)])
