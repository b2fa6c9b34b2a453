"""What is known about a model's training steps, or about its test steps."""

import weakref
from collections.abc import Callable, Iterable
from typing import Any

import keras

from keras_metrics_ext.inputs.batch import Layout
from keras_metrics_ext.keras_hooks import patching
from keras_metrics_ext.keras_hooks.outputs import Output, flat_outputs, outputs_of


def has_keras_own(model: Any, methods: Iterable[str]) -> bool:
    """Return whether the user has overridden none of these methods."""
    return all(
        getattr(type(model), name, None) is getattr(keras.Model, name, None)
        and not patching.has_users_own(model, name)
        for name in methods
    )


class Phase:
    """Lives as long as the function that Keras made for the phase, which may be a compiled graph.

    Args:
        model: It is held weakly, because it holds the phase.
        training: None for a call of `compute_metrics` outside Keras's steps.
        zeros_are_padding: False if a weight of 0 comes from `class_weight` or from rounding.
    """

    def __init__(self, model: Any, training: bool | None, zeros_are_padding: bool = True) -> None:
        self.model = weakref.ref(model)
        self.training = training
        self.zeros_are_padding = zeros_are_padding
        self.steps_per_execution: int | None = (
            None if training is None else model.steps_per_execution
        )
        step = ("train_step" if training else "test_step", "compute_metrics")
        is_stock = training is not None and has_keras_own(model, step)
        # Whether only Keras's own code sees the logs of a step.
        self.has_stock_logs = is_stock and has_keras_own(model, ["get_metrics_result"])
        # Whether the metrics are sure to get the very tensors that the loss gets.
        self.feeds_loss_and_metrics_alike = is_stock and has_keras_own(
            model, ["compute_loss", "compute_loss_and_updates"]
        )
        # The loss objects that the user's own code may call.
        self.watched_losses: list[Any] = []
        # The values that the metrics hold fixed in this phase's graph.
        self.constants: list[Any] = []
        # The keys behind each vector in a step's logs.
        self.packed: dict[str, list[str]] = {}
        # For each key that a custom step logs, the metric and the key that its value came from.
        self.origins: dict[str, tuple[Any, str]] = {}
        # How the traced step reads each accumulator's batches. The other phase may differ.
        self.layouts: dict[Any, Layout] = {}
        # Each explains a NaN loss that a step could not, without waiting for its device.
        self.if_loss_is_nan: set[Callable[[], None]] = set()
        # Whether a JAX training step made a mask where no metric can reach it.
        self.has_lost_mask = False
        self._outputs: list[Output] = []
        # Each metric of the model by id, and whether it came through `compile`.
        self._metrics: dict[int, tuple[Any, bool]] = {}

    def outputs(self, y_pred: Any) -> list[Output]:
        if len(self._outputs) != len(flat_outputs(y_pred)):
            self._outputs = outputs_of(self.model(), y_pred)
        return self._outputs

    def sole_output(self, y_pred: Any) -> Output:
        """Describe a tensor that a loss got directly. Of several outputs, it could be any."""
        has_several = len(getattr(self.model(), "outputs", None) or ()) > 1
        return Output() if has_several else self.outputs(y_pred)[0]

    def owns(self, metric: Any) -> bool:
        if id(metric) not in self._metrics:  # The metric may have been built since the last look.
            held: Any = getattr(self.model(), "metrics", ())
            self._metrics = {
                id(each): (each, each is not outer)
                for outer in held
                for each in getattr(outer, "metrics", [outer])
            }
        return id(metric) in self._metrics

    def is_compiled(self, metric: Any) -> bool:
        return self.owns(metric) and self._metrics[id(metric)][1]
