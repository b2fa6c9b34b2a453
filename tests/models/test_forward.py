"""`predictions` and `Evaluator` see the data and the model as Keras does."""

import keras
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn import metrics as sk

import keras_metrics_ext as kme
from tests.support.helpers import assert_close, classifier, problem

X, Y = problem(64)


def predicted(model, data, *args, **options):
    return kme.predictions(model, data, *args, verbose=0, **options)


def test_a_model_whose_call_trains_by_default_is_left_untouched():
    class Eager(keras.Model):
        def __init__(self):
            super().__init__()
            self.embedding = keras.layers.Embedding(9, 4, mask_zero=True)
            self.norm = keras.layers.BatchNormalization()

        def call(self, inputs, training=True):
            return self.norm(self.embedding(inputs), training=training)

    tokens = np.random.default_rng(0).integers(0, 9, (40, 5))
    model = Eager()
    expected = model.predict(tokens, verbose=0)
    weights = model.get_weights()
    found = predicted(model, (tokens, tokens % 4))
    np.testing.assert_allclose(found.y_pred, expected, 1e-6, 1e-8)
    assert (found.y_pred._keras_mask == (tokens > 0)).all()
    assert all(map(np.array_equal, weights, model.get_weights()))


def test_several_steps_in_one_execution_and_sparse_inputs():
    model = classifier(steps_per_execution=3)
    found = predicted(model, (sparse.coo_matrix(X), Y), keep=0, batch_size=10)
    assert_close(found.y_pred, model.predict(X, verbose=0))
    assert_close(found.x[0], X[:, 0])


def test_a_data_set_hears_of_its_epoch_and_may_start_without_weights():
    class Batches(keras.utils.PyDataset):
        num_batches = 2
        events = ()

        def __getitem__(self, index):
            rows = slice(32 * index, 32 * index + 32)
            return (X[rows], Y[rows], np.full(32, 3.0))[: 2 + index]

        def on_epoch_begin(self):
            self.events += ("begin",)

        def on_epoch_end(self):
            self.events += ("end",)

    found = predicted(classifier(), data := Batches())
    assert data.events == ("begin", "end")
    assert found.sample_weight.tolist() == [1] * 32 + [3] * 32


def test_a_tuple_of_inputs_stays_one():
    seen = []
    predicted(None, [((X, X), Y)], predict=lambda x: seen.append(type(x)) or Y)
    assert seen == [tuple]


def test_an_outputs_place_is_the_models_own_order():
    inputs = keras.Input((6,))
    model = keras.Model(
        inputs, {"z": keras.layers.Dense(1)(inputs), "a": keras.layers.Dense(2)(inputs)}
    )
    found = predicted(model, (X, {"a": X[:, :2], "z": Y}), output=0)
    assert found.y_pred.shape == (64, 1) and (found.y_true == Y).all()


def test_models_with_other_labels_are_not_scored_on_one_set():
    inputs = keras.Input((6,))
    models = {name: keras.Model(inputs, {name: keras.layers.Dense(1)(inputs)}) for name in "ab"}
    with pytest.raises(ValueError, match="other labels"):
        predicted(models, (X, {"a": Y, "b": 1 - Y}))
    assert len(predicted(models, (X, {"a": Y, "b": Y.copy()}))) == 64


def test_texts_take_about_their_own_size():
    texts = ["word"] * 2000 + ["long" * 50_000]
    found = predicted(None, (texts, texts), predict=lambda x: list(x), max_bytes=10**6)
    assert found.y_pred.tolist() == texts


def test_rows_keep_their_names_and_models_may_have_numbers():
    table = pd.DataFrame(X, index=[f"row {i}" for i in range(64)]).assign(note="n")
    found = predicted(
        {1: classifier(), 2: classifier()}, (table, pd.Series(Y, table.index)), keep="note"
    )
    losses = -np.log(np.where(Y, found.y_pred[2][:, 0], 1 - found.y_pred[2][:, 0]))
    assert found.worst("log_loss", 1).index.tolist() == [f"row {losses.argmax()}"]
    assert found.compare("f1").models == ("1", "2")


@pytest.mark.parametrize("takes_model", [False, True])
def test_both_spellings_of_predict_work_in_both(takes_model):
    model = classifier()
    predict = (lambda model, x: x[:, 1] > 0) if takes_model else (lambda x: x[:, 1] > 0)
    history = model.fit(X, Y, callbacks=[kme.Evaluator(["f1"], (X, Y), predict)], verbose=0).history
    values = [history["val_f1"][0], predicted(model, (X, Y), predict=predict).evaluate("f1")["f1"]]
    assert_close(values, [sk.f1_score(Y, X[:, 1] > 0)] * 2)
