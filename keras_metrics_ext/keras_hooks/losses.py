"""What each of Keras's losses says of the predictions and the labels that it takes."""

import dataclasses
import functools
from typing import Any

import keras

from keras_metrics_ext.classification.soft_loss import SoftLoss
from keras_metrics_ext.inputs.conventions import NO_PADDING, UNKNOWN, Convention

# By the name of the function behind the loss, and what it takes unless it is told otherwise.
_EXCLUSIVE = Convention(are_exclusive=True, axis=-1)
_UNIT_BY_UNIT = Convention(are_exclusive=False)
_HINGE = Convention("margins", are_exclusive=False, has_signed_labels=True)
_BY_FUNCTION = {
    "binary_crossentropy": _UNIT_BY_UNIT,
    "binary_focal_crossentropy": _UNIT_BY_UNIT,
    "categorical_crossentropy": _EXCLUSIVE,
    "categorical_focal_crossentropy": _EXCLUSIVE,
    "categorical_generalized_cross_entropy": _EXCLUSIVE,
    "categorical_hinge": dataclasses.replace(_EXCLUSIVE, scale="margins"),
    "ctc": Convention(ctc_blank=0),
    "dice": _UNIT_BY_UNIT,
    "hinge": _HINGE,
    "kl_divergence": _EXCLUSIVE,
    "sparse_categorical_crossentropy": _EXCLUSIVE,
    "sparse_categorical_focal_crossentropy": _EXCLUSIVE,
    "squared_hinge": _HINGE,
    "tversky": _UNIT_BY_UNIT,
}
# Their `axis` is what they sum over.
_OVERLAPS = ("dice", "tversky")


def _is_keras_own(function: Any) -> bool:
    return getattr(function, "__module__", "").startswith("keras.")


def _function_and_options(loss: Any) -> tuple[Any, dict[str, Any]]:
    if isinstance(loss, functools.partial):
        function, options = _function_and_options(loss.func)
        return function, options | loss.keywords
    if isinstance(loss, keras.losses.Loss):
        # A subclass with a `call` of its own may do anything to the predictions first.
        if not (_is_keras_own(type(loss).call) and _is_keras_own(type(loss).__call__)):
            return None, {}
        function, options = _function_and_options(getattr(loss, "fn", None))
        return function, options | getattr(loss, "_fn_kwargs", {})
    return loss, {}


def _of_soft_loss(metric: Any) -> Convention:
    return Convention(
        scale="logits" if metric.from_logits else None,
        are_exclusive=metric.task != "multilabel" and metric.threshold is None,
        axis=metric.axis,
        task=None if metric.task == "multiclass" else metric.task,
        ignore_class=None if metric.ignore_class == NO_PADDING else metric.ignore_class,
    )


def convention_of_loss(loss: Any) -> Convention:
    """Return what a loss says about its output. It takes anything that `compile` takes for one."""
    if isinstance(loss, SoftLoss):
        return _of_soft_loss(loss.metric)
    if isinstance(loss, str) and loss.lower() in ("crossentropy", "ce"):
        return _EXCLUSIVE  # Keras takes the binary one for a single unit, where this fits too.
    if isinstance(loss, str | dict | type):
        loss = keras.losses.get(loss)
    function, options = _function_and_options(loss)
    name = getattr(function, "__name__", "")
    if not _is_keras_own(function) or name not in _BY_FUNCTION:
        return UNKNOWN
    usual = _BY_FUNCTION[name]
    axis = options.get("axis")
    return dataclasses.replace(
        usual,
        scale="logits" if options.get("from_logits") else usual.scale,
        axis=axis
        if isinstance(axis, int) and axis not in (-1, 0) and name not in _OVERLAPS
        else usual.axis,
        ignore_class=options.get("ignore_class"),
    )


def is_custom(loss: Any) -> bool:
    """Return whether an output's loss is the user's own code, or was not given to `compile`."""
    if isinstance(loss, str | SoftLoss):
        return isinstance(loss, str) and ">" in loss  # A saved file's name for a user's function.
    if isinstance(loss, dict | type):
        loss = keras.losses.get(loss)
    return not _is_keras_own(_function_and_options(loss)[0])


def loss_of(model: Any) -> Any:
    """Return what `compile` got as `loss`. Keras's `Distiller` keeps that to itself."""
    if getattr(model, "_compile_loss", None) is not None:
        return model.loss
    return getattr(model, "_student_loss", None)
