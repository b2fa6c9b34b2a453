"""`classification_report`: from a metric, from arrays or from partitions."""

import functools
import sys
from typing import Any

import numpy as np

from keras_metrics_ext.backend import on_host
from keras_metrics_ext.classification.class_table import ClassificationReport, has_counts
from keras_metrics_ext.classification.f_scores import F1Score
from keras_metrics_ext.core.arguments import refusal
from keras_metrics_ext.core.arrays import Data, prepared, state_view_of
from keras_metrics_ext.core.declared import refuse_unknown
from keras_metrics_ext.core.family import leaves_of
from keras_metrics_ext.core.functions import final_views
from keras_metrics_ext.core.metric import Metric
from keras_metrics_ext.evaluation.on_dask import for_each_partition, is_partitioned
from keras_metrics_ext.inputs.annotated import joined_batches, notes_of
from keras_metrics_ext.inputs.gate import as_array
from keras_metrics_ext.inputs.pieces import sample_of
from keras_metrics_ext.state.accumulators import merged
from keras_metrics_ext.state.view import Snapshot, StateView


def _as_decisions(y_true: Any, y_pred: Any, options: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """Read whole numbers that are shaped like the labels as predicted classes, as scikit-learn
    does.
    """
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
def _counted(data: Data, y_pred: Any, options: dict[str, Any]) -> tuple[Metric, Snapshot]:
    options = dict(options)
    names = options.pop("class_names", None)
    shown = options.pop("target_names", None)
    labels = options.pop("labels", None)
    y_true = as_array(data.y_true)
    if shown is not None and {*map(str, np.ravel(y_true))} - {"None"} <= {*map(str, shown)}:
        names, shown = shown, None  # These are the labels themselves, not new names for them.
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
    return metric, state_view_of(metric, data, y_pred).snapshot(metric._statistics[0])


@on_host()
def _of_partition(options: dict[str, Any], y_true: Any, weights: Any, x: Any, y_pred: Any) -> Any:
    """Count one Dask partition.

    For predicted classes, which may lack a class, return weighted pairs.
    """
    sides = [as_array(y_true), as_array(y_pred)]
    if not len(y_true):
        return None
    values = np.asarray(sides[1])
    are_scores = values.dtype.kind == "f" and (values != values.round())[values == values].any()
    if are_scores or any(side.size != len(side) for side in sides):
        return _counted(Data(y_true, weights), y_pred, options)
    labels, guesses = (
        np.unique(
            np.ravel(side).astype(str if side.dtype == object else side.dtype), return_inverse=True
        )[1]
        for side in sides
    )
    _, rows, pairs = np.unique(labels * len(labels) + guesses, True, True)
    each = np.broadcast_to(np.ravel(1.0 if weights is None else as_array(weights)), len(pairs))
    return [sides[0][rows], sides[1][rows], np.bincount(pairs, each)]


def _of_partitions(data: Data, y_pred: Any, options: dict[str, Any]) -> tuple[Metric, Snapshot]:
    tasks = for_each_partition(functools.partial(_of_partition, options), data, [y_pred])
    parts = list(filter(None, sys.modules["dask"].compute(*tasks)))
    found = [part for part in parts if isinstance(part, tuple)]
    if pairs := [part for part in parts if isinstance(part, list)]:
        y_true, y_pred, weights = map(joined_batches, zip(*pairs, strict=True))
        if found:  # These are scores that happen to be whole numbers.
            metric, own, (y_pred,), _ = prepared(found[0][0], Data(y_true, weights), [y_pred])
            found.append(
                (metric, state_view_of(metric, own, y_pred).snapshot(metric._statistics[0]))
            )
        else:
            found.append(_counted(Data(y_true, weights), y_pred, options))
    if len({getattr(metric, "class_names", None) for metric, _ in found}) != 1:
        raise ValueError(
            "The partitions are empty, or differ in their classes. Pass `class_names=`."
        )
    metric = found[0][0]
    add = functools.partial(merged, metric._statistics[0])
    return metric, functools.reduce(add, (snapshot for _, snapshot in found))


@on_host()
def _of_arrays(data: Data, y_pred: Any, options: dict[str, Any]) -> tuple[Metric, Any]:
    count = _of_partitions if is_partitioned(data, [y_pred]) else _counted
    metric, snapshot = count(data, y_pred, options)
    (statistic,) = metric._statistics
    state_view = StateView(lambda _: snapshot)
    for finding, total in state_view.refusals(statistic).items():
        raise ValueError(f"`classification_report` has no table: {finding.describe(total)}")
    return metric, state_view.view(statistic)


def classification_report(
    metric: Any = None, *given: Any, digits: int = 2, sample_weight: Any = None, **options: Any
) -> ClassificationReport:
    """Make a table of each class's precision, recall, F1 and support, from a metric or predictions.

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

    Returns:
        A `ClassificationReport`, which prints as scikit-learn's table does.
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
