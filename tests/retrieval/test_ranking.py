"""Ranking."""

import numpy as np
import pytest
from sklearn import metrics as sk

import keras_metrics_ext as kme
from tests.support.cases import REFERENCES
from tests.support.data import DATA
from tests.support.helpers import assert_close, with_mask


@pytest.mark.parametrize(
    "key", ["ndcg", "mrr", "mean_ap", "precision_at_k", "recall_at_k", "hit_rate"]
)
def test_padded_lists_equal_short_ones(key):
    y_true, y_pred = DATA["relevance"]
    real = np.random.default_rng(0).permuted(np.tile(np.arange(6) < 4, (len(y_true), 1)), axis=1)
    expected = REFERENCES[key](y_true[real].reshape(-1, 4), y_pred[real].reshape(-1, 4), None, k=3)
    function, scores = getattr(kme, key), np.where(real, y_pred, np.nan)
    assert_close(function(np.where(real, y_true, -1), scores, k=3, ignore_class=-1), expected)
    assert_close(function(y_true, with_mask(scores[..., None], real), k=3), expected)


def test_a_constant_score_earns_nothing_from_ties():
    y_true, y_pred = np.eye(4)[[0, 3]], np.zeros((2, 4))
    assert_close(kme.hit_rate(y_true, y_pred, k=3), 0)
    assert_close(kme.ndcg(y_true, y_pred), sk.ndcg_score(y_true, y_pred))
