"""The power of `compare` beside the best standard that is valid on the same draws.

Each kind has a draw of equal models and one of a real difference. The standards are written here
from their formulas, on scikit-learn's or NumPy's values.
"""

import functools
import warnings
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import special, stats

import keras_metrics_ext as kme
from tests.support.delong import delong_error
from tests.support.study.tally import Tally


def _t_interval(value, variance, freedom):
    half = stats.t.isf(0.025, freedom) * np.sqrt(variance)
    return value, value - half, value + half


def jackknife_t(formula):
    """`formula(y_true, y_pred, weights)` takes a row of weights for each resample."""

    def ends(y_true, a, b, ids=None):
        units, repeats = np.arange(len(y_true)), 1
        if ids is not None:
            units = np.unique(ids, return_inverse=True)[1]
            weights = np.vstack([np.ones(len(units)), units != np.arange(units.max() + 1)[:, None]])
            repeats = np.ones(len(weights) - 1)
        else:  # Equal rows leave the same behind.
            rows, repeats = np.unique(np.column_stack([y_true, a, b]), axis=0, return_counts=True)
            y_true, a, b = rows.T
            weights = repeats - np.eye(len(rows) + 1, len(rows), -1)
        value, *rest = formula(y_true, b, weights) - formula(y_true, a, weights)
        count = repeats.sum()
        spread = repeats @ (rest - np.average(rest, weights=repeats)) ** 2
        return _t_interval(value, spread * (count - 1) / count, count - 1)

    return "jackknife t", ends


def _cells(y_true, y_pred, weights):
    truth, guess = y_true == 1, y_pred > 0.5
    return [
        weights @ cell for cell in (truth & guess, ~truth & guess, truth & ~guess, ~(truth | guess))
    ]


def _f1(*data):
    tp, fp, fn, _ = _cells(*data)
    return 2 * tp / (2 * tp + fp + fn)


def _mcc(*data):
    tp, fp, fn, tn = _cells(*data)
    return (tp * tn - fp * fn) / np.sqrt((tp + fp) * (tp + fn) * (tn + fp) * (tn + fn))


def _accuracy(y_true, y_pred, weights):
    return weights @ (y_true == y_pred) / weights.sum(axis=1)


def _macro_f1(y_true, y_pred, weights):
    truth, guess = (y[:, None] == np.union1d(y_true, y_pred) for y in (y_true, y_pred))
    sizes = weights @ (1.0 * truth + guess)
    return np.nanmean(2 * (weights @ (truth & guess)) / sizes, axis=1)


def _mae(y_true, y_pred, weights):
    return weights @ np.abs(y_true - y_pred) / weights.sum(axis=1)


def _r2(y_true, y_pred, weights):
    total = weights @ y_true**2 - (weights @ y_true) ** 2 / weights.sum(axis=1)
    return 1 - weights @ (y_true - y_pred) ** 2 / total


def _ranked(y_true, y_pred, weights):
    order = np.argsort(-y_pred)
    return weights[:, order] * (y_true[order] == 1), weights[:, order] * (y_true[order] == 0)


def _auc(*data):
    positives, negatives = _ranked(*data)
    return (positives.cumsum(1) * negatives).sum(1) / positives.sum(1) / negatives.sum(1)


def _average_precision(*data):
    positives, negatives = _ranked(*data)
    precision = positives.cumsum(1) / np.maximum((positives + negatives).cumsum(1), 1)
    return (positives * precision).sum(1) / positives.sum(1)


def _delong(y_true, a, b):
    value, error = delong_error(y_true == 1, a, b)
    return _t_interval(value, error**2, np.inf)


def _jeffreys(formula):
    """Dirichlet draws on the joint table of the label and both decisions."""
    table = np.array(list(np.ndindex(2, 2, 2)))

    def ends(y_true, a, b):
        counts = np.bincount(4 * y_true + 2 * a + b, minlength=8)
        weights = np.vstack([counts, np.random.default_rng(0).dirichlet(counts + 0.5, 2000)])
        value, *draws = np.subtract(*(formula(table[:, 0], table[:, i], weights) for i in (2, 1)))
        low, high = np.quantile(draws, [0.025, 0.975])
        return value, min(low, value), max(high, value)

    return "Jeffreys", ends


def _mid_p(y_true, a, b):
    """Only whether it excludes 0 means anything."""
    gained, lost = np.sum((b == y_true) & (a != y_true)), np.sum((a == y_true) & (b != y_true))
    fewer = min(gained, lost)
    p_value = stats.binom.cdf([fewer - 1, fewer], gained + lost, 0.5).sum()
    value = (gained - lost) / len(y_true)
    return (value, value, value) if p_value < 0.05 else (value, -1, 1)


def _percentile(statistic):
    def ends(y_true, a, b):
        rows = np.random.default_rng(0).integers(len(y_true), size=(500, len(y_true)))
        value, draws = (
            statistic(y_true[r], b[r]) - statistic(y_true[r], a[r]) for r in (..., rows)
        )
        low, high = np.quantile(draws, [0.025, 0.975])
        return value, min(low, value), max(high, value)

    return "percentile", ends


def _median_error(y_true, y_pred):
    return np.median(np.abs(y_true - y_pred), axis=-1)


def _cluster_ids(rng, clusters, rows, are_unequal):
    sizes = np.ceil(rng.lognormal(0, 1, clusters) * rows / 1.65) if are_unequal else rows
    return np.repeat(np.arange(clusters), np.broadcast_to(sizes, clusters).astype(int))


def margins(rows, share, lead=1.0, clusters=None, are_unequal=False, decides=False):
    """Binormal scores. In clusters, each model has a lead of its own on each."""

    def draw(rng, gain, scale=1):
        ids = _cluster_ids(rng, clusters * scale, rows, are_unequal) if clusters else None
        count = rows * scale if ids is None else len(ids)
        y_true = (rng.random(count) < share).astype(int)
        leads = lead + np.array([[0], [gain]])
        if clusters:
            leads = leads + 0.25 * rng.normal(size=(2, clusters * scale))[:, ids]
        noise = (rng.normal(size=count) + rng.normal(size=(2, count))) / np.sqrt(2)
        scores = leads * (y_true - 0.5) + noise
        models = (scores > 0.3).astype(int) if decides else special.expit(scores)
        return y_true, *models, *([] if ids is None else [ids])

    return draw


def grades(rows, shares):
    """Ordered classes, some of them rare, as a wine's grades are."""

    def draw(rng, gain, scale=1):
        y_true = rng.choice(len(shares), rows * scale, p=shares)
        centre = np.argmax(shares)
        noise = (rng.normal(size=len(y_true)) + rng.normal(size=(2, len(y_true)))) / np.sqrt(2)
        guesses = centre + np.array([[0.55], [0.55 + gain]]) * (y_true - centre) + 0.45 * noise
        return y_true, *np.clip(guesses.round(), 0, len(shares) - 1).astype(int)

    return draw


def residuals(rows, clusters=None, are_unequal=False, has_heavy_tail=False):
    def draw(rng, gain, scale=1):
        ids = _cluster_ids(rng, clusters * scale, rows, are_unequal) if clusters else None
        count = rows * scale if ids is None else len(ids)
        y_true = rng.lognormal(size=count) if has_heavy_tail else rng.normal(size=count)
        errors = (rng.normal(size=count) + rng.normal(size=(2, count))) / 2
        if clusters:
            errors *= rng.lognormal(0, 0.15, (2, clusters * scale))[:, ids]
        return y_true, *(y_true + errors * [[1], [1 - gain]]), *([] if ids is None else [ids])

    return draw


class Contest(NamedTuple):
    label: str
    metric: object
    draw: Callable
    gain: float
    standard: tuple

    def __str__(self):
        return self.label

    def _ours(self, y_true, a, b, ids=None):
        options = {} if ids is None else {"x": {"id": ids}, "cluster": "id"}
        found = kme.compare(self.metric, y_true, a, b, replicates=500, **options)
        return found.difference, found.low, found.high

    def _truth(self, gain):
        y_true, a, b, *_ = self.draw(np.random.default_rng(1), gain, 2000)
        before, after = (next(iter(kme.evaluate(self.metric, y_true, y).values())) for y in (a, b))
        return after - before

    def tallies(self, draws, are_equal):
        """Ours, and the standard's."""
        rng, tallies = np.random.default_rng(0), (Tally(), Tally())
        gain = 0.0 if are_equal else self.gain
        with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
            truth = gain and self._truth(gain)
            for _ in range(draws):
                data = self.draw(rng, gain)
                for tally, ends in zip(tallies, (self._ours, self.standard[1]), strict=True):
                    tally.add(*ends(*data), truth)
        return tallies


_DELONG = "DeLong", _delong
_MACRO = kme.F1Score(num_classes=7, average="macro")
_WINE = [0.006, 0.033, 0.33, 0.435, 0.165, 0.029, 0.002]
_decisions = functools.partial(margins, decides=True)

CONTESTS = [
    Contest("accuracy, 200 rows", "accuracy", _decisions(200, 0.5, 2), 0.6, ("mid-p", _mid_p)),
    Contest("F1, 200 rows", "f1", _decisions(200, 0.15, 2), 0.7, _jeffreys(_f1)),
    Contest("F1, 60 rows", "f1", _decisions(60, 0.2, 2), 1.2, _jeffreys(_f1)),
    Contest("MCC, 100 rows", "mcc", _decisions(100, 0.15, 2), 0.8, _jeffreys(_mcc)),
    Contest("macro F1, rare classes", _MACRO, grades(1500, _WINE), 0.08, jackknife_t(_macro_f1)),
    Contest("ROC AUC, 200 rows", "roc_auc", margins(200, 0.15), 0.45, _DELONG),
    Contest("ROC AUC, 60 rows", "roc_auc", margins(60, 0.25), 0.7, _DELONG),
    Contest("ROC AUC near 1", "roc_auc", margins(1000, 0.13, 3.0), 0.45, _DELONG),
    Contest(
        "average precision",
        "average_precision",
        margins(200, 0.15, 1.5),
        0.5,
        jackknife_t(_average_precision),
    ),
    Contest("MAE, 30 rows", "mae", residuals(30), 0.33, jackknife_t(_mae)),
    Contest("R², 100 rows", "r2", residuals(100), 0.18, jackknife_t(_r2)),
    Contest("R², a heavy tail", "r2", residuals(100, has_heavy_tail=True), 0.3, jackknife_t(_r2)),
    Contest(
        "median error", "median_absolute_error", residuals(200), 0.22, _percentile(_median_error)
    ),
    *(
        Contest(
            f"{name}, {clusters} {'unequal ' * unequal}clusters",
            key,
            make(clusters, unequal),
            gain * 3.5 / (clusters - 2) ** 0.5,
            jackknife_t(formula),
        )
        for name, key, formula, gain, make in (
            ("ROC AUC", "roc_auc", _auc, 0.33, lambda n, unequal: margins(100, 0.3, 1, n, unequal)),
            (
                "accuracy",
                "accuracy",
                _accuracy,
                0.36,
                lambda n, unequal: _decisions(100, 0.3, 1, n, unequal),
            ),
            ("F1", "f1", _f1, 0.36, lambda n, unequal: _decisions(100, 0.3, 1, n, unequal)),
            ("MAE", "mae", _mae, 0.15, lambda n, unequal: residuals(20, n, unequal)),
        )
        for clusters, unequal in ((6, False), (12, False), (5, True), (12, True), (30, True))
    ),
]


def _fitted(x_train, y_train, x_test):
    """A nearest-centroid classifier's decisions."""
    means = [x_train[y_train == label].mean(axis=0) for label in (0, 1)]
    return ((x_test - (means[0] + means[1]) / 2) @ (means[1] - means[0]) > 0).astype(int)


def cross_validated(rng, leads, rows=200, folds=5):
    """Each of two learners has features of its own, in which the classes are so far apart."""
    y = rng.permutation(np.arange(rows) % 2)
    features = [rng.normal(size=(rows, 5)) + lead * y[:, None] / np.sqrt(5) for lead in leads]
    found = []
    for fold in range(folds):
        is_held = np.arange(rows) % folds == fold
        a, b = (_fitted(x[~is_held], y[~is_held], x[is_held]) for x in features)
        found.append(kme.Predictions(y[is_held], {"a": a, "b": b}))
    return kme.Folds(found)


FOLDS = {"equal learners": (1.5, 1.5), "pure noise": (0.0, 0.0), "a better learner": (1.0, 2.0)}


def share_called_different(leads, draws):
    rng = np.random.default_rng(0)
    with warnings.catch_warnings(action="ignore"):
        found = [cross_validated(rng, leads).compare("accuracy") for _ in range(draws)]
    return np.mean([each.outcome != "unclear" for each in found])
