"""`Evaluator` sees what validation sees, and leaves the logs in order."""

import keras
import numpy as np
import pandas as pd
import pytest
from sklearn import metrics as sk

import keras_metrics_ext as kme
from tests.support.data import DATA, FRACTIONS
from tests.support.events import read_scalars
from tests.support.helpers import (
    assert_close,
    classifier,
    echo_model,
    number,
    padded_tagger,
    problem,
)

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
X, Y = problem(64)


def test_it_sees_the_mask():
    model, tokens, labels = padded_tagger([kme.Accuracy(name="seen")])
    evaluator = kme.Evaluator([kme.accuracy], (tokens, labels), batch_size=20)
    history = model.fit(
        tokens, labels, validation_data=(tokens, labels), callbacks=[evaluator], verbose=0
    ).history
    chosen = model.predict(tokens, verbose=0)[tokens > 0, 0] > 0.5
    expected = sk.accuracy_score(labels[tokens > 0], chosen)
    assert_close(history["val_accuracy"] + history["val_seen"], [expected] * 2)


@pytest.mark.parametrize("swap_on_epoch", [False, True])
def test_it_sees_swapped_weights(swap_on_epoch):
    model = classifier()
    optimizer = keras.optimizers.SGD(1.0, use_ema=True, ema_momentum=0.9)
    model.compile(optimizer, "binary_crossentropy", metrics=[kme.LogLoss(name="seen")])
    callbacks = [keras.callbacks.SwapEMAWeights(swap_on_epoch), kme.Evaluator(["log_loss"], (X, Y))]
    history = model.fit(X, Y, 8, 3, validation_data=(X, Y), callbacks=callbacks, verbose=0).history
    assert_close(history["val_log_loss"], history["val_seen"])


def test_skipped_epochs_and_validation_keep_their_columns(tmp_path):
    callbacks = [
        keras.callbacks.CSVLogger(tmp_path / "log.csv"),
        kme.Evaluator([kme.F1Score(average=None)], (X, Y), every=2),
    ]
    model = classifier(["mcc"])
    history = model.fit(
        X, Y, epochs=4, validation_data=(X, Y), validation_freq=2, callbacks=callbacks, verbose=0
    ).history
    assert np.isnan(history["val_f1/1"]).tolist() == [True, False] * 2
    assert_close(history["val_f1/1"][-1], sk.f1_score(Y, model.predict(X, verbose=0) > 0.5))
    table = pd.read_csv(tmp_path / "log.csv")
    for key in ("val_loss", "val_mcc", "val_f1/1"):
        assert_close(table[key][3], history[key][-1])


def test_several_data_sets_and_a_callback_that_follows_one():
    sets = {"clean": (X, Y), "noisy": [(X[:40] + 1, Y[:40]), (X[40:] + 1, Y[40:])]}
    stopping = keras.callbacks.EarlyStopping("val_noisy_roc_auc", patience=9)
    evaluator = kme.Evaluator(["f1", "roc_auc"], sets)
    model = classifier()
    history = model.fit(X, Y, epochs=3, callbacks=[stopping, evaluator], verbose=0).history
    for name, shift in (("clean", 0), ("noisy", 1)):
        expected = sk.f1_score(Y, model.predict(X + shift, verbose=0) > 0.5)
        assert_close(
            [history[f"val_{name}_f1"][-1], number(evaluator.metrics[name]["f1"].result())],
            [expected] * 2,
        )
    assert stopping.best == max(history["val_noisy_roc_auc"]) > min(history["val_noisy_roc_auc"])


def test_no_data_is_loud():
    with pytest.raises(ValueError, match="its `data` is empty"):
        classifier().fit(X, Y, callbacks=[kme.Evaluator(["fpr"], [])], verbose=0)
    with pytest.warns(kme.UndefinedMetricWarning, match="no rows count"):
        classifier().fit(X, Y, callbacks=[kme.Evaluator(["fpr"], (X, Y, 0 * Y))], verbose=0)


LABELS, SCORES = DATA["binary"]


class Batches(keras.utils.PyDataset):
    def __len__(self):
        return 3

    def __getitem__(self, index):
        return SCORES[index::3], LABELS[index::3]


@pytest.mark.parametrize("data", [(SCORES, LABELS), Batches(), [(SCORES, LABELS)]], ids=type)
def test_evaluator_reaches_every_callback(tmp_path, data):
    model = echo_model((1,))
    stopping = keras.callbacks.EarlyStopping("val_fnr", patience=1)
    evaluator = kme.Evaluator(["fnr"], data, lambda x: 1 - model.predict_on_batch(x), every=2)
    callbacks = [
        stopping,
        keras.callbacks.CSVLogger(tmp_path / "log.csv"),
        keras.callbacks.TensorBoard(tmp_path),
        evaluator,
    ]
    history = model.fit(SCORES, LABELS, epochs=9, callbacks=callbacks, verbose=0).history
    expected = [np.nan, 1 - sk.recall_score(LABELS, SCORES < 0.5)] * 2
    for values in (
        history["val_fnr"],
        pd.read_csv(tmp_path / "log.csv")["val_fnr"],
        read_scalars(tmp_path / "validation")["epoch_fnr"],
    ):
        np.testing.assert_allclose(values, expected, 1e-6)
    assert stopping.monitor_op(0, 1)


@pytest.mark.any_backend
def test_evaluator_weighs_its_rows_and_starts_afresh_each_epoch():
    flips = iter([False, True])

    def predict(x):
        return 1 - x if next(flips) else x

    evaluator = kme.Evaluator(["recall"], (SCORES, LABELS, FRACTIONS), predict, batch_size=96)
    history = echo_model((1,)).fit(SCORES, LABELS, epochs=2, callbacks=[evaluator], verbose=0)
    decisions = SCORES > 0.5, SCORES < 0.5
    expected = [sk.recall_score(LABELS, x, sample_weight=FRACTIONS) for x in decisions]
    assert_close(history.history["val_recall"], expected)
