"""Metrics in `compile`, `fit` and Keras's callbacks."""

import functools

import keras
import numpy as np
import pandas as pd
import pytest
from sklearn import metrics as sk

import keras_metrics_ext as kme
from keras_metrics_ext.core import registry
from tests.support.data import DATA, FRACTIONS
from tests.support.events import read_scalars
from tests.support.helpers import (
    JIT_MODES,
    Echo,
    assert_close,
    classifier,
    echo_model,
    no_loss,
    only_on,
    problem,
)

LABELS, SCORES = DATA["binary"]
F1 = sk.f1_score(LABELS, SCORES > 0.5)


def mean_score(y_true, y_pred):
    return keras.ops.mean(y_pred, axis=-1)


@pytest.mark.parametrize(
    "options",
    [
        {"run_eagerly": True},
        *({"jit_compile": jit} for jit in JIT_MODES),
        {"steps_per_execution": 2},
    ],
    ids=str,
)
def test_history_is_scikit_learns_for_every_spelling(options):
    x, y = problem()
    model = classifier(
        [
            kme.F1Score(name="by_class"),
            kme.get_f1,
            "f1",
            "accuracy",
            keras.metrics.AUC(name="auc"),
            mean_score,
        ],
        **options,
    )
    history = model.fit(
        x, y, validation_data=(x[:96], y[:96]), epochs=2, batch_size=64, verbose=0
    ).history
    expected = sk.f1_score(y[:96], model.predict(x[:96], verbose=0) > 0.5)
    assert 0 < expected < 1
    assert_close(
        [history[f"val_{key}"][-1] for key in ("by_class", "get_f1", "f1")], [expected] * 3, 1e-6
    )
    assert type(history["f1"][0]) is float
    assert {"accuracy", "auc", "mean_score"} <= history.keys()


def test_only_weighted_metrics_get_weights():
    model = echo_model((1,), ["f1"], weighted_metrics=["f1"])
    history = model.fit(SCORES, LABELS, sample_weight=FRACTIONS, verbose=0).history
    assert_close(history["f1"][0], F1)
    assert_close(
        history["weighted_f1"][0], sk.f1_score(LABELS, SCORES > 0.5, sample_weight=FRACTIONS)
    )


def test_keys():
    assert [kme.F1Score().name, kme.F1Score().name, kme.F1Score(average="macro").name] == [
        "f1",
        "f1",
        "macro_f1",
    ]
    logs = echo_model((1,), [kme.F1Score(average=None), kme.F1Score(), "qwk"]).evaluate(
        SCORES, LABELS, verbose=0, return_dict=True
    )
    assert logs.keys() == {"loss", "f1", "f1/0", "f1/1", "qwk"}


def test_strings_that_keras_knows_stay_its_own():
    from keras.src import metrics

    theirs = {
        "precision",
        "recall",
        "accuracy",
        "mae",
        "mse",
        "mape",
        "true_positives",
        "true_negatives",
        "false_positives",
        "false_negatives",
    }
    for key in registry.strings:
        if not key.startswith(
            ("mase", "entity", "macro_entity", "micro_entity", "weighted_entity")
        ):
            found = metrics.get(key)
            assert type(found).__module__.startswith("keras.") == (key in theirs)
            assert key in theirs or found.name == key
    assert type(metrics.get("f1_score")) is keras.metrics.F1Score
    assert metrics.get(mean_score) is mean_score


def test_a_partial_is_refused_naming_the_class():
    with pytest.raises(ValueError, match=r"F1Score\(\.\.\.\)"):
        echo_model((1,), [functools.partial(kme.f1, threshold=0.3)]).evaluate(SCORES, LABELS)


def test_ours_inside_a_function_that_keras_averages_is_refused_unless_it_is_a_mean():
    def mine(y_true, y_pred):
        return kme.f1(y_true, y_pred)

    mae = kme.MeanAbsoluteError()
    for function in (mine, lambda y_true, y_pred: mae(y_true, y_pred)):
        with pytest.raises(ValueError, match="(?s)averages over batches.*from_function"):
            echo_model((1,), [function]).evaluate(SCORES, LABELS, verbose=0)
    assert_close(echo_model((1,), [kme.from_function(mine)]).evaluate(SCORES, LABELS)[1], F1)
    with pytest.warns(UserWarning, match="smaller last batch"):
        value = echo_model((1,), [lambda t, p: kme.mae(t, p)]).evaluate(SCORES, LABELS)[1]
    assert_close(value, np.abs(SCORES[:, 0] - LABELS).mean())


def test_an_object_that_was_used_before_starts_afresh():
    metric = kme.F1Score()
    metric.update_state(LABELS, 1 - SCORES)
    assert_close(echo_model((1,), [metric]).fit(SCORES, LABELS, verbose=0).history["f1"][0], F1)


def two_outputs(metrics):
    inputs = keras.Input((1,))
    scores = Echo()(inputs)
    outputs = [
        keras.layers.Identity(name="same")(scores),
        keras.layers.Identity(name="flipped")(1 - scores),
    ]
    model = keras.Model(inputs, outputs)
    model.compile("sgd", [no_loss, no_loss], metrics=metrics)
    return model


def test_several_outputs():
    stopping = keras.callbacks.EarlyStopping("flipped_f1")
    model = two_outputs([["f1", kme.Bootstrap(kme.F1Score(name="first"))], [kme.f1]])
    history = model.fit(SCORES, [LABELS, LABELS], callbacks=[stopping], verbose=0).history
    assert_close(
        [history[key][0] for key in ("same_f1", "same_first", "flipped_f1")],
        [F1, F1, sk.f1_score(LABELS, SCORES < 0.5)],
    )
    assert stopping.monitor_op(1, 0)


def test_clashes_between_outputs_are_refused():
    shared = kme.F1Score()
    with pytest.raises(ValueError, match="compiled twice"):
        two_outputs([[shared], [shared]]).evaluate(SCORES, [LABELS, LABELS])
    with pytest.raises(ValueError, match="its own `name=`"):
        two_outputs(
            [[kme.F1Score(average=None), kme.Recall(average=None, name="f1")], []]
        ).evaluate(SCORES, [LABELS, LABELS])


@only_on("tensorflow")
def test_through_tf_keras():
    import tensorflow as tf

    model = tf.keras.Sequential([tf.keras.Input((1,)), tf.keras.layers.Identity()])
    model.compile(loss=no_loss, metrics=["f1"])
    data = tf.data.Dataset.from_tensor_slices((SCORES, LABELS)).batch(50)
    assert_close(model.evaluate(data, verbose=0)[1], F1)


def test_tensorboard_and_csv_hold_the_values(tmp_path):
    x, y = problem(classes=3)
    names = ["a b", "$x$|<y>", "é/1"]
    model = classifier(
        [kme.f1, kme.Recall(name="my recall", average=None, class_names=names)], outputs=3
    )
    callbacks = [
        keras.callbacks.TensorBoard(tmp_path),
        keras.callbacks.CSVLogger(tmp_path / "log.csv"),
    ]
    history = model.fit(
        x, y, validation_data=(x[:64], y[:64]), epochs=2, callbacks=callbacks, verbose=0
    ).history
    table = pd.read_csv(tmp_path / "log.csv")
    for split, prefix in (("train", ""), ("validation", "val_")):
        scalars = read_scalars(tmp_path / split)
        for key in ("f1", *(f"my recall/{name}" for name in names)):
            assert_close(scalars[f"epoch_{key}"], history[prefix + key], 1e-7)
            assert_close(table[prefix + key].to_numpy(), history[prefix + key], 1e-7)


class Scripted(keras.callbacks.Callback):
    """Makes validation best after the second epoch, by setting the model's bias."""

    def on_test_begin(self, logs=None):
        bias = [-0.25, 0.0, -0.2, -0.3, -0.4][len(self.model.history.epoch)]
        self.model.set_weights([np.ones((1, 1)), np.array([bias])])


@pytest.mark.parametrize(
    ("monitor", "make"),
    [
        ("val_f1", lambda: "f1"),
        ("val_fnr", lambda: kme.fnr),
        ("val_recall", lambda: kme.Collection([kme.fpr, kme.recall])),
        ("val_f1/low", lambda: kme.Bootstrap(kme.f1, seed=0)),
        ("val_f1/1", lambda: kme.F1Score(average=None)),
    ],
)
def test_callbacks_need_no_mode(tmp_path, monitor, make):
    model = keras.Sequential(
        [keras.Input((1,)), keras.layers.Dense(1), keras.layers.ReLU(max_value=1.0)]
    )
    model.compile(keras.optimizers.SGD(1.0), no_loss, metrics=[make()])
    callbacks = [
        Scripted(),
        keras.callbacks.EarlyStopping(monitor, patience=2),
        keras.callbacks.ReduceLROnPlateau(monitor, factor=0.5, patience=1),
        keras.callbacks.ModelCheckpoint(
            str(tmp_path / "{epoch}.weights.h5"),
            monitor,
            save_best_only=True,
            save_weights_only=True,
        ),
    ]
    history = model.fit(
        SCORES, LABELS, validation_data=(SCORES, LABELS), epochs=5, callbacks=callbacks, verbose=0
    ).history
    assert history["learning_rate"] == [1, 1, 1, 0.5]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["1.weights.h5", "2.weights.h5"]
