"""Generated sequences, forecasts and risk, beyond what the shared tests cover."""

import io

import numpy as np
import pytest
from matplotlib import pyplot
from sklearn import metrics as sk

import keras_metrics_ext as kme
from keras_metrics_ext.backend import device
from tests.support.cases import REFERENCES
from tests.support.data import DATA
from tests.support.helpers import assert_close, echo_model, feed, number, traced, with_mask

GENERATED = ["error_rate", "bleu", "rouge_n", "rouge_l"]
LABELS, SCORES = DATA["binary"]


@pytest.mark.parametrize("key", GENERATED)
@pytest.mark.parametrize(
    ("y_true", "y_pred"),
    [
        ([[0, 0, 0]], [[0, 0]]),
        ([[0, 0, 0]], [[1, 2]]),
        ([[1, 2, 3]], np.zeros((1, 0))),
        ([[0, 1, 0, 2, 3, 4], [0] * 6], [[1, 2, 0, 3, 4], [1, 1, 1, 1, 1]]),
    ],
)
def test_empty_and_all_padding_sequences(key, y_true, y_pred):
    y_true, y_pred = np.array(y_true), np.array(y_pred)
    assert_close(
        getattr(kme, key)(y_true, y_pred, ignore_class=0),
        REFERENCES[key](y_true, y_pred, None, ignore_class=0),
    )


def test_sequences_on_the_frameworks_own_kernels(monkeypatch):
    monkeypatch.setattr(type(device), "loops_faster_on_host", lambda self: False)
    score = traced(lambda *pair: [getattr(kme, key)(*pair, ignore_class=0) for key in GENERATED])
    assert_close(
        [*map(float, score(*DATA["tokens"]))],
        [REFERENCES[key](*DATA["tokens"], None, ignore_class=0) for key in GENERATED],
    )


def test_masked_frames_the_last_blank_and_stray_padding():
    frames = np.eye(3, dtype="float32")[[[0, 0, 2, 0, 1, 1]]]
    assert_close(kme.cer([[0, 0, 1]], frames, ctc_blank=-1), 0)
    assert_close(
        kme.wer([[0, 0, 1]], with_mask(frames, [[True] * 4 + [False] * 2]), ctc_blank=2), 1 / 3
    )
    with pytest.warns(kme.InvalidInputWarning, match="`pad_id=`"):
        kme.wer([[1, 0]], [[1, -7]], ignore_class=0)


@pytest.mark.parametrize(
    ("predicted", "found"),
    [("B I E", 1), ("B I I", 0), ("I I E", 0), ("B E S", 2), ("S I E", 1), ("B B E", 1)],
)
def test_strict_entities_must_be_well_formed(predicted, found):
    tags = ["O", "B-X", "I-X", "E-X", "S-X"]
    metric = feed(
        kme.EntityF1(tags, strict=True),
        np.array([[1, 2, 3]]),
        np.array([[tags.index(f"{t}-X") for t in predicted.split()]]),
    )
    row = kme.classification_report(metric).classes[0]
    assert (row.precision, row.recall) == ((1, 1) if predicted == "B I E" else (0, 0))
    same = [[tags.index(f"{t}-X") for t in predicted.split()]]
    assert (
        kme.classification_report(feed(kme.EntityF1(tags, strict=True), *np.array([same, same])))
        .classes[0]
        .support
        == found
    )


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
    with pytest.warns(UserWarning, match="from 0.25 to 0.75"):
        assert_close(
            kme.crps(y_true, y_pred), REFERENCES["crps"](y_true, y_pred, None, [0.25, 0.5, 0.75])
        )
    with pytest.raises(ValueError, match="must hold 2 quantiles"):
        kme.interval_coverage(y_true, y_pred)
    (y_true, y_pred), scales = DATA["outputs"], np.linspace(1, 3, 96)
    assert_close(
        kme.mase(y_true, y_pred, scale="naive", x={"naive": scales}),
        (abs(y_true - y_pred).T / scales).mean(),
    )
    with pytest.warns(kme.InvalidInputWarning, match="1 targets of 0.*`wape`"):
        kme.mape([0, 1], [1, 1])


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
