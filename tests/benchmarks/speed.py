"""The benchmarks. Each takes a mode, and yields `(case, {contender: milliseconds})`."""

import itertools
from importlib.util import find_spec

import keras
import numpy as np
from keras import ops
from sklearn.metrics import roc_auc_score

import keras_metrics_ext as kme
from keras_metrics_ext.backend import device
from tests.benchmarks.steps import compiled, medians, metric_step

PIXELS, TOKENS = (262_144, 21), (512, 32_000)
TEN_COUNTS = [
    "f1",
    "precision",
    "recall",
    "accuracy",
    "specificity",
    "mcc",
    "kappa",
    "jaccard",
    "balanced_accuracy",
    "npv",
]


def binary(samples):
    rng = np.random.default_rng(0)
    labels = (rng.random((samples, 1)) < 0.3).astype("float32")
    return labels, (1 / (1 + np.exp(1 - 2 * labels + rng.normal(size=labels.shape)))).astype(
        "float32"
    )


def classes(samples, count):
    rng = np.random.default_rng(0)
    scores = rng.random((samples, count), "float32")
    return rng.integers(0, count, samples, "int32"), scores / scores.sum(axis=1, keepdims=True)


def one_hot(labels, count):
    rows = np.zeros((len(labels), count), "float32")
    rows[np.arange(len(labels)), labels] = 1
    return rows


def _torchmetrics_step(case, y_true, y_pred):
    import torch
    from torchmetrics import classification

    if y_pred.shape[1] > 1:
        peer = classification.MulticlassF1Score(y_pred.shape[1])
    else:
        # Binned, so that its state is constant too; 200 thresholds, as in the built-in.
        peer = (
            classification.BinaryAUROC(thresholds=200)
            if "AUC" in case
            else classification.BinaryF1Score()
        )
    batch = torch.as_tensor(y_pred), torch.as_tensor(y_true).long()
    return lambda: (peer.update(*batch), peer.compute())


def large(mode):
    """The large cases against the built-in, the floor and torchmetrics."""
    for case, ours, built_in, (y_true, y_pred) in (
        ("binary F1", kme.F1Score(), keras.metrics.F1Score(threshold=0.5), binary(2**20)),
        ("ROC AUC", kme.ROCAUC(), keras.metrics.AUC(), binary(2**20)),
        ("macro F1, pixels", kme.F1Score(), keras.metrics.F1Score("macro"), classes(*PIXELS)),
        ("macro F1, tokens", kme.F1Score(), keras.metrics.F1Score("macro"), classes(*TOKENS)),
    ):
        dense = y_true if y_true.ndim == 2 else one_hot(y_true, y_pred.shape[1])
        steps = {
            "ours": metric_step(mode, ours, y_true, y_pred, resets=case == "ROC AUC"),
            "built-in": metric_step(mode, built_in, dense, y_pred),
            "floor": compiled(mode, lambda x: ops.sum(x), y_pred),
        }
        times = medians(steps, rounds=21)
        if mode == "torch" and find_spec("torchmetrics") and device.is_on_cpu():
            peer = {"ours": steps["ours"], "peer": _torchmetrics_step(case, y_true, y_pred)}
            paired = medians(peer, rounds=1)
            times["torchmetrics"] = times["ours"] * paired["peer"] / paired["ours"]
        yield case, times


def small(mode):
    """F1 at batch size 128."""
    peers = {"ours": kme.F1Score(), "built-in": keras.metrics.F1Score(threshold=0.5)}
    steps = {name: metric_step(mode, metric, *binary(128)) for name, metric in peers.items()}
    yield "binary F1, batch 128", medians(steps, rounds=41)


def launches(mode):
    """Not times, but the operations that an update and a result launch on torch's device path."""
    if mode != "torch":
        return
    from tests.benchmarks.fields import balls
    from tests.support.accelerators.for_torch import watch_step

    words = np.random.default_rng(0).integers(1, 1000, (2, 32, 100))
    for case, batch, metrics in (
        ("F1", binary(2**16), [keras.metrics.F1Score(threshold=0.5), kme.F1Score()]),
        ("ROC AUC", binary(2**16), [keras.metrics.AUC(), kme.ROCAUC()]),
        ("error rate, 100 tokens", words, [kme.ErrorRate(ignore_class=0)]),
        ("ROUGE-L, 100 tokens", words, [kme.RougeL(ignore_class=0)]),
        ("hd95, 4 of 256^2", balls(4, (256, 256)), [kme.HausdorffDistance(95)]),
    ):
        counts = [len(watch_step(metric, *batch).names) for metric in metrics]
        yield (
            f"launches, {case}",
            dict(zip(("built-in", "ours")[-len(counts) :], counts, strict=True)),
        )


def collection(mode):
    """Ten count metrics in a Collection against one."""
    peers = {"one": kme.F1Score(), "ten": kme.Collection(TEN_COUNTS)}
    batch = classes(*PIXELS)
    yield (
        "Collection, pixels",
        medians({k: metric_step(mode, m, *batch) for k, m in peers.items()}, 25),
    )


def large_steps(mode):
    """Ten times the samples, the classes or the room for rows."""
    for case, make, batches in (
        ("binary F1, samples", kme.F1Score, (binary(100_000), binary(1_000_000))),
        (
            "ROC AUC, samples",
            lambda: kme.ROCAUC(num_bins=8192),
            (binary(100_000), binary(1_000_000)),
        ),
        ("macro F1, samples", kme.F1Score, (classes(26_214, 21), classes(*PIXELS))),
        ("macro F1, classes", kme.F1Score, (classes(512, 3_200), classes(*TOKENS))),
    ):
        steps = (metric_step(mode, make(), *batch) for batch in batches)
        yield case, medians(dict(zip(("once", "ten times"), steps, strict=True)))


def _epoch(model, x, y):
    return lambda: model.fit(x, y, batch_size=128, shuffle=False, verbose=0)


def _compiled_model(mode, layers, metrics):
    model = keras.Sequential(layers)
    model.compile(
        "adam", "binary_crossentropy", metrics=metrics, jit_compile=mode in ("tf-xla", "jax")
    )
    return model


def kept_rows(mode):
    """An epoch of 200 small steps with room for few rows, and for many."""
    y, x = binary(200 * 48)
    steps = {}
    for room in (10_000, 10_000_000):
        layers = [keras.Input((1,)), keras.layers.Dense(1, "sigmoid")]
        model = _compiled_model(mode, layers, [kme.EpochMetric(roc_auc_score, max_samples=room)])
        steps[f"{room:.0e}"] = lambda model=model: model.fit(x, y, batch_size=48, verbose=0)
    yield "EpochMetric, max_samples", medians(steps, rounds=11)


def _twelve_built_ins():
    plain = ["AUC", "Precision", "Recall", "BinaryAccuracy", "BinaryIoU"]
    counts = ["TruePositives", "FalsePositives", "TrueNegatives", "FalseNegatives"]
    return [
        *(getattr(keras.metrics, name)() for name in plain + counts),
        keras.metrics.AUC(curve="PR"),
        keras.metrics.F1Score(threshold=0.5),
        keras.metrics.FBetaScore(beta=2.0, threshold=0.5),
    ]


TWELVE = [kme.ROCAUC, kme.AveragePrecision, *(getattr(kme, key) for key in TEN_COUNTS)]


def added(mode):
    """What twelve metrics add to an epoch of 35 steps, on a model too small to hide it."""
    y, x = binary(4480)
    epochs = {}
    for name, metrics in (("none", None), ("built-ins", _twelve_built_ins()), ("ours", TWELVE)):
        layers = [keras.Input((1,)), keras.layers.Dense(1, "sigmoid")]
        epochs[name] = _epoch(_compiled_model(mode, layers, metrics), x, y)
    times = medians(epochs, rounds=31)
    yield "added by twelve", {name: times[name] - times["none"] for name in ("built-ins", "ours")}


def epoch(mode):
    """An epoch of the text example's network on 5,000 features, with twelve metrics and none."""
    y, _ = binary(4480)
    x = np.random.default_rng(0).random((len(y), 5000), "float32") / 100
    steps = {}
    for name, metrics in (
        ("none", None),
        ("twelve", TWELVE),
        ("collected", [kme.Collection(TWELVE)]),
        ("built-ins", _twelve_built_ins()),
    ):
        layers = [keras.Input((5000,))]
        for units in (512, 128):
            layers += [keras.layers.Dense(units, "relu"), keras.layers.Dropout(0.5)]
        layers.append(keras.layers.Dense(1, "sigmoid"))
        steps[name] = _epoch(_compiled_model(mode, layers, metrics), x, y)
    yield "epoch of the text MLP", medians(steps, rounds=41)


def changing_lengths(mode):
    """Batches whose length is new at every step, where a recompile would show."""
    if mode != "tf-graph":
        return
    import tensorflow as tf

    def step(metric, lengths):
        graph = tf.function(metric.__call__, input_signature=[tf.TensorSpec((None, 1))] * 2)
        return lambda: graph(y_true[: (length := next(lengths))], y_pred[:length])

    y_true, y_pred = map(tf.constant, binary(2**20))
    for case, lengths in (("about 1M", range(2**20, 2**19, -8)), ("about 128", range(64, 192))):
        peers = {"ours": kme.F1Score(), "built-in": keras.metrics.F1Score(threshold=0.5)}
        steps = {name: step(metric, itertools.cycle(lengths)) for name, metric in peers.items()}
        yield f"F1, new lengths, {case}", medians(steps)


BENCHMARKS = [
    large,
    small,
    launches,
    collection,
    large_steps,
    kept_rows,
    added,
    epoch,
    changing_lengths,
]
