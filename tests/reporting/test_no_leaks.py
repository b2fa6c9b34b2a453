"""What users send to others holds no input and no side column, unless they asked for it."""

import json
import zipfile

import keras
import numpy as np
import pandas as pd
import pytest

import keras_metrics_ext as kme
from keras_metrics_ext.reporting.sections import examples

COUNT = 60
RNG = np.random.default_rng(0)
LABELS = np.arange(COUNT) % 2
SCORES = RNG.random(COUNT)
# Each is exact in float32, and stays recognizable when it is rounded for a page.
ID_NUMBER, FEATURE, TARGET = 731957.0, 864213.0, 592864.0
TABLE = pd.DataFrame(
    {
        "email": [f"SECRET{i}@example.org" for i in range(COUNT)],
        "number": ID_NUMBER,
        "site": np.where(np.arange(COUNT) < 30, "north", "south"),
    },
    pd.Index([f"PATIENT{i}" for i in range(COUNT)], name="patient"),
)
TEXTS = np.array([f"MESSAGE {i}" for i in range(COUNT)])
WORDS = ("SECRET", "PATIENT", "MESSAGE", "731957")


def words_in(page, folder):
    """Return the markers in the saved page, and check that its JSON has the same ones."""
    page.save(folder / "page.html")
    page.save(folder / "page.json")
    texts = [(folder / name).read_text() for name in ("page.html", "page.json")]
    found = [{word for word in WORDS if word in text} for text in texts]
    assert found[0] == found[1] and json.loads(texts[1]) == page.to_dict()
    return found[0]


def from_predictions(**options):
    labels = pd.Series(LABELS, TABLE.index)
    found = kme.Predictions(labels, SCORES, x=TABLE, inputs=TEXTS)
    return found.report(["log_loss"], replicates=20, **options)


@pytest.mark.any_backend
@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, set()),
        ({"by": "site"}, set()),
        ({"inputs": True}, {"MESSAGE"}),
        ({"inputs": TEXTS}, {"MESSAGE"}),
        ({"columns": "email"}, {"SECRET"}),
        ({"columns": ["index", "number"]}, {"PATIENT", "731957"}),
        ({"columns": ["patient"]}, {"PATIENT"}),
    ],
)
def test_a_report_shows_only_what_was_named(options, expected, tmp_path):
    assert words_in(from_predictions(**options), tmp_path) == expected


@pytest.mark.any_backend
def test_the_function_follows_the_same_rule(tmp_path):
    page = kme.report(LABELS, SCORES, ["log_loss"], TABLE, "site", replicates=20)
    assert not words_in(page, tmp_path) and "north" in page.html
    with pytest.raises(ValueError, match="`columns` must be among.*'email'"):
        kme.report(LABELS, SCORES, x=TABLE, columns=["mail"])
    with pytest.raises(ValueError, match="Only `Predictions.report`"):
        kme.report(LABELS, SCORES, inputs=True)


@pytest.mark.any_backend
def test_no_image_is_drawn_unless_it_was_named(monkeypatch):
    drawn = []
    draw = examples.example_picture
    monkeypatch.setattr(examples, "example_picture", lambda *a: drawn.append(a[2]) or draw(*a))
    photos = RNG.random((COUNT, 16, 16))
    found = kme.Predictions(LABELS, SCORES, x={"photo": photos}, inputs=photos)
    found.report(["log_loss"], replicates=20)
    assert not drawn
    for options in ({"inputs": True}, {"columns": "photo"}):
        found.report(["log_loss"], replicates=20, **options)
        assert drawn.pop().shape == (16, 16)


def contents_of(folder):
    for path in (path for path in folder.rglob("*") if path.is_file()):
        yield path.read_bytes()
        if path.suffix == ".keras":
            archive = zipfile.ZipFile(path)
            yield from map(archive.read, archive.namelist())


@pytest.mark.filterwarnings("ignore")
def test_model_files_and_tensorboard_logs_hold_no_data(tmp_path):
    inputs = {name: keras.Input((1,), name=name) for name in ("feature", "number", "site")}
    model = keras.Model(inputs, keras.layers.Dense(1)(inputs["feature"] * 1e-6))
    metrics = ["spearman", "median_absolute_error", kme.ByGroup("mae", "site", [0, 1])]
    model.compile("sgd", "mae", metrics=[*metrics, kme.Bootstrap("rmse", cluster="number")])
    x = {
        "feature": np.r_[FEATURE, RNG.random(COUNT - 1)],
        "number": np.r_[ID_NUMBER, np.arange(COUNT - 1)],
        "site": LABELS,
    }
    y = np.r_[TARGET, RNG.random(COUNT - 1)]
    logs = tmp_path / "logs"
    callbacks = [keras.callbacks.TensorBoard(logs), kme.TensorBoardPlots(logs)]
    model.fit(x, y, validation_data=(x, y), verbose=0, callbacks=callbacks)
    for name in ("model.keras", "model.h5", "model.weights.h5"):
        (model.save_weights if "weights" in name else model.save)(tmp_path / name)
    spellings = [
        spelling
        for marker in (FEATURE, ID_NUMBER, TARGET)
        for spelling in (b"%d" % marker, np.float32(marker).tobytes(), np.float64(marker).tobytes())
    ]
    contents = list(contents_of(tmp_path))
    assert len(contents) > 6
    assert not [each for each in spellings if any(each in content for content in contents)]
