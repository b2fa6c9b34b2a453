"""What watching a long run adds to its steps."""

import time

import keras
import numpy as np

import keras_metrics_ext as kme
from tests.benchmarks.speed import binary
from tests.benchmarks.steps import medians, metric_step

STEPS = 200


class _Idle(keras.callbacks.Callback):
    def on_train_batch_end(self, batch, logs=None):
        pass


def between_scorings(mode):
    """A tiny model's step while an `Evaluator` waits, against a callback that does nothing."""
    y, x = binary(32 * STEPS)
    model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1, "sigmoid")])
    model.compile(
        "sgd", "binary_crossentropy", metrics=["f1"], jit_compile=mode in ("tf-xla", "jax")
    )
    waiting = kme.Evaluator(["f1"], (x[:32], y[:32]), every_steps=10**6)

    def step_with(callback):
        ends = []
        clock = keras.callbacks.LambdaCallback(
            on_train_batch_end=lambda batch, logs: ends.append(time.perf_counter())
        )
        model.fit(x, y, 32, verbose=0, callbacks=[callback, clock])
        return 1e3 * np.median(np.diff(ends))

    idle, ours = np.transpose([[step_with(each) for each in (_Idle(), waiting)] for _ in range(25)])
    times = np.median(idle) * np.array([1, np.median(ours / idle)])
    yield "a step between scorings", dict(zip(("idle callback", "Evaluator"), times, strict=True))


def recent(mode):
    """A step of F1 at batch size 128, alone and over windows of two lengths."""
    metrics = {"plain": kme.F1Score()} | {f"{n} steps": kme.Recent("f1", n) for n in (100, 10_000)}
    steps = {name: metric_step(mode, metric, *binary(128)) for name, metric in metrics.items()}
    yield "Recent(f1)", medians(steps, rounds=21)


BENCHMARKS = [between_scorings, recent]
