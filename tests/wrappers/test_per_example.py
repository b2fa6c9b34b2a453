"""Per example."""

import keras
import numpy as np
import pytest
from sklearn import metrics as sk

import keras_metrics_ext as kme
from tests.support.data import DATA, FRACTIONS
from tests.support.helpers import (
    assert_close,
    echo_model,
    number,
    tensor,
    with_mask,
)
from tests.support.peers import monai_dice, shapes
from tests.support.users_module import worst_error
from tests.support.wrappers import NAMES, X

LABELS, SCORES = DATA["binary"]


CHOSEN = (SCORES[:, 0] > 0.5).astype(int)


@pytest.mark.parametrize("hold", [np.asarray, tensor])
@pytest.mark.parametrize("channels", [1, 3])
def test_large_images_one_at_a_time(hold, channels):
    rng = np.random.default_rng(0)
    shares = np.reshape([0.1, 0.5, 0.9], (3, 1, 1, 1))
    y_true, y_pred = (rng.random((2, 3, 80, 80, channels)) < shares).astype("float32")
    pairs = zip(*(np.moveaxis(x, 3, 1).reshape(-1, 6400) for x in (y_true, y_pred)), strict=True)
    metric = kme.PerExample(kme.Dice(task="multilabel" if channels > 1 else None))
    assert_close(metric(hold(y_true), hold(y_pred)), np.mean([sk.f1_score(*x) for x in pairs]))


def test_wrappers_trade_places_where_that_means_the_same():
    inside = kme.ByGroup(kme.Bootstrap("f1", seed=0), "group", NAMES)(LABELS, SCORES, x=X)
    assert (
        number(inside["f1/a/low"])
        < sk.f1_score(LABELS[::3], CHOSEN[::3])
        < number(inside["f1/a/high"])
    )
    assert list(kme.PerExample(kme.Collection(["dice", "iou"])).result()) == [
        "per_example_dice",
        "per_example_iou",
    ]


@pytest.mark.parametrize("empty", ["skip_truth", 1])
@pytest.mark.parametrize("batch_size", [1, 6])
def test_dice_by_image_equals_monais(empty, batch_size):
    y_true, y_pred = shapes(6, (12, 12), classes=3)
    metrics = [
        kme.PerExample(kme.Dice(labels=[1, 2], name=str(a), average=a), empty=empty)
        for a in ("macro", None)
    ]
    logs = echo_model((12, 12, 3), metrics).evaluate(
        np.eye(3)[y_pred], y_true, batch_size, verbose=0
    )
    by_class = monai_dice(y_true, y_pred, 3, ignore_empty=empty == "skip_truth")
    assert_close(logs[1:], [by_class.mean(), *by_class])


def test_a_function_of_one_example_in_its_own_shape(tmp_path):
    y_true, y_pred = DATA["outputs"]
    metric = kme.PerExample(worst_error, direction="min")
    echo_model((4,), weighted_metrics=[metric]).save(tmp_path / "m.keras")
    model = keras.models.load_model(tmp_path / "m.keras")
    logs = model.evaluate(y_pred, y_true, 40, sample_weight=FRACTIONS, verbose=0, return_dict=True)
    assert_close(logs["worst_error"], np.average(abs(y_true - y_pred).max(1), weights=FRACTIONS))

    lengths = kme.PerExample(lambda y_true, y_pred: len(y_true) / len(y_pred))
    lengths.update_state(np.zeros((2, 3)), np.zeros((2, 6, 5)))
    lengths.update_state(
        np.zeros((1, 8)), with_mask(np.zeros((1, 6, 5), "float32"), [[True] * 4 + [False] * 2])
    )
    assert_close(lengths.result(), 1)
    with pytest.warns(kme.InvalidInputWarning, match="function failed. ZeroDivisionError"):
        assert np.isnan(number(kme.PerExample(lambda y_true, y_pred: 1 / 0)(y_true, y_pred)))


def test_images_that_are_flattened_or_taken_for_samples_are_loud():
    masks = np.array([[1, 0, 0, 0], [1, 1, 0, 0]]).reshape(2, 2, 2, 1)
    with pytest.warns(UserWarning, match="flattens images.*PerExample"):
        kme.EpochMetric(sk.f1_score)(masks, masks)
    for task in (None, "multilabel"):
        with pytest.raises(ValueError, match="PerExample"):
            kme.dice(masks, masks, average="samples", task=task)


@pytest.mark.any_backend
def test_an_example_weighs_what_its_heaviest_position_does():
    errors, weights = np.array([[1.0, 1, 1], [4, 4, 9]]), np.array([[1.0, 1, 1], [2, 2, 0]])
    value = kme.PerExample("mae")(0 * errors[..., None], errors[..., None], weights)
    assert_close(value, np.average([1, 4], weights=[1, 2]))
