"""From a metric's state to its keys and values."""

from collections.abc import Sequence
from typing import Any

from keras_metrics_ext.backend import on_host
from keras_metrics_ext.backend.types import Tensor
from keras_metrics_ext.core.keys import Key, Parts, Result
from keras_metrics_ext.core.notices import warn_of_faults
from keras_metrics_ext.core.protocol import AbstractMetric
from keras_metrics_ext.core.resamples import Estimates, Trials
from keras_metrics_ext.state.statistic import Statistic
from keras_metrics_ext.state.view import Readout, Source


def read_state(
    metric: AbstractMetric, is_final: bool, is_running: bool = False, training: bool | None = None
) -> Readout:
    """The state as this metric sees it, through the metrics that hold it."""
    if holder := metric._holder:
        return holder._lend(read_state(holder, is_final, is_running, training))

    def fetch(statistic: Statistic) -> Source | None:
        slot = metric._state.slots.get(statistic)
        return slot and (slot.export() if is_final else slot.read(is_running))

    return Readout(fetch, is_final, is_running, training)


def has_state(metric: AbstractMetric) -> bool:
    """Whether it has ever taken a batch."""
    return bool(metric._state.slots)


def apply_formula(metric: AbstractMetric, *views: Any) -> Tensor | Parts:
    return metric._value(*views)


def results_of(metric: AbstractMetric, readout: Readout) -> list[Result]:
    return metric._results(readout)


def explained_results(metric: AbstractMetric, readout: Readout) -> list[Result]:
    """The results, with a warning for any bad input if they are the final ones."""
    if readout.is_final:
        warn_of_faults(metric, readout)
    return metric._results(readout)


def estimates_of(metric: AbstractMetric, trials: Trials) -> Estimates:
    return metric._estimates(trials)


@on_host()
def keys_of(metric: AbstractMetric) -> dict[str, Key]:
    """The keys that it will log, as far as they are known before the first batch."""
    results = metric._results(Readout())
    return {name: Key(result.direction, result.role) for result in results for name in result.keys}


def logged_keys(metric: AbstractMetric) -> Sequence[str]:
    """The keys of its last result, in order."""
    return metric._logged


def logs_dict(metric: AbstractMetric) -> bool:
    return metric._is_dict or list(keys_of(metric)) != [metric.name]
