"""Fairness."""

import keras
import pytest
from fairlearn import metrics as fair
from sklearn import metrics as sk

import keras_metrics_ext as kme
from tests.support.data import DATA, FRACTIONS
from tests.support.helpers import (
    assert_close,
    model_with_columns,
)
from tests.support.wrappers import GROUP_IDS, NAMES, X

LABELS, SCORES = DATA["binary"]


CHOSEN = (SCORES[:, 0] > 0.5).astype(int)


INPUTS = X | {"y_pred": SCORES}


@pytest.mark.parametrize("batch_size", [7, 96])
def test_fairness_equals_fairlearns_after_a_reload(tmp_path, batch_size):
    metrics = [
        cls("group", NAMES, method, name=f"{cls.key}_{method}")
        for cls in (kme.DemographicParity, kme.EqualizedOdds)
        for method in ("difference", "ratio")
    ]
    model_with_columns((1,), [*metrics, kme.ByGroup(kme.recall, "group", NAMES)]).save(
        tmp_path / "m.keras"
    )
    model = keras.models.load_model(tmp_path / "m.keras")
    logs = model.evaluate(
        INPUTS, LABELS, batch_size, sample_weight=FRACTIONS, verbose=0, return_dict=True
    )
    options = {"sensitive_features": GROUP_IDS, "sample_weight": FRACTIONS}
    for metric in metrics:
        assert_close(logs[metric.name], getattr(fair, metric.name)(LABELS, CHOSEN, **options))
    frame = fair.MetricFrame(
        metrics=sk.recall_score,
        y_true=LABELS,
        y_pred=CHOSEN,
        sensitive_features=GROUP_IDS,
        sample_params={"sample_weight": FRACTIONS},
    )
    keys = ["recall", *(f"recall/{part}" for part in (*NAMES, "worst", "gap"))]
    assert_close(
        [logs[key] for key in keys],
        [frame.overall, *frame.by_group, frame.group_min(), frame.difference()],
    )
