"""Counts of how a kind of interval or verdict fared."""

import dataclasses
import math

import numpy as np


@dataclasses.dataclass
class Tally:
    """Of intervals against a truth. An answer with no interval is loud, and is no miss."""

    draws: int = 0
    quiet: int = 0
    above: int = 0
    below: int = 0
    # Intervals that exclude 0.
    called: int = 0
    widths: list = dataclasses.field(default_factory=list)
    values: list = dataclasses.field(default_factory=list)

    def add(self, value, low, high, truth):
        self.draws += 1
        if math.isnan(low):
            return
        assert low <= value <= high
        self.quiet += 1
        # Rounding aside, as where a value is the same in every sample.
        slack = 1e-9 * abs(value)
        self.above += low > truth + slack
        self.below += high < truth - slack
        self.called += low > 0 or high < 0
        self.widths.append(high - low)
        self.values.append(value)

    def add_comparison(self, comparison, truth):
        self.add(comparison.difference, comparison.low, comparison.high, truth)

    @property
    def quiet_share(self):
        return self.quiet / self.draws

    @property
    def missed(self):
        """How often a user is given an interval that misses."""
        return (self.above + self.below) / self.draws

    @property
    def power(self):
        return self.called / self.draws

    @property
    def width(self):
        return np.mean(self.widths) if self.widths else math.nan

    @property
    def relative_width(self):
        """Over that of 1.96 true standard errors on each side."""
        error = np.std(self.values) if self.quiet > 1 else 0.0
        return self.width / (3.92 * error) if error > 1e-9 else math.nan
