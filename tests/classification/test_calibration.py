"""Calibration."""

import io

import numpy as np
import pytest
from matplotlib import pyplot
from sklearn import metrics as sk

import keras_metrics_ext as kme
from tests.support.cases import REFERENCES
from tests.support.data import DATA
from tests.support.helpers import assert_close, feed, number

LABELS, SCORES = DATA["binary"]


def test_quantile_bins_show_what_even_bins_hide_at_low_prevalence():
    rng = np.random.default_rng(0)
    risks = rng.beta(1, 140, 200_000)
    y_true, shuffled = rng.random(len(risks)) < risks, rng.permutation(risks)
    value = kme.ece(y_true, shuffled, strategy="quantile")
    assert_close(
        value, REFERENCES["ece"](y_true, shuffled[:, None], None, strategy="quantile"), 1e-8
    )
    assert number(value) > 10 * number(kme.ece(y_true, shuffled))


def test_risks_with_no_value_say_why():
    with pytest.warns(kme.InvalidInputWarning, match="time, then event"):
        kme.c_index([[1, 30], [0, 20]], [0.2, 0.1])
    with pytest.warns(kme.UndefinedMetricWarning, match="no event comes before"):
        kme.c_index([[30, 0], [20, 0]], [0.2, 0.1])
    with pytest.warns(kme.UndefinedMetricWarning, match="part the classes perfectly"):
        kme.calibration_slope([0, 0, 1, 1], [0.1, 0.2, 0.7, 0.8])


def test_net_benefit_and_lift():
    metric = feed(kme.ROCAUC(), LABELS, SCORES)
    figures = [kme.plot_metric(metric, kind) for kind in ("net_benefit", "lift")]
    (cut, benefit), (called, lift) = (
        f.axes[0].lines[0].get_xydata()[i] for f, i in zip(figures, (121, 9), strict=True)
    )
    _, fp, _, tp = sk.confusion_matrix(LABELS, cut <= SCORES).ravel() / 96
    assert_close(benefit, tp - fp * cut / (1 - cut))
    assert_close(
        lift, LABELS[np.argsort(-SCORES[:, 0])[: round(96 * called)]].mean() / LABELS.mean()
    )
    for figure in figures:
        figure.savefig(io.BytesIO())
    pyplot.close("all")


@pytest.mark.any_backend
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_probabilities_are_clipped_as_their_dtype_is(dtype):
    y_true, y_pred = [1, 0, 1], np.array([1e-12, 0.2, 0], dtype)
    assert_close(kme.log_loss(y_true, y_pred), sk.log_loss(y_true, y_pred))
