"""Wraps the function that Keras makes for a phase, so that each step runs as a `ModelStep`."""

from collections.abc import Callable, Iterable
from typing import Any

import keras

from keras_metrics_ext.core.family import state_of
from keras_metrics_ext.inputs.pieces import length_of
from keras_metrics_ext.keras_hooks import compiled, draining, logs, patching, xla
from keras_metrics_ext.keras_hooks.model_step import ModelStep
from keras_metrics_ext.keras_hooks.phase import Phase
from keras_metrics_ext.state.step import within

# Keras's word for each phase, by whether it is training.
NAMES = {True: "train", False: "test"}


def _logs_in(returned: Any) -> Any:
    return returned[0] if isinstance(returned, tuple) else returned  # JAX adds the state.


def _trace_of(x: Any) -> int:
    trace = getattr(x, "_trace", None)
    # JAX 0.4.35 makes a trace object for each operation, and they share a `main`.
    return id(getattr(trace, "main", trace))


def _run_as(step: ModelStep, function: Callable[..., Any], *args: Any) -> Any:
    """Run one step, and note where the values in its logs came from."""
    with within(step):
        returned = function(*args)
    if step.issued and isinstance(logged := _logs_in(returned), dict):
        for key, value in logs.flat_items(logged):
            if id(value) in step.issued:
                step.phase.origins[key] = step.issued[id(value)][1:]
    return returned


def _note_layouts(phase: Phase) -> None:
    states = (state_of(entry.metric) for entry in compiled.ours_in(phase.model()))
    phase.layouts = {each: each.layout for state in states for each in state.accumulators}


def _traced(model_step: Callable[..., Any], phase: Phase) -> Callable[..., Any]:
    """Wrap the step that TensorFlow or JAX traces. Replicas trace it in threads of their own."""

    def step_function(*args: Any) -> Any:
        step = ModelStep(phase)
        model = step.model
        if keras.backend.backend() == "jax":
            variables = [*model.trainable_variables, *model.non_trainable_variables]
            step.weights = list(zip(variables, [*args[0][0], *args[0][1]], strict=False))
            step.can_add_variables = False
        returned = _run_as(step, model_step, *args)
        traces = set(map(_trace_of, keras.tree.flatten(args))) if step.masks else ()
        # A mask that was made inside a `jit` or a loop of the step's own must stay there.
        phase.has_lost_mask |= any(_trace_of(output) not in traces for output, _ in step.masks)
        _note_layouts(phase)
        return returned

    return step_function


def _batch_by_batch(
    function: Callable[..., Any], phase: Phase, run: Any, data: Iterable[Any]
) -> Any:
    """Run torch's eager steps. They are wrapped from outside, where `torch.compile` cannot see."""
    own_rows = getattr(run.data.get(phase.training), "own_rows", None)
    returned = {}
    for batch in data:
        step = ModelStep(phase)
        if own_rows is not None:
            size = length_of(keras.tree.flatten(batch)[0])
            if run.rows_taken + size > own_rows:
                step.unpadded = size, max(own_rows - run.rows_taken, 0)
            run.rows_taken += size
        returned = _run_as(step, function, [batch])
    if not phase.layouts:
        _note_layouts(phase)
    return returned


def make(
    make_keras_function: Callable[..., Any], model: Any, phase: Phase, begin: Callable[[Phase], Any]
) -> None:
    """Set the model's function for a phase. It calls `begin` first, which returns the `Run`."""
    name = NAMES[bool(phase.training)]
    is_eager = keras.backend.backend() == "torch"
    model_step = getattr(model, f"{name}_step")
    with (
        patching.shadowed(
            model, f"{name}_step", model_step if is_eager else _traced(model_step, phase)
        ),
        xla.off_if_it_cannot_run(model, bool(phase.training)),
    ):
        make_keras_function(force=True)
    keras_function = getattr(model, f"{name}_function")

    def function(*args: Any) -> Any:
        run = begin(phase)
        if is_eager:
            returned = _batch_by_batch(keras_function, phase, run, *args)
        else:
            # With Flax NNX, Keras traces the class's own step, and only this one is seen.
            returned = _run_as(ModelStep(phase), keras_function, *args)
        if phase.packed:
            logs.unpack(_logs_in(returned), phase.packed)
        data = run.data.get(phase.training)
        return draining.after_execution(phase, data and data.batch_count, returned)

    setattr(model, f"{name}_function", function)
