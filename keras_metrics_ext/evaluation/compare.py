"""Whether one model is better than another."""

import functools
import math
import warnings
from collections.abc import Iterable, Sequence
from typing import Any, Unpack

import numpy as np

from keras_metrics_ext.core.arguments import NOT_NEGATIVE, checked, optional, refusal
from keras_metrics_ext.core.arrays import Data, prepared
from keras_metrics_ext.core.keys import find_key
from keras_metrics_ext.core.reading import keys_of
from keras_metrics_ext.core.types import MetricLike
from keras_metrics_ext.evaluation.comparison import Comparison
from keras_metrics_ext.evaluation.options import (
    MetricOptions,
    split_names,
    told_by_model,
    with_options,
)
from keras_metrics_ext.evaluation.resampling import Resampler, Scored
from keras_metrics_ext.evaluation.runs import Runs
from keras_metrics_ext.evaluation.values import named_key
from keras_metrics_ext.inputs.faults import UndefinedMetricWarning
from keras_metrics_ext.intervals.estimates import AcrossRuns, Estimate
from keras_metrics_ext.intervals.explanations import explain_missing


class Pairing:
    """Two sides, each one model or several runs, that were scored on the same resamples."""

    def __init__(
        self,
        resampler: Resampler,
        a: Sequence[Scored],
        b: Sequence[Scored],
        margin: float | None = None,
    ) -> None:
        self._bootstrap = resampler.bootstrap
        self._sides = a, b
        self._margin = margin
        self._differing = resampler.differing_units(a, b)

    def _estimates(self, name: str) -> tuple[Estimate, Estimate, Estimate]:
        """Those of a, of b, and of their difference."""
        runs = [[model.estimates[name] for model in side] for side in self._sides]
        a, b = (first.averaged_with(others) for first, *others in runs)
        difference = b.minus(a, self._differing)
        values = [[estimate.value for estimate in side] for side in runs]
        if max(map(len, values)) > 1 and math.isfinite(difference.value):
            difference = AcrossRuns(difference, values)
        return a, b, difference

    def _comparison(self, name: str, among: int) -> tuple[Comparison, Estimate]:
        a, b, difference = self._estimates(name)
        confidence = self._bootstrap.confidence
        level = 1 - confidence
        low, high = difference.ends(level / 2 / among)
        p_value = min(difference.p_value() * among, 1.0)
        if not math.isnan(p_value) and (p_value < level) != (low > 0 or high < 0):
            # The search for it stopped a rounding error away from the interval's own level.
            p_value = level * (1 + 1e-9 if p_value < level else 1 - 1e-9)
        comparison = Comparison(
            name=name,
            direction=self._sides[0][0].keys[name].direction,
            a=float(a.value),
            b=float(b.value),
            difference=float(b.value - a.value),
            low=float(low),
            high=float(high),
            p_value=float(p_value),
            confidence=confidence,
            margin=self._margin,
            reason=difference.obstacle,
        )
        return comparison, difference

    def compare(self, names: Sequence[str], among: int | None = None) -> dict[str, Comparison]:
        """By key, allowing for there being `among` verdicts in all: by default just these."""
        found = {name: self._comparison(name, among or len(names)) for name in names}
        differences = {name: difference for name, (_, difference) in found.items()}
        for sentence in explain_missing(differences, "The difference in "):
            warnings.warn(sentence, UndefinedMetricWarning, stacklevel=3)
        return {
            name: comparison._with_details(dict, functools.partial(self.replicates, name))
            for name, (comparison, _) in found.items()
        }

    def replicates(self, name: str) -> np.ndarray:
        generator = np.random.default_rng([self._bootstrap.seed or 0, 1])
        means = []
        for side in self._sides:
            draws = np.array([model.draws[name] for model in side])
            runs = generator.integers(len(side), size=draws.shape)
            means.append(np.take_along_axis(draws, runs, axis=0).mean(axis=0))
        return means[1] - means[0]


def _refuse_key(key: str | None, known: Iterable[str]) -> ValueError:
    return refusal("key", f"one of {list(known)[:20]}".replace("\\x00", "*"), key)


def compare(
    metric: MetricLike,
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
    margin: float | None = None,
    cluster: str | int | None = None,
    block: int | None = None,
    **shared: Unpack[MetricOptions],
) -> Comparison:
    """Whether two models' predictions of the same examples differ in a metric.

    The interval is of the paired difference, by the method that suits the metric. Where the data
    is too little for one, the outcome is "unclear" and a warning gives the count that is too small.
    It covers the luck of the data, and with `Runs` that of training too.

    >>> labels, old, new = [1] * 40, [1] * 28 + [0] * 12, [1] * 38 + [0] * 2
    >>> result = compare("recall", labels, old, new, margin=0.01)
    >>> result.outcome, result.difference
    ('better', 0.25)

    Args:
        metric: One of ours, as an object, a function or a string.
        y_true: The labels or targets.
        a: The first model's predictions, or `Runs` of them. It is the one to beat.
        b: The second model's, of the same examples.
        seed: Picks the resamples; None is 0.
        sample_weight: As in `update_state`.
        x: A dict or table of side columns, for `by=` and `cluster=`.
        key: Which of the metric's keys to compare, such as "f1/worst"; by default its headline.
        confidence: How often the interval should hold the true difference.
        replicates: How many resamples to take.
        margin: How much worse b may be, in the metric's units, for the outcome "no_worse".
        cluster: A side column of ids, such as patients. Rows with one id are resampled together.
        block: So many consecutive rows are resampled together, for a series in order.
        **shared: Arguments for the metric, or those inside it, such as `from_logits=True`;
            that one may be a dict with the keys "a" and "b".
    """
    margin = checked("margin", optional(NOT_NEGATIVE), margin)
    given, shared = told_by_model({"a": a, "b": b}, shared)
    a, b = given.values()
    runs = [side.predictions if isinstance(side, Runs) else (side,) for side in (a, b)]
    names, options = split_names(shared)
    metric, data, predictions, said = prepared(
        with_options(metric, options), Data(y_true, sample_weight, x), runs[0] + runs[1], names
    )
    resampler = Resampler(
        data,
        metric,
        confidence=confidence,
        replicates=replicates,
        seed=seed,
        cluster=cluster,
        block=block,
    )
    member = resampler.bootstrap.metric
    name = key or member.name
    name = named_key(name, said.get("class_names", ()), keys_of(member)) or name
    if find_key(name, keys_of(member)) is None:
        raise _refuse_key(key, keys_of(member))
    scored = list(map(resampler.score, predictions))
    sides = scored[: len(runs[0])], scored[len(runs[0]) :]
    first = sides[0][0]
    for model in (*sides[0], *sides[1]):
        if list(model.keys) != list(first.keys):
            raise ValueError(
                "The models must predict the same classes or outputs. Received: the keys "
                f"{list(first.keys)[:20]} and {list(model.keys)[:20]}"
            )
    if name not in first.keys:
        raise _refuse_key(key, first.keys)
    pairing = Pairing(resampler, sides[0], sides[1], margin)
    others = [other for other in first.compared_keys if other != name]
    return pairing.compare([name])[name]._with_details(
        functools.partial(pairing.compare, others), functools.partial(pairing.replicates, name)
    )
