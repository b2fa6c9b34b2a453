"""Whether higher or lower is better, for a key in History."""

from collections.abc import Mapping

import keras

from keras_metrics_ext.core.types import Direction

# The keys of every metric made so far: a tuner or a CSV log has nothing else to go by.
known: dict[str, Direction] = {}


def remember(keys: Mapping[str, Direction]) -> None:
    known.update(keys)


def look_up(key: str, keys: Mapping[str, Direction]) -> Direction:
    """The direction of `key` among `keys`, where `name/*` stands for every part of `name`."""
    for candidate in (key, key.removeprefix("val_")):
        if candidate in keys:
            return keys[candidate]
        for cut in (i for i, letter in enumerate(candidate) if letter == "/"):
            if f"{candidate[:cut]}/*" in keys:
                return keys[f"{candidate[:cut]}/*"]
    raise KeyError(key)


def _in_keras(name: str) -> Direction:
    try:
        sense = keras.metrics.get(name)._direction
    except (ValueError, TypeError, AttributeError):
        return "min" if name == "loss" else None
    return "max" if sense == "up" else "min"


def infer(key: str) -> Direction:
    """The direction of `key` from its spelling alone; None if it has none or is unknown."""
    try:
        return look_up(key, known)
    except KeyError:
        name, _, part = key.partition("/")
    # Keras puts `val_`, an output's name and `weighted_` in front; the longest match wins.
    words = name.split("_")
    for start in range(len(words)):
        stem = "_".join(words[start:])
        if stem in known:
            return None if part == "threshold" and "best" in words[:start] else known[stem]
        if direction := _in_keras(stem):
            return direction
    return None
