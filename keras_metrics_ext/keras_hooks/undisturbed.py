"""Scoring a model in the middle of its training, and leaving everything as it was."""

import contextlib
import random
import sys
from collections.abc import Iterator, Sequence
from typing import Any

import keras
import numpy as np

from keras_metrics_ext.backend import device
from keras_metrics_ext.core.family import state_of
from keras_metrics_ext.core.metric import Metric
from keras_metrics_ext.keras_hooks import compiled
from keras_metrics_ext.state.accumulators import InVariables


def sync_state(model: Any) -> None:
    """Write the variables' values back from JAX's trainer, which holds them during an epoch."""
    if keras.backend.backend() == "jax":
        (model.state_sync if hasattr(model, "state_sync") else model.jax_state_sync)()


@contextlib.contextmanager
def metrics_set_aside(model: Any) -> Iterator[None]:
    """Give every metric of the model its state back after the block."""
    sync_state(model)
    metrics = [entry.metric for entry in compiled.all_in(model)]
    ours = [state_of(metric) for metric in metrics if isinstance(metric, Metric)]
    accumulators = dict.fromkeys(each for state in ours for each in state.accumulators)
    restorers = [each.set_aside() for each in accumulators if isinstance(each, InVariables)]
    others = [v for metric in metrics if not isinstance(metric, Metric) for v in metric.variables]
    restorers.append(device.remember(others))
    try:
        yield
    finally:
        model.reset_metrics()
        for restore in restorers:
            restore()


@contextlib.contextmanager
def undisturbed(model: Any) -> Iterator[None]:
    """Restore the random generators afterwards, since data loaders share them with the training."""
    from keras.src.backend.common.global_state import get_global_attribute

    python_state, numpy_state = random.getstate(), np.random.get_state()
    seeds = [variable for variable in model.variables if variable.name == "seed_generator_state"]
    seeds += [shared.state] if (shared := get_global_attribute("global_seed_generator")) else []
    restore_seeds = device.remember(seeds)
    with contextlib.ExitStack() as stack:
        if torch := sys.modules.get("torch"):
            is_in_use = torch.cuda.is_initialized()
            stack.enter_context(
                torch.random.fork_rng([torch.cuda.current_device()] if is_in_use else [])
            )
        if keras.backend.backend() == "torch":
            stack.callback(model.train, model.training)
        stack.callback(random.setstate, python_state)
        stack.callback(np.random.set_state, numpy_state)
        stack.callback(restore_seeds)
        yield


@contextlib.contextmanager
def with_values(variables: Sequence[Any], values: Sequence[Any]) -> Iterator[None]:
    """Swap values in by copying.

    `SwapEMAWeights` adds and subtracts on TensorFlow, which rounds.
    """
    own = [np.array(keras.ops.convert_to_numpy(variable)) for variable in variables]
    try:
        for variable, value in zip(variables, values, strict=True):
            device.assign_array(variable, value)
        yield
    finally:
        for variable, value in zip(variables, own, strict=True):
            device.assign_array(variable, value)


def steps_taken(model: Any) -> int:
    """Return the optimizer's step count, including the steps that only accumulate gradients."""
    optimizer = getattr(model, "optimizer", None)
    optimizer = getattr(optimizer, "inner_optimizer", optimizer)
    counter = getattr(optimizer, "_iterations", getattr(optimizer, "iterations", 0))
    return int(keras.ops.convert_to_numpy(counter))


def as_in_validation(
    model: Any, callbacks: Sequence[Any]
) -> contextlib.AbstractContextManager[None]:
    """Swap in the averaged weights, if a `SwapEMAWeights` among the callbacks would do so."""
    swappers = [each for each in callbacks if isinstance(each, keras.callbacks.SwapEMAWeights)]
    # Before the first step the averages are zeros.
    if all(each._ema_weights_in_model for each in swappers) or not steps_taken(model):
        return contextlib.nullcontext()
    optimizer = getattr(model.optimizer, "inner_optimizer", model.optimizer)
    pairs = [
        (variable, np.array(keras.ops.convert_to_numpy(average)))
        for own in getattr(optimizer, "optimizers", [optimizer])
        for variable, average in zip(
            own._trainable_variables,
            getattr(own, "_model_variables_moving_average", ()),
            strict=False,
        )
        if average is not None
    ]
    return with_values([variable for variable, _ in pairs], [average for _, average in pairs])
