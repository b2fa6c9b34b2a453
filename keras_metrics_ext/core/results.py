"""What `result()` gives: the final value on the host, or a running one inside a step."""

import dataclasses
from typing import NamedTuple

from keras_metrics_ext.backend import device, on_host, ops
from keras_metrics_ext.backend.types import Tensor
from keras_metrics_ext.core.family import root_of, state_of
from keras_metrics_ext.core.keys import Result, keyed
from keras_metrics_ext.core.protocol import AbstractMetric
from keras_metrics_ext.core.reading import explained_results, read_state
from keras_metrics_ext.state.step import Step, current_step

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


def _moment_of(metric: AbstractMetric) -> _Moment:
    root = root_of(metric)
    step = current_step()
    if step and not step.owns(root):
        step = None
    is_running = step is not None and not step.is_over
    is_final = not is_running and root._state.is_concrete()
    return _Moment(step, is_running, is_final, is_final or root._state.suits_host())


def _packed(
    results: list[Result], keys: list[str], packed: dict[str, list[str]]
) -> dict[str, Tensor]:
    """All values as one vector, whose keys are noted so that the adapter can unpack it."""
    name = f"{keys[0]}..."
    packed[name] = keys
    return {name: ops.concatenate([ops.reshape(result.value, (-1,)) for result in results])}


def _results(metric: AbstractMetric, moment: _Moment, falls_back: bool) -> list[Result]:
    step = moment.step
    training = step.training if step else None
    state_view = read_state(metric, moment.is_final, moment.is_running, training, falls_back)
    if step and id(root_of(metric)) in step.fed:
        state_view = dataclasses.replace(state_view, expects_data=True)
    return explained_results(metric, state_view)


def _results_of_either_reading(metric: AbstractMetric, moment: _Moment) -> list[Result]:
    falls_back = state_of(metric).falls_back()
    if isinstance(falls_back, bool):
        return _results(metric, moment, falls_back)
    usual = _results(metric, moment, False)
    try:
        pairs = list(zip(usual, _results(metric, moment, True), strict=True))
    except ValueError:  # It has no such reading, which the final value will say if it must.
        return usual
    return [
        own._replace(value=ops.where(falls_back, other.value, own.value))
        if own.keys == other.keys
        else own
        for own, other in pairs
    ]


def _values(metric: AbstractMetric, moment: _Moment) -> dict[str, Tensor]:
    step = moment.step
    results = _results_of_either_reading(metric, moment)
    if metric._key_prefix:
        results = [result._replace(name=metric._key_prefix + result.name) for result in results]
    keys = [key for result in results for key in result.keys]
    metric.__dict__["_logged"] = keys
    is_many = len(keys) > _MOST_SCALARS and state_of(metric).all_accumulators
    if is_many and step and step.packed is not None:
        return _packed(results, keys, step.packed)
    return keyed(results)


def _note_origins(metric: AbstractMetric, values: dict[str, Tensor], step: Step) -> None:
    """A user's step may log a value under any key, and that key must get the final value."""
    for key, value in values.items():
        step.issued[id(value)] = (value, metric, key)


def current_result(metric: AbstractMetric) -> Tensor | dict[str, Tensor]:
    moment = _moment_of(metric)
    with on_host(moment.is_on_host):
        values = _values(metric, moment)
    if moment.is_on_host:
        beside = root_of(metric)._state.a_value()
        values = {key: device.from_host(value, beside) for key, value in values.items()}
    if moment.step and moment.step.packed is None:
        _note_origins(metric, values, moment.step)
    is_scalar = list(values) == [metric.name] and not metric._is_dict
    return values[metric.name] if is_scalar else values


@on_host()
def final_values(metric: AbstractMetric) -> dict[str, float]:
    """By key, once all data has been given: having seen no row is then no value."""
    state_view = dataclasses.replace(read_state(metric, is_final=True), expects_data=True)
    return {
        key: float(value) for key, value in keyed(explained_results(metric, state_view)).items()
    }
