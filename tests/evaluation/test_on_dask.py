"""Partitions give the values of the whole, on Dask's own scheduler and on a cluster."""

import os

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn import metrics as sk

import keras_metrics_ext as kme
from tests.support.data import DATA, FRACTIONS, REPEATS, N
from tests.support.delong import delong, two_models
from tests.support.helpers import assert_close
from tests.support.wrappers import GROUP_IDS, WRAPPED, X

dask = pytest.importorskip("dask")
da, dd = map(pytest.importorskip, ("dask.array", "dask.dataframe"))
pytestmark = pytest.mark.any_backend
LABELS, SCORES = DATA["binary"]
ALL = np.arange(N)
CHUNKS = (1, 0, 30, 65)


def lazy(array, rows=CHUNKS):
    return da.from_array(array, (rows, *array.shape[1:]))


def lazy_columns():
    return {name: lazy(column) for name, column in X.items()}


@pytest.mark.filterwarnings(
    "ignore:.*binned scores", "ignore::keras_metrics_ext.UndefinedMetricWarning"
)
@pytest.mark.parametrize(
    "case", [c for c in WRAPPED if c.label.startswith("Bootstrap-ByGroup")], ids=str
)
def test_each_kind_of_statistic(case):
    y_true, y_pred = case.arrays
    found = kme.evaluate(case.make("m"), lazy(y_true), lazy(y_pred, 40), REPEATS, lazy_columns())
    expected = case.expected("m", np.repeat(ALL, REPEATS))
    assert_close([found[key] for key in expected], list(expected.values()))


def test_a_frame_is_read_once_and_its_partitions_may_lack_a_class_or_a_group():
    rows = np.argsort(LABELS)
    words = np.array(["ham", "spam"])
    table = pd.DataFrame(
        {"label": words[LABELS], "score": SCORES[:, 0], "guess": words[1 * (SCORES[:, 0] > 0.5)]}
    )
    table = table.iloc[rows].assign(site=np.repeat(["a", "b", "a"], 32), weight=FRACTIONS)
    reads = []
    frame = dd.from_map(
        lambda start: reads.append(start) or table[start : start + 24],
        range(0, 120, 24),
        meta=table[:0],
    )
    options = {"class_names": ["ham", "spam"]}
    found = kme.evaluate(["f1", "roc_auc"], frame.label, frame.score, frame.weight, **options)
    assert sorted(reads) == [0, 24, 48, 72, 96]
    assert_close(
        found["roc_auc"], sk.roc_auc_score(LABELS[rows], table.score, sample_weight=FRACTIONS)
    )
    found = kme.evaluate("macro_f1", frame.label, frame.guess, x=frame, by="site")
    assert_close(
        found["macro_f1/b"], sk.f1_score(table.label[32:64], table.guess[32:64], average="macro")
    )
    expected = sk.classification_report(
        table.label, table.guess, sample_weight=FRACTIONS, output_dict=True
    )
    for y_pred, given in ((frame.guess, {}), (frame.score, options)):
        report = kme.classification_report(
            frame.label, y_pred, sample_weight=frame.weight, **given
        ).to_dict()
        assert all(report[key] == pytest.approx(expected[key]) for key in expected)
    with pytest.raises(ValueError, match="partitioned alike"):
        kme.evaluate("f1", frame.label, frame.repartition(npartitions=2).score)


def test_a_verdict_on_partitions():
    y_true, a, b = two_models(np.random.default_rng(0), 20_000, 0.05)
    found = kme.compare("roc_auc", *(lazy(x, 3000) for x in (y_true, a, b)))
    assert_close([found.a, found.b], [sk.roc_auc_score(y_true, x) for x in (a, b)])
    # 2,000 buckets leave a width a standard error of 1.6%.
    assert found.high - found.low == pytest.approx(delong(y_true, a, b)[0], rel=0.05)


def test_a_failed_partition_fails_the_call():
    broken = lazy(SCORES, 48).map_blocks(lambda block: 1 / 0, meta=SCORES[:0])
    with pytest.raises(ZeroDivisionError):
        kme.evaluate("f1", LABELS, broken)


@pytest.mark.slow
def test_a_cluster_that_loses_a_worker(tmp_path):
    distributed = pytest.importorskip("distributed")
    marker = str(tmp_path / "killed")

    def fatal_once(block, block_id=None):
        if block_id[0] == 5 and not os.path.exists(marker):
            open(marker, "w").close()
            os._exit(1)
        return block

    options = {
        "n_workers": 2,
        "threads_per_worker": 1,
        "host": "127.0.0.1",
        "dashboard_address": None,
    }
    metrics = ["true_positives", "roc_auc", "r2", "max_error", "spearman", kme.Bootstrap("mcc")]
    with distributed.LocalCluster(**options) as cluster, distributed.Client(cluster):
        scores = lazy(SCORES, 12).map_blocks(fatal_once, meta=SCORES[:0])
        found = kme.evaluate(metrics, LABELS, scores, x={"group": GROUP_IDS}, by="group")
    assert os.path.exists(marker)
    for ending, rows in (("", ALL), ("/1", ALL[GROUP_IDS == 1])):
        y_true, y_pred = LABELS[rows], SCORES[rows, 0]
        expected = {
            "true_positives": np.sum(y_true[y_pred > 0.5]),
            "roc_auc": sk.roc_auc_score(y_true, y_pred),
            "r2": sk.r2_score(y_true, y_pred),
            "max_error": sk.max_error(y_true, y_pred),
            "spearman": stats.spearmanr(y_true, y_pred)[0],
            "mcc": sk.matthews_corrcoef(y_true, y_pred > 0.5),
        }
        assert_close([found[key + ending] for key in expected], list(expected.values()))
