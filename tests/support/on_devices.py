"""Evaluates every kind of statistic on two CPU devices, or in a worker, and prints the result.

A process of its own, since devices must be set up before a backend starts.
"""

import json
import os
import pickle
import sys

import keras
import numpy as np

# Sorted, so that replicas see different data, and with a last batch that is short.
BATCH, COUNT = 32, 102
_rng = np.random.default_rng(0)
SCORES = np.sort(_rng.integers(1, 64, (COUNT, 1)), axis=0).astype("float32") / 64
LABELS = (_rng.random(COUNT) < SCORES[:, 0]).astype("float32")
GROUPS, QUERIES = np.arange(COUNT) // 3 % 2, np.arange(COUNT) % 6
# Each pair of rows is alike, and so is each half of a batch: equal draws would narrow nothing.
TWIN_ERRORS = (
    np.tile(np.repeat(_rng.normal(size=(20, 1, 8, 1)), 2, axis=2), (1, 2, 1, 1))
    .reshape(-1, 1)
    .astype("float32")
)


def make_metrics():
    from sklearn.metrics import roc_auc_score

    import keras_metrics_ext as kme

    return [
        *(kme.F1Score(), kme.ROCAUC(), kme.R2Score(), kme.MaxError()),
        kme.SpearmanCorrelation(max_samples=200),
        kme.EpochMetric(roc_auc_score, max_samples=200),
        kme.Bootstrap(kme.mcc, seed=0),
    ]


def by_side_columns(rows, batch_size):
    """Wrappers that see the example, its group and its query."""
    import keras_metrics_ext as kme
    from tests.support.helpers import model_with_columns

    metrics = [
        kme.Bootstrap(kme.ByGroup(kme.ROCAUC(max_samples=200), "group", ["a", "b"]), replicates=8),
        kme.Bootstrap(kme.Jaccard(name="in_clusters"), cluster="query"),
        kme.EqualizedOdds("group", ["a", "b"]),
        kme.PerQuery(kme.NDCG(3), "query", max_samples=200),
        kme.PerExample(kme.MeanAbsoluteError()),
    ]
    x = {"y_pred": SCORES[rows], "group": GROUPS[rows], "query": QUERIES[rows]}
    logs = model_with_columns((1,), metrics).evaluate(
        x, LABELS[rows], batch_size, verbose=0, return_dict=True
    )
    return {f"side_{key}": value for key, value in logs.items()}


def run(rows=slice(None), batch_size=BATCH):
    import keras_metrics_ext as kme
    from tests.support.helpers import echo_model

    data = SCORES[rows], LABELS[rows]
    model = echo_model((1,), make_metrics())
    history = model.fit(
        *data, batch_size, 2, verbose=0, validation_data=data, shuffle=False
    ).history
    twins = echo_model((1,), [kme.Bootstrap(kme.bias, replicates=2000, seed=0)])
    errors = TWIN_ERRORS[rows]
    logs = twins.evaluate(errors, 0 * errors, batch_size, verbose=0, return_dict=True)
    logs |= by_side_columns(rows, batch_size)
    print(json.dumps({key: values[-1] for key, values in history.items()} | logs))


def mirrored():
    import tensorflow as tf

    halves = [tf.config.LogicalDeviceConfiguration()] * 2
    tf.config.set_logical_device_configuration(tf.config.list_physical_devices("CPU")[0], halves)
    with tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"]).scope():
        run()


def data_parallel():
    devices = keras.distribution.list_devices("cpu")
    assert len(devices) == 2
    keras.distribution.set_distribution(keras.distribution.DataParallel(devices=devices))
    run()


def ddp(rank, meeting_file):
    import torch

    os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
    torch.distributed.init_process_group(
        "gloo", f"file://{meeting_file}", rank=int(rank), world_size=2
    )
    run(slice(int(rank), None, 2), BATCH // 2)
    torch.distributed.destroy_process_group()


def worker(start, file):
    metrics = make_metrics()
    for metric in metrics:
        metric.update_state(LABELS[int(start) :], SCORES[int(start) :])
    with open(file, "wb") as stream:
        pickle.dump(metrics, stream)


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
