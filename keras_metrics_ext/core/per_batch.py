"""Refuses one of our metrics inside a plain function, which Keras would average over batches."""

import sys
from types import FrameType

import keras

from keras_metrics_ext.core.protocol import AbstractMetric
from keras_metrics_ext.inputs.user_warnings import warn


def _is_inside_a_plain_metric() -> bool:
    """Look at the call stack, since Keras tells a function nothing about who calls it."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        if frame.f_code.co_name in ("update_state", "__call__"):
            caller = frame.f_locals.get("self")
            if isinstance(caller, keras.losses.Loss):  # A loss is a mean over batches by design.
                return False
            if isinstance(caller, keras.metrics.MeanMetricWrapper):
                return True
        frame = frame.f_back
    return False


def check_not_averaged(metric: AbstractMetric, sees_one_batch: bool) -> None:
    """Raise if Keras would average this metric's values, unless that gives its epoch's value.

    Args:
        metric: The metric that is being called.
        sees_one_batch: False if its state also holds earlier batches.
    """
    if not _is_inside_a_plain_metric():
        return
    cause = f"`{metric.name}` is called inside a function that Keras averages over batches"
    advice = (
        f"Compile with `{type(metric).__name__}(...)` itself, or with "
        "`kme.from_function(your_function)`, which calls it once on the whole epoch."
    )
    if not sees_one_batch:
        raise ValueError(f"{cause}, and nothing resets it between epochs. {advice}")
    if not metric._is_mean:
        raise ValueError(f"{cause}, which is not its value for the epoch. {advice}")
    warn(f"{cause}, so a smaller last batch weighs too much. {advice}")
