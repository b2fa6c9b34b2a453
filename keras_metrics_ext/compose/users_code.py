"""Running a user's formula, and making it loadable."""

import pathlib
import sys
from collections.abc import Callable
from typing import Any

import keras
import numpy as np

from keras_metrics_ext.backend import backend, device, on_host
from keras_metrics_ext.inputs.containers import is_tensor


def _as_float32(x: Any) -> Any:
    return device.ops.cast(device.to_tensor(x), "float32")


def call_users(function: Callable[..., Any], *arguments: Any) -> Any:
    """`function`, which is written with operators and `keras.ops`, of our tensors or arrays."""
    is_host = backend.is_host
    is_wide = is_host or any(
        backend.dtype_of(x) == "float64" for x in keras.tree.flatten(arguments)
    )
    with on_host(False):
        try:
            result = function(*arguments)
        except Exception:
            if not is_wide:
                raise
            # It was written for the float32 tensors of a step, and cannot take more precision.
            result = function(*keras.tree.map_structure(_as_float32, arguments))
    if not is_host:
        return result
    return keras.tree.map_structure(lambda x: device.to_numpy(x) if is_tensor(x) else x, result)


def register_users(item: Any, module: str, name: str) -> None:
    """Make `item` loadable, whether its file is run as a script or imported."""
    keras.saving.register_keras_serializable(module, name)(item)
    script = getattr(sys.modules.get(module), "__file__", None) or module
    other = pathlib.Path(script).stem if module == "__main__" else "__main__"
    keras.saving.get_custom_objects().setdefault(f"{other}>{name}", item)


def one_number(function: Callable[..., Any], *arrays: np.ndarray, **options: Any) -> float:
    """The value of a user's function of NumPy arrays."""
    with on_host(False):
        value = function(*arrays, **options)
    value = getattr(value, "statistic", value)  # SciPy adds a p-value.
    value = device.to_numpy(value) if is_tensor(value) else np.asarray(value)
    if value.size != 1 or value.dtype == object:
        raise ValueError(f"it must return one number. Received: {value!r:.80}")
    return float(value.item())
