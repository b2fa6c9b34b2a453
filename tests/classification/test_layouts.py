"""Which shapes and arguments mean what."""

import decimal
import fractions
import warnings

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse, special, stats
from sklearn import metrics as sk

import keras_metrics_ext as kme
from keras_metrics_ext.core import registry
from tests.support.cases import REFERENCES
from tests.support.data import DATA, FRACTIONS
from tests.support.helpers import (
    assert_close,
    echo_model,
    framework_kernels,
    number,
    on_device,
    tensor,
    with_mask,
)
from tests.support.ways import (
    every_way,
)


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize(
    "key", ["top_k_accuracy", "log_loss", "brier", "perplexity", "ece", "mrr", "ndcg"]
)
def test_a_class_axis_may_vary_where_the_state_has_none(key):
    y_true, y_pred = DATA["multiclass"]
    y_pred = y_pred + 1e-6 * np.array([3, -1, 1, -3], "float32")
    options = {"k": 2} if key == "top_k_accuracy" else {}
    metric = registry.classes[key](**options)
    metric.update_state(y_true[:40], y_pred[:40])
    metric.update_state(y_true[40:], np.pad(y_pred[40:], ((0, 0), (0, 3))))
    assert_close(metric.result(), REFERENCES[key](y_true, y_pred, None, **options))


LABELS, SCORES = DATA["binary"]


CLASSES, ROWS = DATA["multiclass"]


F1 = sk.f1_score(LABELS, SCORES > 0.5)


MACRO_F1 = sk.f1_score(CLASSES, ROWS.argmax(1), average="macro")


@pytest.mark.parametrize("labels", [LABELS > 0, LABELS.astype("uint8"), 0.05 + 0.9 * LABELS])
def test_bool_and_soft_binary_labels(labels):
    assert_close(kme.f1(labels, SCORES), F1)


@pytest.mark.parametrize(
    "labels",
    [
        CLASSES[:, None],
        np.eye(4)[CLASSES],
        np.eye(4)[CLASSES] * 0.8 + 0.05,
        sparse.csr_matrix(np.eye(4)[CLASSES]),
    ],
)
def test_multiclass_labels(labels):
    assert_close(kme.f1(labels, ROWS), MACRO_F1)


def test_leading_axes_are_samples():
    assert_close(kme.f1(CLASSES.reshape(4, 6, 4), ROWS.reshape(4, 6, 4, 4)), MACRO_F1)
    assert_close(kme.f1(LABELS.reshape(4, 6, 4), SCORES.reshape(4, 6, 4, 1)), F1)
    assert_close(kme.f1(LABELS.reshape(4, 6, 4), SCORES.reshape(4, 6, 4), task="binary"), F1)


def test_predicted_ids():
    assert_close(kme.f1(CLASSES, ROWS.argmax(1), num_classes=4), MACRO_F1)
    assert_close(
        kme.f1(CLASSES.reshape(16, 6), ROWS.argmax(1).reshape(16, 6), num_classes=4), MACRO_F1
    )


def test_arg_max_takes_any_scale_and_the_first_of_equals():
    log_probabilities = np.where(ROWS > 0.1, np.log(ROWS), -np.inf)
    assert_close(kme.f1(CLASSES, log_probabilities), MACRO_F1)
    assert_close(kme.accuracy([0, 1], [[1, 1, 1], [0, 2, 2]]), 1)


@pytest.mark.parametrize(("samples", "count"), [(40, 3), (70_001, 21), (40, 300), (40, 4099)])
@pytest.mark.parametrize("hold", [np.asarray, tensor])
@framework_kernels()
def test_arg_max_of_narrow_and_wide_rows(samples, count, hold):
    rng = np.random.default_rng(count)
    rows = rng.integers(0, max(count // 3, 2), (samples, count)).astype("float32")
    rows[3] = -np.inf
    assert kme.accuracy(hold(rows.argmax(1)), hold(rows.copy())) == 1
    rows[7, count // 2] = np.nan
    with pytest.warns(kme.InvalidInputWarning, match="got 1 NaN"):
        kme.accuracy(hold(rows.argmax(1)), hold(rows))


@pytest.mark.parametrize("key", ["f1", "roc_auc", "brier", "log_loss", "ece"])
@pytest.mark.parametrize("data", ["binary", "two_units", "multiclass"])
def test_logits_equal_their_probabilities(key, data):
    y_true, _ = DATA[data]
    logits = np.random.default_rng(0).normal(0, 2, DATA[data][1].shape).astype("float32")
    chances = special.expit(logits) if data == "binary" else special.softmax(logits, axis=1)
    expected = REFERENCES[key](y_true, chances, None)
    assert_close(getattr(kme, key)(y_true, logits, from_logits=True), expected)
    assert_close(
        on_device(getattr(kme, key).metric_class(from_logits=True), y_true, logits).result(),
        expected,
    )


@pytest.mark.parametrize(
    "threshold",
    [np.float32(0.25), fractions.Fraction(1, 4), decimal.Decimal("0.25"), np.array(0.25)],
)
def test_threshold_is_a_probability_of_any_real_type(threshold):
    expected = sk.f1_score(LABELS, SCORES > 0.25)
    assert_close(kme.f1(LABELS, SCORES, threshold=threshold), expected)
    assert_close(
        kme.f1(LABELS, special.logit(SCORES - 1e-3), threshold=threshold, from_logits=True),
        expected,
    )


def test_thresholds_as_keras_spells_it():
    for cls, reference in ((kme.Precision, sk.precision_score), (kme.Recall, sk.recall_score)):
        assert_close(
            cls(name="score", thresholds=0.6)(LABELS, SCORES), reference(LABELS, SCORES > 0.6)
        )


def test_mask_ignore_class_and_weights_combine():
    labels, rows = CLASSES.reshape(12, 8), ROWS.reshape(12, 8, 4)
    mask = np.arange(96).reshape(12, 8) % 5 > 0
    kept = mask & (labels != 1)
    for weights in (2.0, FRACTIONS[:12], FRACTIONS[:12, None], FRACTIONS.reshape(12, 8)):
        spread = np.broadcast_to(np.reshape(weights, (len(np.atleast_1d(weights)), -1)), (12, 8))
        expected = sk.f1_score(
            labels[kept], rows[kept].argmax(1), average="macro", sample_weight=spread[kept]
        )
        assert_close(
            kme.f1(labels, with_mask(rows, mask), sample_weight=weights, ignore_class=1), expected
        )


def test_segmentation_without_background_or_void():
    labels = np.where(np.arange(96) % 7, CLASSES, 255)
    real = labels != 255
    maps = labels.reshape(2, 8, 6, 1), ROWS.reshape(2, 8, 6, 4)
    for function, reference in ((kme.iou, sk.jaccard_score), (kme.dice, sk.f1_score)):
        expected = reference(labels[real], ROWS[real].argmax(1), labels=[1, 2, 3], average="macro")
        assert_close(function(*maps, labels=[1, 2, 3], ignore_class=255), expected)


def test_single_multilabel_entries_can_be_ignored():
    y_true, y_pred = DATA["multilabel"]
    known = np.random.default_rng(0).random(y_true.shape) < 0.7
    columns = [(y_true[k, i], y_pred[k, i]) for i, k in enumerate(known.T)]
    options = {"task": "multilabel", "ignore_class": -1, "average": None}
    partly = np.where(known, y_true, -1), np.where(known, y_pred, np.nan)
    assert_close(kme.f1(*partly, **options), [sk.f1_score(y, p > 0.5) for y, p in columns])
    assert_close(kme.roc_auc(*partly, **options), [sk.roc_auc_score(*pair) for pair in columns])


@given(
    st.lists(st.tuples(st.integers(0, 3), st.integers(0, 3)), min_size=5, max_size=5),
    st.sampled_from(["macro", "micro", "weighted"]),
    st.sampled_from([0, 1, np.nan]),
)
def test_absent_classes_and_zero_division(pairs, average, zero_division):
    true, chosen = np.array(pairs).T
    options = {"average": average, "zero_division": zero_division}
    for function, reference in (
        (kme.precision, sk.precision_score),
        (kme.recall, sk.recall_score),
        (kme.f1, sk.f1_score),
    ):
        value = number(function(true, np.eye(5)[chosen], **options))
        np.testing.assert_allclose(value, reference(true, chosen, **options), atol=1e-6)
    assert_close(kme.mcc(true, np.eye(5)[chosen]), sk.matthews_corrcoef(true, chosen))
    assert_close(
        kme.balanced_accuracy(true, np.eye(5)[chosen]), sk.balanced_accuracy_score(true, chosen)
    )


def test_channels_first_maps(channels_first):
    masks = (np.random.default_rng(0).random((4, 1, 32, 32)) < 0.01).astype("float32")
    assert (
        echo_model((1, 32, 32), [kme.Dice(threshold=0.5)]).evaluate(masks, masks, verbose=0)[1] == 1
    )
    maps = np.moveaxis(ROWS.reshape(6, 4, 4, 4), -1, 1)
    expected = sk.f1_score(CLASSES, ROWS.argmax(1), average="macro")
    for shape in ((6, 4, 4), (6, 1, 4, 4)):
        assert_close(kme.f1(CLASSES.reshape(shape), maps), expected)
    assert_close(kme.f1(CLASSES.reshape(6, 4, 4), ROWS.reshape(6, 4, 4, 4), axis=-1), expected)


@pytest.mark.parametrize("shape", [(4, 32, 32), (4, 1, 32, 32), (2, 8, 8, 8)])
def test_a_map_that_could_be_multilabel_is_loud(shape):
    with pytest.warns(UserWarning, match='task="binary".*`axis=`'):
        kme.dice(np.ones(shape), np.ones(shape), threshold=0.5)
    with warnings.catch_warnings(action="error"):
        kme.dice(np.ones((2, 16, 16, 3)), np.ones((2, 16, 16, 3)), threshold=0.5)


@pytest.mark.parametrize("options", [{"num_classes": 5}, {"task": "binary"}])
def test_a_length_that_equals_the_class_count(options):
    metric, count = kme.Accuracy(**options), options.get("num_classes", 2)
    for length in (4, 6, count):
        ids = np.random.default_rng(length).integers(0, count, (8, length))
        metric.update_state(ids, ids)
    assert_close(metric.result(), 1)


@pytest.mark.parametrize(
    ("cls", "expected"), [(kme.TopKAccuracy, 1), (kme.Perplexity, 1), (kme.MeanReciprocalRank, 1)]
)
def test_a_class_axis_that_varies(cls, expected):
    metric = cls()
    for size in (32, 26):
        metric.update_state(np.arange(size), np.eye(size))
    assert_close(metric.result(), expected)


@every_way
@pytest.mark.parametrize("shape", [(2, 1), (1, 2)])
def test_soft_labels(score, shape):
    both = np.array([0.6, 0.4], "float32").reshape(shape)
    logits = special.logit(both) if shape[1] == 1 else np.log(both)
    assert_close(score(kme.log_loss, both, both), stats.entropy([0.6, 0.4]))
    assert_close(score(kme.log_loss, both, logits, from_logits=True), stats.entropy([0.6, 0.4]))
    assert_close([float(score(f, both, both)) for f in (kme.brier, kme.ece)], [0, 0])


@pytest.mark.parametrize("function", [kme.log_loss, kme.brier, kme.perplexity, kme.ece])
def test_rows_that_are_no_distribution(function):
    with pytest.warns(kme.InvalidInputWarning, match="2 rows of probabilities.*softmax"):
        assert np.isnan(number(function([0, 1], np.full((2, 4), 0.99))))


def test_a_mask_of_255_is_told_to_divide():
    with pytest.warns(kme.InvalidInputWarning, match="divide by 255"):
        kme.dice(255 * LABELS, SCORES)


@every_way
def test_missing_labels_and_weights_by_entry(score):
    y_true, y_pred = DATA["multilabel"]
    weights = np.random.default_rng(0).integers(0, 3, y_true.shape).astype("float32")
    options = {"task": "multilabel", "average": None}
    for function, reference in (
        (kme.f1, lambda y, p, **o: sk.f1_score(y, p > 0.5, **o)),
        (kme.roc_auc, sk.roc_auc_score),
    ):
        for w, labels, rest in (
            (weights, y_true, [weights]),
            (weights > 0, np.where(weights, y_true, np.nan), []),
        ):
            expected = [
                reference(y_true[:, i], y_pred[:, i], sample_weight=w[:, i]) for i in range(4)
            ]
            assert_close(
                score(function, labels, y_pred, *rest, ignore_nan=True, **options), expected
            )
    assert_close(
        score(kme.mae, y_true, y_pred, weights, multioutput="pooled"),
        np.average(abs(y_true - y_pred), weights=weights),
    )
