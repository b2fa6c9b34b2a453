"""Each kind of bad input here is loud, and its advice works."""

import keras
import numpy as np
import pytest

import keras_metrics_ext as kme
from keras_metrics_ext.inputs.faults import (
    BAD_FEATURE,
    BAD_GROUP_ID,
    BAD_PREDICTION,
    BAD_TARGET,
    BAD_TERM,
    BAD_WEIGHT,
    INEXACT_ID,
    MISSING_ROWS,
    NOT_ONE_HOT,
    OVERFLOW,
    PARTLY_IGNORED,
    UNDERFLOW,
)
from tests.support.advice import Given, assert_that_the_advice_works, every_finding_of, row

NAN = np.nan


ERRORS = kme.from_ratio(lambda y, p: (keras.ops.abs(y - p) / y, 1), name="relative")


GUARDED = kme.from_ratio(
    lambda y, p: (keras.ops.where(y == 0, 0.0, keras.ops.abs(y - p) / y), 1), name="guarded"
)


ROWS = {
    BAD_WEIGHT: row(
        Given("mae", [1, 2], [2, 2], {"sample_weight": np.array([1, -1])}),
        "0 or more",
        1,
        sample_weight=np.array([1, 0]),
    ),
    BAD_PREDICTION: row(Given("mae", [1, 2], [2, NAN]), "diverged", 0.5, y_pred=[2, 2]),
    BAD_TARGET: row(Given("mae", [1, NAN], [2.0, 2]), "`ignore_nan=True`", 1, ignore_nan=True),
    BAD_TERM: row(Given(ERRORS, [0.0, 2], [1.0, 3]), "`keras.ops.where`", 0.25, metric=GUARDED),
    PARTLY_IGNORED: row(
        Given(ERRORS, [[2.0, -1]], [[3.0, 3]], {"ignore_class": -1}),
        "a trailing axis of 1",
        0.5,
        y_true=[[[2.0], [-1]]],
        y_pred=[[[3.0], [3]]],
    ),
    NOT_ONE_HOT: row(
        Given("micro_f1", [[1, 1, 0]], [[0.9, 0.8, 0.1]]),
        '`task="multilabel"`',
        1,
        task="multilabel",
    ),
    BAD_GROUP_ID: row(
        Given(
            kme.ByGroup("mae", "g", ["a", "b"]),
            [1, 2, 3],
            [2, 3, 4],
            {"x": {"g": np.array([0, 1, 9])}},
        ),
        "no group -1",
        1,
        x={"g": np.array([0, 1, -1])},
    ),
    INEXACT_ID: row(
        Given("mrr", np.float32([2**25]), np.float32([[1, 2**25]]), {"from_ids": True}),
        "Number them from 0",
        0.5,
        y_true=[1],
        y_pred=[[0, 1]],
    ),
    BAD_FEATURE: row(Given("fid", [[0.0], [2]], [[1], [NAN]]), "diverged", 1, y_pred=[[1.0], [3]]),
    OVERFLOW: row(
        Given("mse", np.float32([3e30]), np.float32([0])), "Scale the targets", 9, y_true=[3.0]
    ),
    UNDERFLOW: row(
        Given("mae", [1], [3], {"sample_weight": np.array([1e-25])}),
        "the weights up",
        2,
        sample_weight=np.ones(1),
    ),
}


@every_finding_of("inputs")
def test_following_the_advice_gives_the_right_number_quietly(kind):
    if kind is MISSING_ROWS:
        pytest.skip("It needs a model. tests/state/test_any_size.py follows its advice.")
    assert_that_the_advice_works(kind, *ROWS[kind])
