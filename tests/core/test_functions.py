"""Metrics as plain functions, under gradients and transformations."""

import warnings

import keras
import numpy as np
import pytest
from sklearn import metrics as sk

import keras_metrics_ext as kme
from tests.support.cases import REFERENCES
from tests.support.data import DATA, FRACTIONS
from tests.support.helpers import (
    BACKEND,
    assert_close,
    feed,
    gradient,
    number,
    on_device,
    only_on,
    tensor,
)

LABELS, SCORES = DATA["binary"]


@only_on("tensorflow", "jax")
@pytest.mark.parametrize("key", ["f1", "roc_auc", "r2", "spearman"])
def test_functions_are_pure(key):
    function = getattr(kme, key)
    framework = __import__(BACKEND)
    traced = framework.jit(function) if BACKEND == "jax" else framework.function(function)
    assert_close(traced(LABELS, SCORES), REFERENCES[key](LABELS, SCORES, None))


CLASSES, ROWS = DATA["multiclass"]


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


ONES = np.ones(4)


SCORES_B = np.array([0.9, 0.8, 0.1, 0.2], "float32")


@pytest.mark.filterwarnings("error::UserWarning")
def test_the_confusion_matrix_function_says_where_the_matrix_is():
    with pytest.warns(UserWarning, match=r"`matrix\(\)`"):
        assert_close(kme.confusion_matrix(ONES, SCORES_B), 0.5)
