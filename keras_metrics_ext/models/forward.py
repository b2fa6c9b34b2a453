"""One batch through a model, with the mask that `predict_on_batch` would drop."""

from collections.abc import Callable, Container, Mapping
from typing import Any

import keras
import numpy as np

from keras_metrics_ext.backend import device
from keras_metrics_ext.core.arguments import refusal
from keras_metrics_ext.inputs.gathered import as_output, is_one_prediction
from keras_metrics_ext.keras_hooks.layers import may_make_a_mask
from keras_metrics_ext.models.batches import ModelBatch, as_arrays


class _ModelOutputs(keras.Model):
    """Gives a model's outputs, and beside them their masks by their places."""

    def __init__(self, model: keras.Model) -> None:
        super().__init__(name="with_masks", autocast=False)
        self.model = model
        self.supports_masking = True
        self.built = True
        self.run_eagerly = model.run_eagerly
        self.jit_compile = model.jit_compile

    def call(self, x: Any) -> dict[str, Any]:
        outputs = self.model(x)
        masks = enumerate(map(device.mask_of, keras.tree.flatten(outputs)))
        return {"outputs": outputs, "masks": {str(i): m for i, m in masks if m is not None}}


def _input_names(model: Any) -> list[str] | None:
    """The keys of a dict `x` that the model reads; None if only its code knows."""
    try:
        inputs = model.input
    except (AttributeError, ValueError):
        return None
    if isinstance(inputs, Mapping):
        return list(inputs)
    return [tensor.name for tensor in keras.tree.flatten(inputs)]


def holds_text(column: Any) -> bool:
    return isinstance(column, np.ndarray) and column.dtype.kind in "SUO"


class Forward:
    """Calls a model, or `predict(model, x)`, and gives the outputs as NumPy arrays.

    Args:
        model: It is given only the columns of a dict `x` that it can take.
        predict: It is given all of `x`.
        side_columns: Those that a model whose inputs are unknown does not get, if they are text.
    """

    def __init__(
        self,
        model: Any,
        predict: Callable[[Any, Any], Any] | None = None,
        side_columns: Container[Any] = (),
    ) -> None:
        self._model = model
        self._predict = predict
        self._side_columns = side_columns
        self._names = _input_names(model)
        self._masking = None
        if predict is None and may_make_a_mask(model):
            is_stock = type(model).predict_step is keras.Model.predict_step
            self._masking = _ModelOutputs(model) if is_stock else None

    def _inputs(self, x: Any) -> Any:
        if hasattr(x, "columns"):
            is_by_name = self._names and set(self._names) <= set(x.columns)
            x = {name: x[name] for name in x.columns} if is_by_name else x.to_numpy()
        if not isinstance(x, Mapping):
            return x.to_numpy() if hasattr(x, "to_numpy") else x
        x = {key: np.asarray(v) if hasattr(v, "to_numpy") else v for key, v in x.items()}
        if self._names and set(self._names) <= set(x):
            is_dict = isinstance(self._model.input, Mapping)
            chosen = {name: x[name] for name in self._names}
            inputs = self._model.input
            return chosen if is_dict else keras.tree.pack_sequence_as(inputs, [*chosen.values()])
        return {k: v for k, v in x.items() if not (k in self._side_columns and holds_text(v))}

    def __call__(self, x: Any) -> Any:
        if self._predict:
            outputs = self._predict(self._model, x)
            mask = device.mask_of(outputs)
            return as_output(as_arrays(outputs), None if mask is None else as_arrays(mask))
        if self._masking is None:
            return self._model.predict_on_batch(self._inputs(x))
        found = self._masking.predict_on_batch(self._inputs(x))
        outputs = enumerate(keras.tree.flatten(found["outputs"]))
        masked = [as_output(output, found["masks"].get(str(i))) for i, output in outputs]
        return keras.tree.pack_sequence_as(found["outputs"], masked)


def one_output(batch: ModelBatch, outputs: Any, output: str | int | None, model: Any) -> Any:
    """The labels, the predictions and the weights of the output that is scored."""
    is_list = isinstance(outputs, list | tuple)
    if not (is_list or isinstance(outputs, Mapping) and not is_one_prediction(outputs)):
        return batch.y, outputs, batch.sample_weight
    names = list(getattr(model, "output_names", None) or ()) if is_list else list(outputs)
    names = names if len(names) == len(outputs) else list(range(len(outputs)))
    place = 0 if output is None and len(names) == 1 else output
    place = names.index(place) if place in names else place
    if not (isinstance(place, int) and 0 <= place < len(names)):
        raise refusal("output", f"one of the model's outputs, {names}", output)

    def own(data: Any) -> Any:
        if isinstance(data, Mapping):
            return data.get(names[place], data if data is batch.y else None)
        is_several = isinstance(data, list | tuple) and len(data) == len(names)
        return data[place] if is_several else data

    return own(batch.y), own(outputs), own(batch.sample_weight)
