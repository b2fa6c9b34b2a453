"""Five causes of wrong numbers, each ruled out for every metric in the registry."""

import tracemalloc
import warnings

import numpy as np
import pytest

import keras_metrics_ext as kme
from keras_metrics_ext.inputs.annotated import annotated
from tests.support.cases import CASES, ONE_EACH
from tests.support.data import ON_THE_HOST_ONLY, REPEATS, N
from tests.support.helpers import assert_close, number

pytestmark = [pytest.mark.any_backend, pytest.mark.usefixtures("little_room")]
every_metric = pytest.mark.parametrize("case", ONE_EACH, ids=str)
KEPT = np.arange(N) % 5 > 0


def values(result):
    return np.atleast_1d(number(result))


@every_metric
def test_every_path_gives_one_number(case):
    """`test_compiled_steps` adds a model's steps and `Evaluator`, on the same data."""
    y_true, y_pred = case.arrays
    masked = annotated(y_pred, mask=KEPT)
    expected = case.expected(np.repeat(np.arange(N), REPEATS * KEPT))
    found = kme.Predictions(y_true, masked, REPEATS)
    wrapped = kme.ValidationOnly(kme.Transformed(kme.Collection([case.metric()])))
    for result in (found.evaluate(case.metric()), wrapped(y_true, masked, REPEATS)):
        assert_close(values(result), np.atleast_1d(expected))
    if case.data not in ON_THE_HOST_ONLY:
        assert_close(case.function(y_true, masked, sample_weight=REPEATS), case.headline(expected))
    assert_close(
        kme.compare(
            case.metric(),
            y_true,
            masked,
            masked,
            sample_weight=REPEATS,
            replicates=8,
            key=next(iter(found.evaluate(case.metric()))),
        ).b,
        np.ravel(expected)[0],
    )


@every_metric
def test_no_rows_is_no_value(case):
    y_true, y_pred = case.arrays
    for arrays in ((y_true[:0], y_pred[:0]), (y_true, y_pred, np.zeros(N))):
        with pytest.warns(kme.UndefinedMetricWarning, match="no rows count"):
            assert np.isnan(values(kme.evaluate(case.metric(), *arrays))).all()


@every_metric
def test_an_empty_group_is_skipped(case):
    metric = kme.ByGroup(case.metric(name="m"), "group", ["a", "nobody", "b"])
    # The groups overlap, so that each is large enough for every metric to have a value.
    first, second = np.arange(N - 8), np.arange(8, N)
    arrays = (x[np.append(first, second)] for x in case.arrays)
    logs = kme.evaluate(metric, *arrays, x={"group": np.repeat([0, 2], N - 8)})
    key = next(iter(logs))
    halves = [np.ravel(case.expected(rows))[0] for rows in (first, second)]
    assert np.isnan(logs[f"{key}/nobody"])
    assert_close(logs[f"{key}/gap"], np.ptp(halves), scale=np.abs(halves).max())


@pytest.mark.parametrize("case", CASES, ids=str)
def test_good_input_is_quiet(case):
    with warnings.catch_warnings(action="error"):
        warnings.simplefilter("ignore", DeprecationWarning)
        assert np.isfinite(values(kme.evaluate(case.metric(), *case.arrays))).all()


def peak_memory(case, times):
    arrays = [np.concatenate([x] * times) for x in case.arrays]
    metric = case.metric(**{"max_samples": None} if "max_samples" in case.options else {})
    tracemalloc.start()
    try:
        kme.evaluate(metric, *arrays)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("case", [case for case in ONE_EACH if case.key != "kid"], ids=str)
def test_memory_grows_no_faster_than_the_rows(case):
    """KID's kernel is square up to a piece's 1,024 rows; tests/benchmarks/growth.py has it."""
    assert peak_memory(case, 5) < 6 * peak_memory(case, 1)
