"""What holds for every metric in the registry."""

import copy
import json
import pickle

import keras
import numpy as np
import pytest

import keras_metrics_ext as kme
from keras_metrics_ext.core import registry
from tests.support.cases import CASES, ONE_EACH, REFERENCES, cases_of
from tests.support.data import COUNTS_EMPTY_EXAMPLES, DATA, FRACTIONS, ON_THE_HOST_ONLY, REPEATS, N
from tests.support.helpers import (
    JIT_MODES,
    assert_close,
    feed,
    in_one_step,
    masking_model,
    number,
    with_mask,
)

pytestmark = pytest.mark.usefixtures("little_room")
every_case = pytest.mark.parametrize("case", CASES, ids=str)
every_metric = pytest.mark.parametrize("case", ONE_EACH, ids=str)


@pytest.mark.parametrize("key", registry.classes)
def test_has_a_reference_and_three_spellings(key):
    cls = registry.classes[key]
    assert key in REFERENCES and cases_of(key)
    assert getattr(kme, cls.__name__) is cls and getattr(kme, key).metric_class is cls
    assert {key, cls.__name__} <= set(kme.__all__)
    assert registry.strings[key] is getattr(kme, key)


@every_case
def test_class_and_function_equal_the_reference(case):
    expected = case.expected()
    assert_close(feed(case.metric(), *case.arrays).result(), expected)
    assert_close(case.function(*case.arrays), case.headline(expected))


@every_metric
def test_batch_split_and_order_make_no_difference(case):
    metric, order = case.metric(), np.argsort(case.arrays[0].reshape(N, -1)[:, 0])
    for rows in np.split(order, [1, 33, 33, 65, 66]):
        metric.update_state(*(x[rows] for x in case.arrays))
    assert_close(metric.result(), case.expected())


@pytest.mark.any_backend
@every_case
def test_weights_equal_repetition(case):
    metric = feed(case.metric(), *case.arrays, REPEATS)
    assert_close(metric.result(), case.expected(np.repeat(np.arange(N), REPEATS)))


@pytest.mark.any_backend
@every_metric
def test_fractional_weights(case):
    # Some references take no weights, so quarters are checked as repeats.
    is_repeated = case.key in ("spearman", "kendall_tau", "c_index", "box_map", "mask_map")
    is_repeated |= "multi_class" in case.options or "strategy" in case.options
    weights = REPEATS / 4 if is_repeated else FRACTIONS
    expected = case.expected(weights=REPEATS if is_repeated else weights)
    assert_close(feed(case.metric(), *case.arrays, weights).result(), expected)


@every_case
def test_masked_equals_removed(case):
    """A third of each batch is garbage, left out in turn by mask, weight and `ignore_class`."""
    kept = np.arange(N) % 3 > 0
    y_true, y_pred = (x.astype("float32") for x in case.arrays)
    y_true[~kept], y_pred[~kept] = np.nan, np.nan
    if case.data in COUNTS_EMPTY_EXAMPLES:
        metric = case.metric()
        metric.update_state(y_true[:32], with_mask(y_pred[:32], kept[:32]))
        assert_close(
            feed(metric, y_true[32:], y_pred[32:], kept[32:]).result(), case.expected(kept)
        )
        return
    metric = case.metric(ignore_class=-100)
    metric.update_state(y_true[:32], with_mask(y_pred[:32], kept[:32]))
    metric.update_state(y_true[32:64], y_pred[32:64], kept[32:64])
    metric.update_state(np.nan_to_num(y_true[64:], nan=-100), y_pred[64:])
    assert_close(metric.result(), case.expected(kept))


@every_metric
def test_merge_of_pickled_and_copied_parts(case):
    first, second, third = (
        feed(case.metric(), *(x[i : i + 32] for x in case.arrays)) for i in (0, 32, 64)
    )
    merged = case.metric()
    merged.merge_state([pickle.loads(pickle.dumps(first)), copy.deepcopy(second), case.metric()])
    third.merge_state([merged])
    assert_close(third.result(), case.expected())


@every_metric
def test_empty_state_and_reset(case):
    metric, (y_true, y_pred) = case.metric(), case.arrays
    nothing = getattr(metric, "zero_division", np.nan)
    np.testing.assert_array_equal(number(metric.result()), nothing)
    with pytest.warns(kme.InvalidInputWarning, match=metric.name):
        metric.update_state(y_true[:32], y_pred[:32] * np.nan)
        assert np.isnan(number(metric.result())).all()
    metric.reset_state()
    np.testing.assert_array_equal(number(metric.result()), nothing)
    assert_close(feed(metric, y_true, y_pred).result(), case.expected())


@pytest.mark.any_backend
@every_case
def test_config_round_trip(case):
    metric = case.metric()
    saved = json.dumps(keras.saving.serialize_keras_object(metric))
    loaded = keras.saving.deserialize_keras_object(json.loads(saved))
    assert type(loaded) is type(metric)
    assert repr(loaded.get_config()) == repr(metric.get_config())
    assert case.data == "objects" or repr(loaded.arguments()) == repr(metric.arguments())


@every_metric
def test_bootstrap_brackets_the_value(case):
    metric = feed(kme.Bootstrap(case.metric(), replicates=32, seed=0), *case.arrays)
    if case.key in ("max_error", "fid") or case.options.get("normalization") == "range":
        with pytest.warns(kme.UndefinedMetricWarning, match="has no interval"):
            assert all(np.isnan(number(x)) for k, x in metric.result().items() if "/low" in k)
        return
    result = metric.result()
    keys = [key.removesuffix("/low") for key in result if key.endswith("/low")]
    low, value, high = (number({k: result[k + end] for k in keys}) for end in ("/low", "", "/high"))
    assert_close(value, np.atleast_1d(case.expected()))
    assert (low <= value + 1e-6).all() and (value - 1e-6 <= high).all()
    # Averaged over all classes, these two are one over their number in any sample.
    is_constant = (
        case.key in ("prevalence", "predicted_positive_rate") and case.data == "multiclass"
    )
    assert is_constant or (low < high).all()


@pytest.mark.parametrize("data", dict.fromkeys(case.data for case in CASES))
def test_compiled_steps(data):
    """With XLA, or torch.compile; and `Evaluator`, which must see the same mask and weights."""
    cases = {f"case{i}": case for i, case in enumerate(CASES) if case.data == data}
    y_true, y_pred = DATA[data]
    metrics = [case.metric(name=name) for name, case in cases.items()]
    kept = np.arange(N) % 5 > 0
    x = {"y_pred": y_pred, "kept": kept}
    jit = True in JIT_MODES or data == "two_units"
    compiled = [] if data in ON_THE_HOST_ONLY else metrics
    for metric in compiled:  # TensorFlow traces a step twice if it creates variables.
        metric.build(y_true.shape, y_pred.shape)
    model = masking_model(y_pred.shape[1:], weighted_metrics=compiled, jit_compile=jit)
    logs = model.evaluate(x, y_true, 48, sample_weight=REPEATS, verbose=0, return_dict=True)
    evaluator = kme.Evaluator(metrics, (x, y_true, REPEATS), batch_size=48)
    model.jit_compile = False
    evaluator.set_model(model)
    evaluator.on_epoch_end(0, evaluated := {})
    for name, case in cases.items():
        expected = np.atleast_1d(case.expected(np.repeat(np.arange(N), REPEATS * kept)))
        keys = [key[4:] for key in evaluated if key[4:].partition("/")[0] == name]
        assert_close([evaluated[f"val_{key}"] for key in keys], expected)
        if compiled:
            assert_close([logs[key] for key in keys], expected)


def _by_statistic(cases):
    """One case for each distinct statistic: the formulas never see masks or weights."""
    return list({case.metric()._statistics: case for case in cases}.values())


@pytest.mark.parametrize(
    "data", dict.fromkeys(c.data for c in CASES if c.data not in COUNTS_EMPTY_EXAMPLES)
)
def test_the_frameworks_kernels_with_no_weights_and_with_garbage_left_out(data):
    """Arrays are scored by NumPy, so these paths are taken by tensors alone."""
    cases, kept = _by_statistic(case for case in CASES if case.data == data), np.arange(N) % 3 > 0
    y_true, y_pred = (x.astype("float32") for x in DATA[data])
    padded, garbage = y_true.copy(), y_pred.copy()
    padded[~kept], garbage[~kept] = -100, np.nan
    plain, ignoring = (
        kme.Collection([case.metric(name=f"m{i}", **options) for i, case in enumerate(cases)])
        for options in ({}, {"ignore_class": -100})
    )
    for metric, arrays, rows in (
        (plain, (y_true, y_pred), slice(None)),
        (ignoring, (padded, garbage), kept),
    ):
        assert_close(
            in_one_step(metric, *arrays), np.hstack([case.expected(rows) for case in cases])
        )


_CLASSES = [
    c
    for c in CASES
    if c.data == "multiclass" and not {"labels", "class_id", "weights"} & {*c.options}
]


@pytest.mark.any_backend
@pytest.mark.parametrize("case", _CLASSES, ids=str)
def test_relabelling_the_classes_only_reorders_their_values(case):
    y_true, y_pred = case.arrays
    # Ties go by class id, so none is left within a row.
    y_pred = y_pred + 1e-6 * np.array([3, -1, 1, -3], "float32")
    order = np.array([2, 0, 3, 1])
    expected = REFERENCES[case.key](y_true, y_pred, None, **case.options)
    value = case.metric()(np.argsort(order)[y_true], y_pred[:, order])
    assert_close(value, expected[order] if np.ndim(expected) else expected)


@pytest.mark.any_backend
@pytest.mark.parametrize(
    "case", [c for c in CASES if c.data in ("binary", "regression", "images")], ids=str
)
def test_swapping_the_sides_changes_what_it_changes_in_the_reference(case):
    y_true, y_pred = case.arrays
    if case.data == "binary":
        swapped = (y_pred[:, 0] > 0.5).astype(int), (0.25 + 0.5 * y_true[:, None]).astype("float32")
    else:
        swapped = y_pred.reshape(y_true.shape), y_true.reshape(y_pred.shape)
    assert_close(case.metric()(*swapped), REFERENCES[case.key](*swapped, None, **case.options))


@pytest.mark.any_backend
@pytest.mark.parametrize("case", [c for c in ONE_EACH if c.metric()._is_mean], ids=str)
def test_a_metric_that_may_be_averaged_over_batches_is_a_mean(case):
    half = len(case.arrays[0]) // 2
    parts = [case.expected(rows) for rows in (slice(half), slice(half, 2 * half))]
    assert_close(np.mean(parts, axis=0), case.expected(slice(2 * half)))
