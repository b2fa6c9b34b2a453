"""Check every metric on this machine's default device: `python -m tests.check_device`.

Each is evaluated in a model, as Keras compiles it by default, and held against its float64
reference. Then come the benchmarks. The output is meant for a bug report.
"""

import argparse
import platform
import warnings

import numpy as np

import keras_metrics_ext as kme
from keras_metrics_ext.backend import device
from tests.benchmarks.__main__ import run
from tests.benchmarks.steps import versions
from tests.support.cases import CASES
from tests.support.data import DATA, ON_THE_HOST_ONLY, REPEATS, N
from tests.support.helpers import BACKEND, model_with_columns
from tests.support.wrappers import NESTED, X, sizes_behind

TOLERANCE = 1e-5
ROWS = np.repeat(np.arange(N), REPEATS)


def device_name():
    framework = __import__(BACKEND)
    if device.is_on_cpu():
        return f"CPU ({platform.machine()})"
    if BACKEND == "jax":
        return framework.devices()[0].device_kind
    if BACKEND == "torch":
        return framework.cuda.get_device_name() if framework.cuda.is_available() else "not CUDA"
    cards = framework.config.get_visible_devices("GPU")
    return str([framework.config.experimental.get_device_details(card) for card in cards])


def errors_on(data):
    """By case, the largest error as a share of its reference."""
    plain = {f"m{i}": case for i, case in enumerate(CASES) if case.data == data}
    wrapped = {f"w{i}": case for i, case in enumerate(NESTED) if case.data == data}
    metrics = {name: case.metric(name=name) for name, case in plain.items()}
    metrics |= {name: case.make(name) for name, case in wrapped.items()}
    y_true, y_pred = DATA[data]
    logs = model_with_columns(y_pred.shape[1:], list(metrics.values())).evaluate(
        X | {"y_pred": y_pred}, y_true, 48, sample_weight=REPEATS, verbose=0, return_dict=True
    )
    for name, case in (plain | wrapped).items():
        if name in plain:
            expected = np.atleast_1d(case.expected(ROWS))
            sizes, result = np.abs(expected), metrics[name].result()
            values = [logs[key] for key in (result if isinstance(result, dict) else [name])]
        else:
            by_name = case.expected(name, ROWS)
            expected, values = np.array([*by_name.values()]), [logs[key] for key in by_name]
            sizes = sizes_behind(by_name)
        yield case, np.max(np.abs(values - expected) / np.where(sizes, sizes, 1e-3))


def count_wrong(kinds):
    wrong = 0
    for data in kinds:
        try:
            errors = list(errors_on(data))
        except Exception as error:  # The report goes on to the other kinds.
            print(f"  {data:12} FAILED: {error!r:.600}")
            wrong += 1
            continue
        print(
            f"  {data:12}{len(errors):4} cases, largest error {np.max([e for _, e in errors]):.1e}"
        )
        for case, error in errors:
            if not error <= TOLERANCE:
                print(f"    WRONG by {error:.1e}: {case}")
                wrong += 1
    return wrong


def main():
    kinds = [data for data in DATA if data not in ON_THE_HOST_ONLY]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", nargs="+", choices=kinds, default=kinds)
    parser.add_argument("--benchmarks", nargs="+", default=["large", "small", "wrappers", "epoch"])
    arguments = parser.parse_args()
    warnings.filterwarnings("ignore", category=kme.UndefinedMetricWarning)
    warnings.filterwarnings("ignore", ".*binned scores")
    print(f"keras_metrics_ext {kme.__version__}, {versions()}, on {device_name()}")
    wrong = count_wrong(arguments.data)
    for mode in ("tf-graph", "tf-xla") if BACKEND == "tensorflow" else (BACKEND,):
        run(mode, arguments.benchmarks)
    raise SystemExit(f"{wrong} checks failed." if wrong else 0)


if __name__ == "__main__":
    main()
