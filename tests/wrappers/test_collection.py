"""Collection."""

import keras
import numpy as np
import pytest
from sklearn import metrics as sk

import keras_metrics_ext as kme
from keras_metrics_ext.classification.statistics.counts import CountStatistic
from tests.support.data import DATA
from tests.support.helpers import assert_close, number

LABELS, SCORES = DATA["binary"]


def test_collection_computes_each_distinct_statistic_once(monkeypatch):
    calls, summarize = [], CountStatistic.summarize
    monkeypatch.setattr(CountStatistic, "summarize", lambda *a: calls.append(a) or summarize(*a))
    collection = kme.Collection(
        [kme.F1Score(), kme.mcc, "recall", kme.Precision, kme.F1Score(threshold=0.3, name="eager")]
    )
    result = collection(LABELS, SCORES)
    assert len(calls) == 2 and list(result) == ["f1", "mcc", "recall", "precision", "eager"]
    references = (sk.f1_score, sk.matthews_corrcoef, sk.recall_score, sk.precision_score)
    assert_close(
        result, [*(f(LABELS, SCORES > 0.5) for f in references), sk.f1_score(LABELS, SCORES > 0.3)]
    )
    assert_close(collection["mcc"].result(), sk.matthews_corrcoef(LABELS, SCORES > 0.5))


def test_bad_input_spoils_only_the_members_that_it_concerns():
    with pytest.warns(kme.InvalidInputWarning, match="`f1`, `mcc`") as caught:
        result = kme.Collection(["f1", "mcc", "mae"])([0, 1], [0.5, 2])
    assert [warning.category for warning in caught].count(kme.InvalidInputWarning) == 1
    assert np.isnan(number(result)).tolist() == [True, True, False]


def test_collection_refuses_duplicate_keys_and_foreign_metrics():
    with pytest.raises(ValueError, match="twice.*f1"):
        kme.Collection(["f1", kme.F1Score(threshold=0.3)])
    with pytest.raises(ValueError, match="Keras's own go beside it"):
        kme.Collection([keras.metrics.AUC()])
