"""What users wait for besides a large step: large states, compiling, wrappers and plain calls."""

import itertools
import time

import keras
import numpy as np
from scipy import stats
from sklearn import metrics as sk

import keras_metrics_ext as kme
from tests.benchmarks.speed import binary, classes
from tests.benchmarks.steps import medians, metric_step, seconds
from tests.support.delong import delong, two_models
from tests.support.helpers import model_with_columns


def _model(mode, width, metrics):
    model = keras.Sequential([keras.Input((width,)), keras.layers.Dense(width, "softmax")])
    model.compile(
        "sgd",
        "sparse_categorical_crossentropy",
        metrics=metrics,
        jit_compile=mode in ("tf-xla", "jax"),
    )
    return model


def resampling(mode):
    """`evaluate` on 2,048 rows of 10 classes, in batches of 32."""
    y, x = classes(2048, 10)
    models = {
        "plain": _model(mode, 10, [kme.ROCAUC()]),
        "Bootstrap": _model(mode, 10, [kme.Bootstrap(kme.ROCAUC())]),
    }
    yield (
        "evaluate, ROC AUC",
        medians({k: lambda m=m: m.evaluate(x, y, 32, verbose=0) for k, m in models.items()}, 5),
    )


def compiling(mode):
    """The first `evaluate` on 2,048 rows of 1,000 classes."""
    y, x = classes(2048, 1000)

    def first(average):
        model = _model(mode, 1000, [kme.F1Score(average=average)])
        return 1e3 * seconds(lambda: model.evaluate(x, y, 32, verbose=0))

    rounds = [[first("macro"), first(None)] for _ in range(4)][1:]
    yield (
        "first evaluate, 1,000 classes",
        dict(zip(("macro", "by class"), np.median(rounds, axis=0), strict=True)),
    )


def nesting(mode):
    """The first `evaluate` on 64 masks of 32², with three wrappers around Dice and with none."""
    y_true, y_pred = (x.reshape(64, 32, 32, 1) for x in binary(2**16))
    x = {"y_pred": y_pred, "group": np.arange(64) % 2, "query": np.arange(64)}

    def first(metric):
        model = model_with_columns((32, 32, 1), [metric], jit_compile=mode in ("tf-xla", "jax"))
        return 1e3 * seconds(lambda: model.evaluate(x, y_true, verbose=0))

    def nested():
        return kme.Bootstrap(kme.ByGroup(kme.PerExample(kme.dice), "group", ["a", "b"]))

    rounds = [[first(kme.Dice()), first(nested())] for _ in range(6)][1:]
    yield "first evaluate, Dice", dict(zip(("plain", "nested"), np.median(rounds, 0), strict=True))


def gathering(mode):
    """`predictions` against `predict`, for a small network on 20,000 rows in batches of 32."""
    y, x = classes(20_000, 100)
    model = _model(mode, 100, [])
    peers = {
        "predict": lambda: model.predict(x, verbose=0),
        "predictions": lambda: kme.predictions(model, (x, y), verbose=0),
    }
    yield "predictions, 20,000 rows", medians(peers, 7)


def page(mode):
    """One model's page for 5,000 rows. NumPy does this work, whatever the backend."""
    if mode == "torch":
        pages = {
            f"{n} classes": lambda n=n: kme.report(*classes(5000, n), verbose=False)
            for n in (100, 1000)
        }
        yield "report", {name: 1e3 * seconds(make) for name, make in pages.items()}


def functions(mode):
    """Plain functions on NumPy arrays."""
    y_true, y_pred = (x[:, 0] for x in binary(10**6))

    def on_new_lengths(function):
        lengths = itertools.count(10_000)
        return lambda: function(y_true[: (length := next(lengths))], y_pred[:length])

    peers = {"scikit-learn": lambda y, p: sk.f1_score(y, p > 0.5), "ours": kme.f1}
    yield "f1, about 10,000 rows", medians({name: on_new_lengths(f) for name, f in peers.items()})
    peers = {"scikit-learn": sk.roc_auc_score, "ours": kme.roc_auc}
    yield (
        "roc_auc, 1 million",
        medians({k: lambda f=f: f(y_true, y_pred) for k, f in peers.items()}, 5),
    )


def wrappers(mode):
    """A step of a wrapper against its plain member."""
    batch, steps = binary(65_536), {}
    steps["plain"] = metric_step(mode, kme.F1Score(), *batch)
    for count in (2, 100):
        ids = np.random.default_rng(0).integers(0, count, 65_536, "int32")
        steps[f"{count} groups"] = metric_step(
            mode, kme.ByGroup(kme.f1, "column", range(count)), *batch, ids
        )
    yield "ByGroup(f1), 65,536", medians(steps)
    images = [x.reshape(16, 256, 256, 1) for x in binary(2**20)]
    peers = {"pooled": kme.Dice(), "PerExample": kme.PerExample(kme.dice)}
    yield (
        "Dice, 16 of 256^2",
        medians({name: metric_step(mode, m, *images) for name, m in peers.items()}),
    )
    y, x = classes(2048, 10)
    heavy = kme.ValidationOnly(kme.Bootstrap(kme.ROCAUC()))
    models = {"none": _model(mode, 10, []), "ValidationOnly": _model(mode, 10, [heavy])}

    def step_of(model):
        ends = []
        clock = keras.callbacks.LambdaCallback(
            on_train_batch_end=lambda batch, logs: ends.append(time.perf_counter())
        )
        model.fit(x, y, 32, verbose=0, callbacks=[clock])
        return 1e3 * np.median(np.diff(ends))

    rounds = [[step_of(model) for model in models.values()] for _ in range(15)]
    yield "a training step", dict(zip(models, np.median(rounds, axis=0), strict=True))


def verdicts(mode):
    """NumPy does this work, whatever the backend."""
    if mode != "torch":
        return
    from fairlearn.metrics import MetricFrame

    (y_true, y_pred), groups = (x[:, 0] for x in binary(100_000)), np.arange(100_000) % 4
    metric = kme.Bootstrap(kme.ByGroup(kme.f1, "group", range(4)), seed=0)
    times = {
        "ours": seconds(lambda: kme.evaluate([metric], y_true, y_pred, x={"group": groups})),
        "fairlearn": seconds(
            lambda: MetricFrame(
                metrics=sk.f1_score,
                y_true=y_true,
                y_pred=y_pred > 0.5,
                sensitive_features=groups,
                n_boot=200,
                ci_quantiles=[0.025, 0.975],
            )
        ),
    }
    yield "200 resamples by group", {name: 1e3 * taken for name, taken in times.items()}

    def difference(y_true, a, b):
        return sk.roc_auc_score(y_true, b) - sk.roc_auc_score(y_true, a)

    rng = np.random.default_rng(0)
    data = two_models(rng, 10_000, 0.05)
    options = {"paired": True, "n_resamples": 2000, "method": "percentile"}
    times = {
        "ours": seconds(lambda: kme.compare("roc_auc", *data)),
        "SciPy": seconds(lambda: stats.bootstrap(data, difference, **options)),
    }
    yield "compare, 10,000 rows", {name: 1e3 * taken for name, taken in times.items()}
    found, (width, p_value) = kme.compare("roc_auc", *data, seed=0), delong(*data)
    yield "its interval's width", {"DeLong": width, "ours": found.high - found.low}
    yield "its p-value", {"DeLong": p_value, "ours": found.p_value}


def large_verdict(mode):
    """`compare` of ROC AUC, against the two areas alone."""
    if mode != "torch":
        return
    y_true, a, b = two_models(np.random.default_rng(0), 200_000, 0.05)
    calls = {
        "scikit-learn": lambda: [sk.roc_auc_score(y_true, scores) for scores in (a, b)],
        "ours": lambda: kme.compare("roc_auc", y_true, a, b),
    }
    yield "compare, 200,000 rows", medians(calls, rounds=5)


BENCHMARKS = [
    resampling,
    compiling,
    nesting,
    gathering,
    page,
    functions,
    wrappers,
    verdicts,
    large_verdict,
]
