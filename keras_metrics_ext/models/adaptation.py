"""What a layer's `adapt` changed."""

import dataclasses
import json
from collections.abc import Mapping
from typing import Any, cast

import keras
import numpy as np

from keras_metrics_ext.backend import device, on_host
from keras_metrics_ext.backend.types import NAN, Shape
from keras_metrics_ext.core.arrays import Data, prepared
from keras_metrics_ext.core.formats import FORMAT, FORMAT_KEY
from keras_metrics_ext.core.metric import Metric
from keras_metrics_ext.inputs.annotated import Heading, annotated, notes_of
from keras_metrics_ext.inputs.batch import Batch, Reader
from keras_metrics_ext.inputs.containers import as_tensor
from keras_metrics_ext.inputs.faults import findings_of
from keras_metrics_ext.inputs.gate import as_array
from keras_metrics_ext.state.view import Snapshot, StateView


@dataclasses.dataclass(frozen=True)
class Adaptation:
    """What `Threshold.adapt` or `Temperature.adapt` changed. It prints as a sentence.

    The gain is optimistic, since it is measured on the data that the layer was fitted to.

    >>> Threshold("f1").adapt([0, 1, 1, 0], [0.1, 0.3, 0.4, 0.2]).after
    {'f1': 1.0}

    Attributes:
        before: The metrics without the layer, by key. Decisions are made at a probability of 0.5.
        after: The same metrics with the layer.
        examples: The number of examples.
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
def checked_batch(reader: Reader, data: Data, y_pred: Any) -> Batch:
    """Read a batch, and raise on invalid values, which a layer must not learn from."""
    batch = reader.batch_of(data.call(y_pred), None)
    snapshot = Snapshot(batch.layout, None, findings_of(batch.faults, batch.hints))
    for finding, total in StateView(lambda _: snapshot).refusals(cast(Any, None)).items():
        raise ValueError(f"`adapt` cannot go on: {finding.describe(total)}")
    if not batch.reducer.live_examples().any():
        raise ValueError("`adapt` got no rows that count.")
    return batch


@on_host()
def as_scores(metric: Metric, y_true: Any, y_pred: Any, sample_weight: Any) -> tuple[Data, Any]:
    """Convert the data to arrays, with the scores in float32, as the layer will get them."""
    given = as_array(y_pred)
    _, data, (y_pred,), _ = prepared(metric, Data(y_true, sample_weight), [given])
    # The layer keeps its numbers in the order of its inputs, so the labels must follow those.
    columns, ordered = (notes_of(y).heading.columns for y in (given, y_pred))
    if columns and ordered and columns != ordered:
        places = np.array([ordered.index(name) for name in columns])
        labels = np.asarray(data.y_true)
        is_dense = labels.shape == y_pred.shape
        ids = np.nan_to_num(labels, nan=-1).astype(int)
        renumbered = np.where(
            (ids >= 0) & (ids < len(places)), np.argsort(places)[ids % len(places)], labels
        )
        data, y_pred = data._replace(y_true=labels[:, places] if is_dense else renumbered), given
    scores = as_tensor(y_pred).astype("float32")
    return data, annotated(scores, **notes_of(y_pred)._replace(heading=Heading())._asdict())


def arguments_read(y_pred: Any) -> dict[str, Any]:
    """Return what the model's loss says about these predictions, which the layer must remember."""
    convention = notes_of(y_pred).convention
    said = {
        "from_logits": convention.from_logits
        if convention.from_logits is not None
        else bool(convention.scale) or None,
        "axis": convention.axis,
        "task": convention.task,
    }
    return {name: value for name, value in said.items() if value is not None}


class AdaptedLayer(keras.layers.Layer):
    """Holds numbers that `adapt` sets and training leaves alone. They are NaN until then."""

    def __init__(self, **kwargs: Any) -> None:
        read = kwargs.pop("read_from_model", {})
        kwargs.pop(FORMAT_KEY, None)
        super().__init__(**kwargs | {"dtype": "float32", "autocast": False})
        self._remember(read)
        self.supports_masking = True
        self._is_adapted = False
        # Whether `adapt` or a file has set them, for where they cannot be looked at.
        self._has_numbers = False

    def _remember(self, read: Mapping[str, Any]) -> None:
        """Store what the model's loss says. It is kept as text, since Keras would track a dict."""
        self._read_as_text = json.dumps(dict(read))

    @property
    def _read(self) -> dict[str, Any]:
        return json.loads(self._read_as_text)

    def load_own_variables(self, store: Any) -> None:
        super().load_own_variables(store)
        self._has_numbers = not np.isnan(device.to_numpy(self.weights[0].value)).any()

    def _add_numbers(self, name: str, shape: tuple[int, ...]) -> keras.Variable:
        unset = keras.initializers.Constant(NAN)
        return self.add_weight(name=name, shape=shape, initializer=unset, trainable=False)

    def _numbers(self) -> np.ndarray:
        with device.outside_graph():
            values = device.to_numpy(self.weights[0].value) if self.built else np.array(NAN)
        self._refuse_if_unset(np.isnan(values))
        return np.array(values)

    def _check_adapted(self) -> None:
        with device.outside_graph():
            if not self._is_adapted and device.is_concrete(self.weights[0].value):
                self._numbers()
                self._is_adapted = True
        if not (
            self._is_adapted or self._has_numbers
        ):  # A compiled JAX step sees the numbers only when it runs.
            unset = keras.ops.sum(keras.ops.cast(keras.ops.isnan(self.weights[0]), "float32"))
            device.report(keras.ops.reshape(unset, (1,)), self._refuse_if_unset)

    def _refuse_if_unset(self, unset: np.ndarray) -> None:
        if unset.any():
            raise ValueError(f"Call `adapt(y_true, y_pred)` on this {type(self).__name__} first.")

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"read_from_model": self._read, FORMAT_KEY: FORMAT}

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape
