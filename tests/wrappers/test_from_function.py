"""Any function gives its value on the whole epoch."""

import json
import pickle
import warnings

import keras
import numpy as np
import pytest
from scipy import special
from sklearn import base, preprocessing
from sklearn import metrics as sk

import keras_metrics_ext as kme
from tests.support import pasted
from tests.support.helpers import (
    BACKEND,
    JIT_MODES,
    Echo,
    assert_close,
    classifier,
    echo_model,
    no_loss,
    problem,
    run_python,
)

pytestmark = pytest.mark.filterwarnings("error::keras_metrics_ext.UndefinedMetricWarning")
RNG = np.random.default_rng(0)
LABELS, SCORES = pasted.DATA["binary"]
F1 = sk.f1_score(LABELS, SCORES > 0.5)
get_f1 = kme.from_function(pasted.get_f1, direction="max")


def logs_of(metrics, y_true, y_pred, loss=no_loss, weights=None, batch_size=16, role="metrics"):
    model = keras.Sequential([keras.Input(y_pred.shape[1:]), Echo()])
    model.compile("sgd", loss, **{role: metrics})
    options = {"sample_weight": weights, "verbose": 0, "return_dict": True}
    return model.evaluate(y_pred, y_true, batch_size, **options)


@pytest.mark.parametrize("data", pasted.DATA)
def test_pasted_functions_equal_float64_on_the_whole_set(data):
    cases = [c for c in pasted.PASTED if c.data == data and c.backend in (None, BACKEND)]
    y_true, y_pred = pasted.DATA[data]
    for batch_size in (7, 50):
        metrics = [kme.from_function(case.function) for case in cases]
        logs = logs_of(metrics, y_true, y_pred, batch_size=batch_size)
        assert_close([logs[str(c)] for c in cases], [c.reference(y_true, y_pred) for c in cases])


class Classifier(base.ClassifierMixin, base.BaseEstimator):
    """Its input is its logits."""

    def __init__(self, is_multilabel=False):
        self.is_multilabel = is_multilabel

    def fit(self, x):
        count = max(x.shape[1], 2)
        self.classes_ = [np.arange(2)] * count if self.is_multilabel else np.arange(count)
        return self

    def predict_proba(self, x):
        x = np.c_[0 * x, x] if x.shape[1] == 1 else x
        return special.expit(x) if self.is_multilabel else special.softmax(x, axis=1)

    def predict(self, x):
        return (x > 0) * 1 if self.is_multilabel else self.predict_proba(x).argmax(1)


class Regressor(base.RegressorMixin, base.BaseEstimator):
    def predict(self, x):
        return x[:, 0]


def scorers_on(estimator, x, y):
    """Return scikit-learn's own number for each scorer that takes this data."""
    found = {}
    for name in sk.get_scorer_names():
        scorer = sk.get_scorer(name)
        if ("regression" in scorer._score_func.__module__) != isinstance(estimator, Regressor):
            continue
        with warnings.catch_warnings(action="ignore"):
            try:
                found[name] = scorer(estimator, x, y)
            except ValueError:
                continue
    return found


_CLASSES = RNG.integers(0, 3, 60)
_FLAGS = RNG.integers(0, 2, (60, 3))
TASKS = {
    "binary": (_CLASSES % 2, RNG.normal(_CLASSES % 2 - 0.5)[:, None]),
    "multiclass": (_CLASSES, RNG.normal(np.eye(3)[_CLASSES])),
    "multilabel": (_FLAGS, RNG.normal(_FLAGS - 0.5)),
    "regression": (_CLASSES + 1.0, _CLASSES[:, None] + RNG.random((60, 1)) + 0.5),
}


def expected_for(task):
    y, x = TASKS[task]
    estimator = Regressor() if task == "regression" else Classifier(task == "multilabel").fit(x)
    return scorers_on(estimator, x, y)


def test_no_scorer_is_left_out():
    assert {name for task in TASKS for name in expected_for(task)} == set(sk.get_scorer_names())


@pytest.mark.filterwarnings("ignore:'k'", "ignore:.*ill-defined")
@pytest.mark.parametrize(
    ("task", "from_logits"),
    [
        (task, flag)
        for task in TASKS
        for flag in (False, True)
        if (task, flag) != ("regression", True)
    ],
)
def test_every_scorer_has_scikit_learns_number_in_history(task, from_logits):
    y, x = TASKS[task]
    is_softmax = task == "multiclass"
    head = None if from_logits or task == "regression" else "softmax" if is_softmax else "sigmoid"
    model = keras.Sequential([keras.Input(x.shape[1:]), Echo(), keras.layers.Activation(head)])
    losses = keras.losses
    loss = losses.SparseCategoricalCrossentropy if is_softmax else losses.BinaryCrossentropy
    expected = expected_for(task)
    metrics = [kme.from_function(sk.get_scorer(name)) for name in expected]
    model.compile("sgd", "mse" if task == "regression" else loss(from_logits), metrics=metrics)
    history = model.fit(x, y, 20, validation_data=(x, y), verbose=0).history
    for prefix in ("", "val_"):
        assert_close(
            [history[prefix + name][0] for name in expected], [*expected.values()], scale=1
        )
    assert {metric.metric_class.direction for metric in metrics} == {"max"}


def test_scikit_learns_functions_get_what_they_take_without_the_padding():
    y, logits = RNG.integers(0, 4, (20, 5)), RNG.normal(size=(20, 5, 4))
    y[:, -1] = -1
    loss = keras.losses.SparseCategoricalCrossentropy(True, ignore_class=-1)
    metrics = [
        kme.from_function(sk.f1_score, average="macro"),
        kme.from_function(sk.log_loss),
        kme.from_function(sk.roc_auc_score, multi_class="ovr"),
        kme.from_function(sk.hinge_loss),
        kme.from_function(sk.make_scorer(sk.zero_one_loss, greater_is_better=False)),
    ]
    logs = logs_of(metrics, y, logits, loss)
    y, logits = y[y >= 0], logits[y >= 0]
    p = special.softmax(logits, axis=1)
    expected = {
        "f1_score": sk.f1_score(y, p.argmax(1), average="macro"),
        "log_loss": sk.log_loss(y, p),
        "roc_auc_score": sk.roc_auc_score(y, p, multi_class="ovr"),
        "hinge_loss": sk.hinge_loss(y, logits),
        "neg_zero_one_loss": -sk.zero_one_loss(y, p.argmax(1)),
    }
    assert_close([logs[key] for key in expected], [*expected.values()])
    assert [m.metric_class.direction for m in metrics] == ["max", "min", "max", "min", "max"]
    eager = kme.from_function(sk.recall_score, threshold=0.2)
    assert_close(eager(LABELS, SCORES), sk.recall_score(LABELS, SCORES > 0.2))


def weighted_mean(y_true, y_pred, sample_weight=None):
    return np.average(np.abs(y_true - y_pred)[:, 0], weights=sample_weight)


def test_weights():
    weights = RNG.random(50) * (np.arange(50) > 9)
    functions = pasted.absolute_errors, weighted_mean, sk.mean_absolute_error
    metrics = list(map(kme.from_function, functions))
    logs = logs_of(metrics, LABELS, SCORES, weights=weights, role="weighted_metrics")
    expected = sk.mean_absolute_error(LABELS, SCORES, sample_weight=weights)
    assert_close([logs[each.__name__] for each in functions], [expected] * 3)
    with pytest.warns(kme.InvalidInputWarning, match="takes no `sample_weight`"):
        logs = logs_of([get_f1], LABELS, SCORES, weights=weights, role="weighted_metrics")
    assert np.isnan(logs["get_f1"])
    logs = logs_of([get_f1], LABELS, SCORES, weights=weights)
    assert_close(logs["get_f1"], sk.f1_score(LABELS[10:], SCORES[10:] > 0.5))


def largest_error(y_true, y_pred):
    return keras.ops.max(abs(y_true - y_pred), axis=(1, 2))


@pytest.mark.parametrize("is_padded", [True, False])
def test_sequences_of_different_lengths(is_padded):
    pairs = [(RNG.random((4, n, 1)) + 1, RNG.random((4, n, 1))) for n in (2, 5, 3)]
    errors = [row for y, p in pairs for row in np.abs(y - p)[..., 0]]
    if is_padded:
        pairs = [[np.pad(x, ((0, 0), (0, 5 - x.shape[1]), (0, 0))) for x in pair] for pair in pairs]

    def value(function):
        model = echo_model((None, 1), [kme.from_function(function, ignore_class=0)])
        return model.evaluate((pair[::-1] for pair in map(tuple, pairs)), verbose=0)[1]

    assert_close(value(pasted.absolute_errors), np.concatenate(errors).mean())
    assert_close(value(largest_error), np.mean([row.max() for row in errors]))
    with pytest.warns(kme.InvalidInputWarning, match="one number.*`EpochMetric`.*`PerExample`"):
        assert np.isnan(value(pasted.r_squared))


def keras_2_style(y_true, y_pred):
    return keras.backend.sum(y_true)


def test_a_function_that_fails_gives_nan_and_training_goes_on():
    model = echo_model((1,), [kme.from_function(keras_2_style), get_f1])
    with pytest.warns(kme.InvalidInputWarning, match="AttributeError.*`keras.ops`"):
        history = model.fit(SCORES, LABELS, epochs=2, verbose=0).history
    assert np.isnan(history["keras_2_style"]).all()
    assert_close(history["get_f1"], [F1] * 2)
    with pytest.raises(AttributeError, match="keras.ops.sum"):
        kme.from_counts(lambda tp, fp, fn, tn: keras.backend.sum(tp), name="old")(LABELS, SCORES)
    broadcast = kme.from_function(lambda t, p: t == p.argmax(-1)[:, None], name="square")
    with pytest.warns(kme.InvalidInputWarning, match="a value for each example"):
        assert np.isnan(float(broadcast(*pasted.DATA["classes"])))


def test_rows_past_the_limit_are_refused_naming_our_metric():
    metric = kme.from_function(sk.f1_score, max_samples=10).metric_class()
    metric.update_state(LABELS, SCORES)
    with pytest.warns(kme.InvalidInputWarning, match='no room.*Our own "f1"'):
        assert np.isnan(float(metric.result()))


@pytest.mark.any_backend
def test_wrappers_comparisons_and_the_report():
    x = {"site": np.arange(50) % 2}
    logs = kme.evaluate(get_f1, LABELS, SCORES, x=x, by="site")
    assert_close(logs["get_f1/1"], sk.f1_score(LABELS[1::2], SCORES[1::2] > 0.5))
    y_true, y_pred = pasted.DATA["masks"]
    iou = kme.from_function(pasted.iou_in_numpy, direction="max")
    for metric in (iou, kme.from_function(pasted.image_dice), kme.from_function(sk.f1_score)):
        value, low, high = kme.evaluate(kme.Bootstrap(metric), y_true, y_pred).values()
        assert value - 0.06 < low < value < high < value + 0.06
    better = (y_true + 2 * y_pred) / 3
    assert kme.compare(iou, y_true, y_pred, better, replicates=100).outcome == "better"
    page = kme.report(LABELS, SCORES, [get_f1, kme.from_function(sk.roc_auc_score)], replicates=30)
    assert_close(page.to_dict()["values"]["model"]["get_f1"]["value"], F1)
    metric = get_f1.metric_class()
    metric.update_state(LABELS, SCORES)
    assert_close(pickle.loads(pickle.dumps(metric)).result(), F1)


RELOAD = """
import json, sys, keras, numpy as np, keras_metrics_ext
import tests.support.pasted
x, y = np.load("x.npy"), np.load("y.npy")
models = (keras.models.load_model(name) for name in ("model.keras", "model.h5"))
print(json.dumps([model.evaluate(x, y, verbose=0, return_dict=True) for model in models]))
"""


def test_callbacks_know_its_direction_and_a_new_process_loads_it(tmp_path):
    x, y = problem(128)
    scaler = preprocessing.StandardScaler().fit([[1.0], [5.0]])
    metrics = [
        get_f1,
        kme.from_function(pasted.dice_coef, smooth=9.0),
        kme.from_function(sk.fbeta_score, beta=2),
        kme.from_function(sk.get_scorer("neg_log_loss")),
        kme.from_function(sk.make_scorer(sk.fbeta_score, beta=0.5), name="half"),
        kme.ByGroup(kme.from_function(sk.accuracy_score), -1, [0, 1]),
        kme.Transformed("rmse", scaler.inverse_transform, scaler.inverse_transform),
        kme.Transformed("mae", np.expm1, np.expm1),
        kme.F1Score(ignore_class=[7, 8]),
    ]
    x[:, -1] = np.arange(128) % 2
    model, stopping = classifier(metrics), keras.callbacks.EarlyStopping("val_get_f1")
    model.fit(x, y, validation_data=(x, y), verbose=0, callbacks=[stopping])
    assert stopping.monitor_op(1, 0)
    expected = model.evaluate(x, y, verbose=0, return_dict=True)
    assert_close(expected["get_f1"], sk.f1_score(y, model.predict(x, verbose=0) > 0.5))
    for name in ("model.keras", "model.h5"):
        model.save(tmp_path / name)
    np.save(tmp_path / "x.npy", x), np.save(tmp_path / "y.npy", y)
    for logs in json.loads(run_python("-c", RELOAD, cwd=tmp_path).stdout.splitlines()[-1]):
        assert logs == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("jit_compile", JIT_MODES)
def test_scalers_and_numpys_functions_as_transforms(jit_compile):
    y_true, y_pred = pasted.DATA["points"]
    names = ("StandardScaler", "MinMaxScaler", "MaxAbsScaler", "RobustScaler")
    scalers = [getattr(preprocessing, name)().fit(40 * y_true + [1, 50, 900]) for name in names]
    transforms = [*(scaler.inverse_transform for scaler in scalers), np.expm1]
    metrics = [kme.Transformed("mae", f, f, name=f"m{i}") for i, f in enumerate(transforms)]
    logs = echo_model((3,), metrics, jit_compile=jit_compile).evaluate(y_pred, y_true, verbose=0)
    assert_close(logs[1:], [sk.mean_absolute_error(f(y_true), f(y_pred)) for f in transforms])
    with pytest.raises(ValueError, match="Fit the scaler first"):
        kme.Transformed("mae", y_pred=preprocessing.StandardScaler().inverse_transform)


def test_a_transform_that_needs_numpy_is_refused_with_the_fix():
    metric = kme.Transformed("mae", y_pred=lambda y: np.interp(y, [0, 1], [0, 9]))
    with pytest.raises((ValueError, RuntimeError), match="needs NumPy.*`keras.ops`"):
        echo_model((1,), [metric]).fit(SCORES, LABELS, verbose=0)


@pytest.mark.parametrize("one_hot", [False, True])
def test_several_labels_are_left_out(one_hot):
    y, p = RNG.integers(0, 5, (20, 6)), RNG.dirichlet(np.ones(5), (20, 6))
    kept = ~np.isin(y, [0, 3])
    metrics = [kme.Accuracy(ignore_class=[0, 3]), kme.LogLoss(ignore_class=(0, 3))]
    logs = logs_of(metrics, np.eye(5)[y] if one_hot else y, p)
    assert_close(logs["accuracy"], sk.accuracy_score(y[kept], p[kept].argmax(1)))
    assert_close(logs["log_loss"], sk.log_loss(y[kept], p[kept], labels=range(5)))
    assert kme.evaluate("wer", [[101, 5, 6, 102, 0]], [[5, 7]], ignore_class=[0, 101, 102]) == {
        "wer": 0.5
    }


@pytest.mark.parametrize(
    ("mistake", "ours"),
    [
        (lambda: kme.F1Score(ignore_index=0), "`ignore_class=`"),
        (lambda: kme.ROCAUC(multi_label=True), 'task="multilabel"'),
        (lambda: kme.TopKAccuracy(top_k=3), "`k=`"),
        (lambda: kme.Precision(top_k=3), "PrecisionAtK"),
        (lambda: kme.AUC, "ROCAUC"),
        (lambda: kme.MeanIoU, "Jaccard"),
        (lambda: kme.evaluate("f2", LABELS, SCORES), "FBetaScore.beta=2"),
        (lambda: kme.evaluate("per-class accuracy", LABELS, SCORES), "Recall.average=None"),
        (lambda: kme.Collection(["f1"], ignore_index=0), "`ignore_class=`"),
    ],
)
def test_another_librarys_name_leads_to_ours(mistake, ours):
    with pytest.raises((ValueError, AttributeError), match=ours):
        mistake()
