"""Full metrics from a user's formula."""

import inspect
from collections import defaultdict
from collections.abc import Callable
from dataclasses import KW_ONLY
from typing import Any, ClassVar, overload

from keras_metrics_ext.backend import backend
from keras_metrics_ext.backend.types import Direction, Tensor
from keras_metrics_ext.core.arguments import (
    CALLABLE,
    DIRECTION,
    TEXT,
    checked,
    refusal,
    zero_division_argument,
)
from keras_metrics_ext.core.metric import Metric
from keras_metrics_ext.core.registry import MetricFunction, make_function
from keras_metrics_ext.inputs.batch import Batch
from keras_metrics_ext.wrappers.sum_metric import TermMetric
from keras_metrics_ext.wrappers.users_code import call_users, register_users, variant_of


class _UserRatio(TermMetric):
    user_formula: ClassVar[Callable[..., Any]]

    _: KW_ONLY
    zero_division: float = zero_division_argument(default=0.0)

    def _terms(self, batch: Batch) -> dict[str, Tensor]:
        pair = call_users(type(self).user_formula, batch.y_true, batch.y_pred)
        if not (isinstance(pair, tuple | list) and len(pair) == 2):
            raise ValueError(
                f"`{self.key}` must return (numerator, denominator). Received: {pair!r}"
            )
        top = self._per_position(pair[0], batch, batch.y_true)
        return {"top": top, "bottom": self._per_position(pair[1], batch, pair[0])}

    def formula(self, sums: dict[str, Tensor]) -> Tensor:
        return backend.finite_or(sums["top"] / sums["bottom"], self.zero_division)


# How often each piece of code has been made a metric under each name.
_made: defaultdict[tuple[Any, str], int] = defaultdict(int)


def _publish(
    base: type[Metric], formula: Any, direction: Direction, name: str | None
) -> MetricFunction:
    checked("formula", CALLABLE, formula)
    own_name = getattr(formula, "__name__", "<lambda>")
    if name is None and own_name == "<lambda>":
        raise refusal("name", "given for a lambda, as its key in History", name)
    key = checked("name", TEXT, name or own_name)
    source = formula if inspect.isfunction(formula) else type(formula)
    module = source.__module__
    place = source.__qualname__
    namespace = {
        "__module__": module,
        # Where pickle finds the class: on the function that took the formula's place.
        "__qualname__": f"{place}.metric_class",
        "__doc__": formula.__doc__ or f"`{key}` over the whole epoch.",
        "key": key,
        "direction": checked("direction", DIRECTION, direction),
        "user_formula": staticmethod(formula),
    }
    cls = type(f"{key}.metric_class", (base,), namespace)
    function: Any = make_function(cls, key)
    function.__module__ = module
    function.__qualname__ = place

    # Files of formats 1 and 2 number a factory's formulas in the order of making.
    identity: Any = (getattr(source, "__code__", source), key)
    _made[identity] += 1
    is_closure = source is not formula or "<" in place
    numbered = f"{key}#{_made[identity]}" if is_closure and _made[identity] > 1 else key
    # The name that is registered last is the one that is saved.
    for saved_name in (numbered, key + variant_of(identity, [formula])):
        register_users(function, module, saved_name)
        register_users(cls, module, f"{saved_name}.metric_class")
    return function


def as_decorator(base: type[Metric], formula: Any, direction: Direction, name: str | None) -> Any:
    if formula is None:
        return lambda formula: _publish(base, formula, direction, name)
    return _publish(base, formula, direction, name)


@overload
def from_ratio(
    formula: Callable[..., Any], *, direction: Direction = None, name: str | None = None
) -> MetricFunction[...]: ...


@overload
def from_ratio(
    *, direction: Direction = None, name: str | None = None
) -> Callable[[Callable[..., Any]], MetricFunction[...]]: ...


def from_ratio(
    formula: Callable[..., Any] | None = None,
    *,
    direction: Direction = None,
    name: str | None = None,
) -> Any:
    """Make a metric that is one sum over the epoch's samples divided by another.

    It is used like the result of `from_counts`.

    >>> @from_ratio(direction="max")
    ... def within_one(y_true, y_pred):
    ...     return keras.ops.abs(y_true - y_pred) <= 1, 1
    >>> float(within_one([1, 2, 3, 4], [1, 5, 3, 4]))
    0.75

    Args:
        formula: Gets `y_true` and `y_pred` as `(samples, columns)` tensors, and returns the terms
            of the numerator and of the denominator, which may be a plain number.
        direction: "max" if higher is better, "min" if lower is, None if neither.
        name: The key in History; by default the formula's name.

    Returns:
        A metric function, or a decorator that makes one if `formula` is left out.
    """
    return as_decorator(_UserRatio, formula, direction, name)
