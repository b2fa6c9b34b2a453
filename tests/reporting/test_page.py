"""The page for a reviewer."""

import base64
import html
import io
import json
import re
import shutil
import subprocess
from unittest import mock

import keras
import numpy as np
import pandas as pd
import pytest
from scipy import special
from sklearn import metrics as sk

import keras_metrics_ext as kme
from keras_metrics_ext.core import registry
from keras_metrics_ext.drawing.overlays import overlay
from keras_metrics_ext.drawing.page import figures
from keras_metrics_ext.inputs.pieces import length_of
from tests.support.cases import REFERENCES
from tests.support.data import DATA, ITEMS, TAGS
from tests.support.embedding_references import (
    catalog,
    coco_of_masks,
    found_objects,
    neighbors,
    true_objects,
)
from tests.support.helpers import (
    assert_close,
)
from tests.support.wrappers import GROUP_IDS, X

pytestmark = [
    pytest.mark.any_backend,
    pytest.mark.filterwarnings("ignore::keras_metrics_ext.UndefinedMetricWarning"),
]
LABELS, SCORES = DATA["binary"]
CLASSES, ROWS = DATA["multiclass"]
MASKS = DATA["masks"]
EVIL = '<script src="x">$'


def rows_of(page):
    rows = (
        re.findall(r"<t[hd] [^>]*>(.*?)(?: <small>.*?)?</t[hd]>", row)
        for row in re.findall("<tr>(.*?)</tr>", page.html)
    )
    return [[html.unescape(cell) for cell in row] for row in rows]


@pytest.fixture
def no_pictures(monkeypatch):
    """Rendering them takes most of a page's time."""
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda *args, **kwargs: None)


@pytest.fixture(scope="module")
def evil_page():
    groups = np.array(["low", EVIL, "c"])[GROUP_IDS]
    models = {"old": 1 - SCORES, EVIL: SCORES}
    options = {"class_names": ["no", EVIL], "title": EVIL, "replicates": 50}
    return kme.report(LABELS, models, x=pd.DataFrame({EVIL: groups}), by=EVIL, **options)


def test_it_holds_the_references_values_and_keeps_names_as_text(evil_page, tmp_path):
    evil_page.save(tmp_path / "report.html")
    text, rows = (tmp_path / "report.html").read_text("utf-8"), rows_of(evil_page)
    assert "<script" not in text + evil_page._repr_html_()
    assert all(link.startswith("data:") for link in re.findall(r'(?:src|href)="([^"]*)', text))
    assert text.count("<img") == 5
    areas = [sk.roc_auc_score(LABELS, x) for x in (1 - SCORES, SCORES)]
    assert ["ROC AUC", *(f"{area:.3f}" for area in areas)] in rows
    p_value = kme.compare("roc_auc", LABELS, 1 - SCORES, SCORES, replicates=50).p_value
    assert p_value < 1e-4
    assert ["ROC AUC", f"{EVIL} is better", f"{areas[1] - areas[0]:+.3f}", "< 0.0001"] in rows
    old, new = (sk.roc_auc_score(LABELS[::3], x[::3]) for x in (1 - SCORES, SCORES))
    cells = [f"{new - old:+.3f}", f"{old:.3f}", f"{new:.3f}", "32", str(LABELS[::3].sum())]
    assert ["low", f"{EVIL} is better", *cells] in rows
    found = json.loads(json.dumps(evil_page.to_dict(), allow_nan=False))
    assert found["conclusion"].startswith(f"{EVIL} is better than old on ROC AUC: {areas[1]:.3f}")
    assert found["worst"][0]["row"] == np.abs(LABELS - SCORES[:, 0]).argmax()
    assert found["classes"][EVIL]["count"] == LABELS.sum()


def test_a_browser_shows_it_with_nothing_wider_than_a_phone(evil_page, tmp_path):
    names = ("chromium", "chromium-browser", "google-chrome")
    browser = next(filter(None, map(shutil.which, names)), None) or pytest.skip("no browser")
    probe = (
        "<script>onload = () => document.title = JSON.stringify([document.scripts.length, "
        "document.documentElement.scrollWidth <= innerWidth, "
        "[...document.images].filter(image => image.naturalWidth).length])</script>"
    )
    (tmp_path / "page.html").write_text(evil_page.html + probe, "utf-8")
    flags = ["--headless", "--no-sandbox", "--window-size=400,800", f"--user-data-dir={tmp_path}"]
    quiet = ["--disable-background-networking", "--disable-component-update", "--no-first-run"]
    command = [browser, *flags, *quiet, "--dump-dom", (tmp_path / "page.html").as_uri()]
    shown = subprocess.run(command, capture_output=True, text=True, timeout=120).stdout
    assert "<title>[1,true,5]</title>" in shown


def reference(key, data, **options):
    return np.ravel(REFERENCES[key](*DATA[data], None, **options))[0]


OBJECTS = true_objects(DATA["objects"][0][:12]), found_objects(DATA["objects"][1][:12])
FOREGROUND = (MASKS[0] == 1).astype(int), 0.1 + 0.8 * MASKS[1][..., 1]
TASKS = {
    "ids": (CLASSES, ROWS, {}, "multiclass", "log_loss", sk.log_loss(CLASSES, ROWS)),
    "one-hot": (np.eye(4)[CLASSES], ROWS, {}, "multiclass", "mcc", reference("mcc", "multiclass")),
    "decisions": (CLASSES, ROWS.argmax(1), {}, "multiclass", "mcc", reference("mcc", "multiclass")),
    "two units": (*DATA["two_units"], {}, "binary", "f1", sk.f1_score(LABELS, SCORES > 0.5)),
    "labels": (
        *DATA["multilabel"],
        {},
        "multilabel",
        "macro_roc_auc",
        sk.roc_auc_score(*DATA["multilabel"]),
    ),
    "numbers": (*DATA["regression"], {}, "regression", "r2", sk.r2_score(*DATA["regression"])),
    "scored maps": (*MASKS, {}, "masks", "hd95", reference("hausdorff", "masks", percentile=95)),
    "label maps": (
        MASKS[0],
        MASKS[1].argmax(-1),
        {},
        "masks",
        "hd95",
        reference("hausdorff", "masks", percentile=95),
    ),
    "plain masks": (
        *FOREGROUND,
        {},
        "masks",
        "iou",
        sk.jaccard_score(FOREGROUND[0].ravel(), FOREGROUND[1].ravel() > 0.5),
    ),
    "images": (*DATA["images"], {}, "images", "psnr", reference("psnr", "images")),
    "boxes": (*DATA["boxes"], {}, "boxes", "box_map", reference("box_map", "boxes")),
    "instances": (
        *DATA["instances"],
        {"task": "instances"},
        "instances",
        "pq",
        reference("pq", "instances"),
    ),
    "objects": (*OBJECTS, {}, "instances", "mask_map", coco_of_masks(*OBJECTS).stats[0]),
    "ctc": (
        *DATA["frames"],
        {"ctc_blank": 0},
        "sequences",
        "error_rate",
        reference("error_rate", "frames", ctc_blank=0),
    ),
    "tags": (
        *DATA["tags"],
        {"metrics": "entity_f1", "tags": TAGS},
        "tags",
        "entity_f1",
        reference("entity_f1", "tags", tags=TAGS),
    ),
    "lists": (
        *DATA["relevance"],
        {"task": "ranking"},
        "ranking",
        "ndcg",
        reference("ndcg", "relevance"),
    ),
    "queries": (
        LABELS,
        SCORES,
        {"metrics": kme.PerQuery("mrr", "query")},
        "ranking",
        "per_query_mrr",
        None,
    ),
    "catalog": (
        *DATA["embeddings"],
        {"metrics": kme.Catalog("mrr", ITEMS)},
        "retrieval",
        "catalog_mrr",
        catalog("mrr", *DATA["embeddings"], ITEMS),
    ),
    "neighbours": (
        *DATA["embeddings"],
        {"metrics": kme.Neighbors("mrr")},
        "embeddings",
        "neighbors_mrr",
        neighbors("mrr", *DATA["embeddings"]),
    ),
    "features": (
        *DATA["features"],
        {"metrics": ["kid", "fid"]},
        "generated",
        "fid",
        reference("fid", "features"),
    ),
    "horizons": (
        *DATA["outputs"],
        {"task": "forecast"},
        "forecast",
        "mae",
        reference("mae", "outputs"),
    ),
    "quantiles": (
        *DATA["quantiles"],
        {"metrics": [kme.CRPS([0.1, 0.5, 0.9])]},
        "quantiles",
        "crps",
        reference("crps", "quantiles", alpha=[0.1, 0.5, 0.9]),
    ),
    "survival": (
        *DATA["survival"],
        {"metrics": ["c_index"]},
        "survival",
        "c_index",
        reference("c_index", "survival"),
    ),
}


def is_installed(key):
    """A field can be taken out."""
    return re.sub("^(per_query|catalog|neighbors)_", "", key) in registry.classes


@pytest.mark.usefixtures("no_pictures")
@pytest.mark.parametrize("label", [k for k in TASKS if is_installed(TASKS[k][4])])
def test_it_suits_its_task(label):
    y_true, y_pred, options, task, key, expected = TASKS[label]
    x = {name: column[: length_of(y_true)] for name, column in X.items()}
    page = kme.report(y_true, {"a": y_pred, "b": y_pred}, x=x, replicates=12, **options)
    found = page.to_dict()
    if expected is None:
        expected = kme.evaluate(options["metrics"], y_true, y_pred, x=x)[key]
    assert found["task"] == task and ("<img" in page.html) == (label != "features")
    assert_close(found["values"]["b"][key]["value"], expected)
    assert ("worst" in found) == (label not in ("queries", "neighbours", "features", "survival"))


def test_a_task_in_doubt_is_asked_for():
    for y_true, y_pred in (DATA["quantiles"], (DATA["tokens"][0], DATA["tokens"][0])):
        with pytest.raises(ValueError, match="Pass `task=`"):
            kme.report(y_true, y_pred)


@pytest.mark.usefixtures("no_pictures")
class TestWithoutPictures:
    def test_it_says_why_a_value_is_missing(self):
        with pytest.warns(kme.InvalidInputWarning, match="from_logits"):
            assert "from_logits=True" in kme.report(LABELS, 9 * SCORES - 4, replicates=20).html

    @pytest.mark.parametrize("how", [{"cluster": "id"}, {"block": 4}])
    def test_it_resamples_clusters_and_blocks_as_compare_does(self, how):
        y_true, a = DATA["regression"]
        x, b = {"id": np.arange(96) // 3, "site": np.arange(96) % 2}, a[::-1]
        page = kme.report(y_true, {"a": a, "b": b}, ["mae"], x, "site", **how)
        found = kme.compare("mae", y_true, a, b, x=x, **how)
        assert f"{found.low:+.3f} to {found.high:+.3f}" in page.html
        assert found.low != kme.compare("mae", y_true, a, b).low

    def test_each_table_has_the_weights_and_each_models_own_column_and_threshold(self):
        weights = 1 + 9 * (np.arange(96) % 4 == 0)
        models, cuts = {"old": SCORES**2, "new": SCORES}, {"old": 0.5, "new": 0.4}
        options = {"sample_weight": weights, "class_names": ["no", "yes"], "threshold": cuts}
        rows = rows_of(kme.report(LABELS, models, ["f1"], X, "group", **options))

        def cells(scorers, rows=slice(None)):
            return [
                f"{score(LABELS[rows], y[rows] > cuts[name], sample_weight=weights[rows]):.3f}"
                for name, y in models.items()
                for score in scorers
            ]

        by_class = sk.f1_score, sk.precision_score, sk.recall_score
        assert ["metric", "old", "new"] in rows and ["F1", *cells([sk.f1_score])] in rows
        in_group = ["1", *cells([sk.f1_score], GROUP_IDS == 1), "32", str(LABELS[1::3].sum())]
        assert in_group in [[row[0], *row[3:]] for row in rows]
        assert ["yes", str(weights @ LABELS), *cells(by_class)] in rows

    def test_noise_is_no_gain_and_a_group_that_got_worse_is_named(self):
        rng = np.random.default_rng(0)
        labels, site = rng.random(4000) < 0.2, rng.choice(["north", "south"], 4000)
        logits = 2.0 * labels - 2.8 + rng.normal(size=4000)
        noisy = logits + rng.normal(0, 2.5, 4000) * (site == "south")
        models = {"model": special.expit(logits), "copy": special.expit(noisy)}
        found = kme.report(labels, models, x={"site": site}, by="site", replicates=50).to_dict()
        assert (
            found["differences"]["copy"]["recall"]["verdict"]
            == "copy is higher at these thresholds"
        )
        assert re.match(
            "copy is worse than model on ROC AUC.* is worse in site south", found["conclusion"]
        )
        assert "north" not in found["conclusion"] and "better" not in found["conclusion"]

    def test_a_quantity_is_banded_and_tiny_groups_are_folded(self):
        x = {"age": np.r_[np.nan, np.arange(95.0)], "town": np.array([*"a" * 90, *"bbccdd"])}
        groups = {
            by: kme.report(LABELS, SCORES, "brier", x, by, replicates=20).to_dict()["groups"][
                "brier"
            ]
            for by in x
        }
        sizes = {name: own["examples"] for found in groups.values() for name, own in found.items()}
        assert sizes == {
            **{"age 0 to 23": 24, "age 24 to 47": 24, "age 48 to 70": 23, "age 71 to 94": 24},
            **{"age (missing)": 1, "town a": 90, "town (3 groups of under 10)": 6},
        }

    def test_many_classes_show_progress(self, capsys):
        labels = np.arange(2400) % 150
        assert (
            kme.report(labels, np.eye(150)[labels], replicates=8).to_dict()["task"] == "multiclass"
        )
        assert "4/4" in capsys.readouterr().out


def test_the_first_verdict_is_that_of_compare_and_the_others_allow_for_their_number(no_pictures):
    models = {"old": SCORES**1.6, "new": SCORES}
    keys = ["eer", "brier", "log_loss"]
    page = kme.report(LABELS, models, keys, confidence=0.9, margin=0.5)
    first, second, _ = (kme.compare(key, LABELS, *models.values(), confidence=0.9) for key in keys)
    found = page.to_dict()["differences"]["new"]
    assert (found["eer"]["low"], found["eer"]["outcome"]) == (first.low, "no_worse")
    assert 1e-4 < found["brier"]["p_value"] == 2 * second.p_value < 1
    assert "90% interval" in page.html and "95% each" in page.html and second.method in page.html


def test_it_names_the_winner_of_three_and_takes_runs(no_pictures):
    rng = np.random.default_rng(0)
    good = [special.expit(6 * LABELS - 3 + rng.normal(size=96)) for _ in range(3)]
    models = {"old": SCORES[::-1], "new": kme.Runs(good), "mid": SCORES}
    found = kme.report(LABELS, models, "brier").to_dict()
    mean = np.mean([sk.brier_score_loss(LABELS, run) for run in good])
    assert found["conclusion"].startswith(
        f"new has the best Brier score, {mean:.3f}. It is better than old and mid."
    )
    expected = kme.compare("brier", LABELS, models["old"], models["new"])
    assert found["differences"]["new"]["brier"]["high"] == expected.high


def test_a_failed_save_keeps_the_old_file_and_a_suffix_means_what_it_says(no_pictures, tmp_path):
    page, path = kme.report(LABELS, SCORES, "brier"), tmp_path / "page.html"
    path.write_text("old")
    with mock.patch("pathlib.Path.replace", side_effect=OSError), pytest.raises(OSError):
        page.save(path)
    with pytest.raises(ValueError, match='ends in ".html"'):
        page.save(tmp_path / "page.md")
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]
    page.save(tmp_path / "page.json")
    assert json.loads((tmp_path / "page.json").read_text()) == page.to_dict()


@pytest.mark.any_backend
def test_the_worst_examples_show_their_inputs():
    texts = [f"<b>message {row}</b>" for row in range(96)]
    page = kme.report(LABELS, SCORES, "brier", inputs=texts)
    worst = page.to_dict()["worst"][0]["row"]
    assert f"&lt;b&gt;message {worst}&lt;" in page.html
    images = np.random.default_rng(0).random((96, 8, 8, 3), "float32")
    model = keras.Sequential([keras.layers.Flatten(), keras.layers.Dense(1, "sigmoid")])
    for data in ((images, LABELS), [(images[:50], LABELS[:50]), (images[50:], LABELS[50:])]):
        found = kme.predictions(model, data, verbose=0)
        assert (found.inputs == images).all()
    assert found.report("brier", inputs=True).html.count('alt="row ') == 6


@pytest.mark.any_backend
@pytest.mark.filterwarnings("error::UserWarning")
def test_names_in_any_script_are_never_drawn_as_boxes():
    figure = overlay({"猫": ([0, 1], [0, 1])}, {}, None, "best")
    kind, content = re.search('data:image/(.*);base64,(.*)"', figures([figure])).groups()
    if kind == "png":  # A font has it.
        figure.savefig(io.BytesIO())
    assert kind == "png" or "猫" in base64.b64decode(content).decode()


ONES = np.ones(4)


SCORES_B = np.array([0.9, 0.8, 0.1, 0.2], "float32")


@pytest.mark.filterwarnings("error::UserWarning")
def test_a_wrong_column_or_key_is_refused_before_any_scoring():
    with mock.patch("keras_metrics_ext.evaluation.scoring.Scored") as scored:
        with pytest.raises(ValueError, match="no column 'site'"):
            kme.report(ONES, SCORES_B, x={"g": ONES}, by="site")
        with pytest.raises(ValueError, match="key="):
            kme.compare("f1", ONES, SCORES_B, SCORES_B, key="f2")
    scored.assert_not_called()
