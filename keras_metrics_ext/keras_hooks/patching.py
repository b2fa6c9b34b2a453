"""How a hook is put around a function of Keras."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any


def around(owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
    """Replace a function of Keras with `wrapper(original, ...)`."""
    original = getattr(owner, name)

    @functools.wraps(original)
    def wrapped(*args: Any, **kwargs: Any) -> Any:
        return wrapper(original, *args, **kwargs)

    setattr(owner, name, wrapped)


def require(owner: Any, *names: str) -> None:
    """Raise AttributeError now for what a hook would miss later."""
    for name in names:
        getattr(owner, name)


@contextlib.contextmanager
def shadowed(model: Any, name: str, method: Callable[..., Any]) -> Iterator[None]:
    """Give one model another method for a while."""
    own = {name: vars(model)[name]} if name in vars(model) else {}
    vars(model)[name] = method
    try:
        yield
    finally:
        del vars(model)[name]
        vars(model).update(own)
