"""`predictions` and `Predictions`: one pass, and all that can be asked of it."""

import functools
import itertools
import pickle
from unittest import mock

import keras
import numpy as np
import pandas as pd
import pytest
from sklearn import metrics as sk

import keras_metrics_ext as kme
from tests.support.cases import ONE_EACH
from tests.support.data import DATA, FRACTIONS, N
from tests.support.helpers import assert_close, only_on, padded_tagger, problem

X, Y = problem(70)
IDS = np.array([f"row {i}" for i in range(len(X))])
any_backend = pytest.mark.any_backend


@functools.cache
def model(seed):
    inputs = {"features": keras.Input((6,), name="features")}
    weights = keras.initializers.RandomNormal(seed=seed)
    return keras.Model(
        inputs, keras.layers.Dense(1, "sigmoid", kernel_initializer=weights)(inputs["features"])
    )


def batch(rows):
    return {"features": X[rows], "id": IDS[rows]}, Y[rows], 1.0 + Y[rows]


def shuffled_batches():
    return map(batch, np.array_split(np.random.permutation(len(X)), 5))


class Shuffling(keras.utils.PyDataset):
    def __init__(self):
        super().__init__()
        self.batches = list(shuffled_batches())

    def __len__(self):
        return len(self.batches)

    def __getitem__(self, index):
        return self.batches[index]


def tf_data():
    tf = pytest.importorskip("tensorflow")
    return tf.data.Dataset.from_tensor_slices(batch(slice(None))).shuffle(99).batch(14)


def data_loader():
    from torch.utils.data import DataLoader

    rows = [({"features": X[i], "id": str(IDS[i])}, Y[i], 1.0 + Y[i]) for i in range(len(X))]
    return DataLoader(rows, 14, shuffle=True)


@pytest.mark.parametrize(
    "make",
    [
        lambda: batch(slice(None)),
        shuffled_batches,
        Shuffling,
        tf_data,
        pytest.param(data_loader, marks=only_on("torch")),
    ],
)
@pytest.mark.filterwarnings("error::UserWarning")
def test_two_models_on_data_that_shuffles_give_scikit_learns_numbers(make):
    models = {"old": model(1), "new": model(2)}
    found = kme.predictions(models, make(), keep=["id"], batch_size=14, verbose=0)
    scores = {name: each.predict_on_batch({"features": X})[:, 0] for name, each in models.items()}
    areas = {name: sk.roc_auc_score(Y, own, sample_weight=1 + Y) for name, own in scores.items()}
    for name, values in found.evaluate(["roc_auc", "f1"]).items():
        assert_close(values, [areas[name], sk.f1_score(Y, scores[name] > 0.5, sample_weight=1 + Y)])
    assert_close(
        found.compare("roc_auc", cluster="id").difference, areas["new"] - areas["old"], scale=1
    )
    assert_close(found.compare("roc_auc", a="new").b, areas["old"])
    assert f"{areas['old']:.4g} for old and" in str(found.compare("roc_auc"))
    losses = -np.log(np.where(Y, scores["new"], 1 - scores["new"]))
    worst = found.worst("log_loss", 5)
    assert list(worst) == ["id", "old/log_loss", "new/log_loss"]
    assert (
        list(worst["id"]) == list(IDS[np.argsort(-losses)[:5]]) == list(found.x["id"][worst.index])
    )
    assert_close(worst["new/log_loss"], np.sort(losses)[::-1][:5])


@pytest.mark.parametrize("is_uneven", [False, True])
def test_the_mask_is_kept_also_where_batches_differ_in_length(is_uneven):
    _, tokens, labels = padded_tagger(None)
    tagger = keras.Sequential(
        [keras.layers.Embedding(20, 4, mask_zero=True), keras.layers.Dense(1, "sigmoid")]
    )
    tokens[:16, 4:] = 0
    length = 4 if is_uneven else 6
    data = [(tokens[:16, :length], labels[:16, :length]), (tokens[16:], labels[16:])]
    found = pickle.loads(pickle.dumps(kme.predictions(tagger, data, verbose=0)))
    scores = tagger.predict_on_batch(tokens)[..., 0]
    expected = sk.roc_auc_score(labels[tokens > 0], scores[tokens > 0])
    assert_close(found.evaluate("roc_auc"), [expected])
    assert_close(kme.roc_auc(found.y_true, found.y_pred), expected)
    squares = np.ma.masked_array((scores - labels) ** 2, tokens == 0)
    assert_close(found.by_example("brier")["brier"], squares.mean(axis=1).data)
    assert len(found) == len(found.y_pred) == 32 and len(found.y_pred[0]) == length


def test_one_of_several_outputs_and_a_predict_function():
    inputs = keras.Input((6,))
    heads = [keras.layers.Dense(1, "sigmoid", name=name)(inputs) for name in ("a", "b")]
    several = keras.Model(inputs, heads)
    expected = sk.roc_auc_score(Y, several.predict_on_batch(X)[1])
    for y, output in (({"a": 1 - Y, "b": Y}, "b"), ([1 - Y, Y], 1), ((1 - Y, Y), "b")):
        found = kme.predictions(several, (X, y), output=output, verbose=0)
        assert_close(found.evaluate("roc_auc"), [expected])
    with pytest.raises(ValueError, match=r"`output` must be one of.*\['a', 'b'\]"):
        kme.predictions(several, (X, Y), verbose=0)
    found = kme.predictions(several, (X, Y), [2], lambda m, x: m(x)[1], verbose=0)
    assert_close(found.evaluate("roc_auc"), [expected])
    assert_close(found.x[2], X[:, 2])


def first_column(_, x):
    return x[:, 0]


@any_backend
def test_data_with_no_end_or_too_large_is_refused_at_once():
    endless = itertools.cycle([(X[:9], Y[:9]), (X[9:], Y[9:])])
    for data in (endless, tf_data().repeat()):
        with pytest.raises(ValueError, match="end.*`steps=`"):
            kme.predictions(None, data, predict=first_column, verbose=0)
    assert len(kme.predictions(None, endless, predict=first_column, steps=4, verbose=0)) == 140
    predict = mock.Mock(side_effect=first_column)
    with pytest.raises(ValueError, match="would take about.*`max_bytes`.*`predict=`"):
        kme.predictions(None, (X, Y), predict=predict, batch_size=7, max_bytes=500, verbose=0)
    assert predict.call_count == 1
    for data, words in (
        ([], "empty"),
        (X, "must be `.x, y.`"),
        ([X, Y], "Each batch"),
        (list(zip(X, Y, strict=True)), "Batch it"),
    ):
        with pytest.raises(ValueError, match=words):
            kme.predictions(None, data, predict=first_column, verbose=0)


@any_backend
def test_progress_is_shown(capsys):
    kme.predictions(None, (X, Y), predict=first_column, batch_size=7)
    assert "10/10" in capsys.readouterr().out


@any_backend
@pytest.mark.parametrize("case", ONE_EACH, ids=str)
@pytest.mark.filterwarnings("ignore")
def test_an_examples_value_is_the_metrics_on_it_alone_or_is_refused(case):
    found = kme.Predictions(*(x[:6] for x in case.arrays), FRACTIONS[:6])
    try:
        table = found.by_example(case.metric())
    except ValueError as error:
        assert "has no value for one example" in str(error) and "Try" in str(error)
        assert case.data not in ("images", "masks", "tokens", "relevance", "instances", "boxes")
        assert case.key not in ("log_loss", "mae", "accuracy")
        return
    for row in (2, 3):
        alone = kme.evaluate(case.metric(), *(x[row : row + 1] for x in case.arrays))
        if not case.key.startswith("entity"):  # A type that the example lacks is skipped.
            np.testing.assert_allclose(table.loc[row], list(alone.values()), 1e-6, 1e-9)


@any_backend
def test_each_images_dice_by_class_and_the_worst_of_them():
    y_true, y_pred = DATA["masks"]
    found = kme.Predictions(y_true, y_pred, x=pd.DataFrame({"scan": np.arange(N) + 100}))
    metric = kme.Dice(average=None, class_names=["rest", "liver", "kidney"])
    with np.errstate(invalid="ignore"):
        true = np.eye(3)[y_true]
        expected = 2 * (true * y_pred).sum((1, 2)) / (true + y_pred).sum((1, 2))
    table = found.by_example(metric)
    assert list(table) == ["scan", "dice/rest", "dice/liver", "dice/kidney"]
    np.testing.assert_allclose(table.iloc[:, 1:], expected)
    assert np.isnan(table["dice/liver"][1])
    for given in (metric, "dice"):
        assert list(found.worst(given, 3).index) == list(np.nanmean(expected, 1).argsort()[:3])


@any_backend
def test_what_has_no_value_for_one_example_or_no_direction_is_refused():
    found = kme.Predictions(*DATA["binary"])
    for metric, words in (
        ("roc_auc", '"log_loss"'),
        ("r2", '"mae"'),
        (kme.Bootstrap("brier"), "BrierScore"),
    ):
        with pytest.raises(ValueError, match=f"no value for one example.*{words}"):
            found.by_example(metric)
    with pytest.raises(ValueError, match="higher or lower is better"):
        found.worst("bias")
    with pytest.raises(ValueError, match="needs two models"):
        found.compare("f1")
    with pytest.warns(kme.InvalidInputWarning, match="from_logits"):
        assert kme.Predictions([0, 1], [0.2, 3.0]).by_example("brier")["brier"].isna().all()
