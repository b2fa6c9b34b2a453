"""A framework's own kernels, where Keras has a gap or a benchmark calls for them.

`backend` and `ops` are the framework's, except inside `on_host()`, where they are NumPy's in
float64. So one statistic and one formula serve the compiled step and the epoch's end.
"""

import contextlib
import contextvars
from collections.abc import Iterator
from typing import Any, cast

import keras
import numpy as np

from keras_metrics_ext.backend.on_numpy import OnNumPy
from keras_metrics_ext.backend.portable import Portable

device: Portable
if keras.backend.backend() == "tensorflow":
    from keras_metrics_ext.backend.on_tensorflow import OnTensorFlow

    device = OnTensorFlow()
elif keras.backend.backend() == "jax":
    from keras_metrics_ext.backend.on_jax import OnJax

    device = OnJax()
elif keras.backend.backend() == "torch":
    from keras_metrics_ext.backend.on_torch import OnTorch

    device = OnTorch()
else:
    device = Portable()

_host = OnNumPy(device)
_active: contextvars.ContextVar[Portable] = contextvars.ContextVar("kernels", default=device)


class _ActiveKernels:
    def __getattribute__(self, name: str) -> Any:
        return getattr(_active.get(), name)


class _ActiveOps:
    def __getattribute__(self, name: str) -> Any:
        return getattr(_active.get().ops, name)


backend = cast(Portable, _ActiveKernels())
# `keras.ops`, or faster stand-ins. tests/backend/test_ops.py holds each one to the real one.
ops: Any = _ActiveOps()


@contextlib.contextmanager
def on_host(wanted: bool = True) -> Iterator[None]:
    """Compute in NumPy, or with `wanted` false on the framework's device."""
    token = _active.set(_host if wanted else device)
    try:
        with np.errstate(all="ignore"):
            yield
    finally:
        _active.reset(token)
