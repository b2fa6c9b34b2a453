"""Input that once gave a plausible wrong number is right or refused. Its neighbour stays right."""

import itertools
import warnings

import keras
import numpy as np
import pandas as pd
import pytest
from sklearn import metrics as sk

import keras_metrics_ext as kme
from keras_metrics_ext.models import batches
from keras_metrics_ext.models.shares import OwnShare
from tests.support.helpers import Echo, assert_close, classifier, echo_model, problem

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
any_backend = pytest.mark.any_backend
RNG = np.random.default_rng(0)


def value(metric, *data, **options):
    return next(iter(kme.evaluate(metric, *data, **options).values()))


def assert_refused(words, metric, *data, **options):
    with pytest.warns(UserWarning) as caught:
        assert np.isnan(value(metric, *data, **options))
    assert any(words in str(each.message) for each in caught)


@any_backend
def test_shares_that_differ_only_inside_a_black_border_are_told_apart():
    def identity(masks, labels):
        share = OwnShare(None, batches.Batches((masks, labels), 3))
        list(share)
        return share.identity

    masks = np.zeros((2, 4, 256, 256), "float32")
    masks[:, :, 1:-1, 1:-1] = RNG.random((2, 4, 254, 254)) < 0.5
    labels = np.arange(4)
    assert identity(masks[0], labels) != identity(masks[1], labels)
    assert identity(masks[0], labels) != identity(masks[0], labels[::-1])
    assert identity(masks[0], labels) == identity(masks[0][::-1], labels[::-1])


@any_backend
def test_columns_of_a_joined_dask_table_line_up_or_are_refused():
    dd = pytest.importorskip("dask.dataframe")
    y = RNG.integers(0, 2, 400)
    p = 0.3 * y + 0.7 * RNG.random(400)
    labels = dd.from_pandas(pd.DataFrame({"id": range(400), "y": y}), 4)
    scores = pd.DataFrame({"id": range(400), "p": p})[::-1].reset_index(drop=True)
    t = labels.merge(dd.from_pandas(scores, 4), on="id")
    for sides in ((t.y.values, t.p.values), (t.y, t.p.values), (y, t.p.to_dask_array(True))):
        with pytest.raises(ValueError, match="would not line up.*persist"):
            value("roc_auc", *sides)
    kept, table = t.persist(), t[["y", "p"]].values
    for sides in ((t.y, t.p), (kept.y.values, kept.p.values), (table[:, 0], table[:, 1])):
        assert_close(value("roc_auc", *sides), sk.roc_auc_score(y, p))


GRADES = list("3456789")
LOW, HIGH = np.array([3, 4, 5, 6]), np.array([9, 8, 7, 3])


def fed(parts, offset):
    metric = kme.F1Score(average="micro", class_names=GRADES)
    for labels in parts:
        metric.update_state(labels, np.eye(7)[labels - offset])
    return metric


@any_backend
def test_labels_that_are_names_of_classes_are_read_alike_in_every_batch():
    assert float(fed([HIGH, LOW], 3).result()) == 1
    assert float(fed([LOW, LOW - 3], 0).result()) == 1
    with pytest.raises(ValueError, match=r"y.astype\(str\)"):
        fed([LOW, HIGH], 3)
    with pytest.raises(ValueError, match="numbers for names"):
        fed([HIGH], 3).merge_state(fed([LOW], 3))
    metric = kme.F1Score(average="micro", class_names=GRADES)
    for labels in (LOW, HIGH):
        metric.update_state(labels.astype(str), np.eye(7)[labels - 3])
    assert float(metric.result()) == 1
    da = pytest.importorskip("dask.array")
    y = np.r_[LOW, HIGH]
    lazy = da.from_array(y, 4), da.from_array(np.eye(7)[y - 3], (4, 7))
    assert value("accuracy", *lazy, class_names=GRADES) == 1


@any_backend
@pytest.mark.parametrize("shape", [(2, 24, 24, 15), (2, 24, 24)])
def test_a_depth_is_not_averaged_as_labels(shape):
    y = np.zeros(shape)
    y[:, 4:9, ..., 5:8] = 1
    assert_refused('`task="binary"`', "dice", y, y, threshold=0.5)
    assert value("dice", y, y, threshold=0.5, task="binary") == 1
    assert_close(value("dice", y, y, task="multilabel"), 3 / shape[-1])
    full = RNG.random((2, 24, 24, 3)) < 0.5
    assert value("dice", full, full * 1.0, threshold=0.5) == 1


def masked_loss(y_true, y_pred):
    losses = keras.losses.sparse_categorical_crossentropy(y_true, y_pred)
    return losses * keras.ops.cast(y_true != 0, "float32")


def test_padding_that_a_custom_loss_hides_is_refused():
    tokens = RNG.integers(1, 4, (12, 6))
    padded = tokens * (np.arange(6) < RNG.integers(2, 6, (12, 1)))
    tags = RNG.integers(0, 4, (12, 6))
    scores = RNG.dirichlet(np.ones(4), (12, 6)).astype("float32")

    def accuracy(labels, loss=masked_loss, **options):
        model = keras.Sequential([keras.Input((6, 4)), Echo()])
        model.compile("sgd", loss, metrics=[kme.Accuracy(**options)])
        return model.evaluate(scores, labels, verbose=0)[1]

    for labels in (padded, padded[:, ::-1]):
        with pytest.warns(kme.InvalidInputWarning, match="`ignore_class=0`"):
            assert np.isnan(accuracy(labels))
    is_right = scores.argmax(-1) == padded
    assert_close(accuracy(padded, ignore_class=0), is_right[padded > 0].mean())
    assert_close(accuracy(padded, ignore_class="none"), is_right.mean())
    assert_close(accuracy(padded, "sparse_categorical_crossentropy"), is_right.mean())
    assert_close(accuracy(tags), np.mean(scores.argmax(-1) == tags))


@any_backend
def test_masks_that_were_divided_by_255_twice_are_refused():
    masks, scores = RNG.random((2, 4, 8, 8, 1))
    assert_refused("do not divide", "accuracy", (masks > 0.5) / 255, scores)
    soft = np.round(masks * 255) / 255
    soft.flat[0] = 1 / 255
    assert_close(value("accuracy", soft, scores), np.mean((soft > 0.5) == (scores > 0.5)))
    assert_close(value("accuracy", 0 * masks, scores), np.mean(scores <= 0.5))


def test_the_last_row_of_a_large_batch_decides_whether_labels_were_scaled_twice():
    labels, scores = RNG.random((2, 2**17, 1)).astype("float32")
    labels = (labels > 0.5).astype("float32") / 255
    labels[:2000] = 0
    model = echo_model((1,), [kme.Accuracy()])
    with pytest.warns(kme.InvalidInputWarning, match="do not divide"):
        assert np.isnan(model.test_on_batch(scores, labels)[1])
    labels[-1] = 1
    assert_close(model.test_on_batch(scores, labels)[1], np.mean((labels > 0.5) == (scores > 0.5)))


def count(flags):
    return keras.ops.sum(keras.ops.cast(flags > 0.5, "float32"), axis=-1)


def test_weighted_kappa_refuses_cumulative_labels_and_its_advice_works():
    grades = RNG.integers(0, 5, 100)
    guesses = np.clip(grades + RNG.integers(-1, 2, 100), 0, 4)
    y_true, y_pred = ((x[:, None] > np.arange(4)).astype("float32") for x in (grades, guesses))
    assert_refused("cumulative ordinal", "qwk", y_true, y_pred, task="multilabel")
    kappa = kme.CohenKappa(weights="quadratic", num_classes=5)
    expected = sk.cohen_kappa_score(grades, guesses, weights="quadratic")
    assert_close(kme.Transformed(kappa, count, count)(y_true, y_pred), expected)
    assert_close(value("qwk", np.eye(5)[grades], np.eye(5)[guesses]), expected)


def test_a_recent_metric_has_the_whole_validation_set_in_history():
    y = np.sort(RNG.random(200) < 0.5)[::-1].astype("float32")
    p = RNG.random((200, 1)).astype("float32")
    expected = sk.f1_score(y, p > 0.5)
    metric = kme.Recent("f1", steps=2)
    model, seen = echo_model((1,), [metric]), []
    watcher = keras.callbacks.LambdaCallback()
    watcher.on_test_batch_end = lambda batch, logs: seen.append(float(logs["recent_f1"]))
    evaluator = kme.Evaluator([kme.Recent("f1", 2, name="other")], (p, y), batch_size=10)
    history = model.fit(
        p, y, 10, 2, 0, [watcher, evaluator], validation_data=(p, y), shuffle=False
    ).history
    assert history["recent_f1"] == [0, 0] and seen[-1] == 0
    assert_close(history["val_recent_f1"] + history["val_other"], [expected] * 4)
    assert_close([model.evaluate(p, y, 10, verbose=0)[1], float(metric.result())], [expected] * 2)


def test_a_generator_that_validation_has_used_up_is_refused():
    x, y = problem(64)
    stream = ((x[i : i + 8], y[i : i + 8]) for i in range(0, 64, 8))
    model = classifier(["f1"])
    with warnings.catch_warnings(record=True, action="always") as caught:
        values = model.fit(x, y, epochs=2, validation_data=stream, verbose=0).history["val_f1"]
    assert np.isfinite(values[0]) and np.isnan(values[1])
    assert any("has used up" in str(each.message) for each in caught)


@any_backend
def test_only_a_stream_that_repeats_whole_passes_is_called_endless(monkeypatch):
    blank = np.zeros((4, 8)), np.zeros(4)
    others = [(RNG.random((4, 8)), np.zeros(4)) for _ in range(20)]
    for stream in ([blank] * 20 + others, [x for other in others for x in (blank, other)]):
        assert len(list(batches.Batches(iter(stream), 4))) == 40
    with pytest.raises(ValueError, match="repeated the same 22 batch.*`steps=`"):
        list(batches.Batches((x for x in itertools.cycle([blank, blank, *others])), 4))
    monkeypatch.setattr(batches, "_MANY_BATCHES", 10)
    with pytest.warns(UserWarning, match="10 batches so far.*`steps=`"):
        assert len(list(batches.Batches(iter(others), 4))) == 20


@any_backend
def test_folds_that_are_too_small_are_refused_and_the_pooled_way_works():
    y, p = RNG.random(40) < 0.3, RNG.random(40)

    def folds(places):
        return kme.Folds([kme.Predictions(y[places == k], p[places == k]) for k in set(places)])

    by_row = folds(np.arange(40))
    for small in (by_row, folds(np.arange(40) // 2)):
        with pytest.raises(ValueError, match="too small for `f1`.*folds.y_true, folds.y_pred"):
            small.evaluate("f1")
    pooled = kme.Predictions(by_row.y_true, by_row.y_pred)
    assert_close(pooled.evaluate("f1")["f1"], sk.f1_score(y, p > 0.5))
    assert_close(by_row.evaluate("accuracy")["accuracy"], np.mean(y == (p > 0.5)))
    places = np.argsort(np.argsort(y, kind="stable")) % 4
    expected = np.mean([sk.f1_score(y[places == k], p[places == k] > 0.5) for k in range(4)])
    assert_close(folds(places).evaluate("f1")["f1"], expected)


def test_an_evaluator_counts_the_optimizers_steps():
    x, y = problem(16)
    model, taken = classifier(steps_per_execution=8), []
    note = keras.callbacks.LambdaCallback(
        on_epoch_end=lambda *_: taken.append(int(model.optimizer.iterations.numpy()))
    )
    evaluator = kme.Evaluator(["f1"], (x, y))
    endless = ((x, y) for _ in itertools.count())
    options = {"steps_per_epoch": 30, "epochs": 2, "verbose": 0, "shuffle": False}
    model.fit(endless, callbacks=[evaluator, note], **options)
    assert evaluator.history["step"] == taken


def test_a_change_to_a_middle_layer_makes_a_curve_stale():
    x, y = problem(64)
    layers = [keras.layers.Dense(4), keras.layers.Dense(4), keras.layers.Dense(1, "sigmoid")]
    model = keras.Sequential([keras.Input((6,)), *layers])
    model.compile("sgd", "binary_crossentropy", metrics=[area := kme.ROCAUC()])
    model.evaluate(x, y, verbose=0)
    assert area.curve().tp[-1] == y.sum()
    layers[1].kernel.assign(layers[1].kernel * 2)
    with pytest.raises(ValueError, match="other weights"):
        area.curve()
