"""Areas and curves on awkward scores."""

import warnings
from unittest import mock

import numpy as np
import pytest
from sklearn import metrics as sk

import keras_metrics_ext as kme
from keras_metrics_ext.core import registry
from tests.support.cases import REFERENCES
from tests.support.data import DATA, SCORE_KINDS, realistic_scores
from tests.support.helpers import (
    assert_close,
    echo_model,
    in_one_step,
    number,
)
from tests.support.wrappers import NAMES, X


@pytest.mark.parametrize("logits", [False, True])
@pytest.mark.parametrize("kind", SCORE_KINDS)
@pytest.mark.filterwarnings("ignore:.*binned scores")
def test_binned_areas(kind, logits):
    data = realistic_scores(kind, logits)
    assert_close(kme.roc_auc(*data, from_logits=logits), sk.roc_auc_score(*data), 1e-6)
    assert_close(
        kme.roc_auc(*data, from_logits=logits, num_bins=8192),
        sk.roc_auc_score(*data),
        1e-3 if kind == "untrained" else 1e-4,
    )
    if kind != "untrained":  # Its scores crowd into a few bins.
        assert_close(
            kme.average_precision(*data, from_logits=logits, num_bins=8192),
            sk.average_precision_score(*data),
            1e-3,
            scale=1,  # The bins' bound is on the error itself.
        )


def test_an_area_needs_both_classes_and_a_macro_average_skips_it():
    assert np.isnan(number(kme.roc_auc([1, 1], [0.2, 0.7])))
    assert np.isnan(number(kme.average_precision([0, 0], [0.2, 0.7])))
    y_true, y_pred = np.array([0, 1, 1, 0]), np.random.default_rng(0).dirichlet(np.ones(3), 4)
    assert_close(
        kme.roc_auc(y_true, y_pred),
        np.mean([sk.roc_auc_score(y_true == i, y_pred[:, i]) for i in (0, 1)]),
    )


def both_ways(make, y_true, y_pred):
    """The first value on the host, which the framework's own kernels must give too."""
    y_true, y_pred = np.asarray(y_true), np.asarray(y_pred)
    on_host = np.ravel(number(make()(y_true, y_pred)))[0]
    assert_close(np.ravel(number(in_one_step(make(), y_true, y_pred)))[0], on_host, 1e-4)
    return on_host


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("key", ["roc_auc", "eer", "average_precision", "ks"])
def test_only_the_order_of_scores_matters(key):
    y_true, y_pred = DATA["binary"]
    expected = REFERENCES[key](y_true, y_pred, None)
    assert_close(both_ways(registry.classes[key], y_true, 8 * y_pred - 4), expected)


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.any_backend
@pytest.mark.parametrize("average", ["macro", "weighted", None])
def test_many_scores_are_ranked_a_part_at_a_time(average, monkeypatch):
    monkeypatch.setattr("keras_metrics_ext.classification.statistics.scores._SCORES_AT_A_TIME", 100)
    y_true, y_pred = DATA["multiclass"]
    expected = REFERENCES["roc_auc"](y_true, y_pred, None, average=average)
    assert_close(
        np.squeeze(number(kme.evaluate(kme.ROCAUC(average=average), y_true, y_pred))), expected
    )


@pytest.mark.filterwarnings("error::UserWarning")
def test_metrics_of_one_output_keep_their_scores_once():
    def numbers_kept(count):
        metrics = [kme.RecallAtFPR(0.1 * i, name=f"m{i}") for i in range(1, count + 1)]
        model = echo_model((1,), metrics)
        logs = model.evaluate(*DATA["binary"][::-1], verbose=0, return_dict=True)
        for metric in metrics:
            expected = REFERENCES["recall_at_fpr"](*DATA["binary"], None, fpr=metric.fpr)
            assert_close(logs[metric.name], expected)
        return sum(np.prod(variable.shape) for variable in model.metrics_variables)

    assert numbers_kept(4) < 1.1 * numbers_kept(1)
    metric = kme.Bootstrap(kme.ByGroup("roc_auc", "group", NAMES))
    with mock.patch("keras_metrics_ext.state.row_store.RowBuffers") as buffers:
        metric.update_state(*DATA["binary"], x=X)
    buffers.assert_not_called()


def test_one_sided_average_precision():
    assert_close(kme.average_precision([1, 1], [0.25, 0.75]), 1)
    assert_close(
        kme.average_precision([[1, 0], [0, 0]], [[0.7, 0.2], [0.1, 0.4]], task="multilabel"), 1
    )


@pytest.mark.any_backend
def test_a_label_with_no_positives_is_skipped_and_said():
    y_true, y_pred = (x.copy() for x in DATA["multilabel"])
    y_true[:, 1] = 0
    others = [0, *range(2, y_true.shape[1])]
    expected = sk.average_precision_score(y_true[:, others], y_pred[:, others])
    with pytest.warns(kme.UndefinedMetricWarning, match=r"no positive, such as \['1'\].*`labels=`"):
        assert_close(kme.average_precision(y_true, y_pred, task="multilabel"), expected)
    with warnings.catch_warnings(action="error"):
        assert_close(
            kme.average_precision(y_true, y_pred, task="multilabel", labels=others), expected
        )
