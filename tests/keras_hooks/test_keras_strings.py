"""Keras's strings have one meaning beside our metrics, and never lose their number."""

import warnings

import keras
import numpy as np
import pytest
from sklearn import metrics as sk

import keras_metrics_ext as kme
from tests.keras_hooks.test_model_says import LOGITS, X, Y, echo, frozen, linear, logs_of
from tests.support.helpers import assert_close, no_loss

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
LABELS = (X[:, :3] > 0) * 1.0


def with_evaluator(model, strings, x, y):
    """History's validation values of the strings, and an Evaluator's of the same data."""
    evaluator = kme.Evaluator(strings, {"own": (x, y)})
    history = model.fit(x, y, validation_data=(x, y), callbacks=[evaluator], verbose=0).history
    keys = [each for each in strings if isinstance(each, str)]
    return [[history[prefix + key][0] for key in keys] for prefix in ("val_", "val_own_")]


@pytest.mark.parametrize("loss", [no_loss, "categorical_crossentropy"])
@pytest.mark.parametrize("strings", [["precision", "recall"], ["Precision", "Recall", "F1Score"]])
def test_two_softmax_units_that_find_no_positive(loss, strings):
    scores, labels = np.tile(np.float32([[0.9, 0.1]]), (8, 1)), np.eye(2)[[0] * 6 + [1] * 2]
    logs = logs_of(frozen(echo(2), loss, [*strings, "f1"]), scores, labels)
    assert logs == dict.fromkeys([*strings, "f1"], 0.0)


def test_under_a_custom_loss_they_take_our_metrics_options():
    strings = ["recall", "AUC", kme.F1Score(from_logits=True)]
    model = frozen(linear(), no_loss, strings)
    logits = model.predict(X, verbose=0)
    expected = [sk.recall_score(Y, logits > 0), sk.roc_auc_score(Y, logits)]
    assert_close(with_evaluator(model, strings, X, Y), [expected] * 2)


def test_options_reach_them_neither_under_keras_losses_nor_if_they_disagree():
    ids = X[:, :3].argmax(1)
    for loss, ignored in (("sparse_categorical_crossentropy", [0]), (no_loss, [0, 1])):
        ours = [kme.F1Score(ignore_class=each, name=f"f1_{each}") for each in ignored]
        model = frozen(linear(3, "softmax"), loss, ["accuracy", *ours])
        expected = np.mean(model.predict(X, verbose=0).argmax(1) == ids)
        assert_close(logs_of(model, y=ids)["accuracy"], expected)


@pytest.mark.parametrize(
    ("units", "activation", "loss", "y", "strings"),
    [
        (1, "tanh", "binary_crossentropy", Y, ["accuracy", "precision"]),
        (3, "softmax", "categorical_crossentropy", LABELS, ["acc", "recall", "auc"]),
    ],
)
def test_they_keep_keras_number_on_input_that_we_refuse(units, activation, loss, y, strings):
    model = frozen(linear(units, activation), loss, strings)
    expected = model.evaluate(X, y, verbose=0)[1:]
    running = []
    watcher = keras.callbacks.LambdaCallback()
    watcher.on_test_batch_end = lambda batch, logs: running.append([logs[key] for key in strings])
    frozen(model, loss, [*strings, "brier"])
    with warnings.catch_warnings(record=True, action="always") as caught:
        found = [model.evaluate(X, y, verbose=0, callbacks=[watcher])[1:-1] for _ in range(2)]
    assert_close([*found, list(map(float, running[-1]))], [expected] * 3)
    about = [str(w.message).split("`")[1] for w in caught if "Keras's own" in str(w.message)]
    assert about == strings
    with pytest.warns(UserWarning):
        assert_close(with_evaluator(model, strings, X, y), [expected] * 2)


def test_an_evaluator_reads_them_as_compile_does():
    strings = ["accuracy", "acc", "auc", "f1_score", "Precision"]
    model = frozen(linear(3), LOGITS(), [*strings, "mcc"])
    logits = model.predict(X, verbose=0)
    expected = [
        *[np.mean((logits > 0) == LABELS)] * 2,
        sk.roc_auc_score(LABELS, logits, average="micro"),
        sk.f1_score(LABELS, logits > 0, average="micro"),
        sk.precision_score(LABELS, logits > 0, average="micro"),
    ]
    assert_close(with_evaluator(model, strings, X, LABELS), [expected] * 2)
    model, targets = frozen(linear(), "mse", ["mape", "r2"]), 5 + X[:, :1]
    percent = 100 * sk.mean_absolute_percentage_error(targets, model.predict(X, verbose=0))
    assert_close(with_evaluator(model, ["mape"], X, targets), [[percent]] * 2)


def test_evaluate_and_the_wrappers_take_keras_spellings(tmp_path):
    scores = 1 / (1 + np.exp(X[:, 0]))
    expected = [
        sk.roc_auc_score(Y, scores),
        np.mean((scores > 0.5) == Y),
        sk.f1_score(Y, scores > 0.5),
    ]
    assert_close(kme.evaluate(["auc", "acc", "f1_score"], Y, scores), expected)
    frozen(echo(1), "binary_crossentropy", [kme.Bootstrap("auc")]).save(tmp_path / "model.keras")
    loaded = keras.models.load_model(tmp_path / "model.keras")
    assert_close(loaded.evaluate(scores, Y, verbose=0, return_dict=True)["auc"], expected[0])


def test_errors_leave_out_padding_beside_our_regression_metrics():
    weights, targets = np.arange(96) % 2, X[:, :2]
    model = frozen(linear(2), "mse", ["mae", "mse", "rmse"])
    errors = (model.predict(X, verbose=0) - targets)[weights > 0]
    logs = logs_of(model, y=targets, sample_weight=weights)
    assert_close([logs["mae"], logs["mse"]], [np.abs(errors).mean(), np.mean(errors**2)])


def test_one_warning_where_micro_and_macro_averages_stand_side_by_side():
    model = frozen(linear(3), LOGITS(), ["precision", "recall", "f1"])
    with pytest.warns(UserWarning, match='"micro_f1".*"macro_precision"') as caught:
        logs_of(model, y=LABELS)
    assert sum("micro_f1" in str(each.message) for each in caught) == 1
    logs = logs_of(frozen(model, LOGITS(), ["precision", "recall", "micro_f1"]), y=LABELS)
    assert_close(logs["micro_f1"], 2 / (1 / logs["precision"] + 1 / logs["recall"]))
