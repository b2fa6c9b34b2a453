"""Several processes on the loopback address: Dask's workers, and torch's. Linux only."""

import concurrent.futures
import pickle
import socket
import sys
import tempfile
import time

import keras
import numpy as np

import keras_metrics_ext as kme
from keras_metrics_ext.evaluation.on_dask import summary_of
from tests.benchmarks.footprint import resident_mib
from tests.benchmarks.steps import seconds
from tests.support.helpers import run_python
from tests.support.on_processes import start

PARTITIONS, ROWS, GROUPS = 100, 2_000_000, 4


def _partition(index):
    import pandas as pd

    rng = np.random.default_rng(index)
    labels = (rng.random(ROWS, "float32") < 0.1).astype("int8")
    scores = 1 / (1 + np.exp(1 - 2 * labels - rng.standard_normal(ROWS, "float32")))
    groups = rng.integers(0, GROUPS, ROWS, "int8")
    return pd.DataFrame({"label": labels, "score": scores, "group": groups})


def _metrics():
    return [kme.ByGroup(key, "group", range(GROUPS)) for key in ("f1", "roc_auc")]


def _peak():
    return resident_mib("VmHWM")


def _score_files(folder, workers):
    """Seconds, and the peaks of the client and of the fullest worker in MiB."""
    import dask.dataframe as dd
    from dask import distributed

    options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with (
        distributed.LocalCluster(n_workers=int(workers), **options) as cluster,
        distributed.Client(cluster) as client,
    ):
        client.run(_metrics)  # Importing is not timed.
        table = dd.read_parquet(folder)
        taken = seconds(lambda: kme.evaluate(_metrics(), table.label, table.score, x=table))
        return taken, _peak(), max(client.run(_peak).values())


def dask_workers(mode):
    """F1 and ROC AUC of 200 million rows in Parquet, overall and by group."""
    if mode != "jax":  # NumPy does this work, and JAX takes the least memory to import.
        return
    with tempfile.TemporaryDirectory() as folder:
        for index in range(PARTITIONS):
            _partition(index).to_parquet(f"{folder}/{index}.parquet", use_dictionary=False)
        runs = {
            f"{count} workers": run_python("-m", __name__, "files", folder, count).stdout.split()
            for count in (1, 2)
        }
    for place, case in enumerate(("200M rows, seconds", "the client's MiB", "a worker's MiB")):
        yield case, {name: float(figures[place]) for name, figures in runs.items()}
    rows = _partition(0)
    sizes = {
        name: len(pickle.dumps(summary_of(metric, None, rows.label, None, rows, rows.score))) / 1024
        for name, metric in (
            ("f1", kme.F1Score()),
            ("roc_auc", kme.ROCAUC()),
            ("both by group", kme.Collection(_metrics())),
        )
    }
    yield "a partition's summary, KiB", sizes


def _torch_steps(rank, port):
    """Milliseconds for a step with the built-in and with ours, with the epoch's end shared out."""
    start(int(rank), port)
    rows = _partition(int(rank))[: 100 * 256]
    x, y = (rows[[name]].to_numpy("float32") for name in ("score", "label"))
    models = []
    for metric in (keras.metrics.AUC(), kme.ROCAUC()):
        models.append(keras.Sequential([keras.Input((1,)), keras.layers.Dense(1, "sigmoid")]))
        models[-1].compile("sgd", "binary_crossentropy", metrics=[metric])

    def epoch(model):
        begun = time.perf_counter()
        model.fit(x, y, 256, verbose=0)
        return 1e3 * (time.perf_counter() - begun) / 100

    return np.median([[epoch(model) for model in models] for _ in range(8)][1:], axis=0)


def torch_processes(mode):
    if mode != "torch":
        return
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]

    def process(rank):
        return run_python("-m", __name__, "torch", rank, port, OMP_NUM_THREADS="1").stdout

    with concurrent.futures.ThreadPoolExecutor() as pool:
        times = map(float, next(pool.map(process, (0, 1))).splitlines()[-1].split())
    yield "ROC AUC, two processes", dict(zip(("built-in", "ours"), times, strict=True))


BENCHMARKS = [dask_workers, torch_processes]

if __name__ == "__main__":
    print(*{"files": _score_files, "torch": _torch_steps}[sys.argv[1]](*sys.argv[2:]))
