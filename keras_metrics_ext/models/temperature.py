"""A layer that makes probabilities as sure as they deserve to be."""

import math
import warnings
from typing import Any

import keras
import numpy as np

from keras_metrics_ext.backend import device, on_host
from keras_metrics_ext.backend.types import Shape, Tensor
from keras_metrics_ext.classification.probabilities import LogLoss
from keras_metrics_ext.core.family import statistics_of
from keras_metrics_ext.core.registry import saveable
from keras_metrics_ext.core.types import Task
from keras_metrics_ext.evaluation.evaluate import evaluate
from keras_metrics_ext.inputs.containers import as_tensor
from keras_metrics_ext.inputs.faults import UndefinedMetricWarning
from keras_metrics_ext.inputs.gathered import as_output
from keras_metrics_ext.models.adaptation import Adaptation, AdaptedLayer, checked_batch

_WIDEST = 100.0
# The nearest that a float32 probability comes to 0 and to 1 without reaching it.
_LEAST_CHANCE = float(np.finfo("float32").tiny)
_LEAST_DOUBT = 2.0**-25


@saveable
class Temperature(AdaptedLayer):
    """Divides logits by one number, and outputs probabilities. No prediction changes its class.

    It is saved in `.keras`, and exported as plain operations, so a server needs nothing of ours.

    >>> layer = Temperature(from_logits=True)
    >>> _ = layer.adapt([1, 1, 1, 0], [4.0, 4.0, 4.0, 4.0])
    >>> round(layer.temperature, 2)
    3.64

    Args:
        from_logits: Whether the inputs are logits, and not probabilities.
        task: "multilabel" for several sigmoid outputs, and "binary" for a map of one with no
            channel axis. Otherwise several outputs are one softmax, along the last axis.
        ignore_class: Positions whose `y_true` is this value are left out of `adapt`.
        **kwargs: As for any layer.

    References:
        Guo et al. (2017), On calibration of modern neural networks.
    """

    def __init__(
        self,
        from_logits: bool = False,
        *,
        task: Task | None = None,
        ignore_class: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        checked_by = LogLoss(from_logits=from_logits, task=task, ignore_class=ignore_class)
        self.from_logits = checked_by.from_logits
        self.task = checked_by.task
        self.ignore_class = checked_by.ignore_class

    def build(self, input_shape: Shape) -> None:
        self._temperature = self._add_numbers("temperature", ())

    @property
    def temperature(self) -> float:
        """Above 1, the model was too sure."""
        return float(self._numbers())

    def _is_softmax(self, shape: Shape) -> bool:
        is_two_units = self.task == "binary" and shape[1:] == (2,)
        return (
            is_two_units or self.task in (None, "multiclass") and shape[1:][-1:] not in ((), (1,))
        )

    def _logits(self, inputs: Tensor) -> Tensor:
        inputs = keras.ops.cast(inputs, "float32")
        if self.from_logits:
            return inputs
        logs = keras.ops.log(keras.ops.maximum(inputs, _LEAST_CHANCE))
        if self._is_softmax(tuple(inputs.shape)):
            return logs
        return logs - keras.ops.log(keras.ops.maximum(1.0 - inputs, _LEAST_DOUBT))

    def call(self, inputs: Tensor) -> Tensor:
        self._check_adapted()
        logits = self._logits(inputs) / self._temperature
        if self._is_softmax(tuple(inputs.shape)):
            return keras.ops.softmax(logits, axis=-1)
        return keras.ops.sigmoid(logits)

    def adapt(self, y_true: Any, y_pred: Any, sample_weight: Any = None) -> Adaptation:
        """Find the temperature with the least log loss, on data that the model was not trained on.

        Returns:
            What it changed on this data, which is optimistic.
        """
        from scipy import optimize

        options: Any = {"task": self.task, "ignore_class": self.ignore_class, "axis": -1}
        (statistic,) = statistics_of(LogLoss(from_logits=self.from_logits, **options))
        checked_batch(statistic.reader, y_true, y_pred, sample_weight)
        with on_host():
            given = as_tensor(y_pred).astype("float32")
        logits = device.to_numpy(self._logits(given)).astype("float64")

        def scored(keys: list[str], log_temperature: float) -> dict[str, float]:
            cooled = as_output(logits / math.exp(log_temperature), device.mask_of(y_pred))
            return evaluate(keys, y_true, cooled, sample_weight, from_logits=True, **options)

        reach = math.log(_WIDEST)
        best = optimize.minimize_scalar(
            lambda guess: scored(["log_loss"], guess)["log_loss"],
            bounds=(-reach, reach),
            options={"xatol": 1e-7},
        ).x
        if abs(best) > 0.999 * reach or scored(["log_loss"], best)["log_loss"] < 1e-9:
            cause = "no prediction is wrong" if best < 0 else "the scores are no better than chance"
            message = (
                f"No temperature is best, as {cause}. `adapt` stopped at {math.exp(best):.3g}."
            )
            warnings.warn(message, UndefinedMetricWarning, stacklevel=2)
        if not self.built:
            self.build((None, *given.shape[1:]))
        self._temperature.assign(math.exp(best))
        before, after = (scored(["log_loss", "ece"], guess) for guess in (0.0, best))
        return Adaptation(before, after, len(given))

    def get_config(self) -> dict[str, Any]:
        own = {name: getattr(self, name) for name in ("from_logits", "task", "ignore_class")}
        return super().get_config() | own
