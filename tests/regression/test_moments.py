"""Errors and correlations where sums would cancel."""

import numpy as np
import pytest
from scipy import stats
from sklearn import metrics as sk

import keras_metrics_ext as kme
from tests.support.data import DATA
from tests.support.helpers import (
    assert_close,
    echo_model,
    feed,
    number,
)
from tests.support.other_references import concordance
from tests.support.ways import (
    every_way,
)


@pytest.mark.parametrize("is_sorted", [False, True])
@pytest.mark.parametrize("offset", [0, 1e4, 1e5])
@pytest.mark.slow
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


def evaluated(metrics, y_true, y_pred, batch_size=32, **options):
    y_pred = np.asarray(y_pred, "float32")
    model = echo_model(y_pred.shape[1:], weighted_metrics=metrics)
    return model.evaluate(
        y_pred, np.asarray(y_true), batch_size, verbose=0, return_dict=True, **options
    )


def test_correlation_of_one_output():
    y_true, y_pred = DATA["regression"]
    assert_close(
        evaluated(["pearson"], y_true, y_pred)["pearson"], stats.pearsonr(y_true, y_pred[:, 0])[0]
    )


@every_way
@pytest.mark.parametrize("power", [1.00001, 1.4, 1.99999, 2.00001])
@pytest.mark.parametrize("y_pred", [[1.5, 2.5, 2], [1.001, 2.001, 2.99]])
def test_tweedie_does_not_cancel(score, power, y_pred):
    import decimal

    pair = np.array([[1, 2, 3], y_pred], "float32")
    p, (y, mu) = decimal.Decimal(power), np.vectorize(decimal.Decimal)(pair.astype(float))
    expected = 2 * np.mean(
        y ** (2 - p) / ((1 - p) * (2 - p)) - y * mu ** (1 - p) / (1 - p) + mu ** (2 - p) / (2 - p)
    )
    assert number(score(kme.tweedie_deviance, *pair, power=power)) == pytest.approx(
        float(expected), rel=2e-5
    )


def test_outputs_that_should_pool():
    y_true = np.array([[100, 1], [100, 1]])
    assert_close(kme.wape(y_true, y_true + [[1, 1], [9, 1]], multioutput="pooled"), 12 / 202)
    with pytest.warns(kme.UndefinedMetricWarning, match='multioutput="pooled"'):
        kme.wape(y_true * [1, 0], y_true)
