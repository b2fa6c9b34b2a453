"""The format of saved configs, and how older ones are brought up to it."""

from collections.abc import Mapping
from typing import Any

FORMAT = 4
# Formats 1 to 3 have no number.
FORMAT_KEY = "format_version"


def migrated(config: Mapping[str, Any]) -> dict[str, Any]:
    """Convert a config of any format version to today's arguments."""
    arguments = dict(config)
    saved = arguments.pop(FORMAT_KEY, 3)
    if saved > FORMAT:
        raise ValueError(
            f"A later keras_metrics_ext saved this, in format {saved}. Upgrade to open it."
        )
    if saved < 4 and arguments.get("from_logits") is False:
        # False was the default in those formats, and did not overrule the loss.
        arguments["from_logits"] = None
    return arguments
