"""Curves are exact while there is room for the scores, and loud where bins may mislead."""

import re
import warnings

import numpy as np
import pytest
from scipy import special
from sklearn import metrics as sk

import keras_metrics_ext as kme
from tests.support.cases import REFERENCES
from tests.support.data import DATA
from tests.support.helpers import (
    JIT_MODES,
    assert_close,
    echo_model,
    feed,
    number,
    only_on,
    traced,
)

CURVES = [
    "roc_auc",
    "average_precision",
    "eer",
    "ks",
    "recall_at_precision",
    "precision_at_recall",
    "recall_at_fpr",
]
RNG = np.random.default_rng(0)
LABELS = (RNG.random(5000) < 0.3).astype(int)
CROWDED = np.round(5000 + 500 * (RNG.normal(size=5000) + 1.5 * LABELS)).astype("float32")[:, None]


def best_f1(y_true, scores):
    precision, recall, _ = sk.precision_recall_curve(y_true, scores)
    return np.max(2 * precision * recall / (precision + recall + 1e-30))


def curve(key, **options):
    if key == "best_f1":
        return kme.BestThreshold("f1", **options)
    return getattr(kme, key).metric_class(**options)


def reference(key, y_true, scores):
    return best_f1(y_true, scores) if key == "best_f1" else REFERENCES[key](y_true, scores, None)


@pytest.mark.parametrize("jit_compile", JIT_MODES)
def test_scores_that_crowd_into_a_bin(jit_compile):
    model = echo_model(
        (1,),
        [kme.Collection([*CURVES, kme.BestThreshold("f1")], from_logits=True)],
        jit_compile=jit_compile,
    )
    with pytest.warns(UserWarning, match="is the logit 5.*no probability"):
        logs = model.evaluate(CROWDED, LABELS, 512, verbose=0, return_dict=True)
    assert_close(
        [logs[key] for key in CURVES],
        [REFERENCES[key](LABELS, CROWDED, None) for key in CURVES],
        1e-6,
    )
    assert_close(logs["best_f1"], best_f1(LABELS, CROWDED), 1e-6)


def test_many_rare_labels():
    rng = np.random.default_rng(1)
    y_true = rng.random((1500, 1000)) < 0.01
    logits = (rng.normal(-7, 0.3, y_true.shape) + 0.5 * y_true).astype("float32")
    metric = feed(
        kme.AveragePrecision(task="multilabel", from_logits=True), y_true, logits, batch_size=500
    )
    assert_close(metric.result(), sk.average_precision_score(y_true, logits), 1e-6)


@only_on("tensorflow", "jax")
def test_a_compiled_function_is_exact():
    function = traced(lambda y, p: kme.roc_auc(y, p, from_logits=True), jit_compile=True)
    assert_close(function(LABELS, CROWDED), sk.roc_auc_score(LABELS, CROWDED), 1e-6)


def test_steps_show_a_running_value():
    y_true, y_pred = DATA["binary"]
    assert_close(
        echo_model((1,), ["roc_auc"]).test_on_batch(y_pred, y_true)[1],
        sk.roc_auc_score(y_true, y_pred),
    )


@pytest.mark.parametrize("key", [*CURVES, "best_f1"])
def test_bins_that_may_mislead_give_a_bound_that_holds(key):
    scores = special.expit((CROWDED - 5000) / 500)
    with pytest.warns(UserWarning, match="Leave `num_bins` out") as caught:
        value = number(feed(curve(key, num_bins=16), LABELS, scores, batch_size=1000).result())
    (warning,) = caught
    bound = float(re.search(r"up to (\S+)\. ", str(warning.message))[1])
    assert abs(value.flat[0] - reference(key, LABELS, scores)) <= 1.05 * bound


@pytest.mark.parametrize("key", [*CURVES, "best_f1"])
def test_merged_scores_that_crowd_keep_their_value(key):
    scores = special.expit((CROWDED - 5000) / 5e5)
    with warnings.catch_warnings(action="error"):
        value = number(feed(curve(key, max_samples=999), LABELS, scores, batch_size=500).result())
    assert_close(value.flat[0], reference(key, LABELS, scores), 1e-6)


def test_bins_that_are_fine_enough_stay_quiet():
    scores = special.expit((CROWDED - 5000) / 500 + RNG.normal(0, 0.01, CROWDED.shape))
    with warnings.catch_warnings(action="error"):
        assert_close(
            kme.ROCAUC(max_samples=10)(LABELS, scores), sk.roc_auc_score(LABELS, scores), 1e-3
        )


@pytest.mark.parametrize("options", [{}, {"num_bins": 64}])
@pytest.mark.filterwarnings("ignore:.*binned scores")
def test_the_threshold_to_deploy_gives_the_value(options):
    logits = (CROWDED - 5000.5) / 500
    for scores, from_logits in ((logits, True), (special.expit(logits), False)):
        for metric, value, holds in (
            (
                kme.RecallAtPrecision(0.7),
                sk.recall_score,
                lambda c: sk.precision_score(LABELS, c) >= 0.7,
            ),
            (
                kme.PrecisionAtRecall(0.8),
                sk.precision_score,
                lambda c: sk.recall_score(LABELS, c) >= 0.8,
            ),
            (kme.RecallAtFPR(0.05), sk.recall_score, lambda c: c[LABELS == 0].mean() <= 0.05),
        ):
            metric = type(metric)(**metric.arguments() | options | {"from_logits": from_logits})
            result = metric(LABELS, scores)
            chosen = scores > metric.threshold(as_logit=from_logits)
            assert holds(chosen) and ((special.expit(logits) > metric.threshold()) == chosen).all()
            assert_close(result, value(LABELS, chosen), 1e-6)
    with pytest.raises(ValueError, match="No threshold meets"):
        feed(kme.RecallAtPrecision(), np.array([1, 0]), np.array([0.1, 0.9])).threshold()


@pytest.mark.parametrize("average", ["macro", "micro", "weighted"])
def test_the_best_threshold_that_labels_share(average):
    y_true, _ = DATA["multilabel"]
    scores = (0.5 + 1e-5 * (y_true + RNG.normal(size=y_true.shape)))[:40].astype("float32")
    metric = kme.BestThreshold(kme.F1Score(task="multilabel", average=average))
    best, threshold = number(metric(y_true[:40], scores))
    assert_close(
        best,
        max(sk.f1_score(y_true[:40], scores >= t, average=average) for t in np.unique(scores)),
        1e-6,
    )
    assert_close(best, sk.f1_score(y_true[:40], scores > threshold, average=average), 1e-6)


def test_bootstrap_takes_any_function_and_many_classes():
    y_true, y_pred = DATA["binary"]
    own, theirs = (
        number(kme.Bootstrap(m, replicates=30, seed=0)(y_true, y_pred))
        for m in ("roc_auc", kme.EpochMetric(sk.roc_auc_score))
    )
    assert_close(own[0], theirs[0], 1e-6)
    assert theirs[1] < own[0] < theirs[2]
    # A user's function gets the same resamples, though not the method that is made for areas.
    own, theirs = (
        kme.compare(m, y_true, y_pred, y_pred[::-1], replicates=100).replicates
        for m in ("roc_auc", kme.EpochMetric(sk.roc_auc_score))
    )
    assert_close(own, theirs, 1e-6)
    y_true, y_pred = RNG.integers(0, 11, 200), RNG.dirichlet(np.ones(11), 200)
    value, low, high = number(kme.Bootstrap("roc_auc", seed=0)(y_true, y_pred))
    assert low < sk.roc_auc_score(y_true, y_pred, multi_class="ovr") < high


def test_too_many_replicates_are_refused_before_any_is_drawn(monkeypatch):
    monkeypatch.delattr("keras_metrics_ext.inputs.axes.Groups.count")
    monkeypatch.delattr("keras_metrics_ext.inputs.axes.Axes.count")
    with pytest.raises(ValueError, match="Lower `replicates`"):
        kme.Bootstrap(kme.F1Score(num_classes=80_000)).update_state([0, 5], [0, 5])
