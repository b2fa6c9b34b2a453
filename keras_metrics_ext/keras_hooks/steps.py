"""Sets the current step around a model's steps and its `compute_metrics`."""

import dataclasses
import functools
import inspect
from collections.abc import Callable
from typing import Any

import keras

from keras_metrics_ext.backend import device
from keras_metrics_ext.keras_hooks import compiled, logs, order, patching, status, xla
from keras_metrics_ext.keras_hooks.logs import Journal, flat_items, journals
from keras_metrics_ext.state.step import Step, current_step, within


def _logs_in(outputs: Any) -> Any:
    return outputs[0] if isinstance(outputs, tuple) else outputs  # JAX adds the state.


def _weights_in(model: Any, args: tuple[Any, ...]) -> list[tuple[Any, Any]]:
    """A JAX step takes the values of the trainable variables first, and then the others'."""
    if keras.backend.backend() != "jax" or not args:
        return []
    variables = [*model.trainable_variables, *model.non_trainable_variables]
    return list(zip(variables, [*args[0][0], *args[0][1]], strict=False))


def is_stock(model: Any, phase: str) -> bool:
    """Whether only Keras's own code sees the logs of this phase's step."""
    methods = (f"{phase}_step", "compute_metrics", "get_metrics_result")
    return all(getattr(type(model), name) is getattr(keras.Model, name) for name in methods) and (
        vars(model).keys().isdisjoint(methods)
    )


def _as_step(
    function: Callable[..., Any], model: Any, training: bool, packs: bool, is_traced: bool = False
) -> Any:
    journal = journals.setdefault(model, Journal())

    def step_function(*args: Any, **kwargs: Any) -> Any:
        weights = _weights_in(model, args) if is_traced else ()
        step = Step(model, training, weights=weights, packed=journal.packed if packs else None)
        step.if_loss_is_nan = journal.if_loss_is_nan
        with within(step):
            outputs = function(*args, **kwargs)
        if step.issued and isinstance(logged := _logs_in(outputs), dict):
            for key, value in flat_items(logged):
                if id(value) in step.issued:
                    journal.origins[training, key] = step.issued[id(value)][1:]
        return outputs

    return step_function


def _make_function(
    phase: str, make: Callable[..., Any], model: Any, *args: Any, **kwargs: Any
) -> Any:
    name = f"{phase}_function"
    step_name = f"{phase}_step"
    training = phase == "train"
    before = getattr(model, name, None)
    is_cached = before is not None and not args and not kwargs
    if is_cached or not compiled.has_ours(model):
        return make(model, *args, **kwargs)
    logs.attach_to(model)
    if "order" in status.installed:
        order.attach_to(model)
    packs = is_stock(model, phase)
    # What is traced is wrapped too: replicas run in threads of their own, and only inside a trace
    # can a value in the logs be told by its identity.
    step = getattr(model, step_name)
    if keras.backend.backend() != "torch":
        step = _as_step(step, model, training, packs, is_traced=True)
    with patching.shadowed(model, step_name, step), xla.off_if_it_cannot_run(model, training):
        made = make(model, *args, **kwargs)
    if getattr(model, name) is before:
        return made
    run = _as_step(getattr(model, name), model, training, packs)
    journal = journals[model]

    def function(*args: Any, **kwargs: Any) -> Any:
        journal.was_training = training
        journal.was_stock = packs
        outputs = run(*args, **kwargs)
        if journal.packed and packs:
            logs.unpack(_logs_in(outputs), journal.packed)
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
    owner = compiled.token_of(model._compile_metrics)
    with within(dataclasses.replace(outer, x=x, calls={}, owner=owner)):
        return compute(model, x, *args, **kwargs)


def plan() -> list[patching.Patch]:
    if "_compile_metrics" not in inspect.unwrap(keras.Model.compute_metrics).__code__.co_names:
        raise AttributeError("_compile_metrics")
    patching.require(keras.Model, "_get_metrics_result_or_logs")
    return [
        patching.around(keras.Model, "compute_metrics", _compute_metrics),
        patching.around(
            keras.Model, "make_train_function", functools.partial(_make_function, "train")
        ),
        patching.around(
            keras.Model, "make_test_function", functools.partial(_make_function, "test")
        ),
    ]
