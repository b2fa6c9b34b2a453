"""Each kind of bad value and each sign of another convention is loud, and its advice works."""

import keras
import numpy as np
from scipy import ndimage

import keras_metrics_ext as kme
from keras_metrics_ext.classification.faults import (
    BAD_BINARY_LABEL,
    BAD_CLASS_LABEL,
    BAD_PREDICTED_CLASS,
    LOOK_SQUASHED,
    NO_NEGATIVES_LEFT,
    NO_POSITIVES_LEFT,
    NOT_DISTRIBUTION,
    NOT_ONE_HOT,
    NOT_PROBABILITY,
)
from keras_metrics_ext.detection.faults import (
    BAD_BOX,
    BAD_MASK,
    BAD_OBJECT_CLASS,
    BOX_SCALE,
    ZERO_BOXES,
)
from keras_metrics_ext.image.faults import BAD_PIXEL, DARK_IMAGES, OTHER_SCALE, UPPER_HALF
from keras_metrics_ext.inputs.conventions import Convention
from keras_metrics_ext.inputs.faults import (
    BAD_FEATURE,
    BAD_GROUP_ID,
    BAD_PREDICTION,
    BAD_TARGET,
    BAD_TERM,
    BAD_WEIGHT,
    INEXACT_ID,
    OVERFLOW,
    PARTLY_IGNORED,
    UNDERFLOW,
)
from keras_metrics_ext.regression.faults import BAD_SCALE, OUT_OF_DOMAIN, ZERO_TARGET
from keras_metrics_ext.retrieval.faults import (
    BAD_CATALOG_ID,
    BAD_ITEM,
    BAD_NEIGHBOR_LABEL,
    BAD_RELEVANCE,
    BAD_RETRIEVED_ID,
    IDS_AS_SCORES,
)
from keras_metrics_ext.segmentation.faults import BAD_INSTANCE, BAD_SPACING, SEMANTIC_MAP
from keras_metrics_ext.survival.faults import BAD_EVENT
from keras_metrics_ext.text.faults import (
    BAD_TOKEN,
    CTC_FRAMES,
    OWN_PADDING,
    PADDED_LABELS,
    PAST_THE_END,
    START_TOKEN,
    STARTS_WITH_END,
)
from tests.support.advice import Given, assert_that_the_advice_works, every_finding_of, row

NAN = np.nan
IMAGES = np.random.default_rng(0).random((2, 12, 12, 1)) * 0.9
NOISY = IMAGES + 0.05
PSNR = 10 * np.log10(1 / 0.05**2)
BOX = [[[10, 10, 50, 50, 0]]]
FOUND = [[[10, 10, 50, 50, 0, 0.9]]]
DOTS = np.kron(np.tile([[1, 0], [0, 0]], (1, 3, 3)), np.ones((2, 2), int))
CELLS = ndimage.label(DOTS[0])[0][None]
SQUARE = np.pad(np.ones((1, 4, 4, 1)), ((0, 0), (2, 2), (2, 2), (0, 0)))
OBJECT = {"masks": SQUARE[None, ..., 0], "labels": [[0]], "confidence": [[1.0]]}
TABLE = np.eye(3)
ERRORS = kme.from_ratio(lambda y, p: (keras.ops.abs(y - p) / y, 1), name="relative")
GUARDED = kme.from_ratio(
    lambda y, p: (keras.ops.where(y == 0, 0.0, keras.ops.abs(y - p) / y), 1), name="guarded"
)


def one_hot(ids, count=9):
    return np.eye(count)[np.array(ids)]


ROWS_inputs = {
    BAD_WEIGHT: row(
        Given("mae", [1, 2], [2, 2], {"sample_weight": np.array([1, -1])}),
        "0 or more",
        1,
        sample_weight=np.array([1, 0]),
    ),
    BAD_PREDICTION: row(Given("mae", [1, 2], [2, NAN]), "diverged", 0.5, y_pred=[2, 2]),
    BAD_TARGET: row(Given("mae", [1, NAN], [2.0, 2]), "`ignore_nan=True`", 1, ignore_nan=True),
    BAD_TERM: row(Given(ERRORS, [0.0, 2], [1.0, 3]), "`keras.ops.where`", 0.25, metric=GUARDED),
    PARTLY_IGNORED: row(
        Given(ERRORS, [[2.0, -1]], [[3.0, 3]], {"ignore_class": -1}),
        "a trailing axis of 1",
        0.5,
        y_true=[[[2.0], [-1]]],
        y_pred=[[[3.0], [3]]],
    ),
    BAD_GROUP_ID: row(
        Given(
            kme.ByGroup("mae", "g", ["a", "b"]),
            [1, 2, 3],
            [2, 3, 4],
            {"x": {"g": np.array([0, 1, 9])}},
        ),
        "no group -1",
        1,
        x={"g": np.array([0, 1, -1])},
    ),
    INEXACT_ID: row(
        Given("mrr", np.float32([2**25]), np.float32([[1, 2**25]]), {"from_ids": True}),
        "Number them from 0",
        0.5,
        y_true=[1],
        y_pred=[[0, 1]],
    ),
    BAD_FEATURE: row(Given("fid", [[0.0], [2]], [[1], [NAN]]), "diverged", 1, y_pred=[[1.0], [3]]),
    OVERFLOW: row(
        Given("mse", np.float32([3e30]), np.float32([0])), "Scale the targets", 9, y_true=[3.0]
    ),
    UNDERFLOW: row(
        Given("mae", [1], [3], {"sample_weight": np.array([1e-25])}),
        "the weights up",
        2,
        sample_weight=np.ones(1),
    ),
}


@every_finding_of("inputs")
def test_following_the_advice_gives_the_right_number_quietly_inputs(kind):
    assert_that_the_advice_works(kind, *ROWS_inputs[kind])


ROWS_classification = {
    BAD_BINARY_LABEL: row(Given("f1", [0, 255], [0.1, 0.9]), "divide by 255", 1, y_true=[0, 1]),
    BAD_CLASS_LABEL: row(
        Given("accuracy", [0, -100], TABLE[:2]), "`ignore_class=`", 1, ignore_class=-100
    ),
    NOT_ONE_HOT: row(
        Given("micro_f1", [[1, 1, 0]], [[0.9, 0.8, 0.1]]),
        '`task="multilabel"`',
        1,
        task="multilabel",
    ),
    NOT_DISTRIBUTION: row(
        Given("log_loss", [0], [[0.2, 0.2, 0.2]]), "`from_logits=True`", np.log(3), from_logits=True
    ),
    NOT_PROBABILITY: row(Given("f1", [0, 1], [-2.0, 3]), "`from_logits=True`", 1, from_logits=True),
    BAD_PREDICTED_CLASS: row(
        Given("accuracy", [0, 1], [0, 3], {"num_classes": 3}), "`num_classes=`", 0.5, num_classes=4
    ),
    NO_POSITIVES_LEFT: row(
        Given("accuracy", [0, 1], [0.1, 0.2], {"said": {"loss_weights": [1, 0]}}),
        '`ignore_class="none"`',
        0.5,
        ignore_class="none",
    ),
    NO_NEGATIVES_LEFT: row(
        Given("precision", [0, 1], [0.8, 0.9], {"said": {"loss_weights": [0, 1]}}),
        '`ignore_class="none"`',
        0.5,
        ignore_class="none",
    ),
    LOOK_SQUASHED: row(
        Given(
            "precision",
            [0, 1],
            [0.1, 0.9],
            {"said": {"convention": Convention("logits", may_be_squashed=True)}},
        ),
        "`from_logits=False`",
        1,
        from_logits=False,
    ),
}


@every_finding_of("classification")
def test_following_the_advice_gives_the_right_number_quietly_classification(kind):
    assert_that_the_advice_works(kind, *ROWS_classification[kind])


ROWS_regression = {
    OUT_OF_DOMAIN: row(Given("rmsle", [1.0], [-2.0]), "bound the model's output", 0, y_pred=[1.0]),
    BAD_SCALE: row(
        Given("mase", [1, 2], [3, 2], {"scale": "s", "x": {"s": np.array([2.0, 0])}}),
        "A constant series",
        1,
        sample_weight=np.array([1, 0]),
    ),
    ZERO_TARGET: row(Given("mape", [0, 2], [1, 3]), "`ignore_class=0`", 0.5, ignore_class=0),
}


@every_finding_of("regression")
def test_following_the_advice_gives_the_right_number_quietly_regression(kind):
    assert_that_the_advice_works(kind, *ROWS_regression[kind])


ROWS_retrieval = {
    BAD_RELEVANCE: row(
        Given("mrr", [[0, 1, -1]], [[0.5, 0.4, 0.9]]), "`ignore_class=`", 0.5, ignore_class=-1
    ),
    BAD_ITEM: row(Given("mrr", [50], [[40, 50, 60]]), "`from_ids=True`", 0.5, from_ids=True),
    BAD_RETRIEVED_ID: row(
        Given("mrr", [1], [[0.5, 0.4]], {"from_ids": True}),
        "Leave `from_ids` out",
        0.5,
        from_ids=False,
    ),
    BAD_NEIGHBOR_LABEL: row(
        Given(kme.Neighbors(kme.HitRate(k=1)), [0, 0, NAN], TABLE),
        "`ignore_nan=True`",
        1,
        ignore_nan=True,
    ),
    BAD_CATALOG_ID: row(
        Given(kme.Catalog("mrr", TABLE), [3], TABLE[2:]), "a row of `items`, from 0", 1, y_true=[2]
    ),
    IDS_AS_SCORES: row(
        Given(kme.RecallAtK(k=3), [[11, 12, 13]], [[40, 50, 60]]),
        "`from_ids=True`",
        0,
        from_ids=True,
    ),
}


@every_finding_of("retrieval")
def test_following_the_advice_gives_the_right_number_quietly_retrieval(kind):
    assert_that_the_advice_works(kind, *ROWS_retrieval[kind])


ROWS_detection = {
    BAD_OBJECT_CLASS: row(
        Given("box_map", [[[10, 10, 50, 50, 1]]], [[[10, 10, 50, 50, 1, 0.9]]], {"num_classes": 1}),
        "from 0, below `num_classes`",
        1,
        num_classes=2,
    ),
    BAD_BOX: row(
        Given("box_map", [[[50, 50, 9, 9, 0]]], [[[50, 50, 9, 9, 0, 0.9]]]),
        "`box_format=`",
        1,
        box_format="xywh",
    ),
    BAD_MASK: row(
        Given("mask_map", OBJECT, OBJECT | {"masks": 0.6 * OBJECT["masks"] - 0.3}),
        "`logits > 0`",
        1,
        y_pred=OBJECT | {"masks": OBJECT["masks"] > 0},
    ),
    ZERO_BOXES: row(
        Given("box_map", [[*BOX[0], [0] * 5]], FOUND),
        "the class -1",
        1,
        y_true=[[*BOX[0], [0, 0, 0, 0, -1]]],
    ),
    BOX_SCALE: row(
        Given("box_map", BOX, [[[0.1, 0.1, 0.5, 0.5, 0, 0.9]]]), "width and height", 1, y_pred=FOUND
    ),
}


@every_finding_of("detection")
def test_following_the_advice_gives_the_right_number_quietly_detection(kind):
    assert_that_the_advice_works(kind, *ROWS_detection[kind])


ROWS_image = {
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
def test_following_the_advice_gives_the_right_number_quietly_image(kind):
    assert_that_the_advice_works(kind, *ROWS_image[kind])


ROWS_text = {
    BAD_TOKEN: row(Given("wer", [[5, 6]], [[5, 6, -100]]), "`pad_id=`", 0, pad_id=-100),
    OWN_PADDING: row(
        Given("wer", [[5, 6, 7, -100, -100]], [[5, 6, 7, 0, 0]], {"ignore_class": -100}),
        "`pad_id=`",
        0,
        pad_id=0,
    ),
    PADDED_LABELS: row(
        Given("wer", [[5, 6, 0, 0]], [[5, 7, 0, 0]]), "`ignore_class=0`", 0.5, ignore_class=0
    ),
    START_TOKEN: row(
        Given("wer", [[5, 6, 7]], [[1, 5, 6, 7]]), "`special_ids=", 0, special_ids=[1]
    ),
    STARTS_WITH_END: row(
        Given("wer", [[5, 6, 7, 2]], [[2, 5, 6, 7, 2]], {"end_id": 2}),
        "`special_ids=",
        0,
        special_ids=[2],
    ),
    PAST_THE_END: row(
        Given("wer", [[5, 6, 7, 0, 0]], one_hot([[5, 6, 7, 3, 4]]), {"ignore_class": 0}),
        "`teacher_forced=True`",
        0,
        teacher_forced=True,
    ),
    CTC_FRAMES: row(
        Given("cer", [[5, 6, 7]], one_hot([[5, 5, 0, 6, 0, 0, 7, 7]])),
        "`ctc_blank=`",
        0,
        ctc_blank=0,
    ),
}


@every_finding_of("text")
def test_following_the_advice_gives_the_right_number_quietly_text(kind):
    assert_that_the_advice_works(kind, *ROWS_text[kind])


ROWS_segmentation = {
    BAD_INSTANCE: row(Given("pq", CELLS, 0.9 * DOTS), "scipy.ndimage.label", 1, y_pred=CELLS),
    BAD_SPACING: row(
        Given(
            "hausdorff", SQUARE, np.roll(SQUARE, 1, 1), {"spacing": "mm", "x": {"mm": np.zeros(1)}}
        ),
        "its pixels' size",
        3,
        x={"mm": np.full(1, 3.0)},
    ),
    SEMANTIC_MAP: row(Given("pq", DOTS, CELLS), "scipy.ndimage.label", 1, y_true=CELLS),
}


@every_finding_of("segmentation")
def test_following_the_advice_gives_the_right_number_quietly_segmentation(kind):
    assert_that_the_advice_works(kind, *ROWS_segmentation[kind])


ROWS_survival = {
    BAD_EVENT: row(
        Given("c_index", [[1, 5], [1, 8]], [0.9, 0.1]),
        "time, then event",
        1,
        y_true=[[5, 1], [8, 1]],
    ),
}


@every_finding_of("survival")
def test_following_the_advice_gives_the_right_number_quietly_survival(kind):
    assert_that_the_advice_works(kind, *ROWS_survival[kind])
