"""Where float32, or bins, would give a plausible wrong number."""

import numpy as np
import pytest
from scipy import stats
from sklearn import metrics as sk

import keras_metrics_ext as kme
from tests.support.data import SCORE_KINDS, realistic_scores
from tests.support.helpers import assert_close, echo_model, feed, in_one_step, number, on_device
from tests.support.other_references import concordance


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


@pytest.mark.parametrize("logits", [False, True])
@pytest.mark.parametrize("kind", SCORE_KINDS)
@pytest.mark.filterwarnings("ignore:.*binned scores")
def test_binned_areas(kind, logits):
    data = realistic_scores(kind, logits)
    assert_close(kme.roc_auc(*data, from_logits=logits), sk.roc_auc_score(*data), 1e-6)
    assert_close(
        kme.roc_auc(*data, from_logits=logits, num_bins=8192),
        sk.roc_auc_score(*data),
        1e-3 if kind == "untrained" else 1e-4,
    )
    if kind != "untrained":  # Its scores crowd into a few bins.
        assert_close(
            kme.average_precision(*data, from_logits=logits, num_bins=8192),
            sk.average_precision_score(*data),
            1e-3,
            scale=1,  # The bins' bound is on the error itself.
        )


def test_an_area_needs_both_classes_and_a_macro_average_skips_it():
    assert np.isnan(number(kme.roc_auc([1, 1], [0.2, 0.7])))
    assert np.isnan(number(kme.average_precision([0, 0], [0.2, 0.7])))
    y_true, y_pred = np.array([0, 1, 1, 0]), np.random.default_rng(0).dirichlet(np.ones(3), 4)
    assert_close(
        kme.roc_auc(y_true, y_pred),
        np.mean([sk.roc_auc_score(y_true == i, y_pred[:, i]) for i in (0, 1)]),
    )


def test_state_is_linear_in_the_classes():
    def size(metric, classes):
        metric.update_state([0, 1], np.full((2, classes), 1 / classes, "float32"))
        return sum(np.prod(variable.shape) for variable in metric.variables)

    for make in (kme.F1Score, kme.MatthewsCorrelation, lambda: kme.CohenKappa("quadratic")):
        assert size(make(), 5000) < 7 * 5000
    assert size(kme.ROCAUC(max_samples=2), 1000) * 4 < 10 * 2**20
    assert size(kme.ROCAUC(), 1000) * 4 < (10 + 16) * 2**20  # With room for 4 million scores.


@pytest.mark.parametrize("is_sorted", [False, True])
@pytest.mark.parametrize("offset", [0, 1e4, 1e5])
def test_moments_of_targets_far_from_zero(offset, is_sorted):
    rng = np.random.default_rng(0)
    spread = np.sort(rng.normal(size=8192)) if is_sorted else rng.normal(size=8192)
    y_true, y_pred = (
        (offset + x).astype("float32") for x in (spread, spread + rng.normal(0.1, 0.5, 8192))
    )
    model = echo_model((1,), ["r2", "pearson", "concordance"])
    for batch_size, count in ((1, 512), (64, 8192), (4096, 8192)):
        true, pred = (x[:: len(x) // count] for x in (y_true, y_pred))
        logs = model.evaluate(pred[:, None], true, batch_size, verbose=0, return_dict=True)
        true, pred = true.astype("float64"), pred.astype("float64")
        expected = [sk.r2_score(true, pred), stats.pearsonr(true, pred)[0], concordance(true, pred)]
        assert_close([logs["r2"], logs["pearson"], logs["concordance"]], expected, 1e-4)


def test_constant_targets_and_adjusted_r2():
    constant, varied = np.full(7, 0.1), np.arange(7.0)
    assert number(kme.r2(constant, constant)) == 1 and number(kme.r2(constant, varied)) == 0
    assert np.isnan(number(kme.pearson(constant, varied))) and np.isnan(number(kme.r2([1], [2])))
    estimates = varied + np.cos(varied)
    assert_close(
        kme.r2(varied, estimates, num_regressors=2),
        1 - (1 - sk.r2_score(varied, estimates)) * 6 / 4,
    )


@pytest.mark.parametrize(
    ("key", "reference"),
    [
        ("mae", sk.mean_absolute_error),
        ("r2", sk.r2_score),
        ("max_error", sk.max_error),
        ("spearman", lambda *pair: stats.spearmanr(*pair)[0]),
    ],
)
def test_missing_targets_are_skipped_for_each_output(key, reference):
    rng = np.random.default_rng(0)
    y_true, y_pred = rng.normal(size=(2, 64, 2)).astype("float32")
    y_true[rng.random(y_true.shape) < 0.3] = np.nan
    metric = getattr(kme, key).metric_class(
        ignore_nan=True, multioutput=None, output_names=["x", "y"]
    )
    result = feed(metric, y_true, y_pred).result()
    assert list(result) == [f"{key}/x", f"{key}/y"]
    assert_close(
        result, [reference(t[t == t], p[t == t]) for t, p in zip(y_true.T, y_pred.T, strict=True)]
    )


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


def test_one_large_weighted_batch_does_not_drift():
    rng = np.random.default_rng(0)
    y_true, y_pred = rng.integers(0, 3, 2**20), rng.random((2**20, 3), "float32")
    weights = np.full(2**20, 0.1, "float32")
    hits = (y_true == y_pred.argmax(1)).sum() * float(weights[0])
    assert_close(kme.true_positives(y_true, y_pred, sample_weight=weights), hits, 1e-6)
    assert_close(on_device(kme.TruePositives(), y_true, y_pred, weights).result(), hits, 1e-6)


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
