"""How a model's outputs end: in a sigmoid or a softmax, in plain sums, or out of sight."""

import collections
import contextlib
import re
import warnings
from collections.abc import Iterator, Mapping
from typing import Any, Literal, NamedTuple

import keras

from keras_metrics_ext.backend import on_host
from keras_metrics_ext.state.step import layers_of

# Layers and operations, by class name, that only move, drop or cast numbers.
_RESHAPING = re.compile(
    r"Reshape|Flatten|Permute|Identity|Squeeze|ExpandDims|Cast|Transpose|Moveaxis|Swapaxes|Copy"
    r"|GetItem|Ravel|(Spatial)?Dropout(\dD)?|Cropping\dD"
)
# Those that cannot turn unbounded numbers into probabilities.
_LINEAR = re.compile(
    r"Add|Subtract|Multiply|(True)?Divide|Negative|Rescaling|Concatenate|Stack|Average|Mean|Sum|Dot"
    r"|Matmul|Einsum|Where|\w*Normalization|\w*Pooling\dD|UpSampling\dD|Resizing|LogSoftmax"
)
_SQUASHING: dict[str, Any] = {"sigmoid": "sigmoid", "hardsigmoid": "sigmoid", "softmax": "softmax"}
_UNBOUNDED = ("linear", "logsoftmax", "tanh")


class End(NamedTuple):
    squashing: Literal["sigmoid", "softmax"] | None = None
    is_seen: bool = True
    # How many units the last layer with weights has, if that shows.
    units: int | None = None


UNSEEN = End(is_seen=False)


def _plain_name(named: Any) -> str:
    return getattr(named, "__name__", "").lower().replace("_", "")


def _is_graph(layer: Any) -> bool:
    is_built = isinstance(layer, keras.Model) and getattr(layer, "outputs", None)
    return bool(is_built) and type(layer).call.__module__.startswith("keras.")


def _symbolic(shape: Any) -> Any:
    if isinstance(shape, Mapping):
        return {key: _symbolic(each) for key, each in shape.items()}
    if all(size is None or isinstance(size, int) for size in shape):
        return keras.KerasTensor(tuple(shape))
    return [_symbolic(each) for each in shape]


class _Walk:
    """From a symbolic output back towards the inputs, into nested models and users' layers."""

    def __init__(self) -> None:
        # By id, with the tensor to keep that alive: its end, and what stands for it further out.
        self._ends: dict[int, tuple[Any, End]] = {}
        self._outer: dict[int, tuple[Any, Any]] = {}

    def end_of(self, tensor: Any) -> End:
        if not isinstance(tensor, keras.KerasTensor):
            return UNSEEN
        if id(tensor) not in self._ends:
            self._ends[id(tensor)] = tensor, self._find(tensor)
        return self._ends[id(tensor)][1]

    def _find(self, tensor: Any) -> End:
        if id(tensor) in self._outer:
            return self.end_of(self._outer[id(tensor)][1])
        if not hasattr(tensor, "_keras_history"):
            return End()
        operation, node_index, place = tensor._keras_history
        node = operation._inbound_nodes[node_index]
        if isinstance(operation, keras.layers.TimeDistributed):
            operation = operation.layer
        if _is_graph(operation):
            for inner, outer in zip(operation.inputs, node.input_tensors, strict=False):
                self._outer[id(inner)] = inner, outer
            return self.end_of(operation.outputs[place])
        is_users = not type(operation).call.__module__.startswith("keras.")
        if is_users or isinstance(operation, keras.layers.Lambda):
            return self.ends_of_call(operation, node.arguments.args, node.arguments.kwargs)[place]
        return self._of_keras_own(operation, node.input_tensors)

    def ends_of_call(self, layer: Any, args: Any, kwargs: Any) -> Mapping[int, End]:
        """Code that uses a framework's own operations cannot take symbolic tensors."""
        ends = collections.defaultdict[int, End](lambda: UNSEEN)
        with contextlib.suppress(Exception):
            ends.update(
                enumerate(map(self.end_of, keras.tree.flatten(layer.call(*args, **kwargs))))
            )
        return ends

    def _of_keras_own(self, operation: Any, inputs: list[Any]) -> End:
        name = type(operation).__name__
        if not inputs:
            return End()
        has_kernel = (
            isinstance(operation, keras.layers.Embedding)
            or hasattr(operation, "use_bias")
            or isinstance(operation, keras.layers.EinsumDense)
        )
        if has_kernel:
            before = End(units=getattr(operation, "units", getattr(operation, "filters", None)))
        elif _LINEAR.fullmatch(name):
            ends = list(map(self.end_of, inputs))
            units = ends[0].units if len(ends) == 1 else None
            return End(None, all(end.is_seen and not end.squashing for end in ends), units)
        else:
            before = self.end_of(inputs[0])
        function = _plain_name(getattr(operation, "activation", type(operation)))
        if function in _SQUASHING:
            return End(_SQUASHING[function], True, before.units)
        if _RESHAPING.fullmatch(name) or function == "linear" or name == "Embedding":
            return before
        is_seen = function in _UNBOUNDED and before.is_seen and not before.squashing
        return End(None, is_seen, before.units)


@contextlib.contextmanager
def _leaving_no_trace(model: Any) -> Iterator[None]:
    nodes = [
        (held, len(held))
        for layer in layers_of(model)
        for held in (layer._inbound_nodes, layer._outbound_nodes)
    ]
    try:
        with keras.StatelessScope(collect_losses=True), warnings.catch_warnings(action="ignore"):
            yield
    finally:
        for held, count in nodes:
            del held[count:]


@on_host(False)
def ends_of(model: Any) -> Mapping[int, End]:
    """By each output's place in Keras's flat order."""
    walk = _Walk()
    ends = collections.defaultdict[int, End](lambda: UNSEEN)
    # A very deep graph, or shapes that were never recorded, leave the end out of sight.
    with contextlib.suppress(Exception), _leaving_no_trace(model):
        if _is_graph(model):
            ends.update(enumerate(map(walk.end_of, model.outputs)))
        else:
            return walk.ends_of_call(
                model, [_symbolic(model.get_build_config()["input_shape"])], {}
            )
    return ends
