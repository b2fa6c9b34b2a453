"""Carries masks across `value_and_grad` in JAX training steps, for our metrics alone.

Keras keeps a JAX array's mask by the array's identity, which differentiation does not preserve.
"""

import dataclasses
import functools
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import keras

from keras_metrics_ext.backend import device
from keras_metrics_ext.core.family import leaves_of
from keras_metrics_ext.keras_hooks import compiled, patching
from keras_metrics_ext.state.step import current_step, within


class _Carried(NamedTuple):
    y_pred: Any
    masks: list[Any]


def _train_step(train_step: Callable[..., Any], model: Any, *args: Any, **kwargs: Any) -> Any:
    step = current_step()
    if step is None or step.model is not model:
        return train_step(model, *args, **kwargs)
    deliver = functools.partial(_deliver, model.compute_metrics)
    with (
        within(dataclasses.replace(step, masks={})),
        patching.shadowed(model, "compute_metrics", deliver),
    ):
        return train_step(model, *args, **kwargs)


def _carry(compute: Callable[..., Any], model: Any, *args: Any, **kwargs: Any) -> Any:
    loss, (unscaled, y_pred, *rest) = outputs = compute(model, *args, **kwargs)
    step = current_step()
    if step is None or step.model is not model or not step.training:
        return outputs
    masks = [device.mask_of(output) for output in keras.tree.flatten(y_pred)]
    if all(mask is None for mask in masks):
        return outputs
    is_stock = type(model).compute_loss_and_updates is keras.Model.compute_loss_and_updates
    if step.masks is not None and is_stock:
        return loss, (unscaled, _Carried(y_pred, masks), *rest)
    # A user's own code takes what is returned, and expects Keras's structure.
    leaves = [leaf for entry in compiled.ours_in(model) for leaf in leaves_of(entry.metric)]
    if any(getattr(leaf, "ignore_class", None) is None for leaf in leaves):
        warnings.warn(
            "On JAX, a step that takes its own gradient drops the mask, so training values count "
            "padding (validation is right). Pass `ignore_class=` to the metrics, or use "
            "`weighted_metrics=` with zero weights on the padding.",
            stacklevel=2,
        )
    return outputs


def _deliver(
    compute_metrics: Callable[..., Any], x: Any, y: Any, y_pred: Any, *args: Any, **kwargs: Any
) -> Any:
    if isinstance(y_pred, _Carried) and (step := current_step()):
        y_pred, masks = y_pred
        step.masks = dict(zip(map(id, keras.tree.flatten(y_pred)), masks, strict=True))
    return compute_metrics(x, y, y_pred, *args, **kwargs)


def plan() -> list[patching.Patch]:
    if keras.backend.backend() != "jax":
        return []
    return [
        patching.around(keras.Model, "train_step", _train_step),
        patching.around(keras.Model, "compute_loss_and_updates", _carry),
    ]
