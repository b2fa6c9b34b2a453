"""What a model says of each of its outputs, and which tensors of a step are those outputs."""

import collections
import dataclasses
import functools
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import keras

from keras_metrics_ext.backend import device
from keras_metrics_ext.backend.types import Shape
from keras_metrics_ext.inputs.conventions import UNKNOWN, Convention
from keras_metrics_ext.inputs.inputs import channel_axis
from keras_metrics_ext.keras_hooks import compiled, patching
from keras_metrics_ext.keras_hooks.losses import convention_of_loss
from keras_metrics_ext.keras_hooks.model_end import End, ends_of
from keras_metrics_ext.state.step import Output, Step, current_step, within

# With two sides this long, an array with no layer to tell by may be a map of one label.
_SIDE = 8
# A step that runs eagerly may span many batches.
_MOST_NOTED = 64

_ends: weakref.WeakKeyDictionary[Any, Mapping[int, End]] = weakref.WeakKeyDictionary()


def for_each_output(given: Any, y_pred: Any, names: Sequence[str] | None = None) -> list[Any]:
    """Losses, labels or weights as `compile` and `fit` take them, in the outputs' flat order."""
    count = len(keras.tree.flatten(y_pred))
    if isinstance(given, Mapping) and isinstance(y_pred, Mapping):
        keys = y_pred if isinstance(y_pred, collections.OrderedDict) else sorted(y_pred)
        return [each for key in keys for each in for_each_output(given.get(key), y_pred[key])]
    if isinstance(given, Mapping) and names and len(names) == count and given.keys() <= {*names}:
        return [given.get(name) for name in names]
    if not isinstance(given, Mapping | list | tuple):
        return [given] * count
    flat = keras.tree.flatten(given)
    return flat if len(flat) == count else [None] * count


def _fallback_task(end: End, shape: Shape, axis: int | None) -> Any:
    """For units that the loss takes one by one."""
    if end.squashing == "softmax" or len(shape) < 2:
        return None
    width = shape[channel_axis(axis, shape)]
    if width == 1:
        return None
    if end.units == 1:
        return "binary"
    is_map = len(shape) > 2 and all(size is None or size >= _SIDE for size in shape[1:])
    return "multilabel" if end.units == width or not is_map else None


def _convention(said: Convention, end: End, shape: Shape) -> Convention:
    scale = None if end.squashing else said.scale
    is_by_unit = said.are_exclusive is False and not said.task
    return dataclasses.replace(
        said,
        scale=scale,
        ends_in=end.squashing,
        may_be_squashed=bool(scale) and not end.is_seen,
        fallback_task=_fallback_task(end, shape, said.axis) if is_by_unit else None,
    )


def conventions_of(model: Any, y_pred: Any) -> list[Convention]:
    """For each of these outputs of the model, in their flat order."""
    shapes = tuple(tuple(getattr(output, "shape", ()))[1:] for output in keras.tree.flatten(y_pred))
    compiled_loss = getattr(model, "_compile_loss", None)
    known = vars(compiled_loss).setdefault("_conventions", {}) if compiled_loss else {}
    if shapes not in known:
        if model not in _ends:
            _ends[model] = ends_of(model)
        given = model.loss if compiled_loss else None
        losses = for_each_output(given, y_pred, getattr(model, "output_names", None))
        known[shapes] = [
            _convention(convention_of_loss(loss), _ends[model][place], (None, *shape))
            for place, (loss, shape) in enumerate(zip(losses, shapes, strict=True))
        ]
    return known[shapes]


def convention_of_labels(model: Any, output: str | int | None) -> Convention:
    """What an output's loss says of its labels, for predictions that the model did not give."""
    loss = model.loss if getattr(model, "_compile_loss", None) else None
    names = list(getattr(model, "output_names", None) or ())
    if isinstance(loss, Mapping | list | tuple):
        keys = list(loss) if isinstance(loss, Mapping) else names
        losses = list(loss.values()) if isinstance(loss, Mapping) else list(loss)
        place = keys.index(output) if output in keys else 0 if len(losses) == 1 else output
        loss = losses[place] if isinstance(place, int) and place < len(losses) else None
    return convention_of_loss(loss).of_labels()


def note(step: Step, y: Any, y_pred: Any, sample_weight: Any, is_of_loss: bool = True) -> None:
    """Let the step's metrics know these tensors again, as the loss's or just for their weights."""
    model = step.model
    names = getattr(model, "output_names", None)
    outputs = keras.tree.flatten(y_pred)
    conventions = conventions_of(model, y_pred) if is_of_loss else [UNKNOWN] * len(outputs)
    labels, weights = (for_each_output(given, y_pred, names) for given in (y, sample_weight))
    for *tensors, convention in zip(labels, outputs, weights, conventions, strict=True):
        step.outputs.append(Output(*map(device.primal_of, tensors), convention))  # type: ignore[call-arg]
    del step.outputs[:-_MOST_NOTED]


def _noting(call: Callable[..., Any], model: Any, y: Any, y_pred: Any, *rest: Any) -> Any:
    value = call(y, y_pred, *rest)
    device.run(_note_if_in_step, model, y, y_pred, (*rest, None)[0])
    return value


def _note_if_in_step(model: Any, y: Any, y_pred: Any, sample_weight: Any) -> None:
    if (step := current_step()) and step.model is model:
        note(step, y, y_pred, sample_weight)


def watchers_of_the_loss(model: Any) -> list[patching.Patch]:
    """For a step of the user's own, which may hand its loss and its metrics other tensors."""
    losses = [getattr(model, "_compile_loss", None), getattr(model, "loss", None)]
    return [
        patching.Patch(loss, "call", functools.partial(_noting, loss.call, model))
        for loss in losses
        if isinstance(loss, keras.losses.Loss)
    ]


def _build(build: Callable[..., Any], model: Any, *args: Any, **kwargs: Any) -> Any:
    """Keras makes the metrics' variables in a pass of their own, which runs no loss."""
    if not compiled.has_ours(model):
        return build(model, *args, **kwargs)
    compute_metrics = model.compute_metrics
    step = Step(model, None, steps_per_execution=model.steps_per_execution)

    def noting(x: Any, y: Any, y_pred: Any, sample_weight: Any = None) -> Any:
        note(step, y, y_pred, sample_weight)
        return compute_metrics(x, y, y_pred, sample_weight=sample_weight)

    with within(step), patching.shadowed(model, "compute_metrics", noting):
        return build(model, *args, **kwargs)


def plan() -> list[patching.Patch]:
    patching.require(keras.losses.BinaryCrossentropy(name="probe"), "fn", "_fn_kwargs")
    return [patching.around(keras.Model, "_symbolic_build", _build)]
