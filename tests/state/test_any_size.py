"""Epochs that outgrow the device's buffers, and the budget for exact scores."""

import copy
import gc
import itertools
import weakref

import keras
import numpy as np
import pytest
from scipy import special, stats
from sklearn import metrics as sk

import keras_metrics_ext as kme
from tests.support.helpers import (
    BACKEND,
    JIT_MODES,
    assert_close,
    echo_model,
    feed,
    number,
    only_on,
    traced,
)

pytestmark = pytest.mark.filterwarnings("error::keras_metrics_ext.UndefinedMetricWarning")
SKETCH = "keras_metrics_ext.classification.statistics.sketch"
SCORES = "keras_metrics_ext.classification.statistics.scores"


def drifting(count, offset=0.0, scale=1.0):
    """Labels, and scores that rise through the epoch."""
    rng = np.random.default_rng(0)
    y_true = rng.random(count) < 0.1
    scores = rng.normal(size=count) + 1.5 * y_true + np.linspace(0, 2, count)
    return y_true, (offset + scale * scores).astype("float32")[:, None]


def areas(y_true, scores, **options):
    return [f(y_true, scores, **options) for f in (sk.roc_auc_score, sk.average_precision_score)]


@pytest.mark.parametrize("jit_compile", JIT_MODES)
@pytest.mark.parametrize("steps_per_execution", [1, 4])
def test_rows_move_to_the_host_between_steps(little_room, jit_compile, steps_per_execution):
    y_true, scores = drifting(30_000)
    targets = scores[:, 0] + np.random.default_rng(1).normal(size=len(scores)).astype("float32")
    model = echo_model(
        (1,),
        ["spearman", "median_absolute_error"],
        jit_compile=jit_compile,
        steps_per_execution=1 if BACKEND == "torch" else steps_per_execution,
    )
    data = scores, targets
    history = model.fit(*data, 1000, 2, verbose=0, validation_data=data).history
    expected = stats.spearmanr(targets, scores[:, 0])[0], sk.median_absolute_error(targets, scores)
    for prefix in ("", "val_"):
        assert_close(
            [history[prefix + key][-1] for key in ("spearman", "median_absolute_error")], expected
        )


@only_on("tensorflow")
def test_batches_of_unknown_size(little_room):
    import tensorflow as tf

    y_true, scores = drifting(40_000)
    signature = tf.TensorSpec((None, 1)), tf.TensorSpec((None,), "bool")
    bounds = np.cumsum([0, *np.random.default_rng(0).integers(1, 600, 200)]).clip(max=len(scores))
    batches = [(scores[a:b], y_true[a:b]) for a, b in itertools.pairwise(np.unique(bounds))]
    data = tf.data.Dataset.from_generator(lambda: batches, output_signature=signature)
    logs = echo_model((1,), ["roc_auc", "average_precision"]).evaluate(data, verbose=0)
    assert_close(logs[1:], areas(y_true, scores), 1e-6)


@pytest.mark.parametrize(("offset", "scale"), [(30.0, 0.01), (0.0, 1e-20), (-1e6, 100.0)])
def test_merged_scores_at_any_scale(monkeypatch, offset, scale):
    monkeypatch.setattr(f"{SCORES}.DEFAULT_SCORES", 2**15)
    monkeypatch.setattr(f"{SKETCH}._FINEST", 2**15)
    y_true, scores = drifting(400_000, offset, scale)
    metrics = [kme.ROCAUC(from_logits=True), kme.AveragePrecision(from_logits=True)]
    logs = echo_model((1,), metrics).evaluate(scores, y_true, 10_000, verbose=0)
    assert_close(logs[1:], areas(y_true, scores), 1e-5, scale=1)


@pytest.mark.any_backend
def test_merged_scores_with_weights_classes_and_groups(monkeypatch):
    monkeypatch.setattr(f"{SKETCH}._FINEST", 2**13)
    rng = np.random.default_rng(0)
    y_true, weights, groups = rng.integers(0, 3, 90_000), rng.random(90_000), np.arange(90_000) % 2
    scores = special.softmax(np.eye(3)[y_true] + rng.normal(size=(90_000, 3)), axis=1)
    members = [
        kme.ByGroup(kme.ROCAUC(max_samples=20_000), "g", ["a", "b"]),
        kme.ROCAUC(multi_class="ovo", max_samples=20_000, name="ovo"),
    ]
    for start in range(0, 90_000, 9000):
        rows = slice(start, start + 9000)
        members[0].update_state(y_true[rows], scores[rows], weights[rows], {"g": groups[rows]})
        members[1].update_state(y_true[rows], scores[rows])
    expected = [
        sk.roc_auc_score(y_true[own], scores[own], sample_weight=weights[own], multi_class="ovr")
        for own in (groups < 2, groups == 0, groups == 1)
    ]
    assert_close(number(copy.deepcopy(members[0]).result())[:3], expected)
    assert_close(members[1].result(), sk.roc_auc_score(y_true, scores, multi_class="ovo"))


@pytest.mark.any_backend
def test_an_interval_of_merged_scores():
    y_true, scores = drifting(200_000)
    exact, merged = (
        number(feed(kme.Bootstrap(kme.ROCAUC(max_samples=n)), y_true, scores, None, 10**4).result())
        for n in (200_000, 30_000)
    )
    assert np.abs(merged - exact).max() <= 0.02 * (exact[2] - exact[1])


@pytest.mark.any_backend
def test_a_value_in_doubt_is_refused_and_the_advice_helps(monkeypatch):
    monkeypatch.setattr(f"{SKETCH}._FINEST", 16)
    y_true, scores = drifting(20_000)
    with pytest.warns(kme.InvalidInputWarning, match="could be off by.*`max_samples`"):
        assert np.isnan(
            number(feed(kme.ROCAUC(max_samples=999), y_true, scores, None, 500).result())
        )
    metric = feed(kme.ROCAUC(max_samples=20_000), y_true, scores, None, 500)
    assert_close(metric.result(), areas(y_true, scores)[0])


def test_an_epoch_that_cannot_fit_is_refused_as_soon_as_it_passes_the_limit(monkeypatch):
    monkeypatch.setattr("keras_metrics_ext.state.kept_rows.MAX_BYTES", 28 * 20_000)
    _, scores = drifting(100_000)
    steps = []
    counter = keras.callbacks.LambdaCallback(
        on_test_batch_end=lambda batch, logs: steps.append(batch)
    )
    model = echo_model((1,), ["spearman"])
    with pytest.raises(kme.InvalidInputWarning, match="can keep 20,000, and this epoch has more"):
        model.evaluate(scores, scores, 1000, verbose=0, callbacks=[counter])
    assert len(steps) <= 21


def in_a_compiled_loop(metric, y_true, scores, size=1000):
    metric.build((size,), (size, 1))
    batches = [(y_true[i : i + size], scores[i : i + size]) for i in range(0, len(scores), size)]
    if BACKEND == "tensorflow":
        update = traced(metric.update_state, jit_compile=True)
        for batch in batches:
            update(*batch)
        return number(metric.result())
    update = traced(metric.stateless_update_state)
    state = [variable.value for variable in metric.variables]
    for batch in batches:
        state = update(state, *batch)
    return number(metric.stateless_result(state))


@only_on("tensorflow", "jax")
def test_a_curve_has_a_value_past_a_compiled_loops_buffer_if_its_bins_will_do(little_room):
    y_true, scores = drifting(20_000)
    scores = special.expit(scores - 1)
    expected = areas(y_true, scores)[0]
    assert_close(in_a_compiled_loop(kme.ROCAUC(), y_true, scores), expected, 1e-3, scale=1)
    crowded = 0.5 + scores / 1000
    with pytest.warns(kme.InvalidInputWarning, match="max_samples=20000"):
        assert np.isnan(in_a_compiled_loop(kme.ROCAUC(), y_true, crowded))
    exact = in_a_compiled_loop(kme.ROCAUC(max_samples=20_000), y_true, crowded)
    assert_close(exact, areas(y_true, crowded)[0])


def numbers_in_variables(model):
    return sum(np.prod(variable.shape, dtype=int) for variable in model.metrics_variables)


@pytest.mark.parametrize("jit_compile", JIT_MODES)
@pytest.mark.parametrize("steps_per_execution", [1] if BACKEND == "torch" else [1, 3])
def test_no_batch_overflows_and_no_variable_holds_rows(
    little_room, jit_compile, steps_per_execution
):
    y_true, scores = drifting(70_000)
    model = echo_model(
        (1,),
        ["roc_auc", "spearman"],
        jit_compile=jit_compile,
        steps_per_execution=steps_per_execution,
    )
    history = model.fit(
        *(scores[:100], y_true[:100], 8, 2, 0),
        validation_data=(scores, y_true),
        validation_batch_size=9000,
    ).history
    for prefix, rows in (("", slice(100)), ("val_", slice(None))):
        y, p = y_true[rows], scores[rows, 0]
        assert_close(history[f"{prefix}roc_auc"], [sk.roc_auc_score(y, p)] * 2)
        assert_close(history[f"{prefix}spearman"], [stats.spearmanr(y, p)[0]] * 2)
    assert numbers_in_variables(model) < 2**14
    state = keras.tree.flatten(model.get_state_tree("numpy_array"))
    assert not np.isin(scores[:100], np.concatenate(list(map(np.ravel, state)))).any()


def test_variables_that_are_restored_without_their_rows_are_refused():
    y_true, scores = drifting(600)
    metric = kme.ROCAUC()
    model = echo_model((1,), [metric])
    expected = model.evaluate(scores[:300], y_true[:300], verbose=0)[1]
    earlier = model.get_state_tree("numpy_array")
    earlier = keras.tree.map_structure(np.array, earlier)
    model.set_state_tree(earlier)
    assert_close(metric.result(), expected)
    model.evaluate(scores[300:], y_true[300:], verbose=0)
    model.set_state_tree(earlier)
    with pytest.warns(kme.InvalidInputWarning, match="restored without their rows.*Evaluate again"):
        assert np.isnan(number(metric.result()))
    assert_close(model.evaluate(scores[:300], y_true[:300], verbose=0)[1], expected)


class HoldsAnArea(keras.metrics.Metric):
    """It inherits `reset_state`, which only zeroes variables."""

    def __init__(self):
        super().__init__(name="area")
        self.area = kme.ROCAUC()

    def update_state(self, y_true, y_pred, sample_weight=None):
        self.area.update_state(y_true, y_pred, sample_weight)

    def result(self):
        return self.area.result()


def test_zeroing_the_variables_forgets_the_rows():
    y_true, scores = drifting(300)
    model = echo_model((1,), [HoldsAnArea()])
    for labels in (y_true, ~y_true, y_true):
        assert_close(model.evaluate(scores, labels, verbose=0)[1], areas(labels, scores)[0])


@pytest.mark.parametrize(
    "make", [kme.ROCAUC, lambda: kme.Bootstrap("roc_auc"), lambda: kme.Collection(["spearman"])]
)
def test_rows_are_freed_without_the_garbage_collector(make):
    metric = feed(make(), *drifting(200))
    metric.result()
    archives = [getattr(each.store, "_archive", None) for each in metric._state.accumulators]
    (archive,) = map(weakref.ref, filter(None, archives))
    del archives
    gc.disable()
    try:
        del metric
        assert archive() is None
    finally:
        gc.enable()


def test_a_member_that_was_handed_out_keeps_its_state():
    y_true, scores = drifting(200)
    member = feed(kme.Collection(["roc_auc"]), y_true, scores)["roc_auc"]
    gc.collect()
    assert_close(member.result(), areas(y_true, scores)[0])


def test_evaluating_inside_an_epoch_leaves_it_alone(little_room):
    y_true, scores = drifting(12_000)
    scores = special.expit(scores)
    model = echo_model((1,), ["f1", "precision", "roc_auc", keras.metrics.MeanAbsoluteError()])
    found = []

    def evaluate(batch, logs):
        found.append(model.evaluate(scores[:500], ~y_true[:500], 500, verbose=0)[3])

    inside = keras.callbacks.LambdaCallback(on_train_batch_end=evaluate)
    history = model.fit(scores, y_true, 3000, verbose=0, callbacks=[inside]).history
    assert_close(found, [sk.roc_auc_score(~y_true[:500], scores[:500])] * 4)
    assert_close(
        [history[key][0] for key in ("f1", "roc_auc", "mean_absolute_error")],
        [
            sk.f1_score(y_true, scores > 0.5),
            areas(y_true, scores)[0],
            sk.mean_absolute_error(y_true, scores),
        ],
    )


def test_metrics_that_share_counts_stay_apart_when_used_alone():
    y_true, scores = drifting(200)
    scores = special.expit(scores - 1)
    f1, recall = kme.F1Score(), kme.Recall()
    echo_model((1,), [f1, recall]).evaluate(scores[:100], y_true[:100], verbose=0)
    recall.update_state(y_true[100:], scores[100:])
    assert_close(f1.result(), sk.f1_score(y_true[:100], scores[:100] > 0.5))
    f1.reset_state()
    assert_close(recall.result(), sk.recall_score(y_true, scores > 0.5))
