"""Small seeded data sets, one for each layout. All have the same length, so JAX compiles little."""

import numpy as np

from tests.support.peers import boxes, shapes

N = 96
TAGS = ("O", "B-LOC", "I-LOC", "B-PER", "I-PER")


def _on_grid(values):
    """Scores that tie often, and are otherwise further apart than a histogram's bins."""
    return (np.clip(np.round(values * 64), 1, 63) / 64).astype("float32")


def _flags(rng, shape):
    y_true = (rng.random(shape) < 0.35).astype("int64")
    return y_true, _on_grid(0.35 + 0.25 * y_true + rng.normal(0, 0.2, shape))


def _classes(rng, shape, count, lead=0.3):
    y_true = rng.choice(count, shape, p=np.arange(1, count + 1) / sum(range(count + 1)))
    chances = lead * np.eye(count)[y_true] + (1 - lead) * rng.dirichlet(np.ones(count), shape)
    return y_true, ((rng.multinomial(64 - count, chances) + 1) / 64).astype("float32")


def _numbers(rng, shape):
    y_true = np.round(rng.gamma(4, 1, shape), 1) + 0.1
    y_pred = np.round(y_true * rng.lognormal(0.1, 0.3, shape), 1) + 0.1
    return y_true.astype("float32"), y_pred.astype("float32")


def _make():
    rng = np.random.default_rng(0)
    labels, scores = _flags(rng, N)
    targets, estimates = _numbers(rng, N)
    grades, relevance = (
        rng.integers(0, 4, N),
        rng.integers(0, 3, (N, 6)) * (rng.random((N, 6)) < 0.5),
    )
    return {
        "binary": (labels, scores[:, None]),
        "two_units": (labels, np.stack([1 - scores, scores], axis=1)),
        "multiclass": _classes(rng, N, 4),
        "multilabel": _flags(rng, (N, 4)),
        "ordinal": (grades, (grades + rng.normal(0, 0.8, N)).astype("float32")[:, None]),
        "regression": (targets, estimates[:, None]),
        "signed": (targets - 3, estimates[:, None] - 3),
        "outputs": _numbers(rng, (N, 4)),
        "relevance": (
            relevance,
            np.round(relevance / 3 + rng.normal(0, 0.5, (N, 6)), 1).astype("float32"),
        ),
        "right_item": (rng.integers(0, 6, N), rng.integers(0, 5, (N, 6)).astype("float32")),
        "tags": _classes(rng, (N, 7), len(TAGS), lead=0.4),
    }


def _padded(rng, length):
    return np.arange(length) < rng.integers(0, length + 1, (N, 1))


def _make_more():
    rng = np.random.default_rng(4)
    true_ids, ids = shapes(N, (9, 10), classes=3)
    images = rng.random((N, 12, 13, 2), "float32")
    words = rng.integers(1, 4, (N, 9))
    heard = np.where(rng.random((N, 9)) < 0.8, words, 4)[:, np.r_[0:3, 4:9]]
    targets, estimates = _numbers(rng, N)
    times = np.stack([rng.integers(1, 20, N), rng.random(N) < 0.6], axis=1)
    return {
        "masks": (true_ids, np.eye(3, dtype="float32")[ids]),
        "images": (
            images,
            np.clip(images + rng.normal(0, 0.1, images.shape), 0, 1).astype("float32"),
        ),
        "boxes": boxes(N),
        "tokens": (
            np.where(_padded(rng, 9), words, 0),
            np.where(_padded(rng, 8), heard, 0).astype("float32"),
        ),
        "frames": (words[:, :4], rng.random((N, 8, 4), "float32")),
        "quantiles": (targets, (estimates[:, None] * [0.7, 1, 1.4]).astype("float32")),
        "interval": (targets, (estimates[:, None] * [0.7, 1.4]).astype("float32")),
        "survival": (times, np.round(rng.normal(-times[:, :1], 6)).astype("float32")),
    }


def rectangles(rng, count):
    """Three on each 9 by 10 map, as masks, and a function that moves their edges by chance."""
    starts = rng.integers(0, 2, (count, 3, 2)) + [[0, 0], [0, 5], [5, 2]]
    ends = starts + rng.integers(3, 5, starts.shape)

    def masks(error=0.0):
        low, high = (x + np.round(error * rng.normal(size=x.shape)) for x in (starts, ends))
        rows, columns = (
            (low[..., [axis]] <= np.arange(size)) & (np.arange(size) < high[..., [axis]])
            for axis, size in enumerate((9, 10))
        )
        return rows[..., None] & columns[..., None, :]

    return masks


def as_instances(masks, ids=(1, 2, 3)):
    return (masks * np.reshape(ids, (-1, 1, 1))).max(axis=1)


def as_object_rows(masks, labels, last):
    return np.dstack([masks.reshape(*labels.shape, -1), labels, last]).astype("float32")


def _make_objects():
    rng = np.random.default_rng(5)
    masks = rectangles(rng, N)
    labels = np.where(rng.random((N, 3)) < 0.8, rng.integers(0, 2, (N, 3)), -1)
    corners = rng.integers(0, 30, (N, 2))
    box = np.hstack([corners, corners + rng.integers(15, 40, (N, 2))]).astype("float32")
    real = rng.normal(size=(N, 3))
    labelled = rng.integers(0, 5, N)
    wanted = np.where(rng.random((N, 3)) < 0.7, rng.integers(0, 12, (N, 3)), -1)
    return {
        "instances": (as_instances(masks()), as_instances(masks(0.6), (7, 2, 40)).astype("f")),
        "objects": (
            as_object_rows(masks(), labels, rng.random((N, 3)) < 0.1),
            as_object_rows(masks(0.5), np.abs(labels), rng.random((N, 3))),
        ),
        "box_pairs": (box, box + rng.integers(-6, 7, (N, 4)).astype("float32")),
        "features": (real.astype("f"), (rng.normal(0.8, 1.5, (N, 3)) + real[:, :1]).astype("f")),
        "id_lists": (wanted, rng.random((N, 12)).argsort(axis=1)[:, :5].astype("float32")),
        "embeddings": (labelled, (ITEMS[labelled] + rng.normal(size=(N, 4))).astype("float32")),
    }


ITEMS = np.random.default_rng(6).normal(size=(30, 4)).astype("float32")
DATA = _make() | _make_more() | _make_objects()
# Dicts do not pass through `compile`.
ON_THE_HOST_ONLY = ("objects",)
# Here a label that is left out is a token or a box, and its example still counts.
COUNTS_EMPTY_EXAMPLES = ("tokens", "frames", "boxes", "objects", "id_lists")
REPEATS = np.random.default_rng(1).integers(0, 4, N)
FRACTIONS = np.random.default_rng(2).uniform(0.1, 2, N).astype("float32")

# The share of positives, and the logits' centre, spread and shift for a positive.
SCORE_KINDS = {
    "balanced": (0.5, -0.75, 1.0, 1.5),
    "rare events": (0.002, -7.5, 1.0, 1.35),
    "overconfident": (0.5, -12.0, 8.0, 24.0),
    "untrained": (0.3, 0.0, 0.01, 0.002),
}


def realistic_scores(kind, logits=False, count=200_000):
    share, centre, spread, shift = SCORE_KINDS[kind]
    rng = np.random.default_rng(3)
    y_true = (rng.random(count) < share).astype("int64")
    scores = centre + shift * y_true + rng.normal(0, spread, count)
    return y_true, (scores if logits else 1 / (1 + np.exp(-scores))).astype("float32")
