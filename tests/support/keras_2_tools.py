"""Runs the tools that need Keras 2, in a process of their own, and prints their values."""

import json
import sys

import numpy as np

RNG = np.random.default_rng(0)
CLASSES = RNG.integers(0, 3, 200)
ONE_HOT = np.eye(3, dtype="float32")[CLASSES]
_WEIGHTS = np.exp(ONE_HOT + RNG.normal(size=(200, 3)))
ROWS = (_WEIGHTS / _WEIGHTS.sum(axis=1, keepdims=True)).astype("float32")
FLAGS, SCORES = ONE_HOT[:, :1], ROWS[:, :1]
TARGETS = RNG.normal(size=200).astype("float32").round(1)
ESTIMATES = (TARGETS + RNG.normal(size=200)).astype("float32").round(1)
ITEMS = RNG.normal(size=(30, 3)).astype("float32")
RIGHT_IDS = RNG.integers(0, 30, 200).astype("int32")


def _value(metric, *data):
    metric.update_state(*data)
    return np.asarray(metric.result()).tolist()


def main():
    import tensorflow as tf
    import tensorflow_recommenders as tfrs

    # The other two import Keras 2 under its old name.
    for name in list(sys.modules):
        if name.partition(".")[0] == "keras":
            del sys.modules[name]
    for name, module in list(sys.modules.items()):
        if name.partition(".")[0] == "tf_keras":
            sys.modules[name.removeprefix("tf_")] = module
    import keras_metrics
    from tensorflow_addons import metrics as addons

    # It passes an argument that Keras 2 has since dropped. Run eagerly, an update is already done.
    keras_metrics.metrics.layer.add_update = lambda self, updates, inputs=None: None

    top_k = tfrs.metrics.FactorizedTopK(tf.data.Dataset.from_tensor_slices(ITEMS).batch(8), ks=[5])
    top_k.update_state(ROWS, ITEMS[RIGHT_IDS], RIGHT_IDS)
    ranges = dict.fromkeys(("actual_min", "preds_min"), -8) | dict.fromkeys(
        ("actual_max", "preds_max"), 8
    )
    found = {
        "FactorizedTopK": float(top_k.result()[0]),
        "binary_precision": float(keras_metrics.binary_precision()(FLAGS, SCORES)),
        "binary_recall": float(keras_metrics.binary_recall()(FLAGS, SCORES)),
        "binary_f1_score": float(keras_metrics.binary_f1_score()(FLAGS, SCORES)),
        "categorical_f1_score": float(keras_metrics.categorical_f1_score(label=2)(ONE_HOT, ROWS)),
        "average_recall": float(keras_metrics.categorical_average_recall(labels=3)(ONE_HOT, ROWS)),
        "F1Score": _value(addons.F1Score(3, "macro", 0.4), ONE_HOT, ROWS),
        "FBetaScore": _value(addons.FBetaScore(3, "macro", 2.0), ONE_HOT, ROWS),
        "CohenKappa": _value(addons.CohenKappa(3, weightage="linear"), ONE_HOT, ROWS),
        "MCC": _value(addons.MatthewsCorrelationCoefficient(3), ONE_HOT, ROWS),
        "HammingLoss": _value(addons.HammingLoss("multilabel", threshold=0.5), ONE_HOT, ROWS),
        "false positives": [
            m[0][1] for m in _value(addons.MultiLabelConfusionMatrix(3), ONE_HOT, ROWS.round())
        ],
        "RSquare": _value(addons.RSquare(), TARGETS, ESTIMATES),
        **{
            cls.__name__: _value(
                cls(**ranges, actual_cutpoints=1000, preds_cutpoints=1000), TARGETS, ESTIMATES
            )
            for cls in (addons.PearsonsCorrelation, addons.SpearmansRank, addons.KendallsTauB)
        },
    }
    print(json.dumps(found))


if __name__ == "__main__":
    main()
