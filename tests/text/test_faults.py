"""Each kind of bad input here is loud, and its advice works."""

import numpy as np

from keras_metrics_ext.text.faults import (
    BAD_TOKEN,
    CTC_FRAMES,
    OWN_PADDING,
    PADDED_LABELS,
    PAST_THE_END,
    START_TOKEN,
    STARTS_WITH_END,
)
from tests.support.advice import Given, assert_that_the_advice_works, every_finding_of, row


def one_hot(ids, count=9):
    return np.eye(count)[np.array(ids)]


ROWS = {
    BAD_TOKEN: row(Given("wer", [[5, 6]], [[5, 6, -100]]), "`pad_id=`", 0, pad_id=-100),
    OWN_PADDING: row(
        Given("wer", [[5, 6, 7, -100, -100]], [[5, 6, 7, 0, 0]], {"ignore_class": -100}),
        "`pad_id=`",
        0,
        pad_id=0,
    ),
    PADDED_LABELS: row(
        Given("wer", [[5, 6, 0, 0]], [[5, 7, 0, 0]]), "`ignore_class=0`", 0.5, ignore_class=0
    ),
    START_TOKEN: row(
        Given("wer", [[5, 6, 7]], [[1, 5, 6, 7]]), "`special_ids=", 0, special_ids=[1]
    ),
    STARTS_WITH_END: row(
        Given("wer", [[5, 6, 7, 2]], [[2, 5, 6, 7, 2]], {"end_id": 2}),
        "`special_ids=",
        0,
        special_ids=[2],
    ),
    PAST_THE_END: row(
        Given("wer", [[5, 6, 7, 0, 0]], one_hot([[5, 6, 7, 3, 4]]), {"ignore_class": 0}),
        "`teacher_forced=True`",
        0,
        teacher_forced=True,
    ),
    CTC_FRAMES: row(
        Given("cer", [[5, 6, 7]], one_hot([[5, 5, 0, 6, 0, 0, 7, 7]])),
        "`ctc_blank=`",
        0,
        ctc_blank=0,
    ),
}


@every_finding_of("text")
def test_following_the_advice_gives_the_right_number_quietly(kind):
    assert_that_the_advice_works(kind, *ROWS[kind])
