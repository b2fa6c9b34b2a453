"""What a layer's `adapt` changed."""

import dataclasses
from typing import Any

import keras
import numpy as np

from keras_metrics_ext.backend import device, on_host
from keras_metrics_ext.backend.types import NAN, Shape
from keras_metrics_ext.inputs.batch import Batch, Reader
from keras_metrics_ext.inputs.call import Call


@dataclasses.dataclass(frozen=True)
class Adaptation:
    """Some metrics on the data that a layer was adapted to. It prints as a sentence.

    The gain is optimistic, since it is measured on the data that it was chosen for.

    Attributes:
        before: By key, the values without the layer; for decisions, at a probability of 0.5.
        after: Those with it.
        examples: How many there were.
    """

    before: dict[str, float]
    after: dict[str, float]
    examples: int

    def __repr__(self) -> str:
        changes = (f"{key} from {x:.4g} to {self.after[key]:.4g}" for key, x in self.before.items())
        return (
            f"On the {self.examples:,} examples it was adapted to, this takes "
            f"{', '.join(changes)}. That is optimistic: judge it on other data."
        )


@on_host()
def checked_batch(reader: Reader, y_true: Any, y_pred: Any, sample_weight: Any) -> Batch:
    """A layer must not learn from bad values, so they raise."""
    batch = reader.batch_of(Call.of(y_true, y_pred, sample_weight), None)
    for fault, count in batch.faults.items():
        if count:
            raise ValueError(f"`adapt` {fault.describe(float(count))}")
    if not batch.reducer.live_examples().any():
        raise ValueError("`adapt` got no rows that count.")
    return batch


class AdaptedLayer(keras.layers.Layer):
    """Holds numbers that `adapt` sets and training leaves alone. They are NaN until then."""

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs | {"dtype": "float32", "autocast": False})
        self.supports_masking = True
        self._is_adapted = False

    def _add_numbers(self, name: str, shape: tuple[int, ...]) -> keras.Variable:
        unset = keras.initializers.Constant(NAN)
        return self.add_weight(name=name, shape=shape, initializer=unset, trainable=False)

    def _numbers(self) -> np.ndarray:
        with device.outside_graph():
            values = device.to_numpy(self.weights[0].value) if self.built else np.array(NAN)
        if np.isnan(values).any():
            raise ValueError(f"Call `adapt(y_true, y_pred)` on this {type(self).__name__} first.")
        return np.array(values)

    def _check_adapted(self) -> None:
        """A compiled JAX step cannot see the numbers, and gives NaN."""
        with device.outside_graph():
            if not self._is_adapted and device.is_concrete(self.weights[0].value):
                self._numbers()
                self._is_adapted = True

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape
