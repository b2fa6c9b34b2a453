"""Each kind of bad input here is loud, and its advice works."""

from keras_metrics_ext.survival.faults import BAD_EVENT
from tests.support.advice import Given, assert_that_the_advice_works, every_finding_of, row

ROWS = {
    BAD_EVENT: row(
        Given("c_index", [[1, 5], [1, 8]], [0.9, 0.1]),
        "time, then event",
        1,
        y_true=[[5, 1], [8, 1]],
    ),
}


@every_finding_of("survival")
def test_following_the_advice_gives_the_right_number_quietly(kind):
    assert_that_the_advice_works(kind, *ROWS[kind])
