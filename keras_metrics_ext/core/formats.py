"""The format of saved configs, and how older ones are brought up to it."""

from collections.abc import Mapping
from typing import Any

FORMAT = 4
# Formats 1 to 3 have no number.
FORMAT_KEY = "format_version"


def migrated(config: Mapping[str, Any]) -> dict[str, Any]:
    """Today's arguments for a config of any format."""
    arguments = dict(config)
    saved = arguments.pop(FORMAT_KEY, 3)
    if saved > FORMAT:
        raise ValueError(
            f"A later keras_metrics_ext saved this, in format {saved}. Upgrade to open it."
        )
    if saved < 4 and arguments.get("from_logits") is False:
        arguments["from_logits"] = None  # It was the default, and no word against the loss.
    return arguments
