"""Completes the docstrings of a metric's class and function from what the class declares."""

import dataclasses
import functools
import inspect
import math
import re
import textwrap
from collections.abc import Mapping
from typing import Any

_WIDTH = 96
_DATA_ARGUMENTS = {
    "y_true": "The labels or targets, as a tensor, an array, a list or a pandas object.",
    "y_pred": "The predictions.",
    "sample_weight": "A weight for each example or each position. A weight of 0 leaves it out.",
}
# A class's example in its usual form, from which the function's example is made.
_EXAMPLE = re.compile(
    r">>> metric = \w+\((?P<options>.*)\)\n"
    r">>> metric\.update_state\(y_true, y_pred\)\n"
    r">>> round\(float\(metric\.result\(\).*\), (?P<digits>\d)\)\n"
    r"(?P<value>.*)(\n.+)*"
)


@functools.cache
def _entry(name: str, text: str) -> str:
    """Format one line of an `Args` list. Further lines in `text` become a list below it."""
    first, *items = text.splitlines()
    lines = [
        textwrap.fill(f"{name}: {first}", _WIDTH, initial_indent=" " * 4, subsequent_indent=" " * 8)
    ]
    for item in items:
        lines.append(
            textwrap.fill(item, _WIDTH, initial_indent=" " * 8 + "- ", subsequent_indent=" " * 10)
        )
    return "\n".join(lines)


def _shapes_and_arguments(cls: Any, first: Mapping[str, str]) -> list[str]:
    """List a class's own arguments before those that it inherits."""
    order = [name for base in cls.__mro__ for name in inspect.get_annotations(base)]
    fields = sorted(dataclasses.fields(cls), key=lambda field: order.index(field.name))
    arguments = {**first, **{f.name: f.metadata["about"] for f in fields if f.metadata}}
    shapes = [textwrap.fill(f"Shapes: {cls._shapes}", _WIDTH)] if cls._shapes else []
    return [*shapes, "\n".join(["Args:", *(_entry(*pair) for pair in arguments.items())])]


def _returns(cls: Any, opening: str) -> str:
    least, greatest = cls._limits
    sentences = [opening]
    if math.isfinite(least) and math.isfinite(greatest):
        sentences.append(f"Values lie between {least:g} and {greatest:g}.")
    elif math.isfinite(least) or math.isfinite(greatest):
        bound = f"at least {least:g}" if math.isfinite(least) else f"at most {greatest:g}"
        sentences.append(f"Values are {bound}.")
    if cls.direction in ("max", "min"):
        sentences.append(f"{'Higher' if cls.direction == 'max' else 'Lower'} is better.")
    sentences.append("Invalid input gives NaN and a warning.")
    text = textwrap.fill(" ".join(sentences), _WIDTH - 4)
    return f"Returns:\n{textwrap.indent(text, '    ')}"


def complete_class_docstring(cls: Any) -> None:
    """End a class's docstring with its shapes and its arguments."""
    cls._description = inspect.cleandoc(cls.__doc__ or "")
    cls.__doc__ = "\n\n".join([cls._description, *_shapes_and_arguments(cls, {})])


def add_usage(cls: Any) -> None:
    """Add to a built-in metric's docstring what `result` returns, and how to compile with it."""
    example = _EXAMPLE.search(cls._description)
    made = f"kme.{cls.__name__}({example['options'] if example else ''})"
    usage = (
        f'In a model, it is logged as "{cls.key}" and "val_{cls.key}":\n\n'
        f"```python\nmodel.compile(optimizer, loss, metrics=[{made}])\n```"
    )
    opening = "`result()` is a float32 scalar, or a dict of them if the metric logs several keys."
    parts = [usage] * cls._can_be_compiled + _shapes_and_arguments(cls, {})
    cls.__doc__ = "\n\n".join([cls._description, *parts, _returns(cls, opening)])


def function_docstring(cls: Any, key: str, preset: Mapping[str, Any], example: str | None) -> str:
    """Describe a metric's function, with `example` or else with its class's example rewritten."""

    def rewritten(found: re.Match[str]) -> str:
        arguments = ", ".join(filter(None, ("y_true, y_pred", found["options"])))
        return f">>> round(float({key}({arguments})), {found['digits']})\n{found['value']}"

    description = _EXAMPLE.sub(rewritten, cls._description)
    if example or preset:  # The class's example has another value.
        description = re.sub(
            r"\n\n>>>.*(\n.+)*", lambda _: f"\n\n{example}" if example else "", description
        )
    settings = ", ".join(f"{name}={value!r}" for name, value in preset.items())
    summary, _, details = description.partition("\n\n")
    relation = (
        f"This is `{cls.__name__}{f'({settings})' * bool(preset)}` as a function. In `compile`, it "
        "accumulates over the epoch as the class does."
    )
    opening = "A float32 scalar tensor, or a vector if there is a value for each class or output."
    parts = [summary, textwrap.fill(relation, _WIDTH), details]
    parts += [*_shapes_and_arguments(cls, _DATA_ARGUMENTS), _returns(cls, opening)]
    return "\n\n".join(filter(None, parts))
