"""Retrieval, FID and instance masks at the sizes that users have."""

import keras
import numpy as np
from keras import ops

import keras_metrics_ext as kme
from tests.benchmarks.steps import compiled, medians, metric_step, seconds
from tests.support.embedding_references import coco_of_masks


def catalog_step(mode):
    """2,048 queries against a million items of width 64: a step, the queries and the table."""
    rng = np.random.default_rng(0)
    items = keras.layers.Embedding(10**6, 64)
    items.build()
    ids, queries = rng.integers(0, 10**6, 2048, "int32"), rng.normal(size=(2048, 64)).astype("f")
    metric = kme.Catalog(kme.RecallAtK([10, 100]), items)
    return metric_step(mode, metric, ids, queries, weights=items.weights), queries, items.embeddings


def catalog(mode):
    """Against the products alone, in pieces of the size that is fastest for them."""
    step, queries, table = catalog_step(mode)
    peers = {}
    for size in (500, 2000):
        product = compiled(mode, lambda a, b: ops.matmul(a, b), queries, table.numpy()[:size].T)
        peers[size] = lambda product=product, size=size: all(
            product() is not None for _ in range(10**6 // size)
        )
    times = medians(peers | {"ours": step}, rounds=3)
    yield "Catalog, a million", {"products": min(times[500], times[2000]), "ours": times["ours"]}


def labelled_embeddings():
    rng = np.random.default_rng(0)
    labels = rng.integers(0, 11_000, 60_000)
    return labels, (rng.normal(size=(11_000, 128))[labels] + rng.normal(size=(60_000, 128))).astype(
        "float32"
    )


def _through_steps(mode, metric, y_true, y_pred, batch_size):
    """Seconds for a second `evaluate` of a model that outputs its input."""
    model = keras.Sequential([keras.Input(y_pred.shape[1:]), keras.layers.Identity()])
    model.compile(
        loss=lambda _, y: 0 * y[:, 0], metrics=[metric], jit_compile=mode in ("tf-xla", "jax")
    )
    model.test_on_batch(y_pred[:batch_size], y_true[:batch_size])
    return seconds(lambda: model.evaluate(y_pred, y_true, batch_size, verbose=0))


def neighbors(mode):
    from sklearn.neighbors import NearestNeighbors

    labels, embeddings = labelled_embeddings()
    metric = kme.Neighbors(kme.HitRate(10), "euclidean", max_samples=len(labels))
    search = NearestNeighbors(n_neighbors=10, algorithm="brute", n_jobs=-1)
    times = {
        "scikit-learn": seconds(lambda: search.fit(embeddings).kneighbors()),
        "ours": _through_steps(mode, metric, labels, embeddings, 1000),
    }
    yield "Neighbors, 60,000 of 128", {name: 1e3 * taken for name, taken in times.items()}


def _torchmetrics_fid(real, generated):
    import torch
    from torchmetrics.image.fid import FrechetInceptionDistance

    identity = torch.nn.Identity()
    identity.num_features = real.shape[1]
    peer = FrechetInceptionDistance(identity)
    for side, is_real in ((real, True), (generated, False)):
        for batch in torch.from_numpy(side).split(500):
            peer.update(batch, is_real)
    return peer.compute()


def fid(mode):
    """In batches of 500."""
    real, generated = np.random.default_rng(0).random((2, 50_000, 2048), "float32")
    times = {
        "torchmetrics": seconds(lambda: _torchmetrics_fid(real, generated)),
        "ours": _through_steps(mode, kme.FrechetDistance(), real, generated, 500),
    }
    yield "FID, 50,000 of 2,048", {name: 1e3 * taken for name, taken in times.items()}


def masks(mode):
    """From arrays on both sides, so pycocotools' time includes its run-length encoding."""
    rng, grid = np.random.default_rng(0), np.indices((256, 256), "float32")
    centres, radii = rng.uniform(20, 236, (100, 20, 2, 1, 1)), rng.uniform(5, 40, (100, 20, 1, 1))
    labels = rng.integers(0, 5, (100, 20))

    def discs(error):
        moved = (centres + rng.normal(0, error, centres.shape)).astype("float32")
        return np.stack(
            [((grid - c) ** 2).sum(1) < r**2 for c, r in zip(moved, radii, strict=True)]
        )

    y_true = {"masks": discs(0), "labels": labels}
    y_pred = {"masks": discs(2), "labels": labels, "confidence": rng.random(labels.shape)}
    peers = {
        "pycocotools": lambda: coco_of_masks(y_true, y_pred),
        "ours": lambda: kme.evaluate(kme.MaskMAP(5), y_true, y_pred),
    }
    yield "MaskMAP, 100 of 256^2 x 20", medians(peers, 1)


BENCHMARKS = [catalog, neighbors, fid, masks]
