"""What the model says reaches every path, and programs that were right without it stay right."""

import functools
import importlib

import keras
import numpy as np
import pytest
from scipy import special
from sklearn import metrics as sk

import keras_metrics_ext as kme
from tests.support.helpers import (
    BACKEND,
    JIT_MODES,
    assert_close,
    classifier,
    echo_model,
    model_with_columns,
    number,
    only_on,
    problem,
)

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "ignore:.*received `from_logits")
X, Y = problem(96)
LAYERS = keras.layers
LOGITS = functools.partial(keras.losses.BinaryCrossentropy, from_logits=True)
PADDED = functools.partial(keras.losses.SparseCategoricalCrossentropy, True, ignore_class=0)


def frozen(model, loss, metrics, **options):
    model.compile(keras.optimizers.SGD(0.0), loss, metrics=metrics, **options)
    return model


def linear(units=1, activation=None, cls=keras.Sequential):
    return cls([keras.Input((6,)), LAYERS.Dense(units, activation)])


def echo(*shape, end=None):
    identity = LAYERS.Dense(shape[-1], end, kernel_initializer="identity")
    return keras.Sequential([keras.Input(shape), identity])


def logs_of(model, x=X, y=Y, **options):
    """Of training, which must be validation's too, as nothing is learnt."""
    data = (x, y, options["sample_weight"]) if "sample_weight" in options else (x, y)
    history = model.fit(x, y, verbose=0, validation_data=data, **options).history
    logs = {key: own[0] for key, own in history.items() if "loss" not in key or "log" in key}
    trained = {key: value for key, value in logs.items() if not key.startswith("val_")}
    assert trained == pytest.approx({key: logs[f"val_{key}"] for key in trained}, nan_ok=True)
    return trained


def f1_of(model, cut=0.0):
    return sk.f1_score(Y, model.predict(X, verbose=0) > cut)


def test_logits_that_all_lie_between_0_and_1():
    scores, labels = np.float32([[0.2], [0.4], [0.3], [0.1]]), np.array([1, 1, 1, 0])
    model = keras.Sequential([keras.Input((1,)), LAYERS.Dense(1, kernel_initializer="ones")])
    assert_close(logs_of(frozen(model, LOGITS(), ["f1"]), scores, labels)["f1"], 6 / 7)


def test_every_path_reads_the_loss_alike(tmp_path):
    nested = kme.Bootstrap(kme.Collection([kme.ValidationOnly(kme.Recall())]))
    model = frozen(linear(), LOGITS(), ["f1", "precision", kme.log_loss, "f1_macro", nested])
    logits = model.predict(X, verbose=0)
    expected = {
        "f1": sk.f1_score(Y, logits > 0),
        "precision": sk.precision_score(Y, logits > 0),
        "recall": sk.recall_score(Y, logits > 0),
        "f1_macro": sk.f1_score(Y, logits > 0, average="macro"),
        "log_loss": sk.log_loss(Y, special.expit(logits)),
    }
    found = kme.predictions(model, (X, Y), verbose=0)
    evaluator = kme.Evaluator(list(expected), {"own": (X, Y)})
    history = model.fit(X, Y, callbacks=[evaluator], verbose=0).history
    results = [
        model.evaluate(X, Y, verbose=0, return_dict=True),
        model.test_on_batch(X, Y, return_dict=True),
        found.evaluate(list(expected)),
        kme.evaluate(list(expected), found.y_true[:], found.y_pred[:]),
        {key: history[f"val_own_{key}"][0] for key in expected},
    ]
    for suffix in (".keras", ".h5"):
        model.save(tmp_path / f"model{suffix}")
        loaded = keras.models.load_model(tmp_path / f"model{suffix}")
        results.append(loaded.evaluate(X, Y, verbose=0, return_dict=True))
    for logs in results:
        assert_close([logs[key] for key in expected], list(expected.values()))
    assert_close(model.train_on_batch(X, Y, return_dict=True)["f1"], expected["f1"])
    assert_close(found.by_example("log_loss")["log_loss"].mean(), expected["log_loss"])


def test_each_compile_is_read_anew_and_nothing_read_is_saved():
    metric = kme.RecallAtPrecision(0.1)
    scores = np.linspace(0.05, 0.95, 96, dtype="float32")[:, None]
    of_logits = frozen(echo(1), LOGITS(), [metric])
    of_chances = frozen(echo(1), "binary_crossentropy", [metric])
    for model, squash in (
        (of_logits, special.expit),
        (of_chances, abs),
        (of_logits, special.expit),
    ):
        model.evaluate(scores, Y, verbose=0)
        assert_close(metric.curve().thresholds[-1], squash(0.05))
    assert metric.get_config()["from_logits"] is None


def test_the_class_axis_and_the_padding_of_the_loss():
    rng = np.random.default_rng(0)
    logits, ids = rng.normal(size=(16, 4, 5)).astype("float32"), rng.integers(0, 4, (16, 5))
    metrics = ["accuracy", "perplexity", kme.Accuracy(ignore_class="none", name="all")]
    metrics.append(kme.EpochMetric(lambda y_true, y_pred: len(y_true), name="rows"))
    logs = logs_of(frozen(echo(5, 4), PADDED(), metrics), logits.swapaxes(1, 2), ids)
    is_right = logits.argmax(1) == ids
    chances = np.take_along_axis(special.softmax(logits, axis=1), ids[:, None], 1)[:, 0]
    assert_close([logs["accuracy"], logs["all"]], [is_right[ids > 0].mean(), is_right.mean()])
    assert_close(logs["perplexity"], np.exp(-np.log(chances[ids > 0]).mean()))
    assert logs["rows"] == np.sum(ids > 0)
    model = frozen(echo(4, 5), keras.losses.CategoricalCrossentropy(True, axis=1), ["micro_f1"])
    assert_close(logs_of(model, logits, np.eye(4)[ids].swapaxes(1, 2))["micro_f1"], is_right.mean())


def test_a_weight_of_0_is_padding_and_other_weights_are_for_weighted_metrics():
    weights = np.arange(96, dtype="float32") % 3
    metrics = ["f1", kme.F1Score(ignore_class="none", name="all")]
    metrics.append(kme.EpochMetric(lambda y_true, y_pred: len(y_true), name="rows"))
    model = frozen(linear(), LOGITS(), metrics, weighted_metrics=[kme.F1Score(name="weighed")])
    logs = logs_of(model, sample_weight=weights)
    chosen = model.predict(X, verbose=0) > 0
    expected = [sk.f1_score(Y, chosen, sample_weight=w) for w in (weights > 0, None, weights)]
    assert_close([logs["f1"], logs["all"], logs["weighed"], logs["rows"]], [*expected, 64])


def test_padding_of_a_whole_class_leaves_a_binary_metric_no_value():
    model = frozen(linear(), LOGITS(), [kme.precision])
    with pytest.warns(kme.InvalidInputWarning, match="no negatives left"):
        history = model.fit(X, Y, sample_weight=Y * 1.0, verbose=0).history
    assert np.isnan(history["precision"]).all()


@pytest.mark.parametrize("jit_compile", JIT_MODES)
def test_each_evaluation_is_multi_label_if_one_of_its_own_rows_is_not_one_hot(jit_compile):
    one_hot = np.eye(3)[X[:, :3].argmax(1)]
    several = np.vstack([one_hot[:-1], [[1, 1, 0]]])
    metrics = [kme.F1Score(), "precision", "average_precision"]
    model = frozen(linear(3), LOGITS(), metrics, jit_compile=jit_compile)
    logits = model.predict(X, verbose=0)
    by_arg_max = sk.f1_score(one_hot.argmax(1), logits.argmax(1), average="macro")
    assert_close(logs_of(model, y=one_hot)["f1"], by_arg_max)
    running = []
    watcher = keras.callbacks.LambdaCallback()
    watcher.on_test_batch_end = lambda batch, logs: running.append(logs["f1"])
    with pytest.warns(UserWarning, match='one-vs-rest.*`task="multilabel"`'):
        logs = model.evaluate(X, several, verbose=0, return_dict=True, callbacks=[watcher])
    f1 = sk.f1_score(several, logits > 0, average="macro")
    assert_close([logs["f1"], float(running[-1])], [f1, f1])
    assert_close(logs["precision"], sk.precision_score(several, logits > 0, average="micro"))
    assert_close(logs["average_precision"], sk.average_precision_score(several, logits))
    assert_close(logs_of(model, y=one_hot)["f1"], by_arg_max)
    for y, value in ((several, f1), (one_hot, by_arg_max)):
        assert_close(kme.predictions(model, (X, y), verbose=0).evaluate("f1")["f1"], value)
    frozen(model, LOGITS(), [kme.F1Score(task="multilabel")], jit_compile=jit_compile)
    for y in (several, one_hot):
        assert_close(logs_of(model, y=y)["f1"], sk.f1_score(y, logits > 0, average="macro"))


def test_one_unit_at_each_position_with_its_axis_dropped():
    model = keras.Sequential([keras.Input((6, 1)), LAYERS.Dense(1, "sigmoid"), LAYERS.Flatten()])
    x, y = X[..., None], (X > 0.5) * 1
    expected = sk.f1_score(y.ravel(), model.predict(x, verbose=0).ravel() > 0.5)
    assert_close(logs_of(frozen(model, "binary_crossentropy", ["f1"]), x, y)["f1"], expected)


def test_one_row_of_history_agrees_with_itself():
    scores = np.tile(np.float32([[0.9, 0.1]]), (10, 1))
    labels = np.eye(2)[[0] * 8 + [1] * 2]
    model = frozen(echo(2), "categorical_crossentropy", ["precision", "recall", "f1", "acc"])
    assert logs_of(model, scores, labels) == pytest.approx(
        {"precision": 0, "recall": 0, "f1": 0, "acc": 0.8}
    )
    model = frozen(linear(1, "sigmoid"), "binary_crossentropy", ["f1_score", "auc", "mcc"])
    logs = logs_of(model)
    assert_close(logs["f1_score"], f1_of(model, 0.5))
    assert_close(logs["auc"], sk.roc_auc_score(Y, model.predict(X, verbose=0)))


class Squashing(keras.Model):
    def __init__(self, squash):
        super().__init__()
        self.dense = LAYERS.Dense(1)
        self.squash = squash

    def call(self, inputs):
        return keras.ops.reshape(self.squash(self.dense(inputs)), (-1, 1))


def native_sigmoid(x):
    framework = importlib.import_module(BACKEND)
    return (framework if BACKEND == "torch" else framework.nn).sigmoid(x)


@pytest.mark.parametrize(
    "make",
    [
        lambda: keras.Sequential([linear(), LAYERS.Lambda(keras.ops.sigmoid)]),
        lambda: keras.Sequential([linear(), LAYERS.Activation("sigmoid")]),
        lambda: keras.Sequential([linear(1, "sigmoid"), LAYERS.Dropout(0.0), LAYERS.Reshape((1,))]),
    ],
)
def test_a_last_sigmoid_outweighs_a_loss_of_logits(make):
    model = frozen(make(), LOGITS(), ["f1"])
    assert_close(logs_of(model)["f1"], f1_of(model, 0.5))
    assert_close(kme.predictions(model, (X, Y), verbose=0).evaluate("f1")["f1"], f1_of(model, 0.5))


def test_supposed_logits_from_an_end_that_cannot_be_seen():
    metrics = ["f1", "roc_auc", kme.F1Score(from_logits=False, name="told")]
    model = frozen(Squashing(native_sigmoid), LOGITS(), metrics)
    with pytest.warns(
        kme.InvalidInputWarning, match="`f1`.*cannot see the model's last activation"
    ):
        logs = logs_of(model)
    assert np.isnan(logs["f1"])
    assert_close(logs["told"], f1_of(model, 0.5))
    assert_close(logs["roc_auc"], sk.roc_auc_score(Y, model.predict(X, verbose=0)))
    model = frozen(Squashing(lambda x: x + 0 * native_sigmoid(x)), LOGITS(), ["f1"])
    assert_close(logs_of(model)["f1"], f1_of(model))


def test_logits_on_a_sigmoid_are_refused_by_the_metrics_that_it_would_change():
    model = linear(1, "sigmoid")
    with pytest.raises(ValueError, match="ends in a sigmoid"):
        frozen(model, "binary_crossentropy", [kme.F1Score(from_logits=True)]).evaluate(X, Y)
    logs = logs_of(frozen(model, "binary_crossentropy", [kme.ROCAUC(from_logits=True)]))
    assert_close(logs["roc_auc"], sk.roc_auc_score(Y, model.predict(X, verbose=0)))


class SquashesForItsMetrics(keras.Sequential):
    def compute_metrics(self, x, y, y_pred, sample_weight=None):
        return super().compute_metrics(x, y, keras.ops.sigmoid(y_pred), sample_weight)


class OwnStep(keras.Sequential):
    def train_step(self, *args):
        return super().train_step(*args)

    def compute_loss(self, *args, **kwargs):
        return 2 * super().compute_loss(*args, **kwargs)


@pytest.mark.parametrize(
    ("cls", "metric"),
    [
        (keras.Sequential, lambda: kme.F1Score(from_logits=True)),
        (keras.Sequential, lambda: kme.Transformed("f1", y_pred=keras.ops.sigmoid)),
        (SquashesForItsMetrics, lambda: "f1"),
        (OwnStep, lambda: "f1"),
    ],
)
def test_the_loss_speaks_only_of_the_tensor_that_it_gets(cls, metric):
    model = frozen(linear(cls=cls), LOGITS(), [metric()])
    assert_close(logs_of(model)["f1"], f1_of(model))


def test_the_labels_keep_their_padding_where_only_the_predictions_change():
    ids = X[:, :3].argmax(1)
    model = frozen(linear(3, cls=SquashesForItsMetrics), PADDED(), ["accuracy", "mcc"])
    chosen = model.predict(X, verbose=0).argmax(1)
    expected = np.mean((chosen == ids)[ids > 0])
    assert_close(logs_of(model, y=ids)["accuracy"], expected)
    found = kme.predictions(model, (X, ids), predict=lambda x: model(x), verbose=0)
    assert_close(found.evaluate("accuracy")["accuracy"], expected)


def test_accuracy_beside_a_squared_error_and_models_with_none_of_ours_stay_keras_own():
    for loss, metrics in (("mse", ["accuracy", "r2"]), (LOGITS(), ["accuracy"])):
        model = frozen(linear(), loss, metrics)
        expected = sk.accuracy_score(Y, model.predict(X, verbose=0) > 0.5)
        assert_close(logs_of(model)["accuracy"], expected)


def test_margins_have_thresholds_of_their_own_and_no_probabilities():
    point = kme.RecallAtPrecision(0.2)
    model = frozen(linear(), "hinge", [point, kme.BestThreshold("f1")])
    logs = model.evaluate(X, 2 * Y - 1, verbose=0, return_dict=True)
    margins = model.predict(X, verbose=0)
    assert_close(logs["recall_at_precision"], sk.recall_score(Y, margins > point.threshold()))
    assert_close(logs["best_f1"], sk.f1_score(Y, margins > logs["best_f1/threshold"]))
    with pytest.raises(ValueError, match="a hinge loss trains margins"):
        frozen(model, "hinge", ["log_loss"]).evaluate(X, Y)


def test_each_model_of_a_page_is_read_its_own_way():
    of_logits = frozen(linear(), LOGITS(), None)
    of_chances = frozen(linear(1, "sigmoid"), "binary_crossentropy", None)
    found = kme.predictions({"old": of_logits, "new": of_chances}, (X, Y), verbose=0)
    expected = [f1_of(of_logits), f1_of(of_chances, 0.5)]
    bare = kme.Predictions(Y, {name: np.array(y_pred) for name, y_pred in found.y_pred.items()})
    for each, options in ((found, {}), (bare, {"from_logits": {"old": True}})):
        result = each.compare("f1", **options)
        values = each.report("f1", **options).to_dict()["values"]
        assert_close([result.a, result.b], expected)
        assert_close([values[name]["f1"]["value"] for name in ("old", "new")], expected)
        assert_close([logs["f1"] for logs in each.evaluate("f1", **options).values()], expected)


def test_layers_to_ship_remember_what_the_model_said(tmp_path):
    model = frozen(linear(), LOGITS(), None)
    model.set_weights([np.eye(6, 1, -1) - np.eye(6, 1), np.zeros(1)])
    found = kme.predictions(model, (X, Y), verbose=0)
    logits = np.array(found.y_pred)
    for make in (kme.Temperature, functools.partial(kme.Threshold, kme.F1Score())):
        read = make()
        told = (
            kme.Temperature(True)
            if make is kme.Temperature
            else kme.Threshold(kme.F1Score(from_logits=True))
        )
        read.adapt(found.y_true, found.y_pred)
        told.adapt(Y, logits)
        keras.Sequential([keras.Input((1,)), read]).save(tmp_path / "layer.keras")
        loaded = keras.models.load_model(tmp_path / "layer.keras")
        assert_close(loaded.predict(logits, verbose=0), number(told(logits)))


def test_a_monitor_that_never_has_a_value_leaves_the_trained_weights():
    model = classifier(["roc_auc"])
    stopping = keras.callbacks.EarlyStopping("val_roc_auc", patience=9, restore_best_weights=True)
    trained = []
    watcher = keras.callbacks.LambdaCallback(
        lambda *_: None, lambda *_: trained.append(model.get_weights()[0])
    )
    with pytest.warns(kme.UndefinedMetricWarning):
        model.fit(
            X, Y, epochs=3, validation_data=(X, 0 * Y), callbacks=[stopping, watcher], verbose=0
        )
    assert_close(model.get_weights()[0], trained[-1])


@pytest.mark.parametrize("key", ["accuracy", "micro_f1", "hamming_loss"])
def test_in_batch_retrieval_whose_class_axis_varies(key):
    class InBatch(keras.Sequential):
        def call(self, inputs):
            vectors = super().call(inputs)
            return keras.ops.matmul(vectors, keras.ops.transpose(vectors))

    model = frozen(
        linear(4, cls=InBatch), keras.losses.SparseCategoricalCrossentropy(True), [key, "mrr"]
    )
    ids = np.arange(90) % 32
    chosen = np.hstack([number(model(X[start:90][:32])).argmax(1) for start in (0, 32, 64)])
    value = model.evaluate(X[:90], ids, verbose=0, return_dict=True)[key]
    assert_close(1 - value if key == "hamming_loss" else value, np.mean(chosen == ids))


def test_classes_that_varied_have_no_counts_of_their_own():
    accuracy, f1 = kme.Accuracy(), kme.F1Score()
    for metric in (accuracy, f1):
        metric.update_state([0, 1, 2], np.eye(3))
    assert_close(accuracy([0, 1, 3], np.eye(4)[:3]), 5 / 6)
    with pytest.raises(ValueError, match="varied"):
        kme.classification_report(accuracy)
    with pytest.raises(ValueError, match="holds state for"):
        f1.update_state([0, 1, 3], np.eye(4)[:3])


def test_what_keras_narrows_is_refused_where_that_changes_the_value():
    targets = 1.7e9 + np.arange(96.0)
    with pytest.warns(kme.InvalidInputWarning, match="rounds to float32"):
        assert np.isnan(echo_model((1,), ["r2"]).evaluate(targets + 30, targets, verbose=0)[1])
    targets = 40.7 + np.arange(96.0) / 1000
    assert_close(echo_model((1,), [kme.mae]).evaluate(targets + 0.5, targets, verbose=0)[1], 0.5)


@only_on("jax")
@pytest.mark.parametrize("as_batches", [False, True])
def test_ids_that_jax_would_merge(as_batches):
    def value(queries):
        model = model_with_columns((1,), [kme.PerQuery("mrr", "query")])
        x = {"group": Y, "query": queries, "y_pred": X[:, :1]}
        if as_batches:
            return model.evaluate((batch for batch in [(x, Y)] * 3), steps=3, verbose=0)[1]
        return model.evaluate(x, Y, verbose=0)[1]

    queries = np.arange(96) % 8
    assert_close(value(queries + 2**40), value(queries))
    with pytest.warns(kme.InvalidInputWarning, match="same 32 bits"):
        assert np.isnan(value(queries << 32))


@pytest.mark.parametrize(
    ("typed", "lead"), [("auroc", "roc_auc"), ("pr_auc", "average_precision"), ("f1-score", "f1")]
)
def test_a_name_half_remembered(typed, lead):
    with pytest.raises(ValueError, match=f'Did you mean .*"{lead}"'):
        classifier([typed]).evaluate(X, Y)
    with pytest.raises(ValueError, match=f'Did you mean .*"{lead}".*`metrics`'):
        kme.evaluate([typed], Y, Y)


def test_scikit_learns_scorers_and_cut_offs_are_logged_as_typed():
    ids = X[:, :3].argmax(1)
    names = ["precision_weighted", "roc_auc_ovo", "ndcg@2"]
    model = frozen(linear(3, "softmax"), "sparse_categorical_crossentropy", names)
    chances = model.predict(X, verbose=0)
    assert logs_of(model, y=ids) == pytest.approx(
        {
            "precision_weighted": sk.precision_score(ids, chances.argmax(1), average="weighted"),
            "roc_auc_ovo": sk.roc_auc_score(ids, chances, multi_class="ovo"),
            "ndcg@2": sk.ndcg_score(np.eye(3)[ids], chances, k=2),
        }
    )


def test_an_old_false_was_no_word_on_logits_and_a_new_one_is():
    config = kme.F1Score(from_logits=False).get_config()
    assert kme.F1Score.from_config(config).from_logits is False
    assert kme.F1Score(**config).from_logits is False
    del config["format_version"]
    assert kme.F1Score.from_config(config).from_logits is None
    with pytest.raises(ValueError, match="Upgrade"):
        kme.F1Score.from_config(config | {"format_version": 99})
