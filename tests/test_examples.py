"""The examples run, and print the numbers that their references do."""

import re
import runpy
import sys

import keras
import numpy as np
import pandas as pd
import pytest

from tests.support.events import read_scalars
from tests.support.helpers import ROOT, assert_close, only_on

pytestmark = only_on("tensorflow")
PAIRS = ["pairs.csv", "--text", "question1", "question2", "--label", "is_duplicate"]


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run_example(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *arguments])
        runpy.run_path(str(ROOT / "examples" / name), run_name="__main__")
        return capsys.readouterr().out

    return run_example


def after(label, output):
    return [float(value) for value in re.findall(rf"{label} +(\d+\.\d+)", output)]


def test_quickstart(run, tmp_path):
    output = run("quickstart.py")
    assert after("in History", output) == after("scikit-learn", output)
    assert after("in History", output)[0] > after("averaged per batch", output)[0] > 0
    logged = read_scalars(tmp_path / "logs" / "quickstart" / "validation")["epoch_f1"]
    assert_close(logged, after("val_f1", output), 1e-4)  # Four decimals are printed.


def test_custom_metrics(run):
    output = run("custom_metrics.py")
    assert_close(after("in History", output), after("scikit-learn", output))
    assert all(after(key, output) for key in ("best_cost/threshold", "mcc", "f1/low"))


def test_regression(run):
    pairs = np.array(re.findall(r"val_\w+ +(\S+) +(\S+)", run("regression.py")), float)
    assert len(pairs) == 4
    assert_close(pairs[:, 0], pairs[:, 1], 2e-5)  # Five decimals are printed.


def test_digits(run, tmp_path, monkeypatch):
    fit = keras.Sequential.fit  # Each epoch draws the same dozen pictures, so two are enough.
    monkeypatch.setattr(keras.Sequential, "fit", lambda *a, **k: fit(*a, **k | {"epochs": 2}))
    output = run("digits.py")
    eight = re.search(r"eight +\S+ +\S+ +(\S+)", output)[1]
    assert after("'eight':", output) == pytest.approx([float(eight)], abs=0.006)
    pictures = {path.name for path in (tmp_path / "logs" / "digits").glob("*.png")}
    assert pictures == {"confusion_matrix.png", "history.png"}


def test_groups(run, tmp_path):
    output = run("groups.py")
    pairs = np.array(re.findall(r"(0\.\d{5}) +(0\.\d{5})", output), float)
    assert len(pairs) == 3
    assert_close([*pairs[:, 0], *after("worst:", output)], [*pairs[:, 1], pairs[:, 1].min()], 2e-5)
    assert (tmp_path / "logs" / "groups" / "groups.png").exists()


def test_segmentation_keeps_the_best_epoch(run):
    output = run("segmentation.py", "--epochs", "3")
    assert_close(after("has hd95", output), [min(after("val_hd95:", output))], 1e-4)
    assert after("and Dice", output)[0] > 0.8


def test_two_towers_stop_by_the_catalog(run):
    output = run("two_towers.py", "--epochs", "3")
    assert after("kept epoch", output) == after("all scores", output)
    assert after("kept epoch", output) == [max(after("val_catalog_recall_at_k:", output))]
    assert after("kept epoch", output)[0] > 0.1


@pytest.mark.parametrize("separator", [";", "\t"])
def test_text_classifier_reads_other_separators_and_letter_cases(tmp_path, monkeypatch, separator):
    table = pd.DataFrame({"Text": ["a, b; c", "d"], " LABEL": ["0", "1"]})
    table.to_csv(tmp_path / "table.csv", sep=separator, index=False)
    script = runpy.run_path(str(ROOT / "examples" / "text_classifier.py"))
    monkeypatch.setattr(sys, "argv", ["", str(tmp_path / "table.csv")])
    read = script["read_table"](script["parse_arguments"]())
    assert read[["text", "label"]].to_numpy().tolist() == table.to_numpy().tolist()


def write_pairs(folder, **changes):
    rng = np.random.default_rng(0)
    labels = rng.integers(0, 2, 400)
    words = np.array(["why not", "how, then", 'who "else"', "où ça", ""])
    table = {
        "question1": rng.choice(words, 400),
        "question2": np.where(labels ^ (rng.random(400) < 0.1), "the same", "another one"),
        "is_duplicate": labels,
    }
    pd.DataFrame(table | changes).to_csv(folder / "pairs.csv", index=False)


@pytest.mark.parametrize("flags", [[], ["--scikeras"]], ids=str)
def test_text_classifier_keeps_the_best_epoch(run, tmp_path, flags):
    write_pairs(tmp_path)
    output = run("text_classifier.py", *PAIRS, "--epochs", "3", *flags)
    (reloaded,) = after("evaluate", output)
    assert [reloaded] == after("scikit-learn", output)
    assert 0.5 < max(after("val_f1", output)) == pytest.approx(reloaded, abs=1e-4)


@pytest.mark.parametrize(
    ("changes", "arguments", "message"),
    [
        ({}, ["pairs.csv"], "one column 'text'.*question1"),
        ({}, ["absent.csv"], "absent.csv"),
        ({"is_duplicate": [0, "maybe"] * 200}, PAIRS, "row 2 has 'maybe'"),
        ({"is_duplicate": 0}, PAIRS, "rows each"),
        ({"question1": "", "question2": ""}, PAIRS, "no words"),
    ],
)
def test_text_classifier_refuses_in_one_line(run, tmp_path, changes, arguments, message):
    write_pairs(tmp_path, **changes)
    with pytest.raises(SystemExit, match=rf"^error: .*{message}.*\Z"):
        run("text_classifier.py", *arguments)
