"""Generated sequences as token ids."""

import keras
import numpy as np
import pytest

import keras_metrics_ext as kme
from keras_metrics_ext.backend import device
from keras_metrics_ext.core import registry
from tests.support.cases import REFERENCES
from tests.support.data import DATA
from tests.support.helpers import assert_close, in_one_step, number, traced, with_mask

RNG = np.random.default_rng(0)


def both_ways(make, y_true, y_pred):
    """The first value on the host, which the framework's own kernels must give too."""
    y_true, y_pred = np.asarray(y_true), np.asarray(y_pred)
    on_host = np.ravel(number(make()(y_true, y_pred)))[0]
    assert_close(np.ravel(number(in_one_step(make(), y_true, y_pred)))[0], on_host, 1e-4)
    return on_host


@pytest.mark.filterwarnings("error::UserWarning")
def test_what_ctc_decode_returns():
    frames = np.eye(4, dtype="float32")[[[1, 1, 0, 2, 0, 0], [3, 0, 3, 1, 1, 2]]] * 9
    decoded = keras.ops.ctc_decode(frames, np.array([6, 6]), mask_index=0)[0][0]
    labels = [[1, 2, 0, 0], [3, 3, 1, 2]]
    assert both_ways(lambda: kme.ErrorRate(ignore_class=0), labels, device.to_numpy(decoded)) == 0


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("key", ["bleu", "rouge_n", "rouge_l", "error_rate"])
def test_long_texts_equal_the_reference(key):
    y_true = RNG.integers(1, 6, (3, 300))
    y_pred = np.where(RNG.random(y_true.shape) < 0.8, y_true, 7)[:, 5:]
    expected = REFERENCES[key](y_true, y_pred, None)
    assert_close(both_ways(registry.classes[key], y_true, y_pred), expected)


GENERATED = ["error_rate", "bleu", "rouge_n", "rouge_l"]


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
