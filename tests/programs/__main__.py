"""Run any number of generated programs: `python -m tests.programs --count 200 --seed 5000`."""

import argparse
import itertools
import os
import random
import sys

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
# Compiling takes most of the time, and the data is too small to repay optimized machine code.
os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=0")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=100)
    parser.add_argument("--seed", type=int, default=random.randrange(10**9), help="the first one")
    arguments = parser.parse_args()

    import keras

    from tests.programs.choices import program_for
    from tests.programs.guarantees import ShowsNothing, broken_guarantees

    ran = failed = skipped = 0
    for program in map(program_for, itertools.count(arguments.seed)):
        try:
            broken = broken_guarantees(program)
        except ShowsNothing as error:
            print(f"Skipped: {program}\n    {error!s:.200}", flush=True)
            skipped += 1
            continue
        finally:
            keras.backend.clear_session(free_memory=ran % 20 == 0)
        if broken:
            print(program, *broken[:6], sep="\n    ", flush=True)
        ran, failed = ran + 1, failed + bool(broken)
        if ran == arguments.count:
            break
    print(
        f"{failed} of {ran} programs on {keras.backend.backend()} break a guarantee "
        f"(seeds {arguments.seed} to {program.seed}; {skipped} skipped)."
    )
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
