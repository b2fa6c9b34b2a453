"""Makes a metric of any function: pasted Keras code, NumPy, or scikit-learn's."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import KW_ONLY
from typing import Any, Self, overload

import numpy as np

from keras_metrics_ext.backend.types import NAN, Direction, Tensor
from keras_metrics_ext.classification.counting import THRESHOLD
from keras_metrics_ext.classification.for_functions import (
    PredictionRows,
    as_documented,
    has_classes,
    reader_of,
)
from keras_metrics_ext.core import references, registry
from keras_metrics_ext.core.arguments import (
    CALLABLE,
    DIRECTION,
    FLAG,
    TEXT,
    argument,
    checked,
    integer,
    one_of,
    refusal,
)
from keras_metrics_ext.core.declared import PACKAGE, refuse_unknown
from keras_metrics_ext.core.formats import migrated
from keras_metrics_ext.core.notices import explain_nan
from keras_metrics_ext.core.registry import MetricFunction, make_function, saveable
from keras_metrics_ext.core.types import Task, Threshold
from keras_metrics_ext.inputs.batch import Layout
from keras_metrics_ext.state.kept_rows import KeptRows
from keras_metrics_ext.state.rows import Repeats
from keras_metrics_ext.state.statistic import Statistic
from keras_metrics_ext.wrappers import scikit_learn
from keras_metrics_ext.wrappers.epoch_metric import EpochMetric, narrowed
from keras_metrics_ext.wrappers.keras_function import KerasFunction, Unscorable
from keras_metrics_ext.wrappers.users_code import failure_message, variant_of
from keras_metrics_ext.wrappers.whole_examples import ExampleReader, ExampleRows, examples_in

# Our own arguments, which `from_function` keeps unless the function has a parameter of that name.
_OPTIONS = ("task", "num_classes", "from_logits", "threshold", "ignore_class", "max_samples")


@saveable
class FunctionMetric(EpochMetric):
    """The metric behind a result of `from_function`."""

    key = "function"

    _: KW_ONLY
    task: Task | None = argument(
        one_of("binary", "multiclass", "multilabel"), "As in `F1Score`.", default=None
    )
    num_classes: int | None = argument(integer(1, 2**24), "As in `F1Score`.", default=None)
    from_logits: bool | None = argument(FLAG, "As in `F1Score`.", default=None)
    threshold: Threshold = argument(THRESHOLD, "As in `F1Score`.", default=None)

    def __init__(self, fn: Callable[..., Any], fn_kwargs: Any = None, **options: Any) -> None:
        # Where `from_function` was a decorator, a file's name for the function finds its result.
        fn = getattr(getattr(fn, "metric_class", None), "users_function", fn)
        fields = dict.fromkeys(self.__dataclass_fields__)
        refuse_unknown(type(self).__name__, options, fields.keys() - {"fn"})
        vars(self).update(fields | options, fn=fn, fn_kwargs=dict(fn_kwargs or {}))
        self.__post_init__()

    def arguments(self) -> dict[str, Any]:
        declared = {name: getattr(self, name) for name in self.__dataclass_fields__}
        return declared | {"fn_kwargs": self.fn_kwargs}

    def declare(self) -> tuple[Statistic, ...]:
        if (takes := scikit_learn.taken_by(self.fn)) is None:
            return (ExampleRows(ExampleReader(self.ignore_class, axis=-1), self.max_samples),)
        return (PredictionRows(reader_of(takes, self), self.max_samples, takes == "predictions"),)

    def _depends_on_class_order(self, count: int) -> bool:
        return True

    def formula(self, kept: KeptRows) -> Tensor:
        if takes := scikit_learn.taken_by(self.fn):
            function = functools.partial(self._of_scikit_learn, takes, kept.layout)
            return self.on_rows(kept.rows, functools.partial(self._call, function, kept.layout))
        return self.on_repeated_rows(kept.rows, functools.partial(self._of_examples, kept.layout))

    def _of_scikit_learn(
        self, takes: scikit_learn.Takes, layout: Layout, y_true: Any, y_pred: Any, **kwargs: Any
    ) -> Any:
        if has_classes(layout):
            is_multilabel = layout.kind == "multilabel" and layout.width > 1
            scoring = scikit_learn.Scoring(self.fn, max(layout.num_classes, 2), is_multilabel)
            return scoring(*as_documented(takes, layout, y_true, y_pred), **kwargs)
        if takes == "predictions" and np.isin(y_true, (0, 1)).all() and (y_pred % 1).any():
            raise ValueError(
                "the labels are 0 and 1, and no loss says whether the scorer takes class ids. Pass "
                '`task="binary"` to `from_function` if it does, or else pass the plain function'
            )
        return scikit_learn.Scoring(self.fn, 0, False)(narrowed(y_true), narrowed(y_pred), **kwargs)

    def _of_examples(self, layout: Layout, blocks: tuple[np.ndarray, ...], repeats: Repeats) -> Any:
        function = KerasFunction(self.fn, self.fn_kwargs)
        groups = examples_in(blocks, layout.shapes)

        def guarded(draws: np.ndarray | None) -> Any:
            try:
                return function.value(groups, draws)
            except Unscorable as error:
                message = f"NaN in `{self.name}`: {error}"
            except Exception as error:  # A failing metric must not end the training.
                message = failure_message(self.name, error)
            explain_nan(self, message, message)
            return NAN if draws is None else np.full(len(draws), NAN)

        return repeats.map(guarded)

    def get_config(self) -> dict[str, Any]:
        is_scorer = scikit_learn.is_scorer(self.fn)
        fn = scikit_learn.saved_scorer(self.fn) if is_scorer else references.reference_to(self.fn)
        return self._config_with(fn, self.arguments())

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        saved = config["fn"]
        fn = scikit_learn.loaded_scorer(saved) if "scorer" in saved else references.resolve(saved)
        return cls(**migrated(config) | {"fn": fn})


def _parameters_of(fn: Any) -> Any:
    try:
        return inspect.signature(fn).parameters
    except (TypeError, ValueError):
        return {}


def _metric_class(fn: Any, key: str, direction: Direction, kwargs: dict[str, Any]) -> Any:
    """Make a class whose instances are plain `FunctionMetric`s, which any process can load."""
    ours = [name for name in _OPTIONS if name in kwargs and name not in _parameters_of(fn)]
    preset = {name: kwargs.pop(name) for name in ours} | {"name": key, "direction": direction}

    def new(cls: type, **options: Any) -> FunctionMetric:
        return FunctionMetric(fn, kwargs, **preset | options)

    namespace = {"__new__": new, "__module__": PACKAGE, "key": key, "direction": direction}
    cls: Any = type(f"{key}.metric_class", (FunctionMetric,), namespace)
    cls.users_function = staticmethod(fn)
    cls()  # Refuse a wrong argument now.
    return cls


def _published(
    fn: Any, *, direction: Direction, name: str | None, kwargs: dict[str, Any]
) -> MetricFunction[...]:
    checked("fn", CALLABLE, fn)
    if isinstance(fn, functools.partial) and not fn.args:
        fn, kwargs = fn.func, fn.keywords | kwargs
    is_scorer = scikit_learn.is_scorer(fn)
    own_name = scikit_learn.name_of(fn) if is_scorer else getattr(fn, "__name__", None)
    own_name = own_name or getattr(fn, "name", "<lambda>")
    if name is None and "<lambda>" in own_name:
        raise refusal("name", "given for a lambda, as its key in History", name)
    key = checked("name", TEXT, name or own_name)
    direction = checked("direction", DIRECTION, direction) or scikit_learn.direction_of(fn)
    function: Any = make_function(_metric_class(fn, key, direction, dict(kwargs)), key)
    function.is_saved_as_object = True
    if not scikit_learn.taken_by(fn) and not registry.is_function(fn):
        source = fn if inspect.isfunction(fn) else type(fn)
        function.__module__, function.__qualname__ = source.__module__, source.__qualname__
        saved_name = key if "<lambda>" in own_name else own_name
        variant = variant_of((source.__qualname__, saved_name), [fn])
        references.offer(fn, source.__module__, saved_name + variant)
    return function


@overload
def from_function(
    fn: Callable[..., Any], *, direction: Direction = None, name: str | None = None, **kwargs: Any
) -> MetricFunction[...]: ...


@overload
def from_function(
    *, direction: Direction = None, name: str | None = None, **kwargs: Any
) -> Callable[[Callable[..., Any]], MetricFunction[...]]: ...


def from_function(
    fn: Callable[..., Any] | None = None,
    *,
    direction: Direction = None,
    name: str | None = None,
    **kwargs: Any,
) -> Any:
    """Make a metric that calls `fn(y_true, y_pred)` once, on the whole epoch.

    A function written for Keras gets float labels and the model's output with all their axes, as
    if the epoch were one batch. If it returns a value for each example or position, those are
    averaged. A function or a scorer of scikit-learn gets class ids, probabilities or scores, as it
    is documented to. It also works as a decorator.

    >>> @from_function(direction="min")
    ... def rmse(y_true, y_pred):
    ...     return keras.ops.sqrt(keras.ops.mean((y_true - y_pred) ** 2))
    >>> float(rmse([1, 2], [[2], [9]]))
    5.0

    Args:
        fn: A function in `keras.ops`, the backend's own operations or NumPy, or a function or a
            scorer of scikit-learn.
        direction: "max" if higher is better, and "min" if lower is. That of scikit-learn's
            functions and scorers is known.
        name: The key in History. By default it is the function's name.
        **kwargs: Further arguments for `fn`. `ignore_class`, `max_samples`, and for scikit-learn
            `threshold`, `task`, `num_classes` and `from_logits` are ours, unless `fn` takes them.

    Returns:
        A metric function for `compile` and for every wrapper. You can also call it on arrays.
    """
    publish = functools.partial(_published, direction=direction, name=name, kwargs=kwargs)
    return publish if fn is None else publish(fn)
