"""A user's own wrapper."""

import keras
import numpy as np
from sklearn import metrics as sk

from tests.support.helpers import assert_close, problem
from tests.support.users_module import Rebalanced


def test_it_keeps_its_arguments_and_what_the_loss_says(tmp_path):
    x, y = problem(96)
    model = keras.Sequential([keras.Input((6,)), keras.layers.Dense(1)])
    metrics = [Rebalanced("f1", factor=5), Rebalanced("f1", name="twice")]
    model.compile("sgd", keras.losses.BinaryCrossentropy(from_logits=True), metrics=metrics)
    model.save(tmp_path / "model.keras")
    logs = keras.models.load_model(tmp_path / "model.keras").evaluate(x, y, verbose=0)
    decided = model.predict(x, verbose=0) > 0
    expected = [sk.f1_score(y, decided, sample_weight=np.where(y, k, 1)) for k in (5, 2)]
    assert_close(logs[1:], expected)
