"""Tells the user why keys have no interval."""

import collections
import math

from keras_metrics_ext.intervals.estimates import Estimate

_MOST_NAMED = 3


def explain_missing(estimates: dict[str, Estimate], opening: str = "") -> list[str]:
    """Write a sentence for each kind of reason why a key with a value has no interval."""
    by_kind = collections.defaultdict(list)
    for key, estimate in estimates.items():
        if estimate.obstacle and math.isfinite(estimate.value):
            by_kind[estimate.obstacle.split()[1]].append(key)
    sentences = []
    for first, *others in by_kind.values():
        sentence = f"{opening}`{first}` has no interval: {estimates[first].obstacle}."
        if others:
            named = ", ".join(f"`{key}`" for key in others[:_MOST_NAMED])
            more = f" and {len(others) - _MOST_NAMED} more" if len(others) > _MOST_NAMED else ""
            sentence += f" Likewise {named}{more}."
        sentences.append(sentence)
    return sentences
