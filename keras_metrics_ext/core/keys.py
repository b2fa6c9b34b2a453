"""What a metric logs: keys, each with a direction and a role."""

import collections
import enum
import re
from collections.abc import Container, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, Self

import keras

from keras_metrics_ext.backend import ops
from keras_metrics_ext.backend.types import NAN, Direction, Tensor
from keras_metrics_ext.inputs.shapes import flattened
from keras_metrics_ext.intervals.estimates import Limits

# Stands for the parts whose names only the first batch will tell.
UNNAMED = "\0"


class Role(enum.Enum):
    HEADLINE = enum.auto()
    # A class, an output, or another value beside the main one.
    PART = enum.auto()
    GROUP = enum.auto()
    # The worst group, and the gap between groups.
    ACROSS_GROUPS = enum.auto()
    INTERVAL_END = enum.auto()
    THRESHOLD = enum.auto()


class Key(NamedTuple):
    direction: Direction
    role: Role = Role.HEADLINE


class Parts(NamedTuple):
    """Several values along the last axis, logged as `name/part`."""

    names: Sequence[str]
    values: Tensor


def in_columns(value: Tensor | Parts) -> Tensor:
    """Return a formula's value with a last axis of keys."""
    return value.values if isinstance(value, Parts) else ops.expand_dims(value, -1)


class Result(NamedTuple):
    """A value under `name`, or with `parts`, values along the last axis under `name/part`."""

    name: str
    value: Tensor
    direction: Direction
    role: Role = Role.HEADLINE
    parts: Sequence[str] | None = None
    # For resamples, the range of the values, if a step may give them a running interval.
    limits: Limits | None = None

    @property
    def keys(self) -> list[str]:
        return [self.name] if self.parts is None else [f"{self.name}/{p}" for p in self.parts]

    def repeated(self, leading: tuple[int, ...]) -> Self:
        """Return the same value at each place along new leading axes."""
        return self._replace(value=ops.broadcast_to(self.value, (*leading, *self.value.shape)))

    def where(self, flags: Tensor) -> Self:
        """Set the value to NaN where `flags`, which have the shape of the leading axes, are
        false.
        """
        if flags is True:
            return self
        flags = flags if self.parts is None else ops.expand_dims(flags, -1)
        return self._replace(value=ops.where(flags, self.value, NAN))

    def split(self, names: Sequence[str], values: Tensor, role: Role, **changes: Any) -> Self:
        """Split each key into several, from `values` that have one more last axis."""
        if self.parts is not None:
            names = [f"{p}/{n}" for p in self.parts for n in names]
            values = flattened(values)
        return self._replace(value=values, role=role, parts=names, **changes)


def keyed(results: Iterable[Result]) -> dict[str, Tensor]:
    values: dict[str, Tensor] = {}
    for result in results:
        if result.parts is None:
            values[result.name] = result.value
        elif UNNAMED not in result.parts[0]:
            values.update(zip(result.keys, ops.unstack(result.value, axis=-1), strict=True))
    return values


def distinct(owner: str, results: list[Result]) -> list[Result]:
    keys = [key for result in results for key in result.keys]
    if len(set(keys)) < len(keys):
        twice = sorted(key for key, count in collections.Counter(keys).items() if count > 1)
        raise ValueError(
            f"`{owner}` would log a key twice. Give each metric its own `name=`, and classes and "
            f"groups distinct names. Received: {twice}"
        )
    return results


def with_free_keys(result: Result, taken: Container[str]) -> Result:
    """Return the result, with `_group` or `_class` after each of its parts whose key is `taken`."""
    if result.parts is None:
        return result
    suffix = "_group" if result.role is Role.GROUP else "_class"
    pairs = zip(result.parts, result.keys, strict=True)
    return result._replace(parts=[part + suffix if key in taken else part for part, key in pairs])


def label_of(key: str) -> str:
    """Return a key as a plot or a table shows it. A `ConfusionMatrix` logs the accuracy."""
    return f"accuracy ({key})" if re.match("([^/]*_)?confusion_matrix(/|$)", key) else key


def find_key(name: str, keys: Mapping[str, Key]) -> Key | None:
    """Look up `name`, with or without `val_`, among a metric's `keys`."""
    for candidate in (name, name.removeprefix("val_")):
        if candidate in keys:
            return keys[candidate]
        for pattern in sorted((key for key in keys if UNNAMED in key), key=len, reverse=True):
            if re.fullmatch(re.escape(pattern).replace(UNNAMED, ".+"), candidate):
                return keys[pattern]
    return None


# The directions of the package's own strings.
built_in_directions: dict[str, Direction] = {}
# What the metrics made so far say of their keys: a tuner or a CSV log has nothing else to go by.
# They only add up, so no order of making them matters.
known_keys: dict[str, frozenset[Key]] = {}
_OWN_DIRECTIONS: dict[str, Direction] = {"gap": "min", "threshold": None}


def note_keys(keys: Mapping[str, Key]) -> None:
    for name, key in keys.items():
        known_keys[name] = known_keys.get(name, frozenset()) | {key}


def _directions_of(name: str, is_exact: bool) -> set[Direction]:
    """Look up a key. A user's own name counts only if `is_exact`, and not as an ending."""
    if is_exact and name in known_keys:
        return {key.direction for key in known_keys[name]}
    if name in built_in_directions:
        return {built_in_directions[name]}
    whole, slash, part = name.rpartition("/")
    if slash:
        found = _directions_of(whole, is_exact)
        return {_OWN_DIRECTIONS[part]} if found and part in _OWN_DIRECTIONS else found
    try:
        return {"max" if keras.metrics.get(name)._direction == "up" else "min"}
    except (ValueError, TypeError, AttributeError):
        return {"min"} if name == "loss" else set()


def infer_direction(name: str) -> Direction:
    """Find a key's direction with no model at hand. Return None if it is unknown or disputed."""
    # Keras puts `val_`, an output's name and `weighted_` in front; the longest match wins.
    for start in [0, *(found.end() for found in re.finditer("_", name.partition("/")[0]))]:
        is_exact = name[:start] in ("", "val_", "weighted_", "val_weighted_")
        if directions := _directions_of(name[start:], is_exact):
            directions.discard(None)
            return directions.pop() if len(directions) == 1 else None
    return None
