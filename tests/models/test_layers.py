"""`Threshold` and `Temperature`: adapted, saved, and served with nothing of ours."""

import json

import keras
import numpy as np
import pytest
from scipy import optimize, special
from sklearn import metrics as sk

import keras_metrics_ext as kme
from tests.support.data import DATA, FRACTIONS
from tests.support.helpers import assert_close, number, only_on, run_python

LABELS, SCORES = DATA["multilabel"]
CLASSES, ROWS = DATA["multiclass"]


def adapted(layer, *arrays):
    layer.adapt(*arrays)
    return layer


@pytest.mark.parametrize("from_logits", [False, True])
def test_each_label_gets_its_best_threshold(from_logits):
    scores = special.logit(SCORES) if from_logits else SCORES
    layer = kme.Threshold(kme.F1Score(from_logits=from_logits))
    change = layer.adapt(LABELS, scores, FRACTIONS)
    best = [
        max(sk.f1_score(y, p > cut, sample_weight=FRACTIONS) for cut in [0, *np.unique(p)])
        for y, p in zip(LABELS.T, SCORES.T, strict=True)
    ]
    decisions = number(layer(scores))
    assert (decisions == (scores > layer.thresholds)).all()
    assert_close(sk.f1_score(LABELS, decisions, average=None, sample_weight=FRACTIONS), best)
    assert_close(change.after, [np.mean(best)])
    assert_close(
        change.before, [sk.f1_score(LABELS, SCORES > 0.5, average="macro", sample_weight=FRACTIONS)]
    )
    assert "optimistic" in repr(change)


def test_an_operating_point_and_one_shared_threshold():
    with pytest.warns(kme.UndefinedMetricWarning, match="cannot meet .* never positive"):
        layer = adapted(kme.Threshold(kme.RecallAtPrecision(0.8)), LABELS, SCORES)
    decisions = number(layer(SCORES))
    for y, p, chosen in zip(LABELS.T, SCORES.T, decisions.T, strict=True):
        precision, recall, _ = sk.precision_recall_curve(y, p)
        assert sk.precision_score(y, chosen, zero_division=1) >= 0.8
        assert_close(sk.recall_score(y, chosen), recall[precision >= 0.8].max())
    layer = adapted(kme.Threshold("micro_f1"), LABELS, SCORES)
    best = max(
        sk.f1_score(LABELS, np.greater(SCORES, cut), average="micro") for cut in np.unique(SCORES)
    )
    assert_close(sk.f1_score(LABELS, number(layer(SCORES)), average="micro"), best)


def test_it_compares_in_float32_under_mixed_precision():
    scores = np.array([[0.70001], [0.70002]], "float32")
    keras.config.set_dtype_policy("mixed_float16")
    try:
        assert number(adapted(kme.Threshold("f1"), [0, 1], scores)(scores)).tolist() == [[0], [1]]
    finally:
        keras.config.set_dtype_policy("float32")


def test_what_cannot_be_adapted_is_loud():
    for y_true, y_pred in ((CLASSES, ROWS), (np.eye(4)[CLASSES], ROWS)):
        with pytest.raises(ValueError, match="multi-class"):
            kme.Threshold("f1").adapt(y_true, y_pred)
    with pytest.raises(ValueError, match="Received: metric='roc_auc'"):
        kme.Threshold("roc_auc")
    for layer in (kme.Threshold("f1"), kme.Temperature()):
        with pytest.raises(ValueError, match="from_logits=True"):
            layer.adapt([0, 1], [-2.0, 3.0])
        with pytest.raises(ValueError, match="Call `adapt"):
            layer(SCORES)
    with pytest.warns(kme.UndefinedMetricWarning, match=r"labels \[0\] lack positives"):
        assert adapted(kme.Threshold("f1"), LABELS * [0, 1, 1, 1], SCORES).thresholds[0] == 0.5
    with pytest.warns(kme.UndefinedMetricWarning, match="no prediction is wrong"):
        kme.Temperature().adapt([0, 1], [0.2, 0.7])


@pytest.mark.parametrize("from_logits", [False, True])
@pytest.mark.parametrize("data", ["multiclass", "binary", "multilabel"])
def test_the_temperature_has_the_least_log_loss(data, from_logits):
    y_true, y_pred = DATA[data]
    is_softmax = data == "multiclass"
    logits = (np.log if is_softmax else special.logit)(y_pred.astype(float))

    def cooled(temperature):
        return (
            special.softmax(logits / temperature, 1)
            if is_softmax
            else special.expit(logits / temperature)
        )

    def loss(temperature):
        chances = cooled(temperature)
        return (
            sk.log_loss(y_true, chances)
            if is_softmax
            else sk.log_loss(y_true.ravel(), chances.ravel())
        )

    best = optimize.brent(loss, brack=(0.3, 0.5))
    layer = kme.Temperature(from_logits, task="multilabel" if data == "multilabel" else None)
    given = (logits if from_logits else y_pred).astype("float32")
    change = layer.adapt(y_true, given)
    assert_close(layer.temperature, best, 1e-4)
    assert_close(layer(given), cooled(layer.temperature), 1e-4)
    assert_close([change.before["log_loss"], change.after["log_loss"]], [loss(1), loss(best)])


def shipped():
    calibrated = adapted(kme.Temperature(task="multilabel"), LABELS, SCORES)
    deciding = adapted(kme.Threshold("f1"), LABELS, calibrated(SCORES))
    model = keras.Sequential([keras.Input((4,)), calibrated, deciding])
    return model, model.predict(SCORES, verbose=0)


def test_they_are_saved_and_log_nothing(tmp_path):
    model, decisions = shipped()
    model.save(tmp_path / "model.keras")
    loaded = keras.models.load_model(tmp_path / "model.keras")
    assert (loaded.predict(SCORES, verbose=0) == decisions).all() and 0 < decisions.mean() < 1
    assert not loaded.trainable_weights and not loaded.metrics


SERVE = """
import json, sys
import numpy as np, tensorflow as tf
served = tf.saved_model.load("served")
decisions = served.serve(np.load("scores.npy"))
assert "keras_metrics_ext" not in sys.modules
print(json.dumps(decisions.numpy().tolist()))
"""


@only_on("tensorflow", "jax")
def test_the_exported_model_decides_alike_in_a_process_without_us(tmp_path):
    model, decisions = shipped()
    model.export(tmp_path / "served", verbose=False)
    np.save(tmp_path / "scores.npy", SCORES)
    # The server is TensorFlow, which may not know the flags that JAX was given.
    served = run_python("-c", SERVE, cwd=tmp_path, XLA_FLAGS="").stdout.splitlines()[-1]
    assert json.loads(served) == decisions.tolist()
