"""Metrics from a user's formula."""

import pickle
from unittest import mock

import keras
import numpy as np
import pytest
from sklearn import metrics as sk

import keras_metrics_ext as kme
from tests.support.data import DATA, FRACTIONS
from tests.support.helpers import (
    JIT_MODES,
    assert_close,
    echo_model,
    feed,
    number,
)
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


def priced(price):
    return kme.from_counts(lambda tp, fp, fn, tn: fp + price * fn, name="bill").metric_class()


@pytest.mark.filterwarnings("error::UserWarning")
def test_a_formula_from_a_factory_is_found_by_what_it_holds():
    saved = keras.saving.serialize_keras_object(priced(10))
    priced(1)
    assert_close(keras.saving.deserialize_keras_object(saved)([0, 1, 1], [0.9, 0.1, 0.1]), 21)
    with mock.patch.dict(keras.saving.get_custom_objects(), clear=True):
        priced(1)
        with pytest.raises(TypeError, match="Could not locate"):
            keras.saving.deserialize_keras_object(saved)
