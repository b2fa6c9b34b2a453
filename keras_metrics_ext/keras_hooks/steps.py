"""Sets the current step around a model's steps and its `compute_metrics`."""

import dataclasses
import functools
import inspect
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import keras
import numpy as np

from keras_metrics_ext.backend import device
from keras_metrics_ext.core.step import Step, current_step, within
from keras_metrics_ext.keras_hooks import compiled, patching


@dataclasses.dataclass
class Journal:
    """What a model's steps have shown, for the read at the end of the epoch."""

    was_training: bool | None = None
    # The keys behind each vector in the logs.
    packed: dict[str, list[str]] = dataclasses.field(default_factory=dict)
    # For a custom step, by phase and by its key, the metric and the key that a value came from.
    origins: dict[tuple[bool, str], tuple[Any, str]] = dataclasses.field(default_factory=dict)


journals: weakref.WeakKeyDictionary[Any, Journal] = weakref.WeakKeyDictionary()


def flat_items(logs: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    for key, value in logs.items():
        yield from flat_items(value) if isinstance(value, dict) else [(key, value)]


def _logs_in(outputs: Any) -> Any:
    return outputs[0] if isinstance(outputs, tuple) else outputs  # JAX adds the state.


class _Entry:
    """One value of a vector in the logs, which is fetched once and only if it is read."""

    def __init__(self, fetch: Callable[[], np.ndarray], index: int) -> None:
        self._fetch, self._index = fetch, index

    def __float__(self) -> float:
        return float(self._fetch()[self._index])

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        return np.array(float(self), dtype or "float32")


def _unpack(logs: dict[str, Any], packed: dict[str, list[str]]) -> None:
    for key, value in list(logs.items()):
        if isinstance(value, dict):
            _unpack(value, packed)
        elif key in packed:
            fetch = functools.cache(functools.partial(device.to_numpy, logs.pop(key)))
            logs.update({name: _Entry(fetch, index) for index, name in enumerate(packed[key])})


def _as_step(function: Callable[..., Any], model: Any, training: bool, is_stock: bool) -> Any:
    journal = journals.setdefault(model, Journal())

    def step_function(*args: Any, **kwargs: Any) -> Any:
        with within(Step(model, training, packed=journal.packed if is_stock else None)) as step:
            outputs = function(*args, **kwargs)
        if step.issued and isinstance(logs := _logs_in(outputs), dict):
            for key, value in flat_items(logs):
                if id(value) in step.issued:
                    journal.origins[training, key] = step.issued[id(value)][1:]
        return outputs

    return step_function


def _make_function(
    phase: str, make: Callable[..., Any], model: Any, *args: Any, **kwargs: Any
) -> Any:
    name, step_name, training = f"{phase}_function", f"{phase}_step", phase == "train"
    before = getattr(model, name, None)
    is_cached = before is not None and not args and not kwargs
    if is_cached or not compiled.has_ours(model):
        return make(model, *args, **kwargs)
    methods = (step_name, "compute_metrics", "get_metrics_result")
    is_stock = all(
        getattr(getattr(model, m), "__func__", None) is getattr(keras.Model, m) for m in methods
    )
    # What is traced is wrapped too: replicas run in threads of their own, and only inside a trace
    # can a value in the logs be told by its identity.
    step = getattr(model, step_name)
    if keras.backend.backend() != "torch":
        step = _as_step(step, model, training, is_stock)
    with patching.shadowed(model, step_name, step):
        made = make(model, *args, **kwargs)
    if getattr(model, name) is before:
        return made
    run = _as_step(getattr(model, name), model, training, is_stock)
    journal = journals[model]

    def function(*args: Any, **kwargs: Any) -> Any:
        journal.was_training = training
        outputs = run(*args, **kwargs)
        if journal.packed and is_stock:
            _unpack(_logs_in(outputs), journal.packed)
        return outputs

    setattr(model, name, function)
    return made and function


def _compute_metrics(
    compute: Callable[..., Any], model: Any, x: Any, *args: Any, **kwargs: Any
) -> Any:
    if not compiled.holds_ours(model._compile_metrics):
        return compute(model, x, *args, **kwargs)
    return device.run(_compute_in_step, compute, model, x, args, kwargs)


def _compute_in_step(
    compute: Callable[..., Any], model: Any, x: Any, args: Any, kwargs: Any
) -> Any:
    outer = current_step()
    # An outer model's step may call an inner model's `compute_metrics`.
    outer = (
        outer if outer and outer.model is model else Step(model, outer.training if outer else None)
    )
    with within(dataclasses.replace(outer, x=x, calls={})):
        return compute(model, x, *args, **kwargs)


def install() -> None:
    if "_compile_metrics" not in inspect.unwrap(keras.Model.compute_metrics).__code__.co_names:
        raise AttributeError("_compile_metrics")
    patching.around(keras.Model, "compute_metrics", _compute_metrics)
    for phase in ("train", "test"):
        patching.around(
            keras.Model, f"make_{phase}_function", functools.partial(_make_function, phase)
        )
