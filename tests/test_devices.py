"""The same number on any number of devices."""

import concurrent.futures
import json
import os
import pickle
import socket

import keras
import numpy as np
import pytest
from scipy import special, stats
from sklearn import metrics as sk

import keras_metrics_ext as kme
from tests.support.helpers import BACKEND, assert_close, only_on, run_python
from tests.support.on_devices import GROUPS, LABELS, QUERIES, SCORES, TWIN_ERRORS, make_metrics

EXPECTED = {
    "f1": sk.f1_score(LABELS, SCORES > 0.5),
    "roc_auc": sk.roc_auc_score(LABELS, SCORES),
    "r2": sk.r2_score(LABELS, SCORES),
    "max_error": sk.max_error(LABELS, SCORES),
    "spearman": stats.spearmanr(LABELS, SCORES[:, 0])[0],
    "roc_auc_score": sk.roc_auc_score(LABELS, SCORES),
    "mcc": sk.matthews_corrcoef(LABELS, SCORES > 0.5),
}
_HALVES = [(LABELS[g == GROUPS], SCORES[g == GROUPS, 0]) for g in (0, 1)]
_RATES = [sk.confusion_matrix(y, p > 0.5, normalize="true")[:, 1] for y, p in _HALVES]
BY_SIDE = {
    "roc_auc/b": sk.roc_auc_score(*_HALVES[1]),
    "equalized_odds": np.ptp(_RATES, axis=0).max(),
    "per_query_ndcg": sk.ndcg_score(*(x.reshape(-1, 6).T for x in (LABELS, SCORES)), k=3),
    "per_example_mae": sk.mean_absolute_error(LABELS, SCORES),
}
# A cluster's rows are on both devices, and its interval is the one that a single device gives.
_CLUSTERED = kme.Bootstrap(kme.Jaccard(name="in_clusters"), cluster="query")
BY_SIDE |= kme.evaluate(_CLUSTERED, LABELS, SCORES, x={"query": QUERIES})


def launch(*arguments):
    flags = "--xla_force_host_platform_device_count=2" if BACKEND == "jax" else ""
    return run_python(
        "-m",
        "tests.support.on_devices",
        *arguments,
        check=False,
        XLA_FLAGS=f"{os.environ['XLA_FLAGS']} {flags}",
    )


@pytest.mark.slow
def test_two_devices(tmp_path):
    launches = {
        "tensorflow": [["mirrored"]],
        "jax": [["data_parallel"]],
        "torch": [["ddp", rank, tmp_path / "meeting"] for rank in (0, 1)],
    }
    with concurrent.futures.ThreadPoolExecutor() as pool:
        outputs = list(pool.map(lambda arguments: launch(*arguments), launches[BACKEND]))
    for output in outputs:
        needed = {"tensorflow": (3, 10), "torch": (3, 16)}.get(BACKEND, (3, 0))
        if tuple(map(int, keras.__version__.split(".")[:2])) < needed:
            assert (
                "cannot be right here" in output.stderr and "Upgrade to Keras 3." in output.stderr
            )
            continue
        assert output.returncode == 0, output.stderr[-4000:]
        assert "Warning: `" not in output.stderr
        logs = json.loads(output.stdout.splitlines()[-1])
        assert_close([logs[f"side_{key}"] for key in BY_SIDE], list(BY_SIDE.values()), 1e-6)
        for prefix in ("", "val_"):
            assert_close([logs[prefix + key] for key in EXPECTED], list(EXPECTED.values()), 1e-6)
        # Replicas that drew alike would give an interval 1.41 times as wide.
        width = 2 * special.ndtri(0.975) * TWIN_ERRORS.std() / len(TWIN_ERRORS) ** 0.5
        assert logs["bias/high"] - logs["bias/low"] == pytest.approx(width, rel=0.08)


def test_a_worker_process_pickles_its_metrics(tmp_path):
    launch("worker", 40, tmp_path / "metrics.pickle")
    theirs = pickle.loads((tmp_path / "metrics.pickle").read_bytes())
    for metric, other in zip(make_metrics(), theirs, strict=True):
        metric.update_state(LABELS[:40], SCORES[:40])
        metric.merge_state([other])
        result = metric.result()
        assert_close(
            result[metric.name] if isinstance(result, dict) else result, EXPECTED[metric.name], 1e-6
        )


@only_on("torch", "jax")
def test_two_processes_read_one_value(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]

    def process(rank):
        done = run_python("-m", "tests.support.on_processes", rank, port, tmp_path)
        return json.loads(done.stdout.splitlines()[-1])

    with concurrent.futures.ThreadPoolExecutor() as pool:
        first, second = pool.map(process, (0, 1))
    expected = EXPECTED | {"true_positives": np.sum(LABELS[SCORES[:, 0] > 0.5])}
    for found in (first, second):
        for prefix in ("", "val_same_", "val_unequal_", "val_empty_"):
            assert_close(
                [found["logs"][prefix + key] for key in expected], list(expected.values()), 1e-6
            )
        assert_close(found["objects"], list(expected.values()), 1e-6)
        assert BACKEND != "torch" or not found["summed at each step"]
        assert found["support"] == len(LABELS)
        assert list(found["joined"].values()) == [LABELS.tolist()] * 3
        assert found["inside"]["step"] == [3, 4, 5, 6, 7]
        assert_close(found["inside"]["val_inside"], [EXPECTED["f1"]] * 5)
        assert BACKEND != "torch" or found["sampled"] == SCORES[:101, 0].tolist()
    assert_close(
        [first["alone"], first["logs"]["val_alone"]],
        [EXPECTED["f1"], sk.recall_score(LABELS, SCORES > 0.5)],
    )
    assert [folder.name for folder in tmp_path.iterdir()] == ["0"]
    if BACKEND == "torch":
        assert "across_processes=False" in first["timeout"] and first["own rows"] == 51


@only_on("tensorflow")
@pytest.mark.slow
def test_two_tensorflow_workers_read_one_value():
    with socket.create_server(("127.0.0.1", 0)) as a, socket.create_server(("127.0.0.1", 0)) as b:
        ports = a.getsockname()[1], b.getsockname()[1]

    def process(rank):
        done = run_python("-m", "tests.support.on_workers", rank, *ports)
        return json.loads(done.stdout.splitlines()[-1])

    with concurrent.futures.ThreadPoolExecutor() as pool:
        workers = list(pool.map(process, (0, 1)))
    assert [found["is first"] for found in workers] == [True, False]
    for found in workers:
        assert_close(list(found["logs"].values()), [EXPECTED["f1"], EXPECTED["roc_auc"]], 1e-6)
        assert found["rows"] == len(LABELS)


@only_on("torch")
def test_a_keras_that_does_not_sum_over_torch_processes_is_refused(monkeypatch):
    monkeypatch.setattr("keras_metrics_ext.backend.on_torch.torch_distributed", object)
    monkeypatch.setattr(keras, "__version__", "3.15.1")
    with pytest.raises(ValueError, match="Upgrade to Keras 3.16"):
        kme.F1Score().update_state(LABELS, SCORES)
