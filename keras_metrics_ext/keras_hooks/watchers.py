"""Patches on one model, through which a `ModelStep` sees the tensors of a custom step."""

from collections.abc import Callable
from typing import Any

import keras

from keras_metrics_ext.backend import device
from keras_metrics_ext.keras_hooks import patching
from keras_metrics_ext.keras_hooks.losses import loss_of
from keras_metrics_ext.keras_hooks.model_step import ModelStep
from keras_metrics_ext.keras_hooks.phase import Phase
from keras_metrics_ext.state.step import current_step


def _step_of(model: Any) -> ModelStep | None:
    step = current_step()
    return step if isinstance(step, ModelStep) and step.model is model else None


def _compute_loss(compute: Callable[..., Any], model: Any, *args: Any, **kwargs: Any) -> Any:
    def note() -> None:
        if step := _step_of(model):
            given = patching.named_arguments("x y y_pred sample_weight", args, kwargs)
            step.see_compute_loss(given.get("y"), given.get("y_pred"), given.get("sample_weight"))

    device.run(note)
    return compute(*args, **kwargs)


def _compiled_loss(
    call: Callable[..., Any], loss: Any, y_true: Any, y_pred: Any, sample_weight: Any = None
) -> Any:
    def note(is_inside: bool) -> None:
        step = current_step()
        if isinstance(step, ModelStep) and step.model._compile_loss is loss:
            step.is_in_compiled_loss = is_inside
            if is_inside:
                step.see_compiled_loss(y_true, y_pred, sample_weight)

    device.run(note, True)
    value = call(y_true, y_pred, sample_weight)
    device.run(note, False)
    return value


def see_loss(loss: Any, y_true: Any, y_pred: Any, sample_weight: Any) -> None:
    """Report a call of a loss object, if it belongs to the model whose custom step is running."""
    step = current_step()
    is_direct = isinstance(step, ModelStep) and not step.is_in_compiled_loss
    if is_direct and any(loss is each for each in step.phase.watched_losses):  # type: ignore[union-attr]
        step.see_loss(loss, y_true, y_pred, sample_weight)  # type: ignore[union-attr]


def _stateless_call(call: Callable[..., Any], model: Any, *args: Any, **kwargs: Any) -> Any:
    """Note the masks. Keras keeps them by a JAX array's identity, which a gradient changes."""
    results = call(*args, **kwargs)
    if step := _step_of(model):
        for output in keras.tree.flatten(results[0]):
            if (mask := device.mask_of(output)) is not None:
                step.masks.append((device.primal_of(output), device.primal_of(mask)))
    return results


def attach(model: Any, phase: Phase) -> None:
    """Watch the loss of a custom step. Keras's own steps give loss and metrics the same tensors."""
    if keras.backend.backend() == "jax":
        patching.around_method(model, "stateless_call", _stateless_call)
    if phase.feeds_loss_and_metrics_alike:
        return
    patching.around_method(model, "compute_loss", _compute_loss)
    if (compiled_loss := getattr(model, "_compile_loss", None)) is not None:
        patching.around_method(compiled_loss, "call", _compiled_loss)
    held = [*keras.tree.flatten(loss_of(model)), *vars(model).values()]
    phase.watched_losses = [each for each in held if isinstance(each, keras.losses.Loss)]
    for loss in phase.watched_losses:
        vars(loss)["_is_watched"] = True
