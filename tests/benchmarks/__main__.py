"""Run the benchmarks: `python -m tests.benchmarks [--modes ...] [--only ...]`.

Each line has medians in milliseconds, and in brackets the ratio to the first contender.
"""

import argparse
import os
import subprocess
import sys

BACKENDS = {"tf-graph": "tensorflow", "tf-xla": "tensorflow", "jax": "jax", "torch": "torch"}


def run(mode, only):
    from tests.benchmarks import (
        embeddings,
        fields,
        footprint,
        large_epochs,
        long_runs,
        machines,
        pictures,
        speed,
        steps,
        waiting,
    )

    print(f"\n{mode}: {steps.versions()}")
    for benchmark in (
        *speed.BENCHMARKS,
        *waiting.BENCHMARKS,
        *fields.BENCHMARKS,
        *embeddings.BENCHMARKS,
        *footprint.BENCHMARKS,
        *large_epochs.BENCHMARKS,
        *long_runs.BENCHMARKS,
        *pictures.BENCHMARKS,
        *machines.BENCHMARKS,
    ):
        for case, figures in benchmark(mode) if not only or benchmark.__name__ in only else ():
            first = next(iter(figures.values()))
            cells = (f"{name} {value:.4g} ({value / first:.2f})" for name, value in figures.items())
            print(f"  {case:34}", "   ".join(cells), flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--modes", nargs="+", choices=BACKENDS, default=list(BACKENDS))
    parser.add_argument("--only", nargs="*", default=[], help="names of benchmarks, such as large")
    arguments = parser.parse_args()
    for mode in arguments.modes:
        if os.environ.get("BENCHMARK_MODE") == mode:
            return run(mode, arguments.only)
        # A process has one backend.
        environment = {
            "BENCHMARK_MODE": mode,
            "KERAS_BACKEND": BACKENDS[mode],
            "TF_CPP_MIN_LOG_LEVEL": "3",
        }
        command = [
            sys.executable,
            "-m",
            "tests.benchmarks",
            "--modes",
            mode,
            "--only",
            *arguments.only,
        ]
        subprocess.run(command, env=os.environ | environment, check=True)


if __name__ == "__main__":
    main()
