"""The metrics that a model holds, under the keys that Keras gives them."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import keras

from keras_metrics_ext.classification.soft_loss import SoftLoss
from keras_metrics_ext.core import registry
from keras_metrics_ext.core.family import state_of
from keras_metrics_ext.core.keys import Key, find_key
from keras_metrics_ext.core.metric import Metric
from keras_metrics_ext.core.reading import keys_of, logs_dict
from keras_metrics_ext.keras_hooks import look_up


class Compiled(NamedTuple):
    """One metric of a model."""

    metric: Any
    # The metric's name, with the output's name, `weighted_` or a number where Keras adds one.
    key: str
    # Its list: one for each output, with and without weights. None if it is an attribute.
    group: Any = None
    # The name of its output, if the model has several.
    output: str | None = None
    is_weighted: bool = False

    @property
    def logs_dict(self) -> bool:
        return isinstance(self.metric, Metric) and logs_dict(self.metric)

    @property
    def key_prefix(self) -> str:
        return state_of(self.metric).key_prefix

    @property
    def logged_keys(self) -> list[str]:
        """List its key, and the keys of its last result if that was a dict."""
        return [self.key, *(state_of(self.metric).logged_keys if self.logs_dict else ())]

    def keys(self) -> dict[str, Key]:
        # Keras flattens a dict result under its own keys alone.
        if self.logs_dict:
            return {self.key_prefix + name: key for name, key in keys_of(self.metric).items()}
        return {self.key: Key(self.metric.direction if isinstance(self.metric, Metric) else None)}


def holds_ours(container: Any) -> bool:
    """Return whether this is Keras's holder of compiled metrics, and was given any of ours."""
    return hasattr(container, "compiled_entries")


def all_in(model: Any) -> list[Compiled]:
    """List the metrics in `model`, those that a custom step updates included."""
    found: list[Compiled] = []
    for held in getattr(model, "metrics", ()):
        if holds_ours(held):
            found += held.compiled_entries()
        else:
            found += [Compiled(each, each.name) for each in getattr(held, "metrics", [held])]
    return found


def ours_in(model: Any) -> list[Compiled]:
    return [entry for entry in all_in(model) if isinstance(entry.metric, Metric)]


def key_among(name: str, entries: Iterable[Compiled]) -> Key | None:
    return find_key(name, {known: key for entry in entries for known, key in entry.keys().items()})


def is_ours(given: Any) -> bool:
    """Return whether an item of `metrics=` is one of our metrics, in any spelling."""
    if isinstance(given, str):
        return look_up.names_ours(given)
    return registry.is_function(given) or issubclass(
        given if isinstance(given, type) else type(given), Metric
    )


def lists_given_to(container: Any) -> list[Any]:
    """Return `metrics` and `weighted_metrics` as `compile` got them."""
    return [container._user_metrics, container._user_weighted_metrics]


def given_to(container: Any) -> list[Any]:
    return keras.tree.flatten(lists_given_to(container))


def objects_in(model: Any) -> list[Metric]:
    """List the metrics of ours that a model was given as objects, even before it is built."""
    lists = (given_to(held) if holds_ours(held) else [held] for held in model.metrics)
    return [metric for given in lists for metric in given if isinstance(metric, Metric)]


def has_ours(model: Any) -> bool:
    """Return whether a model holds one of our metrics, or our loss."""
    held = getattr(model, "metrics", ())
    return any(isinstance(each, Metric) or holds_ours(each) for each in held) or any(
        isinstance(loss, SoftLoss) for loss in keras.tree.flatten(getattr(model, "loss", None))
    )
