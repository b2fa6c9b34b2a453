"""Joins the predictions of several processes."""

from typing import Any

import numpy as np

from keras_metrics_ext.backend.processes import Processes
from keras_metrics_ext.inputs.annotated import Uneven
from keras_metrics_ext.inputs.pieces import length_of, rows_of
from keras_metrics_ext.models.gathering import joined_parts
from keras_metrics_ext.models.shares import OwnShare, distinct_shares

# How many times this process has joined predictions with the others.
_joins = 0
# How long to wait for the others to start: where the data suggests it, and where the user said so.
_SECONDS_IF_INFERRED = 60.0
_SECONDS_IF_ASKED = 600.0


def meet_the_others(processes: Processes, is_asked: bool) -> str:
    """Wait for the other processes before the work, so that a lone call fails soon.

    Return a key.
    """
    global _joins
    key = f"keras_metrics_ext/predictions/{_joins}"
    try:
        processes.gather(
            f"{key}/start", None, _SECONDS_IF_ASKED if is_asked else _SECONDS_IF_INFERRED
        )
    except TimeoutError as error:
        raise TimeoutError(
            f"{error} `predictions` joins the shares of all processes, so call it in each. To "
            "score this one's share alone, pass `across_processes=False`."
        ) from None
    _joins += 1
    return key


def joined_shares(processes: Processes, key: str, share: OwnShare, found: Any) -> Any:
    """Join all processes' rows, in the sampler's order or else by process. Inputs are not sent."""
    own = found and found | {"inputs": None}
    parts = list(filter(None, distinct_shares(processes, key, share.identity, own)))
    if len(parts) < 2:
        return found or (parts[0] if parts else None)
    whole = joined_parts(parts)
    if share.sampler is None or any(isinstance(x, Uneven) for x in _arrays_in(whole)):
        return whole
    turns = np.concatenate([np.arange(length_of(part["y_true"])) for part in parts])
    return rows_of(whole, np.argsort(turns, kind="stable"), len(turns))  # type: ignore[arg-type]


def _arrays_in(data: Any) -> list[Any]:
    return (
        [x for part in data.values() for x in _arrays_in(part)]
        if isinstance(data, dict)
        else [data]
    )
