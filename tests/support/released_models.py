"""Writes small models that between them hold every registered name, with their values.

Run it at a release, as `python -m tests.support.released_models tests/saved_models/<version>`.
What it has written never changes.
"""

import json
import pathlib
import sys

import keras
from sklearn import metrics as sk

import keras_metrics_ext as kme
from keras_metrics_ext.core import registry
from tests.support.cases import cases_of
from tests.support.data import DATA, ITEMS, ON_THE_HOST_ONLY
from tests.support.helpers import Echo, echo_model, model_with_columns
from tests.support.users_module import (
    PowerError,
    Rebalanced,
    batch_f1,
    cost,
    doubled,
    within_one,
    worst_error,
)
from tests.support.wrappers import NAMES, X


def _composites():
    return [
        kme.Collection(["mcc", kme.BestThreshold(kme.FBetaScore(2))], name="collected"),
        kme.Bootstrap(kme.F1Score(name="resampled"), replicates=20, seed=3),
        kme.Bootstrap(kme.Collection([kme.Recall(name="r"), kme.BrierScore(name="b")]), seed=1),
        kme.EpochMetric(sk.roc_auc_score, max_fpr=0.5, max_samples=200),
        kme.EpochMetric(batch_f1, direction="max", max_samples=200),
        kme.Jaccard(name="by_class", average=None, class_names=["a $", "b/é"]),
        *(cost, within_one, cost.metric_class(threshold=0.2, name="strict")),
    ]


def _by_side_columns():
    return [
        kme.ByGroup(kme.ROCAUC(max_samples=200), "group", NAMES),
        kme.Bootstrap(kme.ByGroup("recall", "group", NAMES), 0.9, replicates=20, seed=2),
        kme.DemographicParity("group", NAMES, method="ratio"),
        kme.EqualizedOdds("group", NAMES, threshold=0.4),
        kme.PerQuery(kme.NDCG(3), "query", max_samples=200),
        kme.ValidationOnly(kme.BrierScore()),
        kme.ValidationOnly(keras.metrics.BinaryAccuracy()),
    ]


def _of_numbers():
    rescaling = keras.layers.Rescaling(3.0, 1.0)
    return [
        PowerError(power=3),
        kme.PerExample(kme.RootMeanSquaredError(multioutput="pooled")),
        kme.PerExample(worst_error, direction="min"),
        kme.Transformed(kme.mae, doubled, doubled),
        kme.Transformed(kme.mse, y_true=rescaling, y_pred=keras.ops.square),
        kme.R2Score(force_finite=False, axis=-1),
    ]


def _adapted_layers():
    y_true, y_pred = DATA["binary"]
    temperature, threshold = kme.Temperature(), kme.Threshold("f1")
    temperature.adapt(y_true, y_pred)
    threshold.adapt(y_true, temperature(y_pred))
    return [temperature, threshold]


def _model(name, shape, metrics):
    if name == "side_columns":
        return model_with_columns(shape, metrics)
    losses = {
        "soft_loss": kme.SoftLoss(kme.Tversky(alpha=0.3)),
        "keras_strings": "binary_crossentropy",
        "layers": "mse",
    }
    if name not in losses:
        return echo_model(shape, metrics)
    layers = _adapted_layers() if name == "layers" else []
    model = keras.Sequential([keras.Input(shape), Echo(), *layers])
    model.compile("sgd", losses[name], metrics=metrics)
    return model


def logs_of(model, data):
    y_true, y_pred = DATA[data]
    x = X | {"y_pred": y_pred} if len(model.inputs) > 1 else y_pred
    return model.evaluate(x, y_true, 96, verbose=0, return_dict=True)


def _models():
    """Each model's name, the data that it is scored on, and its metrics."""
    by_data, functions, unusable = {}, {}, []
    for key in registry.classes:
        case = cases_of(key)[0]
        if case.data in ON_THE_HOST_ONLY:
            unusable.append(registry.classes[key]())
        else:
            by_data.setdefault(case.data, []).append(case.metric())
    for key, function in registry.strings.items():
        case = cases_of(function.metric_class.key)[0]
        # These need arguments, so a file can name them, but cannot be scored with them.
        needs_arguments = {"tags", "scale"} & {*case.options} or key.startswith("samples_")
        needs_arguments = needs_arguments or case.data in ON_THE_HOST_ONLY
        (unusable if needs_arguments else functions.setdefault(case.data, [])).append(function)
    yield from ((f"classes_{data}", data, metrics) for data, metrics in by_data.items())
    yield from ((f"functions_{data}", data, metrics) for data, metrics in functions.items())
    yield "strings", "binary", ["f1", "macro_f1", "qwk", "iou", "get_f1", "recall_at_precision"]
    yield "composites", "binary", _composites()
    yield "side_columns", "binary", _by_side_columns()
    yield "numbers", "outputs", _of_numbers()
    yield "retrieval", "embeddings", [kme.Catalog(kme.NDCG(4), ITEMS), kme.Neighbors("hit_rate")]
    yield "logits", "binary", [kme.F1Score(from_logits=True), kme.LogLoss(from_logits=True)]
    yield "soft_loss", "binary", [kme.dice]
    yield "keras_strings", "binary", ["accuracy", "precision", "recall", "auc", "f1_score", "mcc"]
    yield "wrappers", "binary", [kme.Recent("f1", steps=5), Rebalanced("precision", factor=3.0)]
    yield "layers", "binary", ["f1"]
    yield "unusable", None, unusable


def write(folder):
    folder.mkdir(parents=True)
    values = {}
    for name, data, metrics in _models():
        model = _model(name, DATA[data or "binary"][1].shape[1:], metrics)
        values[name] = {"data": data, "logs": logs_of(model, data) if data else None}
        model.save(folder / f"{name}.keras")
        keras.saving.save_model(model, folder / f"{name}.h5")
    (folder / "values.json").write_text(json.dumps(values, indent=1) + "\n")


if __name__ == "__main__":
    write(pathlib.Path(sys.argv[1]))
