"""The adapter is a guest in the user's process, and whatever needs a missing hook is loud."""

import contextlib
import copy
import json
import pickle
import re
import sys
import warnings
from unittest import mock

import keras
import numpy as np
import pytest
from sklearn import metrics as sk

import keras_metrics_ext as kme
from keras_metrics_ext.core import events
from keras_metrics_ext.keras_hooks import install, monitors, status
from tests.support.data import DATA
from tests.support.helpers import BACKEND, ROOT, Echo, assert_close, echo_model, no_loss, run_python

LABELS, SCORES = DATA["binary"]
HOOKS = install.AT_IMPORT | install.ON_FIRST_USE


# In fresh processes, where no other test has installed a hook


def fresh(*arguments, **environment):
    done = run_python("-m", "tests.support.fresh", *arguments, **environment)
    return json.loads(done.stdout.splitlines()[-1])


@pytest.mark.slow
def test_few_functions_are_replaced_and_a_metric_held_as_an_attribute_finds_them():
    found = fresh("attribute")
    at_import, after_fit = (  # Only older releases have that constructor replaced.
        [name for name in found[when] if not name.endswith("ModelCheckpoint.__init__")]
        for when in ("at import", "after fit")
    )
    assert len(at_import) == 4 and 4 < len(after_fit) <= 13 and found["imported twice"] == []
    assert_close(found["value"], sk.roc_auc_score(LABELS, SCORES), 1e-6)


@pytest.mark.slow
def test_the_switch_leaves_keras_as_it_is():
    found = fresh("switched_off", KERAS_METRICS_EXT_HOOKS="0")
    assert found["after fit"] == []
    # An older Keras's callbacks would guess a direction, which is said.
    assert len(found["warnings"]) == monitors.guesses_by_spelling(keras.callbacks.ModelCheckpoint)
    assert_close(found["value"], sk.roc_auc_score(LABELS, SCORES), 1e-6)


@pytest.mark.slow
def test_an_evaluator_on_a_model_with_none_of_our_metrics():
    found = fresh("evaluator")
    assert_close(found["best"], sk.f1_score(LABELS, SCORES > 0.5), 1e-6)
    assert found["epochs"] == 2 and not found["model is hooked"]


@pytest.mark.slow
def test_a_loaded_model(tmp_path):
    echo_model((1,), ["spearman", kme.F1Score(average=None)]).save(tmp_path / "model.keras")
    expected = sk.f1_score(LABELS, SCORES > 0.5, average=None)
    found = fresh("loaded", tmp_path / "model.keras")
    assert_close(found["listed"][2:], expected, 1e-6)
    assert found["stopping knows that higher is better"]


# With hooks missing


def _original(function):
    return getattr(function, "_keras_metrics_ext_original", function)


@contextlib.contextmanager
def no_hooks():
    """Keras as it was before the import, and an adapter that has tried nothing yet."""
    install.attach()
    patches = [patch for hook in HOOKS.values() for patch in hook.plan()]
    with contextlib.ExitStack() as stack:
        for owner, name, value in patches:
            if not isinstance(owner, dict):
                stack.enter_context(mock.patch.object(owner, name, _original(value)))
        strings = sys.modules["keras.src.metrics"].ALL_OBJECTS_DICT
        stack.enter_context(mock.patch.dict(strings))
        for key in list(install.look_up.our_strings):
            del strings[key]
        stack.enter_context(mock.patch.multiple(status, installed=set(), missing={}))
        stack.enter_context(mock.patch.object(events, "on_batch", []))
        yield


@contextlib.contextmanager
def without(*names):
    def moved():
        raise AttributeError

    with no_hooks(), contextlib.ExitStack() as stack:
        for hooks in (install.AT_IMPORT, install.ON_FIRST_USE):
            broken = {name: hooks[name]._replace(plan=moved) for name in names if name in hooks}
            stack.enter_context(mock.patch.dict(hooks, broken))
        with pytest.warns(UserWarning, match="does not know Keras"):
            install.install()
            install.attach()
        yield


TOKENS = np.random.default_rng(0).integers(1, 20, (48, 6)) * (np.arange(6) < 3)
TAGS = (np.random.default_rng(1).random((48, 6, 1)) < 0.5) * (TOKENS > 0)[..., None] * 1
GROUPS = np.arange(48) % 2


def fit_a_tagger(metric, monitor, mode="auto"):
    """The last logs of a real `fit`, the references for them, and our warnings."""
    inputs = {"tokens": keras.Input((6,), name="tokens"), "group": keras.Input((), name="group")}
    embedding = keras.layers.Embedding(20, 1, mask_zero=True, trainable=False)
    model = keras.Model(inputs, keras.layers.Dense(1, "sigmoid")(embedding(inputs["tokens"])))
    embedding.set_weights([np.linspace(-1, 1, 20)[:, None]])
    model.layers[-1].set_weights([np.ones((1, 1)), np.zeros(1)])
    model.compile("sgd", no_loss, metrics=[metric])
    x = {"tokens": TOKENS, "group": GROUPS}
    stopping = keras.callbacks.EarlyStopping(monitor, mode=mode)
    with warnings.catch_warnings(record=True, action="always") as caught:
        history = model.fit(x, TAGS, 24, 4, 0, [stopping], validation_data=(x, TAGS)).history
    assert len(history["loss"]) == 2  # Nothing is learnt, so the second epoch is no better.
    return history, [str(w.message) for w in caught if str(w.message).startswith("As ")]


def true_accuracy(rows=slice(None)):
    return np.mean(((TOKENS >= 10) == TAGS[..., 0])[rows, :3])


@pytest.mark.parametrize("missing", [*([name] for name in HOOKS), list(HOOKS)], ids="+".join)
@pytest.mark.slow
def test_a_fit_with_masks_groups_and_early_stopping_is_right_or_told(missing):
    with without(*missing):
        lost = set(status.missing)
        metric = kme.ByGroup(kme.Accuracy(), "group", ["a", "b"])
        monitor, mode = "val_accuracy/worst", "auto"
        if "models" in lost:
            with pytest.raises(ValueError, match="unless our hooks are off or missing"):
                fit_a_tagger(metric, monitor)
            metric, monitor = kme.Accuracy(), "val_accuracy"
        elif "monitors" in lost:
            with pytest.raises(ValueError, match="mode='max'"):
                fit_a_tagger(copy.deepcopy(metric), "val_accuracy/gap")
            mode = "max"
        history, told = fit_a_tagger(metric, monitor, mode)
    assert_close(history["val_accuracy"], [true_accuracy()] * 2)
    if "models" not in lost:
        worst = min(true_accuracy(group == GROUPS) for group in (0, 1))
        assert_close(history["val_accuracy/worst"], [worst] * 2)
    loses_mask = BACKEND == "jax" and "models" in lost
    assert any("counts padding in training" in message for message in told) == loses_mask
    if not loses_mask:
        assert_close(history["accuracy"], [true_accuracy()] * 2)


class Renaming(keras.Sequential):
    def compute_metrics(self, x, y, y_pred, sample_weight=None):
        return super().compute_metrics(x, y, y_pred, sample_weight) | {"extra": 0.0}


def _of_logits():
    model = echo_model((1,))
    model.compile("sgd", keras.losses.BinaryCrossentropy(from_logits=True), metrics=["f1"])
    return model


def _with_a_custom_step(metrics):
    model = Renaming([keras.Input((1,)), Echo()])
    model.compile("sgd", no_loss, metrics=metrics)
    return model


@pytest.mark.parametrize(
    ("missing", "make", "told"),
    [
        ("look-up", lambda: echo_model((1,), [kme.mae]), "averages over batches"),
        ("models", lambda: _with_a_custom_step([kme.ROCAUC()]), "rough running value"),
        ("models", _of_logits, "does not know that the loss takes logits"),
        ("models", lambda: echo_model((1,), [kme.ValidationOnly("f1")]), "in training too"),
        ("models", lambda: echo_model((1,), [kme.Bootstrap("mae", block=4)]), "shuffled"),
        ("models", lambda: echo_model((1,), [kme.Collection(["f1", "mcc"])]), "return_dict=True"),
        ("models", lambda: echo_model((1,), [kme.F1Score()] * 2), "compiled twice"),
        (
            "models",
            lambda: echo_model((1,), [kme.Collection([kme.F1Score(threshold=0.2)]), "f1"]),
            "shares a key",
        ),
    ],
)
def test_what_needs_a_missing_hook_is_told_at_the_first_batch(missing, make, told):
    with without(missing), pytest.warns(UserWarning, match=told):
        make().test_on_batch(SCORES, LABELS)


@pytest.mark.parametrize(
    ("missing", "told"), [("callback list", "do not see its keys"), ("monitors", "as bad ones")]
)
def test_an_evaluator_is_told_of_its_missing_hooks(missing, told):
    with without(missing), pytest.warns(UserWarning, match=told):
        kme.Evaluator(["f1"], (SCORES, LABELS), every=2).set_model(echo_model((1,)))


def rename(monkeypatch, name):
    """Takes a private name from Keras, as a release that renamed it would."""
    from keras.src.trainers.compile_utils import CompileMetrics

    owners = (keras.Model, keras.callbacks.EarlyStopping, keras.callbacks.TensorBoard)
    holders = {base for owner in owners for base in owner.__mro__ if name in vars(base)}
    if name == "_deserialize_metric":
        holders = {sys.modules["keras.src.legacy.saving.saving_utils"]}
    for holder in holders:
        monkeypatch.delattr(holder, name)
    if name == "_compile_metrics":
        monkeypatch.setattr(keras.Model, "compute_metrics", lambda self: self._renamed)
    elif not holders:
        build = CompileMetrics.build
        monkeypatch.setattr(
            CompileMetrics, "build", lambda s, *a: build(s, *a) or vars(s).pop(name)
        )


@pytest.mark.parametrize(
    ("name", "hook"),
    [
        ("_deserialize_metric", "look-up"),
        ("_symbolic_build", "models"),
        ("_flat_metrics", "compile"),
        ("_flat_weighted_metrics", "compile"),
        ("_user_metrics", "compile"),
        ("_compile_metrics", "models"),
        ("_get_metrics_result_or_logs", "models"),
        ("_flatten_metrics_in_order", "models"),
        ("_set_monitor_op", "monitors"),
        ("_is_improvement", "monitors"),
        ("_train_writer", "callback list"),
        ("stateless_call", "models"),
    ],
)
def test_a_hook_whose_footing_has_moved_installs_nothing_and_says_so(name, hook):
    with no_hooks(), pytest.MonkeyPatch.context() as monkeypatch:
        functions = [p[:2] for p in HOOKS[hook].plan() if not isinstance(p.owner, dict)]
        rename(monkeypatch, name)
        with pytest.warns(UserWarning, match="does not know Keras") as caught:
            install.install()
            install.attach()
            install.attach()
        assert sum(HOOKS[hook].loss in str(warning.message) for warning in caught) == 1
        for function in (getattr(owner, own, None) for owner, own in functions):
            assert _original(function) is function


def test_every_hook_fits_this_keras():
    install.attach()
    assert status.installed == set(HOOKS) and not status.missing


def test_a_monitor_keeps_its_direction_by_hand_and_can_be_copied(tmp_path):
    model = echo_model((1,), [kme.Collection(["fnr", "recall"])])
    model.evaluate(SCORES, LABELS, verbose=0)
    saving = keras.callbacks.ModelCheckpoint(str(tmp_path / "m.keras"), "recall", 0, True)
    saving.set_model(model)
    for epoch, value in enumerate([0.2, 0.7, 0.4]):
        saving.on_epoch_end(epoch, {"recall": value})
    assert saving.best == 0.7
    stopping = keras.callbacks.EarlyStopping("fnr")
    stopping.set_model(model)
    twin = pickle.loads(pickle.dumps(stopping))
    twin.on_epoch_end(0, {"fnr": monitors.NOT_EVALUATED})
    assert twin.wait == 0


def documented_hooks():
    """By hook, the names in the column of docs/development.md that says what it replaces."""
    page = (ROOT / "docs" / "development.md").read_text("utf-8")
    table = page.partition("| Hook |")[2].partition("\n\n")[0]
    rows = [line.split("|")[1:3] for line in table.splitlines()[2:]]
    return {name.strip(): set(re.findall(r"`([\w.]+)`", cell)) for name, cell in rows}


def test_the_table_of_hooks_is_true_and_at_most_13_functions_are_replaced():
    def name_of(patch):
        owner = "Model" if patch.owner in keras.Model.__mro__ else patch.owner.__name__
        return f"{owner.rpartition('.')[2]}.{patch.name}"

    replaced = {
        name: {name_of(patch) for patch in hook.plan() if not isinstance(patch.owner, dict)}
        for name, hook in HOOKS.items()
    }
    replaced["monitors"].discard("ModelCheckpoint.__init__")  # Only before Keras 3.11.
    assert documented_hooks() == replaced
    assert sum(map(len, replaced.values())) <= 13


def test_the_list_of_patches_on_one_model_is_true():
    model = _with_a_custom_step(["f1"])
    model.evaluate(SCORES, LABELS, verbose=0)
    page = (ROOT / "docs" / "development.md").read_text("utf-8")
    sentence = page.partition("On a model that holds our metrics, the adapter wraps")[2]
    listed = set(re.findall(r"`(\w+)`", sentence.partition("\n\n")[0]))
    patched = {name for name, x in vars(model).items() if type(x).__name__ == "_Method"}
    assert patched == listed - ({"stateless_call"} if BACKEND != "jax" else set())
