"""Panoptic."""

from unittest import mock

import numpy as np
import pytest

import keras_metrics_ext as kme
from keras_metrics_ext.backend import device
from tests.support.cases import REFERENCES
from tests.support.data import DATA
from tests.support.helpers import assert_close, in_one_step, number

any_backend = pytest.mark.any_backend


def test_volumes_void_pixels_and_large_ids():
    y_true, y_pred = (x[:8].astype("int32") for x in DATA["instances"])
    expected = REFERENCES["pq"](y_true[..., :8], y_pred[..., :8], None)
    y_true[..., 8:] = -1
    volumes = [np.stack([x, x], axis=1) for x in (y_true, np.where(y_pred > 0, y_pred + 2**25, 0))]
    assert_close(kme.PanopticQuality(ignore_class=-1)(*volumes), expected)
    with mock.patch.object(type(device), "searches_faster_on_host", lambda self: False):
        assert_close(in_one_step(kme.PanopticQuality(ignore_class=-1), *volumes), expected)


@any_backend
def test_an_overlap_of_just_a_half_is_no_match():
    assert number(kme.pq([[[1, 1, 1, 1]]], [[[2, 2, 0, 0]]])) == 0
