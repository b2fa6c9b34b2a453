"""MLflow drops all of an epoch's values if it dislikes one key, so it gets keys that it takes."""

import hashlib
import re
from collections.abc import Callable
from typing import Any

from keras_metrics_ext.keras_hooks import patching

# MLflow takes 250 characters, and its callback may put "validation_" in front.
_LONGEST = 250 - len("validation_")
# What MLflow does not allow on every system, and what would read as one of our replacements.
_TO_ESCAPE = re.compile(r"[^\w.\- /]|_(?=x[0-9A-F])|(?<=[-/])-|-(?=[-/])|^\.")


def mlflow_key(key: str) -> str:
    """Escape a key for MLflow, reversibly.

    Without slashes, its file store can hold `f1/low` too.
    """
    key = _TO_ESCAPE.sub(lambda found: f"_x{ord(found[0]):X}_", key).replace("/", "--")
    if len(encoded := key.encode()) <= _LONGEST:
        return key
    digest = hashlib.blake2b(encoded, digest_size=8).hexdigest()
    return encoded[: _LONGEST - len(digest)].decode(errors="ignore") + digest


def _with_renamed_keys(
    method: Callable[..., None], callback: Any, *args: Any, **kwargs: Any
) -> None:
    def renamed(given: Any) -> Any:
        return {mlflow_key(k): x for k, x in given.items()} if isinstance(given, dict) else given

    method(callback, *map(renamed, args), **{name: renamed(x) for name, x in kwargs.items()})


def attach_to(callback: Any) -> None:
    """Make an MLflow callback log escaped keys. Leave any other callback alone."""
    bases = type(callback).__mro__
    if any(b.__module__.startswith("mlflow.") and b.__name__ == "MlflowCallback" for b in bases):
        for name in ("on_epoch_end", "on_batch_end", "on_test_end"):
            patching.around_callback_method(callback, name, _with_renamed_keys)
