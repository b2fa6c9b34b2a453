"""Who is calling: Keras tells a metric nothing about that, so the call stack is asked."""

import sys
import warnings
from types import FrameType
from typing import Any

import keras

_STEPS = ("train_step", "test_step", "compute_metrics")


def caller(methods: tuple[str, ...], owner: type) -> Any:
    """The nearest instance of `owner` that is inside one of its `methods`, or None."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        if frame.f_code.co_name in methods:
            instance = frame.f_locals.get("self")
            if isinstance(instance, owner):
                return instance
        frame = frame.f_back
    return None


def in_step() -> bool:
    """Whether a model's step is running. Eager steps look like the end of an epoch otherwise."""
    return caller(_STEPS, keras.Model) is not None


def warn_if_mask_was_lost(name: str, shape: tuple[int | None, ...]) -> None:
    """Warn if the model in training masks an output like the one that came without a mask."""
    model = caller(("train_step",), keras.Model)
    for output in getattr(model, "outputs", None) or []:
        if getattr(output, "_keras_mask", None) is not None and (
            len(output.shape) == len(shape) and output.shape[-1] == shape[-1]
        ):
            warnings.warn(
                f"On JAX, Keras drops the mask in training steps, so the training value of "
                f"`{name}` counts padding (validation is right). Pass `ignore_class=`, or use "
                "`weighted_metrics=` with zero weights on the padding.",
                stacklevel=2,
            )
            return


def warn_if_averaged_per_batch(key: str, class_name: str) -> None:
    if caller(("update_state",), keras.metrics.MeanMetricWrapper) is not None:
        warnings.warn(
            f"`{key}` is called inside a function that Keras averages over batches, so History "
            f"will not hold its value for the epoch. Compile with `{class_name}(...)` instead.",
            stacklevel=3,
        )
