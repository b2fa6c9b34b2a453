"""Adding a metric changes nothing else, and a value depends on nothing that ran before."""

import functools
import inspect
from unittest import mock

import keras
import numpy as np
import pandas as pd
import pytest
from sklearn import metrics as sk

import keras_metrics_ext as kme
from keras_metrics_ext.core import registry
from keras_metrics_ext.core.keys import infer_direction
from keras_metrics_ext.keras_hooks import model_hooks
from keras_metrics_ext.state.step import current_step
from tests.keras_hooks.test_model_says import LOGITS, PADDED, X, Y, echo, frozen, linear, logs_of
from tests.support.helpers import assert_close, only_on

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "ignore:.*received `from_logits")
IDS = X[:, :3].argmax(1)


class Counting(keras.Model):
    """Adds a loss, stores a tensor, and counts how often its code runs."""

    def __init__(self):
        super().__init__()
        self.dense = keras.layers.Dense(1, kernel_initializer="ones")
        self.calls = mock.Mock()

    def call(self, inputs):
        self.calls()
        self.hidden = self.dense(inputs)
        self.add_loss(1.0 + 0.0 * keras.ops.sum(self.hidden))
        return self.hidden

    def compute_loss(self, x=None, y=None, y_pred=None, sample_weight=None, training=True):
        return 2 * super().compute_loss(x, y, y_pred, sample_weight, training)


@pytest.mark.parametrize("run_eagerly", [False, True])
def test_the_models_code_runs_no_more_often_and_its_loss_is_the_same(run_eagerly):
    found = []
    for metrics in (["mean_squared_error"], ["mean_squared_error", "f1"]):
        model = frozen(Counting(), LOGITS(), metrics, run_eagerly=run_eagerly)
        found.append((model.fit(X, Y, verbose=0).history["loss"], model.calls.call_count))
    assert found[0] == found[1]


def test_a_soft_loss_keeps_an_added_loss():
    model = frozen(Counting(), kme.SoftLoss(kme.Dice(from_logits=True)), None)
    chances = 1 / (1 + np.exp(-X.sum(1)))
    dice = 2 * (chances * Y).sum() / (chances.sum() + Y.sum())
    assert_close(model.evaluate(X, Y, batch_size=96, verbose=0), 2 * (2 - dice))


def test_a_callback_may_monitor_a_vector_of_keras():
    metrics = [keras.metrics.F1Score(threshold=0.5), "mcc"]
    model = frozen(linear(1, "sigmoid"), "binary_crossentropy", metrics)
    stopping = keras.callbacks.EarlyStopping("val_f1_score", mode="max")
    data = X, Y[:, None]
    history = model.fit(*data, epochs=3, validation_data=data, callbacks=[stopping], verbose=0)
    assert history.epoch == [0, 1]


@pytest.mark.parametrize("name", ["train_on_batch", "test_on_batch"])
def test_another_library_may_have_wrapped_keras_first(name):
    kme.F1Score()
    ours = getattr(keras.Model, name)
    original = inspect.unwrap(ours)

    @functools.wraps(original)
    def wrapped(model, *args, **kwargs):
        return original(model, *args, **kwargs)

    with mock.patch.object(keras.Model, name, wrapped):
        (patch,) = (patch for patch in model_hooks.plan() if patch.name == name)
        patch.apply()
        model = frozen(linear(), LOGITS(), ["f1"])
        expected = sk.f1_score(Y, model.predict(X, verbose=0) > 0)
        assert_close(getattr(model, name)(X, Y)[1], expected)


def test_a_models_first_batch_has_its_final_value():
    model = frozen(linear(), LOGITS(), [kme.Collection(["average_precision"])])
    value = model.test_on_batch(X, Y)[1]
    assert_close(value, sk.average_precision_score(Y, model.predict(X, verbose=0)), 1e-6)


def test_a_compile_with_no_metrics_reads_the_new_model():
    model = frozen(linear(), LOGITS(), ["f1"])
    model.evaluate(X, Y, verbose=0)
    model.add(keras.layers.Activation("sigmoid"))
    model.compile("sgd", "binary_crossentropy")
    logs = model.evaluate(X, Y, verbose=0, return_dict=True)
    expected = sk.f1_score(Y, model.predict(X, verbose=0) > 0.5)
    assert_close(logs.get("f1", expected), expected)  # Older releases drop the metrics.


def test_a_name_that_was_made_before_decides_only_its_own_key():
    kme.MeanAbsoluteError(name="score")
    assert infer_direction("val_score") == "min"
    assert infer_direction("val_dice_score") is None
    assert infer_direction("val_tumor_dice") == "max"


@pytest.mark.parametrize("as_batch", [False, True])
def test_a_class_weight_of_0_is_no_padding(as_batch):
    model = frozen(linear(3, "softmax"), "sparse_categorical_crossentropy", ["accuracy", "mcc"])
    is_right = model.predict(X, verbose=0).argmax(1) == IDS
    run = functools.partial(model.train_on_batch, return_dict=True) if as_batch else model.fit
    for weights, expected in (
        ({"class_weight": {0: 0.0, 1: 1.0, 2: 1.0}}, is_right.mean()),
        ({"sample_weight": (IDS > 0) * 1.0}, is_right[IDS > 0].mean()),
        ({"sample_weight": IDS > 0}, is_right[IDS > 0].mean()),
        ({"sample_weight": 0.1 ** np.arange(96.0)}, is_right.mean()),
    ):
        logs = run(X, IDS, **weights)
        assert_close(np.ravel(getattr(logs, "history", logs)["accuracy"])[0], expected)


def test_padding_beside_weights_that_round_to_0_is_refused_and_the_advice_works():
    model = frozen(linear(), LOGITS(), ["f1"])
    weights = np.where(np.arange(96) % 8, 0.1 ** np.arange(96.0), 0.0)
    with pytest.warns(kme.InvalidInputWarning, match="float32 rounds them to 0"):
        assert np.isnan(model.evaluate(X, Y, sample_weight=weights, verbose=0)[1])
    raised = np.where(weights > 0, np.maximum(weights, 1e-30), 0)
    expected = sk.f1_score(Y, model.predict(X, verbose=0) > 0, sample_weight=weights > 0)
    assert_close(model.evaluate(X, Y, sample_weight=raised, verbose=0)[1], expected)


def test_weights_that_compute_loss_makes_itself_are_padding():
    class Masking(keras.Sequential):
        def compute_loss(self, x=None, y=None, y_pred=None, sample_weight=None, training=True):
            return super().compute_loss(x, y, y_pred, keras.ops.cast(y > 0, "float32"), training)

    model = frozen(linear(3, "softmax", Masking), "sparse_categorical_crossentropy", [kme.accuracy])
    is_right = model.predict(X, verbose=0).argmax(1) == IDS
    assert_close(logs_of(model, y=IDS)["accuracy"], is_right[IDS > 0].mean())


@pytest.mark.skipif(not hasattr(keras, "distillation"), reason="needs Keras 3.12")
def test_keras_own_distiller():
    student = linear(3)
    losses = keras.distillation.LogitsDistillation()
    distiller = keras.distillation.Distiller(linear(3), student, losses)
    distiller.compile(keras.optimizers.SGD(0.0), PADDED(), metrics=[kme.accuracy])
    is_right = student.predict(X, verbose=0).argmax(1) == IDS
    assert_close(distiller.fit(X, IDS, verbose=0).history["accuracy"][0], is_right[IDS > 0].mean())


class Tagger(keras.Model):
    """One unit at each of six positions, whose axis is dropped in code that we cannot see."""

    def __init__(self):
        super().__init__()
        self.dense = keras.layers.Dense(1, "sigmoid")

    def call(self, inputs):
        return self.dense(inputs)[..., 0]


def test_a_subclassed_models_layers_tell_positions_from_labels():
    x, y = X[..., None], (X > 0.5) * 1
    model = frozen(Tagger(), "binary_crossentropy", ["f1"])
    value = logs_of(model, x, y)["f1"]
    assert_close(value, sk.f1_score(y.ravel(), model.predict(x, verbose=0).ravel() > 0.5))


class Hidden(keras.Model):
    def call(self, inputs):
        return inputs + 0.0


def test_few_supposed_logits_between_0_and_1_may_be_chance():
    scores, labels = np.linspace(0.1, 0.9, 32, dtype="float32")[:, None], np.arange(32) % 2
    with pytest.warns(UserWarning, match="`from_logits=False`"):
        few = frozen(Hidden(), LOGITS(), ["f1"]).evaluate(scores[:31], labels[:31], verbose=0)
    assert_close(few[1], sk.f1_score(labels[:31], np.ones(31)))
    with pytest.warns(kme.InvalidInputWarning, match="`from_logits=False`"):
        assert np.isnan(frozen(Hidden(), LOGITS(), ["f1"]).evaluate(scores, labels, verbose=0)[1])


@only_on("tensorflow", "torch")
def test_keras_tag_shows_a_hidden_sigmoid():
    class Squashing(keras.Model):
        def call(self, inputs):
            return keras.activations.sigmoid(inputs[:, :1])

    model = frozen(Squashing(), LOGITS(), ["f1"])
    if getattr(model(X), "_keras_logits", None) is None:
        pytest.skip("This release of Keras does not tag outputs on this backend.")
    assert_close(model.evaluate(X, Y, verbose=0)[1], sk.f1_score(Y, X[:, 0] > 0))


@pytest.mark.any_backend
@pytest.mark.parametrize(
    "key",
    [
        k
        for k, cls in registry.classes.items()
        if ".classification." in cls.__module__ and k != "calibration_slope"
    ],
)
def test_a_probability_one_rounding_step_outside_its_range_counts_as_its_end(key):
    """The calibration slope has no value at 0 or 1 themselves."""
    exact = np.append(np.linspace(0, 1, 40), [0, 1]).astype("float32")
    rounded = exact.copy()
    rounded[-2:] = -6e-8, np.nextafter(np.float32(1), 2)
    labels = np.append(np.arange(40) % 3 // 2 + (exact[:40] > 0.7) > 0, [0, 1])
    try:
        expected = kme.evaluate(key, labels, exact)
    except (ValueError, TypeError):
        pytest.skip("It needs arguments, or another layout.")
    assert kme.evaluate(key, labels, rounded) == pytest.approx(expected, abs=2e-3)


def test_a_rounded_probability_in_a_model():
    scores = np.float32([[np.nextafter(np.float32(1), 2)], [0.2], [0.7], [0.4]])
    logs = logs_of(frozen(echo(1), "binary_crossentropy", ["f1", "brier"]), scores, Y[:4] * 0 + 1)
    assert_close([logs["f1"], logs["brier"]], [2 / 3, np.mean([0, 0.64, 0.09, 0.36])])


def test_from_logits_after_a_softmax_is_refused_under_a_custom_loss_too():
    model = keras.Sequential([keras.Input((6,)), keras.layers.Dense(3, "softmax")])
    x, y = np.random.default_rng(0).normal(size=(12, 6)), np.arange(12) % 3

    def loss(y_true, y_pred):
        return keras.losses.sparse_categorical_crossentropy(y_true, y_pred)

    model.compile(loss=loss, metrics=[kme.LogLoss(from_logits=True)])
    with pytest.raises(ValueError, match="ends in a softmax"):
        model.evaluate(x, y, verbose=0)
    model.compile(loss=loss, metrics=[kme.Collection(["log_loss"])])
    loss, value = model.evaluate(x, y, verbose=0)
    assert_close(value, loss)
    assert list(model.get_metrics_result()) == ["loss", "collection"]


@pytest.mark.parametrize("method", ["fit", "evaluate"])
def test_a_refusal_inside_a_step_leaves_the_model_its_weights(method):
    class Refusing(kme.InputWrapper):
        def prepare(self, y_true, y_pred, sample_weight, x):
            if not current_step().is_symbolic:
                raise ValueError("refused")
            return y_true, y_pred, sample_weight

    model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(1, "sigmoid")])
    x, y = np.eye(2), np.arange(2)
    before = model.predict(x, verbose=0)
    model.compile("adam", "binary_crossentropy", metrics=[Refusing("f1")])
    with pytest.raises(ValueError, match="refused"):
        getattr(model, method)(x, y, verbose=0)
    if method == "evaluate" or keras.backend.backend() != "torch":  # torch has taken its step.
        assert_close(model.predict(x, verbose=0), before)


@pytest.mark.parametrize(
    "holder", [np.asarray, pytest.param(pd.DataFrame, marks=only_on("tensorflow", "torch"))]
)
def test_an_eager_batch_of_arrays_keeps_its_padding_when_the_loss_reshapes_it(holder):
    class Reshaping(keras.Sequential):
        def compute_loss(self, x, y, y_pred, sample_weight=None, training=True):
            rows = keras.ops.reshape(y, (-1,)), keras.ops.reshape(y_pred, (-1, 3))
            return super().compute_loss(x, *rows, None, training)

    rng = np.random.default_rng(0)
    labels, logits = rng.integers(0, 3, (8, 5)), rng.normal(size=(8, 5, 3)).astype("float32")
    model = Reshaping([keras.layers.Identity()])
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True, ignore_class=0)
    model.compile("sgd", loss, metrics=[kme.Accuracy()], run_eagerly=True, jit_compile=False)
    is_kept = labels != 0
    expected = sk.accuracy_score(labels[is_kept], logits.argmax(-1)[is_kept])
    assert_close(model.test_on_batch(logits, holder(labels))[1], expected)
