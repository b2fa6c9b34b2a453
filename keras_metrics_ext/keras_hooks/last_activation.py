"""Finds the last activation of each output of a model, without running any of the model's code."""

import contextlib
import re
from typing import Any, Literal, NamedTuple

import keras

from keras_metrics_ext.backend.types import Shape
from keras_metrics_ext.state.step import layers_of

# Layers and operations, by class name, that only move, drop or cast numbers.
_RESHAPING = re.compile(
    r"Reshape|Flatten|Permute|Identity|Squeeze|ExpandDims|Cast|Transpose|Moveaxis|Swapaxes|Copy"
    r"|GetItem|Ravel|(Spatial)?Dropout(\dD)?|Cropping\dD"
)
# These operations cannot turn unbounded numbers into probabilities.
_LINEAR = re.compile(
    r"Add|Subtract|Multiply|(True)?Divide|Negative|Rescaling|Concatenate|Stack|Average|Mean|Sum|Dot"
    r"|Matmul|Einsum|Where|\w*Normalization|\w*Pooling\dD|UpSampling\dD|Resizing|LogSoftmax"
)
_SQUASHING: dict[str, Any] = {"sigmoid": "sigmoid", "hardsigmoid": "sigmoid", "softmax": "softmax"}
_UNBOUNDED = ("linear", "logsoftmax", "tanh")


class Head(NamedTuple):
    """What is known about the layers that make one output."""

    squashing: Literal["sigmoid", "softmax"] | None = None
    # False if the last activation is hidden in code of the user's.
    is_seen: bool = True
    # How many units the last layer with weights has, if the graph shows that.
    units: int | None = None
    # If it does not: the output shapes of the layers that the hidden code may end with.
    candidates: tuple[Shape, ...] = ()


def _is_keras_own(function: Any) -> bool:
    return getattr(function, "__module__", "").startswith("keras.")


def _plain_name(named: Any) -> str:
    return getattr(named, "__name__", "").lower().replace("_", "")


def _is_graph(layer: Any) -> bool:
    is_built = isinstance(layer, keras.Model) and getattr(layer, "outputs", None)
    return bool(is_built) and _is_keras_own(type(layer).call)


def _units_of(layer: Any) -> int | None:
    return getattr(layer, "units", getattr(layer, "filters", None))


def _hidden_in(layer: Any) -> Head:
    """Describe an output that comes from the `call` of a subclassed model or a custom layer."""
    shapes = []
    for inner in layers_of(layer):
        if _is_keras_own(type(inner).call) and (units := _units_of(inner)):
            built_for = (inner.get_build_config() or {}).get("input_shape") or (None, None)
            # A convolution's strides and padding change the sizes of its input.
            leading = built_for[1:-1] if hasattr(inner, "units") else [None] * len(built_for[2:])
            shapes.append((None, *leading, units))
    return Head(is_seen=False, candidates=tuple(shapes))


class _Walk:
    """Walks from a symbolic output back towards the inputs, and into nested models."""

    def __init__(self) -> None:
        # Both are by a tensor's id, and hold the tensor so that the id stays its own.
        self._heads: dict[int, tuple[Any, Head]] = {}
        # For a nested model's input, the outer model's tensor that feeds it.
        self._outer: dict[int, tuple[Any, Any]] = {}

    def head_of(self, tensor: Any) -> Head:
        if id(tensor) not in self._heads:
            self._heads[id(tensor)] = tensor, self._find(tensor)
        return self._heads[id(tensor)][1]

    def _find(self, tensor: Any) -> Head:
        if id(tensor) in self._outer:
            return self.head_of(self._outer[id(tensor)][1])
        if not hasattr(tensor, "_keras_history"):
            return Head()
        operation, node_index, place = tensor._keras_history
        node = operation._inbound_nodes[node_index]
        if isinstance(operation, keras.layers.TimeDistributed):
            operation = operation.layer
        if _is_graph(operation):
            for inner, outer in zip(operation.inputs, node.input_tensors, strict=False):
                self._outer[id(inner)] = inner, outer
            return self.head_of(operation.outputs[place])
        is_lambda = isinstance(operation, keras.layers.Lambda)
        if _is_keras_own(operation.function if is_lambda else type(operation).call):
            return self._of_keras_own(operation, node.input_tensors)
        hidden = _hidden_in(operation)
        if hidden.candidates or len(node.input_tensors) != 1:
            return hidden
        # Code with no layers of its own, such as a squeeze, leaves the units as they were.
        return self.head_of(node.input_tensors[0])._replace(squashing=None, is_seen=False)

    def _of_keras_own(self, operation: Any, inputs: list[Any]) -> Head:
        name = type(operation).__name__
        if not inputs:
            return Head()
        has_kernel = hasattr(operation, "use_bias") or isinstance(
            operation, keras.layers.Embedding | keras.layers.EinsumDense
        )
        if has_kernel:
            before = Head(units=_units_of(operation))
        elif _LINEAR.fullmatch(name):
            heads = list(map(self.head_of, inputs))
            is_seen = all(head.is_seen and not head.squashing for head in heads)
            return (heads[0] if len(heads) == 1 else Head())._replace(
                squashing=None, is_seen=is_seen
            )
        else:
            before = self.head_of(inputs[0])
        function = getattr(operation, "activation", getattr(operation, "function", type(operation)))
        function = _plain_name(function)
        if function in _SQUASHING:
            return before._replace(squashing=_SQUASHING[function], is_seen=True)
        if _RESHAPING.fullmatch(name) or function == "linear" or name == "Embedding":
            return before
        is_seen = function in _UNBOUNDED and before.is_seen and not before.squashing
        return before._replace(squashing=None, is_seen=is_seen)


def heads_of(model: Any, count: int) -> list[Head]:
    """Describe each of the model's `count` outputs, in Keras's flat order."""
    if _is_graph(model) and len(model.outputs) == count:
        with contextlib.suppress(RecursionError):  # A very deep graph is treated as hidden.
            return list(map(_Walk().head_of, model.outputs))
    return [_hidden_in(model)] * count


def is_tagged_as_squashed(output: Any) -> bool:
    """Return whether Keras tagged this as a sigmoid's or a softmax's output, on TensorFlow or
    torch.
    """
    return getattr(output, "_keras_logits", None) is not None
