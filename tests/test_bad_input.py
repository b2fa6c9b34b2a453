"""Wrong arguments and shapes raise; bad values give NaN and one warning."""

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
    run_python,
)


@pytest.mark.parametrize(
    ("cls", "options"),
    [
        (kme.F1Score, {"threshold": 1.5}),
        (kme.F1Score, {"threshold": "0.5"}),
        (kme.F1Score, {"threshold": 0.5, "task": "multiclass"}),
        (kme.F1Score, {"average": "mean"}),
        (kme.F1Score, {"task": "regression"}),
        (kme.F1Score, {"class_id": -1}),
        (kme.F1Score, {"class_id": 3, "num_classes": 3}),
        (kme.F1Score, {"class_id": 1, "average": "macro"}),
        (kme.F1Score, {"labels": [1, 1]}),
        (kme.F1Score, {"class_names": ["a", "a"]}),
        (kme.F1Score, {"class_names": ["a", "b"], "num_classes": 3}),
        (kme.F1Score, {"zero_division": "warn"}),
        (kme.F1Score, {"num_classes": 2.5}),
        (kme.Precision, {"thresholds": [0.3, 0.6]}),
        (kme.FBetaScore, {"beta": -1}),
        (kme.TopKAccuracy, {"k": 0}),
        (kme.CohenKappa, {"weights": "cubic"}),
        (kme.EqualErrorRate, {"average": "samples"}),
        (kme.ROCAUC, {"max_fpr": 0}),
        (kme.TweedieDeviance, {"power": 0.5}),
        (kme.MeanSquaredError, {"multioutput": "variance_weighted"}),
        (kme.EntityF1, {"tags": ["O", "PERSON"]}),
        (kme.EntityF1, {"tags": None}),
        (kme.Bootstrap, {"confidence": 95, "metric": "f1"}),
        (kme.Bootstrap, {"metric": "f2"}),
        (kme.BestThreshold, {"metric": "roc_auc"}),
        (kme.EpochMetric, {"direction": "up", "fn": np.dot}),
        (kme.ConfusionMatrix, {"num_classes": 5000}),
    ],
)
def test_wrong_arguments(cls, options):
    with pytest.raises(ValueError, match=f"Received: {next(iter(options))}="):
        cls(**options)


@pytest.mark.parametrize(
    ("function", "true_shape", "pred_shape", "fix"),
    [
        (kme.f1, (4,), (5, 1), "one label for each"),
        (kme.f1, (4, 3), (4, 1), "arg-max"),
        (kme.f1, (4, 2), (4, 3), "integer labels"),
        (kme.top_k_accuracy, (4,), (4, 1), "Accuracy"),
        (kme.mse, (4,), (4, 4), "one target for each"),
        (kme.ndcg, (4,), (4,), "item scores"),
        (kme.sequence_accuracy, (4,), (4, 3), "positions"),
    ],
)
def test_shapes_that_fit_nothing(function, true_shape, pred_shape, fix):
    with pytest.raises(ValueError, match=fix) as raised:
        function(np.zeros(true_shape), np.zeros(pred_shape))
    assert f"y_true.shape={true_shape}, y_pred.shape={pred_shape}" in str(raised.value)


@pytest.mark.parametrize(
    ("labels", "fix"), [(["ham", "spam"], "StringLookup"), ([[0], [1, 0]], "Pad")]
)
def test_string_and_ragged_labels(labels, fix):
    with pytest.raises(ValueError, match=fix):
        kme.f1(labels, [0.1, 0.9])


@only_on("tensorflow")
def test_string_and_ragged_tensors():
    import tensorflow as tf

    for labels, fix in (
        (tf.constant(["a", "b"]), "StringLookup"),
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


@pytest.mark.parametrize(
    ("make", "argument"),
    [
        (lambda: kme.ROCAUC(num_bins=2**20), "num_bins"),
        (lambda: kme.Bootstrap(kme.roc_auc), "replicates"),
        (lambda: kme.ConfusionMatrix(), "2,048 classes"),
        (lambda: kme.EpochMetric(np.dot, max_samples=10**9), "max_samples"),
    ],
)
def test_state_past_a_limit_is_refused_before_it_is_allocated(make, argument):
    metric = make()
    with pytest.raises(ValueError, match=argument):
        metric.update_state([0, 1], np.full((2, 3000), 1 / 3000))
    assert not metric.variables


def test_old_keras_is_refused_on_import(tmp_path):
    (tmp_path / "keras.py").write_text("__version__ = '2.15.0'")
    done = run_python("-c", "import keras_metrics_ext", cwd=tmp_path, check=False)
    assert "ImportError: keras_metrics_ext needs Keras 3" in done.stderr
