"""Arguments that are wrong, late or easily confused."""

import numpy as np
import pytest

import keras_metrics_ext as kme
from tests.support.helpers import (
    assert_close,
    echo_model,
)


@pytest.mark.parametrize(
    ("cls", "options"),
    [
        (kme.F1Score, {"threshold": 1.5}),
        (kme.F1Score, {"threshold": "0.5"}),
        (kme.F1Score, {"threshold": 0.5, "task": "multiclass"}),
        (kme.F1Score, {"average": "mean"}),
        (kme.F1Score, {"task": "regression"}),
        (kme.F1Score, {"class_id": -1}),
        (kme.F1Score, {"class_id": 3, "num_classes": 3}),
        (kme.F1Score, {"class_id": 1, "average": "macro"}),
        (kme.F1Score, {"labels": [1, 1]}),
        (kme.F1Score, {"class_names": ["a", "a"]}),
        (kme.F1Score, {"class_names": ["a", "b"], "num_classes": 3}),
        (kme.F1Score, {"zero_division": "warn"}),
        (kme.F1Score, {"num_classes": 2.5}),
        (kme.Precision, {"thresholds": [0.3, 0.6]}),
        (kme.FBetaScore, {"beta": -1}),
        (kme.TopKAccuracy, {"k": 0}),
        (kme.CohenKappa, {"weights": "cubic"}),
        (kme.EqualErrorRate, {"average": "samples"}),
        (kme.ROCAUC, {"max_fpr": 0}),
        (kme.TweedieDeviance, {"power": 0.5}),
        (kme.MeanSquaredError, {"multioutput": "variance_weighted"}),
        (kme.Bootstrap, {"confidence": 95, "metric": "f1"}),
        (kme.Bootstrap, {"metric": "f2"}),
        (kme.BestThreshold, {"metric": "roc_auc"}),
        (kme.EpochMetric, {"direction": "up", "fn": np.dot}),
        (kme.ConfusionMatrix, {"num_classes": 5000}),
    ],
)
def test_wrong_arguments(cls, options):
    with pytest.raises(ValueError, match=f"Received: {next(iter(options))}="):
        cls(**options)


ONES = np.ones(4)


SCORES = np.array([0.9, 0.8, 0.1, 0.2], "float32")


class Priced(kme.SumMetric):
    prices: dict | None = None

    def terms(self, y_true, y_pred):
        return {"bill": float(self.prices["all"].sum())}

    def formula(self, sums):
        return sums["bill"]


@pytest.mark.filterwarnings("error::UserWarning")
def test_a_string_that_keras_reads_otherwise_is_loud():
    with pytest.warns(UserWarning, match="a fraction, where Keras's is in percent"):
        kme.ValidationOnly("mape")
    assert_close(kme.evaluate(["mape"], [10], [11]), [0.1])


@pytest.mark.filterwarnings("error::UserWarning")
def test_an_argument_that_is_set_later_is_used_or_refused():
    metric = kme.Recall()
    metric.threshold = 0.05
    assert echo_model((1,), [metric]).evaluate(SCORES[:, None], ONES, verbose=0)[1] == 1
    with pytest.raises(ValueError, match="`threshold` decides what `recall` keeps"):
        metric.threshold = 0.85
    assert metric.get_config()["threshold"] == 0.05


@pytest.mark.filterwarnings("error::UserWarning")
def test_long_arrays_that_differ_in_the_middle():
    prices = np.zeros((2, 5001))
    prices[:, 2500] = 1, 2
    both = kme.Collection([Priced(prices={"all": x}, name=f"p{i}") for i, x in enumerate(prices)])
    assert_close(both([1], [1]), [1, 2])
