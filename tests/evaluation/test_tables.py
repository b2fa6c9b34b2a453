"""Tables of values and of pairs, groups by name, and folds."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats
from sklearn import metrics as sk

import keras_metrics_ext as kme
from tests.support.helpers import assert_close
from tests.support.study import power

pytestmark = pytest.mark.any_backend
RNG = np.random.default_rng(0)
LABELS = (RNG.random(300) < 0.4).astype(int)
SITES = RNG.choice(["north", "gap", "<b>_&"], 300)
EVIL = "[50%_<b>|$"
MODELS = {
    name: special.expit(lead * (LABELS - 0.5) + RNG.normal(size=300))
    for name, lead in (("old", 1.0), ("mid", 1.45), (EVIL, 2.4), ("twin", 1.5))
}
FOUND = kme.Predictions(LABELS, MODELS, x={"site": SITES, "ward": np.arange(300) % 2 + 1})


def test_a_table_has_each_value_with_its_interval():
    table = FOUND.table(["roc_auc", "recall"], confidence=0.9)
    frame = table.to_frame()
    assert list(frame) == ["model", "metric", "value", "low", "high"]
    rows = frame.set_index(["model", "metric"])
    assert_close(
        rows.value.xs("roc_auc", level=1), [sk.roc_auc_score(LABELS, y) for y in MODELS.values()]
    )
    hits = stats.binomtest(int(np.sum(MODELS["old"][LABELS == 1] > 0.5)), int(LABELS.sum()))
    assert_close(rows.loc[("old", "recall")], [hits.statistic, *hits.proportion_ci(0.9)])
    assert "90% intervals" in table.caption and "Clopper–Pearson exact interval for recall" in str(
        table
    )
    assert json.loads(json.dumps(table.to_dict()))["rows"] == frame.to_dict("records")


def test_the_best_is_bold_and_names_stay_text():
    table = FOUND.table(["roc_auc", "brier"], method="percentile")
    area, brier = (
        f"{f(LABELS, MODELS[EVIL]):.3f}" for f in (sk.roc_auc_score, sk.brier_score_loss)
    )
    latex, markdown, html = table.to_latex(), table.to_markdown(), table._repr_html_()
    assert (
        rf"{{[}}50\%\_\textless{{}}b\textgreater{{}}\textbar{{}}\$ & \textbf{{{area}}} (" in latex
    )
    assert latex.count(r"\textbf") == 2 and r"roc\_auc" in latex and "percentile bootstrap" in latex
    assert f"**{brier}**" in markdown and html.count("<b>") == 2 and "<b>" not in markdown
    assert {line.count("|") for line in markdown.splitlines()[:6]} == {4}


def test_groups_need_only_their_column():
    expected = {s: sk.f1_score(LABELS[s == SITES], MODELS["old"][s == SITES] > 0.5) for s in SITES}
    frame = FOUND.table("f1", by="site").to_frame().query("model == 'old'").set_index("group")
    assert_close(frame.value[list(expected)], list(expected.values()))
    logs = kme.evaluate(
        ["f1", kme.Bootstrap("mcc")], LABELS, MODELS["old"], x=pd.DataFrame(FOUND.x), by="site"
    )
    assert_close([logs["f1/north"], logs["f1/gap_group"]], [expected["north"], expected["gap"]])
    assert logs["mcc/north/low"] < logs["mcc/north"]
    both = FOUND.evaluate("accuracy", by=["site", "ward"])["old"]
    rows = (SITES == "north") & (FOUND.x["ward"] == 2)
    assert_close(
        both["accuracy/north/2"], sk.accuracy_score(LABELS[rows], MODELS["old"][rows] > 0.5)
    )


def test_all_pairs_have_holms_adjustment():
    multitest = pytest.importorskip("statsmodels.stats.multitest")
    table = FOUND.compare_all("roc_auc")
    frame = table.to_frame()
    assert list(frame) == ["a", "b", "difference", "low", "high", "p_value", "outcome"]
    alone = [FOUND.compare("roc_auc", a, b).p_value for a, b in zip(frame.a, frame.b, strict=True)]
    is_rejected, expected, *_ = multitest.multipletests(alone, method="holm")
    assert_close(frame.p_value, expected)
    assert list(frame.outcome != "unclear") == list(is_rejected) == list(frame.low * frame.high > 0)
    assert 0 < is_rejected.sum() < 6 and "Holm" in table.to_latex()


def test_folds_get_nadeau_and_bengios_test():
    folds = [
        kme.Predictions(
            LABELS[k::5], {name: y[k::5] for name, y in MODELS.items()}, x={"site": SITES[k::5]}
        )
        for k in range(5)
    ]
    values = {
        name: np.array([sk.roc_auc_score(LABELS[k::5], y[k::5]) for k in range(5)])
        for name, y in MODELS.items()
    }
    found = kme.Folds(folds)
    assert_close(found.evaluate("roc_auc")["mid"]["roc_auc"], values["mid"].mean())
    differences = values["mid"] - values["old"]
    error = np.sqrt((1 / 5 + 60 / 240) * differences.var(ddof=1))
    result = found.compare("roc_auc", "old", "mid")
    expected = [
        *stats.t.interval(0.95, 4, differences.mean(), error),
        2 * stats.t.sf(abs(differences.mean()) / error, 4),
    ]
    assert_close([result.low, result.high, result.p_value], expected)
    page = found.report("roc_auc", by="site").to_dict()
    assert page["differences"]["mid"]["roc_auc"]["low"] == result.low
    assert "Nadeau" in result.method and "Means over 5 folds" in found.table("f1").caption
    twice = kme.Folds(folds * 2, repeats=2).compare("roc_auc", "old", "mid")
    error = np.sqrt((1 / 10 + 60 / 240) * np.tile(differences, 2).var(ddof=1))
    assert_close(twice.low, stats.t.ppf(0.025, 9, differences.mean(), error))


def test_equal_learners_are_seldom_called_different_and_a_better_one_often():
    equal, better = (
        power.share_called_different(power.FOLDS[k], 100)
        for k in ("equal learners", "a better learner")
    )
    assert equal <= stats.binom.isf(1e-3, 100, 0.05) / 100 < better


def test_folds_that_agree_by_chance_are_no_surer_than_their_rows():
    folds = [kme.Predictions([1] * size, [0] + [1] * (size - 1)) for size in (36, 36, 36, 35, 35)]
    (row,) = kme.Folds(folds).table("recall").to_dict()["rows"]
    assert_close([row["low"], row["high"]], stats.binomtest(173, 178).proportion_ci(), 1e-4)
