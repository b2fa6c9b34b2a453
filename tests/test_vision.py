"""Surfaces against MONAI, boxes against pycocotools, images against scikit-image, and SoftLoss."""

import keras
import numpy as np
import pytest
from scipy import special
from sklearn import metrics as sk

import keras_metrics_ext as kme
from keras_metrics_ext.backend import device
from tests.support import peers
from tests.support.cases import REFERENCES
from tests.support.data import DATA, FRACTIONS
from tests.support.helpers import assert_close, feed, gradient, number, tensor, traced, with_mask
from tests.support.users_module import cost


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


def soft_matrix(y_true, y_pred, weights):
    """Soft counts for scikit-learn: a row for each class, weighed by its probability."""
    chances = np.hstack([1 - y_pred, y_pred]) if y_pred.shape[1] == 1 else y_pred
    rows, chosen = np.indices(chances.shape).reshape(2, -1)
    return {"sample_weight": (chances * weights[:, None]).ravel()}, (y_true[rows], chosen)


SOFT = [
    (kme.F1Score, "binary", lambda *pair, **w: 1 - sk.f1_score(*pair, **w)),
    (kme.Dice, "multiclass", lambda *pair, **w: 1 - sk.f1_score(*pair, average="macro", **w)),
    (
        kme.MatthewsCorrelation,
        "multiclass",
        lambda *pair, **w: 1 - sk.matthews_corrcoef(*pair, **w),
    ),
    (
        lambda **o: kme.CohenKappa("quadratic", **o),
        "multiclass",
        lambda *pair, **w: 1 - sk.cohen_kappa_score(*pair, weights="quadratic", **w),
    ),
    (
        lambda **o: kme.Tversky(0.2, 0.8, **o),
        "binary",
        lambda *pair, **w: 1 - sk.fbeta_score(*pair, beta=2, **w),
    ),
    (
        cost.metric_class,
        "binary",
        lambda *pair, **w: (sk.confusion_matrix(*pair, **w) * [[0, 1], [5, 0]]).sum(),
    ),
]


@pytest.mark.parametrize(("make", "data", "reference"), SOFT)
def test_soft_loss_and_its_gradient(make, data, reference):
    (y_true, y_pred), weights = (x[:12] for x in DATA[data]), FRACTIONS[:12] * (np.arange(12) > 0)
    logits = special.logit(y_pred) if data == "binary" else np.log(y_pred)

    def expected(logits):
        options, pair = soft_matrix(
            y_true,
            special.expit(logits) if data == "binary" else special.softmax(logits, 1),
            weights,
        )
        return reference(*pair, **options)

    loss = keras.losses.deserialize(keras.losses.serialize(kme.SoftLoss(make(from_logits=True))))
    assert_close(loss(y_true, with_mask(logits, weights > 0), FRACTIONS[:12]), expected(logits))
    step = 1e-5 * np.random.default_rng(0).normal(size=logits.shape)
    slope = (gradient(lambda x: loss(y_true, x, weights), logits) * step).sum()
    assert slope == pytest.approx((expected(logits + step) - expected(logits - step)) / 2, rel=1e-3)


@pytest.mark.parametrize("key", ["dice", "mcc", "kappa", "fowlkes_mallows"])
def test_soft_loss_is_finite_on_a_batch_that_lacks_a_class(key):
    loss = kme.SoftLoss(key)
    for y_pred in (
        np.zeros((4, 1), "float32"),
        np.full((4, 1), 0.3, "float32"),
        np.eye(3, dtype="float32")[[0] * 4],
    ):
        assert np.isfinite(
            [
                number(loss(np.zeros(4), y_pred)),
                *gradient(lambda p: loss(np.zeros(4), p), y_pred).flat,
            ]
        ).all()


def test_soft_loss_trains_is_saved_and_is_loud_about_logits(tmp_path):
    y, x = DATA["binary"]
    model = keras.Sequential(
        [keras.Input((1,)), keras.layers.Dense(1, "sigmoid", kernel_initializer="zeros")]
    )
    model.compile(keras.optimizers.Adam(0.5), kme.SoftLoss("f1"), metrics=["f1"])
    model.fit(x - 0.5, y, 96, epochs=40, verbose=0)
    model.save(tmp_path / "m.keras")
    loss, f1 = keras.models.load_model(tmp_path / "m.keras").evaluate(x - 0.5, y, 96, verbose=0)
    assert f1 > sk.f1_score(y, np.ones(96)) + 0.05 and loss == pytest.approx(1 - f1, abs=0.1)
    with pytest.warns(kme.InvalidInputWarning, match="`soft_f1`.*from_logits=True"):
        assert np.isnan(number(traced(kme.SoftLoss("f1"))(y, x - 0.5)))
    with pytest.raises(ValueError, match="each class's counts"):
        kme.SoftLoss("roc_auc")
