"""Refuses compiled metrics that would overwrite each other's keys or mix their counts."""

import itertools
import warnings
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import keras

from keras_metrics_ext.backend import device
from keras_metrics_ext.core.composite import overrides_keras_methods
from keras_metrics_ext.core.family import leaves_of, share_statistics
from keras_metrics_ext.core.fingerprints import fingerprint
from keras_metrics_ext.core.keys import UNNAMED, Key, find_key
from keras_metrics_ext.core.metric import Metric
from keras_metrics_ext.keras_hooks import patching, steps
from keras_metrics_ext.keras_hooks.compiled import Compiled, container_class, in_container, token_of
from keras_metrics_ext.keras_hooks.takeover import take_over
from keras_metrics_ext.state.sharing import resetting_together
from keras_metrics_ext.state.step import current_step
from keras_metrics_ext.wrappers.foreign import Foreign
from keras_metrics_ext.wrappers.prepared import Transformed


def _stateful_objects(metric: Any) -> set[int]:
    leaves = leaves_of(metric) if isinstance(metric, Metric) else []
    return {id(metric), *(id(leaf.held) for leaf in leaves if isinstance(leaf, Foreign))}


def _same_formulas(first: Compiled, second: Compiled, keys: set[str]) -> bool:
    def behind(metric: Any) -> Iterator[tuple[type, str]]:
        if isinstance(metric, Metric) and metric._members() and not isinstance(metric, Transformed):
            for member in metric._members():
                yield from behind(member)
        elif isinstance(metric, Metric) and metric.name in keys:
            yield type(metric), fingerprint(metric.arguments())

    return len({*behind(first.metric)} & {*behind(second.metric)}) == len(keys)


def _refuse_overwriting_a_loss(entries: list[Compiled], keys: set[str]) -> None:
    outputs = (entry.group.output_name for entry in entries)
    losses = {"loss", "val_loss", *(f"{output}_loss" for output in outputs if output)}
    if taken := keys & losses:
        raise ValueError(
            f"A metric would overwrite the loss. Give it another `name=`. Received: {sorted(taken)}"
        )


def _refuse_clash(ours: Compiled, other: Compiled, shared: set[str]) -> None:
    """Keras lets one object mix two outputs, and equal keys of dicts overwrite each other."""
    if _stateful_objects(other.metric) & _stateful_objects(ours.metric):
        raise ValueError(
            f"One `{ours.metric.name}` object is compiled twice, which would mix its "
            "counts. Make a new one for each output and each list."
        )
    if shared and not (other.group is ours.group and _same_formulas(ours, other, shared)):
        raise ValueError(
            "Two metrics would overwrite each other's keys. Give each its own `name=`. "
            f"Received: {sorted(key.replace(UNNAMED, '*') for key in shared)}"
        )


def _name_the_outputs(entries: list[Compiled]) -> None:
    """Keras does so for scalars only. Keys of dicts get the name where they would clash."""
    dicts = [entry for entry in entries if entry.logs_dict]
    for entry in dicts:
        vars(entry.metric)["_key_prefix"] = ""
    keys = [(entry.group.output_name, entry.keys()) for entry in entries]

    def clashes(own: Mapping[str, Key], other: Mapping[str, Key]) -> bool:
        return any(find_key(name, b) for a, b in ((own, other), (other, own)) for name in a)

    for entry in dicts:
        output, own = entry.group.output_name, entry.keys()
        if output and any(clashes(own, other) for name, other in keys if name != output):
            vars(entry.metric)["_key_prefix"] = f"{output}_"


def _refuse_clashes(entries: list[Compiled]) -> None:
    with_keys = [(entry, set(entry.keys())) for entry in entries]
    ours = [(entry, keys) for entry, keys in with_keys if isinstance(entry.metric, Metric)]
    _refuse_overwriting_a_loss(entries, {key for _, keys in ours for key in keys})
    for (entry, keys), (other, other_keys) in itertools.product(ours, with_keys):
        if other is not entry:
            _refuse_clash(entry, other, keys & other_keys)
    for entry, _ in ours:
        if entry.is_numbered and not entry.logs_dict:
            warnings.warn(
                f"Two metrics are called `{entry.metric.name}`, so Keras logs the later one as "
                f"`{entry.key}`. Give each its own `name=`.",
                stacklevel=2,
            )


def _reset_together(reset_state: Callable[[Any], None], container: Any) -> None:
    with resetting_together(container._shares):
        reset_state(container)


def _share(container: Any, entries: list[Compiled]) -> None:
    """Only Keras's own steps are sure to feed all of a list's metrics together."""
    step = current_step()
    if not step or not steps.has_stock_class(step.model):
        return
    shares = []
    for group in {id(entry.group): entry.group for entry in entries}.values():
        ours = [metric for metric in group.metrics if isinstance(metric, Metric)]
        plain = [
            m for m in ours if not overrides_keras_methods(m) and len(_stateful_objects(m)) == 1
        ]
        shares += share_statistics(plain, token_of(container))
    vars(container)["_shares"] = shares
    patching.around_method(container, "reset_state", _reset_together)


def _build(build: Callable[..., None], container: Any, y_true: Any, y_pred: Any) -> None:
    build(container, y_true, y_pred)
    if not any(isinstance(entry.metric, Metric) for entry in in_container(container)):
        return
    container._holds_ours = True
    take_over(container, y_true, y_pred)
    for entry in list(in_container(container)):
        metrics = entry.group.metrics
        vars(entry.group).setdefault("_places", {id(m): place for place, m in enumerate(metrics)})
        if entry.logs_dict:
            # Its name is no key to Keras, so it goes last and does not make Keras number another's.
            metrics.remove(entry.metric)
            metrics.append(entry.metric)
    entries = list(in_container(container))
    _name_the_outputs(entries)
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
    _share(container, entries)


def plan() -> list[patching.Patch]:
    return [patching.around(container_class(), "build", _build)]
