"""The base class: it owns arguments, variables, reset, merge and config for every metric."""

import dataclasses
import functools
import inspect
import textwrap
import warnings
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import KW_ONLY
from typing import Any, ClassVar, NamedTuple, Self, cast, dataclass_transform

import keras
import numpy as np

from keras_metrics_ext.core import directions, steps
from keras_metrics_ext.core.arguments import TEXT, Rule, argument, checked, integer
from keras_metrics_ext.core.backend import backend, ops
from keras_metrics_ext.core.faults import Fault, InvalidInputWarning
from keras_metrics_ext.core.inputs import Inputs
from keras_metrics_ext.core.state import Readout, Single, State, batches
from keras_metrics_ext.core.statistic import Statistic
from keras_metrics_ext.core.types import NAN, Direction, Tensor


class Parts(NamedTuple):
    """Several values, logged as `name/part`. They lie along the last axis."""

    names: Sequence[str]
    values: Tensor


def _float32(dtype: Any) -> str:
    if "float" not in str(getattr(dtype, "name", dtype)):
        raise ValueError
    return "float32"


def _document_arguments(cls: Any) -> None:
    """End the docstring with an `Args` list, the class's own arguments first."""
    fields = dataclasses.fields(cls)
    order = [name for base in cls.__mro__ for name in vars(base).get("__annotations__", ())]
    lines = [
        f"{field.name}: {field.metadata['about']}"
        for field in sorted(fields, key=lambda field: order.index(field.name))
        if field.metadata
    ]
    summary = inspect.cleandoc(cls.__doc__ or "")
    cls.__doc__ = f"{summary}\n\nArgs:\n" + textwrap.indent("\n".join(lines), "    ")


@dataclass_transform(eq_default=False, field_specifiers=(argument,))
class _Declared(keras.metrics.Metric):
    """Makes a class's annotated attributes its constructor's arguments, as in a dataclass."""

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        declares = any(isinstance(value, dataclasses.Field) for value in vars(cls).values())
        if declares or len(cls.__bases__) > 1:
            dataclasses.dataclass(cls, eq=False, repr=False, init="__init__" not in vars(cls))
        _document_arguments(cls)


class Metric(_Declared):
    """A statistic plus a formula. Subclasses give `key`, `statistics` and `formula`."""

    # The default name, the function's name and the string.
    key: ClassVar[str]
    # Whether higher or lower is better; None if neither is.
    direction = cast(Direction, "max")

    _: KW_ONLY
    name: str = argument(TEXT, "The key in History, in place of the default.", default=None)
    dtype: str = argument(
        Rule("a float dtype", _float32), "Taken as in Keras; results are float32.", default=None
    )

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            if field.metadata:
                value = checked(field.name, field.metadata["rule"], getattr(self, field.name))
                setattr(self, field.name, value)
        self.check()
        self.dtype = "float32"
        keras.metrics.Metric.__init__(self, name=self.name or self.default_name(), dtype=self.dtype)
        self.use_state(State(self.statistics, self._allocate, self.name))
        self._warned: set[Hashable] = set()
        directions.remember(self.key_directions())

    # What a metric defines

    def check(self) -> None:
        """Refuse arguments that contradict each other."""

    def default_name(self) -> str:
        return self.key

    def declare(self) -> tuple[Statistic, ...]:
        """The statistics whose views `formula` takes, in order."""
        raise NotImplementedError

    def formula(self, *views: Any) -> Tensor | Parts:
        raise NotImplementedError

    def empty(self) -> Tensor | Parts:
        """The value before the first batch, when not even the layout is known."""
        return ops.full((), NAN, "float32")

    @property
    def has_parts(self) -> bool:
        """Whether the formula gives one value per class or output, and no headline."""
        return False

    # Keras's interface

    def update_state(self, y_true: Any, y_pred: Any, sample_weight: Any = None) -> None:
        """Add a batch."""
        backend.run(self._update, y_true, y_pred, sample_weight)

    def _update(self, y_true: Any, y_pred: Any, sample_weight: Any) -> None:
        inputs = Inputs(y_true, y_pred, sample_weight)
        may_be_lost = backend.loses_training_mask and inputs.mask is None and sample_weight is None
        if may_be_lost and any(s.reader.ignore_class is None for s in self.statistics):
            steps.warn_if_mask_was_lost(self.name, inputs.pred_shape)
        self._state.update(inputs)

    def result(self) -> Tensor | dict[str, Tensor]:
        """The value for all batches since the last reset: a scalar, or a dict of scalars."""
        return backend.run(self._result)

    def _result(self) -> Tensor | dict[str, Tensor]:
        readout = self.readout()
        values = self.values(readout)
        self._warn_of_faults(readout)
        return values if self.logs_dict else values[self.name]

    def reset_state(self) -> None:
        """Forget all batches."""
        self._state.reset()

    def merge_state(self, metrics: "Metric | Iterable[Metric]") -> None:
        """Add the state of metrics of the same configuration that were fed other data."""
        others = [metrics] if isinstance(metrics, keras.metrics.Metric) else list(metrics)
        for other in others:
            if type(other) is not type(self) or other.statistics != self.statistics:
                raise ValueError(
                    f"`{self.name}` merges only with a {type(self).__name__} that has the same "
                    f"arguments. Received: {other!r}"
                )
        for exported in [other._state.export() for other in others]:
            self._state.absorb(exported)

    def build(self, y_true_shape: Sequence[int | None], y_pred_shape: Sequence[int | None]) -> None:
        """Create the variables ahead of the first batch, as a stateless JAX loop needs."""
        shapes = ([size or 1 for size in shape] for shape in (y_true_shape, y_pred_shape))
        y_true, y_pred = (np.zeros(shape, "float32") for shape in shapes)
        self.update_state(y_true, y_pred, sample_weight=0.0)

    def stateless_update_state(self, metric_variables: Any, *args: Any, **kwargs: Any) -> Any:
        if not self.variables:
            raise ValueError(
                f"`{self.name}` has no variables yet. Call `build(y_true.shape, y_pred.shape)` "
                "before you read `variables`."
            )
        return super().stateless_update_state(metric_variables, *args, **kwargs)

    def get_config(self) -> dict[str, Any]:
        return {
            name: list(value) if isinstance(value, tuple) else value
            for name, value in self.arguments().items()
        }

    def __reduce__(self) -> tuple[Any, ...]:
        # Keras pickles through a model file, which leaves the variables out.
        return restore, (type(self), self.arguments(), self._state.export())

    @property
    def _direction(self) -> str:
        # What Keras's callbacks look for. They take any value but "up" as down, so it is absent.
        if self.direction is None:
            raise AttributeError("_direction")
        return "up" if self.direction == "max" else "down"

    # For composition and reporting

    @functools.cached_property
    def statistics(self) -> tuple[Statistic, ...]:
        return self.declare()

    @property
    def logs_dict(self) -> bool:
        return self.has_parts

    def arguments(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

    def changed(self, **arguments: Any) -> Self:
        """A new metric like this one, with no state."""
        return type(self)(**{**self.arguments(), **arguments})

    def leaves(self) -> list["Metric"]:
        """The metrics with formulas that this one logs, each reading this one's state."""
        return [self]

    def key_directions(self) -> dict[str, Direction]:
        """The keys that this logs, with `name/*` for one per class or output."""
        return {f"{self.name}/*" if self.has_parts else self.name: self.direction}

    def use_state(self, state: State) -> None:
        self._state = state

    def has_valid_state(self) -> bool:
        readout = self.readout()
        return bool(readout.sources) and not readout.problems(self.statistics[0])

    def readout(self) -> Readout:
        return Readout(self._state.slots)

    def view(self) -> Any:
        """The first statistic's view of the data so far, for tables, curves and plots."""
        return self._valid_readout().view(self.statistics[0])

    def exact_summary(self) -> np.ndarray:
        """The first statistic's sums so far, in float64."""
        self._valid_readout()
        return self._state.slots[self.statistics[0]].store.export()

    def _valid_readout(self) -> Readout:
        readout = self.readout()
        if not readout.sources:
            raise ValueError(
                f"`{self.name}` has seen no data. Pass this very object to `compile` and fit or "
                "evaluate, or call `update_state`. A Collection keeps copies: `collection[key]`."
            )
        for fault, count in readout.problems(self.statistics[0]).items():
            raise ValueError(f"`{self.name}` has no valid state: {fault.describe(count)}")
        return readout

    def value(self, readout: Readout) -> Tensor | Parts:
        if not readout.sources:
            return self.empty()
        value = self.formula(*map(readout.view, self.statistics))
        for statistic in self.statistics:
            spoiler = readout.spoiler(statistic)
            value = (
                Parts(value.names, value.values + spoiler)
                if isinstance(value, Parts)
                else value + spoiler
            )
        return value

    def values(self, readout: Readout) -> dict[str, Tensor]:
        return self.keyed(self.value(readout))

    def keyed(self, value: Tensor | Parts) -> dict[str, Tensor]:
        if not isinstance(value, Parts):
            return {self.name: value}
        columns = ops.unstack(value.values, axis=-1) if value.names else []
        return {f"{self.name}/{part}": x for part, x in zip(value.names, columns, strict=True)}

    def value_of(self, y_true: Any, y_pred: Any, sample_weight: Any) -> Tensor:
        """The value for one batch, with no variables."""
        read = batches(self.statistics, Inputs(y_true, y_pred, sample_weight))
        readout = Readout({statistic: Single(statistic, batch) for statistic, batch in read})
        value = self.value(readout)
        self._warn_of_faults(readout)
        return value.values if isinstance(value, Parts) else value

    def warn_once(self, cause: Hashable, message: str) -> None:
        if cause not in self._warned:
            self._warned.add(cause)
            warnings.warn(message, InvalidInputWarning, stacklevel=2)

    def _warn_of_faults(self, readout: Readout) -> None:
        if not readout.sources or not readout.is_final:
            return
        found: dict[Fault, tuple[float, list[str]]] = {}
        for leaf in self.leaves():
            for fault, count in readout.problems(leaf.statistics[0]).items():
                found.setdefault(fault, (count, []))[1].append(f"`{leaf.name}`")
        for fault, (count, names) in found.items():
            self.warn_once(fault, f"NaN in {', '.join(names)}: {fault.describe(count)}")

    def _allocate(self, shape: tuple[int, ...], dtype: str) -> keras.Variable:
        # Outside the graph, where TensorFlow would refuse a metric's name with a space in it.
        with backend.outside_graph():
            return self.add_variable(shape, "zeros", dtype, name=f"state_{len(self.variables)}")


class DataMetric(Metric):
    """A metric that reads `y_true` and `y_pred` itself."""

    _: KW_ONLY
    ignore_class: int | None = argument(
        integer(), "Positions whose `y_true` is this value are left out.", default=None
    )


def restore(cls: type[Metric], arguments: dict[str, Any], exported: Any) -> Metric:
    metric = cls(**arguments)
    metric._state.absorb(exported)
    return metric
