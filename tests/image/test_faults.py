"""Each kind of bad input here is loud, and its advice works."""

import numpy as np

from keras_metrics_ext.image.faults import BAD_PIXEL, DARK_IMAGES, OTHER_SCALE, UPPER_HALF
from tests.support.advice import Given, assert_that_the_advice_works, every_finding_of, row

IMAGES = np.random.default_rng(0).random((2, 12, 12, 1)) * 0.9


NOISY = IMAGES + 0.05


PSNR = 10 * np.log10(1 / 0.05**2)


ROWS = {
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
