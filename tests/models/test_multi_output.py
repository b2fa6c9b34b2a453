"""Keys, monitors and predictions of a multi-output model, and data from a folder of images."""

import keras
import numpy as np
import pytest
from sklearn import metrics as sk

import keras_metrics_ext as kme
from tests.support.helpers import assert_close, problem

X, BAD = problem(96)
Y = {"bad": BAD, "grade": problem(96, 3)[1]}


def two_heads(metrics):
    inputs = keras.Input((6,))
    heads = {"bad": (1, "sigmoid"), "grade": (3, "softmax")}
    model = keras.Model(
        inputs, {k: keras.layers.Dense(*x, name=k)(inputs) for k, x in heads.items()}
    )
    losses = {"bad": "binary_crossentropy", "grade": "sparse_categorical_crossentropy"}
    model.compile("sgd", losses, metrics=metrics)
    return model


def test_every_key_starts_with_its_outputs_name():
    model = two_heads(
        {"bad": ["f1", kme.Bootstrap("roc_auc")], "grade": [kme.Recall(average=None)]}
    )
    stopping = keras.callbacks.EarlyStopping("val_bad_roc_auc")
    logs = model.fit(X, Y, validation_data=(X, Y), verbose=0, callbacks=[stopping]).history
    outputs = model.predict(X, verbose=0)
    assert_close(logs["val_bad_roc_auc"], [sk.roc_auc_score(BAD, outputs["bad"])])
    recalls = sk.recall_score(Y["grade"], outputs["grade"].argmax(1), average=None)
    assert_close([logs[f"val_grade_recall/{i}"][0] for i in range(3)], recalls)
    assert {"bad_f1", "bad_roc_auc/low"} < logs.keys() and stopping.monitor_op(1, 0)


@pytest.mark.parametrize(
    ("monitor", "mode", "words"),
    [
        ("val_roc_auc", "auto", "Monitor 'val_bad_roc_auc'"),
        ("roc_auc/low", "max", "Monitor 'bad_roc_auc/low'"),
        ("val_good_roc_auc", "auto", "The keys are .*'val_bad_roc_auc'"),
    ],
)
def test_a_monitor_that_is_not_logged_is_refused_with_the_key(monitor, mode, words):
    model = two_heads({"bad": [kme.Bootstrap("roc_auc")]})
    stopping = keras.callbacks.EarlyStopping(monitor, mode=mode)
    with pytest.raises(ValueError, match=words):
        model.fit(X, Y, validation_data=(X, Y), verbose=0, callbacks=[stopping])


def test_predictions_of_several_outputs_from_one_pass():
    model = two_heads(None)
    once = ((X[i : i + 32], {k: y[i : i + 32] for k, y in Y.items()}) for i in (0, 32, 64))
    found = kme.predictions(model, once, output=["bad", "grade"], verbose=0)
    outputs = model.predict(X, verbose=0)
    for name, own in found.items():
        assert_close(own.evaluate("log_loss")["log_loss"], sk.log_loss(Y[name], outputs[name]))
    assert list(found) == ["bad", "grade"]


@pytest.mark.any_backend
def test_a_folder_of_images_with_its_class_indices(tmp_path):
    from keras.src.legacy.preprocessing.image import ImageDataGenerator

    for place, image in enumerate(np.random.default_rng(0).random((12, 4, 4, 3))):
        (folder := tmp_path / ["owl", "cat", "dog"][place % 3]).mkdir(exist_ok=True)
        keras.utils.save_img(folder / f"{place}.png", image)
    data = ImageDataGenerator().flow_from_directory(tmp_path, (4, 4), batch_size=5, shuffle=False)
    layers = [keras.Input((4, 4, 3)), keras.layers.Flatten(), keras.layers.Dense(3, "softmax")]
    model = keras.Sequential(layers)
    model.compile(keras.optimizers.SGD(0.0), "categorical_crossentropy")
    evaluator = kme.Evaluator([kme.Recall(average=None, class_names=data.class_indices)], data)
    logs = model.fit(data, epochs=2, verbose=0, callbacks=[evaluator]).history
    expected = sk.recall_score(data.classes, model.predict(data, verbose=0).argmax(1), average=None)
    assert_close([logs[f"val_recall/{name}"][1] for name in ("cat", "dog", "owl")], expected)
