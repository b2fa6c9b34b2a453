"""Wraps the function that Keras makes for a phase, so that each step runs as a `ModelStep`."""

import contextlib
import sys
from collections.abc import Callable, Iterable
from typing import Any

import keras

from keras_metrics_ext.backend import device
from keras_metrics_ext.core.family import state_of
from keras_metrics_ext.inputs.pieces import length_of
from keras_metrics_ext.keras_hooks import compiled, logs, patching, xla
from keras_metrics_ext.keras_hooks.model_step import ModelStep
from keras_metrics_ext.keras_hooks.outbox import Outbox, Post, trace_of
from keras_metrics_ext.keras_hooks.phase import Phase
from keras_metrics_ext.state.row_store import RowStore
from keras_metrics_ext.state.step import within

# Keras's word for each phase, by whether it is training.
NAMES = {True: "train", False: "test"}


def _logs_in(returned: Any) -> Any:
    return returned[0] if isinstance(returned, tuple) else returned  # JAX adds the state.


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


def _traced(model_step: Callable[..., Any], phase: Phase, post: Post | None) -> Callable[..., Any]:
    """Wrap the step that TensorFlow or JAX traces. Replicas trace it in threads of their own."""

    def step_function(*args: Any) -> Any:
        step = ModelStep(phase)
        model = step.model
        step.outbox = outbox = Outbox(args) if post else None
        if keras.backend.backend() == "jax":
            variables = [*model.trainable_variables, *model.non_trainable_variables]
            step.weights = list(zip(variables, [*args[0][0], *args[0][1]], strict=False))
            step.can_add_variables = False
        returned = _run_as(step, model_step, *args)
        traces = set(map(trace_of, keras.tree.flatten(args))) if step.masks else ()
        # A mask that was made inside a `jit` or a loop of the step's own must stay there.
        phase.has_lost_mask |= any(trace_of(output) not in traces for output, _ in step.masks)
        _note_layouts(phase)
        if not (post and outbox):
            return returned
        with_rows = post.attach(outbox, _logs_in(returned))
        return (with_rows, *returned[1:]) if isinstance(returned, tuple) else with_rows

    return step_function


def _sending_each_steps_rows(step: Callable[..., Any], post: Post) -> Callable[..., Any]:
    """Compile a step with XLA ourselves, so that Keras's loop around it can call the host."""
    tf = sys.modules["tensorflow"]
    compiled_step = tf.function(step, reduce_retracing=True, jit_compile=True, autograph=False)

    @tf.autograph.experimental.do_not_convert
    def step_function(data: Any) -> Any:
        returned = compiled_step(data)
        post.detach(returned, device.send_to_host)
        return returned

    return step_function


def _make_traced(
    make_keras_function: Callable[..., Any], model: Any, phase: Phase, post: Post
) -> None:
    """Have Keras make its function around our step, with a way out for kept rows."""
    name = f"{NAMES[bool(phase.training)]}_step"
    is_tensorflow = keras.backend.backend() == "tensorflow"
    # TensorFlow averages the logs of replicas, and keeps only those of an execution's last step.
    has_replicas = is_tensorflow and model.distribute_strategy.num_replicas_in_sync > 1
    is_looped = is_tensorflow and model.steps_per_execution > 1
    with contextlib.ExitStack() as stack:
        stack.enter_context(xla.off_if_it_cannot_run(model, bool(phase.training)))
        has_xla = is_tensorflow and model.jit_compile and not model.run_eagerly
        has_post = not has_replicas and (has_xla or not is_looped)
        step = _traced(getattr(model, name), phase, post if has_post else None)
        if has_post and is_looped:
            step = _sending_each_steps_rows(step, post)
            stack.enter_context(xla.switched_off(model))
        stack.enter_context(patching.shadowed(model, name, step))
        make_keras_function(force=True)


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


def _drain_buffers(phase: Phase) -> None:
    """Move to the host what could not leave TensorFlow's step, as under XLA with replicas."""
    if keras.backend.backend() != "tensorflow":
        return
    for accumulator, layout in phase.layouts.items():
        if isinstance(accumulator.store, RowStore):
            accumulator.layout = layout
            accumulator.store.drain_if_due()


def _give_back_variables(phase: Phase, state: Any) -> None:
    """Restore the variables that JAX's trainer has emptied, or a refusal would lose the weights."""
    if keras.backend.backend() != "jax":
        return
    model: Any = phase.model()
    lists = [model.trainable_variables, model.non_trainable_variables]
    lists += [model.optimizer.variables] if phase.training else []
    for variables, values in zip([*lists, model.metrics_variables], state, strict=False):
        for variable, value in zip(variables, values, strict=False):
            if variable._value is None and not value.is_deleted():
                variable.assign(value)


def make(
    make_keras_function: Callable[..., Any], model: Any, phase: Phase, begin: Callable[[Phase], Any]
) -> None:
    """Set the model's function for a phase. It calls `begin` first, which returns the `Run`."""
    name = NAMES[bool(phase.training)]
    is_eager = keras.backend.backend() == "torch"
    post = Post()
    if is_eager:
        make_keras_function(force=True)
    else:
        _make_traced(make_keras_function, model, phase, post)
    keras_function = getattr(model, f"{name}_function")

    def function(*args: Any) -> Any:
        run = begin(phase)
        if is_eager:
            returned = _batch_by_batch(keras_function, phase, run, *args)
        else:
            # With Flax NNX, Keras traces the class's own step, and only this one is seen.
            try:
                returned = _run_as(ModelStep(phase), keras_function, *args)
            except Exception:
                _give_back_variables(phase, args[0])
                raise
            post.detach(_logs_in(returned), lambda receive, tensors: receive(*tensors))
            _drain_buffers(phase)
        if phase.packed:
            logs.unpack(_logs_in(returned), phase.packed)
        return returned

    setattr(model, f"{name}_function", function)
