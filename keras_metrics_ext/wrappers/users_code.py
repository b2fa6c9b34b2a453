"""Running a user's formula, and making it loadable."""

import collections
import contextlib
import dataclasses
import functools
import inspect
import re
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Any

import keras
import numpy as np

from keras_metrics_ext.backend import backend, device, on_host
from keras_metrics_ext.core.fingerprints import fingerprint
from keras_metrics_ext.core.references import other_name_of
from keras_metrics_ext.inputs.containers import is_tensor


def advice_for(error: BaseException) -> str:
    """Return a sentence on how to fix a user's function that raised this, or an empty string."""
    owner = getattr(getattr(error, "obj", None), "__name__", "")
    if isinstance(error, AttributeError) and re.fullmatch(r"keras\.(.+\.)?backend", owner):
        return (
            " Keras 3 has moved the functions of `keras.backend` to `keras.ops`. Use those, as in "
            "`keras.ops.sum`."
        )
    return ""


def failure_message(metric_name: str, error: BaseException) -> str:
    failure = f"{type(error).__name__}: {str(error).rstrip('.')}."
    return f"NaN in `{metric_name}`: its function failed. {failure}{advice_for(error)}"


@contextlib.contextmanager
def with_advice() -> Iterator[None]:
    """Add the advice to an error that a user's function raises inside a step."""
    try:
        yield
    except AttributeError as error:
        if advice := advice_for(error):
            raise AttributeError(f"{error}.{advice}") from error
        raise


def _as_float32(x: Any) -> Any:
    return device.ops.cast(device.to_tensor(x), "float32")


def call_users(function: Callable[..., Any], *arguments: Any) -> Any:
    """Call a user's function, written with operators and `keras.ops`, on our tensors or arrays."""
    is_host = backend.is_host
    is_wide = is_host or any(
        backend.dtype_of(x) == "float64" for x in keras.tree.flatten(arguments)
    )
    with on_host(False), with_advice():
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


def _captured_by(code: Any) -> list[Any]:
    """Return what a function or a callable object took from the call that made it."""
    if isinstance(code, functools.partial):
        return [code.func, code.args, code.keywords]
    if not inspect.isfunction(code):
        return [getattr(code, "__self__", None), getattr(code, "__dict__", None)]
    cells = dict(zip(code.__code__.co_freevars, code.__closure__ or (), strict=True))
    cells.pop("__class__", None)
    values = [code.__defaults__, code.__kwdefaults__] if "<locals>" in code.__qualname__ else []
    for cell in cells.values():
        with contextlib.suppress(ValueError):  # The variable has no value yet.
            values.append(cell.cell_contents)
    return [value for value in values if value is not None]


# How often each name has been given to code whose content cannot be told.
_uses: collections.Counter[Hashable] = collections.Counter()


def variant_of(place: Hashable, code: Iterable[Any], settings: Any = None) -> str:
    """Return a suffix for a saved name, which tells apart one factory's functions in any process.

    It comes from the data that the `code` holds; where that is no data, from the order of making.
    """
    seen: list[Any] = []
    unknown = []

    def of_other(value: Any) -> str:
        if inspect.isfunction(value) and value not in seen:
            seen.append(value)
            return f"{value.__qualname__} {fingerprint(_captured_by(value), of_other)}"
        if not hasattr(value, "__name__"):
            unknown.append(value)
        return getattr(value, "__name__", type(value).__name__)

    captured = [value for each in code for value in _captured_by(each)]
    if not captured and not settings:
        return ""
    variant = fingerprint([captured, settings], of_other)
    _uses[place, variant] += bool(unknown)
    return f"#{variant}" + (f"#{_uses[place, variant]}" if _uses[place, variant] > 1 else "")


def register_users(item: Any, module: str, name: str) -> None:
    """Make `item` loadable, whether its file is run as a script or imported."""
    keras.saving.register_keras_serializable(module, name)(item)
    keras.saving.get_custom_objects().setdefault(f"{other_name_of(module)}>{name}", item)


def as_values(value: Any) -> np.ndarray:
    """Turn what a user's function has returned into an array."""
    value = getattr(value, "statistic", value)  # SciPy adds a p-value.
    return device.to_numpy(value) if is_tensor(value) else np.asarray(value)


def one_number(function: Callable[..., Any], *arrays: np.ndarray, **options: Any) -> float:
    """Return the value of a user's function of NumPy arrays."""
    with on_host(False):
        value = as_values(function(*arrays, **options))
    if value.size != 1 or value.dtype == object:
        raise ValueError(f"it must return one number. Received: {value!r:.80}")
    return float(value.item())


def adopt(cls: Any) -> None:
    """Give a user's subclass a key from its name, and make it loadable."""
    if "key" not in vars(cls):
        cls.key = re.sub(
            r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", cls.__name__
        ).lower()
    register_users(cls, cls.__module__, cls.__name__)
    if "<locals>" in cls.__qualname__:
        fields = {field.name for field in dataclasses.fields(cls)}
        own = {k: v for k, v in vars(cls).items() if k[0] != "_" and k not in fields}
        methods = [own.pop(name) for name in list(own) if inspect.isfunction(own[name])]
        settings = {k: v for k, v in own.items() if k not in ("key", "direction")}
        variant = variant_of(cls.__qualname__, methods, settings)
        register_users(cls, cls.__module__, cls.__name__ + variant)
