"""The dtypes and containers of tensors."""

import keras
import numpy as np
import pandas as pd
import pytest
from sklearn import metrics as sk

import keras_metrics_ext as kme
from keras_metrics_ext.core import registry
from tests.support.cases import REFERENCES
from tests.support.data import DATA
from tests.support.helpers import (
    assert_close,
    classifier,
    number,
    only_on,
    problem,
)

LABELS, SCORES = DATA["binary"]


F1 = sk.f1_score(LABELS, SCORES > 0.5)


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


@only_on("tensorflow")
@pytest.mark.parametrize("jit_compile", [False, True])
@pytest.mark.slow
def test_unknown_batch_and_time_axes(jit_compile):
    import tensorflow as tf

    from tests.support.data import TAGS

    def members():
        padded = {"ignore_class": -1}
        plain = [
            kme.F1Score(**padded),
            kme.ROCAUC(**padded),
            kme.NDCG(2),
            kme.Perplexity(),
        ]
        if "entity_f1" in registry.classes:
            plain += [kme.EntityF1(TAGS, **padded), kme.SequenceAccuracy()]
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


def test_lists_and_pandas_are_checked_as_arrays_are():
    for hold in (list, np.array, pd.Series):
        with pytest.warns(kme.InvalidInputWarning, match="predicted class ids out of range"):
            kme.f1([0, 1, 2], hold([0, 1, 7]), num_classes=3)
    assert_close(kme.mae(pd.Series([1, None, 3], dtype="Int64"), [2, 9, 4], ignore_nan=True), 1)
