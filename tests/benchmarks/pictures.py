"""What `TensorBoardPlots` adds to an epoch of a small model."""

import tempfile

import keras
import numpy as np

import keras_metrics_ext as kme
from tests.benchmarks.steps import seconds

EPOCHS = 10


def _cases():
    yield "2 classes", 1, ["f1", "mcc", "roc_auc", "average_precision", "ece"]
    yield "10 classes", 10, ["accuracy", "f1", "confusion_matrix", "roc_auc", "ece"]


def tensorboard_plots(mode):
    """Milliseconds for an epoch with five metrics, as the mean of a whole `fit` of ten."""
    rng = np.random.default_rng(0)
    for case, units, metrics in _cases():
        x = rng.normal(size=(10_000, 20)).astype("float32")
        y = (x[:, : max(units, 2)] + rng.normal(size=(len(x), max(units, 2)))).argmax(axis=1)
        head = keras.layers.Dense(units, "sigmoid" if units == 1 else "softmax")
        model = keras.Sequential([keras.layers.Dense(32, "relu"), head])
        loss = "binary_crossentropy" if units == 1 else "sparse_categorical_crossentropy"
        model.compile("adam", loss, metrics=metrics, jit_compile=mode in ("tf-xla", "jax"))

        def fit(has_plots, epochs=EPOCHS, model=model, x=x, y=y):
            with tempfile.TemporaryDirectory() as folder:
                callbacks = [kme.TensorBoardPlots(folder)] * has_plots
                model.fit(x, y, 128, epochs, 0, callbacks, validation_split=0.2)

        fit(True, 1)
        rounds = [[seconds(lambda x=x: fit(x)) for x in (False, True)] for _ in range(3)]
        plain, drawn = np.median(rounds, axis=0) * 1e3 / EPOCHS
        yield f"TensorBoardPlots, {case}", {"without": plain, "added": drawn - plain}


BENCHMARKS = [tensorboard_plots]
