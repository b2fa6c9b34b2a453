"""Boxes."""

import numpy as np
import pytest

import keras_metrics_ext as kme
from tests.support import peers
from tests.support.cases import REFERENCES
from tests.support.data import DATA
from tests.support.helpers import assert_close, feed

RNG = np.random.default_rng(0)


@pytest.mark.filterwarnings("error::UserWarning")
def test_more_objects_than_the_cap():
    corners = 40 * np.stack(np.divmod(np.arange(150), 15), axis=1)
    y_true = np.hstack([corners, corners + 30, np.zeros((150, 1))])[None]
    y_pred = np.dstack([y_true, RNG.random((1, 150))])
    with pytest.warns(UserWarning, match="150 true objects.*`max_detections=`"):
        kme.box_map(y_true, y_pred)
    logs = kme.evaluate(kme.BoxMAP(max_detections=300), y_true, y_pred)
    assert logs["box_map"] == logs["box_map/ar300"] == 1 and np.isnan(logs["box_map/large"])


@pytest.mark.parametrize(("seed", "detections", "classes"), [(0, 10, 3), (1, 30, 2), (2, 260, 1)])
def test_boxes_with_ties_crowds_and_more_detections_than_count(seed, detections, classes):
    y_true, y_pred = peers.boxes(30, 12, detections, classes, seed, levels=12)
    y_true[:, 1] = y_true[:, 0]  # Equal overlaps.
    metric = feed(kme.BoxMAP(classes, per_class=True), y_true, y_pred, batch_size=7)
    assert_close(metric.result(), REFERENCES["box_map"](y_true, y_pred, None, per_class=True), 1e-6)


@pytest.mark.parametrize("box_format", ["yxyx", "xywh", "center_xywh"])
def test_box_formats_and_keras_hubs_dicts(box_format):
    def as_dict(table, last):
        low, high = table[..., :2], table[..., 2:4]
        sides = {
            "yxyx": (low[..., ::-1], high[..., ::-1]),
            "xywh": (low, high - low),
            "center_xywh": ((low + high) / 2, high - low),
        }
        return {
            "boxes": np.dstack(sides[box_format]),
            "labels": table[..., 4].astype(int),
            last: table[..., 5],
        }

    y_true, y_pred = DATA["boxes"]
    value = kme.box_map(
        as_dict(y_true, "crowd"), as_dict(y_pred, "confidence"), box_format=box_format
    )
    assert_close(value, REFERENCES["box_map"](y_true, y_pred, None)[0], 1e-6)


def test_boxes_that_are_missing_or_in_another_format():
    y_true = np.array([[[50, 50, 60, 60, 0]]])
    assert_close(kme.box_map(y_true, np.zeros((1, 0, 6))), 0)
    with pytest.warns(kme.InvalidInputWarning, match="box_format="):
        kme.box_map(y_true - [0, 0, 50, 50, 0], np.zeros((1, 1, 6)))


@pytest.mark.any_backend
def test_images_stay_paired_where_only_one_model_finds_a_box():
    y_true, a = DATA["boxes"]
    b = a.copy()
    b[0, 0] = [0, 0, 9, 9, 0, 0]  # Scored below all others, in an image that had no box at all.
    found = kme.compare("box_map", y_true, a, b, replicates=20)
    assert not found.replicates.any() and found.low < 0 < found.high
