"""Classes as they are held after training: words, pandas categories, and named columns."""

import warnings
from collections.abc import Container, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from keras_metrics_ext.backend.types import NAN
from keras_metrics_ext.classification.averaging import Averaged, ClassMetric
from keras_metrics_ext.classification.best_threshold import BestThreshold
from keras_metrics_ext.classification.counting import OverallMetric
from keras_metrics_ext.classification.f_scores import F1Score
from keras_metrics_ext.core.arguments import NAMES, checked
from keras_metrics_ext.core.metric import Metric
from keras_metrics_ext.inputs.containers import is_tensor
from keras_metrics_ext.inputs.gathered import Uneven
from keras_metrics_ext.inputs.side_columns import holds_names, is_missing_value

_ORDER = "Pass `class_names=[...]` in the order of the outputs; of two, the second is the positive."


class Encoded(NamedTuple):
    y_true: Any
    predictions: list[Any]
    # For each metric that takes them and has not set them.
    options: dict[str, Any]


def _words(data: Any) -> np.ndarray | None:
    """As objects, with None for a missing one; None if `data` holds no words."""
    if is_tensor(data) or isinstance(data, Mapping | Uneven) or hasattr(data, "toarray"):
        return None
    if isinstance(data, np.ndarray) and data.dtype.kind not in "SUO":
        return None
    try:
        values = np.asarray(data)
    except ValueError:
        return None
    if values.dtype.kind not in "SUO" or any(map(np.ndim, values.flat[:1])):
        return None
    values = np.asarray(data, object)
    if not holds_names(values):
        return None
    return np.frompyfunc(_word, 1, 1)(values)


def _word(value: Any) -> str | None:
    if is_missing_value(value):
        return None
    return value.decode() if isinstance(value, bytes) else str(value)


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
    """Those of a DataFrame of numbers, unless pandas only counted them."""
    if not hasattr(data, "columns") or list(data.columns) == list(range(data.shape[1])):
        return None
    return None if _words(data.iloc[:1]) is not None else list(map(str, data.columns))


def _in_order(frame: Any, names: Sequence[str] | None) -> Any:
    columns = _columns(frame)
    if not columns or not names or sorted(columns) != sorted(names):
        return frame
    return frame.iloc[:, [columns.index(name) for name in names]]


def _categories(data: Any) -> tuple[list[str], bool] | None:
    """A pandas column's, and whether someone chose their order."""
    dtype = getattr(data, "dtype", None)
    if hasattr(data, "dtypes") and hasattr(data, "columns") and data.shape[1] == 1:
        dtype = data.dtypes.iloc[0]
    if dtype is None or not hasattr(dtype, "categories"):
        return None
    names = list(map(str, dtype.categories))
    return names, bool(dtype.ordered) or names != sorted(names)


def _hangs_on_the_order(metric: Metric, count: int) -> bool:
    if not isinstance(metric, Averaged):
        return False
    if metric.class_id is not None or metric.labels or getattr(metric, "weights", None):
        return True
    is_symmetric = isinstance(metric, OverallMetric) and metric.average == "auto"
    return count <= 2 and metric.average in ("auto", "binary") and not is_symmetric


def _names_of_words(
    leaves: Sequence[Metric], y_true: Any, predictions: Sequence[Any], words: list[Any]
) -> list[str]:
    """Where neither `class_names` nor columns give them."""
    found = sorted(_distinct(words))
    has_scores = any(each is None for each in words[1:])
    needs_order = has_scores or any(_hangs_on_the_order(leaf, len(found)) for leaf in leaves)
    for names, is_chosen in filter(None, map(_categories, (y_true, *predictions))):
        if needs_order and not is_chosen:
            warnings.warn(
                f"The classes are taken in the order of their categories, {names[:10]}, which may "
                f"be just the alphabet's. {_ORDER}",
                stacklevel=5,
            )
        return names
    for y_pred in predictions:  # One column of scores that is named after its class.
        (name, *others) = _columns(y_pred) or [str(getattr(y_pred, "name", None))]
        if has_scores and not others and name in found and len(found) == 2:
            return sorted(found, key=name.__eq__)
    if needs_order:
        raise ValueError(
            f"The labels are words, whose order is unknown. {_ORDER} Received: {found[:10]}"
        )
    return found


def _given_names(leaves: Sequence[Metric], class_names: Any) -> list[str] | None:
    if class_names is not None:
        return list(checked("class_names", NAMES, class_names))
    own = (leaf for leaf in leaves if not getattr(leaf, "labels", None))
    given = {names for leaf in own if (names := getattr(leaf, "class_names", None))}
    return list(given.pop()) if len(given) == 1 else None


def _numbered_columns(y_true: Any, y_pred: Any) -> list[Any] | None:
    """Columns such as 1, 2, 3 that are the labels' own numbers, from the lowest up."""
    if not _columns(y_pred) or y_pred.columns.dtype.kind not in "iub" or y_pred.shape[1] < 2:
        return None
    is_column = np.size(y_true) == len(y_pred)
    return sorted(y_pred.columns) if is_column and np.isin(y_true, y_pred.columns).all() else None


def encoded(
    leaves: Sequence[Metric] | None,
    y_true: Any,
    predictions: Sequence[Any],
    class_names: Any = None,
) -> Encoded:
    """Numbers that metrics can read. With no `leaves`, they are for metrics of classes."""
    predictions = [_in_order(y_pred, _columns(y_true)) for y_pred in predictions]
    on_classes = [leaf for leaf in leaves or () if isinstance(leaf, ClassMetric | BestThreshold)]
    if leaves is not None and not on_classes:
        first = _columns(predictions[0])
        named = {} if class_names is None else {"class_names": class_names}
        return Encoded(y_true, [_in_order(y_pred, first) for y_pred in predictions], named)
    words = [_words(data) for data in (y_true, *predictions)]
    names = _given_names(on_classes, class_names)
    if words[0] is None and (numbers := _numbered_columns(y_true, predictions[0])):
        y_true = np.searchsorted(numbers, y_true)
        predictions = [_in_order(y_pred, list(map(str, numbers))) for y_pred in predictions]
        return Encoded(y_true, predictions, {"class_names": names or list(map(str, numbers))})
    for columns in filter(None, map(_columns, (y_true, *predictions))):
        names = names or (columns if len(columns) > 1 and _distinct(words) <= {*columns} else None)
    has_words = any(each is not None for each in words)
    if has_words and not names:
        if words[0] is None:
            raise ValueError(f"The predictions are words, and the labels numbers. {_ORDER}")
        names = _names_of_words(
            on_classes or [F1Score()] * (leaves is None), y_true, predictions, words
        )
    if not names:
        return Encoded(y_true, predictions, {})
    options: dict[str, Any] = {"class_names": names}
    if any(each is not None for each in words[1:]):
        options |= {"task": "multiclass", "num_classes": max(len(names), 2)}
    y_true, *predictions = (
        _of_the_positive(_in_order(data, names), names) if own is None else _ids(own, names)
        for data, own in zip((y_true, *predictions), words, strict=True)
    )
    return Encoded(y_true, predictions, options)


def _of_the_positive(scores: Any, names: Sequence[str]) -> Any:
    if len(names) == 2 and _columns(scores) == [names[0]]:
        raise ValueError(
            f"The one column of scores is named {names[0]!r}, but the positive class is "
            f"{names[1]!r}. Swap the `class_names`, or pass the other column."
        )
    return scores


class Values(dict[str, float]):
    """By key. A class that its column named is still found under its number, as in `f1/0`."""

    def __init__(self, values: Mapping[str, float], names: Sequence[str] = ()) -> None:
        super().__init__(values)
        self._names = names

    def __missing__(self, key: str) -> float:
        if found := named_key(key, self._names, self):
            return self[found]
        raise KeyError(key)


def named_key(key: str, names: Sequence[str], keys: Container[str]) -> str | None:
    """The key that has a class's name where `key` has its number."""
    whole, slash, rest = key.partition("/")
    number, more, rest = rest.partition("/")
    if not (number.isdecimal() and int(number) < len(names)):
        return None
    named = f"{whole}{slash}{names[int(number)]}{more}{rest}"
    return named if named in keys and key not in keys else None
