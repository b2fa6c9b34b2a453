"""`evaluate`, `compare` and `report`: from predictions to plain numbers and a page."""

import html
import json
import re

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics as sk

import keras_metrics_ext as kme
from tests.support.cases import ONE_EACH
from tests.support.data import DATA, FRACTIONS
from tests.support.delong import two_models
from tests.support.helpers import assert_close, number, tensor
from tests.support.wrappers import GROUP_IDS, WRAPPED, X

LABELS, SCORES = DATA["binary"]
CLASSES, ROWS = DATA["multiclass"]
PIECE = "keras_metrics_ext.verdicts.evaluate._PIECE"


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
def test_evaluate_takes_wrappers_and_draws_as_they_do(case, monkeypatch):
    monkeypatch.setattr(PIECE, 40 * case.arrays[1][0].size)
    found, expected = (
        kme.evaluate(case.make("m"), *case.arrays, x=pd.DataFrame(X)),
        case.expected("m", np.arange(96)),
    )
    assert_close([found[key] for key in expected], list(expected.values()))
    np.testing.assert_allclose(
        list(found.values()), number(case.make("m")(*case.arrays, x=X)), 1e-4, 1e-5
    )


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
    with pytest.raises(ValueError, match="same number of examples"):
        kme.evaluate(["f1"], LABELS[:50], SCORES)


@pytest.mark.any_backend
def test_equally_good_models_are_told_apart_one_time_in_twenty():
    rng = np.random.default_rng(0)
    trials = [
        kme.compare("roc_auc", *two_models(rng, 200), seed=seed, replicates=200)
        for seed in range(300)
    ]
    assert 0.02 <= np.mean([trial.p_value < 0.05 for trial in trials]) <= 0.08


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


def rows_of(page):
    rows = (
        re.findall(r"<t[hd] [^>]*>(.*?)(?: <small>.*?)?</t[hd]>", row)
        for row in re.findall("<tr>(.*?)</tr>", page.html)
    )
    return [[html.unescape(cell) for cell in row] for row in rows]


@pytest.mark.any_backend
def test_a_report_holds_the_references_values_and_keeps_names_as_text(tmp_path):
    evil, other = '<script src="x">$', 1 - SCORES
    groups = np.array(["low", evil, "c"])[GROUP_IDS]
    page = kme.report(
        LABELS,
        {"old": other, evil: SCORES},
        x=pd.DataFrame({evil: groups}),
        by=evil,
        class_names=["no", evil],
        title=evil,
        replicates=50,
    )
    page.save(tmp_path / "report.html")
    text, rows = (tmp_path / "report.html").read_text("utf-8"), rows_of(page)
    assert "<script" not in text + page._repr_html_()
    assert all(link.startswith("data:") for link in re.findall(r'(?:src|href)="([^"]*)', text))
    assert text.count("<img") == 5
    areas = [sk.roc_auc_score(LABELS, x) for x in (other, SCORES)]
    assert ["roc_auc", *(f"{area:.3f}" for area in areas)] in rows
    # The page has eight verdicts, and allows for that.
    p_value = 8 * kme.compare("roc_auc", LABELS, other, SCORES, replicates=50).p_value
    assert ["roc_auc", f"{areas[1] - areas[0]:+.3f}", f"{p_value:.2g}", f"{evil} is better"] in rows
    assert [
        "low",
        "32",
        *(f"{sk.roc_auc_score(LABELS[::3], x[::3]):.3f}" for x in (other, SCORES)),
    ] in rows
    assert rows[-1][:3] == [evil, str(LABELS.sum()), f"{sk.f1_score(LABELS, other > 0.5):.3f}"]


@pytest.mark.any_backend
@pytest.mark.parametrize(
    ("y_true", "y_pred", "key", "expected", "pictures"),
    [
        (CLASSES, ROWS, "log_loss", sk.log_loss(CLASSES, ROWS), 4),
        (np.eye(4)[CLASSES], ROWS, "accuracy", sk.accuracy_score(CLASSES, ROWS.argmax(1)), 4),
        (CLASSES, ROWS.argmax(1), "mcc", sk.matthews_corrcoef(CLASSES, ROWS.argmax(1)), 1),
        (*DATA["two_units"], "f1", sk.f1_score(LABELS, SCORES > 0.5), 4),
        (*DATA["multilabel"], "macro_roc_auc", sk.roc_auc_score(*DATA["multilabel"]), 3),
        (*DATA["regression"], "r2", sk.r2_score(*DATA["regression"]), 2),
    ],
)
def test_a_report_suits_its_task(y_true, y_pred, key, expected, pictures):
    page = kme.report(y_true, y_pred, replicates=20)
    assert [key, f"{expected:.3f}"] in rows_of(page) and page.html.count("<img") == pictures


@pytest.mark.any_backend
def test_a_report_says_why_a_value_is_missing():
    with pytest.warns(kme.InvalidInputWarning, match="from_logits"):
        assert (
            "from_logits=True" in kme.report(LABELS, {"logits": 9 * SCORES - 4}, replicates=20).html
        )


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
def test_images_stay_paired_where_only_one_model_finds_a_box():
    y_true, a = DATA["boxes"]
    b = a.copy()
    b[0, 0] = [0, 0, 9, 9, 0, 0]  # Scored below all others, in an image that had no box at all.
    found = kme.compare("box_map", y_true, a, b, replicates=20)
    assert not found.replicates.any() and found.low < 0 < found.high


@pytest.mark.any_backend
@pytest.mark.parametrize("how", [{"cluster": "id"}, {"block": 4}])
def test_a_report_resamples_clusters_and_blocks_as_compare_does(how):
    y_true, a = DATA["regression"]
    x, b = {"id": np.arange(96) // 3, "site": np.arange(96) % 2}, a[::-1]
    page = kme.report(y_true, {"a": a, "b": b}, ["mae"], x, "site", **how)
    found = kme.compare("mae", y_true, a, b, x=x, **how)
    assert f"{found.low:+.3f} to {found.high:+.3f}" in page.html
    assert found.low != kme.compare("mae", y_true, a, b).low


@pytest.mark.any_backend
def test_each_table_of_a_report_has_the_weights_and_each_models_own_column():
    weights, models = 1 + 9 * (np.arange(96) % 4 == 0), {"old": SCORES + 0.1, "new": SCORES}
    models["old"] = models["old"].clip(0, 1)
    page = kme.report(
        LABELS, models, ["f1"], X, "group", sample_weight=weights, class_names=["no", "yes"]
    )

    def cells(scorers, rows=slice(None)):
        return [
            f"{score(LABELS[rows], y[rows] > 0.5, sample_weight=weights[rows]):.3f}"
            for y in models.values()
            for score in scorers
        ]

    rows, by_class = rows_of(page), (sk.f1_score, sk.precision_score, sk.recall_score)
    assert ["metric", "old", "new"] in rows and ["f1", *cells([sk.f1_score])] in rows
    assert ["group", "examples", "old", "new"] in rows
    assert ["1", "32", *cells([sk.f1_score], GROUP_IDS == 1)] in rows
    assert ["yes", str(weights @ LABELS), *cells(by_class)] in rows
