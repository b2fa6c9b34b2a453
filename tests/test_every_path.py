"""What holds for every metric, on every path from data to a number."""

import tracemalloc
import warnings

import numpy as np
import pytest

import keras_metrics_ext as kme
from keras_metrics_ext.inputs.annotated import annotated
from tests.support.cases import CASES, ONE_EACH
from tests.support.data import ON_THE_HOST_ONLY, REPEATS, N
from tests.support.helpers import (
    assert_close,
    feed,
    number,
)
from tests.support.ways import (
    every_metric,
    metrics_on_positions,
)

KEPT = np.arange(N) % 5 > 0


def values(result):
    return np.atleast_1d(number(result))


def peak_memory(case, times):
    arrays = [np.concatenate([x] * times) for x in case.arrays]
    metric = case.metric(**{"max_samples": None} if "max_samples" in case.options else {})
    tracemalloc.start()
    try:
        kme.evaluate(metric, *arrays)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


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


@pytest.mark.parametrize("case", [case for case in ONE_EACH if case.key != "kid"], ids=str)
def test_memory_grows_no_faster_than_the_rows(case):
    """KID's kernel is square up to a piece's 1,024 rows; tests/benchmarks/growth.py has it."""
    assert peak_memory(case, 5) < 6 * peak_memory(case, 1)


@metrics_on_positions
def test_axis_names_the_classes_or_outputs(case):
    y_true, y_pred = case.arrays
    if y_pred.ndim == 2:
        y_true, y_pred = (x.reshape(12, 8, *x.shape[1:]) for x in (y_true, y_pred))
    y_true, y_pred = (
        np.moveaxis(x, -1, 1) if x.ndim == y_pred.ndim else x for x in (y_true, y_pred)
    )
    assert_close(case.metric(axis=1)(y_true, y_pred), case.expected())


@pytest.mark.any_backend
@metrics_on_positions
def test_what_a_masked_array_hides_is_left_out(case):
    kept = np.arange(96) % 3 > 0
    for side in (0, 1):
        arrays = [x.astype("float64") for x in case.arrays]
        arrays[side][~kept] = 77
        arrays[side] = np.ma.masked_equal(arrays[side], 77)
        assert_close(case.metric()(*arrays), case.expected(kept))


@pytest.mark.parametrize(
    ("make", "y_true", "y_pred", "reason"),
    [
        (kme.ROCAUC, [1, 1], [0.2, 0.7], "both positives and negatives"),
        (kme.PearsonCorrelation, [1, 2], [3, 3], "constant"),
        (kme.KendallTau, [1, 2], [3, 3], "constant"),
        (kme.CohenKappa, [1, 1], [1, 1], "only one class"),
        (kme.R2Score, [1], [2], "too few"),
        (
            lambda: kme.ROCAUC(task="multilabel", average="samples"),
            [[0, 0]],
            [[0, 1]],
            "both positives",
        ),
        (
            lambda: kme.PerExample(kme.Dice(task="binary")),
            [[0, 0, 0]],
            [[0, 0, 0]],
            "every example was skipped",
        ),
        (kme.HausdorffDistance, np.zeros((1, 3, 3, 1)), np.zeros((1, 3, 3, 1)), "in no mask"),
        (kme.PositiveMeanSquaredError, [0, -1], [1, 1], "no target is above 0"),
        (kme.MeanSquaredError, [0, 0], [1e30, 1e30], "too large for float32"),
        (lambda: kme.EpochMetric(lambda y_true, y_pred: np.nan), [1], [1], "function returned"),
    ],
)
def test_a_nan_has_a_reason_that_is_heard_once(make, y_true, y_pred, reason):
    metric = make()
    with warnings.catch_warnings(action="error"):
        metric.result()
        metric(y_true, y_pred, sample_weight=0)
    with pytest.warns(UserWarning, match=reason) as caught:
        assert np.isnan([number(metric(y_true, y_pred)), number(metric.result())]).all()
    assert len(caught) == 1


@every_metric
def test_ordinary_input_is_free_of_warnings(case):
    with warnings.catch_warnings(action="error"):
        assert np.isfinite(number(feed(case.metric(), *case.arrays, np.ones(96)).result())).all()
