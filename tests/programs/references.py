"""scikit-learn's numbers for a program's metrics."""

import numpy as np
from scipy import special
from sklearn import metrics as sk

OURS = {"regression": ["rmse", "r2"], "classes": ["f1", "roc_auc", "mcc"]}
KERAS_STRINGS = {"regression": ["mae", "mse"], "classes": ["accuracy", "Precision", "auc"]}


def _of_regression(y_true, y_pred, **weights):
    functions = {
        "rmse": sk.root_mean_squared_error,
        "r2": sk.r2_score,
        "mae": sk.mean_absolute_error,
        "mse": sk.mean_squared_error,
    }
    return {key: function(y_true, y_pred, **weights) for key, function in functions.items()}


def _of_labels(y_true, scores, cut, **weights):
    chosen = scores > cut
    columns = range(y_true.shape[1])
    flat = {"sample_weight": np.repeat(weights["sample_weight"], y_true.shape[1])}
    return {
        "f1": sk.f1_score(y_true, chosen, average="macro", **weights),
        "roc_auc": sk.roc_auc_score(y_true, scores, **weights),
        "mcc": np.mean(
            [sk.matthews_corrcoef(y_true[:, k], chosen[:, k], **weights) for k in columns]
        ),
        "accuracy": sk.accuracy_score(y_true.ravel(), chosen.ravel(), **flat),
        "Precision": sk.precision_score(y_true, chosen, average="micro", **weights),
        "auc": sk.roc_auc_score(y_true, scores, average="micro", **weights),
    }


def _of_classes(ids, chosen, scores, **weights):
    is_binary = scores.shape[1] <= 2
    average = "binary" if is_binary else "macro"
    columns = {1: -1} if is_binary else {k: k for k in np.unique(ids)}
    area = np.mean(
        [sk.roc_auc_score(ids == k, scores[:, place], **weights) for k, place in columns.items()]
    )
    return {
        "f1": sk.f1_score(ids, chosen, average=average, **weights),
        "roc_auc": area,
        "mcc": sk.matthews_corrcoef(ids, chosen, **weights),
        "accuracy": sk.accuracy_score(ids, chosen, **weights),
        "Precision": sk.precision_score(ids, chosen, average=average, **weights),
        "auc": area,
    }


def expected_values(program, y_true, y_pred, weights, are_logits):
    """By key, for rows of labels and predictions. Padding must have a weight of 0."""
    kind = program.kind
    kept = (weights > 0) & (not kind.is_sequence or y_true[:, 0] != 0)
    y_true, y_pred, weights = y_true[kept], y_pred[kept], weights[kept]
    if program.task == "regression":
        return _of_regression(y_true, y_pred, sample_weight=weights)
    cut = 0.0 if are_logits else 0.5
    # One set of labels is multi-label only if it has a row that is not one-hot.
    is_told = program.loss == "custom"
    if program.task == "multi-label" and (is_told or (y_true.sum(1) != 1).any()):
        return _of_labels(y_true > 0, y_pred, cut, sample_weight=weights)
    ids = y_true.argmax(1) if kind.has_dense_labels else y_true[:, 0].astype(int)
    chosen = y_pred.argmax(1) if kind.units > 1 else (y_pred[:, 0] > cut) * 1
    if are_logits and kind.activation == "softmax":
        y_pred = special.softmax(y_pred, axis=1)
    return _of_classes(ids, chosen, y_pred, sample_weight=weights)
