"""Small tools for feeding metrics and reading their results."""

import contextlib
import os
import pathlib
import subprocess
import sys
from unittest import mock

import keras
import numpy as np
import pytest

from keras_metrics_ext.backend import device

BACKEND = keras.backend.backend()
# torch.compile takes a minute for a model, so only one test goes through it.
JIT_MODES = [False] if BACKEND == "torch" else [False, True]
ROOT = pathlib.Path(__file__).parents[2]


def only_on(*backends):
    return pytest.mark.skipif(BACKEND not in backends, reason=f"needs {' or '.join(backends)}")


def number(result):
    """A result as NumPy, with a dict's values as a vector."""
    if isinstance(result, dict):
        return np.array([float(value) for value in result.values()])
    return np.asarray(device.to_numpy(result) if keras.ops.is_tensor(result) else result, "float64")


def assert_close(result, expected, tolerance=1e-5, scale=None):
    """Within `tolerance` of each expected value's own size. NaN equals nothing.

    A value that is a difference of larger ones is only as exact as they are: `scale` is their size.
    """
    value, size = number(result), np.abs(expected)
    size = np.where(size > 0, size, 1e-3) if scale is None else np.maximum(size, scale)
    assert value.shape == np.shape(expected)
    assert (abs(value - expected) <= tolerance * size).all(), (value, expected)


def feed(metric, y_true, y_pred, weights=None, batch_size=32):
    for start in range(0, len(y_true), batch_size):
        rows = slice(start, start + batch_size)
        metric.update_state(y_true[rows], y_pred[rows], None if weights is None else weights[rows])
    return metric


def tensor(x):
    """In its own dtype, which `convert_to_tensor` would narrow."""
    return device.to_tensor(np.asarray(x))


@contextlib.contextmanager
def framework_kernels():
    """On torch, small tensors would be scored by NumPy."""
    with mock.patch.object(type(device), "suits_host", lambda self, x: False):
        yield


def on_device(metric, *arrays):
    with framework_kernels():
        metric.update_state(*map(tensor, arrays))
    return metric


def traced(function, jit_compile=False):
    """`function` as a graph, where the framework has one that needs no minute to compile."""
    if BACKEND == "torch":
        return lambda *arrays: framework_kernels()(function)(*map(tensor, arrays))
    framework = __import__(BACKEND)
    return (
        framework.jit(function)
        if BACKEND == "jax"
        else framework.function(function, jit_compile=jit_compile)
    )


class _AttachMask(keras.layers.Layer):
    def call(self, inputs):
        return inputs[0] * 1

    def compute_mask(self, inputs, previous_mask=None):
        return inputs[1]


def with_mask(y_pred, mask):
    return _AttachMask()([keras.ops.convert_to_tensor(x) for x in (y_pred, mask)])


@keras.saving.register_keras_serializable("tests")
class Echo(keras.layers.Layer):
    def build(self, input_shape):
        # `fit` wants something to train.
        self.idle = self.add_weight(shape=(), initializer="zeros")

    def call(self, inputs):
        return inputs + keras.ops.where(False, self.idle.value, 0.0)


def echo_model(shape, metrics=None, **options):
    """A compiled model whose predictions are its inputs, whatever it is trained on."""
    model = keras.Sequential([keras.Input(shape), Echo()])
    model.compile("sgd", no_loss, metrics=metrics, **options)
    return model


@keras.saving.register_keras_serializable("tests")
def no_loss(y_true, y_pred):
    return 0 * keras.ops.sum(y_pred)


def model_with_columns(shape, metrics, **options):
    inputs = {name: keras.Input((), dtype="int32", name=name) for name in ("group", "query")} | {
        "y_pred": keras.Input(shape, name="y_pred")
    }
    model = keras.Model(inputs, Echo()(inputs["y_pred"]))
    model.compile("sgd", no_loss, weighted_metrics=metrics, **options)
    return model


def masking_model(shape, **options):
    """Its predictions are its input `y_pred`, with the input `kept` as their mask."""
    inputs = {"y_pred": keras.Input(shape), "kept": keras.Input((), dtype="bool")}
    model = keras.Model(inputs, _AttachMask()([Echo()(inputs["y_pred"]), inputs["kept"]]))
    model.compile("sgd", no_loss, **options)
    return model


def classifier(metrics=None, outputs=1, **options):
    layers = [
        keras.Input((6,)),
        keras.layers.Dense(outputs, "sigmoid" if outputs == 1 else "softmax"),
    ]
    model = keras.Sequential(layers)
    loss = "binary_crossentropy" if outputs == 1 else "sparse_categorical_crossentropy"
    model.compile(keras.optimizers.SGD(0.5), loss, metrics=metrics, **options)
    return model


def problem(count=200, classes=2, seed=0):
    """Features and labels that a linear model can partly learn; with two classes, imbalanced."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(count, 6)).astype("float32")
    scores = 2 * x[:, :classes] + rng.normal(size=(count, classes))
    scores[:, 0] += 1.5
    return x, scores.argmax(1)


def run_python(*arguments, cwd=None, check=True, **environment):
    paths = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    done = subprocess.run(
        [sys.executable, *map(str, arguments)],
        cwd=cwd,
        env={**os.environ, "PYTHONPATH": paths, **environment},
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert not check or done.returncode == 0, done.stdout[-2000:] + done.stderr[-4000:]
    return done


def in_one_step(metric, y_true, y_pred):
    """The result after one update on the framework's own kernels, compiled where that is sooner."""
    if BACKEND != "jax":
        return on_device(metric, y_true, y_pred).result()
    import jax

    metric.build(y_true.shape, y_pred.shape)
    state = [variable.value for variable in metric.variables]
    return metric.stateless_result(jax.jit(metric.stateless_update_state)(state, y_true, y_pred))


def gradient(function, y_pred):
    y_pred = tensor(y_pred)
    if BACKEND == "jax":
        import jax

        with jax.debug_nans(True):
            return number(jax.grad(function)(y_pred))
    if BACKEND == "torch":
        function(y_pred.requires_grad_()).backward()
        return np.zeros(y_pred.shape) if y_pred.grad is None else y_pred.grad.numpy()
    import tensorflow as tf

    with tf.GradientTape() as tape:
        tape.watch(y_pred)
        value = function(y_pred)
    return number(tf.convert_to_tensor(tape.gradient(value, y_pred)))


def padded_tagger(metrics):
    rng = np.random.default_rng(0)
    tokens = rng.integers(1, 20, (32, 6)) * (np.arange(6) < rng.integers(1, 7, (32, 1)))
    layers = [
        keras.Input((6,)),
        keras.layers.Embedding(20, 4, mask_zero=True),
        keras.layers.Dense(1, "sigmoid"),
    ]
    model = keras.Sequential(layers)
    model.compile("sgd", no_loss, metrics=metrics)
    return model, tokens, tokens % 2
