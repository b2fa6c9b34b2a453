"""Forecasts."""

import numpy as np
import pytest
from scipy import stats
from sklearn import metrics as sk

import keras_metrics_ext as kme
from tests.support.data import DATA
from tests.support.helpers import assert_close, echo_model, with_mask


def test_errors_by_horizon_with_or_without_a_trailing_axis():
    y_true, y_pred = DATA["outputs"]
    expected = sk.mean_absolute_error(y_true, y_pred, multioutput="raw_values")
    for true, pred in (
        (y_true, y_pred[..., None]),
        (y_true[..., None], y_pred[..., None]),
        (y_true[..., None], y_pred),
    ):
        assert_close(kme.mae(true, pred, multioutput="raw_values"), expected)
    masked = with_mask(y_pred[..., None], np.arange(384).reshape(96, 4) >= 2)
    assert_close(
        kme.mae(y_true, masked, multioutput=None)[0],
        sk.mean_absolute_error(y_true[1:, 0], y_pred[1:, 0]),
    )


def test_quantiles_of_a_horizon_and_a_scale_for_each_series():
    y_true, y_pred = DATA["quantiles"]
    metric = kme.PinballLoss([0.1, 0.5, 0.9], multioutput=None)
    logs = echo_model((4, 3), [metric]).evaluate(
        y_pred.reshape(24, 4, 3), y_true.reshape(24, 4), verbose=0, return_dict=True
    )
    assert_close(logs["pinball_loss/0.9"], sk.mean_pinball_loss(y_true, y_pred[:, 2], alpha=0.9))
    assert_close(kme.crps(y_true, y_pred[:, 1]), sk.mean_absolute_error(y_true, y_pred[:, 1]))
    with pytest.raises(ValueError, match="must hold 2 quantiles"):
        kme.interval_coverage(y_true, y_pred)
    (y_true, y_pred), scales = DATA["outputs"], np.linspace(1, 3, 96)
    assert_close(
        kme.mase(y_true, y_pred, scale="naive", x={"naive": scales}),
        (abs(y_true - y_pred).T / scales).mean(),
    )
    with pytest.warns(kme.InvalidInputWarning, match="1 targets of 0.*`wape`"):
        kme.mape([0, 1], [1, 1])


@pytest.mark.any_backend
@pytest.mark.parametrize("residue", [0.0, 2e-16])
def test_a_constant_series_is_skipped_and_named(residue):
    y_true, y_pred = np.array([[1.0, 3], [5, 5], [2, 4]]), np.array([[2.0, 3], [5, 6], [2, 8]])
    with pytest.warns(kme.UndefinedMetricWarning, match=r"skips the rows \[1\]"):
        value = kme.mase(y_true, y_pred, scale="s", x={"s": np.array([2, residue, 4])})
    assert_close(value, (0.5 / 2 + 2 / 4) / 2)


@pytest.mark.any_backend
def test_quantiles_that_crowd_into_a_tail():
    levels = np.r_[np.arange(49, 5, -1) / 50, np.arange(1, 101) / 1000]
    y_true = stats.norm.ppf((np.arange(2000) + 0.5) / 2000)
    y_pred = np.tile(stats.norm.ppf(levels), (2000, 1))
    # The expected score of a standard normal's own draws is 1 / sqrt(pi).
    assert_close(kme.crps(y_true, y_pred, alpha=levels), np.pi**-0.5, 0.005)
