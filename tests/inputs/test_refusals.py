"""Shapes and values that fit no rule."""

import warnings

import numpy as np
import pytest

import keras_metrics_ext as kme
from tests.support.data import DATA
from tests.support.helpers import (
    JIT_MODES,
    echo_model,
    number,
    only_on,
)

THIRDS = np.full((3, 3), 1 / 3)


BAD_VALUES = [
    (kme.F1Score, [0, 3, -100], THIRDS, None, "2 labels.*ignore_class="),
    (kme.F1Score, [0, 1.5, np.nan], THIRDS, None, "2 labels"),
    (kme.F1Score, [0, 1e10, np.inf], THIRDS, None, "2 labels"),
    (kme.F1Score, [0, 2, np.nan], [[0.1], [0.2], [0.3]], None, "2 labels"),
    (kme.F1Score, [0, 1, 1], [[0.1], [1.5], [np.nan]], None, "2 predictions.*from_logits=True"),
    (kme.F1Score, [0, 1, 1], [[0.1], [0.5], [np.nan]], None, "1 predictions"),
    (kme.F1Score, [0, 1, 1], [[1, 0, 0], [1, np.nan, 0], [0, 0, 1]], None, "1 NaN"),
    (
        kme.F1Score,
        [[1, 1, 0], [0, 1, 0], [0, 0, 0]],
        THIRDS,
        None,
        '2 label rows.*task="multilabel"',
    ),
    (kme.F1Score, [0, 1, 1], THIRDS, [1, -1, np.nan], "2 negative"),
    (kme.ROCAUC, [0, 1, 2], THIRDS * [1, -1, 1], None, "3 predictions"),
    (kme.R2Score, [0, np.nan, 1], [[0], [1], [2]], None, "1 NaN.*ignore_nan=True"),
    (
        kme.RootMeanSquaredLogError,
        [0, 1, 1],
        [[0], [-2], [2]],
        None,
        "1 targets or predictions outside",
    ),
    (kme.NDCG, [[0, 1, -1]] * 3, THIRDS, None, "3 relevance"),
]


@pytest.mark.parametrize(
    ("function", "true_shape", "pred_shape", "fix"),
    [
        (kme.f1, (4,), (5, 1), "one label for each"),
        (kme.f1, (4, 3), (4, 1), "arg-max"),
        (kme.f1, (4, 2), (4, 3), "integer labels"),
        (kme.top_k_accuracy, (4,), (4, 1), "Accuracy"),
        (kme.mse, (4,), (4, 4), "one target for each"),
        (kme.ndcg, (4,), (4,), "item scores"),
    ],
)
def test_shapes_that_fit_nothing(function, true_shape, pred_shape, fix):
    with pytest.raises(ValueError, match=fix) as raised:
        function(np.zeros(true_shape), np.zeros(pred_shape))
    assert f"y_true.shape={true_shape}, y_pred.shape={pred_shape}" in str(raised.value)


@pytest.mark.parametrize(
    ("labels", "fix"), [(["ham", "spam"], "class_names"), ([[0], [1, 0]], "Pad")]
)
def test_string_and_ragged_labels(labels, fix):
    with pytest.raises(ValueError, match=fix):
        kme.f1(labels, [0.1, 0.9])


@only_on("tensorflow")
def test_string_and_ragged_tensors():
    import tensorflow as tf

    for labels, fix in (
        (tf.constant(["a", "b"]), "class_names"),
        (tf.ragged.constant([[0], [1, 0]]), "Pad"),
    ):
        with pytest.raises(ValueError, match=fix):
            kme.f1(labels, [0.1, 0.9])


def test_weights_of_the_wrong_shape():
    with pytest.raises(ValueError, match="`sample_weight` must be"):
        kme.f1([0, 1], [0.1, 0.9], sample_weight=[1, 2, 3])


def test_a_metric_keeps_to_one_layout():
    metric = kme.F1Score()
    metric.update_state([0, 1], [0.1, 0.9])
    with pytest.raises(ValueError, match="holds state for binary"):
        metric.update_state([0, 1], np.eye(3)[:2])


@pytest.mark.parametrize(("cls", "y_true", "y_pred", "weights", "message"), BAD_VALUES)
@pytest.mark.parametrize("jit_compile", JIT_MODES)
def test_bad_values(cls, y_true, y_pred, weights, message, jit_compile):
    metric, y_pred = cls(), np.array(y_pred, "float32")
    model = echo_model(y_pred.shape[1:], weighted_metrics=[metric], jit_compile=jit_compile)
    weights = None if weights is None else np.array(weights)
    with pytest.warns(kme.InvalidInputWarning, match=f"`{metric.name}`: got {message}"):
        logs = model.evaluate(
            y_pred, np.array(y_true), sample_weight=weights, verbose=0, return_dict=True
        )
    assert np.isnan(logs[metric.name])


def test_training_goes_on_with_one_warning():
    y, x = DATA["binary"]
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        history = echo_model((1,), [kme.f1]).fit(
            x, np.r_[2, y[1:]], validation_data=(x, y), epochs=3, verbose=0
        )
    assert [w.category for w in caught].count(kme.InvalidInputWarning) == 1
    assert np.isnan(history.history["f1"]).all() and np.isfinite(history.history["val_f1"]).all()


def test_nan_lasts_until_reset():
    metric = kme.F1Score()
    with pytest.warns(kme.InvalidInputWarning):
        metric([2], [0.9])
    assert np.isnan(number(metric([1], [0.9])))
    metric.reset_state()
    assert number(metric([1], [0.9])) == 1


@pytest.mark.filterwarnings("error::UserWarning")
def test_advice_suits_the_task():
    for function, y_true in ((kme.mae, ["1.5", "2"]), (kme.psnr, ["a", "b"])):
        with pytest.raises(ValueError, match="to_numeric"):
            function(y_true, [1.0, 2.0])
    with pytest.raises(ValueError, match="is a dict. Pass the one array"):
        kme.mae({"a": [1.0]}, [1.0])
    with pytest.raises(ValueError, match=r"y_true.shape=\(3000000,\), y_pred.shape=\(3000000, 2\)"):
        kme.evaluate("mae", np.zeros(3_000_000), np.zeros((3_000_000, 2)))
