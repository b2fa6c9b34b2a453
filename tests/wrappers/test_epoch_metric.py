"""Any function, on the whole epoch's rows."""

import functools

import numpy as np
import pytest
from scipy import stats
from sklearn import metrics as sk

import keras_metrics_ext as kme
from tests.support.data import DATA, FRACTIONS
from tests.support.helpers import (
    JIT_MODES,
    assert_close,
    classifier,
    echo_model,
    feed,
    number,
    problem,
)
from tests.support.users_module import batch_f1, batch_positive_error

LABELS, SCORES = DATA["binary"]


@pytest.mark.parametrize(
    "options", [{"run_eagerly": True}, *({"jit_compile": jit} for jit in JIT_MODES)], ids=str
)
def test_history_is_the_functions_value_and_it_runs_once_an_epoch(options):
    sizes = []

    def counted(y_true, y_pred):
        sizes.append((y_true.shape, y_pred.shape))
        return 0

    x, y = problem()
    model = classifier([kme.EpochMetric(sk.roc_auc_score), kme.EpochMetric(counted)], **options)
    history = model.fit(x, y, validation_data=(x[:70], y[:70]), epochs=2, verbose=0).history
    assert_close(
        history["val_roc_auc_score"][-1],
        sk.roc_auc_score(y[:70], model.predict(x[:70], verbose=0)),
        1e-6,
    )
    assert sizes == [((200,), (200,)), ((70,), (70,))] * 2


@pytest.mark.parametrize("batch_size", [1, 7, 96])
def test_pasted_functions_give_their_whole_data_value(batch_size):
    logs = echo_model((1,), [kme.EpochMetric(batch_f1)]).evaluate(
        SCORES, LABELS, batch_size, verbose=0
    )
    assert_close(logs[1], sk.f1_score(LABELS, SCORES > 0.5), 1e-6)
    y_true, y_pred = DATA["signed"]
    metrics = [kme.EpochMetric(batch_positive_error), "positive_mse"]
    logs = echo_model((1,), metrics).evaluate(y_pred, y_true, batch_size, verbose=0)
    assert_close(
        logs[1:], [sk.mean_squared_error(y_true[y_true > 0], y_pred[y_true > 0])] * 2, 1e-6
    )


def test_weights_keywords_and_wide_rows():
    y_true, y_pred = DATA["multiclass"]
    expected = sk.roc_auc_score(y_true, y_pred, multi_class="ovr", sample_weight=FRACTIONS)
    for metric in (
        kme.EpochMetric(sk.roc_auc_score, multi_class="ovr"),
        kme.EpochMetric(functools.partial(sk.roc_auc_score, multi_class="ovr")),
    ):
        assert_close(feed(metric, y_true, y_pred, FRACTIONS).result(), expected, 1e-6)


def test_scipy_results_and_padding():
    y_true, y_pred = DATA["outputs"]
    real = y_true > 2
    metric = kme.EpochMetric(stats.kendalltau, ignore_class=-1)
    assert_close(
        metric(np.where(real, y_true, -1), y_pred[..., None]),
        stats.kendalltau(y_true[real], y_pred[real])[0],
    )


def test_too_many_rows_are_never_truncated():
    assert_close(
        feed(kme.EpochMetric(sk.roc_auc_score, max_samples=96), LABELS, SCORES).result(),
        sk.roc_auc_score(LABELS, SCORES),
    )
    model = echo_model((1,), [kme.EpochMetric(sk.roc_auc_score, max_samples=95)])
    with pytest.warns(kme.InvalidInputWarning) as caught:
        history = model.fit(
            SCORES, LABELS, validation_data=(SCORES[:64], LABELS[:64]), verbose=0
        ).history
    at_once, at_the_end = (str(w.message) for w in caught if w.category is kme.InvalidInputWarning)
    assert "can keep 95" in at_once and "max_samples=96" in at_the_end
    assert np.isnan(history["roc_auc_score"][0])
    assert_close(history["val_roc_auc_score"][0], sk.roc_auc_score(LABELS[:64], SCORES[:64]))


@pytest.mark.parametrize(
    ("fn", "message"), [(sk.f1_score, "mix of binary and continuous"), (np.subtract, "one number")]
)
def test_a_function_that_fails(fn, message):
    with pytest.warns(kme.InvalidInputWarning, match=message):
        assert np.isnan(number(kme.EpochMetric(fn)(LABELS, SCORES)))


def test_default_capacity():
    metric = kme.EpochMetric(lambda y_true, y_pred: len(y_true))
    assert number(metric(np.zeros(10**6), np.zeros(10**6))) == 10**6
    wide = kme.EpochMetric(np.dot)
    wide.update_state([0], np.zeros((1, 50_000)))
    assert sum(4 * np.prod(variable.shape) for variable in wide.variables) < 257 * 2**20
