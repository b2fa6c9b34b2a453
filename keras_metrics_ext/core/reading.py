"""Reads a metric's keys and values from its state."""

from keras_metrics_ext.backend import on_host
from keras_metrics_ext.core.keys import Key, Result
from keras_metrics_ext.core.notices import warn_of_findings
from keras_metrics_ext.core.protocol import AbstractMetric
from keras_metrics_ext.state.statistic import Statistic
from keras_metrics_ext.state.view import Snapshot, StateView


def read_state(
    metric: AbstractMetric,
    is_final: bool,
    is_running: bool = False,
    training: bool | None = None,
    falls_back: bool | None = None,
) -> StateView:
    """Return the state as this metric sees it, through the metrics that hold it."""
    if holder := metric._holder:
        return holder._members_view(read_state(holder, is_final, is_running, training, falls_back))
    state = metric._state

    statistics = metric._statistics

    def fetch(statistic: Statistic) -> Snapshot | None:
        wanted = state.falls_back(statistics) if falls_back is None else falls_back
        if is_final:
            return state.export(statistic, wanted)
        return state.read(statistic, wanted, is_running)

    return StateView(fetch, is_final, is_running, training)


def has_state(metric: AbstractMetric) -> bool:
    """Return whether the metric has ever been given a batch."""
    return bool(metric._state.accumulators)


def explained_results(metric: AbstractMetric, state_view: StateView) -> list[Result]:
    """Return the results, with a warning for any bad input if they are the final ones."""
    if state_view.is_final:
        warn_of_findings(metric, state_view)
    return metric._results(state_view)


@on_host()
def keys_of(metric: AbstractMetric) -> dict[str, Key]:
    """Return the keys that it will log, as far as they are known before the first batch."""
    results = metric._results(StateView())
    return {name: Key(result.direction, result.role) for result in results for name in result.keys}


def logs_dict(metric: AbstractMetric) -> bool:
    return metric._is_dict or list(keys_of(metric)) != [metric.name]
