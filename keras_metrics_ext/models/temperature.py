"""A layer that makes probabilities as sure as they deserve to be."""

import math
import warnings
from typing import Any, Self

import keras
import numpy as np

from keras_metrics_ext.backend import device
from keras_metrics_ext.backend.types import Shape, Tensor
from keras_metrics_ext.classification.probabilities import LogLoss
from keras_metrics_ext.core.formats import migrated
from keras_metrics_ext.core.registry import saveable
from keras_metrics_ext.core.types import IgnoreClass, Task
from keras_metrics_ext.evaluation.evaluate import evaluate
from keras_metrics_ext.inputs.annotated import annotated, notes_of
from keras_metrics_ext.inputs.faults import UndefinedMetricWarning
from keras_metrics_ext.models.adaptation import (
    Adaptation,
    AdaptedLayer,
    arguments_read,
    as_scores,
    checked_batch,
)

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
        from_logits: Whether the inputs are logits, and not probabilities; by default as the
            `predictions` that it is adapted to say.
        task: "multilabel" for several sigmoid outputs, and "binary" for a map of one with no
            channel axis. Otherwise several outputs are one softmax.
        ignore_class: Positions whose `y_true` is this value are left out of `adapt`.
        axis: That of the classes; by default the loss's, or the last.
        **kwargs: As for any layer.

    References:
        Guo et al. (2017), On calibration of modern neural networks.
    """

    def __init__(
        self,
        from_logits: bool | None = None,
        *,
        task: Task | None = None,
        ignore_class: IgnoreClass = None,
        axis: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        checked_by = LogLoss(
            from_logits=from_logits, task=task, ignore_class=ignore_class, axis=axis
        )
        self.from_logits = checked_by.from_logits
        self.task = checked_by.task
        self.ignore_class = checked_by.ignore_class
        self.axis = checked_by.axis

    def _setting(self, name: str) -> Any:
        return self._read.get(name) if getattr(self, name) is None else getattr(self, name)

    def build(self, input_shape: Shape) -> None:
        self._temperature = self._add_numbers("temperature", ())

    @property
    def temperature(self) -> float:
        """Above 1, the model was too sure."""
        return float(self._numbers())

    def _is_softmax(self, shape: Shape) -> bool:
        task = self._setting("task")
        if task == "binary":
            return shape[1:] == (2,)
        return task != "multilabel" and len(shape) > 1 and shape[self._setting("axis") or -1] != 1

    def _logits(self, inputs: Tensor) -> Tensor:
        inputs = keras.ops.cast(inputs, "float32")
        if self._setting("from_logits"):
            return inputs
        logs = keras.ops.log(keras.ops.maximum(inputs, _LEAST_CHANCE))
        if self._is_softmax(tuple(inputs.shape)):
            return logs
        return logs - keras.ops.log(keras.ops.maximum(1.0 - inputs, _LEAST_DOUBT))

    def call(self, inputs: Tensor) -> Tensor:
        self._check_adapted()
        logits = self._logits(inputs) / self._temperature
        if self._is_softmax(tuple(inputs.shape)):
            return keras.ops.softmax(logits, axis=self._setting("axis") or -1)
        return keras.ops.sigmoid(logits)

    def adapt(self, y_true: Any, y_pred: Any, sample_weight: Any = None) -> Adaptation:
        """Find the temperature with the least log loss, on data that the model was not trained on.

        Returns:
            What it changed on this data, which is optimistic.
        """
        from scipy import optimize

        data, given = as_scores(LogLoss(), y_true, y_pred, sample_weight)
        self._remember(arguments_read(given))
        options: Any = {"task": self._setting("task"), "axis": self._setting("axis") or -1}
        options["ignore_class"] = self.ignore_class
        notes = notes_of(given)
        # A temperature is how margins become probabilities.
        from_logits = True if notes.convention.scale == "margins" else self.from_logits
        (statistic,) = LogLoss(from_logits=from_logits, **options)._statistics
        checked_batch(statistic.reader, data, given)
        logits = device.to_numpy(self._logits(np.asarray(given))).astype("float64")

        def scored(keys: list[str], log_temperature: float) -> dict[str, float]:
            cooled = logits / math.exp(log_temperature)
            cooled = annotated(cooled, mask=notes.mask, convention=notes.convention.of_labels())
            return evaluate(
                keys, data.y_true, cooled, data.sample_weight, from_logits=True, **options
            )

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
        self._has_numbers = True
        before, after = (scored(["log_loss", "ece"], guess) for guess in (0.0, best))
        return Adaptation(before, after, len(given))

    def get_config(self) -> dict[str, Any]:
        own = {
            name: getattr(self, name) for name in ("from_logits", "task", "ignore_class", "axis")
        }
        return super().get_config() | own

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        return cls(**migrated(config))
