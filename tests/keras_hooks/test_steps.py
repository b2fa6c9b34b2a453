"""What we add to Keras's steps, logs and callbacks."""

import re

import keras
import numpy as np
import pytest
from scipy import stats
from sklearn import metrics as sk

import keras_metrics_ext as kme
from tests.support.data import DATA
from tests.support.helpers import Echo, assert_close, echo_model, no_loss, only_on

LABELS, SCORES = DATA["binary"]
SPEARMAN = stats.spearmanr(LABELS, SCORES[:, 0])[0]


def test_evaluate_follows_compile_order_and_the_progress_bar_shows_every_key(capsys):
    metrics = [
        kme.Collection([kme.recall, kme.Bootstrap(kme.precision, seed=0)]),
        kme.F1Score(average=None, class_names=["z", "a"]),
        "accuracy",
        kme.mcc,
    ]
    order = ["loss", "recall", "precision", "precision/low", "precision/high", "f1/z", "f1/a"]
    order += ["accuracy", "mcc"]
    model = echo_model((1,), metrics)
    logs = model.evaluate(SCORES, LABELS, verbose=0, return_dict=True)
    assert model.evaluate(SCORES, LABELS, verbose=0) == [logs[key] for key in order]
    for verbose in (1, 2):
        model.fit(SCORES, LABELS, validation_data=(SCORES, LABELS), verbose=verbose)
        shown = re.findall(
            r" - (\S+): ", capsys.readouterr().out.strip().splitlines()[-1].split("\r")[-1]
        )
        assert sorted(shown) == sorted(order + [f"val_{key}" for key in order])


def test_many_keys_reach_batch_logs_and_history():
    rng = np.random.default_rng(0)
    y_true, y_pred = rng.integers(0, 40, 400), rng.random((400, 40), "float32")
    expected = sk.recall_score(y_true, y_pred.argmax(1), average=None)
    model = echo_model((40,), [kme.Recall(average=None)])
    assert_close(model.test_on_batch(y_pred, y_true)[1:], expected)
    assert_close(model.evaluate(y_pred, y_true, 400, verbose=0)[1:], expected)


class Custom(keras.Sequential):
    """Its steps log what `relog` makes of Keras's logs."""

    def __init__(self, relog, metrics):
        super().__init__([keras.Input((1,)), Echo()])
        self.relog = relog
        self.compile("sgd", no_loss, metrics=metrics)

    def compute_metrics(self, x, y, y_pred, sample_weight=None):
        return self.relog(self, super().compute_metrics(x, y, y_pred, sample_weight), y, y_pred)


@pytest.mark.parametrize(
    ("relog", "key"),
    [
        (lambda model, *_: {m.name: m.result() for m in model.metrics}, "spearman"),
        (lambda model, logs, *_: logs | {"extra": logs["loss"] + 1}, "spearman"),
        (lambda model, logs, *_: {"rho": logs["spearman"], "f1": logs["f1"]}, "rho"),
    ],
)
def test_custom_steps_log_the_epochs_value_and_its_warnings(relog, key):
    model = Custom(relog, ["spearman", "f1"])
    history = model.fit(SCORES, LABELS, validation_data=(SCORES, LABELS), verbose=0).history
    assert_close(history[key] + history[f"val_{key}"], [SPEARMAN] * 2, 1e-6)
    with pytest.warns(kme.InvalidInputWarning, match="`f1`: got 96 predictions"):
        model.evaluate(SCORES + 1, LABELS, verbose=0)


def test_a_value_derived_from_a_late_metric_says_why_it_is_nan():
    model = Custom(lambda model, logs, *_: {"distance": 1 - logs["spearman"]}, ["spearman"])
    with pytest.warns(UserWarning, match="NaN in `distance`.*only when the epoch ends"):
        model.evaluate(SCORES, LABELS, verbose=0)


def test_a_private_metric_in_a_step_gives_what_it_gives_outside():
    def relog(model, logs, y, y_pred):
        own = kme.SpearmanCorrelation(max_samples=96)(y, y_pred)
        return logs | {"own": own, "function": kme.spearman(y, y_pred)}

    logs = Custom(relog, ["f1"]).evaluate(SCORES, LABELS, 48, verbose=0, return_dict=True)
    expected = stats.spearmanr(LABELS[48:], SCORES[48:, 0])[0]
    assert_close([logs["own"], logs["function"]], [expected] * 2, 1e-6)


class Sharpening(keras.callbacks.Callback):
    def on_test_begin(self, logs=None):
        bias = [-1.0, -0.2, 0.0, 0.1, 0.2][len(self.model.history.epoch)]
        self.model.set_weights([np.ones((1, 1)), np.array([bias])])


def test_nan_is_never_the_best():
    model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1), keras.layers.ReLU(1.0)])
    model.compile("sgd", no_loss, metrics=[kme.positive_likelihood_ratio])
    key = "val_positive_likelihood_ratio"
    stopping = keras.callbacks.EarlyStopping(key, patience=2, restore_best_weights=True)
    with pytest.warns(kme.UndefinedMetricWarning, match="count of zero"):
        history = model.fit(
            SCORES,
            LABELS,
            validation_data=(SCORES, LABELS),
            epochs=5,
            verbose=0,
            callbacks=[Sharpening(), stopping],
        ).history
    assert np.isnan(history[key][0]) and stopping.best_epoch == np.nanargmax(history[key]) > 0


def test_keys_that_would_mislead():
    with pytest.raises(ValueError, match="overwrite the loss"):
        echo_model((1,), [kme.F1Score(name="loss")]).evaluate(SCORES, LABELS)
    with pytest.warns(UserWarning, match="later one as `hit_rate_1`"):
        echo_model((6,), [kme.HitRate(1), kme.HitRate(3)]).evaluate(
            *DATA["right_item"][::-1], verbose=0
        )


def masked_tagger(cls=keras.Sequential):
    tokens = np.random.default_rng(0).integers(1, 20, (32, 6)) * (np.arange(6) < 3)
    layers = [keras.layers.Embedding(20, 4, mask_zero=True), keras.layers.Dense(1, "sigmoid")]
    return cls([keras.Input((6,)), *layers]), tokens, (tokens % 2)[..., None]


def test_other_peoples_metrics_and_models_are_untouched():
    values = []
    for ours in ([], [kme.f1]):
        keras.utils.set_random_seed(0)
        model, tokens, labels = masked_tagger()
        model.compile("sgd", no_loss, metrics=["binary_accuracy", *ours])
        values.append(model.fit(tokens, labels, verbose=0).history["binary_accuracy"])
        assert ("keras_metrics_ext" in model.train_function.__module__) == bool(ours)
    assert values[0] == values[1]


@only_on("jax")
def test_a_step_with_its_own_gradient_keeps_the_mask():
    class Own(keras.Sequential):
        def compute_loss_and_updates(self, *args, **kwargs):
            return super().compute_loss_and_updates(*args, **kwargs)

    model, tokens, labels = masked_tagger(Own)
    model.compile("sgd", no_loss, metrics=[kme.accuracy])
    chosen = model.predict(tokens, verbose=0) > 0.5
    expected = np.mean((chosen == labels)[tokens > 0])
    assert_close(model.fit(tokens, labels, verbose=0).history["accuracy"], [expected])


def test_a_metric_updated_under_a_gradient():
    class Tracking(keras.Sequential):
        def __init__(self):
            super().__init__([keras.Input((4,)), Echo()])
            self.f1 = kme.F1Score()

        def compute_loss(self, x=None, y=None, y_pred=None, sample_weight=None, training=True):
            self.f1.update_state(y, y_pred)
            return super().compute_loss(x, y, y_pred, sample_weight, training)

    (y_true, y_pred), model = DATA["multiclass"], Tracking()
    model.compile("sgd", no_loss)
    expected = sk.f1_score(y_true, y_pred.argmax(1), average="macro")
    assert_close(model.fit(y_pred, y_true, verbose=0).history["f1"][0], expected)
