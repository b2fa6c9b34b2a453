"""The size of the state."""

import numpy as np
import pytest

import keras_metrics_ext as kme


@pytest.mark.parametrize(
    ("make", "argument"),
    [
        (lambda: kme.ROCAUC(num_bins=2**20), "num_bins"),
        (lambda: kme.Bootstrap(kme.ROCAUC(num_bins=64)), "replicates"),
        (lambda: kme.ConfusionMatrix(), "2,048 classes"),
        (lambda: kme.EpochMetric(np.dot, max_samples=10**9), "max_samples"),
    ],
)
def test_state_past_a_limit_is_refused_before_it_is_allocated(make, argument):
    metric = make()
    with pytest.raises(ValueError, match=argument):
        metric.update_state([0, 1], np.full((2, 3000), 1 / 3000))
    assert not metric.variables
