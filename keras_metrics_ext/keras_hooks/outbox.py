"""Takes kept rows out of a compiled step, as further outputs beside its logs.

An output stays on its device until it is read, so the step waits for nothing, has a fixed shape,
and compiles under XLA.
"""

import functools
import sys
from collections.abc import Callable, Sequence
from typing import Any

import keras

from keras_metrics_ext.backend import device
from keras_metrics_ext.backend.types import Tensor

_KEY = "keras_metrics_ext rows"


def trace_of(x: Any) -> int:
    """Identify the JAX trace that a value belongs to."""
    trace = getattr(x, "_trace", None)
    # JAX 0.4.35 makes a trace object for each operation, and they share a `main`.
    return id(getattr(trace, "main", trace))


class Outbox:
    """Collects the rows of one trace of a step. It is a `Courier`.

    Args:
        arguments: The step's, which tell its JAX trace from those inside it.
    """

    def __init__(self, arguments: Any) -> None:
        self.tensors: list[list[Tensor]] = []
        self.receivers: list[Callable[..., None]] = []
        self._traces = {*map(trace_of, keras.tree.flatten(arguments)), trace_of(None)}
        self._graph = _tensorflow_graph()

    def __call__(self, receive: Callable[..., None], tensors: list[Tensor]) -> bool:
        # A tensor cannot be an output if it was made inside a loop or a `jit` of the step's own.
        is_inner = _tensorflow_graph() is not self._graph
        is_inner = is_inner or not {*map(trace_of, tensors)} <= self._traces
        if is_inner or all(map(device.is_concrete, tensors)):
            return device.send_to_host(receive, tensors)
        self.receivers.append(receive)
        self.tensors.append(tensors)
        return True


def _tensorflow_graph() -> Any:
    is_tensorflow = keras.backend.backend() == "tensorflow"
    return sys.modules["tensorflow"].compat.v1.get_default_graph() if is_tensorflow else None


class Post:
    """Carries the outboxes of one phase's function through Keras's code, and delivers them."""

    def __init__(self) -> None:
        # For each trace of the step, who gets its tensors.
        self._receivers: dict[str, Sequence[Callable[..., None]]] = {}
        # On JAX, the parcels that have come out of a compiled call, by their first array.
        self.arrived: dict[int, _Parcel] = {}

    def attach(self, outbox: Outbox, logs: dict[str, Any]) -> dict[str, Any]:
        """Return a step's logs with its rows among them."""
        if not outbox.tensors:
            return logs
        key = f"{_KEY} {len(self._receivers)}"
        self._receivers[key] = outbox.receivers
        if keras.backend.backend() != "jax":
            return {**logs, key: tuple(map(tuple, outbox.tensors))}
        _register_parcel()
        return {**logs, key: _Parcel(self, key, _on_every_process(outbox.tensors))}

    def detach(self, logs: dict[str, Any], deliver: Callable[..., Any]) -> None:
        """Take the rows out of the logs, and call `deliver(receive, tensors)` for each metric's."""
        found = [(key, logs.pop(key)) for key in self._receivers if key in logs]
        if keras.backend.backend() == "jax":
            found = [(parcel.key, parcel.tensors) for parcel in self.arrived.values()]
            self.arrived = {}
        for key, by_receiver in found:
            for receive, tensors in zip(self._receivers[key], by_receiver, strict=True):
                deliver(receive, list(tensors))


def _on_every_process(tensors: Any) -> Any:
    jax = sys.modules["jax"]
    if jax.process_count() == 1 or (distribution := keras.distribution.distribution()) is None:
        return tensors
    devices = distribution.device_mesh
    mesh = jax.sharding.Mesh(devices.backend_mesh.devices, devices.axis_names)
    whole = jax.sharding.NamedSharding(mesh, jax.sharding.PartitionSpec())
    return jax.lax.with_sharding_constraint(tensors, whole)


class _Parcel:
    """Rows as a node of a JAX tree, which reports itself when a compiled call returns it.

    With `steps_per_execution`, Keras keeps only the last step's logs. It either calls the compiled
    step in a loop, or stacks the steps' logs in a scan and takes `[-1]` of each value.
    """

    def __init__(self, post: Post, key: str, tensors: Any) -> None:
        self.post, self.key, self.tensors = post, key, tensors

    def __getitem__(self, index: int) -> "_Parcel":
        return self

    def flatten(self) -> tuple[Any, Any]:
        return self.tensors, (self.post, self.key)

    @classmethod
    def unflatten(cls, address: tuple[Post, str], tensors: Any) -> "_Parcel":
        parcel = cls(*address, list(tensors))
        first = tensors[0][0] if isinstance(tensors[0], list) else None
        if isinstance(first, sys.modules["jax"].Array) and device.is_concrete(first):
            parcel.post.arrived[id(first)] = parcel
        return parcel


@functools.cache
def _register_parcel() -> None:
    sys.modules["jax"].tree_util.register_pytree_node(_Parcel, _Parcel.flatten, _Parcel.unflatten)
