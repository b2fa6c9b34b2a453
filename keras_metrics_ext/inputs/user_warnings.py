"""Gives warnings that point at the user's own line."""

import sys
import types
import warnings

# Between the user's line and a warning lie our frames, Keras's and those that they run under.
_LIBRARIES = frozenset(
    ("keras_metrics_ext", "keras", "keras_hub", "tensorflow", "jax", "torch", "dask")
    + ("contextlib", "functools", "dataclasses")
)


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Warn from the nearest caller outside this package, Keras and the backends."""
    frame: types.FrameType = sys._getframe()
    level = 1
    while frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] in _LIBRARIES:
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)
