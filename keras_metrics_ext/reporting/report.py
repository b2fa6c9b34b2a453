"""One page that shows a reviewer how some models compare."""

import dataclasses
import math
import warnings
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from keras_metrics_ext.backend import on_host
from keras_metrics_ext.backend.types import NAN, Direction
from keras_metrics_ext.compose.bootstrap import explain_missing
from keras_metrics_ext.compose.by_group import ByGroup
from keras_metrics_ext.compose.collection import Collection
from keras_metrics_ext.compose.members import own_copy
from keras_metrics_ext.core.arguments import checked, refusal
from keras_metrics_ext.core.declared import refuse_unknown
from keras_metrics_ext.core.metric import Metric
from keras_metrics_ext.inputs.faults import UndefinedMetricWarning
from keras_metrics_ext.inputs.side_columns import side_column
from keras_metrics_ext.metrics.classification.accuracy import ConfusionMatrix
from keras_metrics_ext.metrics.classification.areas import ROCAUC
from keras_metrics_ext.metrics.classification.f_scores import F1Score, Precision, Recall
from keras_metrics_ext.metrics.risk.calibration import CalibrationError
from keras_metrics_ext.reporting import page
from keras_metrics_ext.reporting.figures import shortened
from keras_metrics_ext.reporting.overlays import (
    calibration_overlay,
    curve_overlays,
    residual_overlays,
)
from keras_metrics_ext.reporting.pictures import confusion_picture
from keras_metrics_ext.reporting.tasks import (
    DECISION_METRICS,
    DEFAULT_METRICS,
    TASK,
    as_array,
    task_of,
)
from keras_metrics_ext.statistics.along import Grouped, wraps
from keras_metrics_ext.statistics.matrix import MAX_CLASSES
from keras_metrics_ext.uncertainty.estimates import Estimate
from keras_metrics_ext.verdicts.compare import Pairing
from keras_metrics_ext.verdicts.comparison import p_value_text
from keras_metrics_ext.verdicts.evaluate import as_collection, readout_of
from keras_metrics_ext.verdicts.resampling import Data, Resampler, Scored

_CONFIDENCE = 0.95
_MOST_MODELS, _MOST_GROUPS = 10, 200


def _number(value: float, sign: str = "") -> str:
    if not math.isfinite(value):
        return "n/a" if math.isnan(value) else str(value)
    return (
        f"{value:{sign}.3f}"
        if 0.01 <= abs(value) < 100 or not value
        else f"{value:{sign},.0f}"
        if 100 <= abs(value) < 1e7
        else f"{value:{sign}.2g}"
    )


def _span(low: float, high: float, sign: str = "") -> str:
    return "" if math.isnan(low) else f"{_number(low, sign)} to {_number(high, sign)}"


def _with_interval(estimate: Estimate) -> page.Cell:
    return page.Cell(_number(estimate.value), _span(*estimate.ends((1 - _CONFIDENCE) / 2)))


def _explain_missing(models: Iterable[Scored], names: dict[str, str]) -> None:
    """Of these keys, each under the name that the page shows."""
    for model in models:
        for sentence in explain_missing({names[key]: model.estimates[key] for key in names}):
            warnings.warn(sentence, UndefinedMetricWarning, stacklevel=2)


def _label(name: str, direction: Direction) -> page.Cell:
    return page.Cell(
        name, {"max": "higher is better", "min": "lower is better", None: ""}[direction]
    )


@dataclasses.dataclass
class _Review:
    """The data under review. Each of its sections yields parts of the page."""

    y_true: np.ndarray
    models: dict[str, np.ndarray]
    sample_weight: Any
    x: Any
    task: str
    # Arguments for each metric that takes them.
    shared: dict[str, Any]
    # `Bootstrap`'s arguments.
    resampling: dict[str, Any]

    @property
    def has_scores(self) -> bool:
        return self.task != "regression" and "num_classes" not in self.shared

    def _resampler(self, metric: Any, x: Any = None) -> Resampler:
        data = Data(self.y_true, self.sample_weight, self.x if x is None else x)
        return Resampler(data, metric, confidence=_CONFIDENCE, **self.resampling)

    def _scored(self, resampler: Resampler) -> dict[str, Scored]:
        return {name: resampler.score(y_pred) for name, y_pred in self.models.items()}

    def _views(self, given: Any) -> Iterator[tuple[str, Any, list[Any]]]:
        """Each model's name, the metric, and its views; none for a model whose input is bad."""
        metric = own_copy(given, **self.shared)
        for name, y_pred in self.models.items():
            readout = readout_of(metric, self.y_true, y_pred, self.sample_weight, self.x)
            if not readout.problems(metric._statistics[0]) and readout.has_data(
                metric._statistics[-1]
            ):
                yield name, metric, list(map(readout.view, metric._statistics))

    def values(self, metrics: list[Metric]) -> Iterator[str]:
        resampler = self._resampler(Collection(metrics))
        found = self._scored(resampler)
        (first, base), *others = found.items()
        compared = base.compared_keys
        _explain_missing(found.values(), {key: key for key in compared})
        yield page.heading("Values")
        rows = (
            [
                _label(name, key.direction),
                *(_with_interval(m.estimates[name]) for m in found.values()),
            ]
            for name, key in base.keys.items()
        )
        yield page.table(["metric", *found], rows)
        verdicts = len(compared) * len(others)
        for name, other in others:
            yield page.heading(f"{name} against {first}")
            allowance = f" The intervals and p-values allow for there being {verdicts} verdicts."
            yield page.paragraph(
                f"Each difference is {name} less {first}, on the same examples."
                + allowance * (verdicts > 1)
            )
            lines = []
            for c in Pairing(resampler, [base], [other]).compare(compared, verdicts).values():
                style = "words" if c.outcome == "unclear" else "words strong"
                difference = page.Cell(_number(c.difference, "+"), _span(c.low, c.high, "+"))
                verdict = c.verdict(first, name).removeprefix("the difference ")
                if c.reason and math.isfinite(c.difference):
                    verdict = "no verdict"
                lines.append(
                    [
                        c.name,
                        difference,
                        p_value_text(c.p_value, 1 - _CONFIDENCE).replace("nan", "n/a"),
                        page.Cell(verdict, style=style),
                    ]
                )
            yield page.table(
                ["metric", "difference", "p", page.Cell("verdict", style="words")], lines
            )

    def classes(self) -> Iterator[str]:
        counted = (
            next(self._views(F1Score(average=None)), None) if self.task != "regression" else None
        )
        if counted is None:
            return
        _, metric, (counts,) = counted
        support, names = counts.select(None).support, metric.names_of(counts.layout.num_classes)
        members = [
            own_copy(cls(average=None), **self.shared) for cls in (F1Score, Precision, Recall)
        ]
        scored = self._scored(self._resampler(Collection(members)))
        _explain_missing(scored.values(), {f"f1/{n}": f"f1/{n}" for n in names.values()})
        found = {name: model.estimates for name, model in scored.items()}

        def row(index: int, label: str) -> list[Any]:
            cells: list[Any] = [label, f"{support[index]:,.0f}"]
            for model in found.values():
                cells += [
                    _with_interval(model[f"f1/{label}"]),
                    *(_number(model[f"{key}/{label}"].value) for key in ("precision", "recall")),
                ]
            return cells

        order, is_long = list(names), len(names) > 12
        if is_long:
            order.sort(
                key=lambda index: (
                    not support[index],
                    list(found.values())[-1][f"f1/{names[index]}"].value,
                )
            )
        yield page.heading("By class")
        yield page.paragraph(
            f"All {len(names):,}, from the lowest F1 of {list(found)[-1]} up." * is_long
        )
        header = [page.Cell(key, name) for name in found for key in ("F1", "precision", "recall")]
        yield page.table(["class", "count", *header], (row(index, names[index]) for index in order))

    def groups(self, by: Any, metrics: list[Metric]) -> Iterator[str]:
        columns = list(by) if isinstance(by, list | tuple) else [by]
        labels = (
            np.asarray(side_column(self.x, column)).reshape(-1).astype(str) for column in columns
        )
        names, ids, counts = np.unique(
            [" / ".join(row) for row in zip(*labels, strict=True)],
            return_inverse=True,
            return_counts=True,
        )
        if len(names) > _MOST_GROUPS:
            raise refusal(
                "by", f"columns with at most {_MOST_GROUPS} groups, not {len(names):,}", by
            )
        # Groups go by number, so that any name will do, and a metric's own `by` still works.
        x = {**{key: self.x[key] for key in getattr(self.x, "keys", list)()}, "\0": ids}
        if (cluster := self.resampling["cluster"]) is not None:
            x[cluster] = side_column(self.x, cluster)
        shown = [
            m
            for m in metrics
            if m.name in m._keys() and not any(wraps(s, Grouped) for s in m._statistics)
        ][:3]
        title = " / ".join(map(str, columns))
        yield page.heading(f"By {title}")
        for metric in shown:
            grouped = ByGroup(metric, "\0", range(len(names)))
            scored = self._scored(self._resampler(grouped, x)).values()
            _explain_missing(
                scored, {f"{metric.name}/{i}": f"{metric.name}/{n}" for i, n in enumerate(names)}
            )
            found = [model.estimates for model in scored]
            parts = [
                *zip(names, (f"{n:,}" for n in counts), range(len(names)), strict=True),
                ("largest gap", "", "gap"),
            ]
            rows = (
                [str(name), count, *(_with_interval(m[f"{metric.name}/{part}"]) for m in found)]
                for name, count, part in parts
            )
            yield page.heading(metric.name, 3)
            yield page.table([title, "examples", *self.models], rows)

    def pictures(self) -> Iterator[str]:
        if self.task == "regression":
            targets = np.where(self.y_true == self.shared.get("ignore_class"), NAN, self.y_true)
            yield page.heading("Residuals")
            yield page.figures(residual_overlays(targets, self.models))
            return
        curves, calibrations = {}, {}
        for name, metric, (_, kept) in self._views(ROCAUC()) if self.has_scores else ():
            ranked = kept.ranked(kept.rows.values).select(metric.resolve(kept.layout)[1])
            curves[name] = ranked.pooled().histogram().curve()
        for name, metric, (rows,) in (
            self._views(CalibrationError(num_bins=10, strategy="quantile")) if curves else ()
        ):
            calibrations[name] = metric._bins(rows).curve()
        if curves and all(curve.tp[-1] and curve.fp[-1] for curve in curves.values()):
            yield page.heading("Curves and calibration")
            drawn = curve_overlays(curves, "" if self.task == "binary" else ", classes pooled")
            yield page.figures(
                [*drawn, *([calibration_overlay(calibrations)] if calibrations else [])]
            )
        count = self.shared.get("num_classes") or next(iter(self.models.values())).shape[-1]
        is_small = count <= MAX_CLASSES
        if self.task != "multilabel" and is_small:
            views = self._views(ConfusionMatrix())
            yield page.heading("Confusion matrices")
            yield page.figures(
                confusion_picture(m, matrix, False, shortened(name)) for name, m, (matrix,) in views
            )


def report(
    y_true: Any,
    predictions: Mapping[str, Any] | Any,
    metrics: Iterable[Any] | None = None,
    x: Any = None,
    by: Any = None,
    *,
    task: str | None = None,
    sample_weight: Any = None,
    title: str = "Model report",
    replicates: int = 1000,
    seed: int = 0,
    cluster: str | int | None = None,
    block: int | None = None,
    **shared: Any,
) -> page.Page:
    """One self-contained page for a reviewer: `.save("report.html")`, or show it in a notebook.

    It has each model's values with intervals, their paired differences from the first model,
    values by class and by group, curves, calibration or residuals, and confusion matrices.

    >>> "f1" in report([0, 1, 1, 0], {"old": [0.1, 0.9, 0.4, 0.6]}).html
    True

    Args:
        y_true: The labels or targets.
        predictions: Each model's, by its name. The first is the one to beat.
        metrics: Ours, in place of those that suit the task. The first three are shown by group.
        x: A dict or table of side columns.
        by: A column of `x`, or a list of them, whose values are the groups.
        task: "binary", "multiclass", "multilabel" or "regression"; by default read from the data.
        sample_weight: As in `update_state`.
        title: The page's heading.
        replicates: How many resamples are behind the intervals.
        seed: The same seed gives the same page.
        cluster: A column of `x` with ids. Rows with one id are resampled together.
        block: So many consecutive rows are resampled together, for a series in order.
        **shared: Arguments for each metric that takes them, such as `class_names` or `from_logits`.
    """
    refuse_unknown(
        "report",
        shared,
        ["class_names", "from_logits", "ignore_class", "ignore_nan", "num_classes", "threshold"],
    )
    given = predictions if isinstance(predictions, Mapping) else {"model": predictions}
    if not 0 < len(given) <= _MOST_MODELS:
        raise refusal("predictions", f"those of 1 to {_MOST_MODELS} models", list(given))
    y_true, models = (
        as_array(y_true, "y_true"),
        {str(name): as_array(y, str(name)) for name, y in given.items()},
    )
    first, *others = models.values()
    if any(y_pred.shape != first.shape for y_pred in others):
        raise refusal("predictions", "of one shape", {name: y.shape for name, y in models.items()})
    task = checked("task", TASK, task) or task_of(
        y_true, first, shared.get("ignore_class"), shared.get("from_logits", False)
    )
    shared = shared | ({} if task == "regression" else {"task": task})
    if task == "multiclass" and first.shape[-1] == 1:
        shared.setdefault(
            "num_classes",
            len(shared.get("class_names", ()))
            or int(max(map(np.max, (y_true, first, *others)))) + 1,
        )
    resampling = {"replicates": replicates, "seed": seed, "cluster": cluster, "block": block}
    review = _Review(y_true, models, sample_weight, x, task, shared, resampling)
    if metrics is None:
        metrics = (
            DEFAULT_METRICS[task] if review.has_scores or task == "regression" else DECISION_METRICS
        )
    chosen = [own_copy(metric, **shared) for metric in as_collection(metrics).members]
    with warnings.catch_warnings(record=True, action="always") as caught, on_host():
        parts = [
            *review.values(chosen),
            *(review.groups(by, chosen) if by is not None else ()),
            *review.pictures(),
            *review.classes(),
        ]
    # The reviewer needs to know why a value is missing as much as the caller does.
    notes = {str(warning.message): warning.category for warning in caught}
    for message, category in notes.items():
        warnings.warn(message, category, stacklevel=2)
    summary = (
        f"{len(y_true):,} examples, {task.replace('multi', 'multi-')}. Beside each value is its "
        "95% interval, which covers the luck of the data and not that of training."
    )
    if cluster is not None:
        summary += f" Rows with the same {cluster} are taken to depend on each other."
    elif block:
        summary += f" Each {block:,} consecutive rows are taken to depend on each other."
    if task in ("binary", "multilabel"):
        summary += f" Decisions are taken at a probability of {shared.get('threshold', 0.5)}."
    ours = (message for message, category in notes.items() if issubclass(category, UserWarning))
    return page.Page(
        title, [page.paragraph(summary), *(page.paragraph(m, "warning") for m in ours), *parts]
    )
