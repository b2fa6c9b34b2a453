"""What a model's steps and runs have shown, for the read at the end of the epoch."""

import dataclasses
import weakref
from collections.abc import Callable
from typing import Any

from keras_metrics_ext.inputs.batch import Layout


@dataclasses.dataclass
class Journal:
    was_training: bool | None = None
    # Whether the last step was Keras's own, which feeds every compiled metric.
    was_stock: bool = False
    # The keys behind each vector in the logs.
    packed: dict[str, list[str]] = dataclasses.field(default_factory=dict)
    # For a custom step, by phase and by its key, the metric and the key that a value came from.
    origins: dict[tuple[bool, str], tuple[Any, str]] = dataclasses.field(default_factory=dict)
    # Each explains a NaN that a step could not, without waiting for its device.
    if_loss_is_nan: set[Callable[[], None]] = dataclasses.field(default_factory=set)
    # How the last step read each accumulator's batches. Another model may share the metric.
    layouts: dict[Any, Layout] = dataclasses.field(default_factory=dict)
    # Whether a `fit` is running, and whether the last one had validation data.
    is_fitting: bool = False
    fit_validates: bool = False
    # Whether a training epoch has begun whose values are still to be read.
    is_in_epoch: bool = False
    # How many batches an epoch has, by whether it is of training; None if that is unknown.
    batch_counts: dict[bool, int | None] = dataclasses.field(default_factory=dict)
    # What Keras is about to narrow, of the data of the `fit` or `evaluate` that is running.
    narrowing: Any = None
    # By phase, the metrics' constants as its steps were last compiled with them.
    constants: dict[str, list[Any]] = dataclasses.field(default_factory=dict)
    # Whether a JAX training step made a mask where no metric can reach it.
    has_lost_mask: bool = False


journals: weakref.WeakKeyDictionary[Any, Journal] = weakref.WeakKeyDictionary()
