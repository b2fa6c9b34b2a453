"""The base class of every metric."""

import abc
import dataclasses
import functools
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY
from typing import TYPE_CHECKING, Any, Self, TypeVar

import keras
import numpy as np

from keras_metrics_ext.backend import device, on_host, ops
from keras_metrics_ext.backend.processes import torch_distributed
from keras_metrics_ext.backend.types import NAN, Tensor
from keras_metrics_ext.core import events
from keras_metrics_ext.core.arguments import (
    ABOUT_IGNORE_CLASS,
    FLAG,
    IGNORE_CLASS,
    argument,
    checked,
    integer,
)
from keras_metrics_ext.core.copies import (
    absorb,
    attributes_of,
    can_merge,
    copy_of,
    exported_state,
    restore,
    taken_by,
)
from keras_metrics_ext.core.family import leaves_of, root_of, state_of, state_to_change
from keras_metrics_ext.core.formats import FORMAT, FORMAT_KEY, migrated
from keras_metrics_ext.core.keys import UNNAMED, Parts, Result, Role, note_keys
from keras_metrics_ext.core.labels import encoded, given_names, same_reading, with_matching_columns
from keras_metrics_ext.core.notices import (
    warn_if_empty,
    warn_if_not_finite,
    warn_of_ambiguities,
)
from keras_metrics_ext.core.per_batch import check_not_averaged
from keras_metrics_ext.core.protocol import AbstractMetric
from keras_metrics_ext.core.reading import keys_of
from keras_metrics_ext.core.resamples import Estimates, ResampledMetric, Resamples
from keras_metrics_ext.core.results import current_results
from keras_metrics_ext.core.types import IgnoreClass
from keras_metrics_ext.inputs.batch import Layout, Reader
from keras_metrics_ext.inputs.containers import is_tensor
from keras_metrics_ext.inputs.gate import as_array, holds_names, lined_up
from keras_metrics_ext.inputs.user_warnings import warn
from keras_metrics_ext.state.metric_state import MetricState
from keras_metrics_ext.state.step import call_of, current_step
from keras_metrics_ext.state.view import StateView

R = TypeVar("R", bound=Reader)


def _as_batch(
    metric: AbstractMetric, state: MetricState, y_true: Any, y_pred: Any
) -> tuple[Any, Any]:
    """Convert one batch to arrays.

    Words need `class_names`, since a batch may lack some classes.
    """
    y_pred = as_array(y_pred)
    y_true = y_true if is_tensor(y_true) else lined_up(as_array(y_true), y_pred)
    (y_pred,) = with_matching_columns(y_true, [y_pred])
    leaves = [leaf for leaf in leaves_of(metric) if leaf._statistics[0].reader.takes_words]
    names = given_names(leaves)
    true_words, predicted_words = (
        isinstance(y, np.ndarray) and holds_names(y) for y in (y_true, y_pred)
    )
    if leaves and not predicted_words and (names or not true_words):
        earlier = state.labels_are_names
        found = encoded(y_true, [y_pred], names, lambda count: True, bool(earlier and earlier[0]))
        state.labels_are_names = same_reading(earlier, found.are_names)
        return found.y_true, found.predictions[0]
    return y_true, y_pred


class Metric(AbstractMetric):
    """The base of all our metrics: statistics of the epoch's batches, and a formula of them.

    It is for `isinstance` and annotations. To write a metric, subclass `SumMetric`.

    >>> isinstance(F1Score(), Metric)
    True
    """

    # Whether every batch that it gets is validation data, even outside a model's step.
    _is_for_validation = False

    if TYPE_CHECKING:  # This is for editors, which do not run the code that makes the constructor.

        def __init__(self, *, name: str | None = None, dtype: Any = None) -> None: ...

    def __post_init__(self) -> None:
        for listener in events.on_new_metric:
            listener()
        self._clean_arguments()
        keras.metrics.Metric.__init__(self, name=self.name or self.default_name(), dtype=self.dtype)
        # Bypass `__setattr__`, where Keras would track them.
        self.__dict__.update(_state=MetricState(self.name), _held_by=None, _warned=set())
        self._take_up_arguments()

    def _take_up_arguments(self) -> None:
        self.__dict__["_statistics"] = self.declare()
        for member in self._members():
            member.__dict__["_held_by"] = weakref.ref(self)
        note_keys(keys_of(self))

    def __setattr__(self, name: str, value: Any) -> None:
        is_argument = name in self.__dataclass_fields__ and name not in ("name", "dtype")
        if is_argument and "_statistics" in self.__dict__:
            self._change_argument(name, value)
        else:
            super().__setattr__(name, value)

    def _change_argument(self, name: str, value: Any) -> None:
        changed = copy_of(self, **{name: value})
        is_unused = not self._state.accumulators and self._holder is None
        if is_unused or changed._statistics == self._statistics:
            self.__dict__.update(attributes_of(changed))
            self._take_up_arguments()
            return
        raise ValueError(
            f"`{name}` decides what `{self.name}` keeps, which is settled once it has data or is "
            f"inside another metric. Make a new {type(self).__name__}, and compile with that. "
            f"Received: {name}={value!r:.60}"
        )

    def _clean_arguments(self) -> None:
        for field in dataclasses.fields(self):
            if field.metadata:
                given = getattr(self, field.name)
                if (value := checked(field.name, field.metadata["rule"], given)) is not given:
                    setattr(self, field.name, value)
        self.check()
        if self.dtype == "float64":
            warn(
                f'{type(self).__name__} cannot honour dtype="float64": its state is pairs of '
                "float32, and its results are float32. Inputs in float64 are used as they come, "
                "and `kme.evaluate` is float64 throughout."
            )
        self.dtype = "float32"

    def _with_defaults(self, shared: Mapping[str, Any]) -> Self:
        defaults = {field.name: field.default for field in dataclasses.fields(self)}
        changes = {
            name: value
            for name, value in taken_by(self, shared).items()
            if getattr(self, name) is defaults[name] or getattr(self, name) == defaults[name]
        }
        is_named = self.name != self.default_name()
        return copy_of(self, **changes, name=self.name if is_named or not changes else None)

    # Keras's interface

    def update_state(
        self, y_true: Any, y_pred: Any, sample_weight: Any = None, x: Any = None
    ) -> None:
        """Add a batch. `x` holds side columns; in `fit` and `evaluate` it is the model's input."""
        device.run(self._update, y_true, y_pred, sample_weight, x)

    def _update(self, y_true: Any, y_pred: Any, sample_weight: Any, x: Any) -> None:
        for listener in events.on_batch:
            listener(self)
        state = state_to_change(self)
        if not (is_tensor(y_pred) or isinstance(y_pred, Mapping) or current_step()):
            y_true, y_pred = _as_batch(self, state, y_true, y_pred)
        call = call_of(y_true, y_pred, sample_weight, x)
        call.training = False if self._is_for_validation else call.training
        if (step := current_step()) and step.owns(root_of(self)):
            call.courier = step.courier
        else:
            check_not_averaged(self, sees_one_batch=state.was_just_reset)
        state.was_just_reset = False
        with on_host(state.takes_on_host(call)):
            state.own.update(self._statistics, call)
        warn_of_ambiguities(self, state.own)

    def result(self) -> Tensor | dict[str, Tensor]:
        """Return the value for all batches since the last reset: a scalar, or a dict of scalars."""
        return device.run(current_results, [self])[0]

    def reset_state(self) -> None:
        """Forget all batches."""
        state_to_change(self).reset(self._statistics)

    def merge_state(self, metrics: "Metric | Iterable[Metric]") -> None:
        """Add the state of metrics of the same configuration that were fed other data."""
        others = list(metrics) if isinstance(metrics, Iterable) else [metrics]
        for other in others:
            if not can_merge(self, other):
                raise ValueError(
                    f"`{self.name}` merges only with a {type(self).__name__} that has the same "
                    f"arguments. Received: {other!r}"
                )
        state = state_to_change(self)
        readings = (state_of(other).labels_are_names for other in others)
        state.labels_are_names = functools.reduce(same_reading, readings, state.labels_are_names)
        for snapshots in list(map(exported_state, others)):
            absorb(self, snapshots)

    def build(
        self, y_true_shape: Sequence[int | None], y_pred_shape: Sequence[int | None], x: Any = None
    ) -> None:
        """Create the variables ahead of the first batch, as a stateless JAX loop needs."""
        shapes = ([size or 1 for size in shape] for shape in (y_true_shape, y_pred_shape))
        y_true, y_pred = (np.zeros(shape, "float32") for shape in shapes)
        self._update(y_true, y_pred, 0.0, x)
        for accumulator in state_of(self).accumulators:
            accumulator.prepare_for_compiled_loop()

    @property
    def variables(self) -> list[keras.Variable]:
        ours = self._state.variables
        # A statistic may hold one of Keras's metrics, which Keras tracks too.
        others = [
            variable for variable in super().variables if not any(variable is v for v in ours)
        ]
        # keras_hooks/torch_processes.py says why they are hidden, and joins the processes.
        return others if torch_distributed() else [*others, *ours]

    def stateless_update_state(self, metric_variables: Any, *args: Any, **kwargs: Any) -> Any:
        if not self.variables:
            raise ValueError(
                f"`{self.name}` has no variables yet. Call `build(y_true.shape, y_pred.shape)` "
                "before you read `variables`."
            )
        return super().stateless_update_state(metric_variables, *args, **kwargs)

    def get_config(self) -> dict[str, Any]:
        arguments = self.arguments().items()
        config = {name: list(x) if isinstance(x, tuple) else x for name, x in arguments}
        return config | {FORMAT_KEY: FORMAT}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        return cls(**migrated(config))

    def __reduce__(self) -> tuple[Any, ...]:
        # Keras pickles through a model file, which leaves the variables out.
        return restore, (type(self), attributes_of(self), exported_state(self))

    @property
    def _direction(self) -> str:
        # What Keras's callbacks look for. They take any value but "up" as down, so it is absent.
        if self.direction is None:
            raise AttributeError("_direction")
        return "up" if self.direction == "max" else "down"

    # From the formula to results

    def _results(self, state_view: StateView) -> list[Result]:
        snapshot = state_view.snapshot(self._statistics[0])
        if snapshot is None:
            return [result.repeated(state_view.leading) for result in self._named(self.blank())]
        results = self._named(self._value(*map(state_view.view, self._statistics)))
        if snapshot.layout.resampled:
            results = self._with_running_limits(results, snapshot.layout)
        results = self._with_nan_if_invalid(results, state_view)
        if state_view.is_final and not any(map(state_view.refusals, self._statistics)):
            warn_if_empty(self, state_view)
            self._review(results, state_view)
        return results

    def _named(self, value: Any) -> list[Result]:
        if not isinstance(value, Parts):
            return [Result(self.name, value, self.direction)]
        names, values = value if value.names else ([UNNAMED], ops.full((1,), NAN))
        return [Result(self.name, values, self.direction, Role.PART, names)]

    def _with_running_limits(self, results: list[Result], layout: Layout) -> list[Result]:
        method = self._method(layout)
        if not method.has_running_interval:
            return results
        return [result._replace(limits=method.limits) for result in results]

    def _with_nan_if_invalid(self, results: list[Result], state_view: StateView) -> list[Result]:
        """Set results to NaN after invalid input, and for data or a group with no rows."""
        for nan in map(state_view.nan_if_faulty, self._statistics):
            if nan is not None:
                results = [result._replace(value=result.value + nan) for result in results]
        if state_view.groups or state_view.expects_data:
            has_data = state_view.has_any_data(self._statistics)
            results = [result.where(has_data) for result in results]
        return results

    def _review(self, results: list[Result], state_view: StateView) -> None:
        """Warn of whatever the user should know about these final values of valid data."""
        warn_if_not_finite(self, results, state_view)

    def _estimates(self, resamples: Resamples) -> Estimates:
        snapshot = resamples.plain.snapshot(self._statistics[0])
        resampled = ResampledMetric(resamples, self._statistics, self._results, self._cases)
        if resamples.method:
            return resampled.estimates(self._textbook_methods()[resamples.method])
        return resampled.estimates(snapshot and self._method(snapshot.layout))


class DataMetric(Metric):
    """A metric that reads `y_true` and `y_pred` itself."""

    _: KW_ONLY
    ignore_class: IgnoreClass = argument(IGNORE_CLASS, ABOUT_IGNORE_CLASS, default=None)
    ignore_nan: bool = argument(FLAG, "Whether to skip targets that are NaN.", default=False)
    axis: int | None = argument(
        integer(),
        "The axis of classes, channels or outputs: by default the loss's, or else the last, or 1 "
        "for images if Keras's `image_data_format` is channels-first.",
        default=None,
    )

    @abc.abstractmethod
    def formula(self, *views: Any) -> Tensor | Parts:
        """Compute the value. Wrappers put axes in front of the views, so index from the right."""


def reader_for(metric: DataMetric, kind: Callable[..., R], *args: Any, **kwargs: Any) -> R:
    """Make a reader of this kind that leaves out the same positions as the metric."""
    shared = {"ignore_nan": metric.ignore_nan, "axis": metric.axis}
    return kind(metric.ignore_class, *args, **kwargs, **shared)
