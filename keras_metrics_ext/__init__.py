"""Metrics for Keras 3 whose number in History is scikit-learn's for the whole epoch."""

from keras_metrics_ext.keras_hooks import requirements as _requirements  # noqa: F401

# isort: split
from keras_metrics_ext import public_names as _public_names
from keras_metrics_ext.core.other_names import missing_attribute as _missing_attribute
from keras_metrics_ext.keras_hooks.install import install as _install_hooks

__version__ = "0.4.0"
__all__ = _public_names.__all__

# The names are copied, not imported, so that an editor finds them only in `__init__.pyi`. That
# file has the arguments and docstrings that are made when the package is imported.
globals().update({name: getattr(_public_names, name) for name in __all__})


def __getattr__(name: str) -> None:
    raise _missing_attribute(name, __all__)


_install_hooks()
