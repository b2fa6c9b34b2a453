"""Packages that only some features need."""

import importlib
from typing import Any


def extra(module: str, name: str) -> Any:
    """Import `module`, which comes with the extra of this `name`."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ImportError(
            f'This needs {module.split(".")[0]}. Run `pip install "keras-metrics-ext[{name}]"`.'
        ) from error
