"""One page that shows a reviewer how some models compare."""

import dataclasses
import re
import warnings
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Unpack, cast

import keras
import numpy as np

from keras_metrics_ext.backend import on_host
from keras_metrics_ext.classification.counting import THRESHOLD
from keras_metrics_ext.core.arguments import NOT_NEGATIVE, checked, optional, refusal
from keras_metrics_ext.core.arrays import Data, as_numbers
from keras_metrics_ext.core.composite import own_copy
from keras_metrics_ext.core.declared import refuse_unknown
from keras_metrics_ext.core.metric import Metric
from keras_metrics_ext.core.types import Column, MetricLike, ReportTask
from keras_metrics_ext.drawing import page
from keras_metrics_ext.drawing.review import Review
from keras_metrics_ext.drawing.tasks import Sample, field_of
from keras_metrics_ext.evaluation.design import Design
from keras_metrics_ext.evaluation.options import SharedOptions, with_from_logits_by_model
from keras_metrics_ext.evaluation.runs import runs_of
from keras_metrics_ext.inputs.annotated import is_one_prediction, notes_of
from keras_metrics_ext.inputs.conventions import ignored_labels
from keras_metrics_ext.inputs.gate import as_array, lined_up
from keras_metrics_ext.inputs.pieces import length_of, numbers_in
from keras_metrics_ext.inputs.tables import row_names
from keras_metrics_ext.inputs.user_warnings import warn
from keras_metrics_ext.reporting.banding import groups_of
from keras_metrics_ext.reporting.choice import chosen_metrics
from keras_metrics_ext.reporting.sections.conclusion import conclusion
from keras_metrics_ext.reporting.sections.examples import examples_section
from keras_metrics_ext.reporting.sections.groups import groups_section
from keras_metrics_ext.reporting.sections.values import values_section
from keras_metrics_ext.reporting.shown import shown_columns, shown_inputs
from keras_metrics_ext.reporting.tasks import task_before_encoding, task_of
from keras_metrics_ext.wrappers.collection import Collection, configured

_MOST_MODELS = 10
# The keyword under which `Folds` tells `report` where its folds lie.
FOLDS = "_folds"
# The keyword under which `Predictions` passes the pandas index that its arrays have lost.
INDEX = "_index"
# The keyword under which `Predictions` passes the metrics that the first model was compiled with.
COMPILED = "_compiled"
# By default, resamples times scores stay under this, but there are never fewer or more than these.
_WORK = 10**8
_REPLICATES = (40, 1000)
# With this many scores, the report takes long enough to show a progress bar.
_LARGE = 3 * 10**5


def _by_model(predictions: Any) -> dict[str, Any]:
    is_several = isinstance(predictions, Mapping) and not is_one_prediction(predictions)
    given = predictions if is_several else {"model": predictions}
    if not 0 < len(given) <= _MOST_MODELS:
        raise refusal("predictions", f"those of 1 to {_MOST_MODELS} models", list(given))
    return {str(name): y_pred for name, y_pred in given.items()}


def _thresholds(threshold: Any, models: Mapping[str, Any]) -> dict[str, Any]:
    if not isinstance(threshold, Mapping):
        threshold = {} if threshold is None else dict.fromkeys(models, threshold)
    given = {str(name): checked("threshold", THRESHOLD, own) for name, own in threshold.items()}
    if not given.keys() <= models.keys():
        raise refusal("threshold", f"by the names of the models, {list(models)}", threshold)
    return given and dict.fromkeys(models, 0.5) | given


def _replicates_for(y_pred: Any, class_count: int) -> int:
    size = length_of(y_pred) * (class_count if class_count > 2 else 1)
    return int(np.clip(min(_WORK // max(size, 1), 10**5 // max(class_count, 1)), *_REPLICATES))


def _summary(review: Review) -> list[str]:
    """Describe the data and the task, and fold away what the intervals mean."""
    design = review.design
    level = f"{100 * design.confidence:g}%"
    sentences = [
        f"The task is {review.task.words}." if review.task.words else "",
        f"The data has {length_of(review.y_true):,} examples.",
        *review.task.remarks(review),
        f"Each value is a mean over {len(design.folds.rows)} folds." if design.folds else "",
        f"The numbers in parentheses are {level} confidence intervals.",
    ]
    recipes = ", ".join(name for name, runs in review.further_runs.items() if runs)
    if design.folds:
        covers = "The intervals allow for the training data that the folds share. The plots show "
        covers += "all folds together."
    elif recipes:
        covers = f"The intervals cover the sampling error of this data, and for {recipes} also the "
        covers += "variation between training runs. The plots show the first run."
    else:
        covers = "The intervals cover the sampling error of this data. They do not cover the "
        covers += "variation between training runs."
    if design.cluster is not None:
        covers += f" Rows with the same {design.cluster} are treated as dependent."
    elif design.block:
        covers += f" Blocks of {design.block:,} consecutive rows are treated as dependent."
    return [
        page.paragraph(" ".join(filter(None, sentences))),
        page.folded("What the intervals cover", covers),
    ]


def _repeat_warnings(caught: list[warnings.WarningMessage]) -> list[str]:
    """Give the caught warnings again, and return their texts for the report's reader.

    Those that differ only in the keys that they open with become one.
    """
    keys: dict[tuple[str, str, type[Warning]], dict[str, None]] = {}
    for warning in caught:
        found = re.match(r"(NaN in |)((?:`[^`]*`(?:, )?)*)(.*)", str(warning.message), re.DOTALL)
        opening, named, rest = cast(re.Match[str], found).groups()
        own = keys.setdefault((opening, rest, warning.category), {})
        own.update(dict.fromkeys(re.findall("`[^`]*`", named)))
    notes = {opening + ", ".join(own) + rest: kind for (opening, rest, kind), own in keys.items()}
    for message, category in notes.items():
        warn(message, category)
    return [message for message, category in notes.items() if issubclass(category, UserWarning)]


def _listed(metrics: Any) -> Iterable[Any]:
    return [metrics] if isinstance(metrics, str) or callable(metrics) else metrics


def _shared_loss_options(models: Mapping[str, Any]) -> dict[str, Any]:
    """Return what the models' losses agree on, for the page's own reading of the labels."""
    conventions = [notes_of(y_pred).convention for y_pred in models.values()]
    said = {
        name: {getattr(each, name) for each in conventions} for name in ("ignore_class", "axis")
    }
    agreed = {name: values.pop() for name, values in said.items() if len(values) == 1}
    return {name: value for name, value in agreed.items() if value is not None}


def _reviewed(
    data: Data,
    models: dict[str, Any],
    metrics: Any,
    compiled: Sequence[Metric],
    name: str | None,
    shared: dict[str, Any],
) -> tuple[Review, list[Metric]]:
    """Decide on the task, and prepare the data and the metrics for it."""
    thresholds = _thresholds(shared.pop("threshold", None), models)
    models, shared = with_from_logits_by_model(models, shared)
    runs = {
        (model, place): as_array(y)
        for model in models
        for place, y in enumerate(runs_of(models[model]))
    }
    first = next(iter(runs.values()))
    y_true = lined_up(as_array(data.y_true), first)
    ignored = ignored_labels(shared.get("ignore_class"))
    if notes_of(first).convention.has_signed_labels and -1 not in ignored:
        y_true = np.where(y_true == -1, 0, y_true)
    given = (
        None if metrics is None else Collection([configured(m, shared) for m in _listed(metrics)])
    )
    field = field_of(given.members) if given else None
    task = task_before_encoding(name, field, y_true, first)
    if task is None or task.refines:
        is_of_numbers = task is not None and not task.takes_names
        probe = given or own_copy("mae" if is_of_numbers else "f1")
        found = as_numbers(probe, y_true, list(runs.values()), shared.get("class_names"))
        y_true, runs = found.y_true, dict(zip(runs, found.predictions, strict=True))
        shared = found.options | shared
    models = {model: runs[model, 0] for model in models}
    shared = _shared_loss_options(models) | shared
    sample = Sample(y_true, next(iter(models.values())), shared)
    try:
        task = task or task_of(sample, field)
    except ValueError:  # The data does not show its task, but the compiled metrics may.
        if field or not (field := field_of(compiled)):
            raise
        task = task_before_encoding(None, field, y_true, first) or task_of(sample, field)
    review = Review(y_true, models, as_array(data.sample_weight), data.x, task, shared, thresholds)
    for (model, place), y_pred in runs.items():
        review.further_runs.setdefault(model, []).extend([y_pred] if place else [])
    task.settle(review)
    chosen = given.members if given else chosen_metrics(review, compiled)
    return review, [own_copy(metric, **review.shared) for metric in chosen]


def _sections(review: Review, chosen: list[Metric], by: Any, verbose: bool) -> list[str]:
    groups = None if by is None else groups_of(review.x, by, length_of(review.y_true))
    steps = [
        values_section(review, chosen),
        groups_section(review, groups, chosen) if groups else (),
        review.task.sections(review, chosen),
        examples_section(review, chosen),
    ]
    progress = keras.utils.Progbar(len(steps), verbose=int(verbose), unit_name="section")
    parts: list[str] = []
    for done, step in enumerate(steps):
        progress.update(done)
        parts += step
    progress.update(len(steps))
    return parts


def report(
    y_true: Any,
    predictions: Mapping[str, Any] | Any,
    metrics: Iterable[MetricLike] | MetricLike | None = None,
    x: Any = None,
    by: Column | Iterable[Column] | None = None,
    *,
    task: ReportTask | None = None,
    threshold: float | Iterable[float] | Mapping[str, Any] | None = None,
    sample_weight: Any = None,
    title: str = "Model report",
    inputs: Any = None,
    columns: Column | Iterable[Column] = (),
    confidence: float = 0.95,
    margin: float | None = None,
    replicates: int | None = None,
    seed: int = 0,
    cluster: str | int | None = None,
    block: int | None = None,
    verbose: bool | None = None,
    **shared: Unpack[SharedOptions],
) -> page.Page:
    """Make a self-contained HTML report.

    Save it with `.save("report.html")`, or show it in a notebook.

    It opens with the conclusion. Then come each model's values with intervals, their paired
    differences from the first model, groups, the task's own pictures, classes, and the worst
    examples.

    >>> "f1" in report([0, 1, 1, 0], {"old": [0.1, 0.9, 0.4, 0.6]}).to_dict()["values"]["old"]
    True

    Args:
        y_true: The labels or targets. Classes may be words or pandas categories.
        predictions: Each model's, or `Runs` of them, by its name. The first is the one to beat.
        metrics: Our metrics, in place of the task's usual ones. The conclusion rests on the first,
            and the first three are shown by group.
        x: A dict or table of side columns.
        by: A column of `x`, or a list of them, whose values are the groups. A continuous column is
            split into quartiles, and groups of under 10 examples are merged.
        task: By default it is read from the metrics or the data, and an error asks for it if that
            is ambiguous.
        threshold: The probability above which a score is positive, or a dict of them by model.
        sample_weight: As in `update_state`.
        title: The page's heading.
        inputs: Each example's text, image or series, to show beside the worst examples. By default
            the page shows no input.
        columns: The side columns to show beside the worst examples, or "index" for the pandas
            index. By default the page shows none of them, apart from the groups of `by`.
        confidence: How often an interval should hold the truth.
        margin: How much worse a model may be on the first metric, and still be no worse.
        replicates: How many resamples a method may take: by default 1,000, or 2,000 for the first
            metric, and down to 40 for large data.
        seed: Picks those resamples.
        cluster: A column of `x` with ids. Rows with one id are resampled together.
        block: This many consecutive rows are resampled together, for a series in order.
        verbose: Whether to show progress; by default for large data.
        **shared: Arguments for each metric that takes them, such as `class_names` or `from_logits`.

    Returns:
        A `Page`, with `save(path)` and `to_dict()`.
    """
    folds = cast(dict[str, Any], shared).pop(FOLDS, None)
    index = cast(dict[str, Any], shared).pop(INDEX, row_names(y_true, x))
    compiled = cast(dict[str, Any], shared).pop(COMPILED, ())
    refuse_unknown("report", shared, SharedOptions.__annotations__)
    options = {name: value for name, value in shared.items() if value is not None}
    with warnings.catch_warnings(record=True, action="always") as caught, on_host():
        review, chosen = _reviewed(
            Data(y_true, sample_weight, x),
            _by_model(predictions),
            metrics,
            compiled,
            task,
            options | {"threshold": threshold},
        )
        first = next(iter(review.models.values()))
        usual = _replicates_for(first, review.class_count) if replicates is None else replicates
        review.design = review.first_design = Design(
            confidence, usual, seed, cluster, block, folds=folds
        )
        # Use as many resamples as `compare` does.
        if replicates is None and usual == _REPLICATES[1]:
            review.first_design = dataclasses.replace(review.design, replicates=Design.replicates)
        review.margin = checked("margin", optional(NOT_NEGATIVE), margin)
        review.inputs = shown_inputs(inputs, length_of(first))
        review.columns = shown_columns(columns, x, index)
        review.findings["confidence"] = confidence
        is_large = length_of(first) * numbers_in(first) >= _LARGE
        sections = _sections(review, chosen, by, is_large if verbose is None else verbose)
    notes = _repeat_warnings(caught)
    sentences = conclusion(review.findings)
    parts = [
        *(page.paragraph(sentence, "conclusion") for sentence in sentences),
        *_summary(review),
        *(page.paragraph(message, "warning") for message in notes),
        *sections,
    ]
    opening = {
        "conclusion": " ".join(sentences),
        "task": review.task.shown_as or review.task.name,
        "examples": length_of(first),
    }
    return page.Page(title, parts, opening | review.findings | {"warnings": notes})
