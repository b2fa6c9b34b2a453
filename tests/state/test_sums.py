"""Sums that must keep growing."""

import numpy as np
import pytest

import keras_metrics_ext as kme
from tests.support.helpers import (
    JIT_MODES,
    assert_close,
    echo_model,
    on_device,
)


def test_state_is_linear_in_the_classes():
    def size(metric, classes):
        metric.update_state([0, 1], np.full((2, classes), 1 / classes, "float32"))
        return sum(np.prod(variable.shape) for variable in metric.variables)

    for make in (kme.F1Score, kme.MatthewsCorrelation, lambda: kme.CohenKappa("quadratic")):
        assert size(make(), 5000) < 7 * 5000
    assert size(kme.ROCAUC(max_samples=2), 1000) * 4 < 10 * 2**20
    assert size(kme.ROCAUC(), 1000) * 4 < (10 + 16) * 2**20  # With room for 4 million scores.


def test_one_large_weighted_batch_does_not_drift():
    rng = np.random.default_rng(0)
    y_true, y_pred = rng.integers(0, 3, 2**20), rng.random((2**20, 3), "float32")
    weights = np.full(2**20, 0.1, "float32")
    hits = (y_true == y_pred.argmax(1)).sum() * float(weights[0])
    assert_close(kme.true_positives(y_true, y_pred, sample_weight=weights), hits, 1e-6)
    assert_close(on_device(kme.TruePositives(), y_true, y_pred, weights).result(), hits, 1e-6)


@pytest.mark.parametrize("jit_compile", JIT_MODES)
def test_long_epochs_keep_counting(jit_compile):
    """After a first batch of 2^32, a float32 would not move for any of the others."""
    weights = np.r_[2.0**32, np.full(1023, 100)]
    y_true, y_pred = np.r_[1, np.ones(1023)], np.ones((1024, 1), "float32")
    model = echo_model((1,), weighted_metrics=[kme.TruePositives()], jit_compile=jit_compile)
    logs = model.evaluate(y_pred, y_true, 2, sample_weight=weights, verbose=0, return_dict=True)
    assert_close(logs["true_positives"], weights.sum(), 1e-7)


def test_counts_past_two_to_the_24_are_exact():
    metric = kme.ConfusionMatrix()
    metric.update_state([1], [0.9], sample_weight=2.0**24)
    for _ in range(7):
        metric.update_state([1], [0.9])
    assert metric.matrix()[1, 1] == 2**24 + 7
