"""Several models' predictions of one data set, scored alike so that they can be paired."""

import copy
import dataclasses
import functools
import itertools
import math
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from keras_metrics_ext.backend import on_host
from keras_metrics_ext.backend.types import INF
from keras_metrics_ext.core.arguments import refusal
from keras_metrics_ext.core.arrays import Data, prepared, state_view_of
from keras_metrics_ext.core.copies import copy_of
from keras_metrics_ext.core.family import leaves_of
from keras_metrics_ext.core.keys import Key, Result, Role, find_key, keyed
from keras_metrics_ext.core.metric import Metric
from keras_metrics_ext.core.reading import explained_results, keys_of
from keras_metrics_ext.evaluation.design import Design, Folding
from keras_metrics_ext.evaluation.known_units import KnownUnits
from keras_metrics_ext.evaluation.on_dask import is_partitioned, merged_views
from keras_metrics_ext.evaluation.options import (
    split_names,
    with_from_logits_by_model,
    with_options,
)
from keras_metrics_ext.evaluation.runs import runs_of
from keras_metrics_ext.inputs.containers import Unreadable, as_tensor
from keras_metrics_ext.inputs.faults import UndefinedMetricWarning
from keras_metrics_ext.inputs.pieces import length_of, rows_of
from keras_metrics_ext.inputs.units import Units
from keras_metrics_ext.inputs.user_warnings import warn
from keras_metrics_ext.intervals.estimates import ANY_NUMBER, AcrossRuns, Estimate, Limits
from keras_metrics_ext.intervals.explanations import explain_missing
from keras_metrics_ext.intervals.textbook import AcrossFolds
from keras_metrics_ext.state.view import StateView
from keras_metrics_ext.wrappers.bootstrap import Bootstrap
from keras_metrics_ext.wrappers.collection import Collection, members_of


class Run(NamedTuple):
    """One set of predictions: by key, its estimate."""

    keys: dict[str, Key]
    estimates: dict[str, Estimate]
    # Gives each key's value on each bootstrap resample.
    draws: Callable[[], dict[str, np.ndarray]]


def _keys_in(results: Sequence[Result]) -> dict[str, Key]:
    return {name: Key(r.direction, r.role) for r in results for name in r.keys}


@on_host()
def _resampled(bootstrap: Bootstrap, state_view: StateView) -> Run:
    # Resamples are drawn later, by when the user may have reused the arrays.
    snapshots = {s: copy.deepcopy(state_view.snapshot(s)) for s in bootstrap._statistics}
    state_view = state_view.through(snapshots.get)
    results = explained_results(bootstrap.metric, bootstrap.unresampled(state_view))
    resamples = bootstrap.resamples(state_view)
    drawn = resamples.drawn

    @functools.cache
    @on_host()
    def draws() -> dict[str, np.ndarray]:
        return keyed(bootstrap.metric._results(drawn))

    return Run(_keys_in(results), bootstrap.estimates(resamples), draws)


def _joined(parts: Sequence[Run]) -> Run:
    """Join the results of different metrics."""
    return Run(
        {name: key for part in parts for name, key in part.keys.items()},
        {name: part.estimates[name] for part in parts for name in part.keys},
        lambda: {name: values for part in parts for name, values in part.draws().items()},
    )


def _limits_of(metric: Metric, key: str, role: Role) -> Limits:
    owner = next(member for member in members_of(metric) if find_key(key, keys_of(member)))
    (leaf, *_) = leaves_of(owner)
    return leaf._limits if role in (Role.HEADLINE, Role.PART, Role.GROUP) else ANY_NUMBER


def _refuse_small_fold(metric: Any, state_view: StateView, y_true: Any) -> None:
    """Refuse a fold whose labels leave the metric undefined, since the mean would be wrong."""
    for member in metric._members():
        _refuse_small_fold(member, metric._members_view(state_view), y_true)
    statistics = metric._statistics
    if metric._members() or not state_view.has_data(statistics[0]):
        return
    if any(map(state_view.refusals, statistics)):
        return
    is_one_row = np.size(y_true) == 1 and metric._unit == "rows"
    is_one_row &= not getattr(metric, "pools_classes", False)
    if is_one_row or metric._has_no_value_even_if_perfect(*map(state_view.view, statistics)):
        raise ValueError(
            f"A fold is too small for `{metric.name}`: it has one row or lacks a class, so even a "
            "perfect model would have no value on it. Use larger, stratified folds, or score the "
            "pooled predictions: `kme.Predictions(folds.y_true, folds.y_pred)`."
        )


@on_host()
def across_folds(metric: Metric, data: Data, y_pred: Any, design: Design, folds: Folding) -> Run:
    @functools.cache
    @on_host()
    def all_rows() -> Scored:
        plain = dataclasses.replace(design, folds=None, replicates=min(design.replicates, 200))
        with warnings.catch_warnings(action="ignore"):  # The folds have given them.
            return scored(lambda _: metric, data, {None: [y_pred]}, plain).first

    def pooled(name: str) -> Estimate:
        return all_rows().estimates[name]

    count = length_of(data.y_true)
    by_fold = []
    for rows in folds.rows:
        *own, own_pred = (rows_of(x, rows, count) for x in (*data[:3], y_pred))
        state_view = state_view_of(metric, Data(*own), own_pred)
        _refuse_small_fold(metric, state_view, own[0])
        by_fold.append(explained_results(metric, state_view))
    keys, values = _keys_in(by_fold[0]), list(map(keyed, by_fold))
    estimates: dict[str, Estimate] = {}
    for name, key in keys.items():
        own_values = [float(fold[name]) for fold in values]
        limits = _limits_of(metric, name, key.role)
        is_within = all(limits.least <= value <= limits.greatest for value in own_values)
        estimates[name] = AcrossFolds(
            own_values,
            folds.test_share,
            limits if is_within else ANY_NUMBER,
            functools.partial(pooled, name),
        )
    return Run(keys, estimates, lambda: dict.fromkeys(keys, np.empty(0)))


@dataclasses.dataclass
class Scored:
    """One model, or the several runs of one recipe."""

    runs: list[Run]
    # Each run's; empty if they are not at hand.
    predictions: Sequence[Any]

    @property
    def keys(self) -> dict[str, Key]:
        return self.runs[0].keys

    @property
    def compared_keys(self) -> list[str]:
        return [name for name, key in self.keys.items() if key.role is not Role.THRESHOLD]

    def on_the_data(self, key: str) -> Estimate:
        """Estimate the mean of these runs with sampling error alone, as if there were no other
        runs.
        """
        first, *others = (run.estimates[key] for run in self.runs)
        return first.averaged_with(others)

    def values(self, key: str) -> list[float]:
        return [run.estimates[key].value for run in self.runs]

    @functools.cached_property
    def estimates(self) -> dict[str, Estimate]:
        return {key: with_runs(self.on_the_data(key), [self.values(key)]) for key in self.keys}


def with_runs(estimate: Estimate, sides: Sequence[Sequence[float]]) -> Estimate:
    has_runs = max(map(len, sides)) > 1 and math.isfinite(estimate.value)
    return AcrossRuns(estimate, sides) if has_runs else estimate


@dataclasses.dataclass
class Scores:
    design: Design
    models: dict[Any, Scored]
    # Each example's unit, if the data is at hand.
    unit_of_row: np.ndarray | None = None

    def __post_init__(self) -> None:
        first, *others = (list(run.keys) for model in self.models.values() for run in model.runs)
        for other in (other for other in others if other != first):
            raise ValueError(
                "The models must predict the same classes or outputs. Received: the keys "
                f"{first[:20]} and {other[:20]}"
            )

    @property
    def first(self) -> Scored:
        return next(iter(self.models.values()))

    @on_host()
    def differing_units(self, a: Any, b: Any) -> float:
        """Count the units in which any two of these models' predictions differ, if that can be
        known.
        """
        if self.unit_of_row is None:
            return INF
        try:
            base, *others = (as_tensor(y) for name in (a, b) for y in self.models[name].predictions)
        except Unreadable:
            return INF
        differs = np.zeros(len(base), bool)
        for other in others:
            if other.size != base.size or len(other) != len(base):
                return INF
            width = math.prod(base.shape[1:])
            own, theirs = (x.reshape(len(base), width) for x in (base, other))
            differs |= ((own != theirs) & ((own == own) | (theirs == theirs))).any(axis=1)
        return int(np.count_nonzero(np.bincount(self.unit_of_row[differs])))


def _with_units(metric: Metric, design: Design, units: Sequence[Units]) -> Iterator[Bootstrap]:
    """Wrap the members in `Bootstrap`. Neighbours with the same units share their statistics."""
    pairs = zip(members_of(metric), units, strict=True)
    for _, run in itertools.groupby(pairs, lambda pair: (pair[1], id(pair[1].known_ids))):
        members, (own, *_) = zip(*run, strict=True)
        member = members[0] if len(members) == 1 else Collection(members)
        yield copy_of(design.around(member), _known_units=own)


def _check_runs(models: Mapping[Any, Sequence[Any]], design: Design) -> None:
    if design.method and any(len(runs) > 1 for runs in models.values()):
        raise refusal("method", "None with `Runs`, as it takes one model a side", design.method)


def scored(
    metric_of: Callable[[Any], Metric],
    data: Data,
    models: Mapping[Any, Sequence[Any]],
    design: Design,
) -> Scores:
    """Score prepared data for each model's runs.

    The models' metrics may differ in their thresholds.
    """
    _check_runs(models, design)
    if folds := design.folds:
        found = {
            name: Scored(
                [across_folds(metric_of(name), data, y, design, folds) for y in runs], runs
            )
            for name, runs in models.items()
        }
        return Scores(design, found)
    known = KnownUnits(data, [y_pred for runs in models.values() for y_pred in runs])
    members = members_of(metric_of(next(iter(models))))
    units = [known.for_bootstrap(design.around(member)) for member in members]
    data = known.data()
    found = {}
    for name, runs in models.items():
        parts = list(_with_units(metric_of(name), design, units))
        own = [_joined([_resampled(b, state_view_of(b, data, y)) for b in parts]) for y in runs]
        found[name] = Scored(own, runs)
    return Scores(design, found, known.of_rows(units[0]))


def scored_as_given(
    metric: Any, data: Data, models: Mapping[Any, Any], design: Design, shared: Mapping[str, Any]
) -> tuple[Scores, Sequence[str]]:
    """Score a user's raw arguments. Return the scores and the class names that the data gave."""
    models, shared = with_from_logits_by_model(models, shared)
    names, options = split_names(shared)
    metric = with_options(metric, options)
    runs = {name: runs_of(y_pred) for name, y_pred in models.items()}
    flat = [y_pred for own in runs.values() for y_pred in own]

    def by_model(values: Sequence[Any]) -> dict[Any, list[Any]]:
        rest = iter(values)
        return {name: list(itertools.islice(rest, len(own))) for name, own in runs.items()}

    if is_partitioned(data, flat):
        _check_runs(runs, design)
        bootstrap, views, said = merged_views(design.around(metric), data, flat, names)
        found = by_model([_resampled(bootstrap, view) for view in views])
        scores = Scores(design, {name: Scored(own, ()) for name, own in found.items()})
    else:
        metric, data, flat, said = prepared(metric, data, flat, names)
        scores = scored(lambda name: metric, data, by_model(flat), design)
    return scores, said.get("class_names", ())


def warn_of_missing_intervals(models: Iterable[Scored], keys: Iterable[str]) -> None:
    keys = list(keys)
    for model in models:
        for sentence in explain_missing({key: model.estimates[key] for key in keys}):
            warn(sentence, UndefinedMetricWarning)
