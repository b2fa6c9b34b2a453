"""PSNR and SSIM."""

import functools

import numpy as np
import pytest
from skimage import metrics as skimage

import keras_metrics_ext as kme
from tests.support.cases import REFERENCES
from tests.support.data import DATA
from tests.support.helpers import assert_close, in_one_step, number, tensor, with_mask

RNG = np.random.default_rng(0)


def both_ways(make, y_true, y_pred):
    """The first value on the host, which the framework's own kernels must give too."""
    y_true, y_pred = np.asarray(y_true), np.asarray(y_pred)
    on_host = np.ravel(number(make()(y_true, y_pred)))[0]
    assert_close(np.ravel(number(in_one_step(make(), y_true, y_pred)))[0], on_host, 1e-4)
    return on_host


@pytest.mark.filterwarnings("error::UserWarning")
def test_overshoots_and_other_ranges_give_scikit_images_values():
    y_true = RNG.random((2, 12, 12, 1))
    y_pred = y_true + RNG.normal(0, 0.05, y_true.shape)
    assert y_pred.max() > 1
    for options, scale in (({}, lambda x: x), ({"value_range": (-1, 1)}, lambda x: 2 * x - 1)):
        pairs = [(scale(a[..., 0]), scale(b[..., 0])) for a, b in zip(y_true, y_pred, strict=True)]
        span = {"data_range": scale(1) - scale(0)}
        wang = {"gaussian_weights": True, "use_sample_covariance": False}
        for cls, expected in (
            (kme.PSNR, [skimage.peak_signal_noise_ratio(*pair, **span) for pair in pairs]),
            (kme.SSIM, [skimage.structural_similarity(*pair, **span, **wang) for pair in pairs]),
        ):
            make = functools.partial(cls, **options)
            assert_close(both_ways(make, scale(y_true), scale(y_pred)), np.mean(expected))


@pytest.mark.filterwarnings("error::UserWarning")
def test_one_image_with_no_batch_axis_is_refused():
    image = RNG.random((32, 32, 3))
    with pytest.raises(ValueError, match=r"`y_pred\[None\]`"):
        kme.psnr(image, 0.9 * image)
    expected = skimage.peak_signal_noise_ratio(image, 0.9 * image)
    assert_close(kme.psnr(image[None], 0.9 * image[None]), expected)
    with pytest.raises(ValueError, match="a batch axis"):
        kme.ssim(image, image)


def test_images_in_bytes_in_volumes_and_with_masks():
    rng = np.random.default_rng(0)
    for shape in ((3, 50, 45), (2, 12, 333), (2, 12, 13, 14, 1)):
        # Flat and bright, where float32 cancels.
        y_true = rng.integers(250, 256, shape).astype("uint8")
        y_pred = np.clip(y_true + rng.normal(0, 1, shape), 0, 255).astype("float32")
        pair = [x.reshape(*shape[:4], 1) for x in (y_true, y_pred)]
        for function in (kme.psnr, kme.ssim):
            for hold in (np.asarray, tensor):
                assert_close(
                    function(hold(y_true), hold(y_pred), max_value=255),
                    REFERENCES[function.__name__](*pair, None, 255),
                    2e-5,
                )
            with pytest.warns(kme.InvalidInputWarning, match="max_value=255"):
                assert np.isnan(number(function(y_true, y_pred)))
    y_true, y_pred = (x[:4] for x in DATA["images"])
    masked = with_mask(y_pred, np.broadcast_to(np.arange(13) < 12, (4, 12, 13)))
    for function in (kme.psnr, kme.ssim):
        assert_close(
            function(y_true, masked),
            REFERENCES[function.__name__](y_true[:, :, :12], y_pred[:, :, :12], None),
        )
    with pytest.warns(kme.UndefinedMetricWarning, match="without any error"):
        assert number(kme.psnr(y_true, y_true)) == np.inf
