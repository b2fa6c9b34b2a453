"""From a metric's class follow its function, its strings and its place in the shared tests."""

import dataclasses
import inspect
from collections.abc import Callable
from typing import Any, ParamSpec, Protocol, cast, overload

import keras

from keras_metrics_ext.backend import device
from keras_metrics_ext.backend.types import Tensor
from keras_metrics_ext.core.declared import PACKAGE
from keras_metrics_ext.core.docstrings import add_usage, function_docstring
from keras_metrics_ext.core.functions import value_of
from keras_metrics_ext.core.keys import Key, built_in_directions, note_keys
from keras_metrics_ext.core.metric import Metric
from keras_metrics_ext.core.types import as_given

Options = ParamSpec("Options")


class MetricFunction(Protocol[Options]):
    """The type of a metric's function, such as `f1` or what `from_counts` returns.

    It can be called on `y_true` and `y_pred`. In `compile` it stands for its `metric_class`.

    >>> function: MetricFunction = from_counts(lambda tp, fp, fn, tn: tp, name="hits")
    >>> float(function([1, 1], [0.9, 0.2]))
    1.0
    """

    __name__: str
    metric_class: Any

    @overload
    def __call__(
        self, y_true: Any, y_pred: Any, *args: Options.args, **options: Options.kwargs
    ) -> Tensor: ...

    # Python's types cannot add a keyword to `Options`, so beside these two any option passes.

    @overload
    def __call__(
        self, y_true: Any, y_pred: Any, *, sample_weight: Any, **options: Any
    ) -> Tensor: ...

    @overload
    def __call__(self, y_true: Any, y_pred: Any, *, x: Any, **options: Any) -> Tensor: ...


def _signature(
    function: Callable[..., Any], metric: type[Metric], preset: dict[str, Any]
) -> inspect.Signature:
    """Return the function's signature, with its class's arguments in place of `**options`."""
    *own, _ = (signature := inspect.signature(function)).parameters.values()
    fields = sorted(dataclasses.fields(metric), key=lambda field: bool(field.kw_only))
    return signature.replace(
        parameters=[
            *own,
            *(
                own[-1].replace(
                    name=f.name, default=preset.get(f.name, f.default), annotation=as_given(f.type)
                )
                for f in fields
            ),
        ]
    )


# Every metric of the package, by key.
classes: dict[str, type[Metric]] = {}
# Every string that we offer to `compile`.
strings: dict[str, MetricFunction] = {}
# Strings of Keras's that mean our metrics outside `compile` too.
keras_spellings: dict[str, MetricFunction] = {}
# By identity: `functools.wraps` would copy a marker attribute to a user's wrapper.
_presets: dict[Callable[..., Any], dict[str, Any]] = {}


def make_function(
    cls: type[Metric], key: str, example: str | None = None, **preset: Any
) -> MetricFunction:
    """Make a class's function, in which the `preset` arguments have other defaults."""

    def evaluate(y_true: Any, y_pred: Any, sample_weight: Any, options: dict[str, Any]) -> Tensor:
        x = options.pop("x", None)
        return value_of(cls(**preset | options), y_true, y_pred, sample_weight, x)

    def function(y_true: Any, y_pred: Any, *, sample_weight: Any = None, **options: Any) -> Tensor:
        return device.run(evaluate, y_true, y_pred, sample_weight, options)

    function.__name__ = function.__qualname__ = key
    function.__module__ = PACKAGE
    function.__doc__ = function_docstring(cls, key, preset, example)
    vars(function).update(metric_class=cls, __signature__=_signature(function, cls, preset))
    _presets[function] = preset
    note_keys({key: Key(cls.direction)})
    return cast(MetricFunction, function)


def is_function(candidate: Any) -> bool:
    return inspect.isfunction(candidate) and candidate in _presets


def instantiate(function: MetricFunction, **options: Any) -> Metric:
    options = {"name": function.__name__, **options, **_presets[function]}
    return cast(Metric, function.metric_class(**options))


def saveable(item: Any) -> Any:
    return keras.saving.register_keras_serializable(PACKAGE)(item)


def alias(
    metric: Callable[Options, Metric],
    key: str,
    averages: tuple[str, ...] | None = None,
    example: str | None = None,
    **preset: Any,
) -> MetricFunction[Options]:
    """Offer a class with some arguments set, under another key and its averaged forms."""
    cls = cast(type[Metric], metric)
    made = {key: saveable(make_function(cls, key, example, **preset))}
    for average in getattr(cls, "averages", ()) if averages is None else averages:
        averaged = f"{average}_{key}"
        made[averaged] = saveable(make_function(cls, averaged, **preset, average=average))
    built_in_directions.update({name: own.metric_class.direction for name, own in made.items()})
    strings.update(made)
    return strings[key]


def offer_keras_spelling(cls: type[Metric], string: str) -> None:
    """Let `evaluate` and the wrappers take a string that `compile` leaves to Keras."""
    keras_spellings[string] = make_function(cls, string)


def register(metric: Callable[Options, Metric]) -> MetricFunction[Options]:
    """Publish a metric's class, and return its function."""
    cls = saveable(metric)
    classes[cls.key] = cls
    add_usage(cls)
    return alias(metric, cls.key)
