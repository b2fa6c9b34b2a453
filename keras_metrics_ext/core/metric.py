"""The base class of every metric."""

import dataclasses
import warnings
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import KW_ONLY
from typing import Any, ClassVar, Self, TypeVar, cast

import keras
import numpy as np

from keras_metrics_ext.backend import device, on_host, ops
from keras_metrics_ext.backend.types import FLOAT_MAX, NAN, Direction, Tensor
from keras_metrics_ext.core.arguments import FLAG, FLOAT_DTYPE, TEXT, argument, checked, integer
from keras_metrics_ext.core.declared import Declared
from keras_metrics_ext.core.keys import UNNAMED, Key, Parts, Result, Role, claim, keyed
from keras_metrics_ext.core.readout import Readout, Source
from keras_metrics_ext.core.state import State
from keras_metrics_ext.core.statistic import Statistic
from keras_metrics_ext.core.step import call_of, current_step
from keras_metrics_ext.core.trials import Estimates, Survey, Trials
from keras_metrics_ext.inputs.batch import Layout, Reader
from keras_metrics_ext.inputs.faults import Fault, InvalidInputWarning, UndefinedMetricWarning
from keras_metrics_ext.uncertainty.estimates import ANY_NUMBER
from keras_metrics_ext.uncertainty.methods import Method, Smooth

# With more keys than this, a step logs them as one vector: each scalar is compiled on its own.
_MOST_SCALARS = 32
# What `__post_init__` sets up, here and in Keras, and a copy must not share.
_NOT_COPIED = ("_state", "_statistics", "_holder", "_warned", "_tracker", "_variables", "_metrics")
R = TypeVar("R", bound=Reader)


class Metric(Declared):
    """The base of all our metrics: statistics of the epoch's batches, and a formula of them.

    It is for `isinstance` and annotations. To write a metric, subclass `SumMetric`.
    """

    # The default name, the function's name and the string.
    key: ClassVar[str]
    # Whether higher or lower is better; None if neither is.
    direction = cast(Direction, "max")
    # Whether even a single value is logged as a dict.
    _is_dict: ClassVar[bool] = False
    # The keys of the last result, in order.
    _logged = cast(Sequence[str], ())
    # Whether the function has a gradient.
    _is_smooth: ClassVar[bool] = False
    # Whether it scores each example as a whole already.
    _is_per_example: ClassVar[bool] = False
    # Why valid data may have no value, for the warning.
    _undefined_when: ClassVar[str] = "its formula divides by zero on this data"
    # The least and the greatest value that it can take.
    _limits = ANY_NUMBER

    _: KW_ONLY
    name: str = argument(TEXT, "The key in History, in place of the default.", default=None)
    dtype: str = argument(FLOAT_DTYPE, "Taken as in Keras; results are float32.", default=None)

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            if field.metadata:
                value = checked(field.name, field.metadata["rule"], getattr(self, field.name))
                setattr(self, field.name, value)
        self.check()
        if self.dtype == "float64":
            warnings.warn(
                f'{type(self).__name__} cannot honour dtype="float64": its state is pairs of '
                "float32, and its results are float32. Inputs in float64 are used as they come, "
                "and `kme.evaluate` is float64 throughout.",
                stacklevel=4,
            )
        self.dtype = "float32"
        keras.metrics.Metric.__init__(self, name=self.name or self.default_name(), dtype=self.dtype)
        # Past `__setattr__`, where Keras would track them.
        self.__dict__.update(_state=State(self.name, self._allocate), _holder=None, _warned=set())
        self.__dict__["_statistics"] = self.declare()
        for member in self._members():
            member.__dict__["_holder"] = self
        claim(self._keys())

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

    def blank(self) -> Tensor | Parts:
        """The value before the first batch, when not even the layout is known."""
        return ops.full((), NAN, "float32")

    # Keras's interface

    def update_state(
        self, y_true: Any, y_pred: Any, sample_weight: Any = None, x: Any = None
    ) -> None:
        """Add a batch. `x` holds side columns; in `fit` and `evaluate` it is the model's input."""
        device.run(self._update, y_true, y_pred, sample_weight, x)

    def _update(self, y_true: Any, y_pred: Any, sample_weight: Any, x: Any) -> None:
        state, call = self._own_state(), call_of(y_true, y_pred, sample_weight, x)
        with on_host(state.takes_on_host(call)):
            state.update(dict.fromkeys(self._statistics), call)
        self._warn_of_doubts(state)

    def result(self) -> Tensor | dict[str, Tensor]:
        """The value for all batches since the last reset: a scalar, or a dict of scalars."""
        return device.run(self._result)

    def _result(self) -> Tensor | dict[str, Tensor]:
        root, step = self._root(), current_step()
        step = step if step and step.owns(root) else None
        is_running = step is not None and not step.is_over
        is_final = not is_running and root._state.is_concrete()
        is_on_host = is_final or root._state.suits_host()
        with on_host(is_on_host):
            readout = self._readout(is_final, is_running, step.training if step else None)
            results = self._explained(readout)
            keys = [key for result in results for key in result.keys]
            if (
                step
                and step.packed is not None
                and len(keys) > _MOST_SCALARS
                and readout.source(self._statistics[0])
            ):
                step.packed[f"{keys[0]}..."] = keys
                values = {
                    f"{keys[0]}...": ops.concatenate([ops.reshape(r.value, (-1,)) for r in results])
                }
            else:
                values = keyed(results)
        self.__dict__["_logged"] = keys
        if is_on_host:
            values = {key: device.from_host(value) for key, value in values.items()}
        if step and step.packed is None:
            step.issued.update({id(value): (value, self, key) for key, value in values.items()})
        return values[self.name] if list(values) == [self.name] and not self._is_dict else values

    def reset_state(self) -> None:
        """Forget all batches."""
        slots = self._own_state().slots
        for statistic in slots.keys() & self._statistics:
            slots[statistic].reset()

    def merge_state(self, metrics: "Metric | Iterable[Metric]") -> None:
        """Add the state of metrics of the same configuration that were fed other data."""
        others = [metrics] if isinstance(metrics, keras.metrics.Metric) else list(metrics)
        for other in others:
            if type(other) is not type(self) or _unseeded(other) != _unseeded(self):
                raise ValueError(
                    f"`{self.name}` merges only with a {type(self).__name__} that has the same "
                    f"arguments. Received: {other!r}"
                )
        for sources in [other._exported() for other in others]:
            self._absorb(sources)

    def build(
        self, y_true_shape: Sequence[int | None], y_pred_shape: Sequence[int | None], x: Any = None
    ) -> None:
        """Create the variables ahead of the first batch, as a stateless JAX loop needs."""
        shapes = ([size or 1 for size in shape] for shape in (y_true_shape, y_pred_shape))
        y_true, y_pred = (np.zeros(shape, "float32") for shape in shapes)
        self._update(y_true, y_pred, 0.0, x)

    @property
    def variables(self) -> list[keras.Variable]:
        return list({id(v): v for v in (*super().variables, *self._state.variables)}.values())

    def stateless_update_state(self, metric_variables: Any, *args: Any, **kwargs: Any) -> Any:
        if not self.variables:
            raise ValueError(
                f"`{self.name}` has no variables yet. Call `build(y_true.shape, y_pred.shape)` "
                "before you read `variables`."
            )
        return super().stateless_update_state(metric_variables, *args, **kwargs)

    def get_config(self) -> dict[str, Any]:
        unsaid = {f.name: f.default for f in dataclasses.fields(self) if f.metadata.get("later")}
        return {
            name: list(value) if isinstance(value, tuple) else value
            for name, value in self.arguments().items()
            if name not in unsaid or value != unsaid[name]
        }

    def __reduce__(self) -> tuple[Any, ...]:
        # Keras pickles through a model file, which leaves the variables out.
        return restore, (type(self), self._attributes(), self._exported())

    @property
    def _direction(self) -> str:
        # What Keras's callbacks look for. They take any value but "up" as down, so it is absent.
        if self.direction is None:
            raise AttributeError("_direction")
        return "up" if self.direction == "max" else "down"

    # Within the package: copies

    def _attributes(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in _NOT_COPIED}

    def _changed(self, **arguments: Any) -> Self:
        """A copy with no state. No constructor runs, so whatever a subclass set is kept."""
        return cast(Self, restore(type(self), self._attributes() | arguments, []))

    @on_host()
    def _exported(self) -> list[Source | None]:
        return list(map(self._readout(is_final=True).source, self._statistics))

    def _absorb(self, sources: list[Source | None]) -> None:
        pairs = zip(self._statistics, sources, strict=False)
        self._own_state().absorb({statistic: source for statistic, source in pairs if source})

    # Within the package: members, which read the state of the metric that holds them

    def _members(self) -> tuple["Metric", ...]:
        return ()

    def _lend(self, readout: Readout) -> Readout:
        """This metric's readout, as its members see it."""
        return readout

    def _root(self) -> "Metric":
        return self._holder._root() if self._holder else self

    def _leaves(self) -> list["Metric"]:
        return [leaf for member in self._members() for leaf in member._leaves()] or [self]

    def _own_state(self) -> State:
        """The state, to change it: which a member may do only if that changes nothing else."""
        if holder := self._holder:
            others = {s for m in holder._members() if m is not self for s in m._statistics}
            if not set(self._statistics) <= set(holder._statistics) - others:
                raise ValueError(
                    f"`{self.name}` shares its state inside `{holder.name}`, so it can only be "
                    f"read. Update or reset the {type(holder).__name__}, or use `copy.deepcopy`."
                )
            return holder._own_state()
        return self._state

    # Within the package: reading

    def _readout(
        self, is_final: bool, is_running: bool = False, training: bool | None = None
    ) -> Readout:
        if self._holder:
            return self._holder._lend(self._holder._readout(is_final, is_running, training))

        def fetch(statistic: Statistic) -> Source | None:
            slot = self._state.slots.get(statistic)
            return slot and (slot.export() if is_final else slot.read(is_running))

        return Readout(fetch, is_final, is_running, training)

    def _results(self, readout: Readout) -> list[Result]:
        is_empty = readout.source(self._statistics[0]) is None
        value = self.blank() if is_empty else self._value(*map(readout.view, self._statistics))
        results = self._named(value)
        if is_empty:
            return [
                r._replace(value=ops.broadcast_to(r.value, (*readout.leading, *r.value.shape)))
                for r in results
            ]
        layout = readout.source(self._statistics[0]).layout
        if layout.resampled and (method := self._method(layout)).has_running_interval:
            results = [r._replace(limits=method.limits) for r in results]
        for spoiler in map(readout.spoiler, self._statistics):
            if spoiler is not None:
                results = [r._replace(value=r.value + spoiler) for r in results]
        if readout.blanks_empty:
            has_data = readout.has_data(self._statistics[0])
            results = [r.where(has_data) for r in results]
        if readout.is_final and not any(map(readout.problems, self._statistics)):
            self._review(results, readout)
        return results

    def _value(self, *views: Any) -> Tensor | Parts:
        return self.formula(*views)

    def _named(self, value: Any) -> list[Result]:
        if not isinstance(value, Parts):
            return [Result(self.name, value, self.direction)]
        names, values = value if value.names else ([UNNAMED], ops.full((1,), NAN))
        return [Result(self.name, values, self.direction, Role.PART, names)]

    @on_host()
    def _keys(self) -> dict[str, Key]:
        results = self._results(Readout())
        return {name: Key(r.direction, r.role) for r in results for name in r.keys}

    # Within the package: uncertainty

    def _method(self, layout: Layout) -> Method:
        """The kind of interval that suits this metric."""
        return Smooth(self._limits)

    def _cases(self, *views: Any) -> np.ndarray:
        """On the host, the weight that each key rests on; or one column for all keys."""
        return self._statistics[0].cases(views[0])

    def _estimates(self, trials: Trials) -> Estimates:
        source = trials.plain.source(self._statistics[0])
        survey = Survey(trials, self._statistics, self._results, self._cases)
        return survey.estimates(source and self._method(source.layout))

    # Within the package: warnings

    def _explained(self, readout: Readout) -> list[Result]:
        """The results, with one warning for each kind of bad value that spoiled any."""
        found: dict[Fault, tuple[float, dict[str, None]]] = {}
        for leaf, lent in self._lent(readout) if readout.is_final else ():
            for statistic in leaf._statistics:
                for fault, count in lent.problems(statistic).items():
                    found.setdefault(fault, (count, {}))[1][f"`{leaf.name}`"] = None
        for fault, (count, names) in found.items():
            self._warn_once(fault, f"NaN in {', '.join(names)}: {fault.describe(count)}")
        return self._results(readout)

    def _lent(self, readout: Readout) -> list[tuple["Metric", Readout]]:
        lent = self._lend(readout)
        return [pair for m in self._members() for pair in m._lent(lent)] or [(self, readout)]

    def _review(self, results: list[Result], readout: Readout) -> None:
        """Say why a value of valid data is not finite."""
        has_data = np.asarray(readout.has_data(self._statistics[0]))
        for result in results:
            flags = ~(np.abs(result.value) <= FLOAT_MAX)
            if (flags & (has_data if result.parts is None else has_data[..., None])).any():
                is_nan = np.isnan(result.value).any()
                reason = (
                    self._undefined_when if is_nan else f"it overflows, or {self._undefined_when}"
                )
                bad = flags.reshape(-1, len(result.keys)).any(axis=0)
                keys = ", ".join(f"`{key}`" for key in np.array(result.keys)[bad][:3])
                message = f"{'NaN' if is_nan else 'Infinity'} in {keys}: {reason}."
                self._warn_once("undefined", message, UndefinedMetricWarning)

    def _warn_of_doubts(self, state: State) -> None:
        while state.doubts:
            doubt = state.doubts.pop()
            self._warn_once(doubt, f"`{self.name}` {doubt}", UserWarning)

    def _warn_once(
        self, cause: Hashable, message: str, category: type[Warning] = InvalidInputWarning
    ) -> None:
        if cause not in self._warned:
            self._warned.add(cause)
            warnings.warn(message, category, stacklevel=2)

    def _allocate(self, shape: tuple[int, ...], dtype: str) -> keras.Variable:
        if problem := device.replica_problem():
            self._warn_once("replicas", f"`{self.name}` will be wrong: {problem}", UserWarning)
        # Outside the graph, where TensorFlow would refuse a metric's name with a space in it.
        with device.outside_graph():
            return self.add_variable(shape, "zeros", dtype, name=f"state_{len(self.variables)}")


class DataMetric(Metric):
    """A metric that reads `y_true` and `y_pred` itself."""

    _: KW_ONLY
    ignore_class: int | None = argument(
        integer(), "Positions whose `y_true` is this value are left out.", default=None
    )
    ignore_nan: bool = argument(
        FLAG, "Whether to skip targets that are NaN.", default=False, later=True
    )
    axis: int | None = argument(
        integer(),
        "The axis of classes, channels or outputs: by default the last, or 1 for maps if Keras's "
        "`image_data_format` is channels-first.",
        default=None,
        later=True,
    )

    def _reader(self, kind: Callable[..., R], *args: Any, **kwargs: Any) -> R:
        return kind(self.ignore_class, *args, **kwargs, ignore_nan=self.ignore_nan, axis=self.axis)


def _unseeded(metric: Metric) -> list[Statistic]:
    return [statistic.unseeded() for statistic in metric._statistics]


def restore(cls: type[Metric], attributes: dict[str, Any], sources: list[Source | None]) -> Metric:
    metric = cls.__new__(cls)
    metric.__dict__.update(attributes)
    metric.__post_init__()
    for value in attributes.values():
        if isinstance(value, keras.Variable):  # A subclass's own.
            metric._tracker.track(value)
    if sources:
        metric._absorb(sources)
    return metric
