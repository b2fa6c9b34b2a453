"""Inputs that people really have give the right value, or say why not."""

import functools
import warnings

import keras
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special, stats
from sklearn import metrics as sk

import keras_metrics_ext as kme
from keras_metrics_ext.backend import device
from tests.support.cases import REFERENCES
from tests.support.data import DATA, FRACTIONS
from tests.support.helpers import (
    BACKEND,
    assert_close,
    echo_model,
    feed,
    gradient,
    number,
    on_device,
    only_on,
    run_python,
    tensor,
)
from tests.support.ways import (
    WAYS,
    assert_right_or_refused,
    every_metric,
    every_way,
    metrics_on_positions,
)

pytestmark = pytest.mark.usefixtures("little_room")
LABELS, SCORES = DATA["binary"]
CLASSES, ROWS = DATA["multiclass"]


def test_channels_first_maps(channels_first):
    masks = (np.random.default_rng(0).random((4, 1, 32, 32)) < 0.01).astype("float32")
    assert (
        echo_model((1, 32, 32), [kme.Dice(threshold=0.5)]).evaluate(masks, masks, verbose=0)[1] == 1
    )
    maps = np.moveaxis(ROWS.reshape(6, 4, 4, 4), -1, 1)
    expected = sk.f1_score(CLASSES, ROWS.argmax(1), average="macro")
    for shape in ((6, 4, 4), (6, 1, 4, 4)):
        assert_close(kme.f1(CLASSES.reshape(shape), maps), expected)
    assert_close(kme.f1(CLASSES.reshape(6, 4, 4), ROWS.reshape(6, 4, 4, 4), axis=-1), expected)


def test_a_volume_with_no_channel_axis_keeps_its_spacing(channels_first):
    y_true, y_pred = np.zeros((2, 1, 4, 5, 6))
    y_true[0, 0, 0, 0] = y_pred[0, 3, 0, 0] = 1
    assert_close(kme.hausdorff(y_true, y_pred, task="binary", spacing=(5, 1, 1)), 15)


@metrics_on_positions
def test_axis_names_the_classes_or_outputs(case):
    y_true, y_pred = case.arrays
    if y_pred.ndim == 2:
        y_true, y_pred = (x.reshape(12, 8, *x.shape[1:]) for x in (y_true, y_pred))
    y_true, y_pred = (
        np.moveaxis(x, -1, 1) if x.ndim == y_pred.ndim else x for x in (y_true, y_pred)
    )
    assert_close(case.metric(axis=1)(y_true, y_pred), case.expected())


@pytest.mark.parametrize("shape", [(4, 32, 32), (4, 1, 32, 32), (2, 8, 8, 8)])
def test_a_map_that_could_be_multilabel_is_loud(shape):
    with pytest.warns(UserWarning, match='task="binary".*`axis=`'):
        kme.dice(np.ones(shape), np.ones(shape), threshold=0.5)
    with warnings.catch_warnings(action="error"):
        kme.dice(np.ones((2, 16, 16, 3)), np.ones((2, 16, 16, 3)), threshold=0.5)


@pytest.mark.parametrize("options", [{"num_classes": 5}, {"task": "binary"}])
def test_a_length_that_equals_the_class_count(options):
    metric, count = kme.Accuracy(**options), options.get("num_classes", 2)
    for length in (4, 6, count):
        ids = np.random.default_rng(length).integers(0, count, (8, length))
        metric.update_state(ids, ids)
    assert_close(metric.result(), 1)


@pytest.mark.parametrize(
    ("cls", "expected"), [(kme.TopKAccuracy, 1), (kme.Perplexity, 1), (kme.MeanReciprocalRank, 1)]
)
def test_a_class_axis_that_varies(cls, expected):
    metric = cls()
    for size in (32, 26):
        metric.update_state(np.arange(size), np.eye(size))
    assert_close(metric.result(), expected)


OFFSET_KEYS = [
    "mae",
    "rmse",
    "bias",
    "max_error",
    "r2",
    "pearson",
    "spearman",
    "median_absolute_error",
    "nrmse",
]


@every_way
@pytest.mark.parametrize("key", OFFSET_KEYS)
def test_float64_is_used(score, key):
    if score is WAYS["device"] and not device.has_float64:
        pytest.skip("the tensors themselves would be float32")
    y_true = 1.7e9 + np.array([0, 10, 20, 15.25])
    y_pred, options = y_true + [5, 4, 6, 13], {"normalization": "range"} if key == "nrmse" else {}
    assert_close(
        score(getattr(kme, key), y_true, y_pred, **options),
        REFERENCES[key](y_true, y_pred, None, **options),
    )


@only_on("tensorflow", "torch")
@every_metric
def test_float64_tensors_work_in_every_metric(case):
    arrays = (x.astype("float64") for x in case.arrays)
    assert_close(on_device(case.metric(), *arrays).result(), case.expected())


def test_float64_scores_keep_their_order_and_their_side_of_a_threshold():
    scores = 1 - 1e-12 * np.array([4, 1, 3, 2])
    assert_close(kme.ROCAUC()([0, 1, 0, 1], scores), 1)
    assert_close(kme.precision([0, 1], [0.7, 0.7 + 1e-12], threshold=0.7), 1)
    with pytest.warns(UserWarning, match='cannot honour dtype="float64"'):
        kme.MeanAbsoluteError(dtype="float64")


def test_large_ids_stay_apart():
    def distinct(y_true, y_pred):
        return len(np.unique(y_true))

    ids, scores = 10**9 + np.arange(30), np.zeros((30, 1), "float32")
    assert echo_model((1,), [kme.EpochMetric(distinct)]).evaluate(scores, ids, verbose=0)[1] == 30
    with pytest.warns(kme.InvalidInputWarning, match="too large to keep exactly"):
        kme.EpochMetric(distinct)(2**60 + ids, scores)


SCALED = [
    "mae",
    "mse",
    "rmse",
    "wape",
    "smape",
    "r2",
    "explained_variance",
    "pearson",
    "concordance",
    "nrmse",
    "max_error",
]


@every_way
@settings(max_examples=60)
@given(st.sampled_from(SCALED), st.integers(-30, 30), st.sampled_from([0, 1e3]))
def test_any_scale_of_targets(score, key, exponent, offset):
    y_true, y_pred = (((x + offset) * 10.0**exponent).astype("float32") for x in DATA["regression"])
    expected = REFERENCES[key](y_true, y_pred, None)
    compute = functools.partial(score, getattr(kme, key), y_true, y_pred)
    assert_right_or_refused(compute, expected, must_be_right=abs(exponent) <= 12)


@every_way
@settings(max_examples=60)
@given(
    st.sampled_from(
        [
            "f1",
            "mcc",
            "kappa",
            "roc_auc",
            "average_precision",
            "eer",
            "brier",
            "r2",
            "spearman",
            "ece",
        ]
    ),
    st.integers(-30, 30),
)
def test_any_scale_of_weights(score, key, exponent):
    weights = np.full(96, 10.0**exponent, "float32")
    expected = REFERENCES[key](LABELS, SCORES, None)
    compute = functools.partial(score, getattr(kme, key), LABELS, SCORES, weights)
    assert_right_or_refused(compute, expected, must_be_right=abs(exponent) <= 18)


@every_way
def test_overflow_is_not_taken_for_division_by_zero(score):
    assert_close(
        score(kme.mcc, LABELS, SCORES, np.full(96, 1e18)),
        sk.matthews_corrcoef(LABELS, SCORES > 0.5),
    )
    tiny = [1e-25 * np.array(x, "float32") for x in ([1, 2, 3], [1, 2, 4])]
    if score is WAYS["function"]:
        assert_close(score(kme.r2, *tiny), 0.5)
    else:
        with pytest.warns(kme.InvalidInputWarning, match="too small for float32"):
            assert np.isnan(number(score(kme.r2, *tiny)))


@every_way
@pytest.mark.parametrize("power", [1.00001, 1.4, 1.99999, 2.00001])
@pytest.mark.parametrize("y_pred", [[1.5, 2.5, 2], [1.001, 2.001, 2.99]])
def test_tweedie_does_not_cancel(score, power, y_pred):
    import decimal

    pair = np.array([[1, 2, 3], y_pred], "float32")
    p, (y, mu) = decimal.Decimal(power), np.vectorize(decimal.Decimal)(pair.astype(float))
    expected = 2 * np.mean(
        y ** (2 - p) / ((1 - p) * (2 - p)) - y * mu ** (1 - p) / (1 - p) + mu ** (2 - p) / (2 - p)
    )
    assert number(score(kme.tweedie_deviance, *pair, power=power)) == pytest.approx(
        float(expected), rel=2e-5
    )


@every_way
@pytest.mark.parametrize("shape", [(2, 1), (1, 2)])
def test_soft_labels(score, shape):
    both = np.array([0.6, 0.4], "float32").reshape(shape)
    logits = special.logit(both) if shape[1] == 1 else np.log(both)
    assert_close(score(kme.log_loss, both, both), stats.entropy([0.6, 0.4]))
    assert_close(score(kme.log_loss, both, logits, from_logits=True), stats.entropy([0.6, 0.4]))
    assert_close([float(score(f, both, both)) for f in (kme.brier, kme.ece)], [0, 0])


@pytest.mark.parametrize("function", [kme.log_loss, kme.brier, kme.perplexity, kme.ece])
def test_rows_that_are_no_distribution(function):
    with pytest.warns(kme.InvalidInputWarning, match="2 rows of probabilities.*softmax"):
        assert np.isnan(number(function([0, 1], np.full((2, 4), 0.99))))


@pytest.mark.any_backend
@metrics_on_positions
def test_what_a_masked_array_hides_is_left_out(case):
    kept = np.arange(96) % 3 > 0
    for side in (0, 1):
        arrays = [x.astype("float64") for x in case.arrays]
        arrays[side][~kept] = 77
        arrays[side] = np.ma.masked_equal(arrays[side], 77)
        assert_close(case.metric()(*arrays), case.expected(kept))


def test_lists_and_pandas_are_checked_as_arrays_are():
    for hold in (list, np.array, pd.Series):
        with pytest.warns(kme.InvalidInputWarning, match="predicted class ids out of range"):
            kme.f1([0, 1, 2], hold([0, 1, 7]), num_classes=3)
    assert_close(kme.mae(pd.Series([1, None, 3], dtype="Int64"), [2, 9, 4], ignore_nan=True), 1)


@pytest.mark.parametrize(
    "metric", [kme.Dice(class_id=2), kme.Recall(labels=[1, 2]), kme.MatthewsCorrelation(class_id=2)]
)
def test_a_resample_that_lacks_the_class_is_skipped(metric):
    labels = np.random.default_rng(0).integers(0, 2, (30, 4, 4))
    labels[:3, 0] = 2
    perfect, nearly = np.eye(3)[labels], np.eye(3)[labels]
    nearly[0, 0, 0] = [1, 0, 0]
    differences = kme.compare(metric, labels, nearly, perfect, replicates=200).replicates
    # As a score of 0 for both, such a resample would pass for one with no difference.
    counts = np.random.default_rng(0).poisson(1.0, (200, 30))
    has_class = counts[:, :3].any(axis=1)
    assert (differences[counts[:, 0] > 0] > 0).all() and not has_class.all()
    assert np.isnan(differences[~has_class]).all() or metric.labels
    value, low, high = number(kme.Bootstrap(metric)(labels, perfect))
    assert low < value == high == 1


def test_a_mask_of_255_is_told_to_divide():
    with pytest.warns(kme.InvalidInputWarning, match="divide by 255"):
        kme.dice(255 * LABELS, SCORES)


@every_way
def test_missing_labels_and_weights_by_entry(score):
    y_true, y_pred = DATA["multilabel"]
    weights = np.random.default_rng(0).integers(0, 3, y_true.shape).astype("float32")
    options = {"task": "multilabel", "average": None}
    for function, reference in (
        (kme.f1, lambda y, p, **o: sk.f1_score(y, p > 0.5, **o)),
        (kme.roc_auc, sk.roc_auc_score),
    ):
        for w, labels, rest in (
            (weights, y_true, [weights]),
            (weights > 0, np.where(weights, y_true, np.nan), []),
        ):
            expected = [
                reference(y_true[:, i], y_pred[:, i], sample_weight=w[:, i]) for i in range(4)
            ]
            assert_close(
                score(function, labels, y_pred, *rest, ignore_nan=True, **options), expected
            )
    assert_close(
        score(kme.mae, y_true, y_pred, weights, multioutput="pooled"),
        np.average(abs(y_true - y_pred), weights=weights),
    )


def test_outputs_that_should_pool():
    y_true = np.array([[100, 1], [100, 1]])
    assert_close(kme.wape(y_true, y_true + [[1, 1], [9, 1]], multioutput="pooled"), 12 / 202)
    with pytest.warns(kme.UndefinedMetricWarning, match='multioutput="pooled"'):
        kme.wape(y_true * [1, 0], y_true)


def test_special_tokens_and_bmes():
    tags = ["O", "B-X", "I-X", "[CLS]", "[SEP]"]
    assert_close(kme.entity_precision([[3, 1, 2, 0, 4]], [[3, 1, 2, 1, 0]], tags=tags), 0.5)
    assert_close(
        kme.entity_precision(
            [[1, 2, 3, 4]], [[1, 2, 3, 1]], tags=["O", "B-X", "M-X", "E-X", "S-X"]
        ),
        1,
    )


def test_one_sided_average_precision():
    assert_close(kme.average_precision([1, 1], [0.25, 0.75]), 1)
    assert_close(
        kme.average_precision([[1, 0], [0, 0]], [[0.7, 0.2], [0.1, 0.4]], task="multilabel"), 1
    )


@pytest.mark.parametrize(
    ("make", "y_true", "y_pred", "reason"),
    [
        (kme.ROCAUC, [1, 1], [0.2, 0.7], "both positives and negatives"),
        (kme.PearsonCorrelation, [1, 2], [3, 3], "constant"),
        (kme.KendallTau, [1, 2], [3, 3], "constant"),
        (kme.CohenKappa, [1, 1], [1, 1], "only one class"),
        (kme.R2Score, [1], [2], "too few"),
        (
            lambda: kme.ROCAUC(task="multilabel", average="samples"),
            [[0, 0]],
            [[0, 1]],
            "both positives",
        ),
        (
            lambda: kme.PerExample(kme.Dice(task="binary")),
            [[0, 0, 0]],
            [[0, 0, 0]],
            "every example was skipped",
        ),
        (kme.HausdorffDistance, np.zeros((1, 3, 3, 1)), np.zeros((1, 3, 3, 1)), "in no mask"),
        (kme.PositiveMeanSquaredError, [0, -1], [1, 1], "no target is above 0"),
        (kme.MeanSquaredError, [0, 0], [1e30, 1e30], "too large for float32"),
        (lambda: kme.EpochMetric(lambda y_true, y_pred: np.nan), [1], [1], "function returned"),
    ],
)
def test_a_nan_has_a_reason_that_is_heard_once(make, y_true, y_pred, reason):
    metric = make()
    with warnings.catch_warnings(action="error"):
        metric.result()
        metric(y_true, y_pred, sample_weight=0)
    with pytest.warns(UserWarning, match=reason) as caught:
        assert np.isnan([number(metric(y_true, y_pred)), number(metric.result())]).all()
    assert len(caught) == 1


@every_metric
def test_ordinary_input_is_free_of_warnings(case):
    with warnings.catch_warnings(action="error"):
        assert np.isfinite(number(feed(case.metric(), *case.arrays, np.ones(96)).result())).all()


@pytest.mark.parametrize(
    ("key", "data", "options"),
    [
        *(
            (key, "regression", {})
            for key in ("mse", "rmse", "rmsle", "r2", "pearson", "concordance")
        ),
        ("tweedie_deviance", "regression", {"power": 1.5}),
        *((key, "binary", {}) for key in ("log_loss", "brier")),
    ],
)
def test_smooth_functions_carry_gradients(key, data, options):
    y_true, y_pred = (x[:8].astype("float32") for x in DATA[data])
    kept = np.arange(8) > 0
    found = gradient(lambda p: getattr(kme, key)(y_true, p, sample_weight=kept, **options), y_pred)
    steps, centre = 1e-5 * np.eye(8)[:, :, None], y_pred.astype("float64")
    ends = [
        [REFERENCES[key](y_true[kept], (centre + s)[kept], None, **options) for s in (step, -step)]
        for step in steps
    ]
    assert_close(found[:, 0], np.subtract(*np.transpose(ends)) / 2e-5, 1e-4, scale=1e-3)


@pytest.mark.parametrize("function", [kme.dice, kme.spearman])
def test_a_count_or_rank_in_a_loss_is_loud(function):
    def loss(y_true, y_pred):
        return keras.losses.binary_crossentropy(y_true, y_pred) + 1 - function(y_true, y_pred)

    model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1, "sigmoid")])
    model.compile("sgd", loss)
    with pytest.warns(UserWarning, match="gradient is 0.*SoftLoss"):
        model.fit(SCORES, LABELS, verbose=0)


def test_a_smooth_function_trains():
    model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1)])
    model.compile(keras.optimizers.SGD(0.4), kme.mse)
    assert model.fit(SCORES, 3 * SCORES, epochs=40, verbose=0).history["loss"][-1] < 0.01


@only_on("jax")
def test_functions_under_jax_transformations():
    import jax

    expected = sk.f1_score(CLASSES, ROWS.argmax(1), average="macro")
    with warnings.catch_warnings(action="error"):
        _, value = jax.grad(lambda p: (p.sum(), kme.f1(CLASSES, p)), has_aux=True)(ROWS)
    assert_close(value, expected)
    halves = LABELS.reshape(2, 48), SCORES.reshape(2, 48, 1)
    for key in ("f1", "roc_auc", "spearman", "r2"):
        assert_close(
            jax.vmap(getattr(kme, key))(*halves),
            [REFERENCES[key](y, p, None) for y, p in zip(*halves, strict=True)],
        )
    with jax.debug_nans(True):
        assert_close(kme.f1(tensor(CLASSES), tensor(np.pad(ROWS, ((0, 0), (0, 1))))), expected)


@only_on("torch")
def test_autocast_and_deterministic_mode_change_nothing():
    import torch

    def scores():
        return number(
            on_device(
                kme.Bootstrap(kme.Collection(["mae", "roc_auc", "spearman"]), seed=0),
                LABELS,
                SCORES,
                FRACTIONS,
            ).result()
        )

    plain = scores()
    torch.use_deterministic_algorithms(True)
    try:
        with torch.autocast("cpu", torch.bfloat16):
            assert_close(scores(), plain, 0)
    finally:
        torch.use_deterministic_algorithms(False)


@only_on("tensorflow", "torch")
def test_a_device_with_no_float64(monkeypatch):
    if BACKEND == "torch":
        monkeypatch.setattr("keras_metrics_ext.backend.on_torch._has_float64", lambda x: False)
    else:
        monkeypatch.setitem(vars(device), "has_float64", False)
    result = on_device(
        kme.Bootstrap(kme.Collection(["mcc", "mae"])),
        *(x.astype("float32") for x in (LABELS, SCORES, FRACTIONS)),
    ).result()
    assert_close(
        [result[key] for key in ("mcc", "mae")],
        [REFERENCES[key](LABELS, SCORES, FRACTIONS) for key in ("mcc", "mae")],
    )


@only_on("jax")
def test_the_switch_for_legacy_tf_keras_does_not_concern_us():
    done = run_python(
        "-c", "import keras_metrics_ext as k; print(float(k.f1([1], [1])))", TF_USE_LEGACY_KERAS="1"
    )
    assert done.stdout.split()[-1] == "1.0"


def test_scikit_learns_other_options():
    chosen, matrix = ROWS.argmax(1), feed(kme.ConfusionMatrix(), CLASSES, ROWS)
    for normalize in ("true", "pred", "all"):
        assert_close(
            matrix.matrix(normalize), sk.confusion_matrix(CLASSES, chosen, normalize=normalize)
        )
    assert_close(kme.fbeta(LABELS, SCORES, beta=np.inf), sk.recall_score(LABELS, SCORES > 0.5))
    with pytest.warns(kme.UndefinedMetricWarning, match="constant"):
        assert number(kme.r2([1, 1], [1, 2], force_finite=False)) == -np.inf
    assert_close(
        kme.d2_absolute_error(*DATA["regression"]), sk.d2_absolute_error_score(*DATA["regression"])
    )
