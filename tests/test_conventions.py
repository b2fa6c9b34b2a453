"""Text, images, boxes and lists as users hold them. tests/test_advice.py has those that warn."""

import functools
from unittest import mock

import keras
import numpy as np
import pytest
from skimage import metrics as skimage

import keras_metrics_ext as kme
from keras_metrics_ext.backend import device
from keras_metrics_ext.core import registry
from tests.support import peers
from tests.support.cases import REFERENCES
from tests.support.data import DATA
from tests.support.helpers import assert_close, echo_model, in_one_step, number, traced
from tests.support.wrappers import NAMES, X

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
RNG = np.random.default_rng(0)


def both_ways(make, y_true, y_pred):
    """The first value on the host, which the framework's own kernels must give too."""
    y_true, y_pred = np.asarray(y_true), np.asarray(y_pred)
    on_host = np.ravel(number(make()(y_true, y_pred)))[0]
    assert_close(np.ravel(number(in_one_step(make(), y_true, y_pred)))[0], on_host, 1e-4)
    return on_host


def test_what_ctc_decode_returns():
    frames = np.eye(4, dtype="float32")[[[1, 1, 0, 2, 0, 0], [3, 0, 3, 1, 1, 2]]] * 9
    decoded = keras.ops.ctc_decode(frames, np.array([6, 6]), mask_index=0)[0][0]
    labels = [[1, 2, 0, 0], [3, 3, 1, 2]]
    assert both_ways(lambda: kme.ErrorRate(ignore_class=0), labels, device.to_numpy(decoded)) == 0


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


def test_one_image_with_no_batch_axis_is_refused():
    image = RNG.random((32, 32, 3))
    with pytest.raises(ValueError, match=r"`y_pred\[None\]`"):
        kme.psnr(image, 0.9 * image)
    expected = skimage.peak_signal_noise_ratio(image, 0.9 * image)
    assert_close(kme.psnr(image[None], 0.9 * image[None]), expected)
    with pytest.raises(ValueError, match="a batch axis"):
        kme.ssim(image, image)


def test_an_axis_of_length_one_is_no_depth():
    masks = [(x == 1).astype("float32") for x in peers.shapes(4, (12, 12), seed=3)]
    expected = REFERENCES["assd"](masks[0], np.eye(2)[masks[1].astype(int)], None)
    assert_close(
        both_ways(lambda: kme.AverageSurfaceDistance(task="binary"), *(x[:, None] for x in masks)),
        expected,
    )


def test_padding_moves_no_distance():
    y_true = np.full((1, 64, 64), 255)
    y_true[:, :16, :16] = 0
    y_true[:, 4:8, 4:8] = 1
    make = functools.partial(kme.HausdorffDistance, 95, ignore_class=255)
    assert_close(both_ways(make, y_true, np.zeros((1, 64, 64, 1))), 16 * np.sqrt(2))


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


def test_more_objects_than_the_cap():
    corners = 40 * np.stack(np.divmod(np.arange(150), 15), axis=1)
    y_true = np.hstack([corners, corners + 30, np.zeros((150, 1))])[None]
    y_pred = np.dstack([y_true, RNG.random((1, 150))])
    with pytest.warns(UserWarning, match="150 true objects.*`max_detections=`"):
        kme.box_map(y_true, y_pred)
    logs = kme.evaluate(kme.BoxMAP(max_detections=300), y_true, y_pred)
    assert logs["box_map"] == logs["box_map/ar300"] == 1 and np.isnan(logs["box_map/large"])


@pytest.mark.parametrize("key", ["roc_auc", "eer", "average_precision", "ks"])
def test_only_the_order_of_scores_matters(key):
    y_true, y_pred = DATA["binary"]
    expected = REFERENCES[key](y_true, y_pred, None)
    assert_close(both_ways(registry.classes[key], y_true, 8 * y_pred - 4), expected)


def test_predicted_times():
    y_true = np.array([[5, 1], [8, 1], [9, 0]])
    assert both_ways(lambda: kme.ConcordanceIndex(predicts="time"), y_true, y_true[:, :1]) == 1


@pytest.mark.parametrize(
    "key", ["top_k_accuracy", "log_loss", "brier", "perplexity", "ece", "mrr", "ndcg"]
)
def test_a_class_axis_may_vary_where_the_state_has_none(key):
    y_true, y_pred = DATA["multiclass"]
    y_pred = y_pred + 1e-6 * np.array([3, -1, 1, -3], "float32")
    options = {"k": 2} if key == "top_k_accuracy" else {}
    metric = registry.classes[key](**options)
    metric.update_state(y_true[:40], y_pred[:40])
    metric.update_state(y_true[40:], np.pad(y_pred[40:], ((0, 0), (0, 3))))
    assert_close(metric.result(), REFERENCES[key](y_true, y_pred, None, **options))


def test_advice_suits_the_task():
    for function, y_true in ((kme.mae, ["1.5", "2"]), (kme.psnr, ["a", "b"])):
        with pytest.raises(ValueError, match="to_numeric"):
            function(y_true, [1.0, 2.0])
    with pytest.raises(ValueError, match="is a dict. Pass the one array"):
        kme.mae({"a": [1.0]}, [1.0])
    with pytest.raises(ValueError, match=r"y_true.shape=\(3000000,\), y_pred.shape=\(3000000, 2\)"):
        kme.evaluate("mae", np.zeros(3_000_000), np.zeros((3_000_000, 2)))


@pytest.mark.parametrize("key", ["bleu", "rouge_n", "rouge_l", "error_rate"])
def test_long_texts_equal_the_reference(key):
    y_true = RNG.integers(1, 6, (3, 300))
    y_pred = np.where(RNG.random(y_true.shape) < 0.8, y_true, 7)[:, 5:]
    expected = REFERENCES[key](y_true, y_pred, None)
    assert_close(both_ways(registry.classes[key], y_true, y_pred), expected)


@pytest.mark.any_backend
@pytest.mark.parametrize("average", ["macro", "weighted", None])
def test_many_scores_are_ranked_a_part_at_a_time(average, monkeypatch):
    monkeypatch.setattr("keras_metrics_ext.classification.statistics.scores._SCORES_AT_A_TIME", 100)
    y_true, y_pred = DATA["multiclass"]
    expected = REFERENCES["roc_auc"](y_true, y_pred, None, average=average)
    assert_close(
        np.squeeze(number(kme.evaluate(kme.ROCAUC(average=average), y_true, y_pred))), expected
    )


def test_metrics_of_one_output_keep_their_scores_once():
    def numbers_kept(count):
        metrics = [kme.RecallAtFPR(0.1 * i, name=f"m{i}") for i in range(1, count + 1)]
        model = echo_model((1,), metrics)
        logs = model.evaluate(*DATA["binary"][::-1], verbose=0, return_dict=True)
        for metric in metrics:
            expected = REFERENCES["recall_at_fpr"](*DATA["binary"], None, fpr=metric.fpr)
            assert_close(logs[metric.name], expected)
        return sum(np.prod(variable.shape) for variable in model.metrics_variables)

    assert numbers_kept(4) < 1.1 * numbers_kept(1)
    metric = kme.Bootstrap(kme.ByGroup("roc_auc", "group", NAMES))
    with mock.patch("keras_metrics_ext.state.row_store.RowBuffers") as buffers:
        metric.update_state(*DATA["binary"], x=X)
    buffers.assert_not_called()
