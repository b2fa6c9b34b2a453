"""Thresholds after two units, Platt scaling, and models that are served without their script."""

import json

import keras
import numpy as np
import pytest
from scipy import special
from sklearn import linear_model
from sklearn import metrics as sk

import keras_metrics_ext as kme
from tests.support.helpers import assert_close, number, only_on, run_python

RNG = np.random.default_rng(0)
LOGITS = RNG.normal(size=(400, 3)).astype("float32")
MARGINS = LOGITS[:, 1] - LOGITS[:, 0]
LABELS = 1 * (RNG.random(400) < special.expit(2 * MARGINS - 2))


@pytest.mark.parametrize("from_logits", [False, True])
@pytest.mark.parametrize("metric", [kme.F1Score, kme.RecallAtPrecision])
def test_a_threshold_after_two_units_outputs_one_column(metric, from_logits):
    scores = LOGITS[:, :2] if from_logits else special.softmax(LOGITS[:, :2], axis=1)
    arguments = () if metric is kme.F1Score else (0.8,)
    layer = kme.Threshold(metric(*arguments, from_logits=from_logits))
    layer.adapt(LABELS if from_logits else np.eye(2)[LABELS], scores)
    model = keras.Sequential([keras.Input((2,)), layer])
    decisions = model.predict(scores, verbose=0)
    assert decisions.shape == (400, 1) and model.output_shape == (None, 1)
    precision, recall, _ = sk.precision_recall_curve(LABELS, MARGINS)
    if metric is kme.F1Score:
        best = np.max(2 * precision * recall / np.maximum(precision + recall, 1e-9))
        assert_close(sk.f1_score(LABELS, decisions), best)
    else:
        assert_close(sk.recall_score(LABELS, decisions), recall[precision >= 0.8].max())
    assert layer.thresholds.shape == (1,)


@pytest.mark.parametrize("form", ["logit", "probability", "two logits"])
def test_platt_scaling_is_an_unpenalized_logistic_regression_on_the_logit(form):
    weights = RNG.random(400)
    peer = linear_model.LogisticRegression(C=np.inf, tol=1e-12)
    peer.fit(MARGINS[:, None].astype("float64"), LABELS, weights)
    scores = {"logit": MARGINS[:, None], "two logits": LOGITS[:, :2]}
    scores = scores.get(form, special.expit(MARGINS[:, None]))
    layer = kme.Temperature(form != "probability", bias=True)
    layer.adapt(LABELS, scores, weights)
    assert_close(1 / layer.temperature, peer.coef_[0, 0], 1e-4)
    assert_close(number(layer(scores))[:, -1], peer.predict_proba(MARGINS[:, None])[:, 1], scale=1)


@pytest.mark.parametrize("task", ["multiclass", "multilabel"])
def test_each_class_or_label_gets_an_offset_that_restores_its_rate(task):
    shifted = LOGITS + [2, 0, -1]
    if task == "multiclass":
        targets = np.eye(3)[(LOGITS + RNG.gumbel(size=LOGITS.shape)).argmax(1)]
    else:
        targets = RNG.random(LOGITS.shape) < special.expit(LOGITS)
    layer = kme.Temperature(True, task=task, bias=True)
    layer.adapt(targets, shifted)
    # At the least log loss, the mean probability of each class is its rate.
    assert_close(number(layer(shifted)).mean(0), targets.mean(0), 1e-4)
    assert layer.offsets[0] < layer.offsets[1] < layer.offsets[2]


def served_model():
    @kme.from_counts(direction="min")
    def cost(tp, fp, fn, tn):
        return fp + 5 * fn

    temperature, threshold = kme.Temperature(True, bias=True), kme.Threshold(cost)
    temperature.adapt(LABELS, LOGITS[:, :2])
    threshold.adapt(LABELS, number(temperature(LOGITS[:, :2])))
    inputs = keras.Input((2,))
    model = keras.Model(inputs, [chances := temperature(inputs), threshold(chances)])
    return model, model.predict(LOGITS[:, :2], verbose=0)


SERVE = """
import json, keras, numpy as np, keras_metrics_ext
model = keras.models.load_model("model.keras")
model.save("again.keras")
outputs = keras.models.load_model("again.keras").predict(np.load("x.npy"), verbose=0)
print(json.dumps([x.tolist() for x in outputs]))
"""


def test_a_process_that_has_only_imported_the_package_gives_the_same_outputs(tmp_path):
    model, expected = served_model()
    model.save(tmp_path / "model.keras")
    np.save(tmp_path / "x.npy", LOGITS[:, :2])
    found = json.loads(run_python("-c", SERVE, cwd=tmp_path).stdout.splitlines()[-1])
    assert_close(np.hstack(found), np.hstack(expected), scale=1)


@only_on("tensorflow", "jax")
def test_an_exported_model_gives_the_same_outputs(tmp_path):
    import tensorflow as tf

    model, expected = served_model()
    model.export(str(tmp_path), verbose=False)
    loaded = tf.saved_model.load(str(tmp_path))  # It owns the variables that `serve` reads.
    found = loaded.serve(LOGITS[:, :2])
    assert_close(np.hstack(found), np.hstack(expected), scale=1)
