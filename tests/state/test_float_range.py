"""Values near the ends of float32, and float64 inputs."""

import functools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import metrics as sk

import keras_metrics_ext as kme
from keras_metrics_ext.backend import device
from tests.support.cases import REFERENCES
from tests.support.data import DATA, FRACTIONS
from tests.support.helpers import (
    BACKEND,
    assert_close,
    echo_model,
    number,
    on_device,
    only_on,
)
from tests.support.ways import (
    WAYS,
    assert_right_or_refused,
    every_metric,
    every_way,
)

LABELS, SCORES = DATA["binary"]


OFFSET_KEYS = [
    "mae",
    "rmse",
    "bias",
    "max_error",
    "r2",
    "pearson",
    "spearman",
    "median_absolute_error",
    "nrmse",
]


SCALED = [
    "mae",
    "mse",
    "rmse",
    "wape",
    "smape",
    "r2",
    "explained_variance",
    "pearson",
    "concordance",
    "nrmse",
    "max_error",
]


@every_way
@pytest.mark.parametrize("key", OFFSET_KEYS)
def test_float64_is_used(score, key):
    if score is WAYS["device"] and not device.has_float64:
        pytest.skip("the tensors themselves would be float32")
    y_true = 1.7e9 + np.array([0, 10, 20, 15.25])
    y_pred, options = y_true + [5, 4, 6, 13], {"normalization": "range"} if key == "nrmse" else {}
    assert_close(
        score(getattr(kme, key), y_true, y_pred, **options),
        REFERENCES[key](y_true, y_pred, None, **options),
    )


@only_on("tensorflow", "torch")
@every_metric
def test_float64_tensors_work_in_every_metric(case):
    arrays = (x.astype("float64") for x in case.arrays)
    assert_close(on_device(case.metric(), *arrays).result(), case.expected())


def test_float64_scores_keep_their_order_and_their_side_of_a_threshold():
    scores = 1 - 1e-12 * np.array([4, 1, 3, 2])
    assert_close(kme.ROCAUC()([0, 1, 0, 1], scores), 1)
    assert_close(kme.precision([0, 1], [0.7, 0.7 + 1e-12], threshold=0.7), 1)
    with pytest.warns(UserWarning, match='cannot honour dtype="float64"'):
        kme.MeanAbsoluteError(dtype="float64")


def test_large_ids_stay_apart():
    def distinct(y_true, y_pred):
        return len(np.unique(y_true))

    ids, scores = 10**9 + np.arange(30), np.zeros((30, 1), "float32")
    assert echo_model((1,), [kme.EpochMetric(distinct)]).evaluate(scores, ids, verbose=0)[1] == 30
    with pytest.warns(kme.InvalidInputWarning, match="too large to keep exactly"):
        kme.EpochMetric(distinct)(2**60 + ids, scores)


@every_way
@settings(max_examples=60)
@given(st.sampled_from(SCALED), st.integers(-30, 30), st.sampled_from([0, 1e3]))
def test_any_scale_of_targets(score, key, exponent, offset):
    y_true, y_pred = (((x + offset) * 10.0**exponent).astype("float32") for x in DATA["regression"])
    expected = REFERENCES[key](y_true, y_pred, None)
    compute = functools.partial(score, getattr(kme, key), y_true, y_pred)
    assert_right_or_refused(compute, expected, must_be_right=abs(exponent) <= 12)


@every_way
@settings(max_examples=60)
@given(
    st.sampled_from(
        [
            "f1",
            "mcc",
            "kappa",
            "roc_auc",
            "average_precision",
            "eer",
            "brier",
            "r2",
            "spearman",
            "ece",
        ]
    ),
    st.integers(-30, 30),
)
def test_any_scale_of_weights(score, key, exponent):
    weights = np.full(96, 10.0**exponent, "float32")
    expected = REFERENCES[key](LABELS, SCORES, None)
    compute = functools.partial(score, getattr(kme, key), LABELS, SCORES, weights)
    assert_right_or_refused(compute, expected, must_be_right=abs(exponent) <= 18)


@every_way
def test_overflow_is_not_taken_for_division_by_zero(score):
    assert_close(
        score(kme.mcc, LABELS, SCORES, np.full(96, 1e18)),
        sk.matthews_corrcoef(LABELS, SCORES > 0.5),
    )
    tiny = [1e-25 * np.array(x, "float32") for x in ([1, 2, 3], [1, 2, 4])]
    if score is WAYS["function"]:
        assert_close(score(kme.r2, *tiny), 0.5)
    else:
        with pytest.warns(kme.InvalidInputWarning, match="too small for float32"):
            assert np.isnan(number(score(kme.r2, *tiny)))


@only_on("tensorflow", "torch")
def test_a_device_with_no_float64(monkeypatch):
    if BACKEND == "torch":
        monkeypatch.setattr("keras_metrics_ext.backend.on_torch._has_float64", lambda x: False)
    else:
        monkeypatch.setitem(vars(device), "has_float64", False)
    result = on_device(
        kme.Bootstrap(kme.Collection(["mcc", "mae"])),
        *(x.astype("float32") for x in (LABELS, SCORES, FRACTIONS)),
    ).result()
    assert_close(
        [result[key] for key in ("mcc", "mae")],
        [REFERENCES[key](LABELS, SCORES, FRACTIONS) for key in ("mcc", "mae")],
    )
