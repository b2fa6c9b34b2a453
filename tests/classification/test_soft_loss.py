"""Soft loss."""

import keras
import numpy as np
import pytest
from scipy import special
from sklearn import metrics as sk

import keras_metrics_ext as kme
from tests.support.data import DATA, FRACTIONS
from tests.support.helpers import assert_close, gradient, number, traced, with_mask
from tests.support.users_module import cost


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
