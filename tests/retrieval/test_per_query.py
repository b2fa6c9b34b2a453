"""Per query."""

import numpy as np
import pytest
from sklearn import metrics as sk

import keras_metrics_ext as kme
from tests.support.data import DATA
from tests.support.helpers import (
    assert_close,
)


def test_queries_keep_their_ids_and_take_several_cuts():
    y_true, y_pred = DATA["relevance"]
    order = np.random.default_rng(0).permutation(y_true.size)
    for ids in (2**60 + np.arange(96), np.array([f"user {i}" for i in range(96)])):
        metric = kme.PerQuery(kme.NDCG([2, 5]), "user")
        for rows in np.split(order, 4):
            metric.update_state(
                y_true.ravel()[rows], y_pred.ravel()[rows], x={"user": ids[rows // 6]}
            )
        assert list(metric.result()) == ["per_query_ndcg/2", "per_query_ndcg/5"]
        assert_close(metric.result(), [sk.ndcg_score(y_true, y_pred, k=k) for k in (2, 5)])
    with pytest.warns(kme.InvalidInputWarning, match="too large to keep exactly"):
        kme.PerQuery("mrr", "user")([1, 0], [0.2, 0.4], x={"user": np.full(2, 1e9, "float32")})
