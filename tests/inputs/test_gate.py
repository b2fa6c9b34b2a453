"""The same data in each container gives one answer at every entry point."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import sparse, special
from sklearn import metrics as sk

import keras_metrics_ext as kme
from keras_metrics_ext.classification.page import ClassesPage
from tests.support.helpers import assert_close

RNG = np.random.default_rng(0)
NAMES = ["low", "mid", "high"]
IDS = RNG.integers(0, 3, 60)
SCORES = np.round(special.softmax(RNG.normal(size=(60, 3)) + np.eye(3)[IDS], axis=1) * 256) / 256
WORDS = np.array(NAMES)[IDS]
F1 = sk.f1_score(IDS, SCORES.argmax(1), average="macro")
SHUFFLED = {name: SCORES[:, NAMES.index(name)] for name in ("high", "low", "mid")}
NUMBERS = [30, 10, 20]


def of_framework(name, values, dtype=None):
    framework = pytest.importorskip(name)
    if name == "torch":
        return framework.tensor(values, dtype=dtype and getattr(framework, dtype))
    return framework.numpy.asarray(values) if name == "jax" else framework.constant(values)


HELD = {
    "lists": lambda: (IDS.tolist(), SCORES.tolist()),
    "NumPy": lambda: (IDS, SCORES),
    "tensorflow": lambda: (of_framework("tensorflow", IDS), of_framework("tensorflow", SCORES)),
    "jax": lambda: (of_framework("jax", IDS), of_framework("jax", SCORES)),
    "torch": lambda: (of_framework("torch", IDS), of_framework("torch", SCORES, "bfloat16")),
    "sparse": lambda: (sparse.coo_matrix(np.eye(3)[IDS]), SCORES),
    "pandas": lambda: (pd.Series(IDS, dtype="Int64"), pd.DataFrame(SCORES)),
    "pandas words": lambda: (pd.Series(WORDS), pd.DataFrame(SHUFFLED)),
    "pandas categories": lambda: (pd.Categorical(WORDS, NAMES), SCORES),
    "pandas one-hot": lambda: (pd.DataFrame(np.eye(3)[IDS], columns=NAMES), pd.DataFrame(SHUFFLED)),
    "pandas rows": lambda: (IDS, pd.Series(list(SCORES))),
    "numbers as categories": lambda: (pd.Categorical(np.take(NUMBERS, IDS), NUMBERS), SCORES),
    "ids as categories": lambda: (pd.Categorical(IDS, [2, 0, 1]), SCORES),
    "ids as columns": lambda: (IDS, pd.DataFrame({str(i): SCORES[:, i] for i in (2, 0, 1)})),
    "numbers as columns": lambda: (
        np.take([0, 10, 1], IDS),
        pd.DataFrame(SCORES, columns=["0", "10", "1"]),
    ),
    "Polars": lambda: (pl.Series(IDS), pl.DataFrame(SCORES)),
    "Polars words": lambda: (pl.Series(WORDS), pl.DataFrame(SHUFFLED)),
    "Polars Enum": lambda: (pl.Series(WORDS, dtype=pl.Enum(NAMES)), pl.Series(SCORES)),
    "Arrow words": lambda: (pa.array(WORDS), pa.table(SHUFFLED)),
    "Arrow dictionary": lambda: (pa.array(WORDS).dictionary_encode(), pa.table(SHUFFLED)),
}


def through_predict(y_true, y_pred):
    found = kme.predictions(None, (IDS, y_true), predict=lambda x: y_pred, batch_size=60, verbose=0)
    return found.evaluate("f1")["f1"]


def of_temperature(y_true, y_pred):
    """It moves no class, so what shows is the log loss that it starts from."""
    before = kme.Temperature().adapt(y_true, y_pred).before["log_loss"]
    return F1 * before / sk.log_loss(IDS, SCORES / SCORES.sum(axis=1, keepdims=True))


ENTRIES = {
    "function": kme.f1,
    "evaluate": lambda *data: kme.evaluate("f1", *data)["f1"],
    "compare": lambda y_true, y_pred: kme.compare("f1", y_true, y_pred, y_pred).b,
    "report": lambda *data: kme.report(*data, "f1", replicates=10).to_dict()["values"]["model"][
        "f1"
    ]["value"],
    "classification_report": lambda *data: kme.classification_report(*data).to_dict()["macro avg"][
        "f1-score"
    ],
    "adapt": of_temperature,
    "predict": through_predict,
}


@pytest.fixture(autouse=True)
def no_pictures(monkeypatch):
    monkeypatch.setattr(ClassesPage, "sections", lambda *_: ())


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("held", HELD)
def test_one_answer(held):
    for name, entry in ENTRIES.items():
        assert float(entry(*HELD[held]())) == pytest.approx(F1, rel=1e-5), name


@pytest.mark.parametrize(
    "hold",
    [lambda x: pa.array(x).dictionary_encode(), lambda x: pl.Series(x, dtype=pl.Categorical)],
)
def test_an_order_of_first_appearance_says_nothing(hold):
    with pytest.raises(ValueError, match="whose order is unknown"):
        kme.evaluate("f1", hold(WORDS.tolist()), SCORES)


def test_the_class_table_decodes_labels_as_evaluate_does():
    chosen = np.array(NAMES)[SCORES.argmax(1)]
    expected = sk.classification_report(WORDS, chosen, output_dict=True)
    for y_pred, options in (
        (SCORES, {"class_names": NAMES}),
        (chosen, {"class_names": NAMES}),
        (chosen, {"target_names": NAMES}),
    ):
        table = kme.classification_report(WORDS, y_pred, **options).to_dict()
        assert all(table[name] == pytest.approx(expected[name]) for name in NAMES)
    with pytest.raises(ValueError, match="ignore_nan"):
        kme.classification_report([None, *WORDS[1:]], chosen)
    table = kme.classification_report([None, *WORDS[1:]], chosen, ignore_nan=True).to_dict()
    assert_close(table["accuracy"], np.mean((chosen == WORDS)[1:]))


def test_a_threshold_follows_the_columns_of_its_scores():
    labels = pd.DataFrame(np.eye(3)[IDS], columns=NAMES)
    by_name, by_place = (kme.Threshold(kme.F1Score(task="multilabel")) for _ in range(2))
    by_name.adapt(labels, pd.DataFrame(SHUFFLED))
    by_place.adapt(labels[list(SHUFFLED)].to_numpy(), pd.DataFrame(SHUFFLED).to_numpy())
    assert_close(by_name.thresholds, by_place.thresholds)


def test_a_metric_object_reads_words_and_columns_by_its_class_names():
    assert_close(kme.F1Score(class_names=NAMES)(WORDS, pd.DataFrame(SHUFFLED)), F1)


@pytest.mark.parametrize("table", [pd.DataFrame, pl.DataFrame, pa.table])
def test_side_columns_of_names_and_dates(table):
    days = np.datetime64("2024-01-01", "us") + np.arange(60) // 2 * np.timedelta64(1, "D")
    x = table(
        {"site": ["a", "b"] * 30, "day": days, "id": np.arange(60) // 2, "gaps": [None, "q"] * 30}
    )
    logs = kme.evaluate(kme.ByGroup("accuracy", "site", ["a", "b"]), IDS, SCORES, x=x)
    assert_close(logs["accuracy/b"], np.mean((SCORES.argmax(1) == IDS)[1::2]))
    by_day, by_id = (
        kme.compare("accuracy", IDS, SCORES, SCORES[::-1], x=x, cluster=c) for c in ("day", "id")
    )
    assert_close(by_day.low, by_id.low)
    for metric in (kme.PerQuery("mrr", "gaps"), kme.Bootstrap("mae", cluster="gaps")):
        with pytest.raises(ValueError, match="30 missing"):
            kme.evaluate(metric, IDS, SCORES[:, 0], x=x)


def test_ragged_labels_beside_ragged_or_padded_scores():
    lengths = RNG.integers(1, 7, 10)
    ids, scores = IDS.reshape(10, 6), SCORES.reshape(10, 6, 3)
    is_real = np.arange(6) < lengths[:, None]
    expected = sk.f1_score(ids[is_real], scores.argmax(-1)[is_real], average="macro")
    labels, rows = (
        [x[:n].tolist() for x, n in zip(side, lengths, strict=True)] for side in (ids, scores)
    )
    assert_close([float(kme.f1(labels, y_pred)) for y_pred in (rows, scores)], [expected] * 2)
