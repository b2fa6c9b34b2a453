"""Large populations to sample from, one for each kind of data in `tests.support.data`.

A metric's truth is its value on the whole population. Each has three models: `a`, an `equal` one,
and a `better` one. Every row is there twice, with `a` and `equal` swapped, so they tie exactly.
"""

import functools
from typing import NamedTuple

import numpy as np
from scipy import ndimage, special

from tests.support.data import ITEMS, TAGS, as_instances, as_object_rows, rectangles


class Population(NamedTuple):
    y_true: np.ndarray
    a: np.ndarray
    equal: np.ndarray
    better: np.ndarray
    x: dict

    def rows(self, rows):
        return Population(*(y[rows] for y in self[:4]), {k: v[rows] for k, v in self.x.items()})

    def sample(self, rng, count):
        return self.rows(rng.integers(len(self.y_true), size=count))


def _noise(rng, shape):
    """A function that gives each model standard normal noise, half of it shared with the others."""
    shared = rng.normal(size=shape)
    return lambda: (shared + rng.normal(size=shape)) / np.sqrt(2)


# Each returns the labels, and a function from a model's error (1, or less if better) to its
# predictions.


def _flags(rng, shape, share=0.15):
    y_true, noise = (rng.random(shape) < share).astype("int64"), _noise(rng, shape)
    return y_true, lambda error: special.expit(1.5 * (1.5 / error * (y_true - 0.5) + noise()) - 0.7)


def _binary(rng, count):
    y_true, predict = _flags(rng, count)
    return y_true, lambda error: predict(error)[:, None]


def _two_units(rng, count):
    y_true, predict = _binary(rng, count)
    return y_true, lambda error: np.hstack([1 - (p := predict(error)), p])


def _classes(rng, shape, shares=(0.15, 0.2, 0.3, 0.35), lead=1.8):
    y_true = rng.choice(len(shares), shape, p=shares)
    rows = np.eye(len(shares))[y_true]
    noise = _noise(rng, rows.shape)
    return y_true, lambda error: special.softmax(1.3 * (lead / error * rows + noise()), axis=-1)


def _ordinal(rng, count):
    y_true, noise = rng.integers(0, 4, count), _noise(rng, count)
    return y_true, lambda error: (y_true + 0.8 * error * noise())[:, None]


def _numbers(rng, shape, shift=0.0):
    y_true, noise = rng.gamma(4, 1, shape) + 0.1, _noise(rng, shape)
    columns = (len(y_true), -1)
    return y_true - shift, lambda e: (y_true * np.exp(0.25 * e * noise()) - shift).reshape(columns)


def _quantiles(rng, count, factors):
    y_true, predict = _numbers(rng, count)
    return y_true, lambda error: predict(error) * factors


def _relevance(rng, count):
    y_true = rng.integers(0, 3, (count, 6)) * (rng.random((count, 6)) < 0.5)
    noise = _noise(rng, y_true.shape)
    return y_true, lambda error: y_true / 2 + 0.6 * error * noise()


def _masks(rng, count):
    def field():
        return ndimage.gaussian_filter(rng.normal(size=(count, 9, 10, 3)), (0, 1.3, 1.3, 0))

    truth = field()
    return truth.argmax(-1), lambda e: np.eye(3, dtype="f")[(truth + 0.4 * e * field()).argmax(-1)]


def _images(rng, count):
    images = rng.random((count, 11, 12, 2))
    levels = rng.lognormal(-2.3, 0.4, (count, 1, 1, 1))
    return images, lambda e: np.clip(images + e * levels * rng.normal(size=images.shape), 0, 1)


def _boxes(rng, count):
    corners = rng.integers(0, 300, (count, 3, 2))
    sizes = rng.choice([20, 60, 150], (count, 3, 1)) + rng.integers(-8, 8, corners.shape)
    labels = np.where(rng.random((count, 3, 1)) < 0.7, rng.integers(0, 3, (count, 3, 1)), -1)
    boxes = np.concatenate([corners, corners + sizes], axis=2)

    def predict(error):
        misses = rng.gamma(2, 0.04 * error, (count, 3, 1))
        found = boxes + misses * np.tile(sizes, 2) * rng.uniform(-1, 1, boxes.shape)
        scores = special.expit(rng.normal(-10 * misses))
        return np.concatenate([found, np.abs(labels), scores], axis=2)

    return np.concatenate([boxes, labels], axis=2), predict


def _tokens(rng, count):
    is_word = np.arange(12) < rng.integers(4, 13, (count, 1))
    words, hardness = rng.integers(1, 9, (count, 12)), rng.beta(2, 10, (count, 1))

    def predict(error):
        return np.where(rng.random(words.shape) < error * hardness, 9, words) * is_word

    return words * is_word, predict


def _frames(rng, count):
    words = rng.integers(1, 3, (count, 4))
    frames = np.eye(4)[np.stack([words, 0 * words], axis=2).reshape(count, 8)]
    return words, lambda error: frames + 0.35 * error * rng.normal(size=frames.shape)


def _survival(rng, count):
    risk, noise = rng.normal(size=count), _noise(rng, count)
    times, ends = rng.exponential(np.exp(-risk)), rng.exponential(0.5, count)
    y_true = np.stack([np.minimum(times, ends), times <= ends], axis=1)
    return y_true, lambda error: (risk + error * noise())[:, None]


def _instances(rng, count):
    masks = rectangles(rng, count)
    return as_instances(masks()), lambda error: as_instances(masks(0.7 * error))


def _objects(rng, count):
    masks = rectangles(rng, count)
    labels = np.where(rng.random((count, 3)) < 0.8, rng.integers(0, 2, (count, 3)), -1)

    def predict(error):
        return as_object_rows(masks(0.5 * error), np.abs(labels), rng.random(labels.shape))

    return as_object_rows(masks(), labels, 0 * labels), predict


def _box_pairs(rng, count):
    corners = rng.uniform(0, 30, (count, 2))
    boxes = np.hstack([corners, corners + rng.uniform(15, 40, (count, 2))])
    noise = _noise(rng, boxes.shape)
    return boxes, lambda error: boxes + 4 * error * noise()


def _features(rng, count):
    noise = _noise(rng, (count, 8))
    return rng.normal(size=(count, 8)), lambda error: 0.4 * error + noise()


def _id_lists(rng, count):
    relevance, predict = _relevance(rng, count)
    return np.where(relevance > 0, np.arange(6), -1), lambda e: np.argsort(-predict(e))[:, :5]


def _embeddings(rng, count):
    ids, noise = rng.integers(0, len(ITEMS), count), _noise(rng, (count, 4))
    return ids, lambda error: ITEMS[ids] + error * noise()


_MAKERS = {
    "instances": _instances,
    "objects": _objects,
    "box_pairs": _box_pairs,
    "features": _features,
    "id_lists": _id_lists,
    "embeddings": _embeddings,
    "binary": _binary,
    "two_units": _two_units,
    "multiclass": _classes,
    "multilabel": lambda rng, count: _flags(rng, (count, 4), [0.15, 0.2, 0.3, 0.4]),
    "ordinal": _ordinal,
    "regression": _numbers,
    "signed": functools.partial(_numbers, shift=3.0),
    "outputs": lambda rng, count: _numbers(rng, (count, 4)),
    "relevance": _relevance,
    "right_item": functools.partial(_classes, shares=[1 / 6] * 6),
    "tags": lambda rng, count: _classes(rng, (count, 7), [0.6, *[0.1] * (len(TAGS) - 1)], 2.8),
    "masks": _masks,
    "images": _images,
    "boxes": _boxes,
    "tokens": _tokens,
    "frames": _frames,
    "quantiles": functools.partial(_quantiles, factors=[0.7, 1, 1.4]),
    "interval": functools.partial(_quantiles, factors=[0.7, 1.4]),
    "survival": _survival,
}


@functools.cache
def population(kind):
    rng = np.random.default_rng(0)
    count = (
        2500 if kind in ("masks", "images", "boxes", "instances", "objects", "features") else 50_000
    )
    y_true, predict = _MAKERS[kind](rng, count)
    a, equal, better = predict(1.0), predict(1.0), predict(0.8)
    pairs = (y_true, y_true), (a, equal), (equal, a), (better, better)
    groups = np.tile(rng.integers(0, 3, count), 2)
    return Population(*map(np.concatenate, pairs), {"group": groups})
