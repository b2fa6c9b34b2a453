"""Carries masks across `value_and_grad` in JAX training steps, for our metrics alone.

Keras keeps a JAX array's mask by the array's identity, which differentiation does not preserve.
"""

import functools
from collections.abc import Callable, Iterable
from typing import Any

import keras

from keras_metrics_ext.backend import device
from keras_metrics_ext.core.family import leaves_of, state_of
from keras_metrics_ext.inputs.faults import InvalidInput
from keras_metrics_ext.keras_hooks import compiled, patching
from keras_metrics_ext.state.step import Step, current_step

LOST_MASK = InvalidInput(
    "outputs whose mask stayed inside a `jit` or a loop of the training step's own",
    "Pass the labels' padding as `ignore_class=`.",
    is_counted=False,
)


def _noting(stateless_call: Callable[..., Any], model: Any, *args: Any, **kwargs: Any) -> Any:
    results = stateless_call(*args, **kwargs)
    if (step := current_step()) and step.model is model:
        for output in keras.tree.flatten(results[0]):
            if (mask := device.mask_of(output)) is not None:
                step.masks.append((device.primal_of(output), device.primal_of(mask)))
    return results


def watchers_of_masks(model: Any) -> list[patching.Patch]:
    if keras.backend.backend() != "jax":
        return []
    noting = functools.partial(_noting, model.stateless_call, model)
    return [patching.Patch(model, "stateless_call", noting)]


def _trace_of(x: Any) -> int:
    trace = getattr(x, "_trace", None)
    # JAX 0.4.35 makes a trace object for each operation, and they share a `main`.
    return id(getattr(trace, "main", trace))


def is_out_of_reach(step: Step, data: Any) -> bool:
    """Whether a mask was made inside a `jit` or a loop of the step's own, where it must stay."""
    traces = set(map(_trace_of, keras.tree.flatten(data)))
    return any(_trace_of(output) not in traces for output, _ in step.masks)


def blame(entries: Iterable[compiled.Compiled]) -> None:
    for entry in entries:
        if any(getattr(leaf, "ignore_class", 0) is None for leaf in leaves_of(entry.metric)):
            faults = dict.fromkeys(entry.metric._statistics, LOST_MASK)
            state_of(entry.metric).outside_faults.update(faults)


def plan() -> list[patching.Patch]:
    """steps.py puts the watcher around the training steps of each model that holds our metrics."""
    patching.require(keras.Model, "stateless_call")
    return []
