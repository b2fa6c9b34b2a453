"""What a user would define in a module of their own."""

from keras import ops

import keras_metrics_ext as kme


@kme.from_counts(direction="min")
def cost(tp, fp, fn, tn):
    return fp + 5 * fn


@kme.from_ratio(direction="max")
def within_one(y_true, y_pred):
    return ops.abs(y_true - y_pred) <= 1, 1


def batch_f1(y_true, y_pred):
    """F1 in the style of the function that is pasted from tutorials."""
    found, actual, predicted = (
        ops.sum(ops.round(ops.clip(x, 0, 1))) for x in (y_true * y_pred, y_true, y_pred)
    )
    precision, recall = found / (predicted + 1e-7), found / (actual + 1e-7)
    return 2 * precision * recall / (precision + recall + 1e-7)


def batch_positive_error(y_true, y_pred):
    is_positive = ops.cast(ops.greater(y_true, 0), "float32")
    return ops.sum(is_positive * ops.square(y_pred - y_true)) / ops.sum(is_positive)
