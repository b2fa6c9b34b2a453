"""The report starts from what the model was compiled with, and compares it with a constant."""

import pickle
import re

import keras
import numpy as np
import pytest
from scipy import special
from sklearn import dummy
from sklearn import metrics as sk

import keras_metrics_ext as kme
from keras_metrics_ext.classification import page as class_page
from tests.support.data import DATA, FRACTIONS
from tests.support.helpers import assert_close

LABELS, SCORES = DATA["binary"]
CLASSES, ROWS = DATA["multiclass"]
NAMES = ["none", "mild", "moderate", "severe"]
pytestmark = [pytest.mark.any_backend, pytest.mark.usefixtures("no_pictures")]


@pytest.fixture
def no_pictures(monkeypatch):
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda *args, **kwargs: None)


def passing_on(width, loss, metrics):
    model = keras.Sequential([keras.Input((width,)), keras.layers.Identity()])
    model.compile(loss=loss, metrics=metrics)
    return model


def test_the_compiled_metrics_come_first_with_their_class_names():
    f1 = kme.Bootstrap(kme.F1Score(class_names=NAMES))
    own = kme.from_function(lambda y_true, y_pred: np.mean(y_pred), name="mean")
    metrics = ["accuracy", "qwk", f1, kme.ByGroup("mcc", "site", ["a"]), kme.ConfusionMatrix(), own]
    model = passing_on(4, "sparse_categorical_crossentropy", metrics)
    found = kme.predictions(model, (ROWS, CLASSES), verbose=0)
    page = found.report(replicates=20).to_dict()
    keys = ["qwk", "f1", "confusion_matrix", "mean", "mcc", "macro_roc_auc", "log_loss"]
    assert list(page["names"]) == keys and page["names"]["confusion_matrix"] == "Accuracy"
    kappa = sk.cohen_kappa_score(CLASSES, ROWS.argmax(1), weights="quadratic")
    assert page["conclusion"].startswith(f"The model's quadratic weighted kappa is {kappa:.3f} (")
    assert list(page["classes"]) == NAMES
    assert list(found.report("mcc", replicates=20).to_dict()["names"]) == ["mcc"]
    assert "qwk" in pickle.loads(pickle.dumps(found)).report(replicates=20).to_dict()["names"]


def test_from_logits_holds_only_for_the_model_that_was_compiled_with_it():
    def custom(y_true, y_pred):
        return y_pred

    of_logits = passing_on(1, custom, [kme.BrierScore(from_logits=True)])
    squashing = keras.Sequential([keras.Input((1,)), keras.layers.Activation("sigmoid")])
    found = kme.predictions({"a": of_logits, "b": squashing}, (special.logit(SCORES), LABELS))
    values = found.report(replicates=20).to_dict()["values"]
    for model in "ab":
        assert next(iter(values[model])) == "brier"
        assert_close(values[model]["brier"]["value"], sk.brier_score_loss(LABELS, SCORES))
        assert_close(values[model]["log_loss"]["value"], sk.log_loss(LABELS, SCORES))


@pytest.mark.parametrize("are_by_name", [True, False])
def test_each_output_has_its_own_metrics(are_by_name):
    x = keras.Input((1,))
    model = keras.Model(x, [keras.layers.Identity(name=name)(x) for name in ("z", "a")])
    metrics = {"z": ["mcc"], "a": ["r2"]} if are_by_name else [["mcc"], ["r2"]]
    model.compile(loss=["binary_crossentropy", "mse"], metrics=metrics)
    data = SCORES, (LABELS, SCORES**2)
    for output, key in (("z", "mcc"), (1, "r2")):
        page = kme.predictions(model, data, output=output, verbose=0).report(replicates=20)
        assert next(iter(page.to_dict()["names"])) == key


@pytest.mark.parametrize("weights", [None, FRACTIONS])
@pytest.mark.parametrize("from_logits", [None, True])
@pytest.mark.parametrize("data", ["binary", "two_units", "multiclass"])
def test_the_baseline_is_scikit_learns_dummy_classifier(data, from_logits, weights):
    y_true, y_pred = DATA[data]
    y_pred = (special.logit if data == "binary" else np.log)(y_pred) if from_logits else y_pred
    y_true = y_true.argmax(1) if y_true.shape[1:] == (2,) else y_true
    keys = ["accuracy", "macro_f1", "log_loss"]
    options = {"sample_weight": weights}
    page = kme.report(y_true, y_pred, keys, from_logits=from_logits, replicates=20, **options)
    prior = dummy.DummyClassifier().fit(y_pred, y_true, weights)
    expected = [
        prior.score(y_pred, y_true, weights),
        sk.f1_score(y_true, prior.predict(y_pred), average="macro", **options),
        sk.log_loss(y_true, prior.predict_proba(y_pred), **options),
    ]
    found = page.to_dict()
    assert_close(list(found["baseline"]["values"].values()), expected)
    assert f"baseline gets {expected[0]:.3f}." in found["conclusion"] and not found["warnings"]


def test_the_baselines_of_labels_and_of_numbers():
    y_true, y_pred = DATA["multilabel"]
    values = kme.report(y_true, y_pred, replicates=20).to_dict()["baseline"]["values"]
    majority = np.broadcast_to(y_true.mean(0) > 0.5, y_true.shape)
    assert_close(values["hamming_loss"], sk.hamming_loss(y_true, majority))
    assert_close(values["macro_average_precision"], y_true.mean())
    for y_true, y_pred in (DATA["regression"], DATA["outputs"]):
        page = kme.report(y_true, y_pred, ["mae"], sample_weight=FRACTIONS, replicates=20)
        means = dummy.DummyRegressor().fit(y_pred, y_true, FRACTIONS).predict(y_pred)
        expected = sk.mean_absolute_error(y_true, means, sample_weight=FRACTIONS)
        assert_close(page.to_dict()["baseline"]["values"]["mae"], expected)
    assert "baseline" not in kme.report(LABELS, {"a": SCORES, "b": SCORES}, "f1").to_dict()


@pytest.mark.filterwarnings("ignore::keras_metrics_ext.UndefinedMetricWarning")
def test_the_conclusion_says_which_model_predicts_only_one_class():
    models = {"shy": SCORES / 3, "new": SCORES}
    page = kme.report(LABELS, models, "f1", class_names=["ham", "spam"], replicates=20)
    said = re.findall(r"\w+ predicts only one class.*", page.to_dict()["conclusion"])
    assert said == ["shy predicts only one class: it assigns every example to class ham."]


@pytest.mark.parametrize("data", ["multiclass", "multilabel"])
def test_the_curves_have_the_areas_of_the_table(data, monkeypatch):
    y_true, y_pred = DATA[data]
    drawn, draw = [], class_page.curve_picture
    monkeypatch.setattr(class_page, "curve_picture", lambda *x: drawn.append(x[0]) or draw(*x))
    kme.report(y_true, y_pred, replicates=20)
    flags = np.eye(4)[y_true] if data == "multiclass" else y_true
    for lines, score in zip(drawn, (sk.roc_auc_score, sk.average_precision_score), strict=True):
        line = lines["model"]
        assert_close(line.area, score(flags, y_pred))
        assert abs(np.diff(line.x) @ line.y[1:] - line.area) < 2e-3  # The grid has 1,001 points.
