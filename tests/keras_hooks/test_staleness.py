"""State that no longer describes the model."""

import keras
import pytest
from sklearn import metrics as sk

import keras_metrics_ext as kme
from tests.support.helpers import (
    assert_close,
    classifier,
    problem,
)


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("change", ["restore_best_weights", "load_weights", "validation_freq"])
def test_state_from_other_weights_is_refused_until_the_model_is_evaluated(change, tmp_path):
    x, y = problem(64)
    metric, counts = kme.RecallAtPrecision(0.3), kme.F1Score()
    model = classifier([metric, counts])
    model.save_weights(tmp_path / "first.weights.h5")
    stopping = keras.callbacks.EarlyStopping("loss", 0, 1, mode="max", restore_best_weights=True)
    options = {"restore_best_weights": {"callbacks": [stopping]}, "validation_freq": {change: 2}}
    model.fit(x, y, epochs=3, validation_data=(x, y), verbose=0, **options.get(change, {}))
    if change == "load_weights":
        metric.threshold()
        model.load_weights(tmp_path / "first.weights.h5")
    for read in (metric.threshold, lambda: kme.classification_report(counts)):
        with pytest.raises(ValueError, match="Evaluate the model"):
            read()
    recall = model.evaluate(x, y, verbose=0)[1]
    assert_close(recall, sk.recall_score(y, model.predict(x, verbose=0) > metric.threshold()))
