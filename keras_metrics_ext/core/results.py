"""What `result()` gives: the final value on the host, or a running one inside a step."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from keras_metrics_ext.backend import device, on_host, ops
from keras_metrics_ext.backend.types import Tensor
from keras_metrics_ext.core.family import root_of, state_of
from keras_metrics_ext.core.keys import Result, keyed
from keras_metrics_ext.core.protocol import AbstractMetric
from keras_metrics_ext.core.reading import explained_results, read_state
from keras_metrics_ext.state.step import Step, current_step
from keras_metrics_ext.state.view import StateView

# With more keys than this, a step logs them as one vector: each scalar is compiled on its own.
_MOST_SCALARS = 32


class _Moment(NamedTuple):
    """When a result is asked for."""

    # The step of the model that holds the metric; None outside it.
    step: Step | None
    # Whether Keras will ask again when the epoch ends.
    is_running: bool
    # Whether this is the value that the user keeps.
    is_final: bool
    is_on_host: bool
    # A tensor on the device where results belong.
    beside: Tensor


def _moment_of(metric: AbstractMetric) -> _Moment:
    root = root_of(metric)
    step = current_step()
    if step and not step.owns(root):
        step = None
    is_running = step is not None and not step.is_over
    is_final = not is_running and root._state.is_concrete()
    beside = root._state.a_value()
    return _Moment(step, is_running, is_final, is_final or device.suits_host(beside), beside)


class _Pass:
    """Computes the results of metrics that read one state, which it fetches only once."""

    def __init__(self, first: AbstractMetric) -> None:
        self.moment = _moment_of(first)
        self._views: dict[bool, StateView] = {}

    def _results(self, metric: AbstractMetric, falls_back: bool) -> list[Result]:
        if falls_back not in self._views:
            step, is_running, is_final, *_ = self.moment
            training = step.training if step else None
            view = read_state(metric, is_final, is_running, training, falls_back)
            is_fed = step and step.has_fed(root_of(metric))
            self._views[falls_back] = (
                dataclasses.replace(view, expects_data=True) if is_fed else view
            )
        return explained_results(metric, self._views[falls_back])

    def _results_of_either_reading(self, metric: AbstractMetric) -> list[Result]:
        root = root_of(metric)
        falls_back = root._state.falls_back(root._statistics)
        if isinstance(falls_back, bool):
            return self._results(metric, falls_back)
        usual = self._results(metric, False)
        try:
            pairs = list(zip(usual, self._results(metric, True), strict=True))
        # This reading does not fit the data. The final value reports that if it matters.
        except ValueError:
            return usual
        return [
            own._replace(value=ops.where(falls_back, other.value, own.value))
            if own.keys == other.keys
            else own
            for own, other in pairs
        ]

    def values(self, metric: AbstractMetric) -> dict[str, Tensor]:
        step, state = self.moment.step, metric._state
        results = self._results_of_either_reading(metric)
        if state.key_prefix:
            results = [result._replace(name=state.key_prefix + result.name) for result in results]
        state.logged_keys = keys = [key for result in results for key in result.keys]
        is_many = len(keys) > _MOST_SCALARS and state_of(metric).accumulators
        if is_many and step and step.pack(name := f"{keys[0]}...", keys):
            return {name: ops.concatenate([ops.reshape(each.value, (-1,)) for each in results])}
        return keyed(results)


def current_results(metrics: Sequence[AbstractMetric]) -> list[Any]:
    """Return `result()` of one metric, or of several that have all their data in one list."""
    one_pass = _Pass(metrics[0])
    step, _, _, is_on_host, beside = one_pass.moment
    with on_host(is_on_host):
        found = [one_pass.values(metric) for metric in metrics]
    results = []
    for metric, values in zip(metrics, found, strict=True):
        if is_on_host:
            values = {key: device.from_host(value, beside) for key, value in values.items()}
        if step:
            step.note_result(metric, values)
        is_scalar = len(values) == 1 and metric.name in values and not metric._is_dict
        results.append(values[metric.name] if is_scalar else values)
    return results


@on_host()
def final_values(metric: AbstractMetric) -> dict[str, Any]:
    """Return the values by key once all data has been given. With no rows, they are NaN."""
    state_view = dataclasses.replace(read_state(metric, is_final=True), expects_data=True)
    values = keyed(explained_results(metric, state_view))
    # One of Keras's metrics may give a vector.
    return {key: np.array(x) if np.ndim(x) else float(x) for key, x in values.items()}
