"""What a model's `compile` call says about one of its outputs, for the report."""

import pickle
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import keras

from keras_metrics_ext.core.composite import own_copy
from keras_metrics_ext.core.copies import copy_of
from keras_metrics_ext.core.family import leaves_of
from keras_metrics_ext.core.metric import Metric
from keras_metrics_ext.keras_hooks import compiled
from keras_metrics_ext.keras_hooks.phase import has_keras_own
from keras_metrics_ext.wrappers.bootstrap import Bootstrap
from keras_metrics_ext.wrappers.collection import Collection
from keras_metrics_ext.wrappers.prepared import ValidationOnly
from keras_metrics_ext.wrappers.recent import Recent

# These arguments describe the data, so they hold for the report's other metrics too.
_ABOUT_THE_DATA = ("class_names", "ignore_class", "axis", "from_logits")
# With these, the metrics in `compile` may get other numbers than `predict` returns.
_STEPS = ("predict_step", "test_step", "compute_metrics")


class CompiledMetrics(NamedTuple):
    """Copies of a model's metrics, and the arguments that they agree on."""

    metrics: tuple[Metric, ...] = ()
    options: Mapping[str, Any] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        # A metric that holds a lambda must not stop `Predictions` from being pickled.
        return CompiledMetrics, (tuple(filter(_can_be_pickled, self.metrics)), self.options)


def _can_be_pickled(metric: Metric) -> bool:
    try:
        pickle.dumps(metric)
    except (pickle.PicklingError, AttributeError, TypeError, ValueError):
        return False
    return True


def _of_output(given: Any, names: list[Any], output: str | int | None) -> Any:
    """Pick one output's part of `metrics=`, which is a dict or a list for a multi-output model."""
    if isinstance(given, Mapping):
        names = names or sorted(given)
        return given.get(output if isinstance(output, str) else names[output or 0])
    place = names.index(output) if output in names else output
    is_by_output = len(names) > 1 or not names and output is not None
    if not is_by_output:
        return given
    return given[place] if isinstance(place, int) and place < len(given or ()) else None


def _unwrapped(metric: Metric) -> Iterator[Metric]:
    """Take off the wrappers that only matter during training. The report adds its own intervals."""
    if isinstance(metric, Collection | Bootstrap | Recent | ValidationOnly):
        for member in metric._members():
            yield from _unwrapped(copy_of(member))  # type: ignore[arg-type]
    else:
        yield metric


def _without_from_logits(metric: Metric) -> Metric:
    if metric._members():
        return metric._rewrapped(_without_from_logits)  # type: ignore[attr-defined]
    return copy_of(metric, from_logits=None) if hasattr(metric, "from_logits") else metric


def compiled_metrics(model: Any, output: str | int | None) -> CompiledMetrics:
    """Copy those of an output's metrics that are ours.

    `from_logits` is taken out of them, since it holds for this model and not for those beside it.
    """
    held = getattr(model, "_compile_metrics", None)
    if not compiled.holds_ours(held):
        return CompiledMetrics()
    names = list(getattr(model, "output_names", None) or ())
    lists = [_of_output(given, names, output) for given in compiled.lists_given_to(held)]
    metrics: list[Metric] = []
    for given in filter(compiled.is_ours, keras.tree.flatten(lists)):
        try:
            metrics += _unwrapped(own_copy(given))
        except ValueError:  # A subclass with its own `update_state` cannot be copied.
            continue
    # Inside a `Transformed`, which has no field, an argument describes the transformed data.
    leaves = [leaf for metric in metrics if metric._field() for leaf in leaves_of(metric)]
    said = {name: {getattr(m, name, None) for m in leaves} - {None} for name in _ABOUT_THE_DATA}
    options = {name: values.pop() for name, values in said.items() if len(values) == 1}
    if not has_keras_own(model, _STEPS):
        options.pop("from_logits", None)
    return CompiledMetrics(
        tuple(_without_from_logits(m) if m._field() else m for m in metrics), options
    )
