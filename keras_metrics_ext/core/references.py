"""A user's function in a model file: saved by name, and found again without importing anything."""

import inspect
import json
import pathlib
import sys
import sysconfig
from collections.abc import Callable, Hashable
from typing import Any, Self

import keras
import numpy as np

from keras_metrics_ext.core.affine import Affine
from keras_metrics_ext.core.metric import Metric

# Installed packages whose functions a file may name. Anything else has to be the user's own code.
_METRIC_MODULES = (
    "sklearn.metrics",
    "scipy.stats",
    "scipy.spatial.distance",
    "keras.metrics",
    "keras.losses",
    "keras_metrics_ext",
)
# Functions of one tensor that a file may name as transforms.
_TRANSFORMS = (
    "abs",
    "exp",
    "expm1",
    "log",
    "log1p",
    "round",
    "sigmoid",
    "softmax",
    "sqrt",
    "square",
)
_INSTALLED = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))


# The functions that were given to `from_function`, whose own names may now stand for its results.
_offered: dict[tuple[str, str], Callable[..., Any]] = {}
_names_offered: dict[Any, dict[str, str]] = {}


def other_name_of(module: str) -> str:
    """Return what a file's module is called if it is imported and not run, or the other way."""
    script = getattr(sys.modules.get(module), "__file__", None) or module
    return pathlib.Path(script).stem if module == "__main__" else "__main__"


def offer(function: Callable[..., Any], module: str, name: str) -> None:
    """Let a file name this function, in any process that has offered it under the same name."""
    _offered[module, name] = function
    _offered.setdefault((other_name_of(module), name), function)
    _names_offered[function] = {"module": module, "name": name}


def _is_users_code(module: Any) -> bool:
    file = getattr(module, "__file__", None) or ""
    is_installed = file.startswith(_INSTALLED) or "-packages" in file
    return module.__name__ == "__main__" or (bool(file) and not is_installed)


def _find(module_name: str, name: str) -> Callable[..., Any] | None:
    for registered in (f"{module_name}>{name}", name):
        if (function := keras.saving.get_registered_object(registered)) is not None:
            return function
    if function := _offered.get((module_name, name)):
        return function
    if module_name in ("keras.ops", "numpy"):
        library = keras.ops if module_name == "keras.ops" else np
        return getattr(library, name, None) if name in _TRANSFORMS else None
    module = sys.modules.get(module_name)
    # Use `vars`, because a module's `__getattr__` may import something.
    function = vars(module).get(name) if module else None
    if not inspect.isfunction(function):
        return None
    if module_name in _METRIC_MODULES:
        return function if not name.startswith("_") else None
    return function if function.__module__ == module_name and _is_users_code(module) else None


def reference_to(function: Callable[..., Any]) -> dict[str, str]:
    name = getattr(function, "__name__", "")
    registered = keras.saving.get_registered_name(function) if name else ""
    package, _, registered_name = registered.rpartition(">")
    places = [
        (module, name)
        for module in (*_METRIC_MODULES, "keras.ops", "numpy", getattr(function, "__module__", ""))
    ]
    for module, candidate in [(package, registered_name), *places]:
        if module and _find(module, candidate) is function:
            return {"module": module, "name": candidate}
    if isinstance(function, Hashable) and function in _names_offered:
        return _names_offered[function]
    raise ValueError(
        "A model file can name a function, but not hold a lambda, a nested function or a callable "
        "object. Define it with `def` at the top of a module of yours, or decorate it with "
        f"`@keras.saving.register_keras_serializable()`. Received: fn={function!r}"
    )


def resolve(reference: dict[str, str]) -> Callable[..., Any]:
    module = reference["module"]
    name = reference["name"]
    function = _find(module, name)
    if function is None:
        raise ValueError(
            f"The file names the function `{name}` of `{module}`, and loading imports nothing. "
            f"Run `import {module}` first, or pass `custom_objects={{{name!r}: ...}}`."
        )
    return function


def saved(item: Callable[..., Any]) -> dict[str, Any]:
    """Serialize a function, a layer or a Keras metric for a config."""
    if isinstance(item, keras.layers.Layer):
        # A file holds the weights of the model's own layers only.
        weights = [np.asarray(weight).tolist() for weight in item.get_weights()]
        return {
            "layer": json.dumps(keras.saving.serialize_keras_object(item)),
            "weights": json.dumps(weights),
        }
    if isinstance(item, keras.metrics.Metric):
        return {"keras_metric": json.dumps(keras.saving.serialize_keras_object(item))}
    if isinstance(item, Affine):
        return {"affine": json.dumps([item.scale, item.offset])}
    return {"function": reference_to(item)}


def loaded(config: dict[str, Any]) -> Callable[..., Any]:
    if "function" in config:
        return resolve(config["function"])
    if "affine" in config:
        return Affine(*map(tuple, json.loads(config["affine"])))
    item = keras.saving.deserialize_keras_object(
        json.loads(config.get("layer") or config["keras_metric"])
    )
    if weights := json.loads(config.get("weights", "[]")):
        item.set_weights(list(map(np.array, weights)))
        getattr(item, "finalize_state", lambda: None)()
        vars(item)["_is_loaded_copy"] = True
    return item


def is_loaded_copy(item: Any) -> bool:
    """Return whether it is a layer that came with its own weights from a metric's config."""
    return getattr(item, "_is_loaded_copy", False)


class HoldsCode(Metric):
    """A metric that takes a user's function or layer, which its config names."""

    def get_config(self) -> dict[str, Any]:
        return {k: saved(v) if callable(v) else v for k, v in super().get_config().items()}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        own: Any = {k: loaded(v) if isinstance(v, dict) else v for k, v in config.items()}
        return super().from_config(own)
