"""Ordinary labels in a model, where Keras's own metrics go wrong."""

import numpy as np
import pytest
from sklearn import metrics as sk

import keras_metrics_ext as kme
from tests.support.data import DATA
from tests.support.helpers import (
    assert_close,
    echo_model,
    no_loss,
    padded_tagger,
)


def evaluated(metrics, y_true, y_pred, batch_size=32, **options):
    y_pred = np.asarray(y_pred, "float32")
    model = echo_model(y_pred.shape[1:], weighted_metrics=metrics)
    return model.evaluate(
        y_pred, np.asarray(y_true), batch_size, verbose=0, return_dict=True, **options
    )


def test_one_sigmoid_output():
    assert evaluated([kme.F1Score()], [0, 0, 1, 0], [[0.1], [0.2], [0.9], [0.3]])["f1"] == 1


def test_no_mean_of_batches():
    labels = np.array([1, 0, 0, 0, 0, 0, 0, 0])
    logs = evaluated([kme.f1, kme.get_f1], labels, labels[:, None], batch_size=4)
    assert logs["f1"] == logs["get_f1"] == 1


def test_label_shape_may_differ_between_training_and_validation():
    y_true, y_pred = DATA["binary"]
    history = echo_model((1,), ["f1"]).fit(
        y_pred, y_true[:, None], validation_data=(y_pred, y_true), verbose=0
    )
    assert_close(
        history.history["f1"] + history.history["val_f1"], [sk.f1_score(y_true, y_pred > 0.5)] * 2
    )


def test_integer_labels():
    logs = evaluated(["macro_f1", "micro_f1"], [0, 1, 2, 2], np.eye(3)[[0, 2, 2, 2]] * 0.7 + 0.1)
    assert_close([logs["macro_f1"], logs["micro_f1"]], [0.6, 0.75])


def test_two_unit_softmax():
    logs = evaluated([kme.precision, kme.recall], [0, 0, 0, 1], np.eye(2)[[0, 0, 1, 1]])
    assert (logs["precision"], logs["recall"]) == (0.5, 1)


def test_unused_classes():
    assert evaluated(["macro_f1"], [0, 1, 4], np.eye(5)[[0, 1, 4]])["macro_f1"] == 1


def test_logits():
    labels, logits = [1, 1, 0], [[0.2], [3], [-1]]
    assert evaluated([kme.Recall(from_logits=True)], labels, logits)["recall"] == 1
    with pytest.warns(kme.InvalidInputWarning, match="from_logits=True"):
        logs = evaluated([kme.Recall(), kme.ROCAUC()], labels, logits)
    assert np.isnan(logs["recall"]) and logs["roc_auc"] == 1


def test_padding_by_mask_and_by_label():
    model, tokens, labels = padded_tagger(
        [kme.precision, kme.rmse, kme.EpochMetric(sk.roc_auc_score)]
    )
    history = model.fit(tokens, labels, validation_data=(tokens, labels), verbose=0).history
    true, scores = labels[tokens > 0], model.predict(tokens, verbose=0)[tokens > 0, 0]
    expected = {
        "precision": sk.precision_score(true, scores > 0.5),
        "rmse": sk.root_mean_squared_error(true, scores),
        "roc_auc_score": sk.roc_auc_score(true, scores),
    }
    for prefix in ("", "val_"):
        assert_close([history[prefix + key][0] for key in expected], list(expected.values()))

    model.compile("sgd", no_loss, metrics=[kme.Precision(ignore_class=-100)])
    history = model.fit(tokens, np.where(tokens > 0, labels, -100), verbose=0).history
    assert_close(history["precision"][0], expected["precision"])


def test_labels_of_minus_one():
    with pytest.warns(kme.InvalidInputWarning, match="`f1`: got 1 labels.*-1/\\+1"):
        assert np.isnan(evaluated([kme.f1], [-1, 1, 1], [[0.1], [0.9], [0.8]])["f1"])


def test_per_class_values_are_named_scalars():
    logs = evaluated(
        [kme.F1Score(average=None, class_names=["cat", "dog"])], [0, 1, 1], [[0.1], [0.9], [0.2]]
    )
    assert logs == pytest.approx({"loss": 0, "f1/cat": 2 / 3, "f1/dog": 2 / 3})


def test_fractional_weights_in_iou():
    y_true, y_pred = DATA["multiclass"]
    logs = evaluated(["iou"], y_true, y_pred, sample_weight=np.full(len(y_true), 0.5))
    assert_close(logs["iou"], sk.jaccard_score(y_true, y_pred.argmax(1), average="macro"))
