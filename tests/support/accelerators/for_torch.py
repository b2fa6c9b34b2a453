"""torch's path for an accelerator, with no accelerator."""

import contextlib
from unittest import mock

import keras
import torch
from torch.utils import _pytree
from torch.utils._python_dispatch import TorchDispatchMode

from keras_metrics_ext.backend import device
from tests.support.accelerators import FLOAT64, HOST, run_step

# These need a tensor's values, for Python or for the shape of their result.
_WAITING = ("_local_scalar_dense", "nonzero", "masked_select", "bincount", "unique", "equal")
_PRODUCTS = ("mm", "bmm", "mv", "dot", "addmm", "convolution")
_LAUNCHES_NOTHING = ("empty", "new_empty", "_unsafe_view", "lift_fresh", "detach", "scalar_tensor")


class _Launches(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.names, self.stalls = [], set()

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **kwargs or {})
        name = function.overloadpacket.__name__
        given = [x for x in _pytree.tree_leaves((args, kwargs)) if torch.is_tensor(x)]
        is_view = (
            function.is_view or any(result is x for x in given) and not function._schema.is_mutable
        )
        if not (is_view or name.startswith(_LAUNCHES_NOTHING)):
            self.names.append(name)
        if name.lstrip("_").startswith(tuple(x.lstrip("_") for x in _WAITING)):
            self.stalls.add(f"{HOST} in {name}")
        if name in _PRODUCTS and given[0].dtype == torch.float64:
            self.stalls.add(FLOAT64)
        return result


@contextlib.contextmanager
def as_on_an_accelerator():
    """Tensors deny being on the CPU, so the device's branches run, with real values."""
    with mock.patch.object(torch.Tensor, "is_cpu", property(lambda self: False)):
        yield


@contextlib.contextmanager
def watched():
    """Notes each operation that would launch a kernel, and whatever would wait for the device."""
    launches = _Launches()

    def noting(name):
        def method(*args, **kwargs):
            launches.stalls.add(f"{HOST} in {name}")
            return original(*args, **kwargs)

        original = getattr(torch.Tensor, name)
        return mock.patch.object(torch.Tensor, name, method)

    with noting("numpy"), noting("tolist"), noting("cpu"), as_on_an_accelerator(), launches:
        yield launches


def watch_step(metric, y_true, y_pred, x=None):
    """What an update and a result do in a model's second step."""
    y_true, y_pred, x = keras.tree.map_structure(device.to_tensor, (y_true, y_pred, x or {}))
    for _ in range(2):
        with watched() as launches:
            run_step(metric, y_true, y_pred, x)
    return launches


def stalls(metric, y_true, y_pred, x):
    return watch_step(metric, y_true, y_pred, x).stalls
