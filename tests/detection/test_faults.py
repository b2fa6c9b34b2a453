"""Each kind of bad input here is loud, and its advice works."""

import numpy as np

from keras_metrics_ext.detection.faults import (
    BAD_BOX,
    BAD_MASK,
    BAD_OBJECT_CLASS,
    BOX_SCALE,
    ZERO_BOXES,
)
from tests.support.advice import Given, assert_that_the_advice_works, every_finding_of, row

BOX = [[[10, 10, 50, 50, 0]]]


FOUND = [[[10, 10, 50, 50, 0, 0.9]]]


SQUARE = np.pad(np.ones((1, 4, 4, 1)), ((0, 0), (2, 2), (2, 2), (0, 0)))


OBJECT = {"masks": SQUARE[None, ..., 0], "labels": [[0]], "confidence": [[1.0]]}


ROWS = {
    BAD_OBJECT_CLASS: row(
        Given("box_map", [[[10, 10, 50, 50, 1]]], [[[10, 10, 50, 50, 1, 0.9]]], {"num_classes": 1}),
        "from 0, below `num_classes`",
        1,
        num_classes=2,
    ),
    BAD_BOX: row(
        Given("box_map", [[[50, 50, 9, 9, 0]]], [[[50, 50, 9, 9, 0, 0.9]]]),
        "`box_format=`",
        1,
        box_format="xywh",
    ),
    BAD_MASK: row(
        Given("mask_map", OBJECT, OBJECT | {"masks": 0.6 * OBJECT["masks"] - 0.3}),
        "`logits > 0`",
        1,
        y_pred=OBJECT | {"masks": OBJECT["masks"] > 0},
    ),
    ZERO_BOXES: row(
        Given("box_map", [[*BOX[0], [0] * 5]], FOUND),
        "the class -1",
        1,
        y_true=[[*BOX[0], [0, 0, 0, 0, -1]]],
    ),
    BOX_SCALE: row(
        Given("box_map", BOX, [[[0.1, 0.1, 0.5, 0.5, 0, 0.9]]]), "width and height", 1, y_pred=FOUND
    ),
}


@every_finding_of("detection")
def test_following_the_advice_gives_the_right_number_quietly(kind):
    assert_that_the_advice_works(kind, *ROWS[kind])
