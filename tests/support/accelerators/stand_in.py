"""A stand-in GPU for torch: its tensors compute on the CPU, and claim to be on CUDA or MPS."""

import contextlib

import keras
import torch
from torch.overrides import TorchFunctionMode
from torch.utils import _pytree

_MARK = "_is_on_the_stand_in"
# torch 2.6, the oldest that we allow, has no MPS kernel for these.
_NOT_ON_MPS = ("index_copy", "index_copy_", "cummin", "cummax")
# These may take tensors from both sides.
_CROSSING = ("copy_", "__getitem__", "__setitem__", "_has_compatible_shallow_copy_type", "__set__")


def _is_marked(x):
    if not torch.is_tensor(x) or x.is_meta or x.layout != torch.strided:
        return False
    return getattr(x.untyped_storage(), _MARK, False)


def _mark(result):
    for x in _pytree.tree_leaves(result):
        if torch.is_tensor(x) and not x.is_meta and x.layout == torch.strided:
            setattr(
                x.untyped_storage(), _MARK, True
            )  # Views then share it, as they share a device.
    return result


class StandIn(TorchFunctionMode):
    """Fails where the real device would: on mixed devices, on `.numpy()`, and on what MPS lacks."""

    def __init__(self, kind):
        super().__init__()
        self.kind = kind
        self.operations = 0

    def _property(self, name):
        device = torch.device(self.kind, 0)
        return {"device": device, "is_cpu": False, f"is_{self.kind}": True}.get(name)

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs, name = dict(kwargs or {}), function.__name__
        tensors = [x for x in _pytree.tree_leaves((args, kwargs)) if torch.is_tensor(x)]
        is_there = any(map(_is_marked, tensors))
        if name == "__get__":
            claimed = self._property(function.__self__.__name__) if is_there else None
            found = function(*args) if claimed is None else claimed
            return _mark(found) if is_there else found  # Autograd makes `grad` out of our sight.
        if is_there and name in ("numpy", "__array__") and not kwargs.get("force"):
            raise TypeError(f"can't convert {self.kind}:0 device type tensor to numpy")
        target = "cpu" if name == "cpu" else None
        if name == "to" and len(args) > 1 and isinstance(args[1], str | torch.device):
            kwargs["device"] = args[1]
            kwargs |= dict(zip(["dtype"], args[2:], strict=False))
            args = args[:1]
        if kwargs.get("device") is not None:
            target = torch.device(kwargs["device"]).type
            kwargs["device"] = "cpu" if target == self.kind else kwargs["device"]
        on_host = [x for x in tensors if not _is_marked(x) and x.ndim and not x.is_meta]
        if is_there and on_host and name not in _CROSSING:
            raise RuntimeError(f"`{name}` expected all tensors to be on the same device")
        if name == "__getitem__" and is_there and not _is_marked(args[0]):
            raise RuntimeError("indices should be on the CPU or on the indexed tensor's device")
        result = function(*args, **kwargs)
        goes_there = is_there if target is None else target == self.kind
        if torch.is_tensor(result) and goes_there != is_there and tensors:
            result = result.clone()  # A transfer is a copy.
        if not goes_there or name == "copy_":
            return result
        self.operations += 1
        if self.kind == "mps":
            if name in _NOT_ON_MPS:
                raise NotImplementedError(f"`{name}` is not implemented for the MPS device")
            if getattr(result, "dtype", None) == torch.float64:
                raise TypeError("Cannot convert a MPS Tensor to float64 dtype")
        return _mark(result)


@contextlib.contextmanager
def stand_in(kind):
    """Make it Keras's device."""
    with keras.device(f"{kind}:0"), StandIn(kind) as mode:
        yield mode
