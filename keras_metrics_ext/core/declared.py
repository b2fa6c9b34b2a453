"""Makes a class's annotated attributes its constructor's arguments, as in a dataclass."""

import dataclasses
import difflib
import functools
import inspect
from collections.abc import Callable, Iterable
from typing import Any, ClassVar, Self, cast, dataclass_transform

import keras

from keras_metrics_ext.core.arguments import argument
from keras_metrics_ext.core.docstrings import complete_class_docstring
from keras_metrics_ext.core.formats import FORMAT_KEY
from keras_metrics_ext.core.other_names import our_argument_for
from keras_metrics_ext.core.types import as_given

# Saved models name our classes and functions with this prefix.
PACKAGE = "keras_metrics_ext"


class UnknownArgument(TypeError, ValueError):
    """A TypeError as Python would raise, and a ValueError as for any other wrong argument."""


def refuse_unknown(owner: str, given: Iterable[str], known: Iterable[str]) -> None:
    known = list(known)
    for name in (name for name in given if name not in known):
        nearest = difflib.get_close_matches(name, known, 1)
        hint = f"Did you mean `{nearest[0]}`?" if nearest else f"It takes {', '.join(known)}."
        hint = f"Use {ours}." if (ours := our_argument_for(name, known)) else hint
        raise UnknownArgument(f"{owner} has no argument `{name}`. {hint}")


def _checking_names(init: Callable[..., None], names: list[str]) -> Callable[..., None]:
    @functools.wraps(init)
    def checking(self: Any, *args: Any, **kwargs: Any) -> None:
        kwargs.pop(FORMAT_KEY, None)  # Keras's custom is `cls(**config)`.
        refuse_unknown(type(self).__name__, kwargs, names)
        init(self, *args, **kwargs)

    signature = inspect.signature(init)
    shown = [p.replace(annotation=as_given(p.annotation)) for p in signature.parameters.values()]
    checking.__signature__ = signature.replace(parameters=shown)  # type: ignore[attr-defined]
    return checking


# Type checkers take this name as true, and Jedi takes its value. So Jedi shows the constructors in
# `__init__.pyi`, and not its own reading of `dataclass_transform`, which lacks inherited fields.
TYPE_CHECKING = False

if TYPE_CHECKING:
    # Keras has no types, and under an unknown base a checker lets any argument pass.

    @dataclass_transform(eq_default=False, field_specifiers=(argument,))
    class _KerasMetric:
        __dataclass_fields__: ClassVar[dict[str, Any]]
        _tracker = cast(Any, None)

        def __post_init__(self) -> None: ...

        def __call__(self, *args: Any, **kwargs: Any) -> Any: ...

        @property
        def variables(self) -> list[Any]: ...

        def add_variable(self, *args: Any, **kwargs: Any) -> Any: ...

        def add_weight(self, *args: Any, **kwargs: Any) -> Any: ...

        def stateless_update_state(
            self, metric_variables: Any, *args: Any, **kwargs: Any
        ) -> Any: ...

        def stateless_result(self, metric_variables: Any) -> Any: ...

        def stateless_reset_state(self) -> Any: ...

        def get_config(self) -> dict[str, Any]: ...

        @classmethod
        def from_config(cls, config: dict[str, Any]) -> Self: ...

else:
    _KerasMetric = keras.metrics.Metric


class Declared(_KerasMetric):
    # Whether a user wrote the constructor, which may then take more than the declared arguments.
    _has_users_init = False
    # What `y_true` and `y_pred` must be, for the docstring.
    _shapes = ""
    # The docstring as it was written, before the arguments were added.
    _description = ""
    # Whether Keras can pass its inputs to a compiled metric, for the docstring.
    _can_be_compiled = True

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        own = vars(cls)
        has_init = "__init__" in vars(cls)
        cls._has_users_init |= has_init and cls.__module__.partition(".")[0] != PACKAGE
        declares = any(isinstance(value, dataclasses.Field) for value in own.values())
        if declares or len(cls.__bases__) > 1 or (inspect.get_annotations(cls) and not has_init):
            makes_init = not has_init and not cls._has_users_init
            dataclasses.dataclass(cls, eq=False, repr=False, init=makes_init)
            if makes_init:
                names = [field.name for field in dataclasses.fields(cls)]
                # Jedi would take a plain assignment for the constructor of every metric.
                setattr(cls, "__init__", _checking_names(cls.__init__, names))  # noqa: B010
        complete_class_docstring(cls)

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        self = super().__new__(cls)
        if cls._has_users_init:
            vars(self)["_given"] = args, kwargs
        return self

    def arguments(self) -> dict[str, Any]:
        """Return the arguments that would construct this metric again."""
        declared = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        if not self._has_users_init:
            return declared
        signature = inspect.signature(self.__init__)  # type: ignore[misc]
        args, kwargs = vars(self)["_given"]
        given = signature.bind(*args, **kwargs).arguments
        for name, parameter in signature.parameters.items():
            if parameter.kind is parameter.VAR_KEYWORD:
                return given.pop(name, {}) | declared | given
        return {name: declared[name] for name in signature.parameters if name in declared} | given
