"""Each kind of bad input here is loud, and its advice works."""

import numpy as np

import keras_metrics_ext as kme
from keras_metrics_ext.retrieval.faults import (
    BAD_CATALOG_ID,
    BAD_ITEM,
    BAD_NEIGHBOR_LABEL,
    BAD_RELEVANCE,
    BAD_RETRIEVED_ID,
    IDS_AS_SCORES,
)
from tests.support.advice import Given, assert_that_the_advice_works, every_finding_of, row

NAN = np.nan


TABLE = np.eye(3)


ROWS = {
    BAD_RELEVANCE: row(
        Given("mrr", [[0, 1, -1]], [[0.5, 0.4, 0.9]]), "`ignore_class=`", 0.5, ignore_class=-1
    ),
    BAD_ITEM: row(Given("mrr", [50], [[40, 50, 60]]), "`from_ids=True`", 0.5, from_ids=True),
    BAD_RETRIEVED_ID: row(
        Given("mrr", [1], [[0.5, 0.4]], {"from_ids": True}),
        "Leave `from_ids` out",
        0.5,
        from_ids=False,
    ),
    BAD_NEIGHBOR_LABEL: row(
        Given(kme.Neighbors(kme.HitRate(k=1)), [0, 0, NAN], TABLE),
        "`ignore_nan=True`",
        1,
        ignore_nan=True,
    ),
    BAD_CATALOG_ID: row(
        Given(kme.Catalog("mrr", TABLE), [3], TABLE[2:]), "a row of `items`, from 0", 1, y_true=[2]
    ),
    IDS_AS_SCORES: row(
        Given(kme.RecallAtK(k=3), [[11, 12, 13]], [[40, 50, 60]]),
        "`from_ids=True`",
        0,
        from_ids=True,
    ),
}


@every_finding_of("retrieval")
def test_following_the_advice_gives_the_right_number_quietly(kind):
    assert_that_the_advice_works(kind, *ROWS[kind])
