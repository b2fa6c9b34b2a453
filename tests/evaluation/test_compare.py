"""`evaluate` and `compare`: from predictions to plain numbers and a verdict."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn import metrics as sk

import keras_metrics_ext as kme
from tests.support.cases import ONE_EACH
from tests.support.data import DATA, FRACTIONS
from tests.support.delong import two_models
from tests.support.helpers import assert_close, tensor
from tests.support.wrappers import WRAPPED, X

LABELS, SCORES = DATA["binary"]
CLASSES, ROWS = DATA["multiclass"]
PIECE = "keras_metrics_ext.inputs.pieces._PIECE"


@pytest.mark.any_backend
@pytest.mark.parametrize("case", ONE_EACH, ids=str)
def test_evaluate_in_pieces_equals_the_reference(case, monkeypatch):
    monkeypatch.setattr(PIECE, 40 * case.arrays[1][0].size)
    assert_close(kme.evaluate([case.metric()], *case.arrays), np.atleast_1d(case.expected()))


@pytest.mark.any_backend
@pytest.mark.filterwarnings("ignore:.*binned scores")
@pytest.mark.parametrize(
    "case", [case for case in WRAPPED if "Bootstrap-ByGroup" in case.label], ids=str
)
def test_evaluate_takes_wrappers_and_no_order_of_rows_moves_an_interval(case, monkeypatch):
    monkeypatch.setattr(PIECE, 40 * case.arrays[1][0].size)
    found, expected = (
        kme.evaluate(case.make("m"), *case.arrays, x=pd.DataFrame(X)),
        case.expected("m", np.arange(96)),
    )
    assert_close([found[key] for key in expected], list(expected.values()))
    rows = np.random.default_rng(0).permutation(96)
    x = {name: column[rows] for name, column in X.items()}
    shuffled = kme.evaluate(case.make("m"), *(y[rows] for y in case.arrays), x=x)
    np.testing.assert_allclose(list(found.values()), list(shuffled.values()), 1e-6, 1e-9)


def test_evaluate_gives_python_floats_in_float64():
    labels = pd.Series(LABELS, index=np.arange(96)[::-1])
    found = kme.evaluate(["f1", kme.roc_auc], labels, tensor(SCORES), list(FRACTIONS))
    assert json.loads(json.dumps(found)) == found
    weights = {"sample_weight": FRACTIONS.astype(float)}
    assert_close(
        found,
        [sk.f1_score(LABELS, SCORES > 0.5, **weights), sk.roc_auc_score(LABELS, SCORES, **weights)],
        1e-12,
    )
    with pytest.raises(ValueError, match=r"y_true.shape=\(50,\), y_pred.shape=\(96, 1\)"):
        kme.evaluate(["f1"], LABELS[:50], SCORES)


@pytest.mark.any_backend
def test_equally_good_models_are_told_apart_one_time_in_twenty():
    rng = np.random.default_rng(0)
    resamples = [
        kme.compare("roc_auc", *two_models(rng, 200), seed=seed, replicates=200)
        for seed in range(300)
    ]
    assert 0.02 <= np.mean([trial.p_value < 0.05 for trial in resamples]) <= 0.08


@pytest.mark.any_backend
@pytest.mark.filterwarnings("ignore::keras_metrics_ext.UndefinedMetricWarning")
@pytest.mark.parametrize("key", ["recall", "f1", "mcc", "balanced_accuracy"])
@pytest.mark.parametrize("positives", [1, 2, 4, 6])
def test_a_few_decisions_tell_no_more_than_a_sign_test(key, positives):
    """One model finds all of a group's positives and the other none. All scores differ."""
    labels = np.r_[[1] * positives, [0] * 10, [0, 1] * 10]
    in_group = np.arange(len(labels)) < positives + 10
    noise = np.random.default_rng(0).uniform(0, 0.4, (2, len(labels)))
    a, b = noise + 0.6 * np.array([labels * ~in_group, labels * in_group])
    mid_p = 2 * stats.binom.pmf(0, positives, 0.5) / 2
    by_group = kme.ByGroup(key, "group", ["rest", "own"])
    for found in (
        kme.compare(key, labels[in_group], a[in_group], b[in_group]),
        kme.compare(by_group, labels, a, b, x={"group": in_group * 1}, key=f"{key}/own"),
    ):
        assert found.p_value == pytest.approx(mid_p)
        assert found.outcome == ("better" if mid_p < 0.05 else "unclear")


@pytest.mark.any_backend
def test_compare_keeps_examples_whole_and_takes_any_key():
    other = SCORES[::-1]
    tokens = [np.repeat(x[:, None], 20, axis=1) for x in (LABELS, SCORES, other)]
    assert kme.compare("brier", *tokens).low == pytest.approx(
        kme.compare("brier", LABELS, SCORES, other).low
    )
    found = kme.compare(
        kme.ByGroup("recall", "group", ["a", "b", "c"]),
        LABELS,
        SCORES,
        other,
        x=X,
        key="recall/worst",
    )
    assert_close(found.b, min(sk.recall_score(LABELS[i::3], other[i::3] > 0.5) for i in range(3)))
    assert kme.compare("f1", LABELS, SCORES, SCORES).p_value == 1


@pytest.mark.parametrize(
    ("y_true", "y_pred", "options"),
    [
        (CLASSES, ROWS.argmax(1), {"sample_weight": FRACTIONS}),
        (2 * CLASSES + 1, 2 * ROWS.argmax(1) + 1, {"target_names": list("abcd")}),
        (*np.array(["x", "y", "w", "z"])[[CLASSES, ROWS.argmax(1)]], {"labels": ["z", "x"]}),
        (pd.Series(LABELS), SCORES[:, 0] > 0.5, {}),
    ],
)
def test_classification_report_of_predictions(y_true, y_pred, options):
    expected = sk.classification_report(
        y_true, y_pred * 1 if y_pred.dtype == bool else y_pred, output_dict=True, **options
    )
    found = kme.classification_report(y_true, y_pred, **options).to_dict()
    assert list(found) == list(expected)
    assert all(found[name] == pytest.approx(row) for name, row in expected.items())


@pytest.mark.any_backend
def test_the_replicates_surround_the_difference():
    found = kme.compare("brier", LABELS, 1 - SCORES, SCORES)
    expected = sk.brier_score_loss(LABELS, SCORES) - sk.brier_score_loss(LABELS, 1 - SCORES)
    assert found.replicates.mean() == pytest.approx(expected, abs=0.01) and expected < -0.1
