"""Where the adapter to Keras listens. The core works without it, and never imports it."""

from collections.abc import Callable
from typing import Any

# Each is called when a metric is made.
on_new_metric: list[Callable[[], None]] = []
# Each is called with a metric that is about to take a batch. Empty unless a hook is missing.
on_batch: list[Callable[[Any], None]] = []
