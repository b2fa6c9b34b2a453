"""Plain numbers from predictions, with no model: `evaluate` and `compare`."""

import dataclasses
import math
import secrets
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from keras_metrics_ext.backend import device, on_host
from keras_metrics_ext.backend.types import NAN, Direction
from keras_metrics_ext.compose.bootstrap import Bootstrap, percentile_interval
from keras_metrics_ext.compose.collection import Collection
from keras_metrics_ext.compose.foreign import refuse_foreign
from keras_metrics_ext.core.arguments import refusal
from keras_metrics_ext.core.keys import Key, keyed
from keras_metrics_ext.core.metric import Metric
from keras_metrics_ext.core.readout import Readout
from keras_metrics_ext.core.state import State
from keras_metrics_ext.inputs.batch import Call
from keras_metrics_ext.reporting.arrays import in_batches, numbers_in

# How many numbers of the predictions are worked on at a time.
_PIECE = 2**20


@on_host()
def readout_of(metric: Metric, y_true: Any, y_pred: Any, sample_weight: Any, x: Any) -> Readout:
    """The metric's statistics of this data, in float64 and with no variables."""
    refuse_foreign(metric)
    state, size = State(metric.name), max(_PIECE // max(numbers_in(y_pred), 1), 1)
    for batch in in_batches(size, y_true, y_pred, sample_weight, device.mask_of(y_pred), x):
        state.update(dict.fromkeys(metric._statistics), Call(*batch))
    metric._warn_of_doubts(state)
    return Readout({s: slot.source for s, slot in state.slots.items()}.get, is_final=True)


def as_collection(metrics: Any, **shared: Any) -> Collection:
    is_one = isinstance(metrics, str) or callable(metrics)
    return Collection([metrics] if is_one else metrics, **shared)


@on_host()
def evaluate(
    metrics: Iterable[Any] | Any, y_true: Any, y_pred: Any, sample_weight: Any = None, x: Any = None
) -> dict[str, float]:
    """Our metrics on arrays or pandas objects, as Python floats under their keys in History.

    It works in float64, on a million numbers at a time. Beyond that it holds only what a metric
    must keep, such as the scores for an exact area.

    >>> evaluate(["recall", "roc_auc"], [0, 1, 1, 0], [0.1, 0.9, 0.4, 0.6])
    {'recall': 0.5, 'roc_auc': 0.75}

    Args:
        metrics: Objects, functions or strings. The objects are left as they are.
        y_true: The labels or targets.
        y_pred: The predictions. pandas objects line up by position, not by index.
        sample_weight: As in `update_state`.
        x: A dict or table of side columns, for `by=`.
    """
    collection = as_collection(metrics)
    results = collection._explained(readout_of(collection, y_true, y_pred, sample_weight, x))
    return {key: float(value) for key, value in keyed(results).items()}


@dataclasses.dataclass(frozen=True)
class Comparison:
    """Two models' values on the same data, and what resampling says of their difference."""

    name: str
    direction: Direction
    a: float
    b: float
    # b - a, and the ends of its interval.
    difference: float
    low: float
    high: float
    # Two-sided, of there being no difference.
    p_value: float
    confidence: float

    def verdict(self, a: str = "a", b: str = "b") -> str:
        if math.isnan(self.low + self.difference):
            return "the difference has no value"
        if self.low <= 0 <= self.high:
            return "the difference could be chance"
        if self.direction is None:
            return f"{b if self.low > 0 else a} is higher"
        return f"{b if (self.low > 0) == (self.direction == 'max') else a} is better"

    def __repr__(self) -> str:
        return (
            f"{self.name} is {self.a:.4g} for a and {self.b:.4g} for b, a difference of "
            f"{self.difference:+.3g} ({100 * self.confidence:g}% interval {self.low:+.3g} to "
            f"{self.high:+.3g}, p = {self.p_value:.2g}): {self.verdict()}."
        )


class Resamples(NamedTuple):
    """One key's value, and its value in each resample."""

    key: Key
    value: float
    replicates: np.ndarray


@on_host()
def resampled(bootstrap: Bootstrap, *data: Any) -> dict[str, Resamples]:
    """By key. Bootstraps with one seed draw alike, which pairs them."""
    readout = readout_of(bootstrap, *data)
    plain = bootstrap.metric._explained(bootstrap._lend(readout))
    keys = {name: Key(result.direction, result.role) for result in plain for name in result.keys}
    replicates = keyed(bootstrap._resampled(readout))
    return {
        name: Resamples(keys[name], float(x), replicates[name]) for name, x in keyed(plain).items()
    }


@on_host()
def paired(name: str, a: Resamples, b: Resamples, confidence: float) -> Comparison:
    differences = b.replicates - a.replicates
    low, high = percentile_interval(differences, confidence).tolist()
    count, tail = (
        np.sum(differences == differences),
        min(np.sum(differences <= 0), np.sum(differences >= 0)),
    )
    p_value = min(2 * (tail + 1) / (count + 1), 1.0) if count else NAN
    return Comparison(
        name,
        a.key.direction,
        a.value,
        b.value,
        b.value - a.value,
        low,
        high,
        float(p_value),
        confidence,
    )


def compare(
    metric: Any,
    y_true: Any,
    a: Any,
    b: Any,
    seed: int | None = None,
    *,
    sample_weight: Any = None,
    x: Any = None,
    key: str | None = None,
    confidence: float = 0.95,
    replicates: int = 2000,
) -> Comparison:
    """Whether two models' predictions differ in a metric, by a paired bootstrap of the examples.

    The result prints as a sentence, and has `a`, `b`, `difference` (b - a), `low`, `high` and
    `p_value`. It covers the luck of the data, not that of training.

    >>> compare("mae", [1, 2, 3, 4] * 9, [2, 3, 4, 5] * 9, [1, 2, 3, 4] * 9, seed=0)
    mae is 1 for a and 0 for b, a difference of -1 (95% interval -1 to -1, p = 0.001): b is better.

    Args:
        metric: One of ours, as an object, a function or a string.
        y_true: The labels or targets.
        a: The first model's predictions.
        b: The second model's, of the same examples.
        seed: Makes the result repeatable.
        sample_weight: As in `update_state`.
        x: A dict or table of side columns, for `by=`.
        key: Which of the metric's keys to compare, such as "f1/worst"; by default its headline.
        confidence: How often the interval should hold the true difference.
        replicates: How many resamples to draw. No p-value is below 2 / (replicates + 1).
    """
    bootstrap = Bootstrap(
        metric, confidence, replicates, secrets.randbits(32) if seed is None else seed
    )
    first, second = (resampled(bootstrap, y_true, y_pred, sample_weight, x) for y_pred in (a, b))
    name = key or bootstrap.name
    if name not in first:
        raise refusal("key", f"one of {list(first)[:20]}", key)
    return paired(name, first[name], second[name], confidence)
