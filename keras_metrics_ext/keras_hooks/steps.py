"""Sets the current step around a model's steps and its `compute_metrics`."""

import dataclasses
import functools
import inspect
from collections.abc import Callable, Iterable
from typing import Any

import keras

from keras_metrics_ext.backend import device
from keras_metrics_ext.keras_hooks import (
    compiled,
    draining,
    logs,
    masks,
    order,
    outputs,
    patching,
    status,
    xla,
)
from keras_metrics_ext.keras_hooks.journal import Journal, journals
from keras_metrics_ext.keras_hooks.logs import flat_items
from keras_metrics_ext.state.step import Step, current_step, within


def _logs_in(returned: Any) -> Any:
    return returned[0] if isinstance(returned, tuple) else returned  # JAX adds the state.


def _weights_in(model: Any, args: tuple[Any, ...]) -> list[tuple[Any, Any]]:
    """A JAX step takes the values of the trainable variables first, and then the others'."""
    if keras.backend.backend() != "jax" or not args:
        return []
    variables = [*model.trainable_variables, *model.non_trainable_variables]
    return list(zip(variables, [*args[0][0], *args[0][1]], strict=False))


def _has_keras_own(model: Any, methods: Iterable[str]) -> bool:
    return all(
        getattr(type(model), name, None) is getattr(keras.Model, name, None)
        and name not in vars(model)
        for name in methods
    )


def is_stock(model: Any, phase: str) -> bool:
    """Whether only Keras's own code sees the logs of this phase's step."""
    return _has_keras_own(model, (f"{phase}_step", "compute_metrics", "get_metrics_result"))


def has_stock_class(model: Any) -> bool:
    methods = ("train_step", "test_step", "compute_metrics")
    return all(getattr(type(model), name) is getattr(keras.Model, name) for name in methods)


def _feeds_loss_and_metrics_alike(model: Any, phase: str) -> bool:
    methods = (f"{phase}_step", "compute_metrics", "compute_loss", "compute_loss_and_updates")
    return _has_keras_own(model, methods)


def _as_step(function: Callable[..., Any], model: Any, like: Step, is_traced: bool = False) -> Any:
    journal = journals[model]
    training = bool(like.training)

    def step_function(*args: Any, **kwargs: Any) -> Any:
        weights = _weights_in(model, args) if is_traced else ()
        step = dataclasses.replace(like, weights=weights, outputs=[], masks=[], issued={})
        with within(step):
            returned = function(*args, **kwargs)
        if step.masks and masks.is_out_of_reach(step, args):
            journal.has_lost_mask = True
        if step.issued and isinstance(logged := _logs_in(returned), dict):
            for key, value in flat_items(logged):
                if id(value) in step.issued:
                    journal.origins[training, key] = step.issued[id(value)][1:]
        return returned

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
    journal = journals.setdefault(model, Journal())
    like = Step(
        model,
        training,
        is_stock=_feeds_loss_and_metrics_alike(model, phase),
        steps_per_execution=model.steps_per_execution,
        if_loss_is_nan=journal.if_loss_is_nan,
        packed=journal.packed if packs else None,
    )
    watchers = masks.watchers_of_masks(model) if training and "masks" in status.installed else []
    if not like.is_stock and "losses" in status.installed:
        watchers += outputs.watchers_of_the_loss(model)
    # What is traced is wrapped too: replicas run in threads of their own, and only inside a trace
    # can a value in the logs be told by its identity.
    step = getattr(model, step_name)
    if keras.backend.backend() != "torch":
        step = _as_step(step, model, like, is_traced=True)
    with patching.shadowed(model, step_name, step), xla.off_if_it_cannot_run(model, training):
        made = make(model, *args, **kwargs)
    if getattr(model, name) is before:
        return made
    run = _as_step(getattr(model, name), model, like)

    def function(*args: Any, **kwargs: Any) -> Any:
        journal.was_training = training
        journal.was_stock = packs
        journal.layouts = like.layouts
        journal.is_in_epoch = training
        with patching.for_a_while(watchers):
            returned = run(*args, **kwargs)
        if journal.packed and packs:
            logs.unpack(_logs_in(returned), journal.packed)
        return draining.after_execution(model, like, journal.batch_counts.get(training), returned)

    setattr(model, name, function)
    return made and function


def _compute_metrics(
    compute: Callable[..., Any], model: Any, x: Any, y: Any, y_pred: Any, sample_weight: Any = None
) -> Any:
    if not compiled.holds_ours(model._compile_metrics):
        return compute(model, x, y, y_pred, sample_weight)
    return device.run(_compute_in_step, compute, model, x, y, y_pred, sample_weight)


def _compute_in_step(
    compute: Callable[..., Any], model: Any, x: Any, y: Any, y_pred: Any, sample_weight: Any
) -> Any:
    outer = current_step()
    # An outer model's step may call an inner model's `compute_metrics`.
    outer = (
        outer if outer and outer.model is model else Step(model, outer.training if outer else None)
    )
    owner = compiled.token_of(model._compile_metrics)
    step = dataclasses.replace(outer, x=x, calls={}, owner=owner, outputs=list(outer.outputs))
    step.reads = {} if step.is_stock and step.packed is not None else None
    if "losses" in status.installed:
        outputs.note(step, y, y_pred, sample_weight, is_of_loss=step.is_stock)
    with within(step):
        return compute(model, x, y, y_pred, sample_weight)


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


def renew_if_stale(model: Any, phase: str) -> None:
    """Compile this phase's steps again if a metric's constants have changed."""
    journal = journals.setdefault(model, Journal())
    constants = [each for metric in compiled.objects_in(model) for each in metric._constants()]
    is_stale = journal.constants.get(phase, constants) != constants
    journal.constants[phase] = constants
    if is_stale and getattr(model, f"{phase}_function", None) is not None:
        getattr(model, f"make_{phase}_function")(force=True)
