"""`Recent` follows the last so many steps."""

import warnings

import keras
import numpy as np
import pytest
from sklearn import metrics as sk

import keras_metrics_ext as kme
from tests.support.helpers import JIT_MODES, assert_close, echo_model, feed

RNG = np.random.default_rng(0)
LABELS = RNG.random(1600) < 0.5
SCORES = RNG.random((1600, 1), "float32")


@pytest.mark.parametrize("jit_compile", JIT_MODES)
def test_each_steps_logs_have_the_windows_value(jit_compile):
    metrics = [
        kme.Recent("f1", 1),
        kme.Recent(kme.Collection(["r2", "max_error"]), 7),
        kme.Recent(kme.TruePositives(), 40),
    ]
    seen = []
    watch = keras.callbacks.LambdaCallback(on_train_batch_end=lambda batch, logs: seen.append(logs))
    model = echo_model((1,), metrics, jit_compile=jit_compile)
    history = model.fit(SCORES, LABELS, 16, 2, verbose=0, shuffle=False, callbacks=[watch]).history

    def last(steps, step):
        rows = slice(max(step - steps, 0) * 16, step * 16)
        return LABELS[rows], SCORES[rows, 0]

    for step, logs in enumerate(seen[100:], 1):
        y_true, y_pred = last(1, step)
        assert_close(logs["recent_f1"], sk.f1_score(y_true, y_pred > 0.5))
        assert_close(logs["recent_r2"], sk.r2_score(*last(7, step)), scale=1)
        assert_close(logs["recent_max_error"], sk.max_error(*last(7, step)))
        # The window moves on by two steps at a time.
        y_true, y_pred = last(40 - step % 2, step)
        assert logs["recent_true_positives"] == np.sum(y_true & (y_pred > 0.5))
    assert_close(history["recent_r2"], [sk.r2_score(*last(7, 100))] * 2)


def test_kept_rows_are_refused_and_the_advice_helps():
    with pytest.raises(ValueError, match="keeps its rows. Use `Evaluator"):
        kme.Recent("spearman")
    with pytest.raises(ValueError, match="num_bins=1024"):
        kme.Recent("roc_auc")
    scores = SCORES.round(1).clip(0.1, 0.9)
    with warnings.catch_warnings(action="ignore"):  # Bins cannot tell ties from crowding.
        metric = feed(kme.Recent(kme.ROCAUC(num_bins=1024), 2), LABELS, scores, batch_size=400)
        assert_close(metric.result(), sk.roc_auc_score(LABELS[800:], scores[800:]))
