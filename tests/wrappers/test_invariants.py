"""What holds for every metric holds for every wrapper around it."""

import json
import pickle

import keras
import numpy as np
import pytest

import keras_metrics_ext as kme
from keras_metrics_ext.core.arrays import Data
from keras_metrics_ext.evaluation.design import Design
from keras_metrics_ext.evaluation.scoring import scored
from tests.support.cases import ONE_EACH
from tests.support.data import DATA, ON_THE_HOST_ONLY, REPEATS, N
from tests.support.helpers import JIT_MODES, assert_close, model_with_columns, number, only_on
from tests.support.wrappers import KINDS, NESTED, WRAPPED, X, sizes_behind

pytestmark = [
    pytest.mark.filterwarnings("ignore:.*binned scores"),
    pytest.mark.usefixtures("little_room"),
]
every_wrapper = pytest.mark.parametrize("case", WRAPPED, ids=str)
ALL = np.arange(N)


def fed(metric, arrays, pieces, weights=None):
    for rows in pieces:
        x = {name: column[rows] for name, column in X.items()}
        metric.update_state(
            *(a[rows] for a in arrays), None if weights is None else weights[rows], x=x
        )
    return metric


def assert_logs(logs, expected):
    logs = logs if isinstance(logs, dict) else {"m": logs}
    assert_close(
        {key: logs[key] for key in expected}, list(expected.values()), scale=sizes_behind(expected)
    )


def test_every_wrapper_has_cases():
    wrappers = {
        name
        for name in kme.__all__
        if "metric" in getattr(vars(kme)[name], "__dataclass_fields__", ())
    }
    assert wrappers | {"Collection"} <= {word for case in WRAPPED for word in case.label.split("-")}


@every_wrapper
def test_any_split_merge_copy_and_reload(case):
    expected = case.expected("m", ALL)
    saved = json.dumps(keras.saving.serialize_keras_object(case.make("m")))
    metric = keras.saving.deserialize_keras_object(json.loads(saved))
    fed(metric, case.arrays, [ALL[:5]]).reset_state()
    fed(metric, case.arrays, np.split(ALL[:64], [1, 33, 33]))
    metric.merge_state([pickle.loads(pickle.dumps(fed(case.make("m"), case.arrays, [ALL[64:]])))])
    assert_logs(metric.result(), expected)


@pytest.mark.any_backend
@every_wrapper
def test_what_weighs_nothing_has_no_effect(case):
    kept = ALL % 4 > 0
    arrays = [np.where(kept.reshape(-1, *[1] * (a.ndim - 1)), a, np.nan) for a in case.arrays]
    metric = fed(case.make("m"), arrays, np.split(ALL, 2), kept)
    assert_logs(metric.result(), case.expected("m", ALL[kept]))


@pytest.mark.parametrize("data", dict.fromkeys(case.data for case in WRAPPED))
@pytest.mark.slow
def test_compiled_steps_equal_the_reference_and_the_hosts_intervals(data):
    cases = [case for case in NESTED if case.data == data]
    y_true, y_pred = DATA[data]
    metrics = [case.make(f"m{i}") for i, case in enumerate(cases)]
    for metric in metrics:  # TensorFlow traces a step twice if it creates variables.
        metric.build(y_true.shape, y_pred.shape, x=X)
    model = model_with_columns(y_pred.shape[1:], metrics, jit_compile=JIT_MODES[-1])
    logs = model.evaluate(
        X | {"y_pred": y_pred}, y_true, 48, sample_weight=REPEATS, verbose=0, return_dict=True
    )
    for i, case in enumerate(cases):
        assert_logs(logs, case.expected(f"m{i}", np.repeat(ALL, REPEATS)))
        on_host = fed(case.make(f"m{i}"), case.arrays, [ALL], REPEATS).result()
        np.testing.assert_allclose([logs[key] for key in on_host], number(on_host), 1e-4, 1e-5)


# In KID's resamples a row makes no pair with its own copy.
@pytest.mark.parametrize("case", [case for case in KINDS if case.key != "kid"], ids=str)
@pytest.mark.any_backend
def test_resamples_have_the_references_values_on_the_same_rows(case):
    design = Design(replicates=N, seed=5)
    scores = scored(
        lambda _: case.metric(name="m"), Data(case.arrays[0]), {0: case.arrays[1:]}, design
    )
    draws = np.column_stack(list(scores.first.runs[0].draws().values()))
    rng = np.random.default_rng(5)
    counts = [np.bincount(rng.integers(N, size=N), minlength=N) for _ in range(4)]
    expected = [np.atleast_1d(case.expected(np.repeat(ALL, row))) for row in counts]
    assert_close(draws[:4], expected)


@only_on("torch")
def test_every_metric_runs_on_the_device_that_keras_builds_on():
    """Keras would start over on a real one, which breaks its own metrics in older releases."""
    for case in (c for c in (*ONE_EACH, *WRAPPED) if c.data not in ON_THE_HOST_ONLY):
        metric = case.make("m") if case in WRAPPED else case.metric()
        model = model_with_columns(case.arrays[1].shape[1:], [metric])
        with keras.StatelessScope(), keras.device("meta"):
            y_true, y_pred, ids = (keras.ops.ones(a.shape) for a in (*case.arrays, ALL))
            assert len(model.compute_metrics(dict.fromkeys(X, ids), y_true, y_pred)) > 1
