"""Panoptic."""

import sys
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
    y_true[..., 8:], y_pred[..., 8:] = -1, 0
    volumes = [np.stack([x, x], axis=1) for x in (y_true, np.where(y_pred > 0, y_pred + 2**25, 0))]
    assert_close(kme.PanopticQuality(ignore_class=-1)(*volumes), expected)
    with mock.patch.object(type(device), "searches_faster_on_host", lambda self: False):
        assert_close(in_one_step(kme.PanopticQuality(ignore_class=-1), *volumes), expected)


@any_backend
def test_an_overlap_of_just_a_half_is_no_match():
    assert number(kme.pq([[[1, 1, 1, 1]]], [[[2, 2, 0, 0]]])) == 0


def scenes(seed):
    """Things 1 and 7, stuff 0 and 3, and void 255, in blocks, some of them spoilt."""
    rng = np.random.default_rng(seed)
    blocks = np.stack(
        [rng.choice([0, 1, 1, 3, 7, 255], (6, 3, 3)), rng.integers(0, 3, (6, 3, 3))], -1
    )
    y_true = blocks.repeat(4, 1).repeat(4, 2)
    others = np.stack([rng.choice([0, 1, 3, 7], (6, 3, 3)), rng.integers(0, 4, (6, 3, 3))], -1)
    is_spoilt = (rng.random((6, 3, 3, 1)) < 0.3) | (blocks[..., :1] == 255)
    y_pred = np.where(is_spoilt, others, blocks).repeat(4, 1).repeat(4, 2)
    return y_true, np.roll(y_pred, 1, axis=2)


CLASSES = {"things": [7, 1], "stuff": [0, 3], "void": 255}


@any_backend
@pytest.mark.parametrize("seed", range(5))
def test_classes_and_void_as_torchmetrics_takes_them(seed):
    peer = pytest.importorskip("torchmetrics.functional.detection").panoptic_quality
    y_true, y_pred = scenes(seed)
    pair = [sys.modules["torch"].as_tensor(x) for x in (y_pred, y_true)]
    whole, overlap, f1 = peer(*pair, {1, 7}, {0, 3}, return_sq_and_rq=True).tolist()
    by_class = peer(*pair, {1, 7}, {0, 3}, return_per_class=True).numpy().reshape(2, 2)
    found = kme.evaluate(kme.PanopticQuality(**CLASSES), y_true, y_pred)
    assert list(found) == ["pq", "pq/f1", "pq/iou", "pq/things", "pq/stuff"]
    assert_close(list(found.values()), [whole, f1, overlap, *by_class.mean(axis=1)])


def test_classes_in_a_compiled_step():
    y_true = np.array([[[[1, 1], [1, 1], [1, 2], [0, 5], [0, 6], [255, 0], [255, 0]]]], "int32")
    y_pred = np.array([[[[1, 4], [1, 4], [7, 4], [0, 0], [0, 0], [0, 0], [3, 0]]]], "int32")
    # Class 1 has a match and a miss, 7 a false one, and 0 a match; 3 lies on void.
    expected = [(2 / 3 + 1) / 3, (2 / 3 + 1) / 3, 2 / 3, 1 / 3, 1]
    assert_close(in_one_step(kme.PanopticQuality(**CLASSES), y_true, y_pred), expected)
    with mock.patch.object(type(device), "searches_faster_on_host", lambda self: False):
        assert_close(in_one_step(kme.PanopticQuality(**CLASSES), y_true, y_pred), expected)


@any_backend
@pytest.mark.parametrize("option", ["void", "ignore_class"])
def test_a_prediction_that_lies_mostly_on_void_is_no_false_one(option):
    assert number(kme.pq([[[1, 0, 255, 255]]], [[[1, 2, 2, 2]]], **{option: 255})) == 1
    assert_close(kme.pq([[[1, 0, 0, 255]]], [[[1, 2, 2, 2]]], **{option: 255}), 2 / 3)


@any_backend
def test_pairs_need_their_classes():
    with pytest.raises(ValueError, match="pass `things=`"):
        kme.pq(*scenes(0))
    assert (
        "Panoptic quality of things" in kme.report(*scenes(0), kme.PanopticQuality(**CLASSES)).html
    )
