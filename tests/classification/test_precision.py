"""Counts and losses that float32 would get wrong."""

import numpy as np
import pytest
from sklearn import metrics as sk

import keras_metrics_ext as kme
from tests.support.data import realistic_scores
from tests.support.helpers import assert_close, echo_model, feed, in_one_step, number


@pytest.mark.parametrize("classes", [2, 3])
def test_agreement_beside_four_billion_true_negatives(classes):
    true, chosen = np.indices((classes, classes)).reshape(2, -1)
    weights = np.r_[4e9, np.random.default_rng(0).integers(50, 400, len(true) - 1)]
    y_pred = np.eye(classes)[chosen] if classes > 2 else chosen
    assert_close(
        kme.mcc(true, y_pred, sample_weight=weights),
        sk.matthews_corrcoef(true, chosen, sample_weight=weights),
    )
    for kind in (None, "linear", "quadratic"):
        expected = sk.cohen_kappa_score(true, chosen, weights=kind, sample_weight=weights)
        assert_close(kme.kappa(true, y_pred, sample_weight=weights, weights=kind), expected)


def test_weighted_kappa_counts_the_distance_across_absent_classes():
    true, chosen = [0, 1, 4, 4, 0], [0, 4, 4, 1, 1]
    expected = sk.cohen_kappa_score(true, chosen, labels=range(5), weights="quadratic")
    assert_close(kme.qwk(true, chosen, num_classes=5), expected)


def test_a_stream_of_more_than_two_to_the_32_positions():
    rng = np.random.default_rng(0)
    y_true = rng.integers(0, 2, 64_000)
    y_pred = (rng.integers(1, 40, 64_000) + 20 * y_true).astype("float32") / 64
    weights = rng.uniform(5e4, 15e4, 64_000).astype("float32")
    model = echo_model(
        (1,), weighted_metrics=[kme.Collection(["f1", "mcc", "roc_auc", "mse", "r2"])]
    )
    logs = model.evaluate(
        y_pred[:, None], y_true, 128, sample_weight=weights, verbose=0, return_dict=True
    )
    weighted = {"sample_weight": weights.astype("float64")}
    assert weights.sum() > 2**32
    for key, reference in (("f1", sk.f1_score), ("mcc", sk.matthews_corrcoef)):
        assert_close(logs[key], reference(y_true, y_pred > 0.5, **weighted), 1e-6)
    for key, reference in (
        ("roc_auc", sk.roc_auc_score),
        ("mse", sk.mean_squared_error),
        ("r2", sk.r2_score),
    ):
        assert_close(logs[key], reference(y_true, y_pred.astype("float64"), **weighted), 1e-6)


def test_a_certain_mistake_makes_perplexity_infinite():
    metric = feed(
        kme.Perplexity(), np.array([0, 1]), np.array([[0, 1, 0], [0, 1, 0]]), batch_size=1
    )
    assert number(metric.result()) == np.inf


@pytest.mark.parametrize("count", [127, 128, 129, 32_767, 32_768, 32_769])
def test_the_last_class_counts_where_ids_fill_a_narrow_integer(count):
    y_true = np.array([count - 1, count - 1, count - 1, 0, 1])
    y_pred = np.array([count - 1, count - 1, 0, count - 1, 1])
    value = kme.f1(y_true, y_pred, num_classes=count, average="weighted")
    assert_close(value, sk.f1_score(y_true, y_pred, average="weighted"), 1e-6)
    value = in_one_step(kme.F1Score(num_classes=count, average="weighted"), y_true, y_pred)
    assert_close(value, sk.f1_score(y_true, y_pred, average="weighted"), 1e-6)


def test_a_large_batch_of_flags_and_its_one_bad_score():
    y_true, y_pred = realistic_scores("balanced", count=140_001)
    y_true, y_pred[0] = y_true.astype("float32"), -0.0
    assert_close(
        in_one_step(kme.MatthewsCorrelation(), y_true, y_pred),
        sk.matthews_corrcoef(y_true, y_pred > 0.5),
        1e-6,
    )
    for bad in (-1e-3, 1.001, np.nan):
        with pytest.warns(kme.InvalidInputWarning, match="got 1 predictions"):
            in_one_step(kme.F1Score(), y_true, np.append(y_pred[1:], np.float32(bad)))


def test_a_sure_mistake_costs_what_it_does_in_scikit_learn():
    y_true, y_pred = np.array([1, 0, 1]), np.array([0.0, 0.2, 0.7], "float32")
    assert_close(kme.log_loss(y_true, y_pred), sk.log_loss(y_true, y_pred))
