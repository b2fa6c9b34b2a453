"""A metric outside a model: its value for given data, and the views of its state."""

from collections.abc import Mapping
from typing import Any

import keras
import numpy as np

from keras_metrics_ext.backend import device, on_host, ops
from keras_metrics_ext.backend.portable import is_array_of_numbers
from keras_metrics_ext.backend.types import Tensor
from keras_metrics_ext.core.arrays import Data, prepared, summarized
from keras_metrics_ext.core.family import root_of
from keras_metrics_ext.core.metric import Metric
from keras_metrics_ext.core.notices import warn_once
from keras_metrics_ext.core.per_batch import check_not_averaged
from keras_metrics_ext.core.reading import explained_results, read_state
from keras_metrics_ext.inputs.annotated import notes_of
from keras_metrics_ext.inputs.containers import belong_on_host, is_tensor
from keras_metrics_ext.inputs.gate import as_array
from keras_metrics_ext.inputs.tables import as_table
from keras_metrics_ext.state.step import call_of
from keras_metrics_ext.state.view import Snapshot, StateView


def value_of(metric: Metric, y_true: Any, y_pred: Any, sample_weight: Any, x: Any) -> Tensor:
    """Compute the metric's first result, which for a smooth metric has a gradient."""
    check_not_averaged(metric, sees_one_batch=True)
    if remark := getattr(metric, "unlike_its_namesake", None):
        warn_once(metric, "function", remark, UserWarning)
    if _needs_conversion(y_true, y_pred):
        metric, data, (y_pred,), _ = prepared(metric, Data(y_true, sample_weight), [y_pred])
        y_true, sample_weight = data.y_true, data.sample_weight
    is_differentiable = metric._is_smooth and (is_tensor(y_true) or is_tensor(y_pred))
    call = call_of(y_true, y_pred, sample_weight, x)
    call = call.changed(training=None, differentiable=is_differentiable)
    is_at_hand = belong_on_host(y_true, y_pred, sample_weight, call.mask) and not is_differentiable
    with on_host(is_at_hand):
        snapshots = summarized(metric, call)
        if not is_at_hand:
            snapshots = {s: snapshot.with_faults_in_summary(s) for s, snapshot in snapshots.items()}

    tensors = [x for snapshot in snapshots.values() for x in _tensors_in(snapshot)]
    is_concrete = all(map(device.is_concrete, tensors))
    if is_concrete:
        exported = {s: _exported(snapshot) for s, snapshot in snapshots.items()}
        with on_host():
            value = explained_results(
                metric, StateView(exported.get, is_final=True, expects_data=True)
            )[0].value
        is_differentiable = is_differentiable and not np.isnan(value).all()
        value = device.from_host(value, beside=y_pred)
    if is_differentiable or not is_concrete:
        with on_host(False):
            value = ops.cast(
                metric._results(StateView(snapshots.get, expects_data=True))[0].value, "float32"
            )
    if metric._is_smooth or not is_tensor(y_pred):
        return value
    return device.on_gradient(value, y_pred, lambda: _warn_of_no_gradient(metric))


def _needs_conversion(y_true: Any, y_pred: Any) -> bool:
    """Return whether the data must be converted to arrays.

    Traced or plain tensors stay as they are.
    """
    parts = (y.values() if isinstance(y, Mapping) else [y] for y in (y_true, y_pred))
    tensors = [x for part in parts for x in part if is_tensor(x)]
    if not all(map(device.is_concrete, tensors)):
        return False
    if not tensors or any(device.is_ragged(x) or "string" in str(x.dtype) for x in tensors):
        return True
    labels = np.zeros(0) if is_tensor(y_true) else as_array(y_true)
    is_plain = is_array_of_numbers(labels)
    is_named = notes_of(labels).heading.categories or as_table(y_pred) is not None
    return not is_plain or bool(is_named)


def _tensors_in(snapshot: Snapshot) -> list[Tensor]:
    return [
        x
        for x in keras.tree.flatten([snapshot.summary, *snapshot.findings.values()])
        if is_tensor(x)
    ]


def _exported(snapshot: Snapshot) -> Snapshot:
    def on_the_host(x: Any) -> Any:
        if not is_tensor(x):
            return x
        array = device.to_numpy(x)
        return array.astype("float64") if array.dtype.kind == "f" else array

    findings = {kind: on_the_host(count) for kind, count in snapshot.findings.items()}
    summary = keras.tree.map_structure(on_the_host, snapshot.summary)
    return Snapshot(snapshot.layout, summary, findings)


def _warn_of_no_gradient(metric: Metric) -> None:
    message = (
        f"`{metric.name}` counts or ranks, so its gradient is 0 and a loss learns nothing from "
        "it. Train with a smooth loss, such as `kme.SoftLoss(kme.Dice())`."
    )
    warn_once(metric, "gradient", message, UserWarning)


@on_host()
def final_views(metric: Metric) -> list[Any]:
    """Return the views of the metric's state on the host, for tables, curves and plots."""
    state_view = read_state(metric, is_final=True)
    if state_view.snapshot(metric._statistics[0]) is None:
        raise ValueError(
            f"`{metric.name}` has seen no data. Pass this very object to `compile` and fit or "
            "evaluate, or call `update_state`. A Collection keeps copies: `collection[key]`."
        )
    for fault, count in state_view.refusals(metric._statistics[0]).items():
        raise ValueError(f"`{metric.name}` has no valid state: {fault.describe(count)}")
    staleness = root_of(metric)._state.staleness
    if staleness and (reason := staleness()):
        raise ValueError(f"`{metric.name}` {reason}")
    return list(map(state_view.view, metric._statistics))
