"""What a model's loss and last activation say about each of its outputs."""

import collections
import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import keras

from keras_metrics_ext.backend.types import Shape
from keras_metrics_ext.inputs.conventions import UNKNOWN, Convention
from keras_metrics_ext.inputs.inputs import channel_axis
from keras_metrics_ext.inputs.shapes import fits
from keras_metrics_ext.keras_hooks.last_activation import Head, heads_of
from keras_metrics_ext.keras_hooks.losses import convention_of_loss, is_custom, loss_of

# With two axes this long and no layer to go by, an array may be a mask of one label.
_SIDE = 8


def for_each_output(given: Any, y_pred: Any, names: Sequence[str] | None = None) -> list[Any]:
    """Order losses, labels or weights, as `compile` and `fit` take them, like the flat outputs."""
    if not isinstance(given, Mapping | list | tuple):
        return [given] * len(flat_outputs(y_pred))
    count = len(flat_outputs(y_pred))
    if isinstance(given, Mapping) and isinstance(y_pred, Mapping):
        keys = y_pred if isinstance(y_pred, collections.OrderedDict) else sorted(y_pred)
        return [each for key in keys for each in for_each_output(given.get(key), y_pred[key])]
    if isinstance(given, Mapping) and names and len(names) == count and given.keys() <= {*names}:
        return [given.get(name) for name in names]
    flat = keras.tree.flatten(given)
    return flat if len(flat) == count else [None] * count


def flat_outputs(y_pred: Any) -> list[Any]:
    return [y_pred] if hasattr(y_pred, "shape") else keras.tree.flatten(y_pred)


def shape_of(output: Any) -> Shape:
    """Return a tensor's static shape with an open batch size; `()` if it has no known rank."""
    shape = getattr(output, "shape", ())
    return (None, *tuple(shape)[1:]) if getattr(shape, "rank", 0) is not None and len(shape) else ()


def _fallback_task(head: Head, shape: Shape, axis: int | None) -> Any:
    """Tell what several units mean if the loss takes them one by one and they are not one-hot."""
    if head.squashing == "softmax" or len(shape) < 2:
        return None
    width = shape[channel_axis(axis, shape)]
    if width == 1:
        return None
    # One unit at each position may have lost its axis, and then looks like multi-label output.
    may_be_positions = head.units == 1 or any(fits(each, (*shape, 1)) for each in head.candidates)
    may_be_labels = head.units == width or any(each[-1] == width for each in head.candidates)
    if may_be_positions:
        return None if may_be_labels else "binary"
    is_mask = len(shape) > 2 and all(size is None or size >= _SIDE for size in shape[1:])
    return "multilabel" if may_be_labels or not is_mask else None


class Output(NamedTuple):
    """One of a model's outputs."""

    # What its loss says.
    said: Convention = UNKNOWN
    head: Head = Head(is_seen=False)
    has_custom_loss: bool = False

    def tagged(self, is_squashed: bool) -> "Output":
        """Add what Keras's tag in the real forward pass shows about a hidden last activation."""
        if self.head.is_seen or not is_squashed:
            return self
        squashing: Any = "softmax" if self.said.are_exclusive else "sigmoid"
        return self._replace(head=self.head._replace(squashing=squashing, is_seen=True))

    def convention(self, shape: Shape) -> Convention:
        return _convention(self, shape)


@functools.lru_cache(256)
def _convention(output: Output, shape: Shape) -> Convention:
    said, head, has_custom_loss = output
    scale = None if head.squashing else said.scale
    is_by_unit = said.are_exclusive is False and not said.task
    found = dataclasses.replace(
        said,
        scale=scale,
        ends_in=head.squashing,
        may_be_probabilities=bool(scale) and not head.is_seen,
        may_hide_padding=has_custom_loss and said.ignore_class is None,
        fallback_task=_fallback_task(head, shape, said.axis) if is_by_unit else None,
    )
    return UNKNOWN if found == UNKNOWN else found


def outputs_of(model: Any, y_pred: Any) -> list[Output]:
    """Read the model as it is now. `y_pred` gives the structure of its outputs."""
    losses = for_each_output(loss_of(model), y_pred, getattr(model, "output_names", None))
    heads = heads_of(model, len(losses))
    return [
        Output(convention_of_loss(loss), head, loss is not None and is_custom(loss))
        for loss, head in zip(losses, heads, strict=True)
    ]


def loss_of_output(model: Any, output: str | int | None) -> Any:
    """Find an output's loss by its name or place, where the model's outputs are not at hand."""
    loss = loss_of(model)
    if not isinstance(loss, Mapping | list | tuple):
        return loss
    keys = list(loss if isinstance(loss, Mapping) else getattr(model, "output_names", None) or ())
    losses = list(loss.values() if isinstance(loss, Mapping) else loss)
    place = keys.index(output) if output in keys else 0 if len(losses) == 1 else output
    return losses[place] if isinstance(place, int) and place < len(losses) else None
