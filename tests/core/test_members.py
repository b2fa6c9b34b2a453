"""Subclasses, copies and shared state: a wrapper gives what its member would alone."""

import copy
import json
import pickle

import keras
import numpy as np
import pytest
from sklearn import metrics as sk

import keras_metrics_ext as kme
from tests.support.data import DATA, FRACTIONS
from tests.support.helpers import JIT_MODES, assert_close, echo_model, feed
from tests.support.users_module import PowerError, ScaledError, WeightedError

LABELS, SCORES = DATA["binary"]


def through_config(metric):
    with keras.saving.custom_object_scope(
        {"ScaledError": ScaledError, "WeightedError": WeightedError}
    ):
        saved = json.dumps(keras.saving.serialize_keras_object(metric))
        return keras.saving.deserialize_keras_object(json.loads(saved))


COPIES = [copy.deepcopy, lambda metric: pickle.loads(pickle.dumps(metric)), through_config]


@pytest.mark.parametrize("copied", COPIES)
def test_a_subclass_keeps_its_argument_in_every_copy(copied):
    y_true, y_pred = np.array([1.0, 2]), np.array([2.0, 3])
    assert_close(copied(ScaledError(10))(y_true, y_pred), 10)
    assert_close(copied(kme.ValidationOnly(ScaledError(10)))(y_true, y_pred), 10)
    members = [WeightedError(10), WeightedError(3, name="thrice")]
    assert_close(copied(kme.Collection(members))(y_true, y_pred), [10, 3])


@pytest.mark.parametrize(
    "wrap",
    [
        lambda m: kme.Collection([m]),
        kme.Bootstrap,
        kme.PerExample,
        lambda m: kme.ByGroup(m, 0, ["a"]),
    ],
)
def test_a_subclass_that_a_wrapper_would_bypass_is_refused(wrap):
    with pytest.raises(ValueError, match="override `update_state`"):
        wrap(ScaledError(10))


def test_a_member_holds_its_own_state_only():
    members = [
        kme.F1Score(threshold=0.2, name="eager"),
        kme.F1Score(threshold=0.7),
        "recall",
        "mcc",
    ]
    collection = feed(kme.Collection(members), LABELS, SCORES)
    for copied in COPIES[:2]:
        assert_close(copied(collection["f1"]).result(), sk.f1_score(LABELS, SCORES > 0.7))
    collection["f1"].reset_state()
    assert_close(collection.result()["eager"], sk.f1_score(LABELS, SCORES > 0.2))
    assert_close(collection.result()["f1"], 0)
    with pytest.raises(ValueError, match="shares its state"):
        collection["recall"].reset_state()
    assert_close(collection["mcc"].result(), sk.matthews_corrcoef(LABELS, SCORES > 0.5))


def test_the_member_of_a_wrapper_pickles_as_a_plain_metric():
    wrapper = kme.Bootstrap(kme.ByGroup("roc_auc", "g", ["a", "b"]), replicates=5)
    wrapper.update_state(LABELS, SCORES, x={"g": np.arange(96) % 2})
    assert_close(copy.deepcopy(wrapper.metric.metric).result(), sk.roc_auc_score(LABELS, SCORES))


def test_shared_arguments_reach_the_members_that_take_them():
    y_true, logits = np.where(np.arange(96) % 5, LABELS, -1), 8 * (SCORES - 0.501)
    members = ["f1", kme.Bootstrap(kme.roc_auc), kme.BestThreshold("mcc"), kme.mae]
    collection = kme.Collection(members, from_logits=True, ignore_class=-1)
    result, kept = through_config(collection)(y_true, logits), y_true >= 0
    assert_close(result["f1"], sk.f1_score(LABELS[kept], logits[kept] > 0))
    assert_close(result["roc_auc"], sk.roc_auc_score(LABELS[kept], logits[kept]))
    assert_close(result["mae"], sk.mean_absolute_error(LABELS[kept], logits[kept]))
    own = kme.Collection([kme.F1Score(threshold=0.3), "recall"], threshold=0.7)
    assert (own["f1"].threshold, own["recall"].threshold) == (0.3, 0.7)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: kme.Dice(treshold=0.3), "Dice has no argument `treshold`.*`threshold`"),
        (lambda: kme.f1([0], [0], avrage=None), "F1Score has no.*`average`"),
        (lambda: PowerError(pwer=1), "PowerError has no.*`power`"),
        (lambda: ScaledError(1, nmae="x"), "ScaledError has no.*`name`"),
        (lambda: kme.Collection(["f1"], from_logit=True), "Collection has no.*`from_logits`"),
    ],
)
def test_a_misspelt_argument_names_the_class_and_the_nearest_name(make, message):
    with pytest.raises(TypeError, match=message):
        make()


@pytest.mark.parametrize("jit_compile", JIT_MODES)
def test_a_sum_metric_is_weighted_wrapped_and_saved(tmp_path, jit_compile):
    y_true, y_pred = DATA["outputs"]
    metrics = [kme.Bootstrap(PowerError(3), seed=0), kme.PerExample(PowerError(1))]
    echo_model((4,), weighted_metrics=metrics).save(tmp_path / "model.keras")
    model = keras.models.load_model(tmp_path / "model.keras")
    model.jit_compile = jit_compile
    logs = model.evaluate(y_pred, y_true, sample_weight=FRACTIONS, verbose=0, return_dict=True)
    errors = abs(y_true - y_pred).astype("float64")
    assert_close(logs["power_error"], np.average((errors**3).mean(1), weights=FRACTIONS) ** (1 / 3))
    assert_close(logs["per_example_power_error"], np.average(errors.mean(1), weights=FRACTIONS))
    assert logs["power_error/low"] < logs["power_error"] < logs["power_error/high"]


def test_a_sum_metric_merges_and_refuses_a_batch_mean():
    y_true, y_pred = DATA["regression"]
    first, second = (feed(PowerError(), y_true[i::2], y_pred[i::2]) for i in (0, 1))
    first.merge_state([pickle.loads(pickle.dumps(second))])
    assert_close(first.result(), sk.root_mean_squared_error(y_true, y_pred))

    class Averaging(PowerError):
        def terms(self, y_true, y_pred):
            return {"error": keras.ops.mean(y_pred), "count": 1}

    with pytest.raises(ValueError, match="`averaging` must return one term for each sample"):
        Averaging()(y_true, y_pred)
