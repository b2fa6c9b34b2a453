"""What a user would define in a module of their own."""

import keras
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


class PowerError(kme.SumMetric):
    direction = "min"
    power: float = 2.0

    def terms(self, y_true, y_pred):
        return {"error": ops.abs(y_true - y_pred) ** self.power, "count": 1}

    def formula(self, sums):
        return (sums["error"] / sums["count"]) ** (1 / self.power)


class ScaledError(kme.MeanAbsoluteError):
    def __init__(self, scale, **options):
        super().__init__(**options)
        self.scale = scale

    def update_state(self, y_true, y_pred, sample_weight=None):
        y_true, y_pred = (ops.multiply(y, self.scale) for y in (y_true, y_pred))
        super().update_state(y_true, y_pred, sample_weight)


class WeightedError(kme.MeanAbsoluteError):
    def __init__(self, scale, **options):
        self.scale = scale
        super().__init__(**options)

    def term(self, y_true, y_pred):
        return self.scale * super().term(y_true, y_pred)


def doubled(y):
    return 2 * y


def worst_error(y_true, y_pred):
    return abs(y_true - y_pred).max()


class Unchanged(kme.InputWrapper):
    def prepare(self, y_true, y_pred, sample_weight, x):
        return y_true, y_pred, sample_weight


class Rebalanced(kme.InputWrapper):
    factor: float = 2.0

    def prepare(self, y_true, y_pred, sample_weight, x):
        return y_true, y_pred, 1 + (self.factor - 1) * keras.ops.cast(y_true, "float32")
