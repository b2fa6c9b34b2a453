"""Input as users hold it gives the same result as clean input."""

import decimal
import fractions

import keras
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse, special
from sklearn import metrics as sk

import keras_metrics_ext as kme
from tests.support.cases import REFERENCES
from tests.support.data import DATA, FRACTIONS
from tests.support.helpers import (
    BACKEND,
    assert_close,
    classifier,
    framework_kernels,
    number,
    on_device,
    only_on,
    problem,
    tensor,
    with_mask,
)

LABELS, SCORES = DATA["binary"]
CLASSES, ROWS = DATA["multiclass"]
F1 = sk.f1_score(LABELS, SCORES > 0.5)
MACRO_F1 = sk.f1_score(CLASSES, ROWS.argmax(1), average="macro")


@pytest.mark.parametrize(
    "hold",
    [
        np.ndarray.tolist,
        lambda x: x.reshape(-1),
        lambda x: x.reshape(-1, 1),
        lambda x: x.astype("float64"),
        lambda x: x.astype("float16"),
        lambda x: x.astype(object),
        lambda x: pd.Series(x.ravel(), index=np.arange(len(x))[::-1]),
        lambda x: pd.Series(x.ravel()).convert_dtypes(),
        lambda x: pd.Series(x.ravel(), dtype="category"),
        pd.DataFrame,
        keras.ops.convert_to_tensor,
        lambda x: keras.ops.cast(x, "bfloat16"),
        lambda x: keras.Variable(x, trainable=False),
    ],
)
def test_containers_shapes_and_dtypes(hold):
    assert_close(kme.f1(hold(LABELS), SCORES), F1)
    assert_close(kme.f1(LABELS, hold(SCORES)), F1)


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


@pytest.mark.parametrize("policy", ["mixed_float16", "mixed_bfloat16"])
def test_mixed_precision(policy):
    x, y = problem(5000)
    keras.config.set_dtype_policy(policy)
    try:
        model = classifier([kme.f1, kme.true_negatives])
        logs = model.evaluate(x, y, batch_size=2500, verbose=0, return_dict=True)
        chosen = model.predict(x, batch_size=2500, verbose=0).astype("float32") > 0.5
    finally:
        keras.config.set_dtype_policy("float32")
    assert_close(logs["f1"], sk.f1_score(y, chosen), 1e-6)
    assert logs["true_negatives"] == sk.confusion_matrix(y, chosen)[0, 0]


@only_on("tensorflow", "jax")
@pytest.mark.parametrize("key", ["f1", "roc_auc", "r2", "spearman"])
def test_functions_are_pure(key):
    function = getattr(kme, key)
    framework = __import__(BACKEND)
    traced = framework.jit(function) if BACKEND == "jax" else framework.function(function)
    assert_close(traced(LABELS, SCORES), REFERENCES[key](LABELS, SCORES, None))


@only_on("tensorflow")
@pytest.mark.parametrize("jit_compile", [False, True])
def test_unknown_batch_and_time_axes(jit_compile):
    import tensorflow as tf

    from tests.support.data import TAGS

    def members():
        padded = {"ignore_class": -1}
        plain = [
            kme.F1Score(**padded),
            kme.ROCAUC(**padded),
            kme.EntityF1(TAGS, **padded),
            kme.SequenceAccuracy(),
            kme.NDCG(2),
            kme.Perplexity(),
        ]
        return kme.Bootstrap(kme.Collection(plain), replicates=8, seed=0)

    labels, rows = DATA["tags"]
    metric, eager = members(), members()
    signature = [tf.TensorSpec((None, None), "int64"), tf.TensorSpec((None, None, 5))]
    step = tf.function(metric.__call__, signature, jit_compile=jit_compile)
    for batch in ((labels[:30], rows[:30]), (labels[30:, :4], rows[30:, :4])):
        result, expected = step(*batch), eager(*batch)
    # A compiled function gives running intervals, and the state behind them gives the final ones.
    values = {key: value for key, value in expected.items() if "/" not in key}
    assert_close({key: result[key] for key in values}, number(values))
    assert all(result[f"{key}/low"] < result[key] < result[f"{key}/high"] for key in ("f1", "ndcg"))
    assert_close(metric.result(), number(expected))
    seen = (np.arange(96)[:, None] < 30) | (np.arange(7) < 4)
    for key in ("f1", "roc_auc", "perplexity"):
        assert_close(result[key], REFERENCES[key](labels[seen], rows[seen], None))


def test_stateless_use():
    metric = kme.Collection([kme.f1, kme.MedianAbsoluteError(max_samples=200)])
    metric.build(LABELS.shape, SCORES.shape)
    state = metric.stateless_update_state([v.value for v in metric.variables], LABELS, SCORES)
    assert_close(metric.stateless_result(state), [F1, sk.median_absolute_error(LABELS, SCORES)])
    assert float(metric.result()["f1"]) == 0
