"""Surfaces."""

import functools
from unittest import mock

import numpy as np
import pytest

import keras_metrics_ext as kme
from keras_metrics_ext.backend import device
from tests.support import peers
from tests.support.cases import REFERENCES
from tests.support.data import DATA
from tests.support.helpers import (
    assert_close,
    in_one_step,
    number,
    traced,
)

RNG = np.random.default_rng(0)


def both_ways(make, y_true, y_pred):
    """The first value on the host, which the framework's own kernels must give too."""
    y_true, y_pred = np.asarray(y_true), np.asarray(y_pred)
    on_host = np.ravel(number(make()(y_true, y_pred)))[0]
    assert_close(np.ravel(number(in_one_step(make(), y_true, y_pred)))[0], on_host, 1e-4)
    return on_host


@pytest.mark.filterwarnings("error::UserWarning")
def test_an_axis_of_length_one_is_no_depth():
    masks = [(x == 1).astype("float32") for x in peers.shapes(4, (12, 12), seed=3)]
    expected = REFERENCES["assd"](masks[0], np.eye(2)[masks[1].astype(int)], None)
    assert_close(
        both_ways(lambda: kme.AverageSurfaceDistance(task="binary"), *(x[:, None] for x in masks)),
        expected,
    )


@pytest.mark.filterwarnings("error::UserWarning")
def test_padding_moves_no_distance():
    y_true = np.full((1, 64, 64), 255)
    y_true[:, :16, :16] = 0
    y_true[:, 4:8, 4:8] = 1
    make = functools.partial(kme.HausdorffDistance, 95, ignore_class=255)
    assert_close(both_ways(make, y_true, np.zeros((1, 64, 64, 1))), 16 * np.sqrt(2))


@pytest.mark.filterwarnings("error::UserWarning")
def test_each_image_may_have_its_own_spacing():
    y_true, y_pred = (x[2:8] for x in DATA["masks"])
    for spacing in (RNG.uniform(0.5, 2, (6, 2)), RNG.uniform(0.5, 2, 6)):
        each = [
            REFERENCES["hausdorff"](t[None], p[None], None, spacing=s, average=None)
            for t, p, s in zip(y_true, y_pred, spacing, strict=True)
        ]
        expected = np.nanmean(np.nanmean(each, axis=0))
        assert_close(kme.hausdorff(y_true, y_pred, spacing="mm", x={"mm": spacing}), expected)
        with mock.patch.object(type(device), "searches_faster_on_host", lambda self: False):
            score = traced(lambda t, p, mm: kme.hausdorff(t, p, spacing="mm", x={"mm": mm}))
            assert_close(score(y_true, y_pred, spacing.astype("float32")), expected)


def test_a_volume_with_no_channel_axis_keeps_its_spacing(channels_first):
    y_true, y_pred = np.zeros((2, 1, 4, 5, 6))
    y_true[0, 0, 0, 0] = y_pred[0, 3, 0, 0] = 1
    assert_close(kme.hausdorff(y_true, y_pred, task="binary", spacing=(5, 1, 1)), 15)


def awkward_masks(size):
    """Blobs, then an empty pair, a miss, a false alarm, single pixels, and masks at the border."""
    y_true, y_pred = peers.shapes(9, size, classes=3)
    y_true[3:], y_pred[3:] = 0, 0
    y_true[4, 2:5, 2:5] = y_pred[5, 1:3, 1:3] = 1
    y_true[6].flat[0] = y_pred[6].flat[-1] = y_true[7].flat[20] = y_pred[7].flat[20] = 2
    y_true[8], y_pred[8, :, :4] = 1, 1
    return y_true, y_pred


@pytest.mark.parametrize("on_the_device", [False, True])
@pytest.mark.parametrize(("size", "spacing"), [((21, 17), None), ((7, 10, 9), (2.5, 0.7, 1.0))])
def test_surfaces_equal_monais(size, spacing, on_the_device, monkeypatch):
    y_true, y_pred = awkward_masks(size)
    cases = [
        ("hausdorff", {}),
        ("hausdorff", {"percentile": 95}),
        ("assd", {}),
        ("surface_dice", {"tolerance": 1.4}),
    ]
    expected = [
        np.nanmean(peers.monai_surfaces(key, y_true, y_pred, 3, spacing, **o), axis=0)
        for key, o in cases
    ]

    def score(y_true, y_pred):
        options = {"spacing": spacing or 1, "num_classes": 3, "average": None}
        return [getattr(kme, key)(y_true, y_pred, **o, **options) for key, o in cases]

    monkeypatch.setattr(type(device), "searches_faster_on_host", lambda self: False)
    found = (traced(score, jit_compile=True) if on_the_device else score)(y_true, y_pred)
    assert_close([number(x) for x in found], expected)


def test_binary_and_multilabel_masks_and_void_pixels():
    y_true, y_pred = awkward_masks((21, 17))
    expected = np.nanmean(
        peers.monai_surfaces("hausdorff", y_true, y_pred, 3, percentile=95), axis=0
    )
    assert_close(kme.hd95(y_true == 1, (y_pred == 1)[..., None]), expected[0])
    assert_close(
        kme.hd95(*(np.eye(3)[y][..., 1:] for y in (y_true, y_pred)), task="multilabel"),
        expected.mean(),
    )
    void = np.arange(17) > 12
    expected = np.nanmean(
        peers.monai_surfaces("assd", y_true[..., :13], y_pred[..., :13], 3), axis=0
    ).mean()
    assert_close(
        kme.assd(np.where(void, 255, y_true), y_pred, num_classes=3, ignore_class=255), expected
    )
    with pytest.raises(ValueError, match="maps with two or three axes"):
        kme.hd95(*DATA["binary"])
