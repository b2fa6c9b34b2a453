"""The metrics that a model was compiled with, under the keys that Keras gives them."""

import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import keras

from keras_metrics_ext.backend import device
from keras_metrics_ext.compose.foreign import Foreign
from keras_metrics_ext.compose.prepared import Transformed
from keras_metrics_ext.core import registry
from keras_metrics_ext.core.keys import UNNAMED, Key, find_key
from keras_metrics_ext.core.metric import Metric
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
        metric = self.metric
        return isinstance(metric, Metric) and (
            metric._is_dict or list(metric._keys()) != [metric.name]
        )

    def keys(self) -> dict[str, Key]:
        # Keras flattens a dict result under its own keys alone.
        if self.logs_dict:
            return self.metric._keys()
        return {self.key: Key(self.metric.direction if isinstance(self.metric, Metric) else None)}


def alone(metric: keras.metrics.Metric) -> Compiled:
    return Compiled(metric, metric.name, None)


def in_container(container: Any) -> Iterator[Compiled]:
    """The metrics in Keras's holder for those of `compile`, in the order that they were given."""
    seen: Counter[str] = Counter()
    for weighted, attribute in enumerate(("_flat_metrics", "_flat_weighted_metrics")):
        for group in filter(None, getattr(container, attribute, ())):
            prefix, entries = f"{group.output_name}_" if group.output_name else "", []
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
        return given in look_up.our_strings
    return registry.is_function(given) or issubclass(
        given if isinstance(given, type) else type(given), Metric
    )


def holds_ours(container: Any) -> bool:
    """Whether `compile` was given any of our metrics, even if they are not built yet."""
    return getattr(container, "_holds_ours", False)


def has_ours(model: Any) -> bool:
    return any(
        isinstance(held, Metric) or holds_ours(held) for held in getattr(model, "metrics", ())
    )


def _note_ours(init: Callable[..., None], container: Any, *args: Any, **kwargs: Any) -> None:
    init(container, *args, **kwargs)
    if any(
        map(
            _is_ours,
            keras.tree.flatten([container._user_metrics, container._user_weighted_metrics]),
        )
    ):
        container._holds_ours = True


def _stateful_objects(metric: Any) -> set[int]:
    leaves = metric._leaves() if isinstance(metric, Metric) else []
    return {id(metric), *(id(leaf.held) for leaf in leaves if isinstance(leaf, Foreign))}


def _refuse_clashes(entries: list[Compiled]) -> None:
    """Keras lets one object mix two outputs, and equal keys of dicts overwrite each other."""
    keys = [entry.keys().keys() for entry in entries]
    losses = {
        "loss",
        "val_loss",
        *(f"{e.group.output_name}_loss" for e in entries if e.group.output_name),
    }
    for index, entry in enumerate(entries):
        if not isinstance(entry.metric, Metric):
            continue
        if taken := keys[index] & losses:
            raise ValueError(
                "A metric would overwrite the loss. Give it another `name=`. Received: "
                f"{sorted(taken)}"
            )
        for other, other_keys in (
            pair for i, pair in enumerate(zip(entries, keys, strict=True)) if i != index
        ):
            if _stateful_objects(other.metric) & _stateful_objects(entry.metric):
                raise ValueError(
                    f"One `{entry.metric.name}` object is compiled twice, which would mix its "
                    "counts. Make a new one for each output and each list."
                )
            shared = keys[index] & other_keys
            if shared and not (other.group is entry.group and _same_formulas(entry, other, shared)):
                raise ValueError(
                    "Keras logs dict results without the output's name, so two metrics would "
                    "overwrite each other. Give each its own `name=`. "
                    f"Received: {sorted(key.replace(UNNAMED, '*') for key in shared)}"
                )
        if entry.is_numbered and not entry.logs_dict:
            warnings.warn(
                f"Two metrics are called `{entry.metric.name}`, so Keras logs the later one as "
                f"`{entry.key}`. Give each its own `name=`.",
                stacklevel=2,
            )


def _same_formulas(first: Compiled, second: Compiled, keys: set[str]) -> bool:
    def behind(metric: Any) -> Iterator[tuple[type, str]]:
        if isinstance(metric, Metric) and metric._members() and not isinstance(metric, Transformed):
            for member in metric._members():
                yield from behind(member)
        elif isinstance(metric, Metric) and metric.name in keys:
            yield type(metric), repr(metric.arguments())

    return len({*behind(first.metric)} & {*behind(second.metric)}) == len(keys)


def _build(build: Callable[..., None], container: Any, *args: Any, **kwargs: Any) -> None:
    build(container, *args, **kwargs)
    if not any(isinstance(entry.metric, Metric) for entry in in_container(container)):
        return
    container._holds_ours = True
    for entry in list(in_container(container)):
        metrics = entry.group.metrics
        vars(entry.group).setdefault("_places", {id(m): place for place, m in enumerate(metrics)})
        if entry.logs_dict:
            # Its name is no key to Keras, so it goes last and does not make Keras number another's.
            metrics.remove(entry.metric)
            metrics.append(entry.metric)
    entries = list(in_container(container))
    try:
        _refuse_clashes(entries)
    except ValueError:
        container.built = False
        raise
    for entry in entries:
        # TensorFlow's first epoch would start from whatever the object has already seen.
        if isinstance(entry.metric, Metric) and keras.backend.backend() == "tensorflow":
            with device.outside_graph():
                entry.metric.reset_state()


def install() -> None:
    from keras.src.trainers.compile_utils import CompileMetrics

    probe = CompileMetrics([keras.metrics.Metric(name="probe")], None)
    probe.build(0.0, 0.0)
    patching.require(
        probe, "_user_metrics", "_user_weighted_metrics", "_flat_weighted_metrics", "built"
    )
    patching.require(probe._flat_metrics[0], "metrics", "output_name")
    patching.around(CompileMetrics, "__init__", _note_ours)
    patching.around(CompileMetrics, "build", _build)
