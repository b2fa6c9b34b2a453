"""One of Keras's own metrics, or a subclass with methods of its own, inside our wrappers."""

import dataclasses
from typing import Any, NamedTuple

import keras
import numpy as np

from keras_metrics_ext.backend import backend, device, on_host
from keras_metrics_ext.backend.types import Tensor
from keras_metrics_ext.core import references, registry
from keras_metrics_ext.core.arguments import Rule, argument, refusal
from keras_metrics_ext.core.composite import Composite, overrides_keras_methods, own_copy
from keras_metrics_ext.core.copies import attributes_of, copy_of, restore
from keras_metrics_ext.core.family import leaves_of
from keras_metrics_ext.core.fingerprints import fingerprint
from keras_metrics_ext.core.keys import Result
from keras_metrics_ext.core.metric import Metric
from keras_metrics_ext.core.registry import saveable
from keras_metrics_ext.core.strings import meaning_of
from keras_metrics_ext.inputs.batch import Batch, Layout, Reader
from keras_metrics_ext.inputs.call import Call
from keras_metrics_ext.inputs.reducer import Reducer
from keras_metrics_ext.state.statistic import Allocate, Statistic, Store
from keras_metrics_ext.state.view import StateView


class _Held(NamedTuple):
    result: Any
    variables: list[np.ndarray] | None = None


class _Masking(keras.layers.Layer):
    """Keras lets only a layer give a tensor a mask."""

    def call(self, inputs: list[Tensor]) -> Tensor:
        return keras.ops.copy(inputs[0])

    def compute_mask(self, inputs: list[Tensor], previous_mask: Any = None) -> Tensor:
        return inputs[1]


class _ForeignStore:
    def __init__(self, metric: keras.metrics.Metric) -> None:
        self.metric = metric

    @property
    def variables(self) -> list[keras.Variable]:
        return self.metric.variables

    @on_host(False)
    def add(self, call: Call | None) -> None:
        if call is None:
            return
        y_pred = call.y_pred
        if call.mask is not None and call.mask is not device.mask_of(y_pred):
            y_pred = _Masking(autocast=False, name="masking")([device.to_tensor(y_pred), call.mask])
        self.metric.update_state(call.y_true, y_pred, sample_weight=call.sample_weight)

    def read(self, running: bool) -> _Held:
        with on_host(False):
            result = self.metric.result()
        return _Held(keras.tree.map_structure(backend.to_tensor, result))

    def export(self) -> _Held:
        return self.read(False)._replace(
            variables=[np.array(backend.read(v)) for v in self.variables]
        )

    def replace(self, exported: _Held) -> None:
        for variable, value in zip(self.variables, exported.variables or (), strict=True):
            device.assign_total(variable, value)

    def reset(self) -> None:
        self.metric.reset_state()


@dataclasses.dataclass(frozen=True)
class ForeignStatistic(Statistic):
    """Hands each call to the metric, which keeps its own state."""

    identity: str
    metric: keras.metrics.Metric = dataclasses.field(compare=False)

    def read(self, call: Call, earlier: Layout | None) -> Batch:
        return Batch(Layout("foreign", 1), None, call, Reducer((1,), None, None), {})

    def summarize(self, batch: Batch) -> Call:
        return batch.y_pred

    def store(self, summary: Any, allocate: Allocate) -> Store:
        return _ForeignStore(self.metric)  # type: ignore[return-value]

    def store_on_host(self, summary: Any) -> Store:
        return _ForeignStore(self.metric)  # type: ignore[return-value]

    def merge(self, first: _Held, second: _Held) -> _Held:
        # Keras sums a metric's variables over replicas, so they merge by addition.
        pairs = zip(first.variables or (), second.variables or (), strict=True)
        sums = [a + b for a, b in pairs]
        with on_host(False):
            result = self.metric.stateless_result(list(map(device.to_tensor, sums)))
        return _Held(keras.tree.map_structure(device.to_numpy, result), sums)

    def has_data(self, summary: Any, axes: int) -> bool:
        return True


@saveable
class Foreign(Composite):
    """Logs what the metric that it holds does. It works on that very object, not on a copy."""

    key = "foreign"

    held: keras.metrics.Metric = argument(
        Rule("a Keras metric", lambda metric: metric), "The metric."
    )

    def check(self) -> None:
        self.direction = {"up": "max", "down": "min"}.get(getattr(self.held, "_direction", ""))  # type: ignore[assignment]

    def default_name(self) -> str:
        return self.held.name

    def declare(self) -> tuple[Statistic, ...]:
        identity = f"{type(self.held).__name__} {self.name} {fingerprint(self.held.get_config())}"
        return (ForeignStatistic(Reader(None), identity, self.held),)

    def _rewrapped(self, wrap: Any) -> Any:
        return copy_of(self)

    def get_config(self) -> dict[str, Any]:
        return {"name": self.name, "held": references.saved(self.held)}

    def formula(self, held: _Held) -> Any:
        return held.result

    def _named(self, value: Any) -> list[Result]:
        values = value if isinstance(value, dict) else {self.name: value}
        return [Result(key, x, self.direction) for key, x in values.items()]

    def _review(self, results: list[Result], state_view: StateView) -> None:
        """Give no warning, since a NaN from Keras's metric is not ours to explain."""

    def __reduce__(self) -> tuple[Any, ...]:
        return restore, (type(self), attributes_of(self), [])


def refuse_foreign(metric: Metric) -> None:
    if any(isinstance(leaf, Foreign) for leaf in leaves_of(metric)):
        raise refusal("metric", "one of ours: Keras's own keep their state to themselves", metric)


def _any_metric(given: Any) -> Metric:
    is_ours = registry.is_function(given) or (isinstance(given, str) and meaning_of(given))
    if not is_ours and not isinstance(given, keras.metrics.Metric):
        name = given if isinstance(given, str) else None
        try:
            given = keras.metrics.get(given)
        except ValueError:
            return own_copy(given)  # This raises, and suggests the nearest names.
        if not isinstance(given, keras.metrics.Metric):
            given = keras.metrics.MeanMetricWrapper(given, name=given.__name__)
        given.name = name or given.name
    if is_ours or (isinstance(given, Metric) and not overrides_keras_methods(given)):
        return own_copy(given)
    return Foreign(given)


ANY_METRIC = Rule("a metric, ours or Keras's, as an object, a function or a string", _any_metric)
