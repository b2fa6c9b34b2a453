"""Packages that only some features need."""

import importlib
from typing import Any


def extra(module: str, packages: str | None = None) -> Any:
    """Import `module`, or say how to install it: by its own name, or as `packages`."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        name = module.partition(".")[0]
        raise ImportError(f"This needs {name}. Run `pip install {packages or name}`.") from error
