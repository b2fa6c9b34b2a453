"""For each constant in intervals/constants.py, data on which it shows what it is for."""

from typing import NamedTuple
from unittest import mock

import numpy as np

import keras_metrics_ext as kme
from keras_metrics_ext.intervals import constants
from tests.support.study import hard_cases
from tests.support.study.hard_cases import Trial, interval

_BY_LABEL = {trial.label: trial for trial in hard_cases.INTERVALS}


class Case(NamedTuple):
    trial: Trial
    # The value with which the constant has no effect.
    neutral: float
    # What happens without it: more "misses", a "wider" interval, or just a "narrower" one.
    effect: str
    draws: int = 200

    def check(self, name):
        tuned = self.trial.tally(self.draws)
        with mock.patch.object(constants, name, self.neutral):
            plain = self.trial.tally(self.draws)
        assert tuned.missed <= 0.1
        assert {
            "misses": plain.missed >= tuned.missed + 0.03,
            "wider": plain.width > 1.2 * tuned.width,
            "narrower": plain.width < tuned.width and plain.missed >= tuned.missed,
        }[self.effect]


def _organs(rng, count=20):
    """Each prediction is 1 to 3 pixels off, or once in 20 misses its organ, which scores 22.6."""
    y_true, y_pred = np.zeros((2, count, 16, 16, 1))
    y_true[:, 8, 8] = 1
    y_pred[np.arange(count), 8, 8 + rng.integers(1, 4, count), 0] = rng.random(count) > 0.05
    return y_true, y_pred


_ORGANS = Trial("organs", interval(kme.HausdorffDistance(), _organs), 1.9 + 0.8 * np.sqrt(2))
_SQUARES = Trial("MSE", interval("mse", lambda rng: (np.zeros(20), rng.normal(size=20))), 1.0)
_BRIER = Trial(
    "Brier",
    interval("brier", lambda rng: (np.zeros(60), rng.beta(0.3, 5, 60))),
    0.3 * 1.3 / (5.3 * 6.3),
)
CASES = {
    "OPTIMISM": Case(_BY_LABEL["best F1"], 0.0, "misses"),
    "FREEDOM_OF_RANKS": Case(_BY_LABEL["ROC AUC of 5 positives"], 0.0, "wider", 50),
    "TRUST_IN_THEORY": Case(_BY_LABEL["ROC AUC of 5 positives"], 0.0, "misses"),
    "HEAVY_TAIL": Case(_BY_LABEL["the same, with errors that grow"], 0.0, "misses"),
    "OUTLIER_SKEW": Case(_BRIER, 0.0, "narrower"),
    "ONE_SIDED_SKEW": Case(_SQUARES, 1.0, "narrower"),
    "IMAGES_WITHOUT_A_MISS": Case(_ORGANS, 1.0, "misses", 50),
}
