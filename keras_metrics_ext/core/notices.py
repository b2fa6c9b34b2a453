"""What a metric tells its user. Each thing is said once."""

import warnings
from collections.abc import Hashable

import numpy as np

from keras_metrics_ext.backend.types import FLOAT_MAX
from keras_metrics_ext.core.keys import Result
from keras_metrics_ext.core.protocol import AbstractMetric
from keras_metrics_ext.core.readout import Readout
from keras_metrics_ext.core.state import State
from keras_metrics_ext.inputs.faults import Fault, InvalidInputWarning, UndefinedMetricWarning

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
        warnings.warn(message, category, stacklevel=2)


def explain_nan(metric: AbstractMetric, cause: Hashable, message: str) -> None:
    """Give a formula's own reason for its NaN, in place of the general one."""
    warn_once(metric, cause, message)
    metric._warned.add(_UNDEFINED)


def warn_of_faults(metric: AbstractMetric, readout: Readout) -> None:
    """One warning for each kind of bad value, which names the metrics that it made NaN."""
    counts: dict[Fault, float] = {}
    names: dict[Fault, list[str]] = {}
    for blamed, lent in metric._blamed(readout):
        for statistic in blamed._statistics:
            for fault, count in lent.fault_counts(statistic).items():
                counts.setdefault(fault, count)
                names.setdefault(fault, []).append(f"`{blamed.name}`")
    for fault, count in counts.items():
        named = ", ".join(dict.fromkeys(names[fault]))
        warn_once(metric, fault, f"NaN in {named}: {fault.describe(count)}")


def warn_of_possible_faults(metric: AbstractMetric, state: State) -> None:
    while state.possible_faults:
        remark = state.possible_faults.pop()
        warn_once(metric, remark, f"`{metric.name}` {remark}", UserWarning)


def warn_if_not_finite(metric: AbstractMetric, results: list[Result], readout: Readout) -> None:
    """Say why a value of valid data is NaN or infinite."""
    has_data = np.asarray(readout.has_data(metric._statistics[0]))
    for result in results:
        is_bad = ~(np.abs(result.value) <= FLOAT_MAX)
        if not (is_bad & (has_data if result.parts is None else has_data[..., None])).any():
            continue
        bad_keys = np.array(result.keys)[is_bad.reshape(-1, len(result.keys)).any(axis=0)]
        keys = ", ".join(f"`{key}`" for key in bad_keys[:_MOST_KEYS_NAMED])
        if np.isnan(result.value).any():
            message = f"NaN in {keys}: {metric._undefined_when}."
        else:
            message = f"Infinity in {keys}: it overflows, or {metric._undefined_when}."
        warn_once(metric, _UNDEFINED, message, UndefinedMetricWarning)
