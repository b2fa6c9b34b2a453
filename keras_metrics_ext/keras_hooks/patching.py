"""How a hook is put around a function of Keras: for the process, or for one object."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

# On a replacement, the function that it stands for.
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
    """A patch that replaces a function of Keras with `wrapper(original, ...)`."""
    original = getattr(owner, name)
    # Another library's wrapper of ours has copied the mark, and must stay.
    if getattr(original, "__wrapped__", None) is getattr(original, _ORIGINAL, False):
        original = original.__wrapped__

    @functools.wraps(original)
    def wrapped(*args: Any, **kwargs: Any) -> Any:
        return wrapper(original, *args, **kwargs)

    setattr(wrapped, _ORIGINAL, original)
    return Patch(owner, name, wrapped)


def around_method(instance: Any, name: str, wrapper: Callable[..., Any]) -> None:
    """Give one object `wrapper(original, instance, ...)` as a method. It can still be pickled."""
    vars(instance)[name] = functools.partial(wrapper, getattr(type(instance), name), instance)


def require(owner: Any, *names: str) -> None:
    """Raise AttributeError now for what a hook would miss later."""
    for name in names:
        getattr(owner, name)


@contextlib.contextmanager
def for_a_while(patches: Sequence[Patch]) -> Iterator[None]:
    """Give single objects other methods."""
    own = [vars(owner).get(name) for owner, name, _ in patches]
    for owner, name, method in patches:
        vars(owner)[name] = method
    try:
        yield
    finally:
        for (owner, name, _), method in zip(patches, own, strict=True):
            del vars(owner)[name]
            vars(owner).update({name: method} if method else {})


def shadowed(
    owner: Any, name: str, method: Callable[..., Any]
) -> contextlib.AbstractContextManager[None]:
    return for_a_while([Patch(owner, name, method)])
