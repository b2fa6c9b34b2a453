"""How a hook is put around a function of Keras: for the process, or for one object."""

import contextlib
import functools
import weakref
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

# A replacement has the function that it replaced under this attribute.
_ORIGINAL = "_keras_metrics_ext_original"


class Patch(NamedTuple):
    """A new value for an attribute of a class or module, or for an entry of a dict."""

    owner: Any
    name: str
    value: Any

    def apply(self) -> None:
        if isinstance(self.owner, dict):
            self.owner[self.name] = self.value
        else:
            setattr(self.owner, self.name, self.value)


def around(owner: Any, name: str, wrapper: Callable[..., Any]) -> Patch:
    """Plan to replace a function of Keras with `wrapper(original, ...)`."""
    original = getattr(owner, name)
    # Another library's wrapper of ours has copied the mark, and must stay.
    if getattr(original, "__wrapped__", None) is getattr(original, _ORIGINAL, False):
        original = original.__wrapped__

    @functools.wraps(original)
    def wrapped(*args: Any, **kwargs: Any) -> Any:
        return wrapper(original, *args, **kwargs)

    setattr(wrapped, _ORIGINAL, original)
    return Patch(owner, name, wrapped)


def around_callback_method(callback: Any, name: str, wrapper: Callable[..., Any]) -> None:
    """Give one callback `wrapper(original, callback, ...)` as a method. It can still be pickled."""
    vars(callback)[name] = functools.partial(wrapper, getattr(type(callback), name), callback)


class _Method:
    """Calls `wrapper(bound original, instance, ...)`, and makes no reference cycle."""

    def __init__(self, instance: Any, name: str, wrapper: Callable[..., Any]) -> None:
        self._instance = weakref.ref(instance)
        self._name = name
        self._wrapper = wrapper
        # What the user had assigned to the instance, if anything.
        self.users_own = vars(instance).get(name)

    @property
    def __wrapped__(self) -> Any:
        instance = self._instance()
        return self.users_own or getattr(type(instance), self._name).__get__(instance)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._wrapper(self.__wrapped__, self._instance(), *args, **kwargs)


def around_method(instance: Any, name: str, wrapper: Callable[..., Any]) -> None:
    """Wrap a method of one model or of one of its parts, unless that has been done."""
    if not isinstance(vars(instance).get(name), _Method):
        vars(instance)[name] = _Method(instance, name, wrapper)


def has_users_own(instance: Any, name: str) -> bool:
    """Return whether the user has assigned a method to this one object."""
    found = vars(instance).get(name)
    return (found.users_own if isinstance(found, _Method) else found) is not None


def named_arguments(names: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
    """Name a call's arguments by Keras's order. Another wrapper may hide the signature."""
    return dict(zip(names.split(), args, strict=False)) | kwargs


def require(owner: Any, *names: str) -> None:
    """Raise AttributeError now for what a hook would miss later."""
    for name in names:
        getattr(owner, name)


@contextlib.contextmanager
def shadowed(owner: Any, name: str, method: Callable[..., Any]) -> Iterator[None]:
    """Give one object another method for the length of a `with` block."""
    own = vars(owner).get(name)
    vars(owner)[name] = method
    try:
        yield
    finally:
        del vars(owner)[name]
        vars(owner).update({name: own} if own else {})
