"""Constructor arguments: each is declared once, with its default and its check."""

import dataclasses
import math
import numbers
from collections.abc import Callable, Iterable, Mapping, Set
from typing import Any, NamedTuple

import numpy as np

from keras_metrics_ext.backend.types import INF
from keras_metrics_ext.inputs.conventions import NO_PADDING


class Rule(NamedTuple):
    """What an argument may be. `clean` returns a plain, hashable value or raises ValueError."""

    allowed: str
    clean: Callable[[Any], Any]


def argument(rule: Rule, about: str, *, default: Any = dataclasses.MISSING) -> Any:
    """Declare a constructor argument. With a default of None, None is allowed too."""
    rule = optional(rule) if default is None else rule
    return dataclasses.field(default=default, metadata={"rule": rule, "about": about})


class UnknownName(ValueError):
    """A refusal whose message already suggests other names."""


def refusal(name: str, allowed: str, received: Any) -> ValueError:
    return ValueError(f"`{name}` must be {allowed}. Received: {name}={received!r}")


def checked(name: str, rule: Rule, value: Any) -> Any:
    try:
        return rule.clean(value)
    except UnknownName as error:
        raise ValueError(
            f"{error} `{name}` must be {rule.allowed}. Received: {name}={value!r}"
        ) from None
    except (ValueError, TypeError):
        raise refusal(name, rule.allowed, value) from None


def _require(condition: Any, value: Any) -> Any:
    if not condition:
        raise ValueError
    return value


def _real(value: Any) -> float:
    _require(not isinstance(value, (str, bytes, bool, np.bool_)) and np.ndim(value) == 0, value)
    return float(value)


def number(allowed: str = "a finite number", test: Callable[[float], bool] = math.isfinite) -> Rule:
    return Rule(allowed, lambda value: _require(test(_real(value)), _real(value)))


def integer(least: float = -INF, most: float = INF) -> Rule:
    def clean(value: Any) -> int:
        real = _real(value)
        _require(real.is_integer() and least <= real <= most, value)
        return int(value if isinstance(value, numbers.Integral) else real)

    if most < INF:
        return Rule(f"an integer from {least} to {most:,}", clean)
    return Rule("an integer" if least == -INF else f"an integer of at least {least}", clean)


def one_of(*choices: str | None) -> Rule:
    return Rule(
        "one of " + ", ".join(map(repr, choices)),
        lambda value: _require(isinstance(value, str | None) and value in choices, value),
    )


def optional(rule: Rule) -> Rule:
    return rule if "None" in rule.allowed else either(rule, Rule("None", _none))


def _none(value: Any) -> None:
    _require(value is None, value)


def either(first: Rule, second: Rule) -> Rule:
    def clean(value: Any) -> Any:
        try:
            return first.clean(value)
        except UnknownName:
            raise
        except (ValueError, TypeError):
            return second.clean(value)

    return Rule(f"{first.allowed}, or {second.allowed}", clean)


def list_of(
    rule: Rule, allowed: str, *, distinct: bool = False, may_be_empty: bool = False
) -> Rule:
    def clean(values: Iterable[Any]) -> tuple[Any, ...]:
        # A set has no order, and a mapping could mean its keys or its values.
        _require(not isinstance(values, (str, bytes, Mapping, Set)), values)
        items = tuple(map(rule.clean, values))
        _require(items or may_be_empty, items)
        return _require(not distinct or len(set(items)) == len(items), items)

    return Rule(allowed, clean)


def _float_dtype(dtype: Any) -> str:
    text = str(getattr(dtype, "name", dtype))
    return _require("float" in text, "float64" if "float64" in text else "float32")


FLAG = Rule("True or False", lambda value: bool(_require(value in (True, False), value)))
TEXT = Rule(
    "a non-empty string", lambda value: str(_require(isinstance(value, str) and value, value))
)
CALLABLE = Rule("a function", lambda value: _require(callable(value), value))
PROBABILITY = number("a number from 0 to 1", lambda x: 0 <= x <= 1)
POSITIVE = number("a number above 0", lambda x: 0 < x < INF)
NOT_NEGATIVE = number("a number of at least 0", lambda x: 0 <= x < INF)
ZERO_DIVISION = number("a number or NaN", lambda x: not math.isinf(x))
_NAME_LIST = list_of(Rule("", str), "a list of distinct names", distinct=True)


def _names(given: Any) -> tuple[str, ...]:
    """Read a list of names, a dict of ids by name such as `class_indices`, or one of names
    by id.
    """
    if isinstance(given, Mapping):
        by_id = given if set(given) == set(range(len(given))) else {i: n for n, i in given.items()}
        given = [by_id[i] for i in _require(set(by_id) == set(range(len(given))), sorted(by_id))]
    return _NAME_LIST.clean(given)


NAMES = Rule("a list of distinct names, or a dict of their ids from 0", _names)
COLUMN = either(TEXT, integer())
DIRECTION = one_of("max", "min", None)
FLOAT_DTYPE = Rule("a float dtype", _float_dtype)


IGNORE_CLASS = either(
    either(integer(), one_of(NO_PADDING)), list_of(integer(), "a list of integers")
)
ABOUT_IGNORE_CLASS = (
    "Positions whose `y_true` is this value, or one of these, are left out; by default those that "
    "the model's loss leaves out. "
    '"none" scores every class, and every row of weight 0.'
)


def zero_division_argument(*, default: float) -> Any:
    about = "The value where the formula divides by zero. Averages skip NaN."
    return argument(ZERO_DIVISION, about, default=default)
