"""The kinds of data on which a percentile bootstrap fails, and the fields' standards on easy ones.

Each trial takes a random generator and gives `(value, low, high)` through the public calls.
"""

import warnings
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import signal, special, stats

import keras_metrics_ext as kme
from tests.support.delong import delong_error
from tests.support.study.tally import Tally


class Trial(NamedTuple):
    label: str
    run: Callable
    truth: float
    # Whether nearly all answers must be quiet.
    is_ordinary: bool = True

    def __str__(self):
        return self.label

    def tally(self, draws):
        rng, tally = np.random.default_rng(0), Tally()
        with warnings.catch_warnings(action="ignore"):
            for _ in range(draws):
                tally.add(*self.run(rng), self.truth)
        return tally


def interval(metric, draw, key=None, **options):
    """`draw(rng)` gives `evaluate`'s arguments after the metric."""

    def run(rng):
        bootstrap = kme.Bootstrap(metric, **options)
        logs, name = kme.evaluate(bootstrap, *draw(rng)), key or bootstrap.name
        return logs[name], logs[f"{name}/low"], logs[f"{name}/high"]

    return run


def difference(metric, draw, **options):
    """`draw(rng)` gives the labels, both models' predictions, and perhaps side columns."""

    def run(rng):
        y_true, a, b, *x = draw(rng)
        found = kme.compare(metric, y_true, a, b, x=x[0] if x else None, replicates=200, **options)
        return found.difference, found.low, found.high

    return run


def _labels(positives, negatives):
    return np.repeat([1, 0], [positives, negatives])


def decisions(positives, negatives, recall, fpr=0.1):
    y_true = _labels(positives, negatives)
    return lambda rng: (y_true, rng.random(len(y_true)) < np.where(y_true, recall, fpr))


def scores(positives, negatives, *areas):
    """Binormal scores with these true areas. The models share half their noise."""
    y_true = _labels(positives, negatives)

    def draw(rng):
        shared, *own = rng.normal(size=(1 + len(areas), len(y_true)))
        shifts = np.sqrt(2) * special.ndtri(areas)
        return y_true, *(
            special.expit(shift * (y_true - 0.5) + (shared + noise) / np.sqrt(2))
            for shift, noise in zip(shifts, own, strict=True)
        )

    return draw


def groups(rates, size=200):
    """Each group's rows are positives, found at its rate, and as many negatives."""
    ids = np.repeat(np.arange(len(rates)), 2 * size)
    y_true = np.tile(_labels(size, size), len(rates))
    chances = np.where(y_true, np.take(rates, ids), 0.2)
    return lambda rng: (y_true, rng.random(len(ids)) < chances, None, {"group": ids})


def _rows_in_groups(rates, size=200):
    """Groups of `size` rows in all, about half of them positive."""
    ids = np.repeat(np.arange(len(rates)), size)

    def draw(rng):
        y_true = rng.random(len(ids)) < 0.5
        is_right = rng.random(len(ids)) < np.take(rates, ids)
        return y_true, y_true == is_right, None, {"group": ids}

    return draw


def _by_group(count, metric="recall"):
    return kme.ByGroup(metric, "group", range(count))


def calibrated(count, shift=0.0):
    def draw(rng):
        chances = rng.beta(1, 3, count) * 0.8
        return rng.random(count) < chances + shift, chances

    return draw


def _best_f1(prevalence, area):
    shift = np.sqrt(2) * special.ndtri(area)
    cuts = np.linspace(-4, 6, 10_001)
    tp, fp = prevalence * special.ndtr(shift - cuts), (1 - prevalence) * special.ndtr(-cuts)
    return np.max(2 * tp / (tp + fp + prevalence))


def _at_random(count, prevalence, area):
    def draw(rng):
        positives = rng.binomial(count, prevalence)
        return scores(positives, count - positives, area)(rng)

    return draw


def precision_at_1(y_true, y_pred):
    distances = np.sum((y_pred[:, None] - y_pred) ** 2, axis=-1)
    np.fill_diagonal(distances, np.inf)
    return np.mean(y_true[distances.argmin(axis=1)] == y_true)


def errors(count, ratio=1.0):
    return lambda rng: (np.zeros(count), *rng.normal(size=(2, count)) * [[1], [ratio]])


def patients(count=30, rows=20):
    """Each model's error on a patient has a size of its own."""
    ids = np.repeat(np.arange(count), rows) * 1009 + 70_000

    def draw(rng):
        own = np.repeat(rng.normal(size=(2, count)), rows, axis=1)
        return 0 * ids, *(own + 0.5 * rng.normal(size=own.shape)), {"patient": ids}

    return draw


def _patients_decisions(rng, count=30, rows=20):
    ids = np.repeat(np.arange(count), rows)
    y_true = rng.random(len(ids)) < rng.beta(2, 4, count)[ids]
    found = rng.random((2, len(ids))) < rng.beta(4, 1, (2, count))[:, ids]
    return y_true, *(y_true == found), {"patient": ids}


def series(rng, count=1000):
    noise = signal.lfilter([np.sqrt(1 - 0.9**2)], [1, -0.9], rng.normal(size=(2, count + 100)))
    return np.zeros(count), *noise[:, 100:]


def seeds(runs, count=200):
    """Each run's errors have a size of their own."""

    def draw(rng):
        shared = rng.normal(size=count)
        sizes = 1 + 0.1 * rng.normal(size=(2, runs, 1))
        sides = sizes * (shared + rng.normal(size=(2, runs, count)))
        return np.zeros(count), kme.Runs(sides[0]), kme.Runs(sides[1])

    return draw


def _one_model(draw):
    def first(rng):
        y_true, a, _, *x = draw(rng)
        return y_true, a, None, *x

    return first


def _queries(rng, count=30, rows=10):
    """Each query has 3 relevant rows, and each model a true area of 0.8 in it."""
    y_true, a, b = scores(3 * count, (rows - 3) * count, 0.8, 0.8)(rng)
    ids = np.concatenate([np.arange(3 * count), np.arange((rows - 3) * count)]) % count
    return y_true, a, b, {"query": 977 * ids}


def _weighted(draw):
    def with_weights(rng):
        y_true, y_pred = draw(rng)
        return y_true, y_pred, rng.lognormal(0, 1, len(y_true))

    return with_weights


def _many_classes(rng, count=50, rows=400):
    """Right 7 times in 10, and otherwise any other class: each F1 is truly 0.7."""
    y_true = rng.integers(0, count, rows)
    shifts = rng.integers(1, count, rows) * (rng.random(rows) > 0.7)
    return y_true, (y_true + shifts) % count


def _heavy_targets(rng, count=100):
    y_true = rng.lognormal(size=count)
    return y_true, y_true + rng.normal(size=count)


def _heavy_errors(rng, count=100):
    """The largest targets are missed by the most, and a sample seldom has them."""
    y_true = rng.lognormal(size=count)
    return y_true, y_true**0.7


# The mean of the targets' power k is exp(k² / 2).
_HEAVY_R2 = 1 - np.exp(np.square([2, 1.7, 1.4]) / 2) @ [1, -2, 1] / (np.e * (np.e - 1))
_PER_QUERY = kme.PerQuery("roc_auc", "query")
_MEAN_ERROR = np.sqrt(2 / np.pi)
_IN_TWO = {"by": "group", "groups": ["a", "b"]}

INTERVALS = [
    *(
        Trial(f"recall of {n} positives", interval("recall", decisions(n, 50, 0.9)), 0.9)
        for n in (1, 5, 10)
    ),
    Trial("F1 of 10 positives", interval("f1", decisions(10, 50, 0.9, 0.02)), 0.9),
    *(
        Trial(f"ROC AUC of {n} positives", interval("roc_auc", scores(n, 200, 0.86)), 0.86)
        for n in (2, 5, 10)
    ),
    Trial("ROC AUC of 0.98, 30 positives", interval("roc_auc", scores(30, 170, 0.98)), 0.98),
    *(
        Trial(
            f"{part} of {n} equal groups",
            interval(_by_group(n), groups([0.8] * n), f"recall/{part}"),
            truth,
        )
        for part, truth in (("gap", 0.0), ("worst", 0.8))
        for n in (2, 5, 10)
    ),
    Trial("a gap of 0.1", interval(_by_group(3), groups([0.8, 0.8, 0.7]), "recall/gap"), 0.1),
    Trial("equalized odds, equal", interval(kme.EqualizedOdds(**_IN_TWO), groups([0.8] * 2)), 0.0),
    Trial(
        "its ratio", interval(kme.EqualizedOdds(**_IN_TWO, method="ratio"), groups([0.8] * 2)), 1.0
    ),
    *(
        Trial(f"ECE, calibrated, {n:,} rows", interval("ece", calibrated(n)), 0.0)
        for n in (200, 2000)
    ),
    Trial("ECE of 0.1", interval("ece", calibrated(2000, 0.1)), 0.1),
    Trial("KS of a useless model", interval("ks", scores(30, 170, 0.5)), 0.0),
    Trial(
        "best F1",
        interval(kme.BestThreshold("f1"), _at_random(200, 0.15, 0.86)),
        _best_f1(0.15, 0.86),
    ),
    Trial("largest error", interval("max_error", _one_model(errors(200))), np.inf, False),
    Trial(
        "precision at 1, on noise",
        interval(
            kme.EpochMetric(precision_at_1),
            lambda rng: (rng.integers(0, 10, 60), rng.normal(size=(60, 2))),
            replicates=30,
        ),
        0.1,
        False,
    ),
    Trial(
        "MAE of 30 patients",
        interval("mae", _one_model(patients()), cluster="patient"),
        _MEAN_ERROR * np.sqrt(1.25),
    ),
    Trial(
        "recall of 30 patients",
        interval("recall", _one_model(_patients_decisions), cluster="patient"),
        0.8,
    ),
    Trial("MAE of 20 blocks", interval("mae", _one_model(series), block=50), _MEAN_ERROR),
    Trial("PerQuery, 30 queries", interval(_PER_QUERY, _one_model(_queries)), 0.8),
    Trial("weighted recall of 30", interval("recall", _weighted(decisions(30, 170, 0.9))), 0.9),
    Trial("weighted ROC AUC of 30", interval("roc_auc", _weighted(scores(30, 170, 0.86))), 0.86),
    Trial("R² of log-normal targets", interval("r2", _heavy_targets), 1 - 1 / (np.e * (np.e - 1))),
    Trial("the same, with errors that grow", interval("r2", _heavy_errors), _HEAVY_R2),
    Trial("macro F1 of 50 classes", interval(kme.F1Score(num_classes=50), _many_classes), 0.7),
]

EQUAL_MODELS = [
    *(Trial(f"MAE of {n} rows", difference("mae", errors(n)), 0.0, False) for n in (1, 3, 5)),
    *(
        Trial(
            f"ROC AUC of {n} positives",
            difference("roc_auc", scores(n, 200 - n, 0.8, 0.8)),
            0.0,
            n > 1,
        )
        for n in (1, 2, 3, 10)
    ),
    Trial("MAE of 30 patients", difference("mae", patients(), cluster="patient"), 0.0),
    Trial("F1 of 30 patients", difference("f1", _patients_decisions, cluster="patient"), 0.0),
    Trial("MAE of 20 blocks", difference("mae", series, block=50), 0.0),
    Trial("PerQuery, 30 queries", difference(_PER_QUERY, _queries), 0.0),
    *(Trial(f"MAE of {n} runs a side", difference("mae", seeds(n)), 0.0) for n in (2, 3, 5)),
]


def _against(baseline, model=(0.47, 0.05), positives=32, negatives=866):
    """Two models' independent decisions, each given by its recall and its false positive rate."""
    sides = [decisions(positives, negatives, *rates) for rates in (baseline, model)]
    return lambda rng: (*sides[0](rng), sides[1](rng)[1])


def _twice(draw):
    def same(rng):
        y_true, y_pred = draw(rng)
        return y_true, y_pred, y_pred

    return same


def _true_value(key, recall, fpr, positives=32, negatives=866):
    tp, fp = recall * positives, fpr * negatives
    fn, tn = positives - tp, negatives - fp
    if key == "f1":
        return 2 * tp / (2 * tp + fp + fn)
    spread = (tp + fp) * (tp + fn) * (tn + fp) * (tn + fn)
    return (tp * tn - fp * fn) / np.sqrt(spread) if spread else 0.0


_BASELINES = {
    "no positive": (0.0, 0.0),
    "only positives": (1.0, 1.0),
    "a perfect model": (1.0, 0.0),
    "3% of the positives": (0.03, 0.001),
    "10% of the positives": (0.1, 0.002),
}
# Models that predict one class, are perfect or are identical, and some that come close.
DEGENERATE = [
    trial
    for key in ("f1", "mcc")
    for trial in (
        *(
            Trial(
                f"{key} against {name}",
                difference(key, _against(rates)),
                _true_value(key, 0.47, 0.05) - _true_value(key, *rates),
            )
            for name, rates in _BASELINES.items()
        ),
        *(
            Trial(
                f"{key} of {name}",
                interval(key, decisions(32, 866, *rates)),
                _true_value(key, *rates),
            )
            for name, rates in _BASELINES.items()
        ),
        Trial(f"{key} of identical models", difference(key, _twice(decisions(32, 866, 0.5))), 0.0),
    )
]


def _losing(positives, lost, gained=0.0, recall=0.8):
    """`b` is `a`, except that it loses and gains these shares of the positives."""
    y_true = _labels(positives, 100)

    def draw(rng):
        luck = rng.random(len(y_true))
        a = luck < recall
        return y_true, a & (y_true == 1), (y_true == 1) & (luck >= lost) & (luck < recall + gained)

    return draw


def _scrambling(positives, share, area=0.86):
    """`b` is `a`, except that it gives a share of the positives the lowest score."""
    draw = scores(positives, 170, area)

    def scrambled(rng):
        y_true, a = draw(rng)
        return y_true, a, np.where((y_true == 1) & (rng.random(len(a)) < share), 0.0, a)

    return scrambled


def _failing(count, share):
    """`b` is `a`, except that it errs by 1 more, on average, on a share of the rows."""

    def draw(rng):
        a = np.abs(rng.normal(size=count))
        return 0 * a, a, a + (rng.random(count) < share) * rng.exponential(size=count)

    return draw


def _turned(run):
    def lower_is_worse(rng):
        value, low, high = run(rng)
        return -value, -high, -low

    return lower_is_worse


# `b` is worse by the truth. It gets by a gate with that margin if the interval lies above it.
GATES = [
    *(
        Trial(
            f"recall {lost} lower, {n:,} positives", difference("recall", _losing(n, lost)), -lost
        )
        for n, lost in ((30, 0.03), (30, 0.11), (300, 0.01), (300, 0.02), (1000, 0.01))
    ),
    Trial(
        "recall, 0.08 lost and 0.05 gained", difference("recall", _losing(100, 0.08, 0.05)), -0.03
    ),
    Trial(
        "ROC AUC, 3% of positives lost", difference("roc_auc", _scrambling(30, 0.03)), -0.03 * 0.86
    ),
    Trial("ROC AUC 0.05 lower", difference("roc_auc", scores(30, 170, 0.86, 0.81)), -0.05),
    Trial("ROC AUC 0.1 lower, 5 positives", difference("roc_auc", scores(5, 195, 0.9, 0.8)), -0.1),
    *(
        Trial(
            f"MAE, {share:.0%} of rows fail",
            _turned(difference("mae", _failing(200, share))),
            -share,
            False,
        )
        for share in (0.01, 0.06, 0.15)
    ),
    Trial("MSE, errors a fifth larger", _turned(difference("mse", errors(200, 1.2))), -0.44),
]


def _standard(draw, ends):
    def run(rng):
        return ends(*draw(rng))

    return run


def _wilson(y_true, y_pred):
    found = stats.binomtest(int(y_pred[y_true == 1].sum()), int(y_true.sum()))
    return found.statistic, *found.proportion_ci(method="wilson")


def _delong(y_true, *models):
    value, error = delong_error(y_true == 1, *models)
    return value, value - 1.96 * error, value + 1.96 * error


def _student(terms):
    return terms.mean(), *stats.ttest_1samp(terms, 0).confidence_interval()


def _paired(power, rows=1):
    def ends(y_true, a, b, *_):
        return _student((np.abs(b) ** power - np.abs(a) ** power).reshape(-1, rows).mean(axis=1))

    return ends


def _single(power, rows=1):
    return lambda y_true, a, *_: _student((np.abs(a) ** power).reshape(-1, rows).mean(axis=1))


def _paired_recall(y_true, a, b):
    return _student(b[y_true == 1] * 1.0 - a[y_true == 1])


def _larger_errors(draw, ratio):
    def larger(rng):
        y_true, a, b, *x = draw(rng)
        return y_true, a, ratio * b, *x

    return larger


def _beside(label, ours, metric, draw, name, standard, truth, **options):
    return (
        Trial(label, ours(metric, draw, **options), truth),
        Trial(name, _standard(draw, standard), truth),
    )


_ROWS, _PATIENTS = _one_model(errors(200)), _larger_errors(patients(), 1.4)
# Ours and the field's standard on the same draws, at ordinary sizes.
STANDARDS = [
    *(
        _beside(f"recall of {r}", interval, "recall", decisions(30, 170, r), "Wilson", _wilson, r)
        for r in (0.5, 0.9)
    ),
    *(
        _beside(f"ROC AUC of {a}", interval, "roc_auc", scores(30, 170, a), "DeLong", _delong, a)
        for a in (0.7, 0.86, 0.92)
    ),
    _beside("MAE", interval, "mae", _ROWS, "Student", _single(1), _MEAN_ERROR),
    _beside("MSE", interval, "mse", _ROWS, "Student", _single(2), 1.0),
    _beside(
        *("MAE, 30 patients", interval, "mae", _one_model(patients()), "Student"),
        *(_single(1, 20), _MEAN_ERROR * np.sqrt(1.25)),
        cluster="patient",
    ),
    _beside(
        *("MAE, 20 blocks", interval, "mae", _one_model(series), "Student"),
        *(_single(1, 50), _MEAN_ERROR),
        block=50,
    ),
    _beside(
        *("compare, ROC AUC", difference, "roc_auc", scores(30, 170, 0.78, 0.87)),
        *("DeLong", _delong, 0.09),
    ),
    _beside(
        *("compare, recall", difference, "recall", _losing(30, 0.25, 0.05)),
        *("Student", _paired_recall, -0.2),
    ),
    _beside(
        *("compare, recall of 200", difference, "recall", _losing(200, 0.1, 0.04)),
        *("Student", _paired_recall, -0.06),
    ),
    _beside(
        *("compare, MAE", difference, "mae", errors(200, 1.18)),
        *("Student", _paired(1), 0.18 * _MEAN_ERROR),
    ),
    _beside("compare, MSE", difference, "mse", errors(200, 1.18), "Student", _paired(2), 0.3924),
    _beside(
        *("compare, 30 patients", difference, "mae", _PATIENTS, "Student"),
        *(_paired(1, 20), 0.4 * _MEAN_ERROR * np.sqrt(1.25)),
        cluster="patient",
    ),
    _beside(
        *("compare, 20 blocks", difference, "mae", _larger_errors(series, 1.25), "Student"),
        *(_paired(1, 50), 0.25 * _MEAN_ERROR),
        block=50,
    ),
]

# One group of 200 rows is 0.2 below two others. The interval should exclude 0.
REAL_GAPS = [
    Trial(
        f"gap in {metric}",
        interval(_by_group(3, metric), _rows_in_groups([0.8, 0.8, 0.6]), f"{metric}/gap"),
        0.2,
    )
    for metric in ("accuracy", "recall")
]
