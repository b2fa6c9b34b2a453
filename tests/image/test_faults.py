"""Each kind of bad input here is loud, and its advice works."""

import numpy as np

from keras_metrics_ext.image.faults import (
    BAD_PIXEL,
    DARK_IMAGES,
    OTHER_SCALE,
    TWO_SCALES,
    UPPER_HALF,
)
from tests.support.advice import Given, assert_that_the_advice_works, every_finding_of, row

IMAGES = np.random.default_rng(0).random((2, 12, 12, 1)) * 0.9


NOISY = IMAGES + 0.05


PSNR = 10 * np.log10(1 / 0.05**2)


BYTES = np.array([[0.0], [102], [204]])
ROWS = {
    TWO_SCALES: row(Given("fid", BYTES, BYTES / 255 + 0.1), "by 255", 0.01, y_true=BYTES / 255),
    BAD_PIXEL: row(
        Given("psnr", 255 * IMAGES, 255 * NOISY), "`max_value=255`", PSNR, max_value=255
    ),
    DARK_IMAGES: row(
        Given("psnr", IMAGES, NOISY, {"max_value": 255}), "`max_value=1`", PSNR, max_value=1
    ),
    UPPER_HALF: row(
        Given("psnr", IMAGES, NOISY, {"value_range": (-1, 1)}),
        "`value_range=(0, 1)`",
        PSNR,
        value_range=(0, 1),
    ),
    OTHER_SCALE: row(Given("psnr", IMAGES, 255 * NOISY), "divide them by 255", PSNR, y_pred=NOISY),
}


@every_finding_of("image")
def test_following_the_advice_gives_the_right_number_quietly(kind):
    assert_that_the_advice_works(kind, *ROWS[kind])
