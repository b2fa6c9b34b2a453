"""Formulas, Collection, Bootstrap and BestThreshold."""

import pickle

import keras
import numpy as np
import pytest
from scipy import special
from sklearn import metrics as sk

import keras_metrics_ext as kme
from keras_metrics_ext.classification.statistics.counts import CountStatistic
from tests.support.data import DATA, FRACTIONS, realistic_scores
from tests.support.helpers import JIT_MODES, assert_close, echo_model, feed, number
from tests.support.users_module import cost, within_one

LABELS, SCORES = DATA["binary"]


def expected_cost(threshold=0.5, weights=None):
    _, fp, fn, _ = sk.confusion_matrix(LABELS, threshold < SCORES, sample_weight=weights).ravel()
    return fp + 5 * fn


@pytest.mark.parametrize("jit_compile", JIT_MODES)
def test_formulas_in_compile(jit_compile):
    strict = cost.metric_class(threshold=0.7, name="strict")
    metrics = [kme.Bootstrap(cost), kme.Collection([strict, within_one]), kme.BestThreshold(cost)]
    model = echo_model(
        (1,), [cost.metric_class(name="plain")], weighted_metrics=metrics, jit_compile=jit_compile
    )
    logs = {
        k: v[0]
        for k, v in model.fit(SCORES, LABELS, sample_weight=FRACTIONS, verbose=0).history.items()
    }
    assert_close(logs["plain"], expected_cost())
    assert_close(logs["cost"], expected_cost(0.5, FRACTIONS))
    assert_close(logs["strict"], expected_cost(0.7, FRACTIONS))
    assert_close(
        logs["best_cost"], min(expected_cost(t, FRACTIONS) for t in np.r_[0, np.unique(SCORES)])
    )
    assert logs["cost/low"] < logs["cost"] < logs["cost/high"]
    assert_close(logs["within_one"], 1)


def test_a_formula_is_a_function_and_a_class():
    assert_close(cost(LABELS, SCORES, threshold=0.3), expected_cost(0.3))
    y_true, y_pred = DATA["multiclass"]
    cells = sk.multilabel_confusion_matrix(y_true, y_pred.argmax(1))
    assert_close(cost(y_true, y_pred, average=None), cells[:, 0, 1] + 5 * cells[:, 1, 0])
    metric = pickle.loads(pickle.dumps(feed(cost.metric_class(), LABELS, SCORES)))
    assert_close(metric.result(), expected_cost())
    assert (metric.name, metric._direction) == ("cost", "down")


def test_a_ratio_is_exact_over_batches():
    y_true, y_pred = DATA["regression"]
    expected = np.average(abs(y_true - y_pred[:, 0]) <= 1, weights=FRACTIONS)
    assert_close(feed(within_one.metric_class(), y_true, y_pred, FRACTIONS).result(), expected)


def test_formulas_that_would_be_silently_wrong():
    with pytest.raises(ValueError, match="name"):
        kme.from_counts(lambda tp, fp, fn, tn: tp)
    with pytest.raises(ValueError, match="entry by entry"):
        kme.from_counts(lambda tp, fp, fn, tn: keras.ops.sum(tp), name="summed")(LABELS, SCORES)
    with pytest.raises(ValueError, match="one term for each sample"):
        kme.from_ratio(lambda y, p: (keras.ops.sum(p), keras.ops.sum(y)), name="summed")(
            LABELS, SCORES
        )
    with pytest.warns(kme.InvalidInputWarning, match="formula gave NaN"):
        assert np.isnan(
            number(kme.from_ratio(lambda y, p: (p / y, 1), name="divided")(LABELS, SCORES))
        )


def test_collection_computes_each_distinct_statistic_once(monkeypatch):
    calls, summarize = [], CountStatistic.summarize
    monkeypatch.setattr(CountStatistic, "summarize", lambda *a: calls.append(a) or summarize(*a))
    collection = kme.Collection(
        [kme.F1Score(), kme.mcc, "recall", kme.Precision, kme.F1Score(threshold=0.3, name="eager")]
    )
    result = collection(LABELS, SCORES)
    assert len(calls) == 2 and list(result) == ["f1", "mcc", "recall", "precision", "eager"]
    references = (sk.f1_score, sk.matthews_corrcoef, sk.recall_score, sk.precision_score)
    assert_close(
        result, [*(f(LABELS, SCORES > 0.5) for f in references), sk.f1_score(LABELS, SCORES > 0.3)]
    )
    assert_close(collection["mcc"].result(), sk.matthews_corrcoef(LABELS, SCORES > 0.5))


def test_bad_input_spoils_only_the_members_that_it_concerns():
    with pytest.warns(kme.InvalidInputWarning, match="`f1`, `mcc`") as caught:
        result = kme.Collection(["f1", "mcc", "mae"])([0, 1], [0.5, 2])
    assert [warning.category for warning in caught].count(kme.InvalidInputWarning) == 1
    assert np.isnan(number(result)).tolist() == [True, True, False]


def test_collection_refuses_duplicate_keys_and_foreign_metrics():
    with pytest.raises(ValueError, match="twice.*f1"):
        kme.Collection(["f1", kme.F1Score(threshold=0.3)])
    with pytest.raises(ValueError, match="Keras's own go beside it"):
        kme.Collection([keras.metrics.AUC()])


def interval(metric, *data, batch_size=32, **options):
    return number(feed(kme.Bootstrap(metric, **options), *data, batch_size=batch_size).result())


def test_the_seed_fixes_the_interval_at_any_batch_size():
    first = interval("f1", LABELS, SCORES, seed=1)
    assert_close(interval("f1", LABELS, SCORES, seed=1, batch_size=96), first, 1e-6)
    assert (interval("f1", LABELS, SCORES, seed=2)[1:] != first[1:]).any()


def test_bootstrap_resamples_examples_not_their_tokens():
    tokens = np.repeat(LABELS[:, None], 20, axis=1), np.repeat(SCORES[:, None], 20, axis=1)
    assert_close(interval("brier", *tokens, seed=0), interval("brier", LABELS, SCORES, seed=0))


def test_the_interval_of_a_mean_has_the_width_that_theory_gives():
    errors = np.random.default_rng(0).normal(size=2000)
    _, low, high = interval(
        "bias", 0 * errors, errors, batch_size=2000, confidence=0.9, replicates=2000, seed=0
    )
    assert (high - low) / (2 * special.ndtri(0.95) * errors.std() / 2000**0.5) == pytest.approx(
        1, abs=0.05
    )


@pytest.mark.any_backend
def test_the_interval_for_f1_covers_the_truth():
    rng, prevalence, recall, fpr = np.random.default_rng(0), 0.2, 0.7, 0.08
    truth = 2 * prevalence * recall / (prevalence * (1 + recall) + (1 - prevalence) * fpr)
    covered = []
    for seed in range(400):
        y_true = rng.random(1000) < prevalence
        y_pred = rng.random(1000) < np.where(y_true, recall, fpr)
        _, low, high = kme.evaluate(kme.Bootstrap("f1", seed=seed), y_true, y_pred).values()
        covered.append(low <= truth <= high)
    assert 0.92 <= np.mean(covered) <= 0.98


def test_merged_workers_with_one_seed_are_not_correlated():
    whole = interval("f1", np.tile(LABELS, 4), np.tile(SCORES, (4, 1)), replicates=2000, seed=0)
    first, *others = (
        feed(kme.Bootstrap("f1", replicates=2000, seed=0), LABELS, SCORES) for _ in range(4)
    )
    first.merge_state(others)
    assert_close(first.result(), whole, 0.01)


@pytest.mark.parametrize("logits", [False, True])
@pytest.mark.parametrize("kind", ["balanced", "rare events", "overconfident"])
def test_the_best_threshold_gives_the_best_value(kind, logits):
    y_true, y_pred = realistic_scores(kind, logits, count=20_000)
    result = kme.BestThreshold(kme.F1Score(from_logits=logits))(y_true, y_pred)
    assert list(result) == ["best_f1", "best_f1/threshold"]
    best, threshold = number(result)
    assert_close(kme.f1(y_true, y_pred, threshold=threshold, from_logits=logits), best, 1e-7)
    precision, recall, _ = sk.precision_recall_curve(y_true, y_pred)
    assert_close(best, np.max(2 * precision * recall / (precision + recall + 1e-30)), 1e-3)


@pytest.mark.parametrize(
    ("key", "reference"), [("mcc", sk.matthews_corrcoef), ("accuracy", sk.accuracy_score)]
)
def test_best_threshold_of_other_metrics(key, reference):
    best, threshold = number(kme.BestThreshold(key)(LABELS, SCORES))
    assert_close(best, max(reference(LABELS, t < SCORES) for t in np.unique(SCORES)))
    assert_close(best, reference(LABELS, threshold < SCORES))


def test_best_threshold_refuses_arg_max_decisions():
    with pytest.raises(ValueError, match="arg-max"):
        kme.BestThreshold("f1")(*DATA["multiclass"])
