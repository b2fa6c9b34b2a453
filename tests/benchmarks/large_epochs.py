"""Epochs of up to 100 million scores in `Model.evaluate`. Linux only."""

import ctypes
import pathlib

import keras
import numpy as np
from scipy import stats

import keras_metrics_ext as kme
from tests.benchmarks.footprint import resident_mib
from tests.benchmarks.speed import binary
from tests.benchmarks.steps import seconds
from tests.support.helpers import echo_model

BATCH = 10**6


class Batches(keras.utils.PyDataset):
    """Views of two arrays, which Keras's adapter for arrays would copy whole."""

    def __init__(self, x, y):
        super().__init__()
        self.x, self.y = x, y

    def __len__(self):
        return len(self.x) // BATCH

    def __getitem__(self, index):
        rows = slice(index * BATCH, (index + 1) * BATCH)
        return self.x[rows], self.y[rows]


def _scores(count, are_logits):
    rng = np.random.default_rng(0)
    y_true = (rng.random(count, "float32") < 0.1).astype("float32")
    logits = rng.standard_normal(count, "float32") + 1.5 * y_true
    logits += np.linspace(-1, 1, count, dtype="float32")  # They drift through the epoch.
    scores = 30 + logits / 10 if are_logits else 1 / (1 + np.exp(-logits))
    return y_true[:, None], scores[:, None]


def _areas(y_true, scores):
    """ROC AUC and average precision, from counts of the scores below each positive's."""
    positives, negatives = (np.sort(scores[y_true == label]) for label in (1, 0))
    below, reached = (np.searchsorted(negatives, positives, side) for side in ("left", "right"))
    found = len(positives) - np.searchsorted(positives, positives)
    precision = found / (found + len(negatives) - below)
    return (below + reached).mean() / 2 / len(negatives), precision.mean()


def _model(mode, metrics):
    return echo_model((1,), metrics, jit_compile=mode in ("tf-xla", "jax"))


def hundred_million(mode):
    """The errors in millionths, and the peak of memory above the inputs."""
    # On any backend, Keras imports TensorFlow when it first builds a metric, if it is installed.
    _model(mode, [keras.metrics.AUC()]).evaluate(Batches(*binary(BATCH)), verbose=0)
    for are_logits in (False, True):
        y_true, scores = _scores(100 * BATCH, are_logits)
        metrics = [cls(from_logits=are_logits) for cls in (kme.ROCAUC, kme.AveragePrecision)]
        ctypes.CDLL(None).malloc_trim(0)  # Or memory that was freed before would hide the peak.
        pathlib.Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
        before = resident_mib("VmRSS")
        values = _model(mode, metrics).evaluate(Batches(scores, y_true), verbose=0)[1:]
        peak = resident_mib("VmHWM") - before
        errors = 1e6 * np.abs(np.subtract(values, _areas(y_true, scores)))
        yield (
            f"100M {'logits near 30' if are_logits else 'probabilities'}",
            {"peak MiB": peak, "ROC AUC error": errors[0], "AP error": errors[1]},
        )


def ten_million_ranks(mode):
    """Spearman's correlation, and its error in millionths."""
    x, noise = np.random.default_rng(0).standard_normal((2, 10 * BATCH, 1), "float32")
    _, value = _model(mode, ["spearman"]).evaluate(Batches(x, x + noise), verbose=0)
    error = abs(value - stats.spearmanr(x[:, 0], (x + noise)[:, 0])[0])
    yield "Spearman of 10M", {"value": value, "error": 1e6 * error}


def large_epoch(mode):
    """100 steps of a million scores, with every transfer and the final value."""
    y_true, scores = binary(100 * BATCH)
    data = Batches(scores, y_true)
    models = {"built-in": _model(mode, [keras.metrics.AUC()]), "ours": _model(mode, ["roc_auc"])}
    rounds = [
        [seconds(lambda m=model: m.evaluate(data, verbose=0)) for model in models.values()]
        for _ in range(4)
    ]
    yield "ROC AUC, 100 steps of 1M", dict(zip(models, 1e3 * np.median(rounds[1:], 0), strict=True))


def exact_peer(mode):
    """torchmetrics' exact AUROC of the same 100 batches, with no model around it."""
    if mode != "torch":
        return
    import torch
    from torchmetrics.classification import BinaryAUROC

    y_true, scores = binary(100 * BATCH)
    ours, data = _model(mode, ["roc_auc"]), Batches(scores, y_true)

    def theirs():
        peer = BinaryAUROC(validate_args=False)
        for index in range(len(data)):
            x, y = (torch.from_numpy(each).ravel() for each in data[index])
            peer.update(x, y.long())
        peer.compute()

    contenders = {"torchmetrics": theirs, "ours": lambda: ours.evaluate(data, verbose=0)}
    yield "exact ROC AUC, 100M", {name: 1e3 * seconds(run) for name, run in contenders.items()}


BENCHMARKS = [hundred_million, ten_million_ranks, large_epoch, exact_peer]
