"""Each kind of bad input here is loud, and its advice works."""

import numpy as np

from keras_metrics_ext.inputs.conventions import UNKNOWN
from keras_metrics_ext.regression.faults import (
    BAD_SCALE,
    CONSTANT_SERIES,
    NO_LEVELS,
    OUT_OF_DOMAIN,
    ZERO_TARGET,
)
from tests.support.advice import Given, assert_that_the_advice_works, every_finding_of, row

ROWS = {
    NO_LEVELS: row(
        Given("crps", [2.0], [[1.0, 2.0, 4.0]]), "`CRPS(alpha=", 2 * 0.3 / 3, alpha=[0.1, 0.5, 0.9]
    ),
    OUT_OF_DOMAIN: row(Given("rmsle", [1.0], [-2.0]), "bound the model's output", 0, y_pred=[1.0]),
    BAD_SCALE: row(
        Given("mase", [1, 2], [3, 2], {"scale": "s", "x": {"s": np.array([2.0, -1])}}),
        "the naive forecast's",
        0.5,
        x={"s": np.array([2.0, 1])},
    ),
    CONSTANT_SERIES: row(
        Given(
            "mase",
            [1, 2],
            [3, 2],
            {"scale": "s", "x": {"s": np.array([2.0, 0])}, "said": {"convention": UNKNOWN}},
        ),
        "names them",
        1,
        sample_weight=np.array([1, 0]),
    ),
    ZERO_TARGET: row(Given("mape", [0, 2], [1, 3]), "`ignore_class=0`", 0.5, ignore_class=0),
}


@every_finding_of("regression")
def test_following_the_advice_gives_the_right_number_quietly(kind):
    assert_that_the_advice_works(kind, *ROWS[kind])
