"""Concordance."""

import numpy as np
import pytest

import keras_metrics_ext as kme
from tests.support.helpers import assert_close, in_one_step, number


def both_ways(make, y_true, y_pred):
    """The first value on the host, which the framework's own kernels must give too."""
    y_true, y_pred = np.asarray(y_true), np.asarray(y_pred)
    on_host = np.ravel(number(make()(y_true, y_pred)))[0]
    assert_close(np.ravel(number(in_one_step(make(), y_true, y_pred)))[0], on_host, 1e-4)
    return on_host


@pytest.mark.filterwarnings("error::UserWarning")
def test_predicted_times():
    y_true = np.array([[5, 1], [8, 1], [9, 0]])
    assert both_ways(lambda: kme.ConcordanceIndex(predicts="time"), y_true, y_true[:, :1]) == 1
