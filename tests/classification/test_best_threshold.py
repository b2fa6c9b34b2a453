"""Best threshold."""

import numpy as np
import pytest
from sklearn import metrics as sk

import keras_metrics_ext as kme
from tests.support.data import DATA, realistic_scores
from tests.support.helpers import assert_close, number

LABELS, SCORES = DATA["binary"]


@pytest.mark.parametrize("logits", [False, True])
@pytest.mark.parametrize("kind", ["balanced", "rare events", "overconfident"])
def test_the_best_threshold_gives_the_best_value(kind, logits):
    y_true, y_pred = realistic_scores(kind, logits, count=20_000)
    result = kme.BestThreshold(kme.F1Score(from_logits=logits))(y_true, y_pred)
    assert list(result) == ["best_f1", "best_f1/threshold"]
    best, threshold = number(result)
    assert_close(kme.f1(y_true, y_pred, threshold=threshold, from_logits=logits), best, 1e-7)
    precision, recall, _ = sk.precision_recall_curve(y_true, y_pred)
    assert_close(best, np.max(2 * precision * recall / (precision + recall + 1e-30)), 1e-3)


@pytest.mark.parametrize(
    ("key", "reference"), [("mcc", sk.matthews_corrcoef), ("accuracy", sk.accuracy_score)]
)
def test_best_threshold_of_other_metrics(key, reference):
    best, threshold = number(kme.BestThreshold(key)(LABELS, SCORES))
    assert_close(best, max(reference(LABELS, t < SCORES) for t in np.unique(SCORES)))
    assert_close(best, reference(LABELS, threshold < SCORES))


def test_best_threshold_refuses_arg_max_decisions():
    with pytest.raises(ValueError, match="arg-max"):
        kme.BestThreshold("f1")(*DATA["multiclass"])
