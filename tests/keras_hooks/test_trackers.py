"""Our keys in the real MLflow, Orbax and tensorboardX, on local stores."""

import re
import types
from unittest import mock

import hypothesis
import keras
import numpy as np
import pytest
from hypothesis import strategies
from sklearn import metrics as sk

import keras_metrics_ext as kme
from keras_metrics_ext.keras_hooks import trackers
from keras_metrics_ext.keras_hooks.trackers import mlflow_key
from keras_metrics_ext.reporting.events import pr_curve_rows
from tests.support.helpers import assert_close, classifier, only_on, problem

X, Y = problem(64)


@pytest.mark.any_backend
@hypothesis.given(
    strategies.lists(strategies.text("/-_x2DF<.é", max_size=7), unique=True, min_size=50)
)
def test_no_two_keys_are_renamed_alike(keys):
    def decoded(key):
        return re.sub("_x([0-9A-F]+)_|--", lambda m: chr(int(m[1], 16)) if m[1] else "/", key)

    assert [decoded(mlflow_key(key)) for key in keys] == keys


@pytest.mark.any_backend
def test_mlflow_holds_every_key(tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", (tmp_path / "store").as_uri())
    mlflow = pytest.importorskip("mlflow")
    by_class = kme.Recall(average=None, class_names=["<=50K", ">50K (rich)"])
    model = classifier([by_class, kme.Bootstrap("f1")])
    with mlflow.start_run() as run:
        history = model.fit(X, Y, verbose=0, callbacks=[mlflow.keras.MlflowCallback()]).history
        mlflow.flush_async_logging()
    stored = mlflow.get_run(run.info.run_id).data.metrics
    assert stored == {mlflow_key(key): values[0] for key, values in history.items()}
    assert {"f1", "f1--low", "recall--_x3C__x3D_50K"} < stored.keys() and "recall/<=50K" in history


@only_on("jax")
def test_orbax_keeps_the_best(tmp_path):
    pytest.importorskip("orbax.checkpoint")
    checkpoint = keras.callbacks.OrbaxCheckpoint(
        tmp_path, "val_f1/1", save_best_only=True, save_on_background=False
    )
    model = classifier([kme.F1Score(average=None)])
    history = model.fit(
        X, Y, epochs=3, validation_data=(X, Y), verbose=0, callbacks=[checkpoint]
    ).history
    assert checkpoint.best == max(history["val_f1/1"]) > min(history["val_f1/1"])


@only_on("torch")
def test_pictures_and_steps_join_tensorboardxs_file(tmp_path):
    pytest.importorskip("tensorboardX")
    evaluator = kme.Evaluator(["mcc"], (X, Y), every_steps=1)
    callbacks = [keras.callbacks.TensorBoard(tmp_path), kme.TensorBoardPlots(tmp_path), evaluator]
    absent = types.SimpleNamespace(available=False)
    with mock.patch("keras.src.callbacks.tensorboard.tensorflow", absent):
        classifier(["f1"]).fit(X, Y, validation_data=(X, Y), verbose=0, callbacks=callbacks)
    (file,) = (tmp_path / "validation").iterdir()
    assert all(
        tag in file.read_bytes() for tag in (b"f1/per_class", b"epoch_f1", b"evaluation_mcc_vs")
    )


def test_dicts_of_two_outputs_get_their_names_and_metrics_names_zip(tmp_path):
    inputs = keras.Input((6,))
    model = keras.Model(inputs, [keras.layers.Dense(1, "sigmoid", name=n)(inputs) for n in "ab"])
    metrics = {name: [kme.F1Score(average=None), kme.Bootstrap("mcc")] for name in "ab"}
    metrics["a"].append(kme.Recall(average=None))
    model.compile("sgd", ["binary_crossentropy"] * 2, metrics=metrics)
    stopping = keras.callbacks.EarlyStopping("b_f1/1")
    model.fit(X, [Y, 1 - Y], verbose=0, callbacks=[stopping])
    names = model.metrics_names
    model.save(tmp_path / "model.keras")
    for own in (model, keras.models.load_model(tmp_path / "model.keras")):
        values = own.evaluate(X, [Y, 1 - Y], verbose=0)
        logs = dict(zip(own.metrics_names, values, strict=True))
        assert logs == own.evaluate(X, [Y, 1 - Y], verbose=0, return_dict=True)
        a, b = (scores > 0.5 for scores in own.predict(X, verbose=0))
        expected = [sk.f1_score(Y, a), sk.f1_score(1 - Y, b), sk.recall_score(Y, a)]
        assert_close([logs[key] for key in ("a_f1/1", "b_f1/1", "a_recall/1")], expected)
    assert names == list(logs) and "b_mcc/low" in names and stopping.monitor_op(1, 0)


@pytest.mark.any_backend
def test_the_pr_tab_has_the_whole_curve_of_scores_on_any_scale():
    metric = kme.AveragePrecision()
    metric.update_state(Y, 5 * X[:, 1])
    precision, recall, _ = sk.precision_recall_curve(Y, X[:, 1])
    drawn = np.unique(pr_curve_rows(metric.curve())[4:], axis=1)
    assert_close(drawn, np.unique([precision, recall], axis=1))


def test_a_long_key_fits_mlflow_with_the_prefix_of_its_callback():
    validation = pytest.importorskip("mlflow.utils.validation")
    validation._validate_metric(f"validation_{trackers.mlflow_key('a' * 240)}", 1.0, 0, 0)
