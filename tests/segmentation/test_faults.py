"""Each kind of bad input here is loud, and its advice works."""

import numpy as np
from scipy import ndimage

from keras_metrics_ext.segmentation.faults import (
    BAD_INSTANCE,
    BAD_SPACING,
    CODED_CLASSES,
    SEMANTIC_MAP,
    UNKNOWN_CLASS,
)
from tests.support.advice import Given, assert_that_the_advice_works, every_finding_of, row

DOTS = np.kron(np.tile([[1, 0], [0, 0]], (1, 3, 3)), np.ones((2, 2), int))


CELLS = ndimage.label(DOTS[0])[0][None]


SQUARE = np.pad(np.ones((1, 4, 4, 1)), ((0, 0), (2, 2), (2, 2), (0, 0)))


PAIRS = np.stack([DOTS, CELLS], axis=-1)
CODED = np.array([[[1001, 1001, 2001, 2001]]])
ROWS = {
    UNKNOWN_CLASS: row(Given("pq", PAIRS, PAIRS, {"things": [1]}), "`void=`", 1, void=0),
    CODED_CLASSES: row(
        Given("pq", CODED, CODED[..., ::-1]),
        "divmod(ids, 1000)",
        0,
        y_true=np.stack(divmod(CODED, 1000), -1),
        y_pred=np.stack(divmod(CODED[..., ::-1], 1000), -1),
        things=[1, 2],
    ),
    BAD_INSTANCE: row(Given("pq", CELLS, 0.9 * DOTS), "scipy.ndimage.label", 1, y_pred=CELLS),
    BAD_SPACING: row(
        Given(
            "hausdorff", SQUARE, np.roll(SQUARE, 1, 1), {"spacing": "mm", "x": {"mm": np.zeros(1)}}
        ),
        "its pixels' size",
        3,
        x={"mm": np.full(1, 3.0)},
    ),
    SEMANTIC_MAP: row(Given("pq", DOTS, CELLS), "scipy.ndimage.label", 1, y_true=CELLS),
}


@every_finding_of("segmentation")
def test_following_the_advice_gives_the_right_number_quietly(kind):
    assert_that_the_advice_works(kind, *ROWS[kind])
