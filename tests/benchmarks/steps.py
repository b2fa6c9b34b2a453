"""Update plus result as a train step runs them, and a fair way to time several such steps."""

import time

import keras
import numpy as np
from keras import ops

from keras_metrics_ext.backend import device
from keras_metrics_ext.state.step import within
from tests.support.stock_step import StockStep


def compiled(mode, function, *arrays):
    """A call of `function` on `arrays` that returns when its work is done."""
    tensors = [ops.convert_to_tensor(array) for array in arrays]
    if mode == "torch":
        return _awaited(lambda: function(*tensors))
    if mode == "jax":
        import jax

        jitted = jax.jit(function)
        return lambda: jax.block_until_ready(jitted(*tensors))
    import tensorflow as tf

    graph = tf.function(function, jit_compile=mode == "tf-xla")
    return _awaited(lambda: graph(*tensors))


def _awaited(call):
    """An accelerator returns before its work is done."""
    if device.is_on_cpu():
        return call
    framework = __import__(keras.backend.backend())
    is_torch = keras.backend.backend() == "torch"
    wait = (
        framework.accelerator.synchronize if is_torch else framework.test.experimental.sync_devices
    )
    return lambda: (call(), wait())


def metric_step(mode, metric, y_true, y_pred, x=None, resets=False, weights=()):
    """With `resets`, the state is emptied after each step, so that rows always have room.

    `weights` are a model's variables that the metric reads.
    """

    def update(y_true, y_pred, column=None):
        with within(StockStep(True, {"column": column})) as step:
            result = metric(y_true, y_pred)
        if resets:
            metric.reset_state()
        return result, step.rows

    batch = [y_true, y_pred, *([] if x is None else [x])]
    if mode != "jax":
        return compiled(mode, update, *batch)
    import jax

    def step(state, values, *batch):
        pairs = zip([*metric.variables, *weights], state + values, strict=True)
        with keras.StatelessScope(list(pairs)) as scope:
            result = update(*batch)
        return [scope.get_current_value(variable) for variable in metric.variables], result

    update(*(array[:2] for array in batch))
    state = [ops.copy(variable.value) for variable in metric.variables]
    jitted, batch = jax.jit(step, donate_argnums=0), [*map(ops.array, batch)]

    def run():
        state[:], result = jitted(state, [weight.value for weight in weights], *batch)
        jax.block_until_ready((state, result))

    return run


def seconds(function):
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def medians(steps, rounds=15, least_seconds=0.02):
    """Milliseconds for each named step.

    The steps take turns. The first one's figure is its median, and each other's is that times its
    median ratio to the first within a round, since a machine's speed drifts between rounds.
    """
    times = {name: [] for name in steps}
    for _ in range(rounds + 2):
        for name, step in steps.items():
            start, calls = time.perf_counter(), 0
            while time.perf_counter() - start < least_seconds:
                step()
                calls += 1
            times[name].append((time.perf_counter() - start) / calls * 1e3)
    warm = np.array(list(times.values()))[:, 2:]
    return dict(zip(times, np.median(warm[0]) * np.median(warm / warm[0], axis=1), strict=True))


def versions():
    backend = __import__(keras.backend.backend())
    return f"Keras {keras.__version__}, {backend.__name__} {backend.__version__}"
