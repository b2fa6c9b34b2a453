"""Each row of docs/migrating.md, beside its old tool. `.ci/run` installs those tools."""

import importlib
import importlib.util
import json
import sys

import numpy as np
import pytest
from keras import metrics as old

import keras_metrics_ext as kme
from tests.support.helpers import assert_close, number, only_on, run_python
from tests.support.keras_2_tools import (
    CLASSES,
    ESTIMATES,
    FLAGS,
    ITEMS,
    ONE_HOT,
    RIGHT_IDS,
    ROWS,
    SCORES,
    TARGETS,
)

pytestmark = pytest.mark.any_backend
BINARY, DENSE, SPARSE = (FLAGS, SCORES), (ONE_HOT, ROWS), (CLASSES, ROWS)
NUMBERS = TARGETS[:, None], ESTIMATES[:, None]
LABELS = {"task": "multilabel"}
# Keras puts scores into 200 bins.
BINNED = 0.02


def ours(metric, *data):
    return np.squeeze(list(kme.evaluate(metric, *data).values()))


def theirs(metric, *data):
    return np.squeeze(number(metric(*data)))


SAME = [
    (old.F1Score(threshold=0.5), kme.F1Score(), BINARY),
    (old.F1Score(), kme.F1Score(average=None), DENSE),
    (old.FBetaScore("macro", beta=2.0), kme.FBetaScore(2.0), DENSE),
    (old.Precision(thresholds=0.6), kme.Precision(thresholds=0.6), BINARY),
    (old.Recall(thresholds=0.4), kme.Recall(thresholds=0.4, average="micro"), DENSE),
    (old.Precision(), kme.Precision(average="micro", **LABELS), DENSE),
    (old.BinaryAccuracy(), kme.Accuracy(), BINARY),
    (old.CategoricalAccuracy(), kme.Accuracy(), DENSE),
    (old.SparseCategoricalAccuracy(), kme.Accuracy(), SPARSE),
    (old.TopKCategoricalAccuracy(2), kme.TopKAccuracy(2), DENSE),
    (old.SparseTopKCategoricalAccuracy(2), kme.TopKAccuracy(2), SPARSE),
    (old.MeanIoU(3, sparse_y_pred=False), kme.Jaccard(average="macro"), SPARSE),
    (old.IoU(3, [1, 2], sparse_y_pred=False), kme.Jaccard(labels=[1, 2]), SPARSE),
    (old.BinaryIoU(), kme.Jaccard(average="macro"), BINARY),
    (old.R2Score(class_aggregation=None), kme.R2Score(multioutput="raw_values"), DENSE),
    (old.RootMeanSquaredError(), kme.RootMeanSquaredError(), NUMBERS),
    (old.RootMeanSquaredError(), kme.RootMeanSquaredError(multioutput="pooled"), DENSE),
    (old.PearsonCorrelation(axis=0), kme.PearsonCorrelation(), NUMBERS),
    (old.ConcordanceCorrelation(axis=0), kme.ConcordanceCorrelation(), NUMBERS),
]
NEARLY = [
    (old.AUC(), kme.ROCAUC(), BINARY),
    (old.AUC(), kme.ROCAUC(average="micro"), DENSE),
    (old.AUC(multi_label=True), kme.ROCAUC(), DENSE),
    (old.AUC(curve="PR"), kme.AveragePrecision(), BINARY),
    (old.RecallAtPrecision(0.7), kme.RecallAtPrecision(0.7), BINARY),
    (old.PrecisionAtRecall(0.7), kme.PrecisionAtRecall(0.7), BINARY),
    (old.SensitivityAtSpecificity(0.9), kme.RecallAtFPR(0.1), BINARY),
    (old.SpecificityAtSensitivity(0.9), kme.SpecificityAtSensitivity(0.9), BINARY),
]


@pytest.mark.parametrize(
    ("row", "tolerance"), [*((r, 1e-5) for r in SAME), *((r, BINNED) for r in NEARLY)]
)
def test_keras(row, tolerance):
    before, after, data = row
    assert_close(ours(after, *data), theirs(before, *data), tolerance, scale=1)


def test_where_keras_differs():
    # With no threshold, it calls every row of one sigmoid positive.
    assert_close(ours("f1", FLAGS, 0 * SCORES + 1), theirs(old.F1Score(), *BINARY))
    assert_close(1 - ours(kme.HammingLoss(**LABELS), *DENSE), theirs(old.BinaryAccuracy(), *DENSE))
    data = ROWS + 1, ONE_HOT
    assert_close(100 * ours(kme.mape, *data), theirs(old.MeanAbsolutePercentageError(), *data))


def test_keras_rs():
    peer = pytest.importorskip("keras_rs").metrics
    rng = np.random.default_rng(0)
    y_true, y_pred = rng.integers(-1, 3, (50, 6)).astype("float32"), rng.random((50, 6), "float32")
    y_true[:, 0] = 2
    expected = theirs(peer.NDCG(3), y_true, y_pred)
    assert_close(ours(kme.NDCG(3, gain="exponential", ignore_class=-1), y_true, y_pred), expected)
    y_true = np.minimum(y_true, 1)
    expected = theirs(peer.MeanAveragePrecision(), y_true, y_pred)
    assert_close(ours(kme.MeanAveragePrecision(ignore_class=-1), y_true, y_pred), expected)
    data = np.ones((1, 4), "float32"), y_pred[:1, :4]
    assert (
        ours(kme.MeanAveragePrecision(2), *data),
        theirs(peer.MeanAveragePrecision(2), *data),
    ) == (1, 0.5)


def test_extra_keras_metrics():
    peer = pytest.importorskip("extra_keras_metrics")
    renamed = {
        "FallOut": "FalsePositiveRate",
        "MissRate": "FalseNegativeRate",
        "ThreatScore": "Jaccard",
        "MatthewsCorrelationCoefficient": "MatthewsCorrelation",
        # These two compute another formula than their names say.
        "FowlkesMallowsIndex": "BalancedAccuracy",
        "Informedness": "FowlkesMallows",
    }
    for name in (name for name in dir(peer) if name[0].isupper() and not name.endswith("sRatio")):
        expected = theirs(getattr(peer, name)(), *BINARY)
        assert_close(ours(getattr(kme, renamed.get(name, name))(), *BINARY), expected, 1e-4)
    assert_close(ours("true_positives", *BINARY) / 200, theirs(peer.TruePositivesRatio(), *BINARY))


@only_on("tensorflow")
def test_keras_hub(monkeypatch):
    pytest.importorskip("tensorflow_text")
    spec = importlib.util.find_spec("keras_hub") or pytest.skip("needs keras-hub")
    # Its metrics alone: its models need much else, and a Keras of their own time.
    monkeypatch.setitem(sys.modules, "keras_hub", importlib.util.module_from_spec(spec))

    def peer(module, name, **options):
        return getattr(importlib.import_module(f"keras_hub.src.metrics.{module}"), name)(**options)

    true = ["the cat sat on the mat today", "a dog ran over the green hill"]
    said = ["the cat sat on a mat today", "a dog ran over the hill"]
    words = [[text.split() for text in side] for side in (true, said)]
    assert_close(ours("wer", true, said), theirs(peer("edit_distance", "EditDistance"), *words))
    assert_close(ours("bleu", true, said), theirs(peer("bleu", "Bleu"), [[x] for x in true], said))
    assert_close(
        ours("rouge_n", true, said), number(peer("rouge_n", "RougeN")(true, said)["f1_score"])
    )
    assert_close(
        ours("rouge_l", true, said), number(peer("rouge_l", "RougeL")(true, said)["f1_score"])
    )
    data = CLASSES.reshape(20, 10), ROWS.reshape(20, 10, 3)
    assert_close(ours("perplexity", *data), theirs(peer("perplexity", "Perplexity"), *data))
    # It does not smooth, and goes by the shortest reference where sacreBLEU takes the nearest.
    data = [["a b c d e"]], ["a b c x e"]
    assert ours("bleu", *data) > theirs(peer("bleu", "Bleu"), *data) == 0
    data = [["a", "a b c d e f"]], ["a b c d e"]
    assert ours("bleu", *data) < theirs(peer("bleu", "Bleu"), *data) == 1


def test_tools_for_keras_2():
    for name in ("tf_keras", "keras_metrics", "tensorflow_addons", "tensorflow_recommenders"):
        if not importlib.util.find_spec(name):
            pytest.skip(f"needs {name}")
    done = run_python("-m", "tests.support.keras_2_tools", TF_USE_LEGACY_KERAS="1")
    found = json.loads(done.stdout.splitlines()[-1])
    rows = {
        "FactorizedTopK": (kme.Catalog(kme.HitRate(5), ITEMS), RIGHT_IDS, ROWS),
        "binary_precision": (kme.precision, *BINARY),
        "binary_recall": (kme.recall, *BINARY),
        "binary_f1_score": (kme.f1, *BINARY),
        "categorical_f1_score": (kme.F1Score(class_id=2, threshold=0.5), *DENSE),
        "average_recall": (kme.Recall(average="macro", threshold=0.5), *DENSE),
        "F1Score": (kme.F1Score(average="macro", threshold=0.4), *DENSE),
        "FBetaScore": (kme.FBetaScore(2.0), *DENSE),
        "CohenKappa": (kme.CohenKappa(weights="linear"), *DENSE),
        "MCC": (kme.MatthewsCorrelation(), *DENSE),
        "HammingLoss": (kme.HammingLoss(**LABELS), *DENSE),
        "false positives": (kme.FalsePositives(average=None, **LABELS), *DENSE),
        "RSquare": (kme.R2Score(), *NUMBERS),
        "PearsonsCorrelation": (kme.PearsonCorrelation(), *NUMBERS),
        "SpearmansRank": (kme.SpearmanCorrelation(), *NUMBERS),
        "KendallsTauB": (kme.KendallTau(), *NUMBERS),
    }
    for name, row in rows.items():
        is_binned = name in list(rows)[-3:]
        assert ours(*row) == pytest.approx(found[name], rel=BINNED if is_binned else 1e-5), name
