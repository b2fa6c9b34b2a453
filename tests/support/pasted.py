"""Functions in the styles that people paste, each beside its value in float64 NumPy."""

import sys
from typing import NamedTuple

import keras
import numpy as np
from keras import ops
from scipy import stats
from sklearn import metrics as sk

if keras.backend.backend() == "tensorflow":
    import tensorflow as tf

    K = tf.keras.backend
torch = sys.modules.get("torch")


def get_f1(y_true, y_pred):
    hits = ops.sum(ops.round(ops.clip(y_true * y_pred, 0, 1)))
    precision = hits / (ops.sum(ops.round(y_pred)) + 1e-7)
    recall = hits / (ops.sum(y_true) + 1e-7)
    return 2 * precision * recall / (precision + recall + 1e-7)


def f1_in_k(y_true, y_pred):
    called = K.round(y_pred)
    return 2 * K.sum(y_true * called) / (K.sum(y_true) + K.sum(called) + K.epsilon())


def mcc_in_k(y_true, y_pred):
    called = K.round(y_pred)
    tp, fp = K.sum(y_true * called), K.sum((1 - y_true) * called)
    fn, tn = K.sum(y_true * (1 - called)), K.sum((1 - y_true) * (1 - called))
    return (tp * tn - fp * fn) / K.sqrt((tp + fp) * (tp + fn) * (tn + fp) * (tn + fn))


def dice_coef(y_true, y_pred, smooth=1.0):
    a, b = ops.reshape(y_true, (-1,)), ops.reshape(y_pred, (-1,))
    return (2 * ops.sum(a * b) + smooth) / (ops.sum(a) + ops.sum(b) + smooth)


def iou_in_k(y_true, y_pred, smooth=1.0):
    common = K.sum(y_true * y_pred, axis=[1, 2, 3])
    union = K.sum(y_true + y_pred, axis=[1, 2, 3]) - common
    return K.mean((common + smooth) / (union + smooth), axis=0)


def image_dice(y_true, y_pred):
    axes = (1, 2, 3)
    return 2 * ops.sum(y_true * y_pred, axes) / ops.sum(y_true + y_pred, axes)


def dice_in_torch(y_true, y_pred):
    a, b = y_true.view(-1), (y_pred > 0.5).float().view(-1)
    return (2 * torch.dot(a, b) + 1) / (a.sum() + b.sum() + 1)


def iou_in_numpy(y_true, y_pred):
    a, b = y_true.astype(bool), y_pred > 0.5
    return (np.sum(a & b) + 1) / (np.sum(a | b) + 1)


def r_squared(y_true, y_pred):
    return 1 - ops.sum(ops.square(y_true - y_pred)) / ops.sum(ops.square(y_true - ops.mean(y_true)))


def rmse_in_tf(y_true, y_pred):
    return tf.sqrt(tf.reduce_mean(tf.square(y_pred - y_true)))


def rmse_in_torch(y_true, y_pred):
    return torch.sqrt(torch.mean((y_pred - y_true) ** 2))


def correlation(y_true, y_pred):
    a, b = y_true - y_true.mean(), y_pred - y_pred.mean()
    return np.mean(a * b) / (y_true.std() * y_pred.std())


def sparse_accuracy(y_true, y_pred):
    guesses = ops.cast(ops.argmax(y_pred, axis=-1), "float32")
    return ops.cast(ops.equal(ops.reshape(y_true, (-1,)), guesses), "float32")


def distance(y_true, y_pred):
    return ops.sqrt(ops.sum(ops.square(y_true - y_pred), axis=-1))


def mean_distance(y_true, y_pred):
    return ops.mean(distance(y_true, y_pred))


def absolute_errors(y_true, y_pred):
    return abs(y_true - y_pred)


class Pasted(NamedTuple):
    function: object
    data: str
    reference: object
    backend: str | None = None

    def __str__(self):
        return self.function.__name__


def _by_image(y):
    return y.sum(axis=(1, 2, 3))


_RNG = np.random.default_rng(0)
_TARGETS, _POINTS = _RNG.normal(size=50), _RNG.normal(size=(50, 3))
DATA = {
    "binary": (_RNG.integers(0, 2, 50), _RNG.random((50, 1))),
    "masks": (_RNG.integers(0, 2, (50, 6, 5, 1)), _RNG.random((50, 6, 5, 1))),
    "targets": (_TARGETS, _TARGETS[:, None] + _RNG.normal(size=(50, 1))),
    "classes": (_RNG.integers(0, 4, 50), _RNG.normal(size=(50, 4))),
    "points": (_POINTS, _POINTS + _RNG.normal(size=(50, 3))),
}
PASTED = [
    Pasted(get_f1, "binary", lambda y, p: sk.f1_score(y, p > 0.5)),
    Pasted(f1_in_k, "binary", lambda y, p: sk.f1_score(y, p > 0.5), "tensorflow"),
    Pasted(mcc_in_k, "binary", lambda y, p: sk.matthews_corrcoef(y, p > 0.5), "tensorflow"),
    Pasted(dice_coef, "masks", lambda y, p: (2 * np.sum(y * p) + 1) / (np.sum(y + p) + 1)),
    Pasted(
        iou_in_k,
        "masks",
        lambda y, p: np.mean((_by_image(y * p) + 1) / (_by_image(y + p - y * p) + 1)),
        "tensorflow",
    ),
    Pasted(image_dice, "masks", lambda y, p: np.mean(2 * _by_image(y * p) / _by_image(y + p))),
    Pasted(
        dice_in_torch,
        "masks",
        lambda y, p: (2 * y[p > 0.5].sum() + 1) / (np.sum(y + (p > 0.5)) + 1),
        "torch",
    ),
    Pasted(
        iou_in_numpy,
        "masks",
        lambda y, p: (y[p > 0.5].sum() + 1) / (np.maximum(y, p > 0.5).sum() + 1),
    ),
    Pasted(r_squared, "targets", sk.r2_score),
    Pasted(rmse_in_tf, "targets", sk.root_mean_squared_error, "tensorflow"),
    Pasted(rmse_in_torch, "targets", sk.root_mean_squared_error, "torch"),
    Pasted(correlation, "targets", lambda y, p: stats.pearsonr(y, p[:, 0])[0]),
    Pasted(sparse_accuracy, "classes", lambda y, p: sk.accuracy_score(y, p.argmax(1))),
    Pasted(distance, "points", lambda y, p: np.linalg.norm(y - p, axis=1).mean()),
    Pasted(mean_distance, "points", lambda y, p: np.linalg.norm(y - p, axis=1).mean()),
    Pasted(absolute_errors, "points", sk.mean_absolute_error),
]
