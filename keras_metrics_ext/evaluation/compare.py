"""Whether one model is better than another."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, Unpack

import numpy as np

from keras_metrics_ext.core.arguments import NOT_NEGATIVE, checked, optional, refusal
from keras_metrics_ext.core.arrays import Data
from keras_metrics_ext.core.reading import keys_of
from keras_metrics_ext.core.types import MetricLike
from keras_metrics_ext.evaluation.comparison import Comparison
from keras_metrics_ext.evaluation.design import Design
from keras_metrics_ext.evaluation.options import (
    MetricOptions,
    split_names,
    with_from_logits_by_model,
    with_options,
)
from keras_metrics_ext.evaluation.scoring import Scores, scored_as_given, with_runs
from keras_metrics_ext.evaluation.values import named_key
from keras_metrics_ext.inputs.faults import UndefinedMetricWarning
from keras_metrics_ext.inputs.user_warnings import warn
from keras_metrics_ext.intervals.estimates import Estimate
from keras_metrics_ext.intervals.explanations import explain_missing
from keras_metrics_ext.intervals.textbook import holm


class Pairing:
    """Two of the models that were scored, by name."""

    def __init__(self, scores: Scores, a: Any, b: Any, margin: float | None = None) -> None:
        self._design = scores.design
        self._sides = scores.models[a], scores.models[b]
        self._margin = margin
        self._differing = scores.differing_units(a, b)

    def difference(self, name: str) -> Estimate:
        a, b = self._sides
        on_the_data = b.on_the_data(name).minus(a.on_the_data(name), self._differing)
        return with_runs(on_the_data, [a.values(name), b.values(name)])

    def comparison(self, name: str, among: int = 1) -> Comparison:
        """Compare one key, with the significance level divided among `among` verdicts."""
        a, b = (side.estimates[name].value for side in self._sides)
        difference = self.difference(name)
        level = 1 - self._design.confidence
        low, high = difference.ends(level / 2 / among)
        p_value = min(difference.p_value() * among, 1.0)
        if not math.isnan(p_value) and (p_value < level) != (low > 0 or high < 0):
            # The search for it stopped a rounding error away from the interval's own level.
            p_value = level * (1 + 1e-9 if p_value < level else 1 - 1e-9)
        comparison = Comparison(
            name=name,
            direction=self._sides[0].keys[name].direction,
            a=float(a),
            b=float(b),
            difference=float(b - a),
            low=float(low),
            high=float(high),
            p_value=float(p_value),
            confidence=self._design.confidence,
            margin=self._margin,
            reason=difference.obstacle,
            method=difference.method,
        )
        return comparison._with_details(dict, functools.partial(self.replicates, name))

    def compare(self, names: Sequence[str], among: int | None = None) -> dict[str, Comparison]:
        """Compare each key, corrected for `among` verdicts in all.

        The default is just these keys.
        """
        differences = {name: self.difference(name) for name in names}
        for sentence in explain_missing(differences, "The difference in "):
            warn(sentence, UndefinedMetricWarning)
        return {name: self.comparison(name, among or len(names)) for name in names}

    def replicates(self, name: str) -> np.ndarray:
        generator = np.random.default_rng([self._design.seed or 0, 1])
        means = []
        for side in self._sides:
            draws = np.array([run.draws()[name] for run in side.runs])
            runs = generator.integers(len(draws), size=draws.shape)
            means.append(np.take_along_axis(draws, runs, axis=0).mean(axis=0))
        return means[1] - means[0]


def all_pairs(scores: Scores, key: str, margin: float | None = None) -> list[Comparison]:
    """Compare each model with each later one, with Holm's adjustment.

    An interval is at the level at which its pair was tested, so that it agrees with the verdict.
    """
    names = list(itertools.combinations(scores.models, 2))
    pairings = [Pairing(scores, a, b, margin) for a, b in names]
    alone = [pairing.compare([key])[key].p_value for pairing in pairings]
    adjusted = zip(*holm(alone, 1 - scores.design.confidence), strict=True)
    return [
        dataclasses.replace(pairing.comparison(key, among), p_value=p_value, models=pair)
        for pair, pairing, (p_value, among) in zip(names, pairings, adjusted, strict=True)
    ]


def _refuse_key(key: str | None, known: Iterable[str]) -> ValueError:
    return refusal("key", f"one of {list(known)[:20]}".replace("\\x00", "*"), key)


def scored_for_key(
    metric: MetricLike,
    data: Data,
    models: Mapping[Any, Any],
    design: Design,
    key: str | None = None,
    **shared: Any,
) -> tuple[Scores, str]:
    """Return the scores, and the key that is to be compared."""
    own = with_options(metric, split_names(with_from_logits_by_model(models, shared)[1])[1])
    name = key or own.name
    # What follows a slash may be a class that only the data names.
    if not any(known.partition("/")[0] == name.partition("/")[0] for known in keys_of(own)):
        raise _refuse_key(key, keys_of(own))
    scores, class_names = scored_as_given(metric, data, models, design, shared)
    name = named_key(name, class_names, scores.first.keys) or name
    if name not in scores.first.keys:
        raise _refuse_key(key, scores.first.keys)
    return scores, name


def compared(
    metric: MetricLike,
    data: Data,
    a: Any,
    b: Any,
    design: Design,
    margin: float | None = None,
    **options: Any,
) -> Comparison:
    margin = checked("margin", optional(NOT_NEGATIVE), margin)
    scores, name = scored_for_key(metric, data, {"a": a, "b": b}, design, **options)
    pairing = Pairing(scores, "a", "b", margin)
    others = [other for other in scores.first.compared_keys if other != name]
    return pairing.compare([name])[name]._with_details(
        functools.partial(pairing.compare, others), functools.partial(pairing.replicates, name)
    )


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
    method: Literal["delong", "percentile"] | None = None,
    **shared: Unpack[MetricOptions],
) -> Comparison:
    """Test whether two models' predictions of the same examples differ in a metric.

    The interval is of the paired difference, by the method that suits the metric. Where the data
    is too little for one, the outcome is "unclear" and a warning gives the count that is too small.
    It covers sampling error, and with `Runs` the variation between training runs too.

    >>> labels, old, new = [1] * 40, [1] * 28 + [0] * 12, [1] * 38 + [0] * 2
    >>> result = compare("recall", labels, old, new, margin=0.01)
    >>> result.outcome, result.difference
    ('better', 0.25)

    Args:
        metric: One of ours, as an object, a function or a string.
        y_true: The labels or targets.
        a: The first model's predictions, or `Runs` of them. It is the one to beat.
        b: The second model's, of the same examples.
        seed: Picks the resamples, for a method that takes any; None is 0.
        sample_weight: As in `update_state`.
        x: A dict or table of side columns, for `by=` and `cluster=`.
        key: Which of the metric's keys to compare, such as "f1/worst"; by default its main key.
        confidence: How often the interval should hold the true difference.
        replicates: How many resamples to take.
        margin: How much worse b may be, in the metric's units, for the outcome "no_worse".
        cluster: A side column of ids, such as patients. Rows with one id are resampled together.
        block: This many consecutive rows are resampled together, for a series in order.
        method: A textbook method to use in place of the one that suits the metric.
        **shared: Arguments for the metric, or those inside it, such as `from_logits=True`;
            that one may be a dict with the keys "a" and "b".

    Returns:
        A `Comparison`, with both values, the difference b - a, its interval, a p-value and an
        `outcome`. It prints as a sentence.
    """
    design = Design(confidence, replicates, seed, cluster, block, method)
    return compared(metric, Data(y_true, sample_weight, x), a, b, design, margin, key=key, **shared)
