"""What can be known of a step on a GPU without one. docs/devices.md lists the exceptions."""

import contextlib
import importlib
import re
import warnings
from unittest import mock

import keras
import numpy as np
import pytest
from sklearn import metrics as sk

import keras_metrics_ext as kme
from keras_metrics_ext.backend import device
from tests import check_device
from tests.support.accelerators import BRANCH, FLOAT64, HOST, run_step
from tests.support.cases import CASES, ONE_EACH, REFERENCES, Case
from tests.support.data import DATA, ON_THE_HOST_ONLY
from tests.support.helpers import (
    BACKEND,
    JIT_MODES,
    assert_close,
    echo_model,
    in_one_step,
    number,
    only_on,
    problem,
    tensor,
)
from tests.support.stock_step import StockStep
from tests.support.users_module import worst_error
from tests.support.wrappers import NESTED, X

accelerator = importlib.import_module(f"tests.support.accelerators.for_{BACKEND}")
pytestmark = pytest.mark.usefixtures("little_room")

_ON_DEVICES = [case for case in (*ONE_EACH, *NESTED) if case.data not in ON_THE_HOST_ONLY]
_OTHERS = {
    "SoftLoss": ("binary", lambda: kme.SoftLoss(kme.Dice())),
    "SoftLoss-logits": ("multiclass", lambda: kme.SoftLoss(kme.Dice(from_logits=True))),
    "EpochMetric": ("binary", lambda: kme.EpochMetric(sk.roc_auc_score)),
    "EqualizedOdds": ("binary", lambda: kme.EqualizedOdds("group", list("abc"))),
    "clusters": ("binary", lambda: kme.Bootstrap("f1", cluster="query")),
    "SoftLoss-kappa": ("multiclass", lambda: kme.SoftLoss(kme.CohenKappa(weights="linear"))),
    "ovo": ("multiclass", lambda: kme.ROCAUC(multi_class="ovo")),
    "function": ("outputs", lambda: kme.PerExample(worst_error)),
}
STEPS = _OTHERS | {
    str(case): (case.data, case.metric if isinstance(case, Case) else lambda c=case: c.make("m"))
    for case in _ON_DEVICES
}


def listed_in_the_docs(label):
    multiplies = re.search("Catalog|fid|ovo|SoftLoss-kappa", label)
    if multiplies and BACKEND == "tensorflow":  # TF32 is its default.
        return {FLOAT64}
    return {HOST} if label == "function" else set()


def batch_of(data):
    columns = {name: column.astype("int32") for name, column in X.items()}
    return *DATA[data], columns


@pytest.mark.parametrize("label", STEPS)
@pytest.mark.slow
def test_a_step_does_not_stall(label):
    data, make = STEPS[label]
    found = accelerator.stalls(make(), *batch_of(data)) - {getattr(accelerator, "INT32", None)}
    assert {stall.partition(" in ")[0] for stall in found} <= listed_in_the_docs(label), found


class Stalling(keras.metrics.Sum):
    def __init__(self, stall):
        super().__init__()
        self.stall = stall

    def build(self, *shapes, x):
        pass

    def update_state(self, y_true, y_pred):
        super().update_state(keras.ops.cast(self.stall(y_pred), "float32"))


def _wide_product(x):
    wide = device.ops.cast(x, "float64")
    return wide @ device.ops.transpose(wide)


_STALLS = {
    HOST: lambda x: device.call_host(np.sum, [x], ()),
    BRANCH: lambda x: keras.ops.cond(keras.ops.sum(x) > 0, lambda: x, lambda: -x),
    FLOAT64: _wide_product,
}


@pytest.mark.parametrize("kind", _STALLS)
def test_the_check_finds_each_kind_of_stall(kind):
    with wide_tensors():
        found = accelerator.stalls(Stalling(_STALLS[kind]), *batch_of("binary"))
    # torch branches in Python, on a value that it has fetched.
    expected = HOST if (kind, BACKEND) == (BRANCH, "torch") else kind
    assert expected in {stall.partition(" in ")[0] for stall in found}


def wide_tensors():
    if BACKEND != "jax":
        return contextlib.nullcontext()
    import jax

    return jax.enable_x64()


# Elsewhere only these have branches of their own for an accelerator.
_OWN_BRANCHES = ("masks", "tokens", "images", "instances", "multiclass")


@pytest.mark.parametrize("data", dict.fromkeys(case.data for case in _ON_DEVICES))
def test_an_accelerators_branches_give_the_references_values(data):
    cases = [case for case in CASES if case.data == data]
    if BACKEND != "torch":
        cases = list({case.key: case for case in cases if data in _OWN_BRANCHES}.values())[:4]
    if not cases:
        pytest.skip("no branch of its own")
    metric = kme.Collection([case.metric(name=f"m{i}") for i, case in enumerate(cases)])
    with accelerator.as_on_an_accelerator():
        result = in_one_step(metric, *DATA[data])
    assert_close(result, np.hstack([case.expected() for case in cases]))


needs_cuda_plugin = pytest.mark.skipif(
    BACKEND != "jax" or not importlib.util.find_spec("jax_cuda12_plugin"),
    reason="needs JAX's CUDA plugin, as .ci/run installs it",
)


@needs_cuda_plugin
@pytest.mark.parametrize("data", dict.fromkeys(case.data for case in _ON_DEVICES))
def test_it_compiles_for_an_h100(data):
    cases = [case for case in ONE_EACH if case.data == data]
    metrics = [case.metric(name=f"m{i}") for i, case in enumerate(cases)]
    metrics += [case.make(f"w{i}") for i, case in enumerate(NESTED) if case.data == data]
    assert not accelerator.stalls_in(accelerator.for_an_h100(metrics, *batch_of(data)))


@needs_cuda_plugin
def test_the_h100s_compiler_keeps_the_split_of_float64():
    y_true, y_pred, x = batch_of("regression")
    # As in a custom training loop, the rows go into a float32 buffer and not out of the step.
    with wide_tensors(), mock.patch.object(StockStep, "courier", None):
        wide = y_true.astype("float64"), y_pred.astype("float64")
        compiled = accelerator.for_an_h100([kme.MedianAbsoluteError()], *wide, x)
    assert re.search(r"f64\S* reduce-precision\(", compiled)


@pytest.fixture
def tf32():
    import torch

    torch.backends.cuda.matmul.fp32_precision = "tf32"
    yield
    torch.backends.cuda.matmul.fp32_precision = "none"


@only_on("torch")
@pytest.mark.parametrize("case", [Case("ssim", "images", {}), Case("fid", "features", {})], ids=str)
def test_tf32_changes_no_value(case, tf32):
    with accelerator.as_on_an_accelerator():
        assert device.rounds_factors()
        assert_close(in_one_step(case.metric(), *case.arrays), case.expected())
    found = accelerator.stalls(case.metric(), *batch_of(case.data))
    assert found == ({FLOAT64} if case.key == "fid" else set())


@only_on("torch")
def test_a_functions_result_is_on_the_device_of_its_inputs():
    y_true, y_pred = (tensor(x).to("meta") for x in DATA["binary"])
    assert device.from_host(1.0, beside=y_pred).is_meta
    with keras.device("meta"):
        assert kme.f1(y_true, y_pred).is_meta


@only_on("tensorflow")
def test_xla_is_left_out_of_the_steps_that_call_python():
    y_true, y_pred = DATA["outputs"]
    metric = kme.ValidationOnly(kme.PerExample(worst_error))
    model = echo_model((4,), [metric], jit_compile=True)
    with warnings.catch_warnings(action="error"):
        model.train_on_batch(y_pred, y_true)
    with pytest.warns(UserWarning, match="run without XLA.*`jit_compile=False`"):
        _, value = model.evaluate(y_pred, y_true, verbose=0)
    assert_close(value, np.abs(y_true - y_pred).max(axis=1).mean())
    assert model.jit_compile
    with warnings.catch_warnings(action="error"):
        echo_model((4,), [kme.PerExample(worst_error)], jit_compile=False).evaluate(y_pred, y_true)


def test_a_soft_loss_explains_its_nan_when_the_epoch_ends():
    model = keras.Sequential([keras.Input((6,)), keras.layers.Dense(1)])
    model.compile("sgd", kme.SoftLoss(kme.Dice()), jit_compile=JIT_MODES[-1])
    is_on_cpu = mock.patch.object(type(device), "is_on_cpu", lambda self: False)
    with is_on_cpu, pytest.warns(kme.InvalidInputWarning, match="loss is NaN.*from_logits=True"):
        assert np.isnan(model.fit(*problem(64), verbose=0).history["loss"][0])
    model = keras.Sequential([keras.Input((6,)), keras.layers.Dense(1)])
    model.compile("sgd", kme.SoftLoss(kme.Dice(from_logits=True)), jit_compile=JIT_MODES[-1])
    with is_on_cpu:
        assert 0 < model.fit(*problem(64), verbose=0).history["loss"][0] < 1


@only_on("torch")
def test_the_command_for_users_runs(monkeypatch, capsys):
    monkeypatch.setattr("sys.argv", ["", "--data", "regression", "masks", "--benchmarks", "small"])
    with pytest.raises(SystemExit, match="^0$"):
        check_device.main()
    assert re.search(r"(?s)on CPU.*masks +\d+ cases.*built-in", capsys.readouterr().out)
    monkeypatch.setitem(REFERENCES, "mae", lambda *data, **options: 7.0)
    assert check_device.count_wrong(["regression"]) >= 1
    assert "WRONG" in capsys.readouterr().out


@only_on("tensorflow")
def test_a_product_keeps_float32_where_factors_are_rounded_as_on_a_tpu():
    import tensorflow as tf

    def rounding(a, b, matmul=tf.matmul):
        return matmul(*(tf.cast(tf.cast(x, tf.bfloat16), tf.float32) for x in (a, b)))

    a, b = np.random.default_rng(0).normal(size=(2, 32, 32)).astype("float32")
    expected = a.astype("float64") @ b
    assert np.abs(rounding(a, b) - expected).max() > 1e-2
    with (
        mock.patch("keras_metrics_ext.backend.on_tensorflow._on_tpu", lambda: True),
        mock.patch.object(tf, "matmul", rounding),
    ):
        assert_close(device.float32_matmul(tensor(a), tensor(b)), expected, 1e-6, scale=10)


@only_on("torch")
@pytest.mark.parametrize("kind", ["cuda", "mps"])
def test_the_stand_in_fails_where_the_device_would(kind):
    import torch

    from tests.support.accelerators.stand_in import stand_in

    with stand_in(kind):
        x = keras.ops.ones(3)
        assert x.device.type == kind and x[1:].device.type == kind and x.cpu().numpy().sum() == 3
        with pytest.raises(RuntimeError, match="same device"):
            x + torch.ones(3)
        with pytest.raises(TypeError, match="numpy"):
            x.numpy()
        with pytest.raises(TypeError) if kind == "mps" else contextlib.nullcontext():
            x.double()


@only_on("torch")
@pytest.mark.parametrize("kind", ["cuda", "mps"])
@pytest.mark.parametrize("label", [label for label in STEPS if "SoftLoss" not in label])
def test_each_metric_has_the_same_value_on_the_stand_in(label, kind):
    from tests.support.accelerators.stand_in import stand_in

    data, make = STEPS[label]
    y_true, y_pred, x = batch_of(data)

    def value():
        metric = make()
        tensors = keras.tree.map_structure(tensor, (y_true, y_pred, x))
        run_step(metric, *tensors)
        return number(metric.result())

    with warnings.catch_warnings(action="ignore"):
        expected = value()
        with stand_in(kind) as mode:
            found = value()
    assert mode.operations
    np.testing.assert_allclose(found, expected, 1e-4, 1e-5)


@only_on("torch")
@pytest.mark.parametrize("kind", ["cuda", "mps"])
def test_a_model_trains_and_is_scored_on_the_stand_in(kind):
    from tests.support.accelerators.stand_in import stand_in

    x, y = problem(64)
    with stand_in(kind):
        # Its weights start as constants, because the stand-in has no random generator.
        layer = keras.layers.Dense(1, "sigmoid", kernel_initializer="ones")
        model = keras.Sequential([keras.Input((6,)), layer])
        metrics = ["f1", "roc_auc", "spearman", kme.Bootstrap("mcc")]
        model.compile("sgd", "binary_crossentropy", metrics=metrics)
        evaluator = kme.Evaluator([kme.F1Score(name="other")], (x, y))
        logs = model.fit(x, y, validation_data=(x, y), verbose=0, callbacks=[evaluator]).history
        scores = np.asarray(kme.predictions(model, (x, y), verbose=0).y_pred)
    assert_close(logs["val_f1"] + logs["val_other"], [sk.f1_score(y, scores > 0.5)] * 2)
    assert_close(logs["val_roc_auc"], [sk.roc_auc_score(y, scores)])
