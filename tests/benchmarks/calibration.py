"""How often intervals and verdicts hold: `python -m tests.benchmarks.calibration [parts]`.

Shares are in percent of all draws. An answer with a warning in place of an interval is not quiet.
"""

import argparse
import re
import types

from tests.support.study import every_metric, hard_cases, power


def _percent(*shares):
    return "".join(f"{100 * share:8.1f}" for share in shares)


def hard(draws, chosen):
    """The kinds that a percentile bootstrap gets wrong, and ours beside each field's standard."""
    sections = [
        ("Intervals: quiet, missed, width", hard_cases.INTERVALS, lambda t: t.missed),
        (
            "Equal models: quiet, called different, width",
            hard_cases.EQUAL_MODELS,
            lambda t: t.power,
        ),
        (
            "Worse by the margin: quiet, passed, width",
            hard_cases.GATES,
            lambda t: t.above / t.draws,
        ),
        ("Degenerate models: quiet, missed, width", hard_cases.DEGENERATE, lambda t: t.missed),
        ("A gap of 0.2: quiet, found, width", hard_cases.REAL_GAPS, lambda t: t.power),
    ]
    for title, resamples, share in sections:
        print(f"\n{title}")
        for trial in filter(chosen, resamples):
            tally = trial.tally(draws or 1000)
            figures = _percent(tally.quiet_share, share(tally))
            print(f"  {trial.label:40}{figures}{tally.width:8.3f}", flush=True)
    print("\nOurs and the standard: missed by each, power of each, ratio of widths")
    for trial, standard in hard_cases.STANDARDS:
        if chosen(trial):
            ours, theirs = trial.tally(draws or 1000), standard.tally(draws or 1000)
            figures = _percent(ours.missed, theirs.missed, ours.power, theirs.power)
            print(f"  {trial.label:30}{standard.label:10}{figures}{ours.width / theirs.width:8.2f}")


def beside_standards(draws, chosen):
    print("\nOurs and the standard: equal models called different, power, a real difference missed")
    for contest in filter(chosen, power.CONTESTS):
        equal, unequal = (contest.tallies(draws or 1000, are_equal) for are_equal in (True, False))
        shares = [*(t.power for t in (*equal, *unequal)), *(t.missed for t in unequal)]
        width = unequal[0].width / unequal[1].width
        label = f"{contest.label:32}{contest.standard[0]:12}"
        print(f"  {label}{_percent(*shares)}   width {width:5.2f}", flush=True)
    for label, leads in power.FOLDS.items():
        if chosen(types.SimpleNamespace(label=f"folds, {label}")):
            share = power.share_called_different(leads, draws or 1000)
            print(f"  folds, {label:37}{_percent(share)}", flush=True)


def _every_metric(size, draws, chosen):
    print(f"\n{size} rows. `false` is equal models called different, `gate` a worse one let by.")
    columns = ("quiet", "missed", "quiet", "false", "missed", "gate", "power", "width", "width")
    print(f"  {'':60}{'Bootstrap':>16}{'compare':>40}{'Bootstrap, compare':>22}")
    print(f"  {'':60}" + "".join(f"{column:>8}" for column in columns))
    subjects = list(filter(chosen, every_metric.subjects()))
    for label, found in every_metric.study(subjects, size, draws or 300):
        value, equal, better, _ = found
        figures = _percent(
            *(value.quiet_share, value.missed, equal.quiet_share, equal.power),
            *(better.missed, found.gate_passed, better.power),
        )
        widths = f"{value.relative_width:8.2f}{better.relative_width:8.2f}"
        print(f"  {label[:60]:60}{figures}{widths}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help="hard, power, small or ordinary; by default all")
    parser.add_argument(
        "--draws", type=int, help="by default 300 for small and ordinary, else 1,000"
    )
    parser.add_argument("--only", default="", help="a regular expression for the labels")
    arguments = parser.parse_args()

    def chosen(subject):
        return re.search(arguments.only, subject.label)

    for part in arguments.parts or ["hard", "power", *every_metric.SIZES]:
        if part == "hard":
            hard(arguments.draws, chosen)
        elif part == "power":
            beside_standards(arguments.draws, chosen)
        else:
            _every_metric(every_metric.SIZES[part], arguments.draws, chosen)


main()
