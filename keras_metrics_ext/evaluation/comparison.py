"""The result of comparing two models."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any, Literal, TypeAlias

import numpy as np

from keras_metrics_ext.backend.types import Direction
from keras_metrics_ext.core.keys import label_of
from keras_metrics_ext.inputs.user_warnings import warn

Outcome: TypeAlias = Literal["better", "no_worse", "worse", "higher", "lower", "unclear"]


@dataclasses.dataclass(frozen=True)
class Comparison:
    """Two models' values on the same data, and what the data says of their difference.

    It prints as a sentence. The interval, `p_value`, the sentence and `outcome` always agree.

    Attributes:
        name: The key that was compared.
        direction: "max" if higher is better, "min" if lower is, None if neither.
        a: The first model's value; for `Runs`, their mean.
        b: The second model's.
        difference: b - a.
        low: The lower end of the difference's interval; NaN if there is no honest one.
        high: Its upper end.
        p_value: Two-sided, of there being no difference. It is never below 1e-12.
        confidence: How often the interval holds the true difference.
        margin: How much worse b may be and still be "no_worse".
        reason: Why there is no interval; None if there is one.
        models: What the sentence calls the two models.
        method: The name of the test, as a paper would give it.

    Example:

    >>> result = compare("recall", [1] * 40, [1] * 28 + [0] * 12, [1] * 38 + [0] * 2)
    >>> result.a, result.b, result.outcome
    (0.7, 0.95, 'better')
    """

    name: str
    direction: Direction
    a: float
    b: float
    difference: float
    low: float
    high: float
    p_value: float
    confidence: float
    margin: float | None = None
    reason: str | None = None
    models: tuple[str, str] = ("a", "b")
    method: str = "none"

    @property
    def outcome(self) -> Outcome:
        """Return the first that holds for b against a: "better", "no_worse", "worse" or "unclear".

        "no_worse" means that the whole interval is within the margin or better. For a metric with
        no direction it is "higher", "lower" or "unclear".
        """
        if self.direction is None:
            return "higher" if self.low > 0 else "lower" if self.high < 0 else "unclear"
        least_gain, most_gain = self._gains
        if least_gain > 0:
            return "better"
        if self.margin is not None and least_gain >= -self.margin:
            return "no_worse"
        return "worse" if most_gain < 0 else "unclear"

    @property
    def _gains(self) -> tuple[float, float]:
        return (-self.high, -self.low) if self.direction == "min" else (self.low, self.high)

    @functools.cached_property
    def parts(self) -> dict[str, "Comparison"]:
        """Return a comparison for each of the metric's other keys, such as its groups or classes.

        Their intervals and p-values allow for there being several: all hold together as often as
        `confidence` says.
        """
        return vars(self).get("_find_parts", dict)()

    @functools.cached_property
    def replicates(self) -> np.ndarray:
        """Return the difference on each bootstrap resample, or NaN where a resample has no
        value.
        """
        return vars(self).get("_find_replicates", lambda: np.empty(0))()

    def _with_details(
        self, parts: Callable[[], dict[str, "Comparison"]], replicates: Callable[[], np.ndarray]
    ) -> "Comparison":
        """Attach the parts and the replicates lazily, since they can cost more than all the
        rest.
        """
        vars(self).update(_find_parts=parts, _find_replicates=replicates)
        return self

    def between(self, a: str, b: str) -> "Comparison":
        """Return the same comparison, whose sentence has these names for the models."""
        return dataclasses.replace(self, models=(a, b))._with_details(
            lambda: {key: part.between(a, b) for key, part in self.parts.items()},
            lambda: self.replicates,
        )

    def __getstate__(self) -> dict[str, Any]:
        fields = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        return fields | {"parts": self.parts, "replicates": self.replicates}

    def verdict(self, a: str = "a", b: str = "b") -> str:
        """Return the outcome in words, with these names for the models."""
        if math.isnan(self.difference):
            return "the difference has no value"
        if math.isnan(self.low):
            return f"there is no verdict, as {self.reason}"
        if self.outcome == "no_worse":
            is_sure_loss = self._gains[1] < 0
            words = "worse, but within" if is_sure_loss else "no worse, within"
            return f"{b} is {words} the margin of {self.margin:g}"
        return {
            "better": f"{b} is better",
            "worse": f"{a} is better",
            "higher": f"{b} is higher",
            "lower": f"{a} is higher",
            "unclear": "the difference could be chance",
        }[self.outcome]

    def __repr__(self) -> str:
        a, b = self.models
        sentence = (
            f"{label_of(self.name)} is {self.a:.4g} for {a} and {self.b:.4g} for {b}, "
            f"a difference of {self.difference:+.3g}"
        )
        if not math.isnan(self.low):
            sentence += (
                f" ({100 * self.confidence:g}% interval {self.low:+.3g} to {self.high:+.3g}, "
                f"p = {p_value_text(self.p_value, 1 - self.confidence)})"
            )
        return f"{sentence}: {self.verdict(a, b)}."

    def __bool__(self) -> bool:
        warn(
            "A Comparison is always true, whichever model is better. Test its `outcome`, as in "
            '`if result.outcome in ("better", "no_worse")`.'
        )
        return True


def p_value_text(p_value: float, level: float) -> str:
    """Format a p-value with enough digits to show which side of `level` it is on."""
    texts = (f"{p_value:.{digits}g}" for digits in range(2, 18))
    is_below = p_value < level
    return next(
        (text for text in texts if (float(text) < round(level, 12)) == is_below), repr(p_value)
    )
