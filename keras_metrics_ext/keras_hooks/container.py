"""Keras's holder of compiled metrics, extended for a `compile` call that holds any of ours."""

import functools
import itertools
import weakref
from typing import Any, NamedTuple

import keras

from keras_metrics_ext.core.metric import Metric
from keras_metrics_ext.core.metric_list import MetricList
from keras_metrics_ext.core.reading import logs_dict
from keras_metrics_ext.keras_hooks import clashes, compiled, keras_strings, patching
from keras_metrics_ext.keras_hooks.compiled import Compiled
from keras_metrics_ext.keras_hooks.losses import loss_of
from keras_metrics_ext.keras_hooks.model_step import ModelStep
from keras_metrics_ext.keras_hooks.outputs import flat_outputs, for_each_output
from keras_metrics_ext.keras_hooks.phase import has_keras_own
from keras_metrics_ext.state.step import call_of, current_step


class _Stub(NamedTuple):
    """Stands in for a metric while Keras tells which key it would log it under."""

    name: str
    place: tuple[int, int]

    def result(self) -> tuple[int, int]:
        return self.place


class _Built(NamedTuple):
    """Holds the built metrics in a named tuple, which Keras does not search for metrics to
    track.
    """

    lists: list[MetricList]
    entries: list[Compiled]


class _HoldsOurs:
    """Lets Keras build the lists and match them to the outputs, then gives each a `MetricList`."""

    _flat_metrics: list[Any]
    _flat_weighted_metrics: list[Any]
    _model: Any
    _ours = _Built([], [])
    built: bool
    # The keys of the last list that `evaluate` returned.
    listed_keys: tuple[str, ...] = ()

    def compiled_entries(self) -> list[Compiled]:
        """List the metrics in the order in which they were given."""
        for each in self._ours.lists:
            each.activate()
        return self._ours.entries

    def build(self, y_true: Any, y_pred: Any) -> None:
        keras_own: Any = super()
        keras_own.build(y_true, y_pred)
        self.built = False  # It stays unbuilt until all checks have passed.
        model = self._model()
        self._score_keras_strings(model, y_true, y_pred)
        groups = [group for group in (*self._flat_metrics, *self._flat_weighted_metrics) if group]
        is_weighted = [any(g is each for each in self._flat_weighted_metrics) for g in groups]
        shares = has_keras_own(model, ("train_step", "test_step"))
        shares = shares and type(model).compute_metrics is keras.Model.compute_metrics
        lists = [
            MetricList(group.metrics, _prefix(group.output_name, weighted), shares)
            for group, weighted in zip(groups, is_weighted, strict=True)
        ]
        entries = [
            Compiled(lists[i].metrics[j], key, lists[i], groups[i].output_name, is_weighted[i])
            for key, (i, j) in self._keys_of(groups).items()
        ]
        clashes.name_the_outputs(entries)
        clashes.refuse(entries)
        for group, own in zip(groups, lists, strict=True):
            vars(group).update(update_state=own.update_state, reset_state=own.reset_state)
        vars(self).update(_ours=_Built(lists, entries), built=True)

    def _score_keras_strings(self, model: Any, y_true: Any, y_pred: Any) -> None:
        given = compiled.given_to(self)
        flatten = getattr(self, "_flatten_y", keras.tree.flatten)
        losses = for_each_output(loss_of(model), y_pred, getattr(model, "output_names", None))
        by_output = dict(zip(map(id, flat_outputs(y_pred)), losses, strict=True))
        # Older releases of Keras leave a list empty if no output has such metrics.
        pairs = itertools.zip_longest(self._flat_metrics, self._flat_weighted_metrics)
        for pair, labels, output in zip(pairs, flatten(y_true), flatten(y_pred), strict=False):
            groups = list(filter(None, pair))
            beside = [metric for group in groups for metric in group.metrics]
            made = [m for m in beside if not any(m is each for each in given)]
            strings = [metric for metric in made if metric.name in given]
            if any(keras_strings.is_shared(metric.name) for metric in strings):
                call = call_of(labels, output, None, None)
                found = keras_strings.in_compile(strings, beside, by_output.get(id(output)), call)
                for group in groups:
                    vars(group)["metrics"] = [found.get(id(m), m) for m in group.metrics]

    def _keys_of(self, groups: list[Any]) -> dict[str, tuple[int, int]]:
        """Ask Keras for its keys, which depend on the outputs' names and on repeated names."""
        own = [group.metrics for group in groups]
        for i, group in enumerate(groups):
            # The name of a metric that logs a dict is no key, and must not make Keras number one.
            names = [
                f"{m.name} {i} {j}" if isinstance(m, Metric) and logs_dict(m) else m.name
                for j, m in enumerate(group.metrics)
            ]
            vars(group)["metrics"] = [_Stub(name, (i, j)) for j, name in enumerate(names)]
        keras_own: Any = super()
        try:
            with patching.shadowed(self, "built", True):  # type: ignore[arg-type]
                found = keras_own.result()
        finally:
            self.built = False
            for group, metrics in zip(groups, own, strict=True):
                vars(group)["metrics"] = metrics
        keys: dict[str, tuple[int, int]] = {}
        for key, (i, j) in found.items():
            # `get_metrics_result` shows a dict under its metric's name, where that is free.
            plain = key.removesuffix(f" {i} {j}")
            keys[key if plain in keys or plain in found else plain] = i, j
        return keys

    def update_state(self, y_true: Any, y_pred: Any, sample_weight: Any = None) -> None:
        step = current_step()
        if isinstance(step, ModelStep) and step.model is self._model():
            step.see_compiled_metrics(y_true, y_pred, sample_weight)
        keras_own: Any = super()
        keras_own.update_state(y_true, y_pred, sample_weight)

    def result(self) -> dict[str, Any]:
        if not self.built:
            keras_own: Any = super()
            return keras_own.result()
        values = [value for each in self._ours.lists for value in each.results()]
        return {entry.key: value for entry, value in zip(self._ours.entries, values, strict=True)}

    @property
    def variables(self) -> list[Any]:
        found = (v for entry in self.compiled_entries() for v in entry.metric.variables)
        return list({id(variable): variable for variable in found}.values())


def _prefix(output: str | None, is_weighted: bool) -> str:
    return (f"{output}_" if output else "") + "weighted_" * is_weighted


@functools.cache
def _extended(keras_class: type) -> type:
    return type(keras_class.__name__, (_HoldsOurs, keras_class), {})


def extend(model: Any) -> None:
    """Replace the holder that `compile` has just left on the model."""
    held = model._compile_metrics
    # Always a new one: a `compile` with no metrics leaves the old one, built for the old loss.
    keras_class = type(held).__bases__[-1] if compiled.holds_ours(held) else type(held)
    container = _extended(keras_class)(
        held._user_metrics,
        held._user_weighted_metrics,
        output_names=getattr(model, "output_names", None),
    )
    vars(container)["_model"] = weakref.ref(model)
    vars(model)["_compile_metrics"] = container


def check_keras() -> None:
    """Raise unless Keras's holder is what this module takes it for."""
    from keras.src.trainers.compile_utils import CompileMetrics

    probe = CompileMetrics([keras.metrics.Metric(name="probe")], None, output_names=None)
    probe.build(0.0, 0.0)
    patching.require(
        probe, "_user_metrics", "_user_weighted_metrics", "_flat_weighted_metrics", "built"
    )
    patching.require(probe._flat_metrics[0], "metrics", "output_name")
