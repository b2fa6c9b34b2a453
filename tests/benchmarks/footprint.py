"""What needs a fresh process for each figure: peak memory and import time. Linux only."""

import compileall
import functools
import gc
import pathlib
import re
import statistics
import subprocess
import sys
import time


def resident_mib(field):
    return (
        int(re.search(rf"{field}:\s+(\d+)", pathlib.Path("/proc/self/status").read_text())[1])
        / 1024
    )


_ON_ARRAYS = ("bleu", "roc_auc", "20-curves", "by-group", "Neighbors", "seen")


def _arrays_for(contender):
    """The arguments of `kme.evaluate`."""
    import numpy as np

    import keras_metrics_ext as kme
    from tests.benchmarks.embeddings import labelled_embeddings
    from tests.benchmarks.speed import binary, classes

    if contender == "bleu":
        return kme.BLEU(ignore_class=0), *np.random.default_rng(0).integers(1, 999, (2, 32, 5000))
    if contender == "roc_auc":
        return "roc_auc", *classes(10_000, 1000)
    if contender == "20-curves":
        return [kme.RecallAtFPR(i / 25, name=f"m{i}") for i in range(1, 21)], *binary(65)
    if contender == "by-group":
        metric = kme.Bootstrap(kme.ByGroup("roc_auc", "group", ["a", "b"]))
        return metric, *binary(200), None, {"group": np.arange(200) % 2}
    if contender == "seen":  # The sizes of MovieLens-1M.
        rng = np.random.default_rng(0)
        items, users = (rng.standard_normal((count, 64), "float32") for count in (4000, 6000))
        seen = rng.integers(0, 4000, (6000, 2300))
        seen[np.arange(2300) >= rng.integers(20, 2301, (6000, 1))] = -1
        metric = kme.Catalog(kme.RecallAtK(10), items, seen="seen")
        return metric, rng.integers(0, 4000, (6000, 20)), users, None, {"seen": seen}
    return kme.Neighbors(kme.HitRate(10)), *labelled_embeddings()


def _fitted_model(mode, metric, outputs):
    import keras
    import numpy as np

    import keras_metrics_ext  # noqa: F401

    inputs = keras.Input((8,))
    heads = [keras.layers.Dense(1, "sigmoid")(inputs) for _ in range(outputs)]
    model = keras.Model(inputs, heads)
    metrics = [[keras.metrics.AUC() if metric == "built-in" else metric] for _ in heads]
    losses = ["binary_crossentropy"] * outputs
    model.compile("sgd", losses, metrics=metrics, jit_compile=mode in ("tf-xla", "jax"))
    model.fit(np.random.rand(64, 8), [np.arange(64) % 2] * outputs, verbose=0)
    return model


def _after_models(mode, metric, outputs, rounds):
    """Return the resident MiB after that many rounds of build, fit and delete."""
    _fitted_model(mode, "built-in", 1)  # It imports TensorFlow on any backend, so both sides do.
    for _ in range(int(rounds)):
        model = _fitted_model(mode, metric, int(outputs))  # noqa: F841
    return resident_mib("VmRSS")


def _peak(mode, contender):
    import keras
    import numpy as np

    import keras_metrics_ext as kme
    from tests.benchmarks import embeddings
    from tests.benchmarks.fields import balls
    from tests.benchmarks.speed import TOKENS, binary, classes, one_hot
    from tests.benchmarks.steps import metric_step

    if contender == "ours":
        step = metric_step(mode, kme.F1Score(), *classes(*TOKENS))
    elif contender == "built-in":
        y_true, y_pred = classes(*TOKENS)
        step = metric_step(mode, keras.metrics.F1Score("macro"), one_hot(y_true, TOKENS[1]), y_pred)
    elif contender == "hd95":
        step = metric_step(mode, kme.HausdorffDistance(95), *balls(2, (128,) * 3))
    elif contender == "functions":
        y_true, y_pred = binary(2000)
        lengths = iter(range(1000, 2000))

        def step():
            return [kme.f1(y_true[:n], y_pred[:n]) for n in np.fromiter(lengths, int, 300)]

        kme.f1(y_true, y_pred)
    elif contender == "Catalog":
        step = embeddings.catalog_step(mode)[0]
    elif contender in _ON_ARRAYS:
        step = functools.partial(kme.evaluate, *_arrays_for(contender))
    else:
        batch = (x.reshape(-1, 100, 1) for x in binary(int(contender) * 100))
        step = metric_step(mode, kme.Bootstrap(kme.roc_auc), *batch)
    time.sleep(1)  # JAX copies the inputs in the background.
    pathlib.Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
    before = resident_mib("VmRSS")
    for _ in range(3 if contender in ("ours", "built-in", "hd95", "functions") else 1):
        step()
    return resident_mib("VmHWM") - before


def _import_times():
    start = time.perf_counter()
    import keras  # noqa: F401

    middle, collecting = time.perf_counter(), []
    gc.callbacks.append(lambda phase, info: collecting.append(time.perf_counter()))
    import keras_metrics_ext  # noqa: F401

    both, paused = time.perf_counter() - start, sum(collecting[1::2]) - sum(collecting[::2])
    return (middle - start) * 1e3, both * 1e3, (both - paused) * 1e3


def _in_new_process(*arguments):
    done = subprocess.run(
        [sys.executable, "-m", __name__, *arguments], capture_output=True, check=True
    )
    return [float(word) for word in done.stdout.split()]


def memory(mode):
    """Peak MiB above the inputs, with compilation."""
    for case, contenders in (
        ("tokens", ("ours", "built-in")),
        ("2 masks of 128^3", ("hd95",)),
        ("kme.f1 on 900 lengths", ("functions",)),
        ("Bootstrap(roc_auc), rows of 100", ("81920",)),
        ("a million items", ("Catalog",)),
        *[("on arrays", _ON_ARRAYS)] * (mode == "torch"),  # NumPy does this work.
    ):
        yield (
            f"peak MiB, {case}",
            {name: max(_in_new_process(mode, name)[0], 0.01) for name in contenders},
        )


def many_models(mode):
    """Resident MiB with 40 outputs, and after 80 rounds of build, fit and delete."""
    for case, metrics, sizes in (
        ("MiB, 40 outputs of 64 rows", ("f1", "roc_auc"), ("40", "1")),
        ("MiB, after 80 models", ("built-in", "roc_auc"), ("1", "80")),
    ):
        yield case, {metric: _in_new_process(mode, metric, *sizes)[0] for metric in metrics}


def importing(mode):
    """`import keras` alone, with ours after it, and that less the garbage collector's pauses."""
    compileall.compile_dir("keras_metrics_ext", quiet=1)  # As pip does.
    runs = zip(*(_in_new_process() for _ in range(5)), strict=True)
    names = ("keras", "both", "less pauses")
    yield "import", dict(zip(names, map(statistics.median, runs), strict=True))


BENCHMARKS = [memory, many_models, importing]

if __name__ == "__main__":
    measure = _after_models if sys.argv[3:] else _peak
    print(*([measure(*sys.argv[1:])] if sys.argv[1:] else _import_times()))
