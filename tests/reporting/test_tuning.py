"""KerasTuner and scikit-learn's searches."""

import keras
import numpy as np
import pytest
from sklearn import metrics as sk
from sklearn.model_selection import GridSearchCV

import keras_metrics_ext as kme
from tests.support.cases import ONE_EACH, REFERENCES, cases_of
from tests.support.data import DATA
from tests.support.helpers import assert_close, classifier, no_loss, problem

keras_tuner = pytest.importorskip("keras_tuner")


@pytest.mark.any_backend
@pytest.mark.parametrize(
    ("key", "direction"),
    [
        ("val_macro_f1", "max"),
        ("val_f1/cat", "max"),
        ("val_rmse/high", "min"),
        ("val_price_weighted_mae", "min"),
        ("val_best_fpr", "min"),
        ("val_f1_score", "max"),
        ("val_r2_score", "max"),
        ("val_loss", "min"),
        ("val_f1/gap", "min"),
        ("val_out_f1/gap/high", "min"),
        ("val_rmse/worst", "min"),
    ],
)
def test_objective_direction(key, direction):
    objective = kme.objective(key)
    assert (objective.name, objective.direction) == (key, direction)


@pytest.mark.any_backend
@pytest.mark.parametrize(
    "case",
    [case for case in ONE_EACH if case.metric().direction and case.key != "interval_width"],
    ids=str,
)
def test_objective_prefers_what_the_reference_gives_for_better_predictions(case):
    """Rows swap predictions with those whose labels differ most, which can only do harm."""
    (y_true, y_pred), case = cases_of(case.key)[0].arrays, cases_of(case.key)[0]
    order = np.argsort(y_true.reshape(96, -1)[:, 0] + np.arange(96) / 1000)
    muddled = np.empty_like(y_pred)
    muddled[order] = y_pred[order[::-1]] + 2 * (case.data == "features")  # They have no order.
    good, bad = (
        np.ravel(REFERENCES[case.key](y_true, p, None, **case.options))[0]
        for p in (y_pred, muddled)
    )
    assert good != bad and kme.objective(f"val_{case.key}").direction == (
        "max" if good > bad else "min"
    )


def test_a_users_metric_of_the_same_name_does_not_change_a_direction():
    kme.EpochMetric(sk.f1_score, name="f1")
    assert kme.objective("val_f1").direction == "max"
    for direction in ("max", "min"):
        kme.EpochMetric(sk.f1_score, name="score", direction=direction)
    with pytest.raises(ValueError, match="direction="):
        kme.objective("val_score")


def test_a_narrower_interval_is_better():
    assert kme.objective("val_interval_width").direction == "min"


@pytest.mark.parametrize("key", ["val_bias", "val_best_f1/threshold", "val_unheard_of"])
def test_a_key_with_no_direction_is_refused(key):
    with pytest.raises(ValueError, match="direction="):
        kme.objective(key)
    assert kme.objective(key, "min").direction == "min"


def test_a_search_ranks_the_best_trial_first(tmp_path):
    y, x = DATA["binary"]

    def build(hp):
        scale = keras.initializers.Constant(hp.Choice("scale", [0.6, 1.0, 0.75]))
        model = keras.Sequential(
            [keras.Input((1,)), keras.layers.Dense(1, kernel_initializer=scale)]
        )
        model.compile("sgd", no_loss, metrics=["f1"])
        return model

    tuner = keras_tuner.GridSearch(build, kme.objective("val_f1"), directory=tmp_path)
    tuner.search(x, y, validation_data=(x, y), verbose=0)
    expected = sorted((sk.f1_score(y, x * scale > 0.5) for scale in (0.6, 1.0, 0.75)), reverse=True)
    assert_close([trial.score for trial in tuner.oracle.get_best_trials(3)], expected)


def test_grid_search_through_scikeras():
    from scikeras.wrappers import KerasClassifier

    def build(threshold):
        return classifier([kme.F1Score(threshold=threshold), kme.mcc, "roc_auc"])

    x, y = problem(128)
    estimator = KerasClassifier(build, model__threshold=0.5, epochs=2, verbose=0)
    search = GridSearchCV(
        estimator, {"model__threshold": [0.3, 0.5]}, scoring="f1", cv=2, error_score="raise"
    )
    best = search.fit(x, y).best_estimator_
    assert np.isfinite([best.history_[key] for key in ("f1", "mcc", "roc_auc")]).all()
    chosen = best.predict_proba(x)[:, 1] > best.model__threshold
    assert_close(
        best.model_.evaluate(x, y, verbose=0, return_dict=True)["f1"], sk.f1_score(y, chosen), 1e-6
    )
