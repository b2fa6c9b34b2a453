"""Update plus result as a train step runs them, and a fair way to time several such steps."""

import time

import keras
import numpy as np
from keras import ops


def compiled(mode, function, *arrays):
    """A call of `function` on `arrays` that returns when its work is done."""
    tensors = [ops.convert_to_tensor(array) for array in arrays]
    if mode == "torch":
        return lambda: function(*tensors)
    if mode == "jax":
        import jax

        jitted = jax.jit(function)
        return lambda: jax.block_until_ready(jitted(*tensors))
    import tensorflow as tf

    graph = tf.function(function, jit_compile=mode == "tf-xla")
    return lambda: graph(*tensors)


def metric_step(mode, metric, y_true, y_pred):
    if mode != "jax":
        return compiled(mode, lambda *batch: metric(*batch), y_true, y_pred)
    import jax

    def step(state, y_true, y_pred):
        state = metric.stateless_update_state(state, y_true, y_pred)
        return state, metric.stateless_result(state)

    metric.update_state(y_true[:2], y_pred[:2])
    state = [ops.copy(variable.value) for variable in metric.variables]
    jitted, batch = jax.jit(step, donate_argnums=0), [ops.array(y_true), ops.array(y_pred)]

    def run():
        state[:], result = jitted(state, *batch)
        jax.block_until_ready((state, result))

    return run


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
