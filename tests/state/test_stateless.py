"""Keras's stateless interface."""

from sklearn import metrics as sk

import keras_metrics_ext as kme
from tests.support.data import DATA
from tests.support.helpers import (
    assert_close,
)

LABELS, SCORES = DATA["binary"]


F1 = sk.f1_score(LABELS, SCORES > 0.5)


def test_stateless_use():
    metric = kme.Collection([kme.f1, kme.MedianAbsoluteError(max_samples=200)])
    metric.build(LABELS.shape, SCORES.shape)
    state = metric.stateless_update_state([v.value for v in metric.variables], LABELS, SCORES)
    assert_close(metric.stateless_result(state), [F1, sk.median_absolute_error(LABELS, SCORES)])
    assert float(metric.result()["f1"]) == 0
