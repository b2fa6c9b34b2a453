"""The constants of our intervals that follow from no published result.

Each was set by the calibration study, and docs/interval-methods.md lists them.
tests/support/study/
tuned.py has, for each, data on which it shows its effect. Read them through this
module, as `constants.OPTIMISM`, so that the study can change them.
"""

# The bootstrap sees only a part of what choosing a threshold on the same data gains, and that
# threshold does about as much worse on new data again. This multiplies the part that it sees.
OPTIMISM = 2.5
# Ranks have no outliers, so the variance of an area gets this many more degrees of freedom.
FREEDOM_OF_RANKS = 60.0
# With few misordered cases, an area's variance is drawn towards theory, which counts as this many.
TRUST_IN_THEORY = 2.0
# A sample of a heavy tail mostly lacks its largest rows. The influences' excess kurtosis, times
# this, is added to their skew.
HEAVY_TAIL = 7.0
# The least that is added to the skew, as a share of the size of the outlying influences.
OUTLIER_SKEW = 0.5
# Errors that are bounded on one side only are this many times as skewed as a share near its limit.
ONE_SIDED_SKEW = 1.5
# With this many images, a missed organ that none of them shows is taken not to happen.
IMAGES_WITHOUT_A_MISS = 200.0
