"""Batches through a model or a `predict` function, to the one output that is scored."""

import contextlib
import functools
import inspect
from collections.abc import Callable, Container, Iterator, Mapping
from typing import Any, cast

import keras
import numpy as np

from keras_metrics_ext.backend import on_host
from keras_metrics_ext.classification.readers.decisions import DecisionReader
from keras_metrics_ext.core.arguments import refusal
from keras_metrics_ext.core.arrays import Data
from keras_metrics_ext.inputs.annotated import annotated, is_one_prediction, notes_of
from keras_metrics_ext.inputs.conventions import Convention
from keras_metrics_ext.inputs.faults import NOT_ONE_HOT
from keras_metrics_ext.inputs.gate import as_array
from keras_metrics_ext.inputs.pieces import pieces_of
from keras_metrics_ext.inputs.tables import as_table, column_names
from keras_metrics_ext.keras_hooks.adapter import adapter_of
from keras_metrics_ext.keras_hooks.losses import convention_of_loss
from keras_metrics_ext.keras_hooks.outputs import Output, loss_of_output, outputs_of, shape_of
from keras_metrics_ext.keras_hooks.predict_step import Watcher, predictor_of
from keras_metrics_ext.models.batches import ModelBatch, as_arrays
from keras_metrics_ext.models.preprocessing import has_preprocessor, preprocessed


def _input_names(model: Any) -> list[str] | None:
    """Return the keys of a dict `x` that the model reads, or None if only its code knows."""
    try:
        inputs = model.input
    except (AttributeError, ValueError):
        return None
    if isinstance(inputs, Mapping):
        return list(inputs)
    return [tensor.name for tensor in keras.tree.flatten(inputs)]


def holds_text(column: Any) -> bool:
    return getattr(as_array(column), "dtype", np.dtype("f")).kind in "SUOMm"


def _as_model_input(x: Any) -> Any:
    """Convert inputs to arrays, with floats in Keras's precision, as Keras's own adapter does."""
    if isinstance(x, Mapping):
        return {key: _as_model_input(value) for key, value in x.items()}
    x = as_array(x)
    x = x.toarray() if hasattr(x, "toarray") else x
    if not isinstance(x, np.ndarray):
        return x
    return np.asarray(x, keras.config.floatx() if x.dtype == "float64" else None)


def _takes_the_model(predict: Callable[..., Any], by_default: bool) -> bool:
    """Return whether it is `predict(model, x)`, and not `predict(x)`."""
    if isinstance(predict, keras.layers.Layer):
        return False
    try:
        parameters = inspect.signature(predict).parameters.values()
    except (TypeError, ValueError):
        return by_default
    positional = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)
    needed = sum(p.kind in positional and p.default is p.empty for p in parameters)
    if needed > 2:
        raise refusal("predict", "a function of `x`, or of `model` and `x`", predict)
    return needed == 2 if needed else by_default


class Forward:
    """One pass of a model or of `predict` over some batches. Its outputs carry the model's word.

    Args:
        model: It is given only the columns of a dict `x` that it can take.
        predict: It is given all of `x`.
        output: Which of several outputs is scored; None if there is one, or `keeps_all`.
        side_columns: Those that a model whose inputs are unknown does not get, if they are text.
        keeps_all: Whether several outputs may be handed on as they are.
        gets_model: Whether `predict` gets the model, where its signature does not tell.
    """

    def __init__(
        self,
        model: Any,
        predict: Callable[..., Any] | None = None,
        output: str | int | None = None,
        side_columns: Container[Any] = (),
        keeps_all: bool = False,
        gets_model: bool = True,
    ) -> None:
        self._model = model
        self._output = output
        self._side_columns = side_columns
        self._keeps_all = keeps_all and output is None
        self._names = _input_names(model)
        self._predict = predict
        if predict and _takes_the_model(predict, gets_model):
            self._predict = functools.partial(predict, model)
        self._predictor = None if predict else predictor_of(model)
        self._described: list[Output] = []

    def _inputs(self, x: Any) -> Any:
        if isinstance(x, list | tuple):
            return type(x)(map(_as_model_input, x))
        names = column_names(x)
        if names is None:
            return _as_model_input(x)
        if self._names and set(self._names) <= set(names):
            inputs = self._model.input
            chosen = {name: _as_model_input(x[name]) for name in self._names}
            is_dict = isinstance(inputs, Mapping)
            return chosen if is_dict else keras.tree.pack_sequence_as(inputs, [*chosen.values()])
        # The model never reads a kept column of text.
        read = [name for name in names if not (name in self._side_columns and holds_text(x[name]))]
        if not isinstance(x, Mapping):
            return _as_model_input(as_table(x)[:, list(map(names.index, read))].to_native())
        if self._names and len(self._names) == len(read) == 1:
            return _as_model_input(x[read[0]])
        return {name: _as_model_input(x[name]) for name in read}

    def _conventions(self, outputs: Any, watcher: Watcher) -> Iterator[Convention]:
        self._described = self._described or outputs_of(self._model, outputs)
        seen = zip(watcher.are_unchanged, watcher.are_squashed, strict=True)
        for tensor, output, (is_unchanged, is_squashed) in zip(
            keras.tree.flatten(outputs), self._described, seen, strict=True
        ):
            convention = output.tagged(is_squashed).convention(shape_of(tensor))
            yield convention if is_unchanged else convention.of_task()

    def _outputs(self, x: Any) -> Any:
        if self._predictor is None:
            outputs = as_arrays(cast(Callable[..., Any], self._predict)(x))
            said = convention_of_loss(loss_of_output(self._model, self._output))
            return annotated(outputs, convention=said.of_labels())
        outputs, masks = self._predictor[0](self._inputs(x))
        flat = keras.tree.flatten(outputs)
        conventions = self._conventions(outputs, self._predictor[1])
        arrays = [
            annotated(as_array(output), mask=as_array(mask), convention=convention)
            for output, mask, convention in zip(flat, masks, conventions, strict=True)
        ]
        if flat[0] is outputs:
            return arrays[0]
        packed = keras.tree.pack_sequence_as(outputs, arrays)
        # A functional model sorts the dict that it was made with.
        declared = self._model.output if self._names else outputs
        return {key: packed[key] for key in declared} if isinstance(packed, Mapping) else packed

    def run(self, batch: ModelBatch) -> tuple[ModelBatch, Any]:
        """Return the batch after the model's preprocessor, if it has one, and all outputs."""
        if self._predictor and has_preprocessor(self._model):
            batch = preprocessed(self._model, batch, self._side_columns)
        if not batch.has_labels:
            raise ValueError(
                "`data` has no labels. Pass `(x, y)` or batches of those. Only a task whose "
                "preprocessor makes its own labels takes bare text, and not with `predict=`."
            )
        return batch, self._outputs(batch.x)

    def __call__(self, batch: ModelBatch) -> tuple[Any, Any, Any]:
        """Return the labels, the predictions and the weights of the output that is scored."""
        batch, outputs = self.run(batch)
        is_several = isinstance(outputs, list | tuple | Mapping)
        if is_several and self._keeps_all:
            return batch.y, outputs, batch.sample_weight
        return one_output(batch, outputs, self._output, self._model)


def one_output(batch: ModelBatch, outputs: Any, output: str | int | None, model: Any) -> Any:
    is_list = isinstance(outputs, list | tuple)
    named = list(getattr(model, "output_names", None) or ())
    if not (is_list or isinstance(outputs, Mapping) and not is_one_prediction(outputs)):
        # Labels may be in a dict under the one output's name.
        y, weights = (
            data[named[0]] if isinstance(data, Mapping) and named and named[0] in data else data
            for data in (batch.y, batch.sample_weight)
        )
        return y, outputs, weights
    names = named if is_list else list(outputs)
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


@on_host()
def settled(model: Any, output: str | int | None, data: Data, y_pred: Any) -> Any:
    """Decide from all the labels whether they are multi-label or one-vs-rest."""
    convention = notes_of(y_pred).convention
    if not convention.fallback_task:
        return y_pred
    reader = DecisionReader(None, None, None, None)
    falls_back = False
    with contextlib.suppress(ValueError):  # A metric will say what is wrong.
        batches = (reader.batch_of(piece, None) for piece in pieces_of(data.call(y_pred)))
        falls_back = any(batch.faults.get(NOT_ONE_HOT) for batch in batches)
        adapter_of(model).note_labels(output_name(model, output), falls_back)
    return annotated(y_pred, convention=convention.fallen_back()) if falls_back else y_pred


def output_name(model: Any, output: str | int | None) -> str | int | None:
    """Name an output as Keras's keys do, which is None for a model's only one."""
    names = getattr(model, "output_names", None) or ()
    if len(names) == 1:
        return None
    return names[output] if isinstance(output, int) and output < len(names) else output
