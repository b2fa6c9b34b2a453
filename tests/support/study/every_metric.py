"""Each metric of the registry and each wrapper, on samples from a population."""

import collections
import warnings
from typing import NamedTuple
from unittest import mock

import numpy as np

import keras_metrics_ext as kme
from keras_metrics_ext.core import registry
from keras_metrics_ext.core.arrays import Data
from keras_metrics_ext.core.copies import copy_of
from keras_metrics_ext.core.keys import find_key
from keras_metrics_ext.core.reading import keys_of
from keras_metrics_ext.evaluation.compare import Pairing
from keras_metrics_ext.evaluation.design import Design
from keras_metrics_ext.evaluation.scoring import scored
from keras_metrics_ext.segmentation import distances as surfaces
from tests.support.cases import cases_of
from tests.support.data import ITEMS
from tests.support.study.populations import population
from tests.support.study.tally import Tally
from tests.support.users_module import PowerError, cost, doubled, within_one, worst_error
from tests.support.wrappers import NAMES

# The rarer class is 15% of the rows.
SIZES = {"small": 30, "ordinary": 200}
_IN_FULL = (
    *("accuracy", "recall", "f1", "mcc", "kappa", "roc_auc", "average_precision", "log_loss"),
    *("ece", "ndcg", "rmse", "r2", "entity_f1"),
)
# Each resample of these is a turn of a Python loop.
_SLOW = (
    "box_map",
    "mask_map",
    "calibration_slope",
    "kendall_tau",
    "c_index",
    "d2_pinball",
    "d2_tweedie",
)
_FEW_REPLICATES = 40


class Subject(NamedTuple):
    label: str
    data: str
    metric: kme.Metric
    replicates: int = 200

    @property
    def is_total(self):
        """Whether its truth is in proportion to the number of rows."""
        return self.label.startswith(("true_", "false_positives", "false_negatives", "from_counts"))


def _auc(y_true, y_pred):
    negatives = np.sort(y_pred[y_true == 0])
    return np.searchsorted(negatives, y_pred[y_true == 1]).mean() / len(negatives)


def _median_error(y_true, y_pred):
    return np.median(np.abs(y_true - y_pred))


def _wrappers():
    by_group = {"by": "group", "groups": NAMES}
    return {
        "ByGroup(recall)": ("binary", kme.ByGroup("recall", **by_group)),
        "ByGroup(f1)": ("binary", kme.ByGroup("f1", **by_group)),
        "ByGroup(roc_auc)": ("binary", kme.ByGroup("roc_auc", **by_group)),
        "ByGroup(ece)": ("binary", kme.ByGroup("ece", **by_group)),
        "ByGroup(mae)": ("regression", kme.ByGroup("mae", **by_group)),
        "DemographicParity": ("binary", kme.DemographicParity(**by_group)),
        "DemographicParity-ratio": ("binary", kme.DemographicParity(**by_group, method="ratio")),
        "EqualizedOdds": ("binary", kme.EqualizedOdds(**by_group)),
        "EqualizedOdds-ratio": ("binary", kme.EqualizedOdds(**by_group, method="ratio")),
        "BestThreshold(f1)": ("binary", kme.BestThreshold("f1")),
        "BestThreshold(mcc)": ("binary", kme.BestThreshold("mcc")),
        "PerExample(dice)": ("masks", kme.PerExample("dice")),
        "PerExample(function)": ("outputs", kme.PerExample(worst_error, direction="min")),
        "Transformed(mae)": ("regression", kme.Transformed("mae", doubled, doubled)),
        "ValidationOnly(f1)": ("binary", kme.ValidationOnly("f1")),
        "Catalog(mrr)": ("embeddings", kme.Catalog("mrr", ITEMS)),
        "Catalog(hit_rate)": ("embeddings", kme.Catalog(kme.HitRate(k=5), ITEMS)),
        "from_counts": ("binary", cost.metric_class()),
        "from_ratio": ("regression", within_one.metric_class()),
        "SumMetric": ("regression", PowerError(power=3)),
        "EpochMetric(auc)": ("binary", kme.EpochMetric(_auc, direction="max")),
        "EpochMetric(median)": ("regression", kme.EpochMetric(_median_error, direction="min")),
    }


def _cases():
    """A metric's first case of the shared tests, and all of them for one metric of each family."""
    for key in registry.classes:
        yield from cases_of(key) if key in _IN_FULL else cases_of(key)[:1]


def subjects():
    found = [
        Subject(str(c), c.data, c.metric(), _FEW_REPLICATES if c.key in _SLOW else 200)
        for c in _cases()
    ]
    return found + [Subject(label, *pair) for label, pair in _wrappers().items()]


class Findings(NamedTuple):
    """For one key at one size."""

    # `Bootstrap`'s interval.
    value: Tally
    # `compare` of two equal models, and of a model and a better one.
    equal: Tally
    better: Tally
    direction: str | None

    @property
    def gate_passed(self):
        """How often the worse model gets by at a margin of just its loss."""
        tally = self.better
        return {"max": tally.below, "min": tally.above, None: 0}[self.direction] / tally.draws


def _named(subject, name):
    changes = {"name": name}
    if hasattr(subject.metric, "max_samples"):
        changes["max_samples"] = None
    return copy_of(subject.metric, **changes)


def _study_together(members, size, draws):
    whole = population(members[0].data)
    replicates = members[0].replicates
    by_name = {f"m{index}": subject for index, subject in enumerate(members)}
    metrics = kme.Collection([_named(subject, name) for name, subject in by_name.items()])
    truths, better = (kme.evaluate(metrics, whole.y_true, y, x=whole.x) for y in whole[1:4:2])
    keys = [key for key in truths if not key.endswith("/threshold")]
    for key in keys:
        if by_name[key.partition("/")[0]].is_total:
            truths[key] *= size / len(whole.y_true)
            better[key] *= size / len(whole.y_true)
    known = keys_of(metrics)
    findings = {
        key: Findings(Tally(), Tally(), Tally(), find_key(key, known).direction) for key in keys
    }
    bootstrap = kme.Bootstrap(metrics, replicates=replicates)
    rng = np.random.default_rng(size)
    for _ in range(draws):
        sample = whole.sample(rng, size)
        logs = kme.evaluate(bootstrap, sample.y_true, sample.a, x=sample.x)
        # `compare`, with each model scored once and each key judged on its own.
        models = {name: [getattr(sample, name)] for name in ("a", "equal", "better")}
        data = Data(sample.y_true, None, sample.x)
        scores = scored(lambda _: metrics, data, models, Design(replicates=replicates))
        equal, unequal = (Pairing(scores, "a", b).compare(keys, 1) for b in ("equal", "better"))
        for key, found in findings.items():
            found.value.add(*(logs[key + end] for end in ("", "/low", "/high")), truths[key])
            found.equal.add_comparison(equal[key], 0.0)
            found.better.add_comparison(unequal[key], better[key] - truths[key])
    for key, found in findings.items():
        name, slash, part = key.partition("/")
        yield by_name[name].label + slash + part, found


def _masks_measured_once():
    """The samples draw on the same few thousand masks."""
    known, measure = {}, surfaces._at_boundaries

    def remembered(truth, guess, gauge):
        key = truth.tobytes(), guess.tobytes(), gauge
        if key not in known:
            known[key] = measure(truth, guess, gauge)
        return known[key]

    return mock.patch.object(surfaces, "_at_boundaries", remembered)


def study(chosen, size, draws):
    """Each key's label and its findings. Scoring them in `Collection`s tests that too."""
    together = collections.defaultdict(list)
    for subject in chosen:
        together[subject.data, subject.replicates].append(subject)
    with warnings.catch_warnings(action="ignore"), _masks_measured_once():
        for members in together.values():
            yield from _study_together(members, size, draws)
