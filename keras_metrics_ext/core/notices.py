"""What a metric tells its user. Each thing is said once."""

from collections.abc import Hashable

import numpy as np

from keras_metrics_ext.backend.types import FLOAT_MAX
from keras_metrics_ext.core.keys import Result
from keras_metrics_ext.core.protocol import AbstractMetric
from keras_metrics_ext.inputs.faults import (
    ConventionHint,
    Finding,
    InvalidInputWarning,
    UndefinedMetricWarning,
)
from keras_metrics_ext.inputs.user_warnings import warn
from keras_metrics_ext.state.readings import Readings
from keras_metrics_ext.state.view import StateView

_UNDEFINED = "undefined"
_MOST_KEYS_NAMED = 3


def warn_once(
    metric: AbstractMetric,
    cause: Hashable,
    message: str,
    category: type[Warning] = InvalidInputWarning,
) -> None:
    if cause not in metric._warned:
        metric._warned.add(cause)
        warn(message, category)


def explain_nan(metric: AbstractMetric, cause: Hashable, message: str) -> None:
    """Give a formula's own reason for its NaN, in place of the general one."""
    warn_once(metric, cause, message)
    metric._warned.add(_UNDEFINED)


def warn_of_findings(metric: AbstractMetric, state_view: StateView) -> None:
    """Warn once for each problem in the input, and name the metrics that it made NaN."""
    totals: dict[Finding, float] = {}
    names: dict[Finding, list[str]] = {}
    for blamed, lent in metric._metrics_to_warn_of(state_view):
        for statistic in blamed._statistics:
            for kind, total in lent.findings(statistic).items():
                totals.setdefault(kind, total)
                names.setdefault(kind, []).append(f"`{blamed.name}`")
    for kind, total in totals.items():
        named = ", ".join(dict.fromkeys(names[kind]))
        if isinstance(kind, ConventionHint) and not kind.refuses(total):
            warn_once(metric, kind, f"{named} {kind.message}", UserWarning)
        else:
            warn_once(metric, kind, f"NaN in {named}: {kind.describe(total)}")


def warn_of_ambiguities(metric: AbstractMetric, state: Readings) -> None:
    for statistic in metric._statistics if state.ambiguities else ():
        if remark := state.ambiguities.pop(statistic, None):
            warn_once(metric, remark, f"`{metric.name}` {remark}", UserWarning)


def warn_if_empty(metric: AbstractMetric, state_view: StateView) -> None:
    if (
        state_view.expects_data
        and not state_view.leading
        and not state_view.has_any_data(metric._statistics)
    ):
        message = (
            f"NaN in `{metric.name}`: no rows count. The data is empty, or a mask, `ignore_class` "
            "or weights of 0 leave all of it out."
        )
        warn_once(metric, _UNDEFINED, message, UndefinedMetricWarning)


def _keys_without_value(result: Result, state_view: StateView, has_data: np.ndarray) -> list[str]:
    is_bad = ~(np.abs(result.value) <= FLOAT_MAX)
    is_bad = (is_bad[..., None] if result.parts is None else is_bad) & has_data[..., None]
    endings = [f"/{group}" for group in state_view.groups] or [""]
    places = np.argwhere(is_bad.reshape(-1, len(endings), len(result.keys)).any(axis=0))
    return [result.keys[key] + endings[group] for group, key in places[:_MOST_KEYS_NAMED]]


def warn_if_not_finite(
    metric: AbstractMetric, results: list[Result], state_view: StateView
) -> None:
    """Say why a value of valid data is NaN or infinite."""
    has_data = np.asarray(state_view.has_any_data(metric._statistics))
    for result in results:
        keys = ", ".join(f"`{key}`" for key in _keys_without_value(result, state_view, has_data))
        if not keys:
            continue
        reason = metric._undefined_when
        if not (np.abs(result.value) > FLOAT_MAX).any():
            if state_view.groups:
                reason = f"{reason.partition('. ')[0]}. Such a group is skipped"
            message = f"NaN in {keys}: {reason}."
        else:
            message = f"Infinity in {keys}: it overflows, or {reason}."
        warn_once(metric, _UNDEFINED, message, UndefinedMetricWarning)
