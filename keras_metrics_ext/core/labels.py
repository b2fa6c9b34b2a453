"""The one label encoder: words, categories and named columns become class ids."""

import re
from collections.abc import Callable, Container, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from keras_metrics_ext.backend.types import NAN
from keras_metrics_ext.core.arguments import NAMES, checked
from keras_metrics_ext.inputs.annotated import in_column_order, notes_of
from keras_metrics_ext.inputs.gate import holds_names, is_missing_value
from keras_metrics_ext.inputs.user_warnings import warn

_ORDER = "Pass `class_names=[...]` in the order of the outputs; of two, the second is the positive."


class Encoded(NamedTuple):
    y_true: Any
    predictions: list[Any]
    # Class options from the data, for each metric that takes them and has not set them.
    options: dict[str, Any]
    # For labels and predictions that are numbers, whether each was read as names and not as ids.
    are_names: tuple[bool, ...] | None = None


class MixedLabels(ValueError):
    """Batches of one data set were read differently, because classes have numbers for names."""


def same_reading(
    first: tuple[bool, ...] | None, second: tuple[bool, ...] | None
) -> tuple[bool, ...] | None:
    """Combine the `are_names` of two batches, and refuse them if they disagree."""
    if first and second and first != second:
        raise MixedLabels(
            "The classes have numbers for names. Some batches hold those names, and others were "
            "read as class ids from 0. Pass the labels as text, as in `y.astype(str)`, or as ids "
            "with `class_names` that are not numbers."
        )
    return first or second


def label_text(value: Any, names: Container[str] = ()) -> str:
    """Write a label as text. A whole number has no decimal point, unless one of `names` has it."""
    is_whole = isinstance(value, float | np.floating) and float(value).is_integer()
    return str(int(value)) if is_whole and str(value) not in names else str(value)


def _as_words(data: np.ndarray, names: Container[str] = ()) -> np.ndarray:
    """Convert labels to an array of strings, with None for a missing one."""
    spell = np.frompyfunc(lambda x: None if is_missing_value(x) else label_text(x, names), 1, 1)
    return spell(np.asarray(data, object))


def _words(data: Any) -> np.ndarray | None:
    """Return the labels as strings, or None if `data` holds no words."""
    is_flat = isinstance(data, np.ndarray) and not any(map(np.ndim, data.flat[:1]))
    return _as_words(data) if is_flat and holds_names(data) else None


def _distinct(words: Iterable[np.ndarray | None]) -> set[str]:
    return {word for each in words if each is not None for word in each.flat} - {None}


def _ids(words: np.ndarray, names: Sequence[str]) -> np.ndarray:
    if unknown := _distinct([words]) - set(names):
        raise ValueError(
            f"Some labels are not among the classes {list(names)[:20]}. {_ORDER} Received: "
            f"{sorted(unknown)[:10]}"
        )
    places = {None: NAN} | {name: place for place, name in enumerate(names)}
    return np.array([places[word] for word in words.flat]).reshape(words.shape)


def _columns(data: Any) -> list[str] | None:
    """Return the names of a table's columns of numbers, or that of a single one."""
    columns = notes_of(data).heading.columns
    return list(columns) if columns and data.dtype.kind not in "OU" else None


def _are_whole_numbers(names: Iterable[str]) -> bool:
    return all(re.fullmatch(r"-?\d+", name) for name in names)


def _is_one_for_each_row(data: Any) -> bool:
    return isinstance(data, np.ndarray) and data.size == len(data)


def _numbered_classes(
    y_true: Any, y_pred: Any, names: list[str] | None, prefers_names: bool
) -> list[str] | None:
    """Return the class names in order, if numeric labels are names and not class ids."""
    if not _is_one_for_each_row(y_true) or np.ma.isMaskedArray(y_true):
        return None
    columns = _columns(y_pred) or []
    width = 1 if _is_one_for_each_row(y_pred) else getattr(y_pred, "shape", (0,))[-1]
    candidates = [
        names,
        notes_of(y_true).heading.categories,
        sorted(columns, key=int) if width > 1 and _are_whole_numbers(columns) else None,
    ]
    for found in map(list, filter(None, candidates)):
        are_ids = sorted(found) == sorted(map(str, range(len(found))))
        if are_ids or width not in (1, len(found)) or not all(map(_is_number, found)):
            continue
        labels = _distinct([_as_words(np.unique(np.asarray(y_true)), found)])
        # Names that were given for ids may be numbers too, as a wine's grades from 3 to 9 are.
        may_be_ids = found == names and labels <= {*map(str, range(len(found)))}
        if labels <= {*found} and (prefers_names or not may_be_ids):
            return found
    return None


def _is_number(text: str) -> bool:
    return bool(re.fullmatch(r"-?\d+(\.\d+)?", text))


def _decisions_among(y_pred: Any, names: list[str]) -> np.ndarray | None:
    """Return predicted classes that are written like the numeric labels, or None for scores."""
    if not _is_one_for_each_row(y_pred) or y_pred.dtype.kind not in "iuf":
        return None
    if not _distinct([_as_words(np.unique(np.asarray(y_pred)), names)]) <= {*names}:
        return None
    return _as_words(y_pred, names)


def _names_of_words(
    order_matters: Callable[[int], bool], y_true: Any, predictions: Sequence[Any], words: list[Any]
) -> list[str]:
    """Find the order of the classes when neither `class_names` nor a table's columns give it."""
    found = sorted(_distinct(words))
    has_scores = any(each is None for each in words[1:])
    needs_order = has_scores or order_matters(len(found))
    for _, categories, is_ordered in (notes_of(data).heading for data in (y_true, *predictions)):
        if categories and needs_order and not is_ordered:
            warn(
                f"The classes are taken in the order of their categories, {list(categories[:10])}, "
                f"which may be just the alphabet's. {_ORDER}"
            )
        if categories:
            return list(categories)
    for name, *others in filter(None, map(_columns, predictions)):
        # One column of scores that is named after its class.
        if has_scores and not others and name in found and len(found) == 2:
            return sorted(found, key=name.__eq__)
    if needs_order:
        raise ValueError(
            f"The labels are words, whose order is unknown. {_ORDER} Received: {found[:10]}"
        )
    return found


def _of_the_positive(scores: Any, names: Sequence[str]) -> Any:
    if len(names) == 2 and _columns(scores) == [names[0]]:
        raise ValueError(
            f"The one column of scores is named {names[0]!r}, but the positive class is "
            f"{names[1]!r}. Swap the `class_names`, or pass the other column."
        )
    return scores


def with_matching_columns(y_true: Any, predictions: Sequence[Any]) -> list[Any]:
    """Order the tables' columns like the labels' columns, or else like those of the first table."""
    ordered = [in_column_order(y_pred, _columns(y_true)) for y_pred in predictions]
    return [in_column_order(y_pred, _columns(ordered[0])) for y_pred in ordered]


def given_names(leaves: Sequence[Any], class_names: Any = None) -> list[str] | None:
    if class_names is not None:
        return list(checked("class_names", NAMES, class_names))
    own = (leaf for leaf in leaves if not getattr(leaf, "labels", None))
    given = {names for leaf in own if (names := getattr(leaf, "class_names", None))}
    return list(given.pop()) if len(given) == 1 else None


def encoded(
    y_true: Any,
    predictions: Sequence[Any],
    names: list[str] | None,
    order_matters: Callable[[int], bool],
    prefers_names: bool = False,
) -> Encoded:
    """Encode labels and predicted classes as ids. The arrays must come from `as_array`.

    Args:
        y_true: The labels.
        predictions: Each model's.
        names: The classes in order, if the user gave them.
        order_matters: Whether a metric's value would change with the order of that many classes.
        prefers_names: Whether other batches have shown that numbers are names, and not ids.
    """
    predictions = with_matching_columns(y_true, predictions)
    words = [_words(data) for data in (y_true, *predictions)]
    shown = None
    are_numbers = words[0] is None and bool(getattr(y_true, "size", 0))
    if are_numbers and (
        numbered := _numbered_classes(y_true, predictions[0], names, prefers_names)
    ):
        words = [_as_words(y_true, numbered), *(_decisions_among(y, numbered) for y in predictions)]
        shown, names = names, numbered
    are_names = tuple(each is not None for each in words) if are_numbers else None
    for columns in filter(None, map(_columns, (y_true, *predictions))):
        if not names and len(columns) > 1 and _distinct(words) <= {*columns}:
            are_ids = words[0] is None and sorted(columns) == sorted(map(str, range(len(columns))))
            names = sorted(columns, key=int) if are_ids else columns
    if not names and any(each is not None for each in words):
        if words[0] is None:
            raise ValueError(f"The predictions are words, and the labels numbers. {_ORDER}")
        names = _names_of_words(order_matters, y_true, predictions, words)
    if not names:
        return Encoded(y_true, predictions, {}, are_names)
    options: dict[str, Any] = {"class_names": shown or names}
    if any(each is not None for each in words[1:]):
        options |= {"task": "multiclass", "num_classes": max(len(names), 2)}
    by_id = list(map(str, range(len(names))))
    y_true, *predictions = (
        _of_the_positive(in_column_order(in_column_order(data, by_id), names), names)
        if own is None
        else _ids(own, names)
        for data, own in zip((y_true, *predictions), words, strict=True)
    )
    return Encoded(y_true, predictions, options, are_names)
