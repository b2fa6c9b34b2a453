"""Precision, recall and F1 for each class, as a table."""

import html
import string
from typing import Any, NamedTuple

import numpy as np

from keras_metrics_ext.backend import on_host
from keras_metrics_ext.classification.averaging import Averaged
from keras_metrics_ext.classification.f_scores import F1Score
from keras_metrics_ext.classification.statistics.counts import CountsClasses
from keras_metrics_ext.classification.statistics.matrix import MatrixStatistic
from keras_metrics_ext.core.arguments import refusal
from keras_metrics_ext.core.arrays import Data, prepared, state_view_of
from keras_metrics_ext.core.declared import refuse_unknown
from keras_metrics_ext.core.family import leaves_of
from keras_metrics_ext.core.functions import final_views
from keras_metrics_ext.core.metric import Metric
from keras_metrics_ext.core.reading import read_state
from keras_metrics_ext.inputs.annotated import notes_of
from keras_metrics_ext.inputs.gate import as_array
from keras_metrics_ext.inputs.pieces import sample_of

_COLUMNS = ("precision", "recall", "f1-score", "support")
_SUMMARIES = ("accuracy", "micro avg", "macro avg", "weighted avg")


class Row(NamedTuple):
    name: str
    precision: float
    recall: float
    f1: float
    support: float


def has_counts(metric: Metric) -> bool:
    return isinstance(metric._statistics[0], CountsClasses | MatrixStatistic)


def is_folded(metric: Metric) -> bool:
    """Whether its classes varied from batch to batch, so that they have no counts of their own."""
    with on_host():
        snapshot = read_state(metric, is_final=True).snapshot(metric._statistics[0])
    return snapshot is not None and snapshot.layout.is_folded


def class_names(metric: Metric, count: int) -> dict[int, str]:
    """The classes that `metric` scores, by id."""
    if isinstance(metric, Averaged):
        return metric.names_of(count)
    return dict(enumerate(getattr(metric, "class_names", None) or map(str, range(count))))


@on_host()
def _cells(metric: Metric, view: Any) -> tuple[np.ndarray, bool]:
    """tp, fp and fn as `(3, classes)`, and whether each sample has exactly one class."""
    if isinstance(metric._statistics[0], MatrixStatistic):
        matrix = view
        tp = matrix.diagonal()
        return np.stack([tp, matrix.sum(0) - tp, matrix.sum(1) - tp]), True
    counts = view.select(None)
    cells = np.stack([counts.tp, counts.fp, counts.fn])
    return cells.astype("float64"), counts.layout.kind == "multiclass"


def _scores(cells: np.ndarray, zero_division: float) -> np.ndarray:
    tp, fp, fn = cells
    wholes = np.stack([tp + fp, tp + fn, tp + (fp + fn) / 2])
    return np.divide(tp, wholes, out=np.full_like(wholes, zero_division), where=wholes > 0)


def _mean(scores: np.ndarray, weights: np.ndarray) -> list[float]:
    weights = np.where(np.isnan(scores), 0, weights if weights.any() else 1)
    with np.errstate(invalid="ignore"):
        return (np.nansum(scores * weights, axis=1) / weights.sum(axis=1)).tolist()


class ClassificationReport:
    """A table that prints as text, renders in a notebook, and converts with `to_dict`."""

    def __init__(self, metric: Metric, view: Any, digits: int) -> None:
        cells, is_single_label = _cells(metric, view)
        zero_division = (
            getattr(metric, "zero_division", 0.0)
            if metric.key in ("f1", "precision", "recall")
            else 0.0
        )
        names = class_names(metric, cells.shape[1])
        occurs = cells.sum(axis=0) > 0
        if is_single_label and not getattr(metric, "labels", None):
            names = {i: name for i, name in names.items() if occurs[i]}
        self._has_accuracy = is_single_label and set(np.flatnonzero(occurs)) <= names.keys()
        self._digits = digits

        cells = cells[:, list(names)]
        scores = _scores(cells, zero_division)
        support = cells[0] + cells[2]
        table = np.vstack([scores, support]).T.tolist()
        self.classes = [Row(name, *row) for name, row in zip(names.values(), table, strict=True)]
        pooled = _scores(cells.sum(axis=1), zero_division).tolist()
        averages = {
            "accuracy" if self._has_accuracy else "micro avg": pooled,
            "macro avg": _mean(scores, np.ones_like(support)),
            "weighted avg": _mean(scores, support),
        }
        self.averages = [Row(name, *[*row, float(support.sum())]) for name, row in averages.items()]

    def to_dict(self) -> dict[str, Any]:
        """The table in the layout of scikit-learn's `output_dict=True`."""
        table: dict[str, Any] = {}
        taken = {*_SUMMARIES, *(row.name for row in self.classes)}
        for name, *values in self.classes:
            if name in _SUMMARIES:
                while name in taken:
                    name += " (class)"
            table[name] = dict(zip(_COLUMNS, values, strict=True))
        for row in self.averages:
            table[row.name] = (
                row.f1 if row.name == "accuracy" else dict(zip(_COLUMNS, row[1:], strict=True))
            )
        return table

    def _lines(self) -> list[list[str]]:
        lines = [["", *_COLUMNS]]
        for name, *scores, support in (*self.classes, *self.averages):
            amount = f"{support:.0f}" if support.is_integer() else f"{support:.{self._digits}f}"
            lines.append(
                [" ".join(name.splitlines()), *(f"{x:.{self._digits}f}" for x in scores), amount]
            )
        if self._has_accuracy:
            lines[-3][1:3] = ["", ""]
        return lines

    def __repr__(self) -> str:
        lines = self._lines()
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        text = ["  ".join(map(str.rjust, line, widths)) for line in lines]
        return "\n".join([*text[:-3], "", *text[-3:]])

    def _repr_html_(self) -> str:
        def row(cells: list[str], tag: str) -> str:
            # A notebook would read text between dollar signs as a formula.
            texts = (html.escape(cell).replace("$", "<span>$</span>") for cell in cells)
            return "<tr>" + "".join(f"<{tag}>{text}</{tag}>" for text in texts) + "</tr>"

        header, *body = self._lines()
        return f"<table>{row(header, 'th')}{''.join(row(line, 'td') for line in body)}</table>"

    def to_markdown(self) -> str:
        """The table as Markdown, in which class names stay plain text."""
        entities = {ord(mark): f"&#{ord(mark)};" for mark in string.punctuation if mark not in ".-"}
        header, *body = ([cell.translate(entities) for cell in line] for line in self._lines())
        return "\n".join(
            f"| {' | '.join(line)} |" for line in (header, [":--", *["--:"] * 4], *body)
        )


def _as_decisions(y_true: Any, y_pred: Any, options: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """Whole numbers that are shaped like the labels are decisions, as scikit-learn takes them."""
    true, pred = sample_of(y_true, "y_true"), sample_of(y_pred, "y_pred")
    are_scores = options.get("from_logits") or notes_of(y_pred).convention.scale
    if true.shape != pred.shape or (pred != pred.round())[pred == pred].any() or are_scores:
        return y_pred, options
    if pred.shape[-1] > 1:
        return y_pred, {"task": "multilabel"} | options
    occurring = np.union1d(true[true == true], pred[pred == pred]).astype(int)
    count = max(*occurring, 1, *options.get("labels") or ()) + 1
    options = {"task": "multiclass", "num_classes": int(count), **options}
    given = options.get("class_names")
    if given is not None and len(given) == len(occurring):
        options.setdefault("labels", occurring[occurring >= 0])
    elif given is not None:
        options["num_classes"] = max(options["num_classes"], len(given))
    return pred.astype("int64") if np.isfinite(pred).all() else pred, options


@on_host()
def _of_arrays(data: Data, y_pred: Any, options: dict[str, Any]) -> tuple[Metric, Any]:
    names = options.pop("class_names", None)
    shown = options.pop("target_names", None)
    labels = options.pop("labels", None)
    y_true = as_array(data.y_true)
    if shown is not None and {*map(str, np.ravel(y_true))} - {"None"} <= {*map(str, shown)}:
        names, shown = shown, None  # They are the labels themselves, and no new names for them.
    _, data, (y_pred,), said = prepared(
        F1Score(average=None), data._replace(y_true=y_true), [y_pred], names
    )
    if labels is not None:
        known = said.get("class_names", []) if data.y_true is not y_true else []
        options["labels"] = [known.index(str(x)) if str(x) in known else x for x in labels]
    options = said | options | ({} if shown is None else {"class_names": shown})
    if "task" not in said:
        y_pred, options = _as_decisions(data.y_true, y_pred, options)
    metric = F1Score(**options)
    state_view = state_view_of(metric, data, y_pred)
    (statistic,) = metric._statistics
    for finding, total in state_view.refusals(statistic).items():
        raise ValueError(f"`classification_report` has no table: {finding.describe(total)}")
    return metric, state_view.view(statistic)


def classification_report(
    metric: Any = None, *given: Any, digits: int = 2, sample_weight: Any = None, **options: Any
) -> ClassificationReport:
    """Each class's precision, recall, F1 and support, from a count metric or from predictions.

    `classification_report(metric)` reads an object that was compiled or updated, such as an
    `F1Score`, a `ConfusionMatrix` or a wrapper of one. After `fit` with validation data, or after
    `evaluate`, its state is that of the last evaluation.

    `classification_report(y_true, y_pred)` takes classes as scikit-learn's does, or scores.

    >>> table = classification_report(["ham", "spam", "spam"], ["ham", "spam", "ham"])
    >>> table.to_dict()["spam"]["recall"]
    0.5

    Args:
        metric: The metric, or `y_true`.
        *given: With `y_true`, `y_pred`.
        digits: Decimals to print.
        sample_weight: With predictions, as in `update_state`.
        **options: With predictions, `F1Score`'s arguments, or scikit-learn's `target_names`.
    """
    if isinstance(metric, Metric):
        refuse_unknown("classification_report", options, ["digits"])
        for leaf in filter(has_counts, leaves_of(metric)):
            return ClassificationReport(leaf, final_views(leaf)[0], *given or [digits])
    pair = [] if metric is None else [metric, *given]
    pair += [options.pop(name) for name in ("y_true", "y_pred") if name in options]
    if len(pair) != 2 or callable(metric):
        allowed = "an object that counts by class, such as F1Score(), or `y_true` before `y_pred`"
        raise refusal("metric", allowed, metric)
    return ClassificationReport(*_of_arrays(Data(pair[0], sample_weight), pair[1], options), digits)
