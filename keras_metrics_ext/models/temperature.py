"""A layer that makes probabilities as sure as they deserve to be."""

import math
from collections.abc import Callable
from typing import Any, Self

import keras
import numpy as np

from keras_metrics_ext.backend import device, on_host
from keras_metrics_ext.backend.types import Shape, Tensor
from keras_metrics_ext.classification.probabilities import LogLoss
from keras_metrics_ext.classification.readers.scores import soft_targets
from keras_metrics_ext.core.arguments import FLAG, checked
from keras_metrics_ext.core.formats import migrated
from keras_metrics_ext.core.registry import saveable
from keras_metrics_ext.core.types import IgnoreClass, Task
from keras_metrics_ext.evaluation.evaluate import evaluate
from keras_metrics_ext.inputs.annotated import annotated, notes_of
from keras_metrics_ext.inputs.batch import Batch
from keras_metrics_ext.inputs.faults import UndefinedMetricWarning
from keras_metrics_ext.inputs.user_warnings import warn
from keras_metrics_ext.models import platt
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


def _best_temperature(log_loss: Callable[[float], float]) -> float:
    from scipy import optimize

    reach = math.log(_WIDEST)
    found = optimize.minimize_scalar(
        lambda x: log_loss(math.exp(x)), bounds=(-reach, reach), options={"xatol": 1e-7}
    )
    return math.exp(found.x)


@saveable
class Temperature(AdaptedLayer):
    """Divides logits by one number, and outputs probabilities. No prediction changes its class.

    With `bias=True` it is Platt scaling, which also adds an offset and so may change a class.

    It is saved in `.keras`, and exported as plain operations, so a server needs nothing of ours.

    >>> layer = Temperature(from_logits=True)
    >>> _ = layer.adapt([1, 1, 1, 0], [4.0, 4.0, 4.0, 4.0])
    >>> round(layer.temperature, 2)
    3.64

    Args:
        from_logits: Whether the inputs are logits, and not probabilities; by default as the
            `predictions` that it is adapted to say.
        task: "multilabel" for several sigmoid outputs, and "binary" for a mask with no
            channel axis. Otherwise several outputs are one softmax.
        ignore_class: Positions whose `y_true` is this value are left out of `adapt`.
        axis: That of the classes; by default the loss's, or the last.
        bias: Whether to learn an offset too, one for each class or label. It corrects a model
            that was trained with class weights or on resampled data.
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
        bias: bool = False,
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
        self.bias = checked("bias", FLAG, bias)

    def _setting(self, name: str) -> Any:
        return self._read.get(name) if getattr(self, name) is None else getattr(self, name)

    def build(self, input_shape: Shape) -> None:
        self._temperature = self._add_numbers("temperature", ())
        if self.bias:
            self._offsets = self._add_numbers("offsets", self._shape_of_offsets(tuple(input_shape)))

    def _shape_of_offsets(self, shape: Shape) -> tuple[int, ...]:
        """Return a shape that broadcasts one offset for each class or label over the inputs."""
        is_one_label = self._setting("task") == "binary" and not self._is_softmax(shape)
        if len(shape) < 2 or is_one_label:
            return (1,)
        axis = (self._setting("axis") or -1) % len(shape)
        return (shape[axis] or 1, *[1] * (len(shape) - 1 - axis))

    @property
    def offsets(self) -> np.ndarray:
        """Return what is added to each class's logit after the division. It is 0 without `bias`."""
        self._numbers()
        return np.ravel(device.to_numpy(self._offsets.value)) if self.bias else np.zeros(1)

    @property
    def temperature(self) -> float:
        """Return the temperature. Above 1, the model was overconfident."""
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
        logits = logits + self._offsets if self.bias else logits
        if self._is_softmax(tuple(inputs.shape)):
            return keras.ops.softmax(logits, axis=self._setting("axis") or -1)
        return keras.ops.sigmoid(logits)

    def adapt(self, y_true: Any, y_pred: Any, sample_weight: Any = None) -> Adaptation:
        """Find the temperature with the least log loss, on data that the model was not trained on.

        Returns:
            What it changed on this data, which is optimistic.
        """
        data, given = as_scores(LogLoss(), y_true, y_pred, sample_weight)
        self._remember(arguments_read(given))
        options: Any = {"task": self._setting("task"), "axis": self._setting("axis") or -1}
        options["ignore_class"] = self.ignore_class
        notes = notes_of(given)
        # A temperature is how margins become probabilities.
        from_logits = True if notes.convention.scale == "margins" else self.from_logits
        (statistic,) = LogLoss(from_logits=from_logits, **options)._statistics
        batch = checked_batch(statistic.reader, data, given)
        logits = device.to_numpy(self._logits(np.asarray(given))).astype("float64")

        def scored(keys: list[str], temperature: float, offsets: Any = 0.0) -> dict[str, float]:
            cooled = logits / temperature + offsets
            cooled = annotated(cooled, mask=notes.mask, convention=notes.convention.of_labels())
            return evaluate(
                keys, data.y_true, cooled, data.sample_weight, from_logits=True, **options
            )

        if self.bias:
            temperature, offsets = self._platt(logits, batch)
        else:
            temperature = _best_temperature(lambda t: scored(["log_loss"], t)["log_loss"])
            offsets = np.zeros(())
        before, after = (scored(["log_loss", "ece"], *x) for x in ((1.0,), (temperature, offsets)))
        is_at_an_end = not 1.005 / _WIDEST < temperature < 0.995 * _WIDEST
        if is_at_an_end or after["log_loss"] < 1e-9:
            is_perfect = 0 < temperature < 1
            cause = (
                "no prediction is wrong" if is_perfect else "the scores are no better than chance"
            )
            message = f"No temperature is best, as {cause}. `adapt` stopped at {temperature:.3g}."
            warn(message, UndefinedMetricWarning)
        if not self.built:
            self.build((None, *given.shape[1:]))
        self._temperature.assign(temperature)
        if self.bias:
            self._offsets.assign(offsets)
        self._has_numbers = True
        return Adaptation(before, after, len(given))

    @on_host()
    def _platt(self, logits: np.ndarray, batch: Batch) -> tuple[float, np.ndarray]:
        shape = self._shape_of_offsets(logits.shape)
        columns = np.moveaxis(logits, -len(shape), -1).reshape(-1, shape[0])
        if shape == (1,):
            columns = logits.reshape(-1, 1)
        targets = soft_targets(batch)
        if targets.shape[1] < shape[0]:  # The reader has made one label of two units.
            targets = np.concatenate([1 - targets, targets], axis=1)
        weights = batch.reducer.weighted(np.ones(targets.shape), batch.known)
        slope, offsets = platt.fitted(columns, targets, weights, self._is_softmax(logits.shape))
        return 1 / (slope or _LEAST_CHANCE), offsets.reshape(shape)

    def get_config(self) -> dict[str, Any]:
        own = {
            name: getattr(self, name)
            for name in ("from_logits", "task", "ignore_class", "axis", "bias")
        }
        return super().get_config() | own

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        return cls(**migrated(config))
