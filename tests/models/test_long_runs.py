"""`Evaluator` inside an epoch."""

import itertools
import random

import keras
import numpy as np
import pandas as pd
import pytest
from sklearn import metrics as sk

import keras_metrics_ext as kme
from tests.support.events import read_scalars
from tests.support.helpers import BACKEND, assert_close, problem

pytestmark = pytest.mark.filterwarnings("error::UserWarning:keras_metrics_ext")
X, Y = problem(1000)


def network(optimizer, **options):
    keras.utils.set_random_seed(0)
    layers = [keras.layers.Dense(8), keras.layers.Dropout(0.3), keras.layers.Dense(1)]
    model = keras.Sequential([keras.Input((6,)), *layers])
    loss = keras.losses.BinaryCrossentropy(from_logits=True)
    model.compile(optimizer, loss, metrics=["log_loss", "roc_auc"], **options)
    return model


def test_one_epoch_stops_early_and_leaves_the_best_steps_checkpoint(tmp_path):
    # Later rows have the wrong labels, so the model gets worse.
    spoilt = np.where(np.arange(1000) < 300, Y, 1 - Y)
    callbacks = [
        keras.callbacks.EarlyStopping("val_log_loss", patience=2),
        keras.callbacks.ModelCheckpoint(
            tmp_path / "best.keras", "val_log_loss", save_best_only=True
        ),
        keras.callbacks.CSVLogger(tmp_path / "log.csv"),
    ]
    evaluator = kme.Evaluator(
        ["log_loss"], (X, Y), batch_size=500, every_steps=50, at_start=True, callbacks=callbacks
    )
    board = keras.callbacks.TensorBoard(tmp_path, update_freq=7)
    model = network(keras.optimizers.SGD(0.02))
    history = model.fit(
        X, spoilt, 2, shuffle=False, verbose=0, callbacks=[board, evaluator]
    ).history
    steps, values = evaluator.history.values()
    assert steps == [0, 50, 100, 150, 200, 250] and np.argmin(values) == 3
    assert history["val_log_loss"] == values[-1:]
    best = keras.models.load_model(tmp_path / "best.keras")
    assert_close(best.evaluate(X, Y, 500, verbose=0)[1], min(values))
    assert list(pd.read_csv(tmp_path / "log.csv")) == ["epoch", "step", "val_log_loss"]
    assert_close(read_scalars(tmp_path / "validation")["evaluation_log_loss_vs_iterations"], values)
    (axes,) = kme.plot_history(evaluator.history).axes
    assert axes.get_xlabel() == "step" and axes.lines[0].get_xdata().tolist() == steps


def test_it_disturbs_nothing_and_scores_the_averaged_weights():
    class Noisy(keras.utils.PyDataset):
        def __len__(self):
            return 1

        def __getitem__(self, index):
            np.random.random(), random.random()
            return X, Y

    def trained(scores):
        model = network(keras.optimizers.SGD(0.1, use_ema=True, ema_momentum=0.8))
        seen = []

        def look(epoch, logs):
            seen.append(model.evaluate(X, Y, 1000, verbose=0)[1])

        def sample(model, x):
            return keras.ops.sigmoid(model(x, training=True))

        callbacks = [keras.callbacks.SwapEMAWeights()]
        if scores:
            inner = [keras.callbacks.LambdaCallback(on_epoch_end=look)]
            callbacks.append(
                kme.Evaluator(["log_loss"], Noisy(), every_steps=4, at_start=True, callbacks=inner)
            )
            callbacks.append(kme.Evaluator(["f1"], (X, Y), sample, batch_size=1000, every_steps=3))
        history = model.fit(X, Y, 100, 2, verbose=0, callbacks=callbacks).history
        if scores:
            assert callbacks[1].history["step"] == [0, 4, 8, 10, 12, 16, 20]
            assert_close(callbacks[1].history["val_log_loss"], seen)
            # `fit` ends by putting the averages in.
            assert_close(seen[-1], model.evaluate(X, Y, verbose=0)[1])
        return model.get_weights(), {k: x for k, x in history.items() if "val_" not in k}

    (plain_weights, plain_history), (weights, history) = trained(False), trained(True)
    assert history == plain_history
    assert all((a == b).all() for a, b in zip(weights, plain_weights, strict=True))


@pytest.mark.parametrize("is_endless", [False, True])
def test_steps_are_counted_across_executions_epochs_and_fits(is_endless):
    stride = 1 if BACKEND == "torch" else 4
    model = network("sgd", steps_per_execution=stride)
    taken = []
    look = keras.callbacks.LambdaCallback(
        on_epoch_end=lambda *_: taken.append(int(model.optimizer.iterations.numpy()))
    )
    evaluator = kme.Evaluator(["f1"], (X, Y), batch_size=1000, every_steps=7, callbacks=[look])
    for first in (0, 1):
        data = {"x": X, "y": Y, "batch_size": 100}
        if is_endless:
            data = {
                "x": (b for b in itertools.repeat((X[:50], Y[:50]))),
                "steps_per_epoch": 12,
                "shuffle": False,
            }
        model.fit(**data, initial_epoch=first, epochs=first + 1, verbose=0, callbacks=[evaluator])
    expected = {
        (1, False): [7, 10, 14, 20],
        (4, False): [8, 10, 14, 20],
        (1, True): [7, 12, 14, 21, 24],
        (4, True): [8, 12, 16, 24],
    }
    assert evaluator.history["step"] == taken == expected[stride, is_endless]
    assert_close(evaluator.history["val_f1"][-1], sk.f1_score(Y, model.predict(X, 1000, 0) > 0))


def test_a_key_that_validation_has_is_refused_at_the_first_scoring():
    evaluator = kme.Evaluator(["roc_auc"], (X, Y), batch_size=1000, every_steps=2)
    with pytest.raises(ValueError, match="another `name=`"):
        network("sgd").fit(X, Y, validation_data=(X, Y), verbose=0, callbacks=[evaluator])
    assert evaluator.history["step"] == [2]
