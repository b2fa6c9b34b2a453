"""Precision, recall and F1 for each class, as a table."""

from typing import Any, NamedTuple

import numpy as np

from keras_metrics_ext.backend import on_host
from keras_metrics_ext.classification.averaging import Averaged
from keras_metrics_ext.classification.statistics.counts import CountsClasses
from keras_metrics_ext.classification.statistics.matrix import MatrixStatistic
from keras_metrics_ext.core.metric import Metric
from keras_metrics_ext.core.reading import read_state
from keras_metrics_ext.evaluation.escaping import as_html, as_markdown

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
    """Return whether the number of classes varied between batches, so that no class has its own
    counts.
    """
    with on_host():
        snapshot = read_state(metric, is_final=True).snapshot(metric._statistics[0])
    return snapshot is not None and snapshot.layout.is_folded


def class_names(metric: Metric, count: int) -> dict[int, str]:
    """Return the classes that `metric` scores, by id."""
    if isinstance(metric, Averaged):
        return metric.names_of(count)
    return dict(enumerate(getattr(metric, "class_names", None) or map(str, range(count))))


@on_host()
def _cells(metric: Metric, view: Any) -> tuple[np.ndarray, bool]:
    """Return tp, fp and fn as `(3, classes)`, and whether each sample has exactly one class."""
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
    """Each class's precision, recall, F1 and support, as `classification_report` returns them.

    It prints as text, renders in a notebook, and converts with `to_dict` and `to_markdown`.

    >>> classification_report([0, 1, 1], [0, 1, 0]).to_dict()["1"]["recall"]
    0.5
    """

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
        """Return the table in the layout of scikit-learn's `output_dict=True`."""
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
            return "<tr>" + "".join(f"<{tag}>{as_html(cell)}</{tag}>" for cell in cells) + "</tr>"

        header, *body = self._lines()
        return f"<table>{row(header, 'th')}{''.join(row(line, 'td') for line in body)}</table>"

    def to_markdown(self) -> str:
        """Return the table as Markdown, in which class names stay plain text."""
        header, *body = (list(map(as_markdown, line)) for line in self._lines())
        return "\n".join(
            f"| {' | '.join(line)} |" for line in (header, [":--", *["--:"] * 4], *body)
        )
