"""The metrics that a model was compiled with, under the keys that Keras gives them."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import keras

from keras_metrics_ext.classification.soft_loss import SoftLoss
from keras_metrics_ext.core import registry
from keras_metrics_ext.core.keys import Key, find_key
from keras_metrics_ext.core.metric import Metric
from keras_metrics_ext.core.reading import keys_of, logs_dict
from keras_metrics_ext.keras_hooks import look_up, patching


class Compiled(NamedTuple):
    metric: Any
    # The metric's name, with the output's name, `weighted_` or a number where Keras adds one.
    key: str
    # The list that it is in: one for each output, with and without weights.
    group: Any
    is_numbered: bool = False

    @property
    def logs_dict(self) -> bool:
        return isinstance(self.metric, Metric) and logs_dict(self.metric)

    def keys(self) -> dict[str, Key]:
        # Keras flattens a dict result under its own keys alone.
        if self.logs_dict:
            return {self.metric._key_prefix + name: x for name, x in keys_of(self.metric).items()}
        return {self.key: Key(self.metric.direction if isinstance(self.metric, Metric) else None)}


def alone(metric: keras.metrics.Metric) -> Compiled:
    return Compiled(metric, metric.name, None)


def in_container(container: Any) -> Iterator[Compiled]:
    """The metrics in Keras's holder for those of `compile`, in the order that they were given."""
    seen: Counter[str] = Counter()
    for weighted, attribute in enumerate(("_flat_metrics", "_flat_weighted_metrics")):
        for group in filter(None, getattr(container, attribute, ())):
            prefix = f"{group.output_name}_" if group.output_name else ""
            entries = []
            for metric in group.metrics:
                key = prefix + metric.name
                if weighted and seen[key]:
                    key = f"{prefix}weighted_{metric.name}"
                entries.append(
                    Compiled(
                        metric, f"{key}_{seen[key]}" if seen[key] else key, group, seen[key] > 0
                    )
                )
                seen[key] += 1
            places = vars(group).get("_places", {})
            yield from sorted(entries, key=lambda entry: places.get(id(entry.metric), 0))


def all_in(model: Any) -> list[Compiled]:
    """The metrics in `model`, those that a custom step updates included."""
    return [
        e
        for held in getattr(model, "metrics", ())
        for e in list(in_container(held)) or [alone(held)]
    ]


def ours_in(model: Any) -> list[Compiled]:
    return [entry for entry in all_in(model) if isinstance(entry.metric, Metric)]


def key_among(name: str, entries: Iterable[Compiled]) -> Key | None:
    return find_key(name, {known: key for entry in entries for known, key in entry.keys().items()})


def _is_ours(given: Any) -> bool:
    if isinstance(given, str):
        return look_up.names_ours(given)
    return registry.is_function(given) or issubclass(
        given if isinstance(given, type) else type(given), Metric
    )


def holds_ours(container: Any) -> bool:
    """Whether `compile` was given any of our metrics, even if they are not built yet."""
    return getattr(container, "_holds_ours", False)


def token_of(container: Any) -> object:
    """Stands for the container, without keeping it alive."""
    return vars(container).setdefault("_token", object())


def given_to(container: Any) -> list[Any]:
    return keras.tree.flatten([container._user_metrics, container._user_weighted_metrics])


def objects_in(model: Any) -> list[Metric]:
    """Those of our metrics that it was given as objects, even if they are not built yet."""
    lists = (given_to(held) if holds_ours(held) else [held] for held in model.metrics)
    return [metric for given in lists for metric in given if isinstance(metric, Metric)]


def has_ours(model: Any) -> bool:
    """Whether it holds one of our metrics, or our loss."""
    held = getattr(model, "metrics", ())
    return any(isinstance(each, Metric) or holds_ours(each) for each in held) or any(
        isinstance(loss, SoftLoss) for loss in keras.tree.flatten(getattr(model, "loss", None))
    )


def note_ours(container: Any) -> bool:
    """Mark a new container if `compile` was given any of our metrics, and say whether it was."""
    if any(map(_is_ours, given_to(container))):
        container._holds_ours = True
    return holds_ours(container)


def container_class() -> Any:
    """Keras's holder for the metrics of `compile`, once it is seen to be what we take it for."""
    from keras.src.trainers.compile_utils import CompileMetrics

    probe = CompileMetrics([keras.metrics.Metric(name="probe")], None)
    probe.build(0.0, 0.0)
    patching.require(
        probe, "_user_metrics", "_user_weighted_metrics", "_flat_weighted_metrics", "built"
    )
    patching.require(probe._flat_metrics[0], "metrics", "output_name")
    return CompileMetrics
