"""The report's sections for classes and labels."""

from collections.abc import Iterator, Sequence
from typing import Any, ClassVar

import numpy as np

from keras_metrics_ext.backend import ops
from keras_metrics_ext.classification.accuracy import ConfusionMatrix
from keras_metrics_ext.classification.areas import ROCAUC
from keras_metrics_ext.classification.calibration import CalibrationError
from keras_metrics_ext.classification.class_section import classes_section
from keras_metrics_ext.classification.counting import DecisionMetric, RateMetric
from keras_metrics_ext.classification.curve_figures import (
    curve_picture,
    line_of,
    mean_line,
    reliability_picture,
)
from keras_metrics_ext.classification.curves import scores_in
from keras_metrics_ext.classification.f_scores import F1Score, Precision, Recall
from keras_metrics_ext.classification.pictures import confusion_picture
from keras_metrics_ext.classification.rates import FalsePositiveRate
from keras_metrics_ext.classification.statistics.matrix import MAX_CLASSES
from keras_metrics_ext.core.arguments import refusal
from keras_metrics_ext.core.composite import own_copy
from keras_metrics_ext.core.family import leaves_of
from keras_metrics_ext.core.metric import Metric
from keras_metrics_ext.core.types import MetricLike
from keras_metrics_ext.drawing import page
from keras_metrics_ext.drawing.figures import short_names
from keras_metrics_ext.drawing.names import ALIAS_TITLES, TITLES, WRAPPER_TITLES
from keras_metrics_ext.drawing.review import Review
from keras_metrics_ext.drawing.tasks import (
    SIDE,
    Baseline,
    PageTask,
    Sample,
    are_whole,
    constant_like,
)
from keras_metrics_ext.evaluation.evaluate import evaluate
from keras_metrics_ext.inputs.annotated import notes_of
from keras_metrics_ext.inputs.conventions import ignored_labels
from keras_metrics_ext.inputs.inputs import channel_axis
from keras_metrics_ext.inputs.pieces import sample_of
from keras_metrics_ext.inputs.shapes import without_unit_axis
from keras_metrics_ext.wrappers.by_group import ByGroup
from keras_metrics_ext.wrappers.collection import Collection

# With more classes than this, a mean of areas says little and takes long.
MANY_CLASSES = 100

TITLES.update(
    brier="Brier score",
    confusion_matrix="Accuracy",
    dice="Dice",
    f1="F1",
    jaccard="Overlap (IoU)",
    roc_auc="ROC AUC",
    top_k_accuracy=lambda metric: f"Top-{metric.k} accuracy",
)
ALIAS_TITLES.update(iou="Overlap (IoU)", qwk="Quadratic weighted kappa")
WRAPPER_TITLES.update(best="{} at its best threshold")


def _sum_to_one(rows: np.ndarray) -> bool:
    return bool((np.abs(rows.sum(axis=-1) - 1) < 0.02).all())


def is_plain_map(y_true: np.ndarray, y_pred: np.ndarray) -> bool:
    """Return whether labels and predictions are masks with no channel axis."""
    is_alike = without_unit_axis(y_true.shape) == y_pred.shape and y_pred.ndim > 2
    return is_alike and min(y_pred.shape[1:]) >= SIDE and not _sum_to_one(y_pred)


def class_task_of(sample: Sample) -> str:
    """Tell whether classification data is binary, multi-class or multi-label."""
    y_true, y_pred = sample.y_true, sample.y_pred
    convention = notes_of(sample.given_pred).convention
    if convention.task:
        return convention.task
    if sample.options.get("axis") or y_pred.ndim > 3:
        axis = channel_axis(sample.options.get("axis"), y_pred.shape)
        y_true, y_pred = (
            np.moveaxis(x, axis, -1) if x.ndim == y_pred.ndim else x for x in (y_true, y_pred)
        )
    width = y_pred.shape[-1]
    are_ids = y_true.shape == y_pred.shape and not sample.are_flags and are_whole(y_pred)
    if width == 1 or are_ids or is_plain_map(y_true, y_pred) and not convention.are_exclusive:
        return "binary" if sample.are_flags or not are_whole(y_pred) else "multiclass"
    are_logits = sample.options.get("from_logits") or convention.from_logits
    is_exclusive = (
        convention.are_exclusive
        or convention.fallback_task
        or (_sum_to_one(y_true) and (are_logits or _sum_to_one(y_pred)))
    )
    if y_true.shape == y_pred.shape and not is_exclusive:
        return "multilabel"
    return "binary" if width == 2 and convention.are_exclusive is not False else "multiclass"


def has_scores(review: Review) -> bool:
    return "num_classes" not in review.shared


def has_thresholds(review: Review) -> bool:
    return has_scores(review) and review.shared["task"] in ("binary", "multilabel")


def are_logits(review: Review, model: str) -> bool:
    said = review.option_for(model, "from_logits")
    return bool(notes_of(review.models[model]).convention.scale) if said is None else said


def _has_probabilities(review: Review) -> bool:
    """Return whether all models give probabilities of the task.

    Margins and one-vs-rest rows are not.
    """
    for name, y_pred in review.models.items():
        convention = notes_of(y_pred).convention
        is_given = review.option_for(name, "from_logits")
        if not is_given and (convention.scale == "margins" or convention.fallback_task):
            return False
    return has_scores(review)


def _curves(review: Review) -> Iterator[Any]:
    """Draw each model's ROC and precision-recall curves, macro-averaged as in the table."""
    by_model = {}
    for name, metric, views in review.views(ROCAUC()):
        scores = scores_in(*views)
        picked = metric.resolve(scores.layout)[1] or range(scores.layout.num_classes)
        curves = (scores.select((i,)).histogram().curve() for i in picked)
        by_model[name] = [
            (line_of(curve, False), line_of(curve, True) if curve.fp[-1] else None)
            for curve in curves
            if curve.tp[-1]
        ]
    if not (by_model and all(any(roc for _, roc in own) for own in by_model.values())):
        return
    is_binary = review.shared["task"] == "binary"
    points = {}
    if is_binary and has_thresholds(review):
        rates = (Recall, Precision, FalsePositiveRate)
        points = review.values(Collection([rate(name=rate.key) for rate in rates]))
    for is_roc in (True, False):
        lines = {
            name: mean_line([line for pair in own if (line := pair[is_roc])], is_roc)
            for name, own in by_model.items()
        }
        axes = ("fpr", "recall") if is_roc else ("recall", "precision")
        marks = {name: (own[axes[0]], own[axes[1]]) for name, own in points.items()}
        note = "" if is_binary else ", macro average"
        yield curve_picture(lines, is_roc, marks, "at its threshold", note).figure()


def _base_rates(review: Review) -> Baseline | None:
    """Predict each class's share of the data, and so always decide for the majority class."""
    counted = next(review.views(F1Score(average=None)), None)
    ((model, y_pred),) = review.models.items()
    if counted is None or counted[2][0].layout.is_folded:
        return None
    counts = counted[2][0].select(None)
    rates = np.asarray(counts.support / counts.total, "float64")
    if not has_scores(review):
        majority = np.array([rates.argmax()])
        return Baseline("the majority class", lambda _: constant_like(y_pred, majority))
    axis = review.option_for(model, "axis")
    shape = sample_of(y_pred, model).shape
    is_multilabel = review.shared["task"] == "multilabel"
    has_one_unit = review.shared["task"] == "binary" and counts.layout.num_classes == 2
    has_one_unit = has_one_unit and (len(shape) < 2 or shape[channel_axis(axis, shape)] != 2)
    rates = rates[1:] if has_one_unit else rates
    is_softmax = not (has_one_unit or is_multilabel or notes_of(y_pred).convention.fallback_task)
    inside = np.clip(rates, 1e-12, 1 - 1e-12)
    logits = np.log(inside if is_softmax else inside / (1 - inside))

    def predictions_for(metric: Metric) -> Any:
        said = {getattr(leaf, "from_logits", None) for leaf in leaves_of(metric)} - {None}
        takes_logits = any(said) if said else are_logits(review, model)
        return constant_like(y_pred, logits if takes_logits else rates, axis)

    words = "the majority class, with the base rates as its probabilities"
    return Baseline("each label's base rate" if is_multilabel else words, predictions_for)


def _class_name(review: Review, index: Any) -> str:
    names = list(review.shared.get("class_names") or ())
    return str(names[int(index)]) if 0 <= index < len(names) else f"{index:g}"


class ClassesPage(PageTask):
    """The report for rows, tokens or pixels that have classes."""

    refines = "classes"
    takes_names = True
    shows_spread = False
    # What the table of classes counts.
    counted: ClassVar[str] = "count"

    def class_task(self, review: Review) -> str:
        return review.shared.get("task") or class_task_of(review.sample)

    def settle(self, review: Review) -> None:
        shapes = {name: sample_of(y_pred, name).shape for name, y_pred in review.models.items()}
        if len(set(shapes.values())) > 1:
            raise refusal("predictions", "of one shape", shapes)
        sample = review.sample
        options = review.shared
        options["task"] = self.class_task(review)
        are_ids = sample.y_pred.size == sample.y_true.size and are_whole(sample.y_pred)
        if options["task"] == "binary":
            review.class_count = 2
        elif options["task"] == "multiclass" and are_ids and not _sum_to_one(sample.y_true):
            sides = (review.y_true, *review.models.values())
            batches = (batch for y in sides for batch in getattr(y, "batches", [y]))
            arrays = (sample_of(batch, "predictions") for batch in batches)
            ignored = ignored_labels(options.get("ignore_class"))
            top = max(np.nanmax(x[~np.isin(x, ignored)], initial=1) for x in arrays)
            options.setdefault("num_classes", len(options.get("class_names") or ()) or int(top) + 1)
            review.class_count = options["num_classes"]
        else:
            options.pop("num_classes", None)
            shape = sample.y_pred.shape
            review.class_count = shape[channel_axis(options.get("axis"), shape)]

    def metrics(self, review: Review) -> Sequence[MetricLike]:
        if not has_scores(review):
            return "accuracy", "macro_f1", "mcc"
        usual = self.usual_metrics
        if review.shared["task"] == "multiclass" and review.class_count > MANY_CLASSES:
            usual = "accuracy", "top_k_accuracy", "macro_f1", "mcc", "log_loss"
        losses = () if _has_probabilities(review) else ("brier", "log_loss")
        return [name for name in usual if name not in losses]

    def example_metrics(self, review: Review, chosen: Sequence[Metric]) -> list[Metric]:
        name = "log_loss" if _has_probabilities(review) else "hamming_loss"
        return [own_copy(name, **review.shared)]

    def remarks(self, review: Review) -> Iterator[str]:
        if review.task.name == "binary" and (classes := review.findings.get("classes")):
            name, found = list(classes.items())[-1]
            if review.sample_weight is None:
                yield f"Of these, {found['count']:,.0f} are positive (class {name})."
            else:
                yield f"The positive ones (class {name}) have a weight of {found['count']:,.0f}."
        elif review.task.name in ("multiclass", "multilabel"):
            kind = "classes" if review.task.name == "multiclass" else "labels"
            yield f"There are {review.class_count:,} {kind}."
        are_margins = notes_of(review.sample.given_pred).convention.scale == "margins"
        if has_thresholds(review):
            by_model = {
                name: "each label's own" if isinstance(cut, tuple) else f"{cut:.3g}"
                for name, cut in (review.thresholds or {"": 0 if are_margins else 0.5}).items()
            }
            each = ", ".join(f"{cut} for {name}" for name, cut in by_model.items())
            at = each if len(set(by_model.values())) > 1 else next(iter(by_model.values()))
            yield f"The decision threshold is {at}."

    def baseline(self, review: Review) -> Baseline | None:
        return _base_rates(review)

    def group_counts(self, review: Review, ids: np.ndarray) -> dict[str, list[int]]:
        if review.task.name != "binary":
            return {}
        names = [f"group {place}" for place in range(ids.max() + 1)]
        cells = [ByGroup(key, "group", names) for key in ("true_positives", "false_negatives")]
        metric = own_copy(Collection(cells), **review.shared)
        found = evaluate(metric, review.y_true, review.sample.given_pred, x={"group": ids})
        positives = [sum(found[f"{cell.name}/{name}"] for cell in cells) for name in names]
        return {"positives": list(map(round, positives))} if np.isfinite(positives).all() else {}

    def qualify(self, review: Review, metric: Metric) -> tuple[bool, str]:
        """Mark rates as trade-offs, since moving a threshold raises one rate at another's cost."""
        leaves = leaves_of(metric) if has_thresholds(review) else []
        is_decided = any(isinstance(leaf, DecisionMetric) for leaf in leaves)
        is_a_trade = any(isinstance(leaf, RateMetric) for leaf in leaves)
        return is_a_trade, "at these thresholds" if is_decided else ""

    def sections(self, review: Review, metrics: list[Metric]) -> Iterator[str]:
        if has_scores(review) and self.caption is None:
            drawn = list(_curves(review)) if review.class_count <= MANY_CLASSES else []
            quantiles = CalibrationError(num_bins=10, strategy="quantile")
            views = review.views(quantiles) if _has_probabilities(review) else ()
            if curves := {name: metric.bins(rows).curve() for name, metric, (rows,) in views}:
                drawn.append(reliability_picture(curves, "Calibration, by deciles").figure())
            yield from page.figures_section("Curves and calibration", drawn)
        if review.shared["task"] != "multilabel" and review.class_count <= MAX_CLASSES:
            names = dict(zip(review.models, short_names(review.models), strict=True))
            matrices = (
                confusion_picture(metric, matrix, names[name]).figure()
                for name, metric, (matrix,) in review.views(ConfusionMatrix())
            )
            yield from page.figures_section("Confusion matrices", matrices)
        yield from classes_section(review, self.counted)

    def describe(self, review: Review, example: Any, model: str | None) -> str | None:
        if example.size not in (1, review.class_count):
            return None
        values = example.ravel()
        is_multilabel = review.shared["task"] == "multilabel"
        if model is None or not has_scores(review):
            if is_multilabel and values.size > 1:
                return (
                    ", ".join(_class_name(review, i) for i in np.flatnonzero(values > 0.5))
                    or "none"
                )
            return _class_name(review, values[0] if values.size == 1 else values.argmax())
        convention = notes_of(review.models[model]).convention
        if are_logits(review, model) and convention.scale != "margins":
            is_softmax = values.size > 1 and not is_multilabel and not convention.fallback_task
            values = ops.softmax(values.astype(float)) if is_softmax else ops.sigmoid(values)
        if values.size == 1:
            return f"{values[0]:.3g} for {_class_name(review, 1)}"
        top = np.argsort(-values)[: 3 if is_multilabel else 1]
        return ", ".join(f"{values[i]:.3g} for {_class_name(review, i)}" for i in top)


class _ByClassTask(ClassesPage):
    turn = 90

    def recognizes(self, sample: Sample) -> bool:
        return class_task_of(sample) == self.name

    def class_task(self, review: Review) -> str:
        return self.name


class _Binary(_ByClassTask):
    name = "binary"
    words = "binary classification"
    usual_metrics = (
        *("roc_auc", "average_precision", "f1", "precision", "recall", "mcc"),
        *("brier", "log_loss"),
    )


class _Multiclass(_ByClassTask):
    name = "multiclass"
    words = "multi-class classification"
    usual_metrics = ("accuracy", "macro_f1", "mcc", "macro_roc_auc", "log_loss")


class _Multilabel(_ByClassTask):
    name = "multilabel"
    words = "multi-label classification"
    usual_metrics = (
        *("macro_average_precision", "macro_roc_auc", "micro_f1", "macro_f1"),
        "hamming_loss",
    )
